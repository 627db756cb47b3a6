//! A client's view of the engine, through whichever door. Other modules add their own calls to it.

use std::sync::Arc;

use arrow_array::ArrayRef;
use futures::future::try_join_all;
use tabletide_access::{Right, User};
use tabletide_model::{
    Code, OpenWriter, Result, Status, Storage, Subject, TableInfo, WriterOpened, check_name,
};

use crate::connections::Listed;
use crate::engine::Shared;
use crate::pool::Attention;
use crate::route::Router;
use crate::table::Table;
use crate::{Connection, Publisher, Query, Snapshot};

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
    /// Whether the node failed to catch up with some Raft group when its query began.
    may_be_behind: bool,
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
            may_be_behind: false,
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
        if self.may_be_behind {
            try_join_all(tables.iter().map(|table| self.catch_up_on(&table.subject))).await?;
        }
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
        let session = Self { may_be_behind: caught_up.is_err(), ..self.clone() };
        let query = self.shared.sql()?.query(session, text.into(), parameters).await;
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
}
