//! The balanced messages that a member has from peers, who hold them until it has settled them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tabletide_model::{Bundle, Settled, Word};

use crate::peer::Exchange;
use crate::pool::Leases;

#[derive(Default)]
pub(super) struct Relayed(VecDeque<Run>);

/// One bundle's leases: their numbers here, and the first at the peer.
struct Run {
    exchange: Arc<Exchange>,
    ours: Range<u64>,
    theirs: u64,
}

impl Run {
    fn translate(&self, ours: u64) -> u64 {
        self.theirs.saturating_add(ours.clamp(self.ours.start, self.ours.end) - self.ours.start)
    }
}

impl Relayed {
    pub(super) fn add(&mut self, exchange: &Arc<Exchange>, ours: Range<u64>, theirs: u64) {
        self.0.push_back(Run { exchange: exchange.clone(), ours, theirs });
    }

    /// Passes on what has just been settled in `leases`.
    pub(super) fn settle(
        &mut self,
        member: u64,
        numbers: &Range<u64>,
        how: Settled,
        leases: &Leases<Bundle>,
    ) {
        let mut nth = self.0.partition_point(|run| run.ours.end <= numbers.start);
        while let Some(run) = self.0.get(nth).filter(|run| run.ours.start < numbers.end) {
            let numbers = run.translate(numbers.start)..run.translate(numbers.end);
            run.exchange.say(Word::Settle { member, numbers, how });
            if leases.holds(run.ours.start) {
                nth += 1;
            } else {
                self.0.remove(nth);
            }
        }
    }

    /// Of a peer's leases, the first that the member cannot have seen, as `seen` is of our own.
    pub(super) fn seen(&self, exchange: &Arc<Exchange>, seen: u64) -> u64 {
        // Those that are still on their way here come after every run.
        let theirs = self.0.iter().filter(|run| Arc::ptr_eq(&run.exchange, exchange));
        theirs.rev().find(|run| run.ours.start < seen).map_or(0, |run| run.translate(seen))
    }
}
