//! The aggregates that choose one row of each group: first, last, least and greatest.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tabletide_model::Result;
use tabletide_model::batch::Slots;

use crate::operator::index::Index;
use crate::operator::rank::{Order, Ranks, words};
use crate::operator::{NONE, grow};
use crate::rows::Rows;

/// Which row is chosen.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    /// The one that comes first in this order.
    pub(crate) order: Order,
    /// On a tie, the latest rather than the earliest.
    pub(crate) latest: bool,
    /// Rows in which this column is null are passed over.
    pub(crate) needs: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pick {
    pub(super) choice: Choice,
    /// The columns that are wanted of the row.
    pub(super) columns: Vec<usize>,
    kept: Kept,
}

#[derive(Serialize, Deserialize)]
enum Kept {
    /// When rows never leave, only the chosen one matters.
    Best(Best),
    All(Index),
}

#[derive(Default, Serialize, Deserialize)]
struct Best {
    values: Vec<Slots>,
    /// The cycle in which each group's row was chosen, or zero.
    chosen_in: Vec<u64>,
    cycle: u64,
    /// Its rank: a word if that is enough, else bytes.
    words: Vec<u64>,
    ranks: Vec<Vec<u8>>,
}

impl Pick {
    pub(super) fn new(choice: Choice, retracts: bool) -> Self {
        let kept = if retracts { Kept::All(Index::default()) } else { Kept::Best(Best::default()) };
        Self { choice, columns: Vec::new(), kept }
    }

    /// Whether every new row takes the place of the one before.
    pub(super) fn takes_every_row(&self) -> bool {
        self.choice.latest && self.choice.order.is_empty() && matches!(self.kept, Kept::Best(_))
    }

    pub(super) fn bytes(&self) -> usize {
        match &self.kept {
            Kept::All(index) => index.bytes(),
            Kept::Best(best) => {
                let values: usize = best.values.iter().map(Slots::bytes).sum();
                values + 16 * best.chosen_in.len() + 48 * best.ranks.len()
            }
        }
    }

    pub(super) fn reset(&mut self, group: usize) {
        if let Kept::Best(best) = &mut self.kept {
            best.chosen_in[group] = 0;
            best.words[group] = u64::MAX;
            best.values.iter_mut().for_each(|values| values.clear(group as u32));
        }
    }

    pub(super) fn update(
        &mut self,
        removed: &[(&Rows, &[u32])],
        added: &[(&Rows, &[u32])],
        groups: usize,
        distinct: usize,
    ) -> Result<()> {
        let Self { choice, columns, kept } = self;
        match kept {
            Kept::Best(best) => best.update(choice, columns, added, groups, distinct),
            Kept::All(index) => {
                removed.iter().try_for_each(|&batch| choice.index(index, batch, None))?;
                added.iter().try_for_each(|&batch| choice.index(index, batch, Some(columns)))
            }
        }
    }

    /// The nth of its columns, for each of `groups`.
    pub(super) fn evaluate(&self, nth: usize, groups: &[u32], to: &DataType) -> Result<ArrayRef> {
        match &self.kept {
            Kept::Best(best) => best.values.get(nth).unwrap_or(&Slots::default()).get(groups, to),
            Kept::All(index) => {
                let first = |&group: &u32| index.group(group).values().next().map_or(NONE, |s| *s);
                index.column(nth, &groups.iter().map(first).collect::<Vec<_>>(), to)
            }
        }
    }
}

impl Choice {
    /// Puts the given `columns` of the rows in the index, or without any takes the rows out.
    fn index(
        &self,
        index: &mut Index,
        (rows, groups): (&Rows, &[u32]),
        columns: Option<&[usize]>,
    ) -> Result<()> {
        let kept: (Rows, Vec<u32>);
        let (rows, groups) = match self.needs.and_then(|at| rows.columns[at].logical_nulls()) {
            Some(known) => {
                let groups = known.valid_indices().map(|row| groups[row]).collect();
                kept = (rows.clone().filter(known.into_inner())?, groups);
                (&kept.0, &kept.1[..])
            }
            None => (rows, groups),
        };
        let ranks = Ranks::new(&rows.columns, &self.order)?;
        let place =
            |row| (ranks.get(row), if self.latest { !rows.ids[row] } else { rows.ids[row] });
        match columns {
            Some(columns) => index.insert(groups, place, &rows.pick(columns))?,
            None => groups.iter().enumerate().for_each(|(row, &g)| index.remove(g, &place(row))),
        }
        Ok(())
    }
}

