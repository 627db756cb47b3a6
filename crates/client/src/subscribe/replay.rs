//! Several tables as one stream in order of time.

use std::time::{Duration, Instant};

use tabletide_model::{Code, Nanos, Result, TableInfo, Time, Times, ensure, error};

use super::Delivery;
use super::sorted::{Sorted, times};
use crate::{Client, interrupt};

/// Tables in one replay.
const TABLES: usize = 256;

/// The optional arguments of [`Client::replay`].
#[derive(Clone, Debug, Default)]
pub struct ReplayOptions {
    /// Only rows of this time or later.
    pub since: Option<Time>,
    /// Only rows earlier than this.
    pub until: Option<Time>,
    /// Seconds of the rows' time for each second of ours. Without it, rows come at full speed.
    pub speed: Option<f64>,
}

/// The next rows of a replay. Tables may alternate row by row, so each one's rows are kept together,
/// and `order` says how they interleave.
#[derive(Debug)]
pub struct Merged {
    /// For each table, in the order that they were named, its rows, with their times.
    pub parts: Vec<Option<Delivery>>,
    /// For each row in order of time, which part it is the next row of.
    pub order: Vec<u8>,
}

impl Merged {
    /// For each row in order of time, its part and its row in that part.
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut next = vec![0; self.parts.len()];
        self.order.iter().map(move |&part| {
            next[part as usize] += 1;
            (part as usize, next[part as usize] - 1)
        })
    }

    /// The rows in order of time, as a delivery for each stretch that comes from one table.
    pub fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        let mut next = vec![0; self.parts.len()];
        self.order.chunk_by(|a, b| a == b).filter_map(move |stretch| {
            let (part, start) = (stretch[0] as usize, next[stretch[0] as usize]);
            next[part] += stretch.len();
            Some(self.parts[part].as_ref()?.slice(start..next[part]))
        })
    }
}

/// An iterator over the rows that some tables had when it began. The order is by time, then by the
/// order in which the tables were named, then by offset, so it is the same each time. Rows whose
/// time is null come first, unless there is a `since` or an `until`.
pub struct Replay {
    tables: Vec<Sorted>,
    speed: Option<f64>,
    /// The first row's time, and when it was given out.
    began: Option<(Nanos, Instant)>,
}

impl Replay {
    pub(crate) fn open(client: &Client, tables: &[&str], options: ReplayOptions) -> Result<Self> {
        let ReplayOptions { since, until, speed } = options;
        ensure!(!tables.is_empty(), Invalid, "name a table to replay");
        ensure!(tables.len() <= TABLES, Limit, "a replay may have at most {TABLES} tables");
        ensure!(
            speed.is_none_or(|s| s > 0.0 && s.is_finite()),
            Invalid,
            "the speed must be above 0"
        );
        let open = |table: &&str| Sorted::new(client, table, since.clone(), until.clone());
        Ok(Self { tables: tables.iter().map(open).collect::<Result<_>>()?, speed, began: None })
    }

    /// The tables as they were when it began, in the order that they were named.
    pub fn tables(&self) -> impl Iterator<Item = &TableInfo> {
        self.tables.iter().map(Sorted::table)
    }

    /// How long the next rows are from being due, for a caller that must not wait so long.
    pub fn time_to_next(&mut self) -> Result<Duration> {
        let (Some(speed), Some((start, began))) = (self.speed, self.began) else {
            return Ok(Duration::ZERO);
        };
        let heads =
            self.tables.iter_mut().map(|table| Ok(table.peek()?.map(|head| times(head)[0])));
        let first = heads.collect::<Result<Vec<_>>>()?.into_iter().flatten().min().unwrap_or(start);
        let due = Duration::try_from_secs_f64(first.abs_diff(start) as f64 / 1e9 / speed);
        Ok(due.unwrap_or(Duration::MAX).saturating_sub(began.elapsed()))
    }

    /// The next rows, or `None` if they are not due in time. The end is [`Code::Closed`].
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Merged>> {
        // An error here comes again below, where it ends the replay.
        if self.time_to_next().is_ok_and(|wait| wait > timeout) {
            return interrupt::sleep(timeout).map(|()| None);
        }
        self.next().unwrap_or_else(|| Err(error!(Closed, "the replay has ended"))).map(Some)
    }

    /// The latest time that may be given out now, given that rows of time `first` are due.
    fn horizon(&mut self, first: Nanos) -> Nanos {
        let Some(speed) = self.speed else { return Nanos::MAX };
        if first == Times::NULL {
            return first;
        }
        let (start, began) = *self.began.get_or_insert((first, Instant::now()));
        start.saturating_add((began.elapsed().as_secs_f64() * speed * 1e9) as Nanos).max(first)
    }

    fn merge(&mut self) -> Result<Option<Merged>> {
        interrupt::sleep(self.time_to_next()?)?;
        let heads = self
            .tables
            .iter_mut()
            .map(|table| Ok(table.peek()?.and_then(|head| head.times.clone())));
        let heads = heads.collect::<Result<Vec<_>>>()?;
        let Some(first) = heads.iter().flatten().map(|times| times[0]).min() else {
            return Ok(None);
        };
        // No row may pass the last that is at hand of any table, since that table's next could be next.
        let lasts = heads
            .iter()
            .enumerate()
            .filter_map(|(nth, times)| Some((*times.as_ref()?.last()?, nth)));
        let bound = lasts.fold((self.horizon(first), TABLES), Ord::min);
        let due = heads.iter().enumerate().map(|(nth, times)| {
            let times = times.as_deref().unwrap_or_default();
            &times[..times.partition_point(|&time| (time, nth) <= bound)]
        });
        let due: Vec<&[Nanos]> = due.collect();
        let take = |(table, due): (&mut Sorted, &&[Nanos])| {
            (!due.is_empty()).then(|| table.consume(due.len())).flatten()
        };
        Ok(Some(Merged {
            parts: self.tables.iter_mut().zip(&due).map(take).collect(),
            order: order(&due),
        }))
    }
}

/// Which list each next time comes from, the earlier list winning a tie.
fn order(lists: &[&[Nanos]]) -> Vec<u8> {
    let mut used = lists.iter().enumerate().filter(|(_, list)| !list.is_empty());
    match (used.next(), used.next(), used.next()) {
        (Some((only, list)), None, _) => vec![only as u8; list.len()],
        (Some((a, left)), Some((b, right)), None) => {
            let (mut order, mut i, mut j) = (Vec::with_capacity(left.len() + right.len()), 0, 0);
            // Without branches, since which is next cannot be foreseen.
            while i < left.len() && j < right.len() {
                let from_left = left[i] <= right[j];
                order.push(std::hint::select_unpredictable(from_left, a, b) as u8);
                (i, j) = (i + usize::from(from_left), j + usize::from(!from_left));
            }
            order.resize(left.len() + right.len(), if i < left.len() { a } else { b } as u8);
            order
        }
        _ => {
            let rows = lists
                .iter()
                .enumerate()
                .flat_map(|(nth, list)| list.iter().map(move |&t| (t, nth as u8)));
            let mut rows: Vec<_> = rows.collect();
            rows.sort_by_key(|row| row.0);
            rows.into_iter().map(|row| row.1).collect()
        }
    }
}

impl Iterator for Replay {
    type Item = Result<Merged>;

    fn next(&mut self) -> Option<Self::Item> {
        let merged = self.merge();
        if merged.as_ref().is_err_and(|error| error.code() != Code::Interrupted) {
            self.tables.clear();
        }
        merged.transpose()
    }
}
