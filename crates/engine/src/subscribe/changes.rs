//! Reads a table whose rows have ids, for one subscriber: a snapshot, and then the changes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashSet;
use tabletide_model::{Batch, Kind, Marks, Result, Shape, Stop, Subscribe, Subscribed, ensure};
use tokio::task::{JoinHandle, spawn_blocking};

use super::condition::Verdict;
use super::gather::Gather;
use super::reading::too_slow;
use super::select::Selector;
use super::tether::Tied;
use super::{Cursor, Delivery, Event, Step, Tether};
use crate::chunk::Chunk;
use crate::committer::stopping;
use crate::engine::Shared;
use crate::table::Table;

/// A snapshot, and a cursor at the first change after it.
type Loaded = (Vec<Arc<Chunk>>, Cursor);

pub(super) struct Changes {
    pub(super) tied: Tied,
    selector: Selector,
    conflate: bool,
    follows: bool,
    loading: Option<JoinHandle<Result<Loaded>>>,
    snapshot: VecDeque<Arc<Chunk>>,
    cursor: Option<Cursor>,
    /// Whole cycles, while they are being judged.
    cycles: Vec<Arc<Chunk>>,
    /// The rows that the subscriber has, unless it takes them all. One that no longer passes is
    /// removed.
    has: Option<HashSet<u64>>,
}

/// A chunk's rows that pass, and those to remove.
#[derive(Default)]
struct Sorted {
    upserts: Vec<u32>,
    removes: Vec<u32>,
}

impl Changes {
    pub(super) async fn open(
        shared: &Arc<Shared>,
        table: &Arc<Table>,
        request: &Subscribe,
        peer: &Arc<str>,
    ) -> Result<(Self, Subscribed)> {
        let subject = table.subject.clone();
        ensure!(!request.with_times, Invalid, "{subject} has no order to replay; query it");
        let selector = Selector::open(shared, table, request).await?;
        let (tied, start, skipped) = Tether::tie(shared, table, None, request, peer)?;
        let (schema, shape, stop) = (selector.schema.clone(), table.shape(), request.stop);
        let mut changes = Self {
            tied,
            has: (!selector.takes_all_rows()).then(HashSet::default),
            selector,
            conflate: request.conflate,
            follows: stop == Stop::Never,
            loading: None,
            snapshot: VecDeque::new(),
            cursor: None,
            cycles: Vec::new(),
        };
        changes.begin_snapshot();
        changes.load().await?;
        let is_linked = table.mirror.is_some();
        Ok((
            changes,
            Subscribed { subject, schema, start, stop, skipped, shape, has_ids: true, is_linked },
        ))
    }

    fn begin_snapshot(&mut self) {
        let table = self.tied.0.table.clone();
        let take = move || table.contents(|end| Cursor::in_memory(&table, end));
        self.loading = Some(spawn_blocking(take));
    }

    async fn load(&mut self) -> Result<()> {
        if let Some(loading) = &mut self.loading {
            let loaded = loading.await;
            self.loading = None;
            let (snapshot, cursor) = loaded.map_err(|_| stopping())??;
            (self.snapshot, self.cursor) = (snapshot.into(), self.follows.then_some(cursor));
            self.has.iter_mut().for_each(HashSet::clear);
        }
        Ok(())
    }

    /// If it is cancelled, nothing is lost.
    pub(super) async fn step(&mut self) -> Result<Option<Event>> {
        self.tied.0.check()?;
        while self.cycles.is_empty() {
            self.load().await?;
            if !self.snapshot.is_empty() {
                return self.snapshot_part().await.map(Some);
            }
            let Some(cursor) = &mut self.cursor else { return Ok(Some(Event::End)) };
            if self.conflate && !self.tied.0.live.wants_more.load(Ordering::Relaxed) {
                return Ok(None);
            }
            match cursor.step().await? {
                Step::CaughtUp => return Ok(None),
                Step::Gap(_) if self.conflate || self.tied.0.is_link() => self.begin_snapshot(),
                Step::Gap(_) => return Err(too_slow(&self.tied.0.table)),
                Step::Rows(chunks, ..) => self.cycles = chunks,
            }
        }
        let verdicts = self.selector.judge(&self.cycles).await?;
        let (chunks, mut deliveries, mut done) = (std::mem::take(&mut self.cycles), Vec::new(), 0);
        let apart = !self.conflate;
        for cycle in chunks.split_inclusive(|chunk| apart && chunk.marks.ends_cycle) {
            deliveries.extend(self.cycle(cycle, verdicts.get(done..).unwrap_or_default())?);
            done += cycle.len();
        }
        Ok((!deliveries.is_empty()).then(|| self.event(deliveries, true)))
    }

