//! A table that a client feeds, and that lasts as long as its connection.

use std::sync::Arc;

use tabletide_model::{Change, Definition, Error, Result, Shape, Storage, Subject, ensure, error};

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
    pub fn cycle(&self, changes: Vec<Change>) -> Result<()> {
        self.session.check(Right::Publish, &self.table.subject).inspect_err(|e| self.fail(e))?;
        let has_ids = self.table.has_ids();
        let is_whole = |change: &Change| !has_ids || change.ids.len() == change.rows.num_rows();
        ensure!(changes.iter().all(is_whole), Invalid, "each row of a changing table needs an id");
        self.table
            .feed(changes, self.session.shared.clock.now())
            .inspect_err(|error| self.fail(error))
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
