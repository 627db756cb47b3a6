//! `DoGet` of a table: a subscription's events as Arrow messages.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use tabletide_engine::{Delivery, Event, Offsets, Session, Subscription};
use tabletide_model::{Error, OFFSET_COLUMN, Offset, Position, Result, Subscribed, ensure, error};

use crate::grpc::Replies;
use crate::ipc::Encoder;
use crate::pieces::Pieces;
use crate::ticket::{self, Ticket};

/// The key in a stream's schema under which its start is given.
const START_KEY: &str = "tabletide.start";

pub(crate) struct Get {
    subscription: Subscription,
    opened: Subscribed,
    /// Where each row's offset goes among the columns, if it was asked for.
    offset_column: Option<usize>,
    schema: SchemaRef,
}

impl Get {
    pub(crate) async fn open(session: &Session, ticket: &[u8]) -> Result<Self> {
        let mut ticket = Ticket::parse(ticket)?;
        // A table's own column of that name comes first. Subscribing reports a missing table.
        let table = session.table(ticket.table());
        let is_own = table.is_ok_and(|t| t.definition.schema.position(OFFSET_COLUMN).is_ok());
        let offset_column = if is_own { None } else { ticket.take_offset_column() };
        let request = ticket.into_request()?;
        let no_columns = request.selection.columns.as_ref().is_some_and(Vec::is_empty);
        ensure!(!no_columns, Invalid, "the ticket's columns must name one of the table's own");
        let (subscription, opened) = session.subscribe(request).await?;
        let subject = &opened.subject;
        let has_offsets = !opened.has_ids || offset_column.is_none();
        ensure!(has_offsets, Invalid, "the rows of {subject} have no offsets");
        let mut fields = opened.schema.arrow().fields().to_vec();
        if let Some(position) = offset_column {
            fields.insert(position, Field::new(OFFSET_COLUMN, DataType::UInt64, true).into());
        }
        let start = [(START_KEY.to_owned(), ticket::resume(opened.start))];
        let schema = arrow_schema::Schema::new(fields).with_metadata(start).into();
        Ok(Self { subscription, opened, offset_column, schema })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub(crate) fn replies(self) -> Result<Replies> {
        let (encoder, schema) = Encoder::new(&self.schema)?;
        let steps = stream::try_unfold((self, encoder), |(mut get, mut encoder)| async move {
            let messages = get.step(&mut encoder).await?;
            Ok::<_, Error>(messages.map(|messages| (messages, (get, encoder))))
        });
        Ok(crate::ipc::replies(schema, steps.into_stream().boxed()))
    }

    async fn step(&mut self, encoder: &mut Encoder) -> Result<Option<Vec<Pieces>>> {
        let handle = self.subscription.handle();
        let event = tokio::select! {
            biased;
            why = handle.ended() => return Err(why),
            event = self.subscription.next() => event?,
        };
        let deliveries = match event {
            Event::Rows { deliveries, .. } => deliveries,
            Event::Gap(offsets) => return Err(self.gap(offsets)),
            _ => return Ok(None),
        };
        if deliveries.is_empty() {
            // With nothing to send, no socket would make it give others a turn.
            tokio::task::yield_now().await;
        }
        let mut messages = Vec::new();
        for delivery in &deliveries {
            let resume = |rows| match self.opened.has_ids {
                true => change(delivery, rows),
                false => self.resume(offset(delivery, rows - 1) + 1),
            };
            messages.extend(encoder.encode(&self.rows(delivery)?, &resume)?);
        }
        Ok(Some(messages))
    }

    fn rows(&self, delivery: &Delivery) -> Result<RecordBatch> {
        let (_, mut columns, rows) = delivery.batch.to_arrow(&self.opened.schema)?.into_parts();
        if let Some(position) = self.offset_column {
            let offsets = UInt64Array::from_iter_values((0..rows).map(|row| offset(delivery, row)));
            columns.insert(position, Arc::new(offsets));
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn resume(&self, offset: Offset) -> String {
        ticket::resume(Position { offset, ..self.opened.start })
    }

    fn gap(&self, Range { start, end }: Range<Offset>) -> Error {
        let (subject, last) = (&self.opened.subject, end - 1);
        error!(
            Gap,
            "offsets {start} to {last} of {subject} were trimmed before they were sent; to do \
             without them, ask again from offset {end}"
        )
    }
}

/// What is said of the first so many rows of a delivery from a table that has no offsets.
fn change(delivery: &Delivery, rows: usize) -> String {
    let ends_cycle = delivery.marks.ends_cycle && rows == delivery.batch.rows();
    serde_json::json!({ "kind": delivery.marks.kind.name(), "ends_cycle": ends_cycle }).to_string()
}

fn offset(delivery: &Delivery, row: usize) -> Offset {
    match &delivery.offsets {
        Offsets::From(first) => first + row as Offset,
        Offsets::Each(each) => each[row],
    }
}
