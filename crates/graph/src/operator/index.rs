//! Rows kept in order within their groups.

use std::collections::BTreeMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};
use tabletide_model::{Rack, Result};

use super::grow;
use crate::rows::Rows;

/// Where a row stands in its group: its [rank](super::rank), and its id to settle a tie.
pub(super) type Place = (Vec<u8>, u64);
/// Each row's slot in the rack.
pub(super) type Group = BTreeMap<Place, u32>;

/// What a tree and an allocator add to a place, and a tree's first node to a group.
const PLACE_BYTES: usize = 80;
const GROUP_BYTES: usize = 400;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) groups: Vec<Group>,
    rack: Rack,
    place_bytes: usize,
}

impl Index {
    pub(super) fn bytes(&self) -> usize {
        self.rack.bytes() + self.place_bytes + GROUP_BYTES * self.groups.len()
    }

    pub(super) fn group(&self, group: u32) -> &Group {
        static EMPTY: Group = Group::new();
        self.groups.get(group as usize).unwrap_or(&EMPTY)
    }

    /// Adds the nth row of `columns` to the nth of `groups`.
    pub(super) fn insert(
        &mut self,
        groups: &[u32],
        place: impl Fn(usize) -> Place,
        columns: &[ArrayRef],
    ) -> Result<()> {
        let slots: Vec<_> = groups.iter().map(|_| self.rack.reserve()).collect();
        for (row, &group) in groups.iter().enumerate() {
            let place = place(row);
            self.place_bytes += PLACE_BYTES + place.0.len();
            grow(&mut self.groups, group as usize + 1);
            self.groups[group as usize].insert(place, slots[row]);
        }
        self.rack.set(&slots, columns)
    }

    pub(super) fn remove(&mut self, group: u32, place: &Place) {
        if let Some(slot) = self.groups.get_mut(group as usize).and_then(|g| g.remove(place)) {
            self.release(place, slot);
        }
    }

    /// Forgets a row that has been taken out of its group.
    pub(super) fn release(&mut self, place: &Place, slot: u32) {
        self.place_bytes -= PLACE_BYTES + place.0.len();
        self.rack.free(slot);
    }

    pub(super) fn column(&self, position: usize, slots: &[u32], to: &DataType) -> Result<ArrayRef> {
        self.rack.column(position, slots, to)
    }

    /// The rows in `slots`. [`NONE`](super::NONE) gives nulls.
    pub(super) fn get(&self, ids: Vec<u64>, slots: &[u32], schema: &SchemaRef) -> Result<Rows> {
        Ok(Rows::new(ids, &self.rack.get(slots, schema)?))
    }
}
