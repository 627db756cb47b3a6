//! Tables whose rows change: one cycle of one, and its current rows.

use std::collections::HashMap;
use std::num::NonZeroU32;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::batch::Slots;
use crate::{Result, ensure, error};

/// Rows and bytes in one of the batches that together hold a whole table.
const PIECE_ROWS: usize = 1 << 16;
const PIECE_BYTES: usize = 4 << 20;

/// One cycle of a table whose rows have stable ids. An id is in it at most once.
#[derive(Clone, Debug)]
pub struct Change {
    /// The rows that leave.
    pub removed: Vec<u64>,
    /// The id of each of `rows`.
    pub ids: Vec<u64>,
    /// Each is added under its id, or replaces the row that has it.
    pub rows: RecordBatch,
}

impl Change {
    /// Whether nothing changes.
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.rows.num_rows() == 0
    }
}

/// Rows in numbered slots, which are used again once freed.
#[derive(Default, Serialize, Deserialize)]
pub struct Rack {
    columns: Vec<Slots>,
    free: Vec<u32>,
    slots: u32,
}

impl Rack {
    /// A slot that is not in use.
    pub fn reserve(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.slots += 1;
            self.slots - 1
        })
    }

    /// Empties a slot, and lets it be used again.
    pub fn free(&mut self, slot: u32) {
        self.columns.iter_mut().for_each(|column| column.clear(slot));
        self.free.push(slot);
    }

    /// Puts the nth row of `columns` in the nth of `slots`.
    pub fn set(&mut self, slots: &[u32], columns: &[ArrayRef]) -> Result<()> {
        self.columns.resize_with(columns.len(), Slots::default);
        self.columns.iter_mut().zip(columns).try_for_each(|(to, from)| to.set(slots, from))
    }

    /// One column of the rows in `slots`, as an array of type `to`.
    pub fn column(&self, position: usize, slots: &[u32], to: &DataType) -> Result<ArrayRef> {
        self.columns.get(position).unwrap_or(&Slots::default()).get(slots, to)
    }

    /// The rows in `slots`. One that was never set gives nulls.
    pub fn get(&self, slots: &[u32], schema: &SchemaRef) -> Result<RecordBatch> {
        let fields = schema.fields().iter().enumerate();
        let columns =
            fields.map(|(position, field)| self.column(position, slots, field.data_type()));
        let rows = RecordBatchOptions::new().with_row_count(Some(slots.len()));
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            columns.collect::<Result<_>>()?,
            &rows,
        )?)
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        4 * self.free.len() + self.columns.iter().map(Slots::bytes).sum::<usize>()
    }
}

/// A table's current rows, by id.
pub struct RowStore {
    schema: SchemaRef,
    /// All but the schema, which whoever saves the rows knows already.
    pub rows: RowsById,
}

/// The part of a [`RowStore`] that can be saved.
#[derive(Default, Serialize, Deserialize)]
pub struct RowsById {
    slots: SlotsById,
    rack: Rack,
}

/// Ids mostly count up from zero, and those need no hashing.
#[derive(Default, Serialize, Deserialize)]
struct SlotsById {
    /// By id. It grows only while there are no others.
    counted: Vec<Option<NonZeroU32>>,
    /// How many of those have a row.
    live: usize,
    others: HashMap<u64, u32, foldhash::fast::RandomState>,
}

impl SlotsById {
    fn len(&self) -> usize {
        self.live + self.others.len()
    }

    fn get(&self, id: u64) -> Option<u32> {
        match self.counted.get(id as usize) {
            Some(after) => after.map(|after| after.get() - 1),
            None => self.others.get(&id).copied(),
        }
    }

    fn get_or_reserve(&mut self, id: u64, rack: &mut Rack) -> u32 {
        if id == self.counted.len() as u64 && self.others.is_empty() {
            self.counted.push(None);
        }
        let Some(after) = self.counted.get_mut(id as usize) else {
            return *self.others.entry(id).or_insert_with(|| rack.reserve());
        };
        self.live += usize::from(after.is_none());
        after.get_or_insert_with(|| NonZeroU32::MIN.saturating_add(rack.reserve())).get() - 1
    }

    fn remove(&mut self, id: u64) -> Option<u32> {
        let Some(after) = self.counted.get_mut(id as usize) else { return self.others.remove(&id) };
        self.live -= usize::from(after.is_some());
        after.take().map(|after| after.get() - 1)
    }

    /// In order.
    fn ids(&self) -> Vec<u64> {
        let counted = (0..).zip(&self.counted).filter_map(|(id, after)| after.map(|_| id));
        let mut ids: Vec<_> = counted.chain(self.others.keys().copied()).collect();
        ids[self.live..].sort_unstable();
        ids
    }
}

impl RowStore {
    /// A store with no rows.
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, rows: RowsById::default() }
    }

    /// Moves on by one cycle. Removing an id that it lacks does nothing.
    pub fn apply(&mut self, change: &Change) -> Result<()> {
        let (wanted, given) = (self.schema.fields().iter(), change.rows.columns().iter());
        let same = wanted.map(|field| field.data_type()).eq(given.map(|array| array.data_type()));
        ensure!(same, Schema, "a change's columns are not those of its table");
        ensure!(change.ids.len() == change.rows.num_rows(), Invalid, "each row needs one id");
        let RowsById { slots, rack } = &mut self.rows;
        change.removed.iter().filter_map(|&id| slots.remove(id)).for_each(|slot| rack.free(slot));
        let places = change.ids.iter().map(|&id| slots.get_or_reserve(id, rack));
        let places: Vec<_> = places.collect();
        rack.set(&places, change.rows.columns())?;
        let unused = rack.free.len().max(slots.counted.len() - slots.live);
        if unused > 3 * slots.len() + 1024 { self.shrink() } else { Ok(()) }
    }

    fn shrink(&mut self) -> Result<()> {
        let all = self.all()?;
        self.rows = RowsById::default();
        all.into_iter()
            .try_for_each(|(ids, rows)| self.apply(&Change { removed: vec![], ids, rows }))
    }

    /// How many rows it has.
    pub fn len(&self) -> usize {
        self.rows.slots.len()
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let RowsById { slots, rack } = &self.rows;
        4 * slots.counted.capacity() + 17 * slots.others.capacity() + rack.bytes()
    }

    /// Whether a row has that id.
    pub fn contains(&self, id: u64) -> bool {
        self.rows.slots.get(id).is_some()
    }

    /// Every row's id, in order.
    pub fn ids(&self) -> Vec<u64> {
        self.rows.slots.ids()
    }

    /// The rows with these ids, in the order given.
    pub fn get(&self, ids: &[u64]) -> Result<RecordBatch> {
        let slot =
            |&id| self.rows.slots.get(id).ok_or_else(|| error!(Invalid, "no row has id {id}"));
        let slots = ids.iter().map(slot).collect::<Result<Vec<_>>>()?;
        self.rows.rack.get(&slots, &self.schema)
    }

    /// Every row with its id, in order of id, in batches of about 4 MiB at most.
    pub fn all(&self) -> Result<Vec<(Vec<u64>, RecordBatch)>> {
        let rows = (PIECE_BYTES * self.len() / self.rows.rack.bytes().max(1)).clamp(1, PIECE_ROWS);
        self.ids().chunks(rows).map(|ids| Ok((ids.to_vec(), self.get(ids)?))).collect()
    }
}
