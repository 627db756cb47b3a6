//! One table's rows in order of time and then offset, in bounded memory, whatever order they have.
//!
//! It reads in passes. A pass asks for the rows after the last one given out, and keeps the earliest
//! that fit its window. Once the window is full it asks only for rows earlier than its last, which
//! the table's index answers at once if the times are in order, or nearly.

use std::collections::VecDeque;
use std::ops::Range;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use arrow_select::interleave::interleave_record_batch;
use tabletide_model::batch::column_bytes;
use tabletide_model::{Nanos, Offset, Result, Schema, Start, Stop, TableInfo, Time, Times, ensure};

use super::{Delivery, Offsets, SubscribeOptions, Subscription};
use crate::Client;

/// The rows that a first pass keeps. It doubles, up to the most, while passes read much in vain.
const WINDOW_BYTES: usize = 32 << 20;
const MOST_WINDOW_BYTES: usize = 512 << 20;
/// A delivery that is made by sorting has at most so many rows, and about so many bytes. A window
/// shrinks by whole deliveries, so it must have many.
const SORTED_ROWS: usize = 8192;
const SORTED_BYTES: usize = 1 << 20;

type Key = (Nanos, Offset);

pub(super) fn times(part: &Delivery) -> &[Nanos] {
    part.times.as_deref().expect("times were asked for")
}

fn key(part: &Delivery, row: usize) -> Key {
    (times(part)[row], part.offsets.get(row))
}

pub(super) struct Sorted {
    client: Client,
    table: TableInfo,
    since: Option<Time>,
    until: Option<Time>,
    /// The last row that a pass has kept.
    after: Option<Key>,
    /// No pass needs the rows before this, so retention may take them. Unknown until the first.
    start: Option<Offset>,
    /// Whether the last pass left out rows of the same time as its last.
    tied: bool,
    done: bool,
    window_bytes: usize,
    ready: VecDeque<Delivery>,
}

/// The rows that a pass has kept so far.
#[derive(Default)]
struct Window {
    parts: Vec<Delivery>,
    bytes: usize,
    /// Rows from this one on are left for a later pass.
    cut: Option<Key>,
}

impl Sorted {
    pub(super) fn new(
        client: &Client,
        table: &str,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<Self> {
        let table = client.table(table)?;
        table.check_history("replayed")?;
        Ok(Self {
            client: client.clone(),
            table,
            since,
            until,
            after: None,
            start: None,
            tied: false,
            done: false,
            window_bytes: WINDOW_BYTES,
            ready: VecDeque::new(),
        })
    }

    pub(super) fn schema(&self) -> &Schema {
        &self.table.definition.schema
    }

    pub(super) fn table(&self) -> &TableInfo {
        &self.table
    }

    /// The next rows, which stay until they are [consumed](Self::consume).
    pub(super) fn peek(&mut self) -> Result<Option<&Delivery>> {
        while self.ready.is_empty() && !self.done {
            self.pass()?;
        }
        Ok(self.ready.front())
    }

    pub(super) fn consume(&mut self, rows: usize) -> Option<Delivery> {
        let first = self.ready.pop_front()?;
        if rows == first.rows() {
            return Some(first);
        }
        self.ready.push_front(first.slice(rows..first.rows()));
        Some(first.slice(0..rows))
    }

    fn pass(&mut self) -> Result<()> {
        let mut unread = self.start.unwrap_or(self.table.offsets.start)..self.table.offsets.end;
        let mut window = Window::default();
        if let Some((time, offset)) = self.after.filter(|_| self.tied) {
            // Rows of one time come in order, so there is no need to read the earlier ones again.
            (unread.start, window.cut) = (offset + 1, Some((time.saturating_add(1), 0)));
        }
        let (first_cut, mut read) = (window.cut, 0);
        while !unread.is_empty() {
            unread.start = self.fill(&mut window, unread.clone(), &mut read)?;
            // Nothing unread precedes a cut among the rows without a time, yet they all pass `until`.
            let among_nulls = window.cut.is_some_and(|cut| cut.0 == Times::NULL);
            if among_nulls || (first_cut.is_some() && window.cut != first_cut) {
                break;
            }
        }
        window.sort()?;
        if read > 4 * window.bytes {
            self.window_bytes = (2 * self.window_bytes).min(MOST_WINDOW_BYTES);
        }
        let last = window.parts.last().map(|last| key(last, last.rows() - 1));
        self.after = last.or(self.after);
        self.tied = window.cut.zip(last).is_some_and(|(cut, last)| cut.0 == last.0);
        self.done = window.cut.is_none();
        for Delivery { offsets, data, .. } in &window.parts {
            let (first, rows) = (offsets.get(0), data.num_rows() as u64);
            let in_order =
                matches!(offsets, Offsets::Range(_)) || offsets.iter().eq(first..first + rows);
            if self.start == Some(first) && in_order {
                self.start = Some(first + rows);
            }
        }
        self.ready = window.parts.into();
        Ok(())
    }

    /// Reads until the window overflows or the rows end, and returns where it stopped.
    fn fill(
        &mut self,
        window: &mut Window,
        unread: Range<Offset>,
        read: &mut usize,
    ) -> Result<Offset> {
        let mut subscription = self.subscribe(unread.clone(), window.cut)?;
        // The server lets rows without a time pass `until`, as the earliest.
        let floor = self.after.or(self.until.as_ref().map(|_| (Times::NULL, Offset::MAX)));
        while let Some(part) = subscription.next_before_stop()? {
            self.start.get_or_insert(part.offsets.get(0));
            *read += bytes(&part.data);
            window.add(part, floor)?;
            if window.bytes > self.window_bytes {
                window.shrink()?;
                return Ok(subscription.scanned());
            }
        }
        Ok(unread.end)
    }

    fn subscribe(&self, offsets: Range<Offset>, cut: Option<Key>) -> Result<Subscription> {
        let names = self.schema().columns().iter().map(|column| &column.name);
        let start = self.start.map_or(Start::Earliest, |_| Start::At(offsets.start));
        let mut options = SubscribeOptions::from(start).stop(Stop::At(offsets.end));
        options = options.columns(names).with_times();
        options.selection.since = self.after.map(|after| after.0.into()).or(self.since.clone());
        // Rows that are still to be read have later offsets, so they lose a tie with the cut.
        options.selection.until = cut.map(|cut| cut.0.into()).or(self.until.clone());
        let subject = &self.table.subject;
        let subscription = Subscription::open(&self.client, subject.clone(), options)?;
        let same = subscription.identity() == self.table.identity;
        ensure!(same, TableChanged, "{subject} was made again or emptied during the replay");
        Ok(subscription)
    }
}

/// About how much memory the rows take, with their times and offsets.
fn bytes(data: &RecordBatch) -> usize {
    data.columns().iter().map(|array| column_bytes(array)).sum::<usize>()
        + 16 * data.num_rows()
        + 1024
}

impl Window {
    fn add(&mut self, mut part: Delivery, floor: Option<Key>) -> Result<()> {
        let least = times(&part).iter().min().copied();
        if floor.is_some_and(|floor| least <= Some(floor.0)) {
            let keep: Vec<bool> =
                (0..part.rows()).map(|row| Some(key(&part, row)) > floor).collect();
            let kept = || (0..keep.len()).filter(|&row| keep[row]).map(|row| key(&part, row));
            let (times, offsets) =
                (kept().map(|key| key.0).collect(), kept().map(|key| key.1).collect());
            let data = filter_record_batch(&part.data, &BooleanArray::from(keep))?;
            part = Delivery { data, times: Some(times), offsets: Offsets::Each(offsets), ..part };
        }
        if part.rows() > 0 {
            self.bytes += bytes(&part.data);
            self.parts.push(part);
        }
        Ok(())
    }

