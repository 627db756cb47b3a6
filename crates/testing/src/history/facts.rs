//! All that clients were told of one table, and the rules that it must keep.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tabletide_client::Offset;

use super::rows::{name, writer};

/// A rule that a table broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    /// A row that was acknowledged or delivered is gone, and no trim accounts for that.
    Lost,
    /// A row is there that was refused, or never sent.
    Unwanted,
    /// Only part of a publish is there.
    Partial,
    /// A row is there twice, or was delivered twice.
    Repeated,
    /// An offset has named two rows.
    Renumbered,
    /// A row's values are not those that were sent.
    Changed,
    /// A writer's rows are out of order.
    Reordered,
    /// A subscriber missed rows and was not told, or was told of a gap that is none.
    Gap,
    /// An acknowledged trim was undone.
    Untrimmed,
    /// A saved position went back, or passed a row that had not been processed.
    Position,
    /// The table cannot be written or read although the faults have stopped.
    Stuck,
    /// Nothing was acknowledged or compared, so the run shows nothing.
    Idle,
}

/// The first example of each rule that was broken.
pub type Findings = BTreeMap<Broken, String>;

#[derive(Clone, Default)]
pub(super) struct Publish {
    pub(super) rows: u64,
    /// How often it was sent and not refused.
    pub(super) chances: u64,
    pub(super) acknowledged: bool,
}

#[derive(Clone, Default)]
pub(super) struct Facts {
    /// By the id of the first row.
    pub(super) publishes: BTreeMap<u64, Publish>,
    /// The row at each offset, by any acknowledgement or delivery.
    pub(super) rows: BTreeMap<Offset, u64>,
    /// The table's start must lie between the trims acknowledged and those asked for.
    pub(super) trimmed: Range<Offset>,
    /// The end of the latest gap that was announced.
    pub(super) gaps_end: Offset,
    /// The action's position must lie between what was saved and what was processed.
    pub(super) position: Range<Offset>,
    pub(super) findings: Findings,
}

impl Facts {
    pub(super) fn require(&mut self, holds: bool, rule: Broken, how: impl FnOnce() -> String) {
        if !holds {
            self.findings.entry(rule).or_insert_with(how);
        }
    }

    pub(super) fn place(&mut self, offset: Offset, id: u64) {
        let known = *self.rows.entry(offset).or_insert(id);
        self.require(known == id, Broken::Renumbered, || {
            format!("offset {offset} was {}, and then {}", name(known), name(id))
        });
    }

    /// Compares everything with the table as it is: `held` is its offsets, all just read.
    pub(super) fn judge(&mut self, held: Range<Offset>) {
        let (trimmed, gaps_end) = (self.trimmed.clone(), self.gaps_end);
        let starts = || format!("the table holds {held:?} after trims to {trimmed:?}");
        self.require(held.start <= trimmed.end, Broken::Lost, starts);
        self.require(held.start >= trimmed.start, Broken::Untrimmed, starts);
        self.require(gaps_end <= held.start, Broken::Gap, || format!("{gaps_end} ended a gap"));
        let beyond = self.rows.range(held.end..).next().map(|(_, &id)| name(id));
        self.require(beyond.is_none(), Broken::Lost, || format!("{beyond:?} is past the end"));
        let places = self.judge_rows();
        self.judge_publishes(&places, &held);
    }

    /// Returns the offset of each row.
    fn judge_rows(&mut self) -> BTreeMap<u64, Offset> {
        let (mut places, mut latest) = (BTreeMap::new(), BTreeMap::new());
        for (offset, id) in self.rows.clone() {
            let at = || format!("{} is at offset {offset}", name(id));
            self.require(places.insert(id, offset).is_none(), Broken::Repeated, at);
            self.require(latest.insert(writer(id), id) <= Some(id), Broken::Reordered, at);
            let publish = self.publishes.range(..=id).next_back();
            let wanted = publish.is_some_and(|(first, p)| id < first + p.rows && p.chances > 0);
            self.require(wanted, Broken::Unwanted, at);
        }
        places
    }

    fn judge_publishes(&mut self, places: &BTreeMap<u64, Offset>, held: &Range<Offset>) {
        // Rows whose offsets nobody learned can only have been at trimmed offsets nobody saw.
        let mut unseen = held.start - self.rows.range(..held.start).count() as u64;
        for (first, Publish { rows, acknowledged, .. }) in self.publishes.clone() {
            let what = || format!("the publish from {}", name(first));
            let found = places.range(first..first + rows);
            let starts: BTreeSet<_> = found.map(|(id, at)| at.wrapping_sub(id - first)).collect();
            if let Some(&start) = starts.first() {
                let there = |row| {
                    start.wrapping_add(row) < held.start || places.contains_key(&(first + row))
                };
                self.require(starts.len() == 1 && (0..rows).all(there), Broken::Partial, what);
            } else if acknowledged {
                self.require(rows <= unseen, Broken::Lost, what);
                unseen = unseen.saturating_sub(rows);
            }
        }
    }
}
