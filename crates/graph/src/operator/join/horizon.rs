//! How a join forgets. A left row beyond the horizon stays in the result, but is no longer revised.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use datafusion::arrow::array::Array;
use serde::{Deserialize, Serialize};
use tabletide_model::Result;

use super::{Join, LEFT, NONE, Placed, RIGHT};
use crate::operator::index::Place;
use crate::operator::rank::words;
use crate::rows::Rows;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Horizon {
    /// So many of the newest left rows.
    Rows(u64),
    /// So long before the newest time that both sides have reached, in the time's own unit.
    /// Going by the slower side means that it does not matter which is read first.
    Time(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Window {
    horizon: Horizon,
    endless: [bool; 2],
    /// One more than the greatest clock of each side.
    reached: [u64; 2],
    /// The stored rows of each side, by clock: their time, or their id.
    queues: [BinaryHeap<Reverse<(u64, u32, Place)>>; 2],
    pub(super) late: u64,
}

impl Window {
    pub(super) fn new(horizon: Horizon, [left, right]: [bool; 2]) -> Self {
        let endless = [left, right && matches!(horizon, Horizon::Time(_))];
        Self { horizon, endless, reached: [0; 2], queues: Default::default(), late: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        64 * (self.queues[LEFT].len() + self.queues[RIGHT].len())
    }

    /// Rows with a lesser clock are beyond the horizon.
    fn cutoff(&self) -> u64 {
        match self.horizon {
            Horizon::Rows(rows) => self.reached[LEFT].saturating_sub(rows),
            Horizon::Time(span) => {
                self.reached[LEFT].min(self.reached[RIGHT]).saturating_sub(span + 1)
            }
        }
    }

    /// A null time is never late, and moves nothing on.
    fn clocks(&self, rows: &Rows, time: Option<usize>) -> Vec<Option<u64>> {
        let (Horizon::Time(_), Some(time)) = (self.horizon, time) else {
            return rows.ids.iter().copied().map(Some).collect();
        };
        let time = &rows.columns[time];
        let clocks = words(time, false).unwrap_or_default().into_iter().enumerate();
        clocks.map(|(row, clock)| time.is_valid(row).then_some(clock)).collect()
    }

    /// Notes how far a side has come, and says which of its rows are in time.
    fn arrive(&mut self, side: usize, rows: &Rows, time: Option<usize>, cutoff: u64) -> Vec<bool> {
        let clocks = self.clocks(rows, time);
        let newest = clocks.iter().flatten().max().map_or(0, |clock| clock.saturating_add(1));
        self.reached[side] = self.reached[side].max(newest);
        let late = |clock: &Option<u64>| self.endless[side] && clock.is_some_and(|at| at < cutoff);
        let in_time: Vec<_> = clocks.iter().map(|clock| !late(clock)).collect();
        self.late += in_time.iter().filter(|is| !**is).count() as u64;
        in_time
    }
}

impl Join {
    /// Drops the left rows that are late, since their matches may be gone. Late right rows are
    /// counted too, but still serve the left rows that are not.
    pub(super) fn admit(&mut self, left: Vec<Rows>, right: &[Rows]) -> Result<Vec<Rows>> {
        let Some(window) = &mut self.window else { return Ok(left) };
        let (cutoff, times) = (window.cutoff(), self.rules.times);
        for rows in right {
            window.arrive(RIGHT, rows, times.map(|times| times[RIGHT]), cutoff);
        }
        let admit = |rows: Rows| {
            let in_time = window.arrive(LEFT, &rows, times.map(|times| times[LEFT]), cutoff);
            rows.keep(|row| in_time.get(row).is_none_or(|&is| is))
        };
        left.into_iter().map(admit).collect()
    }

    /// Notes the rows that were `stored` in this cycle, and forgets those beyond the horizon.
    pub(super) fn expire<'a>(&mut self, stored: impl Iterator<Item = &'a Placed>) -> Result<()> {
        let Some(mut window) = self.window.take() else { return Ok(()) };
        for placed in stored.filter(|placed| window.endless[placed.side]) {
            let clocks = window.clocks(&placed.rows, self.rules.times.map(|at| at[placed.side]));
            let (ranks, ids) = (self.rules.ranks(placed)?, &placed.rows.ids);
            for (row, clock) in clocks.into_iter().enumerate() {
                let entry = (clock.unwrap_or(0), placed.groups[row], (ranks.get(row), ids[row]));
                window.queues[placed.side].push(Reverse(entry));
            }
        }
        let cutoff = window.cutoff();
        for (side, queue) in window.queues.iter_mut().enumerate() {
            while queue.peek().is_some_and(|oldest| oldest.0.0 < cutoff)
                && let Some(Reverse((_, group, place))) = queue.pop()
            {
                if side == LEFT {
                    self.freeze(group, &place)
                } else {
                    self.supersede(group, &place)
                }
            }
        }
        self.window = Some(window);
        Ok(())
    }

    fn freeze(&mut self, group: u32, place: &Place) {
        self.sides[LEFT].remove(group, place);
        _ = (0..NONE).find(|&nth| !self.pairs.forget((place.1, nth)));
        self.free_if_empty(group);
    }

    /// No left row that is in time can match a right row before this one.
    fn supersede(&mut self, group: u32, place: &Place) {
        let right = &mut self.sides[RIGHT];
        while let Some(first) = right.group(group).keys().next().filter(|at| *at < place).cloned() {
            right.remove(group, &first);
        }
    }
}
