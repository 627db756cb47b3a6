//! Time bars that are given out once, when their grace period ends.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};
use tabletide_model::{Nanos, Result};

use crate::rows::Rows;

/// Time moves only with the rows, one by one, so how they fall into cycles changes nothing.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bars {
    /// The positions of each row's time and of the start of its bar, in nanoseconds.
    time: usize,
    start: usize,
    /// From a bar's start to the end of its grace period.
    lasts: Nanos,
    newest: Nanos,
    /// Groups, by when they close.
    open: BTreeMap<Nanos, Vec<u32>>,
    pub(super) late: u64,
}

impl Bars {
    pub(crate) fn new(time: usize, start: usize, lasts: Nanos) -> Self {
        Self { time, start, lasts, newest: Nanos::MIN, open: BTreeMap::new(), late: 0 }
    }

    fn closes(&self, rows: &Rows, row: usize) -> Nanos {
        rows.columns[self.start].as_primitive::<Int64Type>().value(row).saturating_add(self.lasts)
    }

    /// Drops the rows whose bar has closed, and those with no time, whose bar never would.
    pub(super) fn admit(&mut self, rows: Rows) -> Result<Rows> {
        let [times, starts] =
            [self.time, self.start].map(|at| rows.columns[at].as_primitive::<Int64Type>().clone());
        let before = rows.len;
        let admitted = rows.keep(|row| {
            let open = starts.value(row).saturating_add(self.lasts) > self.newest;
            let admitted = open && starts.is_valid(row);
            self.newest = self.newest.max(if admitted { times.value(row) } else { Nanos::MIN });
            admitted
        })?;
        self.late += (before - admitted.len) as u64;
        Ok(admitted)
    }

    /// Notes a group, given its first row.
    pub(super) fn open(&mut self, group: u32, rows: &Rows, row: usize) {
        self.open.entry(self.closes(rows, row)).or_default().push(group);
    }

    /// The groups whose time is up, oldest first.
    pub(super) fn close(&mut self) -> Vec<u32> {
        let mut closed = Vec::new();
        while let Some(oldest) = self.open.first_entry().filter(|bar| *bar.key() <= self.newest) {
            closed.append(&mut oldest.remove());
        }
        closed
    }
}
