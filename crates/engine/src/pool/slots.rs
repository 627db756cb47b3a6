//! Keys, for a group that balances by key. A key belongs to one of 256 *slots*, and a slot to one
//! member at a time.

use std::hash::BuildHasher;
use std::ops::{BitAnd, BitOr, Not};

use arrow_array::Array;
use foldhash::fast::FixedState;
use tabletide_model::batch::Cells;
use tabletide_model::{Result, Schema, with_codes};

use crate::chunk::Chunk;

/// A set of slots.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Slots([u128; 2]);

impl Slots {
    pub(super) fn has(self, slot: u8) -> bool {
        self.0[usize::from(slot >> 7)] >> (slot & 127) & 1 == 1
    }

    pub(super) fn is_empty(self) -> bool {
        self == Self::default()
    }

    fn iter(self) -> impl Iterator<Item = u8> {
        (0..=u8::MAX).filter(move |&slot| self.has(slot))
    }

    fn len(self) -> usize {
        (self.0[0].count_ones() + self.0[1].count_ones()) as usize
    }
}

impl FromIterator<u8> for Slots {
    fn from_iter<I: IntoIterator<Item = u8>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.0[usize::from(slot >> 7)] |= 1 << (slot & 127));
        set
    }
}

impl BitOr for Slots {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self([self.0[0] | other.0[0], self.0[1] | other.0[1]])
    }
}

impl BitAnd for Slots {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self([self.0[0] & other.0[0], self.0[1] & other.0[1]])
    }
}

impl Not for Slots {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|bits| !bits))
    }
}

/// The slot of each row of a chunk, by the column at `position`.
pub(super) fn of_rows(chunk: &Chunk, schema: &Schema, position: usize) -> Result<Vec<u8>> {
    let column = &chunk.columns(schema)?[position];
    let slot =
        |cell: Option<&[u8]>| cell.map_or(0, |cell| FixedState::default().hash_one(cell) as u8);
    let rows = (0..column.len()).map(|row| column.is_valid(row).then_some(row));
    Ok(match schema.symbols().binary_search(&position) {
        Ok(nth) => with_codes!(column, |codes| {
            let text = chunk.batch.dictionaries().get(nth);
            rows.map(|row| slot(row.map(|row| text.value(codes[row] as usize).as_bytes())))
                .collect()
        }),
        Err(_) => {
            let cells = Cells::of(column).expect("a filter column is not Boolean or a list");
            rows.map(|row| slot(row.map(|row| cells.get(row)))).collect()
        }
    })
}

/// Gives each member an even share of the slots that are in use, and moves as few as it can.
pub(super) fn share(used: Slots, owned: &mut [&mut Slots]) {
    let Some(even) = used.len().checked_div(owned.len()) else { return };
    let (mut larger, mut free) = (used.len() % owned.len(), used);
    for own in owned.iter_mut() {
        let extra = usize::from(larger > 0 && own.len() > even);
        if own.len() > even + extra {
            **own = own.iter().take(even + extra).collect();
        }
        (larger, free) = (larger - extra, free & !**own);
    }
    if free.is_empty() {
        return;
    }
    for slot in free.iter() {
        let least = owned.iter_mut().min_by_key(|own| own.len()).expect("there is a member");
        **least = **least | Slots::from_iter([slot]);
    }
}
