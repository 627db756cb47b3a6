//! The table for a group's rows that have failed too often.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt64Array};
use tabletide_model::batch::{CodeMaps, Packer};
use tabletide_model::convert::conform;
use tabletide_model::{
    Definition, OpenWriter, Origin, Result, Schema, Storage, Subject, ensure, random_id,
};

use super::piece::Piece;
use crate::table::Table;
use crate::{Right, Session};

/// The first component of their names, unless a group names its own.
pub(crate) const DEAD_LETTERS: &str = "_dead";

pub(super) struct DeadLetters {
    session: Session,
    subject: Subject,
    storage: Storage,
    raft_group: Option<u32>,
}

impl DeadLetters {
    pub(super) fn new(
        session: &Session,
        table: &Table,
        group: &tabletide_model::Group,
    ) -> Result<Self> {
        let usual = || format!("/{DEAD_LETTERS}/{}{}", group.name, table.subject).parse();
        let subject: Subject = group.dead_letter.clone().map_or_else(usual, Ok)?;
        subject.check_one()?;
        ensure!(subject != table.subject, Invalid, "{subject} cannot be its own dead-letter table");
        // The usual table needs no right: only those who may read this one can read it.
        if group.dead_letter.is_some() {
            session.check(Right::Publish, &subject)?;
            session.find(&subject).map(drop).or_else(|_| session.check(Right::Create, &subject))?;
        }
        let storage = if table.lasts() { Storage::Durable } else { Storage::Memory };
        let (session, raft_group) = (session.unlisted().trusted(), table.home.group);
        Ok(Self { session, subject, storage, raft_group })
    }

    /// Refuses a table that is there already, and could not take rows of these columns.
    pub(super) fn check(&self, columns: &Schema) -> Result<()> {
        let Ok(table) = self.session.find(&self.subject) else { return Ok(()) };
        let first: Vec<_> =
            columns.columns().iter().filter(|column| !column.added).cloned().collect();
        let needed = Schema::new(first).map(|first| first.with_offsets().unwrap_or(first));
        let fits = needed.map_or(Ok(()), |needed| {
            conform(
                &RecordBatch::new_empty(needed.arrow().clone()),
                &table.definition().schema,
                None,
            )
            .map(drop)
        });
        table
            .check_published()
            .and(fits)
            .map_err(|e| e.within(format_args!("the dead-letter table {}", self.subject)))
    }

    /// Returns once the rows are safe. `columns` are those that members get.
    pub(super) async fn store(&self, piece: &Piece, columns: &Schema) -> Result<()> {
        let (
            &Self { ref session, ref subject, storage, raft_group },
            Piece { chunk, form, rows, .. },
        ) = (self, piece);
        let mut data = form.deliver(chunk, rows)?.batch.to_arrow(columns)?;
        // Dead letters of dead letters have an offset already.
        let schema = columns.with_offsets().unwrap_or_else(|_| columns.clone());
        if schema != *columns {
            let offsets =
                UInt64Array::from_iter_values(rows.iter().map(|&row| chunk.offset(row as usize)));
            let all = [&[Arc::new(offsets) as _], data.columns()].concat();
            data = RecordBatch::try_new(schema.arrow().clone(), all)?;
        }
        let table = match session.table(subject) {
            Ok(table) => table,
            Err(_) => {
                let definition = Definition::from(schema.clone()).storage(storage);
                let definition = Definition { raft_group, ..definition };
                session.create_table(subject.clone(), definition, true).await?
            }
        };
        for column in schema.columns().iter().filter(|column| column.added) {
            if table.definition.schema.position(&column.name).is_err() {
                session.add_column(subject, column.clone()).await?;
            }
        }
        let writer = random_id();
        let request = OpenWriter { subject: subject.clone(), writer, name: None, resume: None };
        let (mut publisher, opened) = session.publisher(request).await?;
        let batches =
            Packer::default().pack_all(&opened.schema, &data, &mut CodeMaps::default())?;
        for (sequence, batch) in (0..).zip(batches) {
            let origin = Origin { writer, sequence, unacknowledged: 0, position: None };
            publisher.publish(batch, origin, None).await?;
        }
        Ok(())
    }
}
