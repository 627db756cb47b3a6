//! What a client may ask of the engine, through whichever door.

use std::sync::Arc;

use arrow_array::ArrayRef;
use tabletide_access::{Right, User};
use tabletide_model::{
    Code, Column, Definition, Endpoint, Identity, Offset, OpenWriter, PublishTable, Release,
    Result, Schema, Status, Storage, Subject, TableId, TableInfo, WriterOpened, check_name, ensure,
    error,
};

use crate::catalog::{Note, TableState};
use crate::committer::{Committer, stopping};
use crate::connections::Listed;
use crate::engine::Shared;
use crate::home::{one_home, save_positions};
use crate::pool::Attention;
use crate::route::Router;
use crate::subscribe::ActionKey;
use crate::table::Table;
use crate::{Connection, Publisher, Push, Query, Route, Snapshot};

/// One client's view of one project; cheap to clone.
#[derive(Clone)]
pub struct Session {
    pub(crate) shared: Arc<Shared>,
    pub(crate) project: Arc<str>,
    pub(crate) peer: Arc<str>,
    pub(crate) user: Option<User>,
    pub(crate) router: Arc<Router>,
    pub(crate) attention: Arc<Attention>,
    pub(crate) is_guest: bool,
    _listed: Option<Arc<Listed>>,
}

impl Session {
    pub(crate) fn new(
        shared: Arc<Shared>,
        user: Option<User>,
        project: &str,
        peer: &str,
        door: &'static str,
    ) -> Result<Self> {
        check_name("project", project, "-.")?;
        let (project, peer): (Arc<str>, Arc<str>) = (project.into(), peer.into());
        let (opened, name) = (shared.clock.now(), user.as_ref().map(|user| user.name().into()));
        let connection = |id| Connection {
            id,
            project: project.clone(),
            peer: peer.clone(),
            user: name,
            door,
            opened,
        };
        let _listed = Some(Arc::new(shared.connections.add(connection)));
        Ok(Self {
            attention: Arc::default(),
            is_guest: false,
            router: shared.routers.of(&project),
            shared,
            project,
            peer,
            user,
            _listed,
        })
    }

    /// For work that may outlast the client's connection.
    pub(crate) fn unlisted(&self) -> Self {
        Self { _listed: None, ..self.clone() }
    }

    /// The project that it sees.
    pub fn project(&self) -> &str {
        &self.project
    }

    /// It checks no right.
    pub(crate) fn find(&self, subject: &Subject) -> Result<Arc<Table>> {
        let found = self.shared.catalog.find(&self.project, subject);
        self.check_welcome(subject, found.as_ref().is_ok_and(|table| table.home.group.is_some()))?;
        found
    }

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

    /// One table as it stands.
    pub fn table(&self, subject: &Subject) -> Result<TableInfo> {
        self.find_to_see(subject).map(|table| table.info())
    }

    /// The project's tables and their subscriptions.
    pub fn status(&self) -> Status {
        let mut tables = self.shared.catalog.all();
        tables.retain(|table| *table.project == *self.project && self.may_see(table));
        tables.retain(|table| self.is_offered(table));
        tables.sort_by_cached_key(|table| table.subject.as_str().to_ascii_lowercase());
        self.censor(Status {
            tables: tables.iter().map(|table| table.info()).collect(),
            subscriptions: tables.iter().flat_map(|t| t.subscribers.lock().describe(t)).collect(),
            followers: self.router.describe(self),
            upstreams: self.describe_upstreams(),
            links: self.shared.roster.describe(),
            raft: self.describe_groups(),
        })
    }

    /// The clients of the project: its user's own, or all of them to an admin.
    pub fn connections(&self) -> Vec<Connection> {
        let mut all = self.shared.connections.of(&self.project);
        all.retain(|open| self.oversees(open.user.as_deref()));
        all
    }

    /// The retained rows of each table, all as of one moment. A view is at least that new.
    pub async fn snapshot(&self, subjects: &[Subject]) -> Result<Vec<Arc<Snapshot>>> {
        let tables: Vec<_> =
            subjects.iter().map(|s| self.find_to_read(s)).collect::<Result<_>>()?;
        for table in &tables {
            table.level().await?;
        }
        let has_views =
            tables.len() > 1 && tables.iter().any(|table| table.storage == Storage::View);
        let _between_cycles =
            if has_views { Some(self.shared.views.cycle.lock().await) } else { None };
        Snapshot::take(&tables)
    }