    /// Rows arrive in order of offset, so a stable sort by time puts them in order of key.
    fn sort(&mut self) -> Result<()> {
        let edges =
            self.parts.windows(2).all(|pair| times(&pair[0]).last() <= times(&pair[1]).first());
        if edges && self.parts.iter().all(|part| times(part).is_sorted()) {
            return Ok(());
        }
        let rows = self.parts.iter().enumerate().flat_map(|(nth, part)| {
            times(part).iter().enumerate().map(move |(row, &time)| (time, nth as u32, row as u32))
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| row.0);
        let each = (rows.len() * SORTED_BYTES / self.bytes).clamp(1, SORTED_ROWS);
        self.parts = rows.chunks(each).map(|rows| self.gather(rows)).collect::<Result<_>>()?;
        Ok(())
    }

    fn gather(&self, rows: &[(Nanos, u32, u32)]) -> Result<Delivery> {
        // Only the parts in use are passed on, since each costs the kernel its dictionaries.
        let mut used: Vec<u32> = rows.iter().map(|row| row.1).collect();
        used.sort_unstable();
        used.dedup();
        let batches: Vec<_> = used.iter().map(|&nth| &self.parts[nth as usize].data).collect();
        let place =
            |&(_, nth, row): &(_, u32, u32)| (used.partition_point(|&n| n < nth), row as usize);
        let offset =
            |&(_, nth, row): &(_, u32, u32)| self.parts[nth as usize].offsets.get(row as usize);
        Ok(Delivery {
            data: interleave_record_batch(&batches, &rows.iter().map(place).collect::<Vec<_>>())?,
            offsets: Offsets::Each(rows.iter().map(offset).collect()),
            times: Some(rows.iter().map(|row| row.0).collect()),
            ..self.parts[0].clone()
        })
    }

    /// Leaves the latest rows for a later pass: the fewer, the less is read twice.
    fn shrink(&mut self) -> Result<()> {
        self.sort()?;
        let share = if self.cut.is_none() { 16 } else { 4 };
        let keep = self.parts.len() - self.parts.len().div_ceil(share);
        let Some(first_out) = self.parts.get(keep.max(1)) else { return Ok(()) };
        self.cut = Some(key(first_out, 0));
        self.parts.truncate(keep.max(1));
        self.bytes = self.parts.iter().map(|part| bytes(&part.data)).sum();
        Ok(())
    }
}
