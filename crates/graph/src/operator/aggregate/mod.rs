//! One row for each key, which sums up the rows that have it.

mod bars;
mod exact;
mod pick;
mod total;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, make_comparator};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};
use tabletide_model::Result;
use tabletide_model::batch::Slots;

pub(crate) use self::bars::Bars;
pub(crate) use self::pick::Choice;
use self::pick::Pick;
pub(crate) use self::total::Measure;
use self::total::Total;
use super::keys::Keys;
use super::{Operator, Schemas, grow};
use crate::rows::{Delta, Rows};

/// Its input and its output both begin with the keys.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Aggregate {
    by: Vec<usize>,
    retracts: bool,
    /// Whether there is a row even when there is no input, as in SQL without `GROUP BY`.
    always: bool,
    outputs: Vec<Output>,
    totals: Vec<Total>,
    picks: Vec<Pick>,
    bars: Option<Bars>,

    keys: Keys,
    key_values: Vec<Slots>,
    /// How many rows each group has, unless nothing needs that.
    sizes: Vec<i64>,
    /// The id of each group's row, once it has been given out.
    ids: Vec<Option<u64>>,
    next_id: u64,
    /// The group of each of this cycle's rows, and whether each group is among them.
    #[serde(skip)]
    groups: Vec<u32>,
    #[serde(skip)]
    touched: Vec<bool>,
}

#[derive(Serialize, Deserialize)]
enum Output {
    Size,
    Total(usize, Measure),
    /// Which pick, and which of its columns.
    Pick(usize, usize),
}

/// The position of the item that `serves`, which is added if there is none.
fn share<T>(items: &mut Vec<T>, new: T, serves: impl Fn(&T, &T) -> bool) -> usize {
    items.iter().position(|item| serves(item, &new)).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    })
}

impl Aggregate {
    pub(crate) fn new(keys: usize, retracts: bool, always: bool) -> Self {
        let key_values = (0..keys).map(|_| Slots::default()).collect();
        Self { by: (0..keys).collect(), retracts, always, key_values, ..Self::default() }
    }

    pub(crate) fn add_size(&mut self) {
        self.outputs.push(Output::Size);
    }

    pub(crate) fn add_total(&mut self, column: usize, measure: Measure, of: &DataType) {
        let total = Total::new(column, measure, of, self.retracts);
        self.outputs.push(Output::Total(share(&mut self.totals, total, Total::serves), measure));
    }

    pub(crate) fn add_pick(&mut self, column: usize, choice: Choice) {
        let nth =
            share(&mut self.picks, Pick::new(choice, self.retracts), |a, b| a.choice == b.choice);
        self.outputs
            .push(Output::Pick(nth, share(&mut self.picks[nth].columns, column, usize::eq)));
    }

    pub(crate) fn close_bars(&mut self, bars: Bars) {
        self.bars = Some(bars);
    }