    fn event(&self, deliveries: Vec<Delivery>, caught_up: bool) -> Event {
        self.tied.0.live.wants_more.store(false, Ordering::Relaxed);
        Event::Rows { deliveries, scanned: 0, caught_up }
    }

    /// The first and the last are sent even if they have no rows, for their marks.
    async fn snapshot_part(&mut self) -> Result<Event> {
        let chunk = self.snapshot[0].clone();
        let verdicts = self.selector.judge(std::slice::from_ref(&chunk)).await?;
        self.snapshot.pop_front();
        let rows = self.sort(&chunk, verdicts.first(), |_| true)?.upserts;
        let delivery = match rows.is_empty() {
            true => {
                let none = Chunk::made(0, Batch::empty(&self.selector.form.table), 0);
                self.selector.form.deliver(&none, &[])?
            }
            false => self.selector.form.deliver(&chunk, &rows)?,
        };
        let (marks, needed) = (chunk.marks, !rows.is_empty());
        let needed = needed || marks.starts_again || marks.ends_cycle;
        Ok(self.event(
            Vec::from_iter(needed.then_some(Delivery { marks, ..delivery })),
            marks.ends_cycle,
        ))
    }

    /// What some cycles come to: each row's last change.
    fn cycle(&mut self, chunks: &[Arc<Chunk>], verdicts: &[Verdict]) -> Result<Vec<Delivery>> {
        let (several, mut later) = (self.conflate && chunks.len() > 1, HashSet::default());
        let mut sorted = Vec::new();
        for (nth, chunk) in chunks.iter().enumerate().rev() {
            sorted.push(self.sort(chunk, verdicts.get(nth), |id| !several || later.insert(id))?);
        }
        let mut deliveries = Vec::new();
        for kind in [Kind::Remove, Kind::Upsert] {
            let mut gather = Gather::new(&self.selector.form);
            for (chunk, Sorted { upserts, removes }) in chunks.iter().zip(sorted.iter().rev()) {
                match if kind == Kind::Remove { removes } else { upserts } {
                    rows if !several && rows.len() == chunk.batch.rows() => gather.whole(chunk)?,
                    rows => gather.some(chunk, rows)?,
                }
            }
            let kind = if self.tied.0.table.shape() == Shape::Append { Kind::Append } else { kind };
            let marks = Marks { kind, starts_again: false, ends_cycle: false };
            deliveries.extend(gather.finish()?.into_iter().map(|d| Delivery { marks, ..d }));
        }
        if let Some(last) = deliveries.last_mut() {
            last.marks.ends_cycle = true;
        }
        Ok(deliveries)
    }

    fn sort(
        &mut self,
        chunk: &Arc<Chunk>,
        verdict: Option<&Verdict>,
        mut counts: impl FnMut(u64) -> bool,
    ) -> Result<Sorted> {
        let (mut passing, mut sorted) = (Vec::new(), Sorted::default());
        if chunk.marks.kind != Kind::Remove {
            self.selector.choose(chunk, &chunk.offsets, verdict, &mut passing)?;
        }
        if let Some((_, error)) = self.selector.failure.take() {
            return Err(error);
        }
        let mut passing = passing.into_iter().peekable();
        for row in 0..chunk.batch.rows() as u32 {
            let (id, passes) = (chunk.offset(row as usize), passing.next_if_eq(&row).is_some());
            if !counts(id) {
                continue;
            }
            if passes {
                self.has.iter_mut().for_each(|has| _ = has.insert(id));
                sorted.upserts.push(row);
            } else if self.has.as_mut().is_none_or(|has| has.remove(&id)) {
                sorted.removes.push(row);
            }
        }
        Ok(sorted)
    }
}
