//! The DolphinDB door: how fast a raw client is served, and what serving the Python SDK costs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::idle::running_ns;
use super::{Finding, Setup, finding};
use crate::contestant::Contestant;
use crate::contestants::tabletide::{TABLE, Tabletide, batch};
use crate::rows::{BATCH_ROWS, EXCHANGES, Row, pool, symbol_name};
use crate::tally::{Tally, Totals};
use crate::{script, workload};

/// As for the native client.
const WINDOW_ROWS: u64 = 1_000_000;
const NAP: Duration = Duration::from_micros(500);
/// The flags of a request that wants no reply, and of one that subscribes.
const ASYNCHRONOUS: u32 = 4;
const SUBSCRIBING: u32 = 131_072;
/// The rows that the Python SDK writes and reads. The table keeps them all.
const SDK_ROWS: u64 = 2_000_000;

fn start(setup: &Setup, dir: &tempfile::TempDir) -> Result<Tabletide> {
    Tabletide::start(&setup.program, &workload::named("batches-memory")?, dir.path())
}

fn call(flags: u32, name: &str, objects: &[Vec<u8>]) -> Vec<u8> {
    let command = format!("function\n{name}\n{}\n1", objects.len());
    [format!("API2 0 {} / {flags}_1_4_2\n{command}", command.len()).into(), objects.concat()]
        .concat()
}

fn text(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

/// An insert with its symbols spelled out in every row, which is the more work for the server.
fn insert(rows: &[Row]) -> Vec<u8> {
    let shape = |columns: i32| [rows.len() as i32, columns].map(i32::to_le_bytes).concat();
    let column = |code: u8, cell: &dyn Fn(&Row) -> Vec<u8>| {
        [vec![code, 1], shape(1), rows.iter().flat_map(cell).collect()].concat()
    };
    let table = [
        [vec![0, 6], shape(5), b"\0ts\0sym\0price\0qty\0exch\0".into()].concat(),
        column(14, &|row| row.ts.to_le_bytes().into()),
        column(17, &|row| text(symbol_name(row.sym))),
        column(16, &|row| row.price.to_le_bytes().into()),
        column(4, &|row| row.qty.to_le_bytes().into()),
        column(17, &|row| text(EXCHANGES[usize::from(row.exch)])),
    ];
    call(ASYNCHRONOUS, &format!("tableInsert{{{TABLE}}}"), &[table.concat()])
}

struct Subscriber {
    input: BufReader<TcpStream>,
    bytes: Vec<u8>,
}

impl Subscriber {
    fn open(address: SocketAddr, patience: Duration) -> Result<Self> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(patience))?;
        let string = |value| [vec![18, 0], text(value)].concat();
        let arguments = [string("127.0.0.1"), vec![4, 0, 0, 0, 0, 0], string(TABLE)];
        stream.write_all(&call(SUBSCRIBING, "publishTable", &arguments))?;
        let (mut input, mut reply) = (BufReader::with_capacity(1 << 18, stream), String::new());
        input.read_line(&mut reply).and(input.read_line(&mut reply))?;
        ensure!(reply.ends_with("\nOK\n"), "the subscription was refused: {reply}");
        let mut subscriber = Self { input, bytes: Vec::new() };
        // The columns' names, and then a message with a table of no rows.
        for (bytes, strings) in [(10, 5), (17, 1), (10, 6), (50, 0)] {
            subscriber.take(bytes)?;
            (0..strings).try_for_each(|_| subscriber.input.skip_until(0).map(drop))?;
        }
        Ok(subscriber)
    }

    fn take(&mut self, count: usize) -> Result<&[u8]> {
        self.bytes.resize(count, 0);
        self.input.read_exact(&mut self.bytes)?;
        Ok(&self.bytes)
    }

    /// Reads one message. Every symbol has four letters.
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        self.take(17)?;
        self.input.skip_until(0)?;
        self.take(10)?;
        for (code, width) in [(14, 8), (17, 5), (16, 8), (4, 4), (17, 5)] {
            let head = self.take(10)?;
            ensure!(head[..2] == [code, 1], "a message is not as expected");
            let rows = u32::from_le_bytes(head[2..6].try_into()?) as usize;
            let cells = self.take(rows * width)?;
            if code == 4 {
                tally.add(
                    cells.as_chunks().0.iter().map(|&qty| i32::from_le_bytes(qty)),
                    [].into_iter(),
                );
            }
        }
        Ok(())
    }
}

