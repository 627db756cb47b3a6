//! Opens, closes and discards this server's copies of groups.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tabletide_log::{Disk, Log, Options, Prefixed, Store};
use tabletide_model::{Code, Result, Subject, error};
use tokio::sync::mpsc;

use super::handle::{DAMAGE, VOTE};
use super::{Cluster, Replica};
use crate::committer::{Committer, stopping};
use crate::engine::{Shared, spawn};
use crate::home::Home;
use crate::table::Table;
use crate::{Engine, Push, Upstream};

pub(crate) const NODE: &str = "node";
const SET_ASIDE: &str = ".damaged";

/// What a server has to run, now that it takes the writes of some tables.
pub struct Duties {
    /// Their pushes.
    pub pushes: Vec<Push>,
    /// What they follow.
    pub upstreams: Vec<Upstream>,
}

impl Duties {
    pub(crate) fn of(shared: &Arc<Shared>, tables: &[Arc<Table>]) -> Self {
        let pushes = tables.iter().flat_map(|table| Push::all(shared, table)).filter(Push::exists);
        let upstreams = tables.iter().flat_map(Upstream::of).filter(Upstream::is_active);
        Self { pushes: pushes.collect(), upstreams: upstreams.collect() }
    }
}

/// With its committer.
type Open = (Replica, JoinHandle<()>);

pub(crate) struct Groups {
    disk: Option<Arc<dyn Disk>>,
    options: Options,
    /// `None` once the engine is stopping.
    open: Mutex<Option<BTreeMap<u32, Open>>>,
    pub(super) cluster: OnceLock<Weak<dyn Cluster>>,
    duties: OnceLock<mpsc::UnboundedSender<Duties>>,
}

impl Groups {
    pub(crate) fn new(disk: Option<Arc<dyn Disk>>, options: &Options) -> Self {
        let options = Options { is_replicated: true, ..options.clone() };
        let (cluster, duties) = Default::default();
        Self { disk, options, open: Mutex::new(Some(BTreeMap::new())), cluster, duties }
    }

    fn disk(&self) -> Result<&Arc<dyn Disk>> {
        self.disk.as_ref().ok_or_else(|| error!(Invalid, "a node needs a data folder"))
    }

    pub(crate) fn stored(&self) -> Result<Vec<u32>> {
        let Some(disk) = &self.disk else { return Ok(Vec::new()) };
        Prefixed::groups(&**disk).map_err(|e| error!(Io, "{}: {e}", disk.path("")))
    }

    /// Opens those that the disk has. One that is damaged stays closed, and the others go on.
    pub(crate) fn recover(shared: &Arc<Shared>) -> Result<()> {
        for group in shared.groups.stored()? {
            match Replicas(shared.clone()).open(group) {
                Err(error) if error.code() == Code::Damaged => {
                    tracing::error!("Raft group {group}: {}", error.message());
                }
                other => drop(other?),
            }
        }
        Ok(())
    }

    pub(crate) fn close(&self) {
        let open = self.open.lock().take();
        open.into_iter().flat_map(BTreeMap::into_values).for_each(close);
    }

    pub(crate) fn assign(&self, shared: &Arc<Shared>, home: &Home) {
        self.duties.get().map(|duties| duties.send(Duties::of(shared, &shared.catalog.of(home))));
    }
}

fn close((replica, committer): Open) {
    replica.home.queue.close();
    let _ = committer.join();
}

impl Engine {
    /// For whoever runs consensus.
    pub fn replicas(&self) -> Replicas {
        Replicas(self.shared.clone())
    }

    /// What was running when the engine last stopped, and then what comes with each group that it
    /// comes to lead. To be called once, before any group is run.
    pub fn duties(&self) -> mpsc::UnboundedReceiver<Duties> {
        let (duties, given) = mpsc::unbounded_channel();
        self.shared.groups.duties.get_or_init(|| duties);
        self.shared.groups.assign(&self.shared, &self.shared.home);
        given
    }
}

