//! The least a server can do: pass one publisher's bytes to every subscriber, unparsed.
//!
//! A client sends one byte for its role and gets one back. With a log, bytes are appended and
//! synced before they are forwarded, each sync is acknowledged with its byte count as a
//! little-endian `u32`, and a new subscriber first gets what is already in the log.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;

pub(crate) const PUBLISHER: u8 = b'P';
pub(crate) const SUBSCRIBER: u8 = b'S';

const PAGE_BYTES: usize = 4096;
/// Small enough to stay in the processor's cache between the read and the writes.
const FORWARD_BYTES: usize = 1 << 20;
/// The most that one sync covers.
const GROUP_BYTES: usize = 4 << 20;
/// Over a minute of a latency run. The log grows as usual beyond it.
const PREWRITTEN_BYTES: usize = 16 << 20;

/// How to run the relay.
#[derive(clap::Args)]
pub struct Options {
    /// The loopback port to listen on
    #[arg(long)]
    port: u16,
    /// Append to this new file and sync it before forwarding
    #[arg(long)]
    log: Option<PathBuf>,
    /// Tune for latency: prewrite the log, and never hand bytes between threads
    #[arg(long)]
    small_writes: bool,
}

struct Server {
    options: Options,
    log: Option<File>,
    /// Held while syncing.
    disk: Mutex<()>,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    subscribers: Vec<TcpStream>,
    forwarded_bytes: u64,
}

/// Serves until the process is killed.
pub fn serve(options: Options) -> Result<()> {
    let log = create_log(&options)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))?;
    let server = &Server { options, log, disk: Mutex::default(), audience: Mutex::default() };
    thread::scope(|scope| {
        loop {
            let (stream, _) = listener.accept()?;
            // A client sees any failure as its connection closing.
            scope.spawn(move || server.greet(stream).ok());
        }
    })
}

fn create_log(options: &Options) -> io::Result<Option<File>> {
    let Some(path) = &options.log else { return Ok(None) };
    let mut log = File::create_new(path)?;
    if options.small_writes {
        // Overwriting spares each sync a metadata update. Writing a page at a time keeps the page
        // cache from using large folios, which a small write would dirty whole.
        for _ in 0..PREWRITTEN_BYTES / PAGE_BYTES {
            log.write_all(&[0; PAGE_BYTES])?;
        }
        log.sync_all()?;
        log.rewind()?;
    }
    Ok(Some(log))
}

impl Server {
    fn greet(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut role = [0];
        stream.read_exact(&mut role)?;
        if role == [PUBLISHER] { self.serve_publisher(&stream) } else { self.admit(stream) }
    }

    fn admit(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut audience = lock(&self.audience);
        stream.write_all(&[SUBSCRIBER])?;
        if let Some(path) = &self.options.log {
            let history = File::open(path)?;
            let mut sent = 0;
            while sent < audience.forwarded_bytes {
                let left = (audience.forwarded_bytes - sent) as usize;
                rustix::fs::sendfile(&stream, &history, Some(&mut sent), left)?;
            }
        }
        audience.subscribers.push(stream);
        Ok(())
    }

    fn serve_publisher(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.write_all(&[PUBLISHER])?;
        let turn = Mutex::new(());
        // One thread for each of reading, syncing and forwarding keeps the disk busy.
        let lanes = if self.log.is_some() && !self.options.small_writes { 3 } else { 1 };
        thread::scope(|scope| {
            for _ in 1..lanes {
                scope.spawn(|| self.run_lane(stream, &turn).ok());
            }
            self.run_lane(stream, &turn)
        })
    }

    /// Lanes stay in order because each takes the next stage's lock before releasing the last.
    fn run_lane(&self, mut publisher: &TcpStream, turn: &Mutex<()>) -> io::Result<()> {
        let size = if self.log.is_some() { GROUP_BYTES } else { FORWARD_BYTES };
        let mut memory = vec![0; size + PAGE_BYTES];
        let aligned = memory.as_ptr().align_offset(PAGE_BYTES);
        let buffer = &mut memory[aligned..][..size];
        loop {
            let mut stage = lock(turn);
            let count = publisher.read(buffer)?;
            if count == 0 {
                return Ok(());
            }
            if let Some(mut log) = self.log.as_ref() {
                log.write_all(&buffer[..count])?;
                stage = lock(&self.disk);
                log.sync_data()?;
            }
            let mut audience = lock(&self.audience);
            drop(stage);
            audience.forward(&buffer[..count]);
            if self.log.is_some() {
                publisher.write_all(&(count as u32).to_le_bytes())?;
            }
        }
    }
}

impl Audience {
    fn forward(&mut self, bytes: &[u8]) {
        self.subscribers.retain_mut(|subscriber| subscriber.write_all(bytes).is_ok());
        self.forwarded_bytes += bytes.len() as u64;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
