//! What a client may ask of the engine, through whichever door.

use std::sync::Arc;

use arrow_array::ArrayRef;
use tabletide_model::{
    Column, Definition, Endpoint, Identity, Offset, OpenWriter, PublishTable, Release, Result,
    Schema, Status, Storage, Subject, Subscribe, Subscribed, TableId, TableInfo, WriterOpened,
    check_name, ensure,
};

use crate::catalog::{Note, TableState};
use crate::committer::Committer;
use crate::connections::Listed;
use crate::engine::Shared;
use crate::subscribe::ActionKey;
use crate::table::Table;
use crate::{Connection, Publisher, Push, Query, Route, Snapshot, Subscription};

/// One client's view of one project; cheap to clone.
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    project: Arc<str>,
    peer: Arc<str>,
    _listed: Arc<Listed>,
}

impl Session {
    pub(crate) fn new(
        shared: Arc<Shared>,
        project: &str,
        peer: &str,
        door: &'static str,
    ) -> Result<Self> {
        check_name("project", project, "-.")?;
        let (project, peer): (Arc<str>, Arc<str>) = (project.into(), peer.into());
        let opened = shared.clock.now();
        let connection =
            |id| Connection { id, project: project.clone(), peer: peer.clone(), door, opened };
        let _listed = Arc::new(shared.connections.add(connection));
        Ok(Self { shared, project, peer, _listed })
    }

    /// The project that it sees.
    pub fn project(&self) -> &str {
        &self.project
    }

    fn find(&self, subject: &Subject) -> Result<Arc<Table>> {
        self.shared.catalog.find(&self.project, subject)
    }

    /// Has the committer change a table, so that nothing else changes it meanwhile.
    async fn alter(
        &self,
        subject: &Subject,
        work: impl FnOnce(&mut Committer, &Table) -> Result<()> + Send + 'static,
    ) -> Result<TableInfo> {
        let (session, subject) = (self.clone(), subject.clone());
        let work = move |committer: &mut Committer| {
            let table = session.find(&subject)?;
            work(committer, &table).map(|()| session.info(&table))
        };
        self.shared.queue.run(work).await
    }

    fn info(&self, table: &Table) -> TableInfo {
        table.info(self.shared.store.as_deref())
    }

    /// Makes a table. With `exist_ok`, a table that was made in the same way is left as it is.
    pub async fn create_table(
        &self,
        subject: Subject,
        mut definition: Definition,
        exist_ok: bool,
    ) -> Result<TableInfo> {
        definition.check()?;
        // The schema may be another table's, but here every column is there from the start.
        let columns = definition.schema.columns().iter().cloned();
        definition.schema =
            Schema::new(columns.map(|column| Column { added: false, ..column }).collect())?;
        let has_disk = self.shared.store.is_some();
        let usual = if has_disk { Storage::Durable } else { Storage::Memory };
        let durable = *definition.storage.get_or_insert(usual) == Storage::Durable;
        ensure!(
            has_disk || !durable,
            Invalid,
            "a durable table needs an engine with a data folder"
        );
        let session = self.clone();
        let work = move |committer: &mut Committer| {
            if let Ok(table) = session.find(&subject) {
                ensure!(exist_ok, TableExists, "table {} exists; drop it first", table.subject);
                check_same(&table, definition)?;
                return Ok(session.info(&table));
            }
            let most = session.shared.max_tables;
            ensure!(session.shared.catalog.len() < most, Limit, "a server may have {most} tables");
            committer.commit(vec![Note::Create(session.new_table(&subject, definition).into())])?;
            session.table(&subject)
        };
        self.shared.queue.run(work).await
    }

    fn new_table(&self, subject: &Subject, definition: Definition) -> TableState {
        let mut random = self.shared.random.lock();
        let mut ids = std::iter::repeat_with(|| TableId(random.u64(..)));
        let id = ids.find(|&id| self.shared.catalog.get(id).is_none()).expect("ids are endless");
        TableState {
            id,
            project: self.project.to_string(),
            subject: subject.clone(),
            identity: Identity(random.u64(..)),
            definition,
            offsets: 0..0,
            writers: Default::default(),
            actions: Default::default(),
        }
    }

