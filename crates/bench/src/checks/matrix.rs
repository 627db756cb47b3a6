//! Each feature through each interface, on shapes that nothing was tuned to.

use std::fmt::Write as _;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use tabletide_client::{Client, Start, Stop, SubscribeOptions};

use super::{Finding, Setup, finding};
use crate::contestants::Tabletide;
use crate::driver::quantile;
use crate::script::{self, Session};

/// The first is the tuned case.
const SHAPES: [&str; 7] = ["trades", "flights", "wide", "strings", "distinct", "nulls", "nested"];
/// The first fills the table that the others read. `matrix.py` has all but Rust's.
const CELLS: [&str; 22] = [
    "rust-write",
    "python-write",
    "python-dedupe",
    "flight-write",
    "cli-write-csv",
    "cli-write-jsonl",
    "cli-write-parquet",
    "http-write-csv",
    "dolphindb-write",
    "rust-read",
    "python-read",
    "python-filter",
    "python-where",
    "python-group",
    "flight-read",
    "cli-read-csv",
    "cli-read-parquet",
    "http-read-csv",
    "dolphindb-read",
    "sql-select",
    "sql-group-by",
    "sql-view",
];
const MOST_SLOWER: f64 = 3.0;
/// A cell is run again until it has taken this long, since one slow sync can spoil a short run.
const REPEAT_SECONDS: f64 = 1.5;

/// Megabytes a second of each cell.
type Rates = [f64; CELLS.len()];

fn rust(client: &Client, cell: &str, batches: &[RecordBatch]) -> Result<f64> {
    let began = Instant::now();
    let rows = if cell == "rust-write" {
        let writer = client.writer("t")?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.flush()?.rows as usize
    } else {
        let all =
            client.subscribe("t", SubscribeOptions::from(Start::Earliest).stop(Stop::AtEnd))?;
        all.map(|delivery| Ok(delivery?.rows())).sum::<Result<usize>>()?
    };
    ensure!(
        rows == batches.iter().map(RecordBatch::num_rows).sum::<usize>(),
        "{cell} got {rows} rows"
    );
    Ok(began.elapsed().as_secs_f64())
}

fn measure(setup: &Setup, shape: &str, tenths: u32) -> Result<Rates> {
    let dir = setup.limits.folder()?;
    let server = Tabletide::serve(&setup.program, dir.path())?;
    let (address, csv) = (server.process.address().to_string(), setup.csv.unwrap_or(Path::new("")));
    let arguments: [&dyn AsRef<_>; 4] = [&setup.program, &address, &dir.path(), &csv];
    let mut python = Session::start(script::command("matrix.py", &arguments))?;
    let [size] = python.ask(&format!("shape {shape} {tenths}"))?;
    let file = BufReader::new(File::open(dir.path().join("rows.arrow"))?);
    let batches = StreamReader::try_new(file, None)?.collect::<Result<Vec<_>, _>>()?;
    let mut rates = Rates::default();
    for (cell, rate) in CELLS.iter().zip(&mut rates) {
        let (mut runs, mut spent) = (Vec::new(), 0.0);
        while runs.len() < setup.runs as usize && spent < REPEAT_SECONDS {
            if *cell == "rust-write" {
                python.ask::<1>("empty t")?;
            }
            let [bytes, seconds] = match cell.starts_with("rust") {
                true => [size, rust(&server.client, cell, &batches)?],
                false => python.ask(cell)?,
            };
            runs.push(bytes / seconds / 1e6);
            spent += seconds;
        }
        *rate = quantile(&mut runs, 0.5);
        eprintln!("matrix {shape} {:.0} MB {cell}: {rate:.0} MB/s", size / 1e6);
    }
    Ok(rates)
}

/// It prints its own table.
pub(super) fn matrix(setup: &Setup) -> Result<Option<Finding>> {
    let shapes: Vec<_> =
        SHAPES.into_iter().filter(|&s| s != "flights" || setup.csv.is_some()).collect();
    let both = |shape: &&str| Ok([measure(setup, shape, 1)?, measure(setup, shape, 10)?]);
    let rates = shapes.iter().map(both).collect::<Result<Vec<_>>>()?;
    let mut table = format!("| MB/s, small / large | {} |\n|---|", shapes.join(" | "));
    table += &"--:|".repeat(shapes.len());
    let (mut slow, mut growing) = (0, 0);
    for (nth, cell) in CELLS.iter().enumerate() {
        write!(table, "\n| {cell} |")?;
        for [small, large] in rates.iter().map(|sizes| sizes.map(|rates| rates[nth])) {
            let is_slow = large * MOST_SLOWER < rates[0][1][nth];
            let mark = if is_slow { "**" } else { "" };
            (slow, growing) =
                (slow + u32::from(is_slow), growing + u32::from(large * MOST_SLOWER < small));
            write!(table, " {small:.0} / {mark}{large:.0}{mark} |")?;
        }
    }
    println!("\n{table}\n");
    let cells = CELLS.len() * shapes.len();
    let measured = format!(
        "of {cells} cells, {slow} are slower than that; {growing} slow down by that at the large size"
    );
    finding(measured, "each within 3× of trades, per byte", slow + growing == 0)
}
