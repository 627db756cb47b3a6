//! What a subscriber has seen, and what it should have seen.

use std::iter::Sum;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::rows::{Row, pool};

/// Monotonic nanoseconds, comparable between the threads of this process.
pub fn now_ns() -> i64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_nanos() as i64
}

/// A count of rows and the sum of their `qty`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub(crate) rows: u64,
    qty: i64,
}

impl Totals {
    pub(crate) fn of(rows: impl Iterator<Item = Row>) -> Self {
        let add =
            |Self { rows, qty }, row: Row| Self { rows: rows + 1, qty: qty + i64::from(row.qty) };
        rows.fold(Self::default(), add)
    }

    /// As a program printed them. They are far too small for a float to round.
    pub(crate) fn printed(rows: f64, qty: f64) -> Self {
        Self { rows: rows as u64, qty: qty as i64 }
    }

    pub(crate) fn check(self, owed: Self) -> Result<()> {
        ensure!(self == owed, "a subscriber got {self:?} but was owed {owed:?}");
        Ok(())
    }

    /// What a subscriber to `symbols` is owed by publishers that each sent so many rows.
    pub(crate) fn owed(sent: &[u64], symbols: Option<Range<u16>>) -> Self {
        Self::owed_where(sent, |_, row| symbols.as_ref().is_none_or(|all| all.contains(&row.sym)))
    }

    /// The same for the rows that pass a test, which is also given their places in the pool.
    pub(crate) fn owed_where(sent: &[u64], passes: impl Fn(usize, &Row) -> bool) -> Self {
        let size = pool().len() as u64;
        let mut totals = Self::default();
        for (index, row) in (0..).zip(pool()) {
            if passes(index as usize, row) {
                let times: u64 = sent.iter().map(|n| n.saturating_sub(index).div_ceil(size)).sum();
                totals.rows += times;
                totals.qty += times as i64 * i64::from(row.qty);
            }
        }
        totals
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self { rows: a.rows + b.rows, qty: a.qty + b.qty })
    }
}

/// Where a subscriber puts the rows it receives.
#[derive(Default)]
pub struct Tally {
    totals: Totals,
    latencies_ns: Option<Vec<i64>>,
}

impl Tally {
    /// A tally that also records each row's age on arrival.
    pub(crate) fn timed() -> Self {
        Self { totals: Totals::default(), latencies_ns: Some(Vec::new()) }
    }

    /// Counts rows, given two of their columns. `ts` is only read in latency runs.
    #[inline]
    pub fn add(&mut self, qty: impl ExactSizeIterator<Item = i32>, ts: impl Iterator<Item = i64>) {
        self.totals.rows += qty.len() as u64;
        self.totals.qty += qty.map(i64::from).sum::<i64>();
        if let Some(latencies) = &mut self.latencies_ns {
            let now = now_ns();
            latencies.extend(ts.map(|ts| now - ts));
        }
    }

    pub(crate) fn rows(&self) -> u64 {
        self.totals.rows
    }

    pub(crate) fn totals(&self) -> Totals {
        self.totals
    }

    pub(crate) fn check(&self, owed: Totals) -> Result<()> {
        self.totals.check(owed)
    }

    /// In order of arrival.
    pub(crate) fn into_latencies_ns(self) -> Vec<i64> {
        self.latencies_ns.unwrap_or_default()
    }
}