/// This server's copies of Raft groups. Its methods block on the disk.
#[derive(Clone)]
pub struct Replicas(Arc<Shared>);

impl Replicas {
    /// Has sessions ask `cluster` what only it can know.
    pub fn join(&self, cluster: Weak<dyn Cluster>) {
        self.0.groups.cluster.get_or_init(|| cluster);
    }

    /// The groups that have any files here.
    pub fn stored(&self) -> Result<Vec<u32>> {
        self.0.groups.stored()
    }

    /// Opens a group's copy, or begins an empty one.
    pub fn open(&self, group: u32) -> Result<Replica> {
        let (shared, groups) = (&self.0, &self.0.groups);
        let mut open = groups.open.lock();
        let open = open.as_mut().ok_or_else(stopping)?;
        if let Some((replica, _)) = open.get(&group) {
            return Ok(replica.clone());
        }
        let (home, disk) = (Home::new(Some(group)), Prefixed::new(groups.disk()?.clone(), group));
        let options = Options { seed: shared.random.lock().u64(..), ..groups.options.clone() };
        shared.catalog.add_home(&home);
        let opened =
            Log::open(Arc::new(disk), &options, |replayed| shared.catalog.replay(replayed));
        let (log, recovery) = opened.inspect_err(|_| shared.catalog.remove_home(&home))?;
        let store = home.store.get_or_init(|| log.store().clone()).clone();
        if store.has_beside(DAMAGE).unwrap_or(true) {
            store.note_damage();
        }
        let replica =
            Replica { shared: shared.clone(), home: home.clone(), store, is_new: recovery.is_new };
        let committer = Committer::new(shared.clone(), home, Some(log));
        open.insert(group, (replica.clone(), spawn("committer", move || committer.run())?));
        Ok(replica)
    }

    /// Sets a group's files aside, so that the next [`open`](Self::open) begins an empty copy.
    pub fn discard(&self, group: u32) -> Result<()> {
        let open = self.0.groups.open.lock().as_mut().ok_or_else(stopping)?.remove(&group);
        if let Some((replica, committer)) = open {
            let home = replica.home.clone();
            close((replica, committer));
            self.0.catalog.remove_home(&home);
        }
        self.each_file(group, |disk, name| match name.ends_with(SET_ASIDE) {
            true => Ok(()),
            false => disk.rename(name, &format!("{name}{SET_ASIDE}")).and_then(|()| disk.sync()),
        })
    }

    /// Deletes the files that were set aside, once the new copy is whole.
    pub fn clear_discarded(&self, group: u32) -> Result<()> {
        self.each_file(group, |disk, name| match name.ends_with(SET_ASIDE) {
            true => disk.remove(name),
            false => Ok(()),
        })
    }

    /// The vote comes first: what a crash leaves without it is discarded at the next start.
    fn each_file(
        &self,
        group: u32,
        work: impl Fn(&Prefixed, &str) -> io::Result<()>,
    ) -> Result<()> {
        let disk = Prefixed::new(self.0.groups.disk()?.clone(), group);
        let done = disk.list().and_then(|mut names| {
            names.sort_by_key(|name| name != VOTE);
            names.iter().try_for_each(|name| work(&disk, name))
        });
        done.map_err(|e| error!(Io, "{}: {e}", disk.path("*")))
    }

    fn store(&self) -> Result<&Arc<Store>> {
        self.0.groups.disk().and_then(|_| self.0.home.store().ok_or_else(stopping))
    }

    /// What [`save_node`](Self::save_node) saved, unless that is missing or damaged.
    pub fn node<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.store()?.read_beside(NODE)
    }

    /// Replaces what the node knows of itself.
    pub fn save_node(&self, node: &impl Serialize) -> Result<()> {
        self.store()?.put_beside(NODE, node)
    }

    /// Whether a table outside `group` has this name.
    pub fn is_taken(&self, project: &str, subject: &Subject, group: u32) -> bool {
        self.0.catalog.named(project, subject).is_some_and(|table| table.home.group != Some(group))
    }
}
