//! The first or last few rows of each key.

use serde::{Deserialize, Serialize};
use tabletide_model::Result;

use super::index::{Group, Index, Place};
use super::keys::Keys;
use super::rank::{Order, Ranks};
use super::{Operator, Schemas, grow};
use crate::rows::{Delta, Rows};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Top {
    count: usize,
    by: Vec<usize>,
    /// The rows that are wanted come first in it.
    order: Order,
    last: bool,
    /// Whether rows can leave, so that others must be kept to take their places.
    retracts: bool,
    keys: Keys,
    /// Holds every row. Its own groups have those that are not shown.
    index: Index,
    shown: Vec<Group>,
}

/// A group, and a row of it.
type Moved = (u32, Place, u32);

impl Top {
    pub(crate) fn new(
        count: usize,
        by: Vec<usize>,
        order: Order,
        last: bool,
        retracts: bool,
    ) -> Self {
        let toward = |(column, direction): (usize, super::rank::Direction)| {
            (column, if last { direction.reversed() } else { direction })
        };
        let order = order.into_iter().map(toward).collect();
        Self { count, by, order, last, retracts, ..Self::default() }
    }

    /// Makes the wanted rows' ids the least. Doing it twice gives the id back.
    fn flip(&self) -> u64 {
        if self.last { u64::MAX } else { 0 }
    }

    /// With one group in order of arrival, only one end of a batch can matter.
    fn trim(&self, rows: Rows) -> Rows {
        let plain = !self.retracts && self.by.is_empty() && self.order.is_empty();
        if !plain || rows.len <= self.count {
            return rows;
        }
        rows.slice(if self.last { rows.len - self.count } else { 0 }, self.count)
    }

    fn groups(&mut self, rows: &Rows) -> Result<Vec<u32>> {
        let mut groups = Vec::with_capacity(rows.len);
        self.keys.assign(rows, &self.by, &mut groups)?;
        grow(&mut self.shown, self.keys.len());
        grow(&mut self.index.groups, self.keys.len());
        Ok(groups)
    }

    /// Returns those that were shown.
    fn remove(&mut self, rows: &Rows, groups: &[u32]) -> Result<Rows> {
        let (ranks, mut shown) = (Ranks::new(&rows.columns, &self.order)?, Vec::new());
        for (row, &group) in groups.iter().enumerate() {
            let place = (ranks.get(row), rows.ids[row] ^ self.flip());
            match self.shown[group as usize].remove(&place) {
                Some(slot) => {
                    self.index.release(&place, slot);
                    shown.push(row as u32);
                }
                None => self.index.remove(group, &place),
            }
        }
        rows.take(&shown)
    }

    /// Shows the best rows of a group. The best enter first, so none enters and then leaves.
    fn settle(&mut self, group: u32, entered: &mut Vec<(u64, u32)>, left: &mut Vec<Moved>) {
        let flip = self.flip();
        let (shown, rest) =
            (&mut self.shown[group as usize], &mut self.index.groups[group as usize]);
        while let Some(best) = rest.first_entry() {
            if shown.len() == self.count {
                let Some(worst) = shown.last_entry().filter(|w| w.key() > best.key()) else {
                    break;
                };
                let (place, slot) = worst.remove_entry();
                left.push((group, place, slot));
            }
            let (place, slot) = best.remove_entry();
            entered.push((place.1 ^ flip, slot));
            shown.insert(place, slot);
        }
    }

    fn forget(&mut self, left: Vec<Moved>, touched: &[u32]) {
        for (group, place, slot) in left {
            self.index.groups[group as usize].insert(place, slot);
        }
        for &group in touched {
            if !self.retracts {
                let rest = std::mem::take(&mut self.index.groups[group as usize]);
                rest.iter().for_each(|(place, &slot)| self.index.release(place, slot));
            }
            if self.shown[group as usize].is_empty() && self.index.group(group).is_empty() {
                self.keys.free(group);
            }
        }
    }
}

impl Operator for Top {
    fn step(&mut self, mut inputs: Vec<Delta>, schemas: &Schemas) -> Result<Delta> {
        let (input, flip) = (inputs.remove(0), self.flip());
        let (mut delta, mut touched) = (Delta::default(), Vec::new());
        for rows in &input.removed {
            let groups = self.groups(rows)?;
            delta.removed.push(self.remove(rows, &groups)?);
            touched.extend(groups);
        }
        for rows in input.added {
            let rows = self.trim(rows);
            let (groups, ranks) = (self.groups(&rows)?, Ranks::new(&rows.columns, &self.order)?);
            self.index.insert(
                &groups,
                |row| (ranks.get(row), rows.ids[row] ^ flip),
                &rows.columns,
            )?;
            touched.extend(groups);
        }
        touched.sort_unstable();
        touched.dedup();
        let (mut entered, mut left) = (Vec::new(), Vec::new());
        touched.iter().for_each(|&group| self.settle(group, &mut entered, &mut left));
        let (ids, slots): (_, Vec<_>) = entered.into_iter().unzip();
        delta.added.push(self.index.get(ids, &slots, &schemas.output)?);
        let (ids, slots): (_, Vec<_>) =
            left.iter().map(|(_, at, slot)| (at.1 ^ flip, *slot)).unzip();
        delta.removed.push(self.index.get(ids, &slots, &schemas.output)?);
        self.forget(left, &touched);
        Ok(delta)
    }

    fn bytes(&self) -> usize {
        self.keys.bytes() + self.index.bytes()
    }
}
