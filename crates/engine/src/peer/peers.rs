//! The peers that a server has, and the projects that it shares with each.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tabletide_model::{LinkInfo, Result, Subject, TableInfo, Word, error};
use tokio::sync::mpsc;

use super::exchange::ENTRIES;
use super::outgoing::{self, Source};
use super::{Exchange, Incoming, Outgoing, fetch};
use crate::engine::Shared;
use crate::subscribe::{Follower, Interest};
use crate::{Engine, Session};

/// Projects that one link may have carried. It is then cut, which lets go of those not in use.
const PROJECTS: usize = 1 << 16;

/// The server at the other end of a link.
#[derive(Clone, Debug)]
pub struct Peer {
    /// A random number that it chose when it started.
    pub run: u64,
    /// What notices call it.
    pub alias: String,
    /// Where it listens.
    pub address: Option<SocketAddr>,
}

type Describe = Box<dyn Fn() -> Vec<LinkInfo> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Roster {
    links: Mutex<Vec<Arc<Linked>>>,
    describe: OnceLock<Describe>,
}

/// One link, for as long as it is up.
pub(super) struct Linked {
    pub(super) peer: Arc<Peer>,
    pub(super) shared: Arc<Shared>,
    /// `None` once it is down.
    projects: Mutex<Option<HashMap<Arc<str>, Joined>>>,
    sources: mpsc::UnboundedSender<Source>,
}

/// One project on one link.
#[derive(Clone)]
pub(super) struct Joined {
    pub(super) exchange: Arc<Exchange>,
    /// The peer as a subscriber.
    pub(super) interest: Arc<Interest>,
    pub(super) fetches: mpsc::Sender<Word>,
}

/// An engine, as whatever runs its links sees it.
#[derive(Clone)]
pub struct Peers(Arc<Shared>);

impl Engine {
    /// For whatever runs its links.
    pub fn peers(&self) -> Peers {
        Peers(self.shared.clone())
    }
}

impl Peers {
    /// Has `status` list the links that this gives.
    pub fn describe_with(&self, describe: impl Fn() -> Vec<LinkInfo> + Send + Sync + 'static) {
        let _ = self.0.roster.describe.set(Box::new(describe));
    }

    /// The two directions of a link that has just come up. It is down once the first is dropped.
    pub fn link(&self, peer: Peer) -> Result<(Incoming, Outgoing)> {
        let ((sources, new), shared) = (mpsc::unbounded_channel(), self.0.clone());
        let projects = Mutex::new(Some(HashMap::default()));
        let linked = Arc::new(Linked { peer: peer.into(), shared, projects, sources });
        // It is listed first, so that a pattern that is being added is seen one way or the other.
        self.0.roster.links.lock().push(linked.clone());
        let incoming = Incoming::new(linked.clone());
        for router in self.0.routers.in_use().iter().filter(|router| router.has_wants()) {
            linked.join(&router.project)?;
        }
        Ok((incoming, Outgoing::new(new)))
    }
}

impl Roster {
    pub(crate) fn describe(&self) -> Vec<LinkInfo> {
        self.describe.get().map_or(Vec::new(), |describe| describe())
    }

    /// Has the peers that mirror a table learn its columns, as [`spread`](Self::spread) does.
    pub(crate) async fn spread_columns(&self, project: &Arc<str>, table: &TableInfo) {
        let word = Word::Columns(table.identity, table.definition.schema.clone());
        let links = self.links.lock().clone();
        for joined in links.iter().filter_map(|linked| linked.join(project).ok()) {
            joined.exchange.say(word.clone());
        }
        self.spread(project).await;
    }

    /// Waits until each peer that is not overdue has acted on a project's routing so far.
    pub(crate) async fn spread(&self, project: &Arc<str>) {
        let links = self.links.lock().clone();
        let joined = links.iter().filter_map(|linked| linked.join(project).ok());
        let asks: Vec<_> = joined.map(|joined| (joined.exchange.ask(), joined.exchange)).collect();
        for (ask, exchange) in asks {
            exchange.wait(ask).await;
        }
    }
}

impl Linked {
    /// Brings a project onto the link, unless it is there.
    pub(super) fn join(&self, project: &Arc<str>) -> Result<Joined> {
        let mut projects = self.projects.lock();
        let projects = projects.as_mut().ok_or_else(|| error!(Closed, "the link is down"))?;
        if let Some(joined) = projects.get(project) {
            return Ok(joined.clone());
        }
        if projects.len() >= PROJECTS {
            let full = error!(Limit, "a link may carry {PROJECTS} projects");
            let _ = self.sources.send((project.clone(), stream::iter([Err(full.clone())]).boxed()));
            return Err(full);
        }
        let name = format!("link to {}", self.peer.alias);
        let session = Session::new(self.shared.clone(), None, project, &name, "link")?;
        let (interest, exchange) = (Interest::of_link(&session), Arc::new(Exchange::default()));
        for positions in session.router.mirrors(|mirrors| mirrors.adrift()).chunks(ENTRIES) {
            exchange.say(Word::Resume(positions.to_vec()));
        }
        session.router.join_link(&interest, &exchange);
        exchange.ask();
        let (fetches, served) = fetch::serve(session);
        let live = outgoing::pump(Follower::new(interest.clone()), exchange.clone());
        for source in [live, served] {
            let _ = self.sources.send((project.clone(), source));
        }
        Ok(projects
            .entry(project.clone())
            .or_insert(Joined { exchange, interest, fetches })
            .clone())
    }

    pub(super) fn exchanges(&self) -> Vec<Arc<Exchange>> {
        let projects = self.projects.lock();
        projects.iter().flatten().map(|(_, joined)| joined.exchange.clone()).collect()
    }

    pub(super) fn part(self: &Arc<Self>) {
        self.shared.roster.links.lock().retain(|other| !Arc::ptr_eq(other, self));
        let (projects, alias) = (self.projects.lock().take(), &self.peer.alias);
        let notice =
            error!(Gap, "the link to {alias} was lost, and with it any messages until it is back");
        for (_, Joined { exchange, interest, .. }) in projects.into_iter().flatten() {
            let router = &interest.session.router;
            router.mirrors(|mirrors| mirrors.cut_off(&exchange));
            exchange.close();
            router.leave(&interest, false);
            router.tell_of_break(&self.shared.catalog, &notice);
        }
    }
}

impl Session {
    /// Begins or ends one of the server's own subscriptions, in any project. Peers are asked for
    /// it in place of the patterns that it covers.
    pub async fn cover(&self, project: &str, pattern: &Subject, on: bool) -> Result<()> {
        self.check_admin()?;
        tabletide_model::check_name("project", project, "-.")?;
        let router = self.shared.routers.of(&project.into());
        router.cover(pattern, on)?;
        self.shared.roster.spread(&router.project).await;
        Ok(())
    }

    /// The server's own subscriptions, by project and subject.
    pub fn covers(&self) -> Result<Vec<(String, Subject)>> {
        self.check_admin()?;
        let mut all = Vec::new();
        for router in self.shared.routers.in_use() {
            all.extend(router.covers().into_iter().map(|own| (router.project.to_string(), own)));
        }
        all.sort_by_cached_key(|(project, own)| (project.clone(), own.as_str().to_lowercase()));
        Ok(all)
    }
}
