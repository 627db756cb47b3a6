//! Making, changing, trimming and dropping tables.

use tabletide_access::Right;
use tabletide_model::{
    Column, Definition, Identity, Offset, Result, Schema, Storage, Subject, TableId, TableInfo,
    ensure, error,
};

use crate::Session;
use crate::catalog::{Note, TableState};
use crate::committer::Committer;
use crate::table::Table;

impl Session {
    /// Has the committer change a table, so that nothing else changes it meanwhile.
    async fn alter(
        &self,
        subject: &Subject,
        work: impl FnOnce(&mut Committer, &Table) -> Result<()> + Send + 'static,
    ) -> Result<TableInfo> {
        let table = self.seek(subject).await?;
        let home = table.home.clone();
        home.lead().await?;
        let work = move |committer: &mut Committer| {
            let is_there = !table.retained.lock().dropped;
            ensure!(is_there, NoSuchTable, "table {} has just been dropped", table.subject);
            work(committer, &table).map(|()| table.info())
        };
        home.queue.run(work).await
    }

    /// Makes a table. With `exist_ok`, a table that was made in the same way is left as it is.
    pub async fn create_table(
        &self,
        subject: Subject,
        mut definition: Definition,
        exist_ok: bool,
    ) -> Result<TableInfo> {
        // Whoever has a right on a table may make sure that it is there.
        if !(exist_ok && self.find_to_see(&subject).is_ok()) {
            self.check(Right::Create, &subject)?;
        }
        definition.check()?;
        // The schema may be another table's, but here every column is there from the start.
        let columns = definition.schema.columns().iter().cloned();
        definition.schema =
            Schema::new(columns.map(|column| Column { added: false, ..column }).collect())?;
        let has_disk = self.shared.home.store().is_some();
        let usual = if has_disk { Storage::Durable } else { Storage::Memory };
        let storage = definition.storage.get_or_insert(usual).name().parse::<Storage>()?;
        ensure!(
            has_disk || storage != Storage::Durable,
            Invalid,
            "a durable table needs an engine with a data folder"
        );
        let (home, session) = (self.home_for(&subject, definition.raft_group).await?, self.clone());
        let work = move |committer: &mut Committer| {
            if let Some(table) = session.find(&subject).ok().filter(|_| exist_ok) {
                check_same(&table, definition)?;
                return Ok(table.info());
            }
            let state = session.new_table(&subject, definition)?;
            let is_home = state.definition.raft_group == committer.home.group;
            ensure!(is_home, TableExists, "table {subject} was being dropped; try again");
            committer.log(&[Note::Create(Box::new(state.clone()))])?;
            session.shared.list(&session.shared.catalog.build(state));
            session.table(&subject)
        };
        home.queue.run(work).await
    }

    /// To be called by the committer, so that the name stays free.
    pub(crate) fn new_table(
        &self,
        subject: &Subject,
        definition: Definition,
    ) -> Result<TableState> {
        subject.check_one()?;
        self.check(Right::Create, subject)?;
        if let Some(table) = self.shared.catalog.named(&self.project, subject) {
            return Err(error!(TableExists, "table {} exists; drop it first", table.subject));
        }
        let most = self.shared.max_tables;
        ensure!(self.shared.catalog.len() < most, Limit, "a server may have {most} tables");
        let mut random = self.shared.random.lock();
        let mut ids = std::iter::repeat_with(|| TableId(random.u64(..)));
        let id = ids.find(|&id| self.shared.catalog.get(id).is_none()).expect("ids are endless");
        Ok(TableState {
            id,
            project: self.project.to_string(),
            subject: subject.clone(),
            identity: Identity(random.u64(1..)),
            definition,
            offsets: 0..0,
            writers: Default::default(),
            actions: Default::default(),
            derivation: None,
            upstreams: Vec::new(),
            made: self.shared.clock.now(),
        })
    }

    /// Adds a column at the end. Earlier rows, and publishers that leave it out, give null.
    pub async fn add_column(&self, subject: &Subject, column: Column) -> Result<TableInfo> {
        self.check(Right::Create, subject)?;
        let altered = self.alter(subject, |committer, table| {
            table.check_published()?;
            let mut columns = table.definition().schema.columns().to_vec();
            let taken = columns.iter().any(|other| other.name == column.name);
            ensure!(!taken, Schema, "{} already has a column {:?}", table.subject, column.name);
            columns.push(Column { added: true, ..column });
            committer.commit(vec![Note::Alter(table.id, Schema::new(columns)?)])
        });
        let table = altered.await?;
        self.shared.roster.spread_columns(&self.project, &table).await;
        Ok(table)
    }

