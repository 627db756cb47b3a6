//! What a session asks of the other nodes.

use std::sync::Arc;

use futures::future::BoxFuture;
use tabletide_model::{
    CLUSTER_GROUP, ClusterChange, Code, Endpoint, Error, Outcome, RaftGroupInfo, Result, Subject,
    TableInfo, ensure, error,
};

use crate::committer::stopping;
use crate::home::Home;
use crate::table::Table;
use crate::{Right, Session};

/// Whatever runs consensus for the engine's [replicas](crate::Replicas).
pub trait Cluster: Send + Sync {
    /// Begins a group unless it exists, and waits until it is open here.
    fn found(&self, group: u32) -> BoxFuture<'_, Result<()>>;
    /// Waits a short while until a group, or every group, has here all that it had committed.
    fn catch_up(&self, group: Option<u32>) -> BoxFuture<'_, Result<()>>;
    /// Fails if any node that answers has a table of this name outside `group`.
    fn check_name<'a>(
        &'a self,
        project: &'a str,
        subject: &'a Subject,
        group: u32,
    ) -> BoxFuture<'a, Result<()>>;
    /// Adds or removes a node, and waits until every group has.
    fn change(&self, change: ClusterChange) -> BoxFuture<'_, Result<()>>;
    /// The groups as they stand.
    fn describe(&self) -> Vec<RaftGroupInfo>;
    /// Where clients reach the nodes, this one first.
    fn addresses(&self) -> Vec<Endpoint>;
}

impl Session {
    fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        self.shared.groups.cluster.get()?.upgrade()
    }

    fn needed_cluster(&self) -> Result<Arc<dyn Cluster>> {
        let advice = "start three with --node and --peers";
        self.cluster().ok_or_else(|| error!(Invalid, "this server is in no cluster; {advice}"))
    }

    /// Says that the client means another node, and has come to this one for its replicated tables.
    pub fn be_guest(&mut self) {
        self.is_guest = true;
    }

    /// A guest sees only replicated tables.
    pub(crate) fn is_offered(&self, table: &Table) -> bool {
        !self.is_guest || table.home.group.is_some()
    }

    /// A guest is sent back to its own node for all but replicated tables.
    pub(crate) fn check_welcome(&self, subject: &Subject, is_replicated: bool) -> Result<()> {
        if is_replicated || !self.is_guest {
            return Ok(());
        }
        let away = error!(Unavailable, "the server is away, and the others have no {subject}");
        Err(away.with_outcome(Outcome::NotWritten))
    }

    /// Where clients reach the nodes of this server's cluster, if it is in one: itself first.
    pub fn nodes(&self) -> Vec<Endpoint> {
        self.cluster().map(|cluster| cluster.addresses()).unwrap_or_default()
    }

    pub(crate) fn describe_groups(&self) -> Vec<RaftGroupInfo> {
        self.cluster().map(|cluster| cluster.describe()).unwrap_or_default()
    }

    /// Adds or removes a node, and waits until every group has.
    pub async fn change_cluster(&self, change: ClusterChange) -> Result<()> {
        self.check_admin()?;
        self.needed_cluster()?.change(change).await
    }

    /// Waits until this node has all that its cluster has acknowledged. If it cannot learn that in
    /// a moment it says so, and may be behind.
    pub async fn catch_up(&self) -> Result<()> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        cluster.catch_up(None).await
    }

    /// As [`find`](Self::find), but a node that may be behind never says that there is no table.
    pub(crate) async fn seek(&self, subject: &Subject) -> Result<Arc<Table>> {
        if self.shared.catalog.named(&self.project, subject).is_none() {
            let caught_up = self.catch_up().await;
            if self.shared.catalog.named(&self.project, subject).is_none() {
                caught_up.map_err(|e| e.within(format_args!("cannot look for {subject}")))?;
            }
        }
        self.find(subject)
    }

    /// A table whose saved positions this session may change, here.
    pub(crate) async fn led_to_read(&self, subject: &Subject) -> Result<Arc<Table>> {
        self.check(Right::Subscribe, subject)?;
        self.seek(subject).await?;
        let table = self.find_to_read(subject)?;
        table.home.lead().await.map(|()| table)
    }

    /// As [`table`](Self::table), with all that the cluster has acknowledged.
    pub async fn latest_table(&self, subject: &Subject) -> Result<TableInfo> {
        let caught_up = self.catch_up_on(subject).await;
        // What it may not know of is refused first.
        match self.table(subject) {
            Err(error) if error.code() != Code::NoSuchTable => Err(error),
            found => caught_up.and(found),
        }
    }

    /// Waits until a table has here all that has been acknowledged. If its group has no leader to
    /// turn to, returns why it may not have.
    pub(crate) async fn catch_up_on(&self, subject: &Subject) -> Result<Option<Error>> {
        let table = self.seek(subject).await?;
        let Some(cluster) = self.cluster().filter(|_| table.home.tenure().is_none()) else {
            return Ok(None);
        };
        match cluster.catch_up(table.home.group).await {
            Err(behind) if behind.leader().is_some() => Err(behind),
            other => Ok(other.err()),
        }
    }

    /// The home of a table, or the one that it is to be made in.
    pub(crate) async fn home_for(
        &self,
        subject: &Subject,
        raft_group: Option<u32>,
    ) -> Result<Arc<Home>> {
        let _ = self.catch_up().await;
        let found = self.shared.catalog.named(&self.project, subject).map(|t| t.home.clone());
        let is_replicated = found.as_ref().is_some_and(|home| home.group.is_some());
        self.check_welcome(subject, is_replicated || raft_group.is_some())?;
        if let Some(home) = found {
            return Ok(home);
        }
        let Some(group) = raft_group else { return Ok(self.shared.home.clone()) };
        ensure!(group > CLUSTER_GROUP, Invalid, "Raft groups are numbered from 2");
        self.check(Right::Create, subject)?;
        let cluster = self.needed_cluster()?;
        subject.check_one()?;
        cluster.found(group).await?;
        let home = self.shared.catalog.home(Some(group)).ok_or_else(stopping)?;
        home.lead().await?;
        cluster.check_name(&self.project, subject, group).await.map(|()| home)
    }
}
