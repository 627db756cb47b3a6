//! Builds deliveries from the chosen rows of chunks. A delivery has a fixed cost, so a subscriber
//! that is behind gets rows from many chunks in one.

use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_buffer::ScalarBuffer;
use arrow_select::interleave::interleave;
use arrow_select::take::take;
use tabletide_model::{Batch, Lease, Marks, Nanos, Offset, Result, Schema};

use crate::chunk::Chunk;
use crate::time::TimeColumn;

/// Rows in a delivery that has more than the stored bytes, so that it always fits a frame.
pub(super) const DELIVERY_ROWS: usize = 1 << 18;

/// Rows for one subscriber.
pub struct Delivery {
    /// At least one row, except in a snapshot. It may have more columns than the subscription, or fewer.
    pub batch: Batch,
    /// Each row's own offset, or its id.
    pub offsets: Offsets,
    /// Each row's time, if that was asked for.
    pub times: Option<ScalarBuffer<Nanos>>,
    /// What the rows do to their table.
    pub marks: Marks,
    /// The terms on which a member of a group has them.
    pub lease: Option<Lease>,
}

/// The offsets of a delivery's rows.
pub enum Offsets {
    /// One after another, from this one.
    From(Offset),
    /// One for each row.
    Each(ScalarBuffer<Offset>),
}

impl Delivery {
    fn new(batch: Batch, offsets: Offsets, times: Option<ScalarBuffer<Nanos>>) -> Self {
        Self { batch, offsets, times, marks: Marks::APPEND, lease: None }
    }

    /// The offset after that of its last row.
    pub fn end(&self) -> Offset {
        match &self.offsets {
            Offsets::From(first) => first + self.batch.rows() as u64,
            Offsets::Each(each) => each.last().map_or(0, |last| last.wrapping_add(1)),
        }
    }
}

/// What a subscriber's deliveries hold besides their offsets.
#[derive(Clone)]
pub(crate) struct Form {
    pub(crate) table: Schema,
    /// The positions of the chosen columns, if not all are chosen.
    pub(super) columns: Option<Vec<usize>>,
    pub(super) time_column: Option<TimeColumn>,
    pub(super) with_times: bool,
}

impl Form {
    /// One delivery of these rows, of which there are no more than one may have.
    pub(crate) fn deliver(&self, chunk: &Chunk, rows: &[u32]) -> Result<Delivery> {
        let mut gather = Gather::new(self);
        match rows.len() == chunk.batch.rows() {
            true => gather.whole(chunk)?,
            false => gather.some(chunk, rows)?,
        }
        Ok(gather.finish()?.swap_remove(0))
    }

    /// One batch of these rows, however many they are.
    pub(super) fn pick(&self, chunk: &Chunk, rows: &[u32]) -> Result<Batch> {
        let chosen = UInt32Array::from(rows.to_vec());
        self.pack(&[chunk], |only| Ok(take(only[0], &chosen, None)?), rows.len())
    }

    pub(super) fn times(&self, chunk: &Chunk) -> Result<Vec<Nanos>> {
        Ok(match self.time_column {
            Some(column) => column.read(&chunk.columns(&self.table)?[column.position]),
            None => vec![chunk.commit_time; chunk.batch.rows()],
        })
    }

    /// Packs the chosen columns of chunks that [join](Batch::joins), as `take` makes each.
    fn pack(
        &self,
        chunks: &[&Chunk],
        take: impl Fn(&[&dyn Array]) -> Result<ArrayRef>,
        rows: usize,
    ) -> Result<Batch> {
        let sources: Vec<_> =
            chunks.iter().map(|c| c.columns(&self.table)).collect::<Result<_>>()?;
        let column = |position: usize| match position < sources[0].len() {
            true => take(&sources.iter().map(|s| s[position].as_ref()).collect::<Vec<_>>()),
            false => Ok(Batch::nulls(&self.table.columns()[position], rows)),
        };
        let all = chunks.iter().map(|chunk| chunk.batch.dictionaries());
        let fullest =
            all.max_by_key(|dictionaries| dictionaries.symbols()).expect("there is a chunk");
        let (columns, dictionaries): (Result<Vec<_>>, _) = match &self.columns {
            None => ((0..sources[0].len()).map(column).collect(), fullest.clone()),
            Some(chosen) => {
                let nths = chosen.iter().filter_map(|p| self.table.symbols().binary_search(p).ok());
                (chosen.iter().copied().map(column).collect(), fullest.project(nths))
            }
        };
        Ok(Batch::pack(&columns?, dictionaries))
    }
}

pub(super) struct Gather<'a> {
    form: &'a Form,
    done: Vec<Delivery>,
    /// The delivery being gathered: its chunks, and the chunk and row of each of its rows.
    chunks: Vec<&'a Chunk>,
    rows: Vec<(usize, usize)>,
    times: Vec<Nanos>,
}

impl<'a> Gather<'a> {
    pub(super) fn new(form: &'a Form) -> Self {
        Self { form, done: Vec::new(), chunks: Vec::new(), rows: Vec::new(), times: Vec::new() }
    }

    /// Adds a chunk as a delivery of its own: the stored bytes, unless columns were chosen.
    pub(super) fn whole(&mut self, chunk: &Chunk) -> Result<()> {
        self.flush()?;
        let (form, rows) = (self.form, chunk.batch.rows());
        let batch = match form.columns {
            Some(_) => form.pack(&[chunk], |only| Ok(only[0].slice(0, rows)), rows)?,
            None => chunk.batch.clone(),
        };
        let times = form.with_times.then(|| form.times(chunk)).transpose()?.map(Into::into);
        let offsets = chunk.each.clone().map_or(Offsets::From(chunk.offsets.start), Offsets::Each);
        self.done.push(Delivery::new(batch, offsets, times));
        Ok(())
    }

    pub(super) fn some(&mut self, chunk: &'a Chunk, rows: &[u32]) -> Result<()> {
        let times = (self.form.with_times && !rows.is_empty())
            .then(|| self.form.times(chunk))
            .transpose()?;
        rows.chunks(DELIVERY_ROWS).try_for_each(|rows| self.add(chunk, rows, times.as_deref()))
    }

    fn add(&mut self, chunk: &'a Chunk, rows: &[u32], times: Option<&[Nanos]>) -> Result<()> {
        let joins = self.chunks.first().is_none_or(|first| first.batch.joins(&chunk.batch));
        if !joins || self.rows.len() + rows.len() > DELIVERY_ROWS {
            self.flush()?;
        }
        self.rows.extend(rows.iter().map(|&row| (self.chunks.len(), row as usize)));
        self.chunks.push(chunk);
        if let Some(times) = times {
            self.times.extend(rows.iter().map(|&row| times[row as usize]));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let (Some(first), Some(last)) = (self.rows.first(), self.rows.last()) else {
            return Ok(());
        };
        let offset = |&(chunk, row): &(usize, usize)| self.chunks[chunk].offset(row);
        let rising = self.chunks[0].each.is_none();
        let offsets = match rising && offset(last) - offset(first) + 1 == self.rows.len() as u64 {
            true => Offsets::From(offset(first)),
            false => Offsets::Each(self.rows.iter().map(offset).collect()),
        };
        let take = |arrays: &[&dyn Array]| Ok(interleave(arrays, &self.rows)?);
        let batch = self.form.pack(&self.chunks, take, self.rows.len())?;
        let times = self.form.with_times.then(|| std::mem::take(&mut self.times).into());
        self.done.push(Delivery::new(batch, offsets, times));
        self.chunks.clear();
        self.rows.clear();
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<Delivery>> {
        self.flush().map(|()| self.done)
    }
}
