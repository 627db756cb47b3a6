//! SQL, and its results as they stream in.

use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::SchemaRef;
use tabletide_model::batch::{CodeMaps, Encoder, Packer};
use tabletide_model::convert::conform;
use tabletide_model::{Code, Error, Result, Schema, ensure};
use tabletide_wire::{Frame, Message};

use crate::Client;
use crate::link::{Link, unexpected};
use crate::search::Tried;

/// A running query: an iterator over its result. Dropping it cancels it.
pub struct Query {
    /// `None` once it has ended.
    link: Option<Link>,
    decoder: StreamDecoder,
    undecoded: Buffer,
    first: Option<RecordBatch>,
    failure: Option<Error>,
}

impl Client {
    /// Runs a `SELECT` over the tables' retained rows as they are now, a `CREATE VIEW` or a
    /// `DROP VIEW`.
    pub fn sql(&self, text: &str) -> Result<Query> {
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let none = arrow_schema::Schema::empty().into();
        self.sql_with(text, &RecordBatch::try_new_with_options(none, Vec::new(), &options)?)
    }

    /// As [`sql`](Self::sql), with one row whose columns are the values of `$1`, `$2`… in order.
    pub fn sql_with(&self, text: &str, parameters: &RecordBatch) -> Result<Query> {
        self.search(self.options().connect_timeout, |search| match search.dial(self) {
            Ok(link) => Self::query(link, text.into(), parameters).into(),
            Err(error) => Tried::Untaken(error),
        })
    }

    fn query(mut link: Link, text: String, parameters: &RecordBatch) -> Result<Query> {
        if parameters.num_columns() == 0 {
            link.outbox.push(&Message::Query { text, parameters: None });
        } else {
            ensure!(parameters.num_rows() == 1, Invalid, "parameters must be one row");
            let schema = Schema::from_arrow(parameters.schema_ref())?;
            let columns = conform(parameters, &schema, None)?;
            let batch = Packer::default().pack(&schema, &columns, &mut CodeMaps::default())?;
            let parameters = Some((schema, Encoder::default().head(&batch)).into());
            link.outbox.push_rows(&Message::Query { text, parameters }, &[Some(batch.body())]);
        }
        link.flush()?;
        let (decoder, undecoded) = (StreamDecoder::new(), Buffer::default());
        let mut query = Query { link: Some(link), decoder, undecoded, first: None, failure: None };
        // The server begins with a batch of no rows, as soon as it has a plan.
        query.first = Some(query.receive(None)?.ok_or_else(unexpected)?);
        if query.schema().fields().is_empty() {
            // It is run for what it does, so the caller need not read it.
            query.try_for_each(|rows| rows.map(drop))?;
        }
        Ok(query)
    }
}

impl Query {
    /// The columns of the result.
    pub fn schema(&self) -> SchemaRef {
        self.first.as_ref().expect("it comes before the query is returned").schema()
    }

    /// Whether the whole result has come, or the query has failed.
    pub fn is_finished(&self) -> bool {
        self.link.is_none()
    }

    /// The next rows, or `None` if none come in time or it [is finished](Self::is_finished).
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<RecordBatch>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.receive(Instant::now().checked_add(timeout)).inspect_err(|error| {
            if error.code() != Code::Interrupted {
                (self.link, self.failure) = (None, Some(error.clone()));
            }
        })
    }

    fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<RecordBatch>> {
        while let Some(link) = &mut self.link {
            if let Some(batch) = self.decoder.decode(&mut self.undecoded)? {
                return Ok(Some(batch));
            }
            let Some(Frame { message, payload }) = link.receive(deadline)? else { break };
            match message {
                Message::Results => self.undecoded = payload.ok_or_else(unexpected)?,
                Message::Heartbeat => {}
                Message::End(None) => self.link = None,
                Message::End(Some(error)) => return Err(error),
                _ => return Err(unexpected()),
            }
        }
        Ok(None)
    }
}

impl Iterator for Query {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.is_finished()).then(|| self.poll(Duration::MAX).transpose()).flatten()
    }
}
