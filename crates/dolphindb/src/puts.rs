//! A connection's publishes.

use std::collections::VecDeque;

use futures::FutureExt;
use tabletide_engine::{Publisher, Session, Ticket};
use tabletide_model::batch::{CodeMaps, Packer};
use tabletide_model::{
    Identity, OpenWriter, Origin, Outcome, Result, Schema, Subject, TableInfo, limits, random_id,
};

use crate::value::{Table, Vector};

/// Tables for which a connection keeps its dictionaries.
const OPEN_TABLES: usize = 64;

#[derive(Default)]
pub(crate) struct Puts {
    /// The one that was last used is last.
    open: Vec<Put>,
    /// Publishes that nobody waits for, with their writers, oldest first.
    unheard: VecDeque<(u64, Ticket)>,
}

struct Put {
    identity: Identity,
    schema: Schema,
    outline: Table,
    publisher: Publisher,
    writer: u64,
    sequence: u64,
    packer: Packer,
    maps: CodeMaps,
}

impl Put {
    async fn open(session: &Session, table: TableInfo) -> Result<Self> {
        let (writer, identity) = (random_id(), table.identity);
        let request = OpenWriter { subject: table.subject, writer, name: None, resume: None };
        let (mut publisher, opened) = session.publisher(request).await?;
        publisher.share_memory(true);
        let (outline, (packer, maps)) = (Table::empty(&opened.schema), Default::default());
        Ok(Self {
            identity,
            schema: opened.schema,
            outline,
            publisher,
            writer,
            sequence: 0,
            packer,
            maps,
        })
    }

    fn publish(&mut self, columns: &[Vector]) -> Result<Ticket> {
        let each = columns.iter().zip(self.schema.columns());
        let stored = each.map(|(values, column)| {
            values
                .stored(&column.column_type)
                .map_err(|e| e.within(format_args!("column {}", column.name)))
        });
        let batch =
            self.packer.pack(&self.schema, &stored.collect::<Result<Vec<_>>>()?, &mut self.maps)?;
        // The SDKs' retries are new calls, so the table need not remember earlier answers.
        let origin = Origin {
            writer: self.writer,
            sequence: self.sequence,
            unacknowledged: 0,
            position: None,
        };
        self.sequence += 1;
        Ok(self.publisher.publish(batch, origin, None))
    }
}

impl Puts {
    /// Publishes the rows that `conform` makes, given the table's columns and how many must be
    /// given. Returns how many were stored, unless it [is unheard](Self::settle).
    pub(crate) async fn publish(
        &mut self,
        session: &Session,
        subject: &Subject,
        conform: impl FnOnce(&Table, usize) -> Result<Vec<Vector>>,
        is_unheard: bool,
    ) -> Result<u64> {
        self.settle_beyond(limits::WINDOW_BATCHES - 1).await;
        let put = self.put(session, session.table(subject)?).await?;
        let needed = put.schema.columns().iter().filter(|column| !column.added).count();
        let unwritten = |error: tabletide_model::Error| error.with_outcome(Outcome::NotWritten);
        let columns = conform(&put.outline, needed).map_err(unwritten)?;
        if columns[0].len() == 0 {
            return Ok(0);
        }
        let (writer, ticket) = (put.writer, put.publish(&columns).map_err(unwritten)?);
        put.publisher.room().await;
        if is_unheard {
            self.unheard.push_back((writer, ticket));
            return Ok(0);
        }
        let ack = ticket.await.inspect_err(|_| self.open.retain(|put| put.writer != writer))?;
        Ok(ack.offsets.end - ack.offsets.start)
    }

    async fn put(&mut self, session: &Session, table: TableInfo) -> Result<&mut Put> {
        let is_it =
            |put: &Put| put.identity == table.identity && put.schema == table.definition.schema;
        match self.open.iter().rposition(is_it) {
            Some(found) => self.open[found..].rotate_left(1),
            None => {
                self.open.drain(..self.open.len().saturating_sub(OPEN_TABLES - 1));
                self.open.push(Box::pin(Put::open(session, table)).await?);
            }
        }
        Ok(self.open.last_mut().expect("it is there"))
    }

    /// Waits for the publishes whose callers wanted no reply, so that what comes next sees them.
    pub(crate) async fn settle(&mut self) {
        self.settle_beyond(0).await;
    }

    /// Takes the answers that have come, and waits until no more than so many are still to come.
    async fn settle_beyond(&mut self, most: usize) {
        while let count @ 1.. = self.unheard.len() {
            let (writer, ticket) = &mut self.unheard[0];
            let answer = if count > most { Some(ticket.await) } else { ticket.now_or_never() };
            match answer {
                None => return,
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    tracing::warn!("an asynchronous DolphinDB insert failed: {error}");
                    // It would refuse all that came after.
                    self.open.retain(|put| put.writer != *writer);
                }
            }
            self.unheard.pop_front();
        }
    }

    /// Lets go of its tables.
    pub(crate) async fn close(&mut self) {
        self.settle().await;
        self.open.clear();
    }
}