/// Rows a second from a raw writer to a raw subscriber.
fn relay(setup: &Setup, inserts: &[Vec<u8>]) -> Result<f64> {
    let dir = setup.limits.folder()?;
    let server = start(setup, &dir)?;
    let (address, limits) = (server.process.address(), setup.limits);
    let (mut subscriber, mut writer) =
        (Subscriber::open(address, limits.patience)?, TcpStream::connect(address)?);
    let (sent, received, began) = (AtomicU64::new(0), AtomicU64::new(0), Instant::now());
    // It is told the total before the last batch goes, so that the subscriber knows when to stop.
    let write = || {
        for (insert, rows) in
            inserts.iter().cycle().zip((1..).map(|count| count * BATCH_ROWS as u64))
        {
            while rows > received.load(Ordering::Relaxed) + WINDOW_ROWS
                && began.elapsed() < limits.duration
            {
                thread::sleep(NAP);
            }
            let is_last = began.elapsed() >= limits.duration;
            sent.store(if is_last { rows } else { 0 }, Ordering::SeqCst);
            writer.write_all(insert)?;
            if is_last {
                break;
            }
        }
        anyhow::Ok(())
    };
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let writing = scope.spawn(write);
        while tally.rows() == 0 || tally.rows() != sent.load(Ordering::SeqCst) {
            subscriber.receive(&mut tally)?;
            received.store(tally.rows(), Ordering::Relaxed);
        }
        writing.join().expect("it does not panic")
    })?;
    let seconds = began.elapsed().as_secs_f64();
    tally.check(Totals::owed(&[sent.into_inner()], None)).map(|()| tally.rows() as f64 / seconds)
}

pub(super) fn raw(setup: &Setup) -> Result<Option<Finding>> {
    let inserts: Vec<_> = pool().chunks(BATCH_ROWS).map(insert).collect();
    let [rate] = setup.medians(|| Ok([relay(setup, &inserts)?]))?;
    finding(format!("{:.2} M/s", rate / 1e6), "≥ 10 M/s", rate >= 10e6)
}

/// The server's CPU time as a share of the SDK's, with each of its two writers and as a subscriber.
pub(super) fn cpu(setup: &Setup) -> Result<Option<Finding>> {
    let rows = SDK_ROWS.min(setup.limits.stored_rows) as usize / BATCH_ROWS * BATCH_ROWS;
    let share = |server: &Tabletide, job: &str| {
        let (address, id) = (server.process.address().to_string(), server.process.id());
        let (batches, before) =
            (pool().chunks(BATCH_ROWS).cycle().take(rows / BATCH_ROWS), running_ns(id)?);
        let [count, qty, sdk_seconds] =
            script::run("dolphindb_sdk.py", &[&address, &job], batches.map(batch))?;
        let server_seconds = (running_ns(id)? - before) / 1e9;
        Totals::printed(count, qty).check(Totals::owed(&[rows as u64], None))?;
        anyhow::Ok(server_seconds / sdk_seconds)
    };
    let shares = setup.medians(|| {
        let dirs = [setup.limits.folder()?, setup.limits.folder()?];
        let (first, second) = (start(setup, &dirs[0])?, start(setup, &dirs[1])?);
        Ok([share(&first, "append")?, share(&second, "insert")?, share(&first, "subscribe")?])
    })?;
    let [append, insert, subscribe] = shares;
    let measured = format!(
        "{append:.2}× TableAppender, {insert:.2}× MultithreadedTableWriter, {subscribe:.2}× a subscriber"
    );
    finding(measured, "< 1× each", shares.iter().all(|&share| share < 1.0))
}
