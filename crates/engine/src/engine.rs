//! Starts and stops the engine, and holds what its parts share.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tabletide_access::{User, Users};
use tabletide_log::{Disk, Log, Recovery};
use tabletide_model::{Nanos, Offset, Result, error};

use crate::catalog::Catalog;
use crate::committer::Committer;
use crate::connections::Connections;
use crate::home::Home;
use crate::meters::SyncMeter;
use crate::peer::Roster;
use crate::replica::Groups;
use crate::route::Routers;
use crate::subscribe::Cursor;
use crate::table::Table;
use crate::view::{Restored, Views};
use crate::{Clock, Planner, Session, Sql, SystemClock, janitor};

/// How to run an engine.
#[derive(Clone)]
pub struct Config {
    /// Where durable tables go. Without one, all tables are in memory and nothing is kept.
    pub disk: Option<Arc<dyn Disk>>,
    /// How to run the log. Its seed is the engine's too.
    pub log: tabletide_log::Options,
    /// The wall clock.
    pub clock: Arc<dyn Clock>,
    /// What runs queries and `where`. Without it, they are refused.
    pub sql: Option<Arc<dyn Sql>>,
    /// What plans views. Without it, they are refused.
    pub planner: Option<Arc<dyn Planner>>,
    /// How often retention is applied and space is freed.
    pub tidy_interval: Duration,
    /// Tables in all projects.
    pub max_tables: usize,
    /// Retained rows in a table with a key, each of which takes 16 to 72 bytes of memory.
    pub max_keys: u64,
    /// Those for whom pushes and upstreams run.
    pub users: Option<Arc<Users>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            disk: None,
            log: tabletide_log::Options::default(),
            clock: Arc::new(SystemClock),
            sql: None,
            planner: None,
            tidy_interval: Duration::from_secs(1),
            max_tables: 100_000,
            max_keys: 100_000_000,
            users: None,
        }
    }
}

pub(crate) struct Shared {
    pub(crate) catalog: Catalog,
    /// Of the tables that are not replicated.
    pub(crate) home: Arc<Home>,
    pub(crate) groups: Groups,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) random: Mutex<fastrand::Rng>,
    pub(crate) max_tables: usize,
    pub(crate) max_keys: u64,
    pub(crate) connections: Connections,
    pub(crate) routers: Routers,
    pub(crate) syncs: SyncMeter,
    pub(crate) roster: Roster,
    pub(crate) views: Views,
    pub(crate) users: Option<Arc<Users>>,
    sql: Option<Arc<dyn Sql>>,
}

impl Shared {
    /// Makes a new table known, also to the patterns that meet it.
    pub(crate) fn list(&self, table: &Arc<Table>) {
        // Or the first cycle of a blink table could pass before they have heard of it.
        let _first_rows = Cursor::in_memory(table, 0);
        self.catalog.list(table.clone());
        self.routers.of(&table.project.as_str().into()).table_made(table);
    }

    pub(crate) fn sql(&self) -> Result<&dyn Sql> {
        self.sql.as_deref().ok_or_else(|| error!(Invalid, "this engine was started without SQL"))
    }
}

/// The tables of one server. Dropping it commits what is queued, and stops its threads.
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
    /// The janitor stops when the sender is dropped.
    janitor: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    committer: Option<JoinHandle<()>>,
}

