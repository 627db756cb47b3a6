//! One reading of a whole file, on several threads.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use tabletide_model::{Result, error, limits};

use super::cells::Grid;
use super::chunks::{Chunk, Chunks};
use super::findings::{Fault, Findings};
use super::plan::{Converted, Plan};
use crate::read::{Arrays, KEPT_BYTES, size};

const MOST_THREADS: usize = 8;

/// What a pass found.
#[derive(Default)]
pub(super) struct Pass {
    pub(super) findings: Vec<Findings>,
    /// Whether chunks were read in different ways, so that the pass must be made again.
    pub(super) is_mixed: bool,
    /// The first chunks by number, each with the line after it.
    pub(super) kept: BTreeMap<usize, (Arrays, u64)>,
    pub(super) chunks: usize,
    pub(super) rows: u64,
    /// JSON keys that are not yet columns, with the chunk and the place where they first appear.
    pub(super) new_keys: BTreeMap<String, (usize, usize)>,
    kept_bytes: usize,
    is_full: bool,
    fault: Option<Fault>,
}

/// Hands out numbered chunks.
struct Feed {
    chunks: Chunks,
    count: usize,
}

/// Where a chunk is in its file.
#[derive(Clone, Copy)]
struct Place {
    number: usize,
    next_line: u64,
    /// Bytes up to its end.
    done: u64,
}

impl Pass {
    /// Goes on from the `findings` of an earlier pass. `progress` gets the bytes read.
    pub(super) fn run(
        plan: &Plan,
        chunks: Chunks,
        findings: Vec<Findings>,
        threads: usize,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let feed = Mutex::new(Feed { chunks, count: 0 });
        let pass = Mutex::new(Self { findings, ..Self::default() });
        thread::scope(|scope| {
            for _ in 1..threads.min(MOST_THREADS) {
                scope.spawn(|| work(plan, &feed, &pass, &mut |_| {}));
            }
            work(plan, &feed, &pass, progress);
        });
        let mut pass = std::mem::take(&mut *lock(&pass));
        // Chunks that finished out of order may have left a hole.
        let hole = (0..).find(|number| !pass.kept.contains_key(number)).unwrap_or(0);
        pass.kept.split_off(&hole);
        pass.fault.take().map_or(Ok(pass), |fault| Err(fault.error))
    }

    fn add(&mut self, Place { number, next_line, .. }: Place, converted: Converted) {
        for (known, found) in self.findings.iter_mut().zip(converted.findings) {
            self.is_mixed |= self.chunks > 0 && known.choice != found.choice;
            known.merge(found);
        }
        for (place, key) in converted.new_keys.into_iter().enumerate() {
            let first = self.new_keys.entry(key).or_insert((number, place));
            *first = (number, place).min(*first);
        }
        if self.new_keys.len() > limits::COLUMNS {
            let error = error!(Limit, "a table may have at most {} columns", limits::COLUMNS);
            self.fail(Fault { at: 0, line: u64::MAX, error });
        }
        self.chunks += 1;
        self.rows += converted.rows as u64;
        self.kept_bytes += size(&converted.arrays);
        self.is_full |= self.kept_bytes > KEPT_BYTES;
        if !self.is_full || number == 0 {
            self.kept.insert(number, (converted.arrays, next_line));
        }
    }

    fn fail(&mut self, fault: Fault) {
        self.fault = self.fault.take().into_iter().chain([fault]).min_by_key(|fault| fault.line);
    }
}

impl Feed {
    fn next(&mut self, plan: &Plan) -> Result<Option<(Place, Chunk)>, Fault> {
        let chunk = self.chunks.next(plan.layout.rows());
        let chunk = chunk.map_err(|error| Fault { at: 0, line: self.chunks.line, error })?;
        let place =
            Place { number: self.count, next_line: self.chunks.line, done: self.chunks.done };
        self.count += 1;
        Ok(chunk.map(|chunk| (place, chunk)))
    }
}

fn work(plan: &Plan, feed: &Mutex<Feed>, pass: &Mutex<Pass>, progress: &mut dyn FnMut(u64)) {
    let mut grid = Grid::default();
    let mut step = || {
        let choices: Vec<_> = match &*lock(pass) {
            Pass { fault: Some(_), .. } => return Ok(false),
            pass => pass.findings.iter().map(|found| found.choice).collect(),
        };
        let Some((place, chunk)) = lock(feed).next(plan)? else { return Ok(false) };
        let converted = plan.convert(&chunk, &choices, &mut grid)?;
        lock(pass).add(place, converted);
        progress(place.done);
        Ok(true)
    };
    while step().unwrap_or_else(|fault| {
        lock(pass).fail(fault);
        false
    }) {}
}

/// A worker's panic is passed on when the threads are joined.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