    /// Gives a table a filter column. Its rows are indexed by that, so it cannot be changed again.
    pub async fn set_filter_column(&self, subject: &Subject, column: &str) -> Result<TableInfo> {
        let (found, column) = (self.table(subject)?, column.to_owned());
        if found.definition.filter_column.as_ref() == Some(&column) {
            return Ok(found);
        }
        self.check(Right::Create, subject)?;
        self.alter(subject, move |committer, table| {
            table.check_published()?;
            let (subject, definition) = (&table.subject, Definition::clone(&table.definition()));
            if let Some(other) = definition.filter_column.as_ref().filter(|&own| *own != column) {
                return Err(error!(Invalid, "{subject} is filtered by {other:?}, and stays so"));
            }
            definition.filter_column(&column).check()?;
            committer.commit(vec![Note::FilterColumn(table.id, column)])
        })
        .await
    }

    /// Deletes the rows before an offset. Only with `force` may that pass a saved position.
    /// If `identity` is given, the table must still have it.
    pub async fn trim(
        &self,
        subject: &Subject,
        before: Offset,
        force: bool,
        identity: Option<Identity>,
    ) -> Result<TableInfo> {
        self.check(Right::Admin, subject)?;
        self.alter(subject, move |committer, table| {
            table.check_published()?;
            let (subject, offsets) = (&table.subject, table.offsets());
            ensure!(
                table.has_history(),
                Invalid,
                "{subject} is a blink table, which keeps no rows"
            );
            let same = identity.is_none_or(|identity| identity == table.identity);
            ensure!(
                same,
                TableChanged,
                "{subject} has been made again or emptied; not trimming it"
            );
            let end = offsets.end;
            ensure!(before <= end, Invalid, "cannot trim before {before}: {subject} ends at {end}");
            if before <= offsets.start {
                return Ok(());
            }
            if !force {
                let all = committer.shared.catalog.all();
                for reader in all.iter().filter(|other| other.root().id == table.id) {
                    reader.subscribers.lock().check_trim(reader, before)?;
                }
            }
            committer.commit(vec![Note::Trim(table.id, before)])?;
            table.release();
            Ok(())
        })
        .await
    }

    /// Deletes a table with its rows and saved positions, and ends its subscriptions.
    pub async fn drop_table(&self, subject: &Subject) -> Result<TableInfo> {
        let (session, may_create) = (self.clone(), self.may(Right::Create, subject));
        if !may_create {
            self.check(Right::Admin, subject)?;
        }
        let drop = move |committer: &mut Committer, table: &Table| {
            // A view has no rows of its own to lose.
            if !(may_create && table.storage == Storage::View && session.may_read(table)) {
                session.check(Right::Admin, &table.subject)?;
            }
            session.check_unread(table)?;
            committer.commit(vec![Note::Drop(table.id)])?;
            table.home.store().inspect(|store| store.keep_tables(|id| id != table.id));
            Ok(())
        };
        let dropped = self.alter(subject, drop).await?;
        if dropped.view.is_some() {
            // That frees its state and its sources' rows. A later checkpoint would do as well.
            let _ = self.save_views().await;
        }
        Ok(dropped)
    }
}

/// Columns that were added later need not be named, so that a set-up script can run again.
fn check_same(table: &Table, mut wanted: Definition) -> Result<()> {
    let found = table.definition();
    let (have, want) = (found.schema.columns(), wanted.schema.columns());
    let same_columns = want.len() <= have.len()
        && have.iter().enumerate().all(|(position, have)| match want.get(position) {
            Some(want) => want.name == have.name && want.column_type == have.column_type,
            None => have.added,
        });
    let subject = &table.subject;
    ensure!(same_columns, TableExists, "table {subject} exists with columns {}", found.schema);
    wanted.schema = found.schema.clone();
    ensure!(wanted == *found, TableExists, "table {subject} exists with other settings");
    Ok(())
}