    /// Plans a query. `parameters` has one value each for `$1`, `$2`…; without them, a query that
    /// needs some can be described but not run.
    pub async fn sql(&self, text: &str, parameters: Vec<ArrayRef>) -> Result<Query> {
        // A query names its tables too late for them to be waited for one by one.
        let caught_up = self.catch_up().await;
        let query = self.shared.sql()?.query(self.clone(), text.into(), parameters).await;
        query.map_err(|error| {
            caught_up.err().filter(|_| error.code() == Code::NoSuchTable).unwrap_or(error)
        })
    }

    /// Begins publishing to a table.
    pub async fn publisher(&self, request: OpenWriter) -> Result<(Publisher, WriterOpened)> {
        let permit = self.permit(Right::Publish, &request.subject)?;
        let table = self.seek(&request.subject).await?;
        Publisher::open(self.shared.clone(), table, request, permit).await
    }

    /// Ends the caller's own subscription, and saves where it had got to.
    pub async fn release(&self, release: Release) -> Result<()> {
        let key = ActionKey::named(&release.action)?;
        let table = self.led_to_read(&release.subject).await?;
        table.subscribers.lock().release(&table, key, release.subscriber, release.processed);
        save_positions(vec![table]).await
    }

    /// Ends the subscription or group with this action, or with `None` all that have no action:
    /// those to this very pattern, and those to any table that meets it.
    pub async fn unsubscribe(
        &self,
        subject: &Subject,
        action: Option<&str>,
        remove_offset: bool,
    ) -> Result<()> {
        let key = action.map(ActionKey::named).transpose()?;
        self.check_pattern(subject)?;
        let _ = self.catch_up().await;
        let (mut tables, mut refusal) = (self.shared.catalog.meeting(&self.project, subject), None);
        // Without an action, a pattern names only the subscriptions that gave it.
        tables.retain(|table| (action.is_some() || !subject.is_pattern()) && self.may_read(table));
        tables.retain(|table| self.is_offered(table));
        let has_it = |table: &&Arc<Table>| {
            key.as_ref().is_some_and(|key| table.subscribers.lock().actions.contains_key(key))
        };
        if let Some(home) = one_home(tables.iter().filter(has_it))? {
            home.lead().await?;
        }
        if !subject.is_pattern() {
            self.check_welcome(subject, tables.iter().any(|table| table.home.group.is_some()))?;
        }
        let mut found = self.router.unsubscribe(self, subject, action);
        for table in &tables {
            let ending = table.subscribers.lock().unsubscribe(table, key.clone(), remove_offset);
            table.ring();
            found |= ending.is_ok();
            match ending {
                Ok(ending) => ending.wait().await,
                Err(error) => refusal = Some(error).filter(|_| !subject.is_pattern()),
            }
        }
        match (found, subject.is_pattern()) {
            (true, _) => save_positions(tables).await,
            (false, true) => {
                Err(error!(NoSuchSubscription, "there is no such subscription to {subject}"))
            }
            (false, false) => Err(refusal.or(self.find(subject).err()).unwrap_or_else(stopping)),
        }
    }

    /// Records a push by `route`, which the caller has found for the receiver and allowed. Returns
    /// the table's columns, and the push for the caller to run unless it already existed.
    pub async fn publish_table(
        &self,
        request: PublishTable,
        route: Route,
    ) -> Result<(Schema, Option<Push>)> {
        let table = self.led_to_read(&request.subject).await?;
        let user = self.user.as_ref().map(|user| user.name().into());
        let push = Push::add(&self.shared, &table, request, route, user).await?;
        Ok((table.definition().schema.clone(), push))
    }

    /// Ends a push.
    pub async fn stop_publish_table(
        &self,
        receiver: Endpoint,
        subject: &Subject,
        action: Option<&str>,
    ) -> Result<()> {
        let table = self.led_to_read(subject).await?;
        let key = ActionKey::push(receiver, action)?;
        let push = table.subscribers.lock().actions.get(&key).and_then(|saved| saved.push.clone());
        push.map_or(Ok(()), |push| self.check_owner(push.user.as_deref(), subject))?;
        let ending = table.subscribers.lock().unsubscribe(&table, Some(key), true)?;
        ending.wait().await;
        save_positions(vec![table]).await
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
