//! Lookup and as-of joins.
//!
//! A change on the right revises stored rows on the left by taking them out and putting them back:
//! they are joined to the right side as it was, to be removed, and as it is, to be added.

mod horizon;

use std::ops::Bound::{Excluded, Included, Unbounded};

use datafusion::arrow::array::Array;
use datafusion::arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};
use tabletide_model::limits::BATCH_ROWS;
use tabletide_model::{Result, ensure};

pub(crate) use self::horizon::Horizon;
use self::horizon::Window;
use super::index::{Index, Place};
use super::keys::Keys;
use super::rank::{Direction, Ranks};
use super::small::Renumber;
use super::{NONE, Operator, Schemas};
use crate::rows::{Delta, Rows};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// Which right rows, of those with its key, a left row is joined to.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Matching {
    /// The only one. A second is an error.
    One,
    /// Each of them.
    All,
    /// The nearest in time, and the latest to arrive on a tie.
    AsOf { ahead: bool, strict: bool },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rules {
    pub(crate) matching: Matching,
    /// Whether a left row with no match stays.
    pub(crate) outer: bool,
    pub(crate) nulls_match: bool,
    /// Whether left rows are kept, for changes on the right to revise.
    pub(crate) revises: bool,
    /// The positions of the keys and of the time, on the left and on the right.
    pub(crate) keys: [Vec<usize>; 2],
    pub(crate) times: Option<[usize; 2]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Join {
    rules: Rules,
    keys: Keys,
    sides: [Index; 2],
    /// When a left row can have many matches, each is known by that row's id and its number.
    pairs: Renumber,
    window: Option<Window>,
    /// How many more rows this cycle has made than it has joined.
    #[serde(skip)]
    extra: usize,
}

/// Rows of one side, and the group of each: [`NONE`] for one that can match nothing.
struct Placed {
    side: usize,
    rows: Rows,
    groups: Vec<u32>,
}

impl Rules {
    fn ranks<'a>(&self, placed: &'a Placed) -> Result<Ranks<'a>> {
        let descending = matches!(self.matching, Matching::AsOf { ahead: true, .. });
        let direction = Direction { descending, nulls_last: false };
        let time = self.times.map(|times| (times[placed.side], direction));
        Ranks::new(&placed.rows.columns, time.as_slice())
    }

    /// Each row that can match, with its group and place.
    fn places(&self, placed: &Placed) -> Result<Vec<(u32, Place)>> {
        let (ranks, ids) = (self.ranks(placed)?, &placed.rows.ids);
        let rows = placed.groups.iter().enumerate().filter(|(_, group)| **group != NONE);
        Ok(rows.map(|(row, &group)| (group, (ranks.get(row), ids[row]))).collect())
    }

    fn is_strict(&self) -> bool {
        matches!(self.matching, Matching::AsOf { strict: true, .. })
    }
}

impl Join {
    /// `endless` says which sides only ever gain rows, and so may be cut at the horizon.
    pub(crate) fn new(rules: Rules, horizon: Option<Horizon>, endless: [bool; 2]) -> Self {
        let window = horizon.map(|horizon| Window::new(horizon, endless));
        Self {
            rules,
            keys: Keys::default(),
            sides: Default::default(),
            pairs: Default::default(),
            window,
            extra: 0,
        }
    }

    fn place(&mut self, side: usize, all: Vec<Rows>) -> Result<Vec<Placed>> {
        let place = |rows: Rows| {
            let (keys, mut groups) = (&self.rules.keys[side], Vec::with_capacity(rows.len));
            let needed = keys.iter().copied().filter(|_| !self.rules.nulls_match);
            let needed = needed.chain(self.rules.times.map(|times| times[side]));
            let nulls = needed.filter_map(|position| rows.columns[position].logical_nulls());
            let Some(known) = nulls.reduce(|a, b| NullBuffer::new(a.inner() & b.inner())) else {
                self.keys.assign(&rows, keys, &mut groups)?;
                return Ok(Placed { side, rows, groups });
            };
            self.keys.assign(&rows.clone().filter(known.inner().clone())?, keys, &mut groups)?;
            let mut groups = groups.into_iter();
            let groups = known.iter().map(|is| if is { groups.next() } else { None });
            Ok(Placed { side, rows, groups: groups.map(|group| group.unwrap_or(NONE)).collect() })
        };
        all.into_iter().map(place).collect()
    }

    fn insert(&mut self, placed: &Placed) -> Result<()> {
        let rows = placed.rows.clone().keep(|row| placed.groups[row] != NONE)?;
        let groups = placed.groups.iter().copied().filter(|&group| group != NONE).collect();
        let placed = Placed { side: placed.side, rows, groups };
        let ranks = self.rules.ranks(&placed)?;
        let place = |row| (ranks.get(row), placed.rows.ids[row]);
        self.sides[placed.side].insert(&placed.groups, place, &placed.rows.columns)
    }

    fn remove(&mut self, placed: &Placed) -> Result<()> {
        let places = self.rules.places(placed)?;
        places.iter().for_each(|(group, place)| self.sides[placed.side].remove(*group, place));
        Ok(())
    }