impl Engine {
    /// Recovers whatever the disk holds.
    pub fn open(config: Config) -> Result<Self> {
        let (catalog, home) = (Catalog::default(), Home::new(None));
        catalog.add_home(&home);
        let mut random = fastrand::Rng::with_seed(!config.log.seed);
        let (now, groups) = (config.clock.now(), Groups::new(config.disk.clone(), &config.log));
        let log =
            config.disk.map(|disk| recover(disk, &config.log, &catalog, &home, &mut random, now));
        let log = log.transpose()?;
        let shared = Arc::new(Shared {
            catalog,
            home: home.clone(),
            groups,
            clock: config.clock,
            random: Mutex::new(random),
            max_tables: config.max_tables,
            max_keys: config.max_keys,
            connections: Connections::default(),
            routers: Routers::default(),
            syncs: SyncMeter::default(),
            roster: Roster::default(),
            views: Views::new(config.planner),
            users: config.users,
            sql: config.sql,
        });
        let mut engine = Self { shared: shared.clone(), janitor: None, committer: None };
        let committer = Committer::new(shared.clone(), home, log);
        engine.committer = Some(spawn("committer", move || committer.run())?);
        Groups::recover(&shared)?;
        let restored = shared.home.store().map(|store| Restored::read(store, &shared.catalog));
        let restored = restored.transpose()?.unwrap_or_default();
        shared.catalog.homes().iter().for_each(|home| check_rows(&shared.catalog, home));
        Views::restore(&shared, restored)?;
        let (stop, stopped) = mpsc::channel();
        let tidy = move || janitor::run(&shared, config.tidy_interval, &stopped);
        engine.janitor = Some((stop, spawn("janitor", tidy)?));
        Ok(engine)
    }

    /// A session in `project` for a client at `peer` that came through `door`. It is listed among
    /// the connections for as long as it lives, and has every right.
    pub fn session(&self, project: &str, peer: &str, door: &'static str) -> Result<Session> {
        self.session_of(None, project, peer, door)
    }

    /// As [`session`](Self::session), with only the rights of `user` if there is one.
    pub fn session_of(
        &self,
        user: Option<User>,
        project: &str,
        peer: &str,
        door: &'static str,
    ) -> Result<Session> {
        Session::new(self.shared.clone(), user, project, peer, door)
    }

    /// Sends the clock to `/_time`, in each project where that has subscribers.
    pub fn tell_time(&self) {
        let Shared { routers, catalog, clock, .. } = &*self.shared;
        for error in routers.in_use().iter().filter_map(|r| r.tell_time(catalog, clock.now()).err())
        {
            tracing::error!("cannot send the time: {error}");
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.sql.iter().for_each(|sql| sql.stop());
        self.shared.groups.close();
        self.shared.views.stop();
        // A thread that panicked has already said so.
        if let Some((stop, janitor)) = self.janitor.take() {
            drop(stop);
            let _ = janitor.join();
        }
        self.shared.home.queue.close();
        let _ = self.committer.take().map(JoinHandle::join);
    }
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|e| error!(Io, "cannot start the {name} thread: {e}"))
}

fn recover(
    disk: Arc<dyn Disk>,
    options: &tabletide_log::Options,
    catalog: &Catalog,
    home: &Home,
    random: &mut fastrand::Rng,
    now: Nanos,
) -> Result<Log> {
    let (mut log, Recovery { damaged, lost_records, .. }) =
        Log::open(disk, options, |replayed| catalog.replay(replayed))?;
    home.store.get_or_init(|| log.store().clone());
    catalog.restart(lost_records, random, now);
    if lost_records {
        log.roll(catalog.state(home))?;
    }
    crate::backup::take_up(&mut log, catalog, home, random, now)?;
    for stamp in damaged {
        catalog.get(stamp.table).inspect(|table| report_lost(table, stamp.offsets));
    }
    Ok(log)
}

/// Tells a log which of its rows are still wanted, and looks whether it has them all.
fn check_rows(catalog: &Catalog, home: &Home) {
    let Some(store) = home.store() else { return };
    store.keep_tables(|id| catalog.get(id).is_some());
    let mut complete = true;
    for table in catalog.of(home).iter().filter(|table| table.durable) {
        table.release();
        for missing in store.missing(table.id, table.offsets()) {
            report_lost(table, missing);
            complete = false;
        }
    }
    if complete { store.confirm_complete() } else { home.note_damage() }
}

fn report_lost(table: &Table, offsets: Range<Offset>) {
    let (subject, first, last) = (&table.subject, offsets.start, offsets.end.max(1) - 1);
    tracing::error!("table {subject}: offsets {first} to {last} are damaged or missing");
}
