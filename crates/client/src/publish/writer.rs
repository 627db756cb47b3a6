//! The pipelined writer.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use tabletide_model::{Offset, Outcome, Result, Schema, Subject, Value, error};

use super::pipeline::{Locked, Pipeline, State};
use super::stream::Stream;
use crate::Client;
use crate::keeper::spawn;

/// How a writer behaves.
#[derive(Clone, Debug)]
pub struct WriterOptions {
    /// A name under which the table stores the writer's source position. Opening a writer shuts
    /// out any earlier one of the same name.
    pub name: Option<String>,
    /// How much may await acknowledgement before writes wait.
    pub buffer_bytes: usize,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { name: None, buffer_bytes: 16 << 20 }
    }
}

impl WriterOptions {
    /// For a writer with this name.
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }
}

/// What the server has acknowledged of all that a writer was given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// How many rows, counting duplicates.
    pub rows: u64,
    /// How many of them were dropped because their key was already in the table.
    pub duplicates: u64,
    /// From the first row's offset to after the last's. Other writers' rows may lie between.
    pub offsets: Option<Range<Offset>>,
}

/// Publishes rows in order, each exactly once, without waiting for each acknowledgement.
///
/// If the server is away it reconnects, and writes wait once its buffer is full. When rows have
/// gone unacknowledged for the client's `publish_timeout`, or the server refuses them, it fails
/// for good, and the error's [`rows`](crate::Error::rows) are those that were not acknowledged.
///
/// Dropping it waits like [`flush`](Self::flush), but cannot report an error.
pub struct Writer {
    pipeline: Arc<Pipeline>,
    schema: Schema,
    zone: Option<String>,
    named: bool,
}

impl Writer {
    pub(crate) fn open(client: &Client, subject: Subject, options: WriterOptions) -> Result<Self> {
        let (link, stream) = client.open(|mut link| {
            let stream = Stream::open(&mut link, 0, subject.clone(), options.name.clone(), None)?;
            Ok((link, stream))
        })?;
        let named = options.name.is_some();
        let (schema, zone) = (stream.opened.schema.clone(), client.options().zone.clone());
        let pipeline =
            Arc::new(Pipeline::new(stream, &link, zone.as_deref(), options.buffer_bytes.max(1)));
        let (shared, client) = (pipeline.clone(), client.clone());
        spawn("writer", move || shared.run(&client, link))?;
        Ok(Self { pipeline, schema, zone, named })
    }

    /// The columns that the table had when the writer was opened.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The last source position that is safely stored under the writer's name, by this writer or
    /// an earlier one.
    pub fn position(&self) -> Option<Vec<u8>> {
        self.pipeline.state.lock().stream.opened.position.clone()
    }

    /// Writes a batch, all of which is stored or none. Columns match by name. If its columns or
    /// values are refused, the writer goes on as if it had not been given.
    pub fn write(&self, data: &RecordBatch) -> Result<()> {
        self.write_batch(data, None)
    }

    /// As [`write`](Self::write), and stores a source position at one stroke with the rows.
    pub fn write_at(&self, data: &RecordBatch, position: &[u8]) -> Result<()> {
        self.write_batch(data, Some(self.check_position(position)?))
    }

    /// Writes one row, given in the order of the columns.
    #[inline]
    pub fn write_row(&self, row: &[Value]) -> Result<()> {
        self.add_row(row, None)
    }

    /// As [`write_row`](Self::write_row), and stores a source position at one stroke with it.
    pub fn write_row_at(&self, row: &[Value], position: &[u8]) -> Result<()> {
        self.add_row(row, Some(self.check_position(position)?))
    }

    /// Writes one row for a caller that holds something, such as an interpreter's lock, that it
    /// must let go of to wait. If any of the work may wait, `waiting` is given it to run.
    #[inline]
    pub fn write_row_holding(
        &self,
        row: &[Value],
        position: Option<&[u8]>,
        waiting: impl FnOnce(&(dyn Fn() -> Result<()> + Sync)) -> Result<()>,
    ) -> Result<()> {
        let position = position.map(|position| self.check_position(position)).transpose()?;
        let pipeline = &*self.pipeline;
        let ready = |state: &Locked| {
            state.rows.rows() > 0 || (state.failure.is_none() && pipeline.has_room(state))
        };
        let Some(mut state) = pipeline.state.try_lock().filter(ready) else {
            return waiting(&|| self.add_row(row, position));
        };
        let first = state.rows.rows() == 0 && !state.has_unsent();
        gather(&mut state, row, position)?;
        match state.due(first) {
            Some(hurry) if !pipeline.offer(&mut state, hurry)? => {
                drop(state);
                waiting(&|| pipeline.send(&mut pipeline.state.lock(), hurry))
            }
            _ => Ok(()),
        }
    }

    /// Waits until all that has been written is acknowledged.
    pub fn flush(&self) -> Result<Written> {
        self.pipeline.flush()
    }

    /// Flushes, and ends the writer even if that fails or is interrupted.
    pub fn close(&self) -> Result<Written> {
        let failure = self.flush().err();
        self.pipeline
            .fail(failure.clone().unwrap_or_else(|| error!(Closed, "the writer is closed")));
        let state = self.pipeline.state.lock();
        // Another thread may have written since the flush.
        if failure.is_some() || !state.stream.pending.is_empty() {
            state.check()?;
        }
        Ok(state.written.clone())
    }

    /// What has been acknowledged so far.
    pub fn written(&self) -> Written {
        self.pipeline.state.lock().written.clone()
    }

    /// The batches that await acknowledgement; after a failure, those that never got it.
    pub fn unacknowledged(&self) -> Result<Vec<RecordBatch>> {
        let mut state = self.pipeline.state.lock();
        state.seal()?;
        state.stream.pending.iter().map(|pending| pending.batch.to_arrow(&self.schema)).collect()
    }

    fn check_position<'a>(&self, position: &'a [u8]) -> Result<&'a [u8]> {
        tabletide_model::check_position(position, self.named).map(|()| position)
    }

    fn write_batch(&self, data: &RecordBatch, position: Option<&[u8]>) -> Result<()> {
        let mut state = self.pipeline.state.lock();
        self.pipeline.wait_for_room(&mut state)?;
        let first = !state.has_unsent();
        state.seal()?;
        let packed = state.stream.pack(data, self.zone.as_deref());
        let queued = packed.map(|batch| state.queue(batch, position.map(Into::into)));
        self.send_if_due(&mut state, first).and(queued)
    }

    #[inline]
    fn add_row(&self, row: &[Value], position: Option<&[u8]>) -> Result<()> {
        let mut guard = self.pipeline.state.lock();
        let mut first = false;
        if guard.rows.rows() == 0 {
            self.pipeline.wait_for_room(&mut guard)?;
            first = !guard.has_unsent();
        }
        gather(&mut guard, row, position)?;
        self.send_if_due(&mut guard, first)
    }

    #[inline]
    fn send_if_due(&self, state: &mut Locked, first: bool) -> Result<()> {
        state.due(first).map_or(Ok(()), |hurry| self.pipeline.send(state, hurry))
    }
}

#[inline(always)]
fn gather(state: &mut State, row: &[Value], position: Option<&[u8]>) -> Result<()> {
    let pushed = state.rows.push(row, &mut state.stream.packer);
    pushed.map_err(|error| error.with_outcome(Outcome::NotWritten))?;
    if let Some(position) = position {
        position.clone_into(state.position.get_or_insert_default());
    }
    Ok(())
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