impl Best {
    /// When the latest row wins, rows are read from the end, so that few take another's place.
    fn update(
        &mut self,
        choice: &Choice,
        columns: &[usize],
        added: &[(&Rows, &[u32])],
        groups: usize,
        mut undecided: usize,
    ) -> Result<()> {
        self.cycle += 1;
        grow(&mut self.values, columns.len());
        grow(&mut self.chosen_in, groups);
        self.words.resize(groups, u64::MAX);
        for nth in 0..added.len() {
            let (rows, groups) = added[if choice.latest { added.len() - 1 - nth } else { nth }];
            let winners = UInt32Array::from(self.winners(choice, rows, groups)?);
            let won: Vec<_> = winners.values().iter().map(|&row| groups[row as usize]).collect();
            for (values, &column) in self.values.iter_mut().zip(columns).filter(|_| !won.is_empty())
            {
                values.set(&won, &take(&rows.columns[column], &winners, None)?)?;
            }
            // With no order a group is won once, so the other rows need no look.
            undecided -= if choice.order.is_empty() { won.len() } else { 0 };
            if undecided == 0 {
                break;
            }
        }
        Ok(())
    }

    /// The rows that took the lead in their groups, in the order in which they did.
    fn winners(&mut self, choice: &Choice, rows: &Rows, groups: &[u32]) -> Result<Vec<u32>> {
        let Self { chosen_in, cycle, words: best_words, ranks: best_ranks, .. } = self;
        let known = choice.needs.and_then(|column| rows.columns[column].logical_nulls());
        let mut winners = Vec::new();
        // A row wins a tie only against one that was chosen before this.
        let before = if choice.latest { *cycle } else { 1 };
        let chosen_in = &mut chosen_in[..];
        let mut wins = |row: usize, group: usize, compared: Ordering| {
            let wins = compared.is_le()
                && (compared.is_lt() || chosen_in[group] < before)
                && known.as_ref().is_none_or(|known| known.is_valid(row));
            if wins {
                chosen_in[group] = *cycle;
                winners.push(row as u32);
            }
            wins
        };
        match choice.order[..] {
            [] => scan(groups, choice.latest, |row, g| _ = wins(row, g, Ordering::Equal)),
            [(column, direction)]
                if choice.needs == Some(column)
                    && let Some(words) = words(&rows.columns[column], direction.descending) =>
            {
                let (words, best) = (&words[..groups.len()], &mut best_words[..]);
                scan(groups, choice.latest, |row, g| {
                    if words[row] <= best[g] && wins(row, g, words[row].cmp(&best[g])) {
                        best[g] = words[row];
                    }
                });
            }
            _ => {
                grow(best_ranks, best_words.len());
                let (ranks, mut rank) = (Ranks::new(&rows.columns, &choice.order)?, Vec::new());
                scan(groups, choice.latest, |row, g| {
                    ranks.write(row, &mut rank);
                    let unset = best_words[g] == u64::MAX;
                    if wins(row, g, if unset { Ordering::Less } else { rank.cmp(&best_ranks[g]) }) {
                        std::mem::swap(&mut best_ranks[g], &mut rank);
                        best_words[g] = 0;
                    }
                });
            }
        }
        Ok(winners)
    }
}

#[inline(always)]
fn scan(groups: &[u32], backwards: bool, mut visit: impl FnMut(usize, usize)) {
    let rows = groups.iter().enumerate();
    match backwards {
        true => rows.rev().for_each(|(row, &group)| visit(row, group as usize)),
        false => rows.for_each(|(row, &group)| visit(row, group as usize)),
    }
}
