//! The thread that applies retention by bytes and age, and frees disk space and memory.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tabletide_log::{Log, Store};
use tabletide_model::{Nanos, Result};

use crate::catalog::Note;
use crate::committer::{Committer, stopping};
use crate::engine::Shared;
use crate::home::Home;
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
        if !table.subscribers.lock().unsaved.is_empty() && table.home.tenure().is_some() {
            table.home.queue.save_later(table.clone());
        }
    }
    // One's trouble must not keep the space of the others from being freed.
    shared
        .catalog
        .homes()
        .iter()
        .map(|home| free_space(shared, home, now))
        .fold(Ok(()), Result::and)
}

fn free_space(shared: &Shared, home: &Home, now: Nanos) -> Result<()> {
    let Some(store) = home.store() else { return Ok(()) };
    let mut durable = shared.catalog.of(home);
    durable.retain(|table| table.durable);
    let trimmed = home.tenure().map_or(Ok(()), |_| trim(home, store, &durable, now));
    durable.iter().for_each(|table| table.release());
    on_committer(home, |committer| {
        committer.roll_if(Log::is_mostly_dead);
        Ok(())
    })?;
    let settle =
        |committer: &mut Committer| committer.log.iter_mut().try_for_each(Log::write_applied);
    store.free_space(&|| on_committer(home, settle)).and(trimmed)
}

fn trim(home: &Home, store: &Store, tables: &[Arc<Table>], now: Nanos) -> Result<()> {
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
    on_committer(home, |committer| committer.commit(notes)).and(result)
}

fn on_committer(
    home: &Home,
    work: impl FnOnce(&mut Committer) -> Result<()> + Send + 'static,
) -> Result<()> {
    home.queue.control(work).blocking_recv().unwrap_or_else(|_| Err(stopping()))
}

fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