    /// Finds each row's group, and returns the distinct groups in the order of their first rows.
    fn assign<'a>(&mut self, all: impl Iterator<Item = &'a Rows>) -> Result<Vec<u32>> {
        self.groups.clear();
        let mut touched = Vec::new();
        for rows in all {
            let start = self.groups.len();
            let new = self.keys.assign(rows, &self.by, &mut self.groups)?;
            if !new.is_empty() {
                self.found(rows, &new, start)?;
            }
            grow(&mut self.touched, self.keys.len());
            if touched.len() == self.keys.len() {
                continue;
            }
            let is_touched = &mut self.touched[..];
            for &group in &self.groups[start..] {
                if !is_touched[group as usize] {
                    is_touched[group as usize] = true;
                    touched.push(group);
                }
            }
        }
        touched.iter().for_each(|&group| self.touched[group as usize] = false);
        Ok(touched)
    }

    /// Makes room for new groups, given the first row of each.
    fn found(&mut self, rows: &Rows, firsts: &[u32], start: usize) -> Result<()> {
        let new: Vec<_> = firsts.iter().map(|&row| self.groups[start + row as usize]).collect();
        let keys = Rows { ids: Vec::new(), columns: rows.pick(&self.by).into(), len: rows.len };
        for (values, column) in self.key_values.iter_mut().zip(&*keys.take(firsts)?.columns) {
            values.set(&new, column)?;
        }
        if let Some(bars) = &mut self.bars {
            new.iter().zip(firsts).for_each(|(&group, &row)| bars.open(group, rows, row as usize));
        }
        let groups = self.keys.len();
        grow(&mut self.sizes, groups);
        grow(&mut self.ids, groups);
        self.totals.iter_mut().for_each(|total| total.grow(groups));
        Ok(())
    }

    /// The rows are of so many `distinct` groups.
    fn update(&mut self, input: &Delta, distinct: usize) -> Result<()> {
        let is_pick = |output: &Output| matches!(output, Output::Pick(..));
        let needs_sizes = self.retracts || !self.outputs.iter().all(is_pick);
        let mut rest = &self.groups[..];
        let [removed, added] = [&input.removed, &input.added].map(|all| {
            let groups = all.iter().map(|rows| rest.split_off(..rows.len).unwrap_or_default());
            all.iter().zip(groups).collect::<Vec<_>>()
        });
        for (batches, sign) in [(&removed, -1), (&added, 1)] {
            for &(rows, groups) in batches {
                let sizes = &mut self.sizes[..];
                match groups {
                    _ if !needs_sizes => {}
                    [only, ..] if distinct == 1 => sizes[*only as usize] += sign * rows.len as i64,
                    _ => groups.iter().for_each(|&group| sizes[group as usize] += sign),
                }
                self.totals.iter_mut().try_for_each(|total| total.update(rows, groups, sign))?;
            }
        }
        self.picks
            .iter_mut()
            .try_for_each(|pick| pick.update(&removed, &added, self.keys.len(), distinct))
    }

    fn evaluate(&self, groups: &[u32], schema: &SchemaRef) -> Result<Rows> {
        let column = |position: usize, to: &DataType| -> Result<ArrayRef> {
            let Some(nth) = position.checked_sub(self.by.len()) else {
                return self.key_values[position].get(groups, to);
            };
            match self.outputs[nth] {
                Output::Total(total, measure) => {
                    self.totals[total].evaluate(measure, groups, &self.sizes, to)
                }
                Output::Pick(pick, column) => self.picks[pick].evaluate(column, groups, to),
                Output::Size => {
                    let sizes = groups.iter().map(|&group| self.sizes[group as usize]);
                    Ok(Arc::new(Int64Array::from_iter_values(sizes)))
                }
            }
        };
        let width = if groups.is_empty() { 0 } else { schema.fields().len() };
        let columns =
            (0..width).map(|position| column(position, schema.field(position).data_type()));
        let ids = groups.iter().filter_map(|&group| self.ids[group as usize]).collect();
        Ok(Rows { ids, columns: columns.collect::<Result<_>>()?, len: groups.len() })
    }

    /// Whether each row differs. A last row counts as new even if its values are the same.
    fn differences(&self, old: &Rows, new: &Rows) -> Result<BooleanBuffer> {
        if self.picks.iter().any(Pick::takes_every_row) {
            return Ok(BooleanBuffer::new_set(old.len));
        }
        let pairs = old.columns.iter().zip(&*new.columns).skip(self.by.len());
        let orders = pairs.map(|(old, new)| make_comparator(old, new, Default::default()));
        let orders = orders.collect::<Result<Vec<_>, _>>()?;
        let differs = |row| orders.iter().any(|compare| compare(row, row).is_ne());
        Ok(BooleanBuffer::collect_bool(old.len, differs))
    }

    fn free(&mut self, group: u32) {
        self.keys.free(group);
        self.key_values.iter_mut().for_each(|values| values.clear(group));
        let group = group as usize;
        (self.sizes[group], self.ids[group]) = (0, None);
        self.totals.iter_mut().for_each(|total| total.reset(group));
        self.picks.iter_mut().for_each(|pick| pick.reset(group));
    }

    fn step_open(&mut self, input: &Delta, schema: &SchemaRef) -> Result<Delta> {
        let first = self.always && self.next_id == 0;
        let seed = first.then(|| Rows { ids: Vec::new(), columns: Arc::new([]), len: 1 });
        let touched = self.assign(input.removed.iter().chain(&input.added).chain(&seed))?;
        let (known, born): (Vec<_>, Vec<_>) =
            touched.iter().partition(|&&group| self.ids[group as usize].is_some());
        let old = self.evaluate(&known, schema)?;
        self.update(input, touched.len())?;
        for &group in &born {
            self.ids[group as usize] = Some(self.next_id);
            self.next_id += 1;
        }
        let (new, born) = (self.evaluate(&known, schema)?, self.evaluate(&born, schema)?);
        let is_gone =
            |row: usize| self.retracts && !self.always && self.sizes[known[row] as usize] == 0;
        let gone = BooleanBuffer::collect_bool(known.len(), is_gone);
        let differs = self.differences(&old, &new)?;
        gone.set_indices().for_each(|row| self.free(known[row]));
        let added = vec![new.filter(&differs & &!&gone)?, born];
        Ok(Delta { removed: vec![old.filter(&differs | &gone)?], added })
    }
}

impl Operator for Aggregate {
    fn step(&mut self, mut inputs: Vec<Delta>, schemas: &Schemas) -> Result<Delta> {
        let input = inputs.remove(0);
        let Some(bars) = &mut self.bars else { return self.step_open(&input, &schemas.output) };
        let input = input.map(|rows| bars.admit(rows))?.tidy();
        let touched = self.assign(input.added.iter())?;
        self.update(&input, touched.len())?;
        let closed = self.bars.as_mut().map(Bars::close).unwrap_or_default();
        let rows = self.evaluate(&closed, &schemas.output)?;
        closed.into_iter().for_each(|group| self.free(group));
        Ok(Delta::adding(vec![rows]))
    }

    fn bytes(&self) -> usize {
        let parts = self.key_values.iter().map(Slots::bytes);
        let parts = parts.chain(self.totals.iter().map(Total::bytes));
        let parts: usize = parts.chain(self.picks.iter().map(Pick::bytes)).sum();
        self.keys.bytes() + 25 * self.sizes.len() + parts
    }

    fn late_rows(&self) -> u64 {
        self.bars.as_ref().map_or(0, |bars| bars.late)
    }
}
