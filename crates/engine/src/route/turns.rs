//! Whose turn it is in each pool. A sender has its own, or senders that alternate could each meet
//! only some of the members. Subjects with the same members share one, for the same reason.

use std::collections::HashMap;

/// Beyond so many pools, all are forgotten: most will have changed their members since.
const POOLS: usize = 4096;

#[derive(Default)]
pub(super) struct Turns(HashMap<u64, usize, foldhash::fast::FixedState>);

impl Turns {
    pub(super) fn of(&mut self, pool: u64, first: impl FnOnce() -> usize) -> &mut usize {
        if self.0.len() > POOLS {
            self.0.clear();
        }
        self.0.entry(pool).or_insert_with(first)
    }

    /// Where a sender's first round starts, so that many who send once also go round.
    pub(super) fn next(&mut self, pool: u64) -> usize {
        let turn = self.of(pool, || 0);
        std::mem::replace(turn, *turn + 1)
    }
}
