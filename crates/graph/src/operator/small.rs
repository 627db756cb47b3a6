//! The operators that need little or no state.

use serde::{Deserialize, Serialize};
use tabletide_model::Result;

use super::rank::{Order, Ranks};
use super::{Operator, Schemas};
use crate::Map;
use crate::rows::{Delta, Joiner, Rows};

/// Gives ids, in order of arrival, to rows that never change.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Number(u64);

impl Number {
    pub(crate) fn number(&mut self, all: &mut [Rows]) {
        for rows in all {
            let first = self.0;
            self.0 += rows.len as u64;
            rows.ids = (first..self.0).collect();
        }
    }
}

impl Operator for Number {
    fn step(&mut self, mut inputs: Vec<Delta>, _: &Schemas) -> Result<Delta> {
        self.number(&mut inputs[0].added);
        Ok(inputs.remove(0))
    }
}

/// Takes away each cycle's rows in the next.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Unblink {
    /// No view has one, so it is never saved.
    #[serde(skip)]
    last: Vec<Rows>,
}

impl Operator for Unblink {
    fn step(&mut self, mut inputs: Vec<Delta>, _: &Schemas) -> Result<Delta> {
        let added = inputs.remove(0).added;
        Ok(Delta { removed: std::mem::replace(&mut self.last, added.clone()), added })
    }
}

/// Sorts each cycle's rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sort(pub(crate) Order);

impl Operator for Sort {
    fn step(&mut self, inputs: Vec<Delta>, schemas: &Schemas) -> Result<Delta> {
        let rows = Joiner::default().join(&inputs[0].added, &schemas.output)?;
        Ok(Delta::adding(vec![rows.take(&Ranks::new(&rows.columns, &self.0)?.sorted(rows.len))?]))
    }
}

/// Gives ids to rows that are known by a pair of numbers.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Renumber {
    ids: Map<(u64, u32), u64>,
    next: u64,
    /// Rows that have left in this cycle, and get their ids back if they return in it.
    #[serde(skip)]
    left: Map<(u64, u32), u64>,
}

impl Renumber {
    pub(super) fn bytes(&self) -> usize {
        25 * self.ids.capacity()
    }

    pub(super) fn leave(&mut self, pair: (u64, u32)) -> u64 {
        let id = self.ids.remove(&pair).expect("only a row that has entered leaves");
        self.left.insert(pair, id);
        id
    }

    pub(super) fn enter(&mut self, pair: (u64, u32)) -> u64 {
        let id = self.left.remove(&pair).unwrap_or_else(|| self.fresh());
        self.ids.insert(pair, id);
        id
    }

    fn fresh(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }

    /// For a row that will never leave. Returns whether it was known.
    pub(super) fn forget(&mut self, pair: (u64, u32)) -> bool {
        self.ids.remove(&pair).is_some()
    }

    pub(super) fn end_cycle(&mut self) {
        self.left = Map::default();
    }
}

/// The rows of all its inputs.
#[derive(Serialize, Deserialize)]
pub(crate) struct Merge(Option<Renumber>);

impl Merge {
    /// `changing` says whether any input is.
    pub(crate) fn new(changing: bool) -> Self {
        Self(changing.then(Renumber::default))
    }
}

impl Operator for Merge {
    fn step(&mut self, inputs: Vec<Delta>, _: &Schemas) -> Result<Delta> {
        let mut merged = Delta::default();
        for (nth, mut input) in (0..).zip(inputs) {
            if let Some(ids) = &mut self.0 {
                let old = input.removed.iter_mut().flat_map(|rows| &mut rows.ids);
                old.for_each(|id| *id = ids.leave((*id, nth)));
                for rows in &mut input.added {
                    rows.ids.iter_mut().for_each(|id| *id = ids.enter((*id, nth)));
                    rows.ids.resize_with(rows.len, || ids.fresh());
                }
                ids.end_cycle();
            }
            merged.removed.append(&mut input.removed);
            merged.added.append(&mut input.added);
        }
        Ok(merged)
    }

    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Renumber::bytes)
    }
}