    /// Adds a column at the end. Earlier rows, and publishers that leave it out, give null.
    pub async fn add_column(&self, subject: &Subject, column: Column) -> Result<TableInfo> {
        self.alter(subject, |committer, table| {
            let mut columns = table.definition().schema.columns().to_vec();
            let taken = columns.iter().any(|other| other.name == column.name);
            ensure!(!taken, Schema, "{} already has a column {:?}", table.subject, column.name);
            columns.push(Column { added: true, ..column });
            committer.commit(vec![Note::Alter(table.id, Schema::new(columns)?)])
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
        self.alter(subject, move |committer, table| {
            let (subject, offsets) = (&table.subject, table.offsets());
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
                table.subscribers.lock().check_trim(table, before)?;
            }
            committer.commit(vec![Note::Trim(table.id, before)])?;
            committer.shared.store.iter().for_each(|store| table.release(store));
            Ok(())
        })
        .await
    }

    /// Deletes a table with its rows and saved positions, and ends its subscriptions.
    pub async fn drop_table(&self, subject: &Subject) -> Result<TableInfo> {
        self.alter(subject, |committer, table| {
            committer.commit(vec![Note::Drop(table.id)])?;
            committer.shared.store.iter().for_each(|store| store.keep_tables(|id| id != table.id));
            Ok(())
        })
        .await
    }

    /// One table as it stands.
    pub fn table(&self, subject: &Subject) -> Result<TableInfo> {
        self.find(subject).map(|table| self.info(&table))
    }

    /// The project's tables and their subscriptions.
    pub fn status(&self) -> Status {
        let mut tables = self.shared.catalog.all();
        tables.retain(|table| *table.project == *self.project);
        tables.sort_by_cached_key(|table| table.subject.as_str().to_ascii_lowercase());
        Status {
            tables: tables.iter().map(|table| self.info(table)).collect(),
            subscriptions: tables.iter().flat_map(|t| t.subscribers.lock().describe(t)).collect(),
        }
    }

    /// The clients of the project.
    pub fn connections(&self) -> Vec<Connection> {
        self.shared.connections.of(&self.project)
    }

    /// The retained rows of each table, all as of one moment.
    pub fn snapshot(&self, subjects: &[Subject]) -> Result<Vec<Arc<Snapshot>>> {
        let tables: Vec<_> = subjects.iter().map(|s| self.find(s)).collect::<Result<_>>()?;
        Ok(Snapshot::take(&tables, self.shared.store.as_ref()))
    }

    /// Plans a query. `parameters` has one value each for `$1`, `$2`…; without them, a query that
    /// needs some can be described but not run.
    pub async fn sql(&self, text: &str, parameters: Vec<ArrayRef>) -> Result<Query> {
        self.shared.sql()?.query(self.clone(), text.into(), parameters).await
    }

    /// Begins publishing to a table.
    pub async fn publisher(&self, request: OpenWriter) -> Result<(Publisher, WriterOpened)> {
        Publisher::open(self.shared.clone(), self.find(&request.subject)?, request).await
    }

    /// Begins a subscription. A new action's position is saved before this returns.
    pub async fn subscribe(&self, request: Subscribe) -> Result<(Subscription, Subscribed)> {
        let table = self.find(&request.subject).map_err(|error| match request.resume {
            Some(_) => tabletide_model::error!(TableChanged, "{} was dropped", request.subject),
            None => error,
        })?;
        let key = request.action.as_deref().map(ActionKey::named).transpose()?;
        Subscription::open(&self.shared, &table, key, &request, &self.peer).await
    }

    /// Ends the caller's own subscription, and saves where it had got to.
    pub async fn release(&self, release: Release) -> Result<()> {
        let (table, key) = (self.find(&release.subject)?, ActionKey::named(&release.action)?);
        table.subscribers.lock().release(&table, key, release.subscriber, release.processed);
        self.save(table).await
    }

    /// Ends the subscription with this action, or with `None` all that have no action.
    pub async fn unsubscribe(
        &self,
        subject: &Subject,
        action: Option<&str>,
        remove_offset: bool,
    ) -> Result<()> {
        let table = self.find(subject)?;
        let key = action.map(ActionKey::named).transpose()?;
        let ending = table.subscribers.lock().unsubscribe(&table, key, remove_offset)?;
        ending.wait().await;
        self.save(table).await
    }

    /// Records a push by `route`, which the caller has found for the receiver and allowed. Returns
    /// the table's columns, and the push for the caller to run unless it already existed.
    pub async fn publish_table(
        &self,
        request: PublishTable,
        route: Route,
    ) -> Result<(Schema, Option<Push>)> {
        let table = self.find(&request.subject)?;
        let push = Push::add(&self.shared, &table, request, route).await?;
        Ok((table.definition().schema.clone(), push))
    }

    /// Ends a push.
    pub async fn stop_publish_table(
        &self,
        receiver: Endpoint,
        subject: &Subject,
        action: Option<&str>,
    ) -> Result<()> {
        let table = self.find(subject)?;
        let key = ActionKey::push(receiver, action)?;
        let ending = table.subscribers.lock().unsubscribe(&table, Some(key), true)?;
        ending.wait().await;
        self.save(table).await
    }

    async fn save(&self, table: Arc<Table>) -> Result<()> {
        self.shared.queue.run(|committer| committer.save(table)).await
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
