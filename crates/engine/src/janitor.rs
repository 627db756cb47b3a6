//! The thread that applies retention by bytes and age, and frees disk space and memory.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tabletide_log::{Log, Store};
use tabletide_model::{Nanos, Result};

use crate::catalog::Note;
use crate::committer::{Committer, stopping};
use crate::engine::Shared;
use crate::table::Table;

/// How long a durable table's tail keeps a chunk, so that a quiet table gives its memory back.
const TAIL_NANOS: Nanos = 2_000_000_000;

pub(crate) fn run(shared: &Shared, interval: Duration, stop: &Receiver<()>) {
    let mut last_error = None;
    while stop.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
        let error = tidy(shared).err();
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::warn!("cannot free space: {error}");
        }
        last_error = error;
    }
}

fn tidy(shared: &Shared) -> Result<()> {
    let now = shared.clock.now();
    shared.routers.in_use().iter().for_each(|router| router.tidy());
    let tables = shared.catalog.all();
    for table in &tables {
        let age = table.definition().retention.age;
        let keep = if table.durable { Some(TAIL_NANOS) } else { age.map(nanos) };
        if let Some(oldest) = keep.map(|keep| now.saturating_sub(keep)) {
            table.retained.lock().evict_while(|_, chunk| chunk.commit_time < oldest);
        }
        if !table.subscribers.lock().unsaved.is_empty() {
            shared.queue.save_later(table.clone());
        }
    }
    let Some(store) = &shared.store else { return Ok(()) };
    let durable: Vec<&Arc<Table>> = tables.iter().filter(|table| table.durable).collect();
    // One table's trouble must not keep the space of the others from being freed.
    let trimmed = trim(shared, store, &durable, now);
    durable.iter().for_each(|table| table.release(store));
    on_committer(shared, |committer| {
        committer.roll_if(Log::is_mostly_dead);
        Ok(())
    })?;
    store.free_space().and(trimmed)
}

fn trim(shared: &Shared, store: &Store, tables: &[&Arc<Table>], now: Nanos) -> Result<()> {
    let (mut notes, mut result) = (Vec::new(), Ok(()));
    for table in tables {
        let retention = table.definition().retention;
        let by_bytes = retention.bytes.map(|bytes| store.cut_for_bytes(table.id, bytes));
        let by_age =
            retention.age.map(|age| store.cut_for_age(table.id, now.saturating_sub(nanos(age))));
        for cut in by_bytes.into_iter().chain(by_age) {
            match cut {
                Ok(cut) if cut > table.offsets().start => notes.push(Note::Trim(table.id, cut)),
                other => result = result.and(other.map(drop)),
            }
        }
    }
    on_committer(shared, |committer| committer.commit(notes)).and(result)
}

fn on_committer(
    shared: &Shared,
    work: impl FnOnce(&mut Committer) -> Result<()> + Send + 'static,
) -> Result<()> {
    shared.queue.control(work).blocking_recv().unwrap_or_else(|_| Err(stopping()))
}

fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
