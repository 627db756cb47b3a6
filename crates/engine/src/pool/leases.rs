//! The work that one member of a pool holds. Work has *units*, which are numbered and settled one
//! by one: the messages of a bundle, or all the rows of a delivery.

use std::collections::VecDeque;
use std::ops::Range;

use tabletide_model::Settled;

pub(crate) struct Leases<T> {
    held: VecDeque<Held<T>>,
    pub(crate) next: u64,
    /// Every unit before this has reached the member's program.
    pub(crate) taken: u64,
    /// Units that are not settled.
    pub(crate) load: usize,
    pub(crate) bytes: u64,
}

struct Held<T> {
    first: u64,
    work: T,
    open: Vec<bool>,
    left: usize,
    bytes: u64,
}

/// Units that another attempt must be made at.
pub(crate) struct Back<T> {
    pub(crate) work: T,
    pub(crate) units: Vec<u32>,
    /// Whether the member may have seen them, and whether that counts against them.
    pub(crate) seen: bool,
    pub(crate) failed: bool,
}

impl<T> Default for Leases<T> {
    fn default() -> Self {
        Self { held: VecDeque::new(), next: 0, taken: 0, load: 0, bytes: 0 }
    }
}

impl<T: Clone> Leases<T> {
    /// Returns the number of its first unit.
    pub(crate) fn grant(&mut self, work: T, units: usize, bytes: u64) -> u64 {
        let first = self.next;
        self.held.push_back(Held { first, work, open: vec![true; units], left: units, bytes });
        (self.next, self.load) = (first + units as u64, self.load + units);
        self.bytes += bytes;
        first
    }

    pub(crate) fn work(&self) -> impl Iterator<Item = &T> {
        self.work_before(u64::MAX)
    }

    /// The work whose numbers begin before this one.
    pub(crate) fn work_before(&self, number: u64) -> impl Iterator<Item = &T> {
        self.held.iter().take_while(move |held| held.first < number).map(|held| &held.work)
    }

    /// Whether any of the work whose numbers begin with this one is not settled.
    pub(crate) fn holds(&self, first: u64) -> bool {
        self.held.binary_search_by_key(&first, |held| held.first).is_ok()
    }

    /// The number of the work that has been held longest.
    pub(crate) fn oldest(&self) -> Option<u64> {
        self.held.front().map(|held| held.first)
    }

    /// Numbers that are not open are ignored: a member may settle late, or twice.
    pub(crate) fn settle(&mut self, numbers: Range<u64>, how: Settled) -> Vec<Back<T>> {
        let mut back = Vec::new();
        let mut nth = self.held.partition_point(|h| h.first + h.open.len() as u64 <= numbers.start);
        while let Some(held) = self.held.get_mut(nth).filter(|held| held.first < numbers.end) {
            let unit =
                |number: u64| number.saturating_sub(held.first).min(held.open.len() as u64) as u32;
            let all = unit(numbers.start)..unit(numbers.end);
            let units: Vec<_> =
                all.filter(|&unit| std::mem::take(&mut held.open[unit as usize])).collect();
            (held.left, self.load) = (held.left - units.len(), self.load - units.len());
            if how != Settled::Done && !units.is_empty() {
                let failed = how == Settled::Failed;
                back.push(Back { work: held.work.clone(), units, seen: failed, failed });
            }
            if held.left > 0 {
                nth += 1;
            } else {
                self.bytes -= held.bytes;
                self.held.remove(nth);
            }
        }
        back
    }

    /// Takes everything back from a member that has gone or hangs. Units before `seen` may have
    /// reached it. With `blame` the first of those has failed, as it was probably being worked on.
    pub(crate) fn recall(&mut self, seen: u64, blame: bool) -> Vec<Back<T>> {
        let mut back = self.settle(0..seen, Settled::Returned);
        for (nth, back) in back.iter_mut().enumerate() {
            (back.seen, back.failed) = (true, blame && nth == 0);
        }
        back.extend(self.settle(0..u64::MAX, Settled::Returned));
        back
    }
}