    /// The stored left rows whose matches may change when these right rows come or go: those from
    /// each one's time to the next time that the right side has.
    fn affected(&self, right: [&[Placed]; 2], schemas: &Schemas) -> Result<Placed> {
        let mut changed = Vec::new();
        for placed in right.into_iter().flatten().filter(|_| self.rules.revises) {
            changed.append(&mut self.rules.places(placed)?);
        }
        changed.sort_unstable();
        let edge = if self.rules.is_strict() { u64::MAX } else { 0 };
        let (mut ids, mut slots, mut groups) = (Vec::new(), Vec::new(), Vec::new());
        let mut covered: Option<(u32, Option<&Vec<u8>>)> = None;
        for (group, (time, _)) in changed {
            if covered.is_some_and(|(done, next)| done == group && next.is_none_or(|n| time < *n)) {
                continue;
            }
            let later = (Excluded((time.clone(), u64::MAX)), Unbounded);
            let next = self.sides[RIGHT].group(group).range(later).next().map(|(at, _)| &at.0);
            let end = next.map_or(Unbounded, |next| Excluded((next.clone(), edge)));
            for (place, &slot) in self.sides[LEFT].group(group).range((Included((time, edge)), end))
            {
                ids.push(place.1);
                slots.push(slot);
                groups.push(group);
            }
            covered = Some((group, next));
        }
        let rows = self.sides[LEFT].get(ids, &slots, &schemas.inputs[LEFT])?;
        Ok(Placed { side: LEFT, rows, groups })
    }

    /// For each row of the result, its left row and the slot of its right one.
    fn matches(&self, left: &Placed) -> Result<(Vec<u32>, Vec<u32>)> {
        let (ranks, rules) = (self.rules.ranks(left)?, &self.rules);
        let mut bound: Place = (Vec::new(), if rules.is_strict() { 0 } else { u64::MAX });
        let (mut rows, mut slots) = (Vec::new(), Vec::new());
        for (row, &group) in left.groups.iter().enumerate() {
            let right = self.sides[RIGHT].group(group);
            if let Matching::AsOf { .. } = rules.matching {
                ranks.write(row, &mut bound.0);
                slots.extend(right.range(..&bound).next_back().map(|(_, &slot)| slot));
            } else {
                ensure!(
                    rules.matching == Matching::All || right.len() <= 1,
                    Value,
                    "the right side of the join has two rows with one key; join to its last_by"
                );
                slots.extend(right.values());
                ensure!(
                    self.extra + slots.len() <= BATCH_ROWS + left.rows.len,
                    Limit,
                    "a join may multiply to {BATCH_ROWS} rows in a cycle; join to one row for each key"
                );
            }
            if rules.outer && slots.len() == rows.len() {
                slots.push(NONE);
            }
            rows.resize(slots.len(), row as u32);
        }
        Ok((rows, slots))
    }

    fn probe(&mut self, left: &Placed, leaving: bool, schemas: &Schemas) -> Result<Rows> {
        let (rows, slots) = self.matches(left)?;
        self.extra += rows.len().saturating_sub(left.rows.len);
        let all = self.rules.matching == Matching::All;
        let mut joined = match !all && rows.len() == left.rows.len {
            true => left.rows.clone(),
            false => left.rows.take(&rows)?,
        };
        if all {
            for ids in joined.ids.chunk_by_mut(|a, b| a == b) {
                let renumber = if leaving { Renumber::leave } else { Renumber::enter };
                (0..).zip(ids).for_each(|(nth, id)| *id = renumber(&mut self.pairs, (*id, nth)));
            }
        }
        let right = self.sides[RIGHT].get(Vec::new(), &slots, &schemas.inputs[RIGHT])?;
        let columns = joined.columns.iter().chain(&*right.columns).cloned().collect();
        Ok(Rows { columns, ..joined })
    }

    fn free_if_empty(&mut self, group: u32) {
        if group != NONE && self.sides.iter().rev().all(|side| side.group(group).is_empty()) {
            self.keys.free(group);
        }
    }
}

impl Operator for Join {
    fn step(&mut self, mut inputs: Vec<Delta>, schemas: &Schemas) -> Result<Delta> {
        let (right, left) = (inputs.remove(RIGHT), inputs.remove(LEFT));
        let new_left = self.admit(left.added, &right.added)?;
        let (old_left, new_left) = (self.place(LEFT, left.removed)?, self.place(LEFT, new_left)?);
        let old_right = self.place(RIGHT, right.removed)?;
        let new_right = self.place(RIGHT, right.added)?;

        old_left.iter().try_for_each(|placed| self.remove(placed))?;
        let affected = [self.affected([&old_right, &new_right], schemas)?];
        let removed = affected.iter().chain(&old_left).map(|left| self.probe(left, true, schemas));
        let removed = removed.collect::<Result<_>>()?;
        old_right.iter().try_for_each(|placed| self.remove(placed))?;
        let kept = new_right.iter().chain(if self.rules.revises { &new_left[..] } else { &[] });
        kept.clone().try_for_each(|placed| self.insert(placed))?;
        let added = affected.iter().chain(&new_left).map(|left| self.probe(left, false, schemas));
        let added = added.collect::<Result<_>>()?;

        self.pairs.end_cycle();
        self.extra = 0;
        self.expire(kept)?;
        let emptied = old_left.iter().chain(&old_right).chain(&new_left);
        emptied.flat_map(|placed| &placed.groups).for_each(|&group| self.free_if_empty(group));
        Ok(Delta { removed, added })
    }

    fn bytes(&self) -> usize {
        let sides: usize = self.sides.iter().map(Index::bytes).sum();
        self.keys.bytes()
            + sides
            + self.pairs.bytes()
            + self.window.as_ref().map_or(0, Window::bytes)
    }

    fn late_rows(&self) -> u64 {
        self.window.as_ref().map_or(0, |window| window.late)
    }
}
