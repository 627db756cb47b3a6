//! A table that a client feeds, and that lasts as long as its connection.

use std::sync::Arc;

use tabletide_model::{
    Batch, Change, Definition, Error, Result, Shape, Storage, Subject, ensure, error,
};

use super::Derivation;
use crate::catalog::TableState;
use crate::committer::Committer;
use crate::table::Table;
use crate::{Right, Session};

/// Dropping it frees the name. Subscribers get the rows that there are, and then the reason.
pub struct Share {
    session: Session,
    table: Arc<Table>,
}

/// A [`Change`] as it came from the client.
pub struct PackedChange {
    /// The ids of the rows that leave.
    pub removed: Vec<u64>,
    /// The id of each row, if the table's rows have them.
    pub ids: Vec<u64>,
    /// The rows, which have yet to be checked.
    pub batch: Batch,
}

impl Session {
    /// Lists a table whose cycles the caller will give.
    pub async fn share(
        &self,
        subject: Subject,
        definition: Definition,
        shape: Shape,
    ) -> Result<Share> {
        self.check(Right::Publish, &subject)?;
        let Definition { schema, filter_column, time_column, .. } = definition;
        let definition = Definition {
            filter_column,
            time_column,
            ..Definition::from(schema).storage(Storage::Shared)
        };
        definition.check()?;
        let (sources, key, session) = (Vec::new(), Vec::new(), self.clone());
        let how = Derivation { sql: None, sources, key, shape, mapped: false, lasts: false };
        let make = move |_: &mut Committer| {
            let state =
                TableState { derivation: Some(how), ..session.new_table(&subject, definition)? };
            let table = session.shared.catalog.build(state);
            session.shared.list(&table);
            Ok(Share { session, table })
        };
        self.shared.home.queue.run(make).await
    }
}

impl Share {
    /// Takes in one cycle, which may have come in several parts.
    pub fn cycle(&self, parts: Vec<PackedChange>) -> Result<()> {
        self.session.check(Right::Publish, &self.table.subject).inspect_err(|e| self.fail(e))?;
        let (table, now) = (&self.table, self.session.shared.clock.now());
        let schema = &table.definition().schema;
        let change = |PackedChange { removed, ids, batch }| {
            ensure!(ids.len() == batch.rows(), Invalid, "each row of a changing table needs an id");
            batch.check(schema)?;
            Ok(Change { removed, ids, rows: batch.to_arrow(schema)? })
        };
        let fed = match table.has_ids() {
            true => table.feed(parts.into_iter().map(change).collect::<Result<_>>()?, now),
            false => table.feed_packed(&Vec::from_iter(parts.into_iter().map(|p| p.batch)), now),
        };
        fed.inspect_err(|error| self.fail(error))
    }

    /// Tells subscribers, present and future, that it has failed.
    pub fn fail(&self, cause: &Error) {
        self.table.fail(self.table.failed(cause));
    }

    /// Ends it in good order.
    pub fn close(self) {
        self.table.fail(error!(Closed, "{} is no longer shared", self.table.subject));
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.session.shared.catalog.unlist(&self.table);
        self.fail(&error!(Unavailable, "the client that shared it has gone"));
    }
}
