//! Starts and stops the tables that follow others. Each has a thread, with the blocking client.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tabletide_client::{Client, Options, interrupt};
use tabletide_cluster::following;
use tabletide_engine::{Right, Route, Session, Upstream, UpstreamState};
use tabletide_model::{
    Code, Error, Result, Subject, SubscribeTable, UpstreamName, ensure, error, random_id,
};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::access::Standing;
use crate::server::Shared;
use crate::unix::InProcess;
use crate::{Login, Remote, push};

/// With the id of its upstream.
type Thread = (u64, JoinHandle<()>);

pub(crate) struct Upstreams {
    remotes: Vec<Remote>,
    /// `None` once the server is stopping.
    threads: Mutex<Option<Vec<Thread>>>,
}

impl Upstreams {
    pub(crate) fn new(remotes: Vec<Remote>) -> Self {
        Self { remotes, threads: Mutex::new(Some(Vec::new())) }
    }

    /// Waits until no thread holds on to the engine.
    pub(crate) fn stop(&self) {
        let threads = self.threads.lock().take();
        threads.into_iter().flatten().for_each(|(_, thread)| drop(thread.join()));
    }

    fn remote(&self, name: &str) -> Option<&Remote> {
        self.remotes.iter().find(|remote| remote.name.eq_ignore_ascii_case(name))
    }
}

/// Dials an upstream's server and this one.
#[derive(Clone)]
struct Ends {
    here: (Handle, Weak<Shared>, Standing),
    project: String,
    /// Unless it is this one.
    there: Option<(String, Login)>,
    /// Whether the operator named that, and so trusts it to name the other nodes of its cluster.
    is_named: bool,
}

impl Ends {
    /// A name that the operator gave may have come to stand for another address. Only such a
    /// name has credentials: they are not for an address that a caller chose.
    fn new(
        shared: &Arc<Shared>,
        project: &str,
        name: &UpstreamName,
        route: Option<Route>,
        user: Option<String>,
    ) -> Self {
        let named = shared
            .upstreams
            .remote(&name.server)
            .map(|remote| (remote.address.to_string(), remote.login.clone()));
        let is_named = named.is_some();
        let there = named.or(route.map(|route| (route.address.to_string(), Login::default())));
        let standing = user.map_or(Standing::Owner, Standing::Agent);
        Self {
            here: (Handle::current(), Arc::downgrade(shared), standing),
            project: project.into(),
            there,
            is_named,
        }
    }

    /// Tells the upstream's server, if it can be reached, that an action is no longer in use.
    fn release(&self, name: &UpstreamName, remove_offset: bool) {
        let Some(action) = name.action.as_deref() else { return };
        let told = self.connect().and_then(|(source, _)| {
            source.unsubscribe(name.subject.as_str(), Some(action), remove_offset)
        });
        let matters =
            |e: &Error| ![Code::NoSuchSubscription, Code::NoSuchTable].contains(&e.code());
        if let Some(error) = told.err().filter(matters) {
            tracing::warn!(
                "{name} is followed no more, but its server still has the position: {error}"
            );
        }
    }

    fn connect(&self) -> Result<(Client, Client)> {
        let options =
            Options { project: self.project.clone(), failover: false, ..Options::default() };
        let (runtime, shared, standing) = self.here.clone();
        let here = Client::over(InProcess(runtime, shared, standing), options.clone())?;
        let there = self.there.clone().map(|(address, Login { credentials, tls })| {
            Client::connect_with(
                &address,
                Options { credentials, tls, failover: self.is_named, ..options },
            )
        });
        Ok((there.unwrap_or_else(|| Ok(here.clone()))?, here))
    }
}

/// One server has one spelling.
fn settle(shared: &Shared, mut name: UpstreamName) -> UpstreamName {
    name.server = name.server.trim().to_ascii_lowercase();
    if name.server.eq_ignore_ascii_case(&shared.alias)
        && shared.upstreams.remote(&name.server).is_none()
    {
        name.server.clear();
    }
    name
}

async fn route(shared: &Shared, server: &str, caller: IpAddr) -> Result<Option<Route>> {
    if server.is_empty() || shared.upstreams.remote(server).is_some() {
        return Ok(None);
    }
    let unknown =
        |_| error!(Invalid, "{server:?} is not HOST:PORT, nor a name given with serve --remote");
    push::resolve(&server.parse().map_err(unknown)?, caller, &shared.allow_push).await.map(Some)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.map_err(|_| error!(Unavailable, "the server is stopping"))?
}

/// Returns the topic.
pub(crate) async fn subscribe(
    shared: &Arc<Shared>,
    session: &Session,
    caller: IpAddr,
    request: SubscribeTable,
) -> Result<String> {
    let request = SubscribeTable { upstream: settle(shared, request.upstream), ..request };
    let SubscribeTable { upstream: name, into, filter, raft_group, .. } = request.clone();
    session.check_following(&name.subject, &into)?;
    session.check_leads(&into, raft_group).await?;
    let user = session.user().map(|user| user.name().to_owned());
    let before = session.upstream(&name);
    before.iter().try_for_each(Upstream::check_inactive)?;
    let (kept, route) =
        (before.as_ref().map(Upstream::position), route(shared, &name.server, caller).await?);
    let ends = Ends::new(shared, session.project(), &name, route, user.clone());
    // Only its own server knows what a view is made from, and that checks the remote's login.
    let may_follow_views =
        name.server.is_empty() || session.may(Right::Subscribe, &Subject::everything());
    let prepare = move || {
        let ((source, here), name) = (ends.connect()?, &request.upstream);
        ensure!(
            may_follow_views || source.table(name.subject.as_str())?.view.is_none(),
            Denied,
            "{name} is a view, which only a user who may read the whole project can follow"
        );
        following::prepare(&source, &here, &request, kept)
    };
    let (start, topic) = blocking(prepare).await.map_err(|error| match error.code() {
        // The caller would take that code to be about its own connection.
        Code::Unavailable | Code::NotLeader => error!(Io, "{}", error.message()),
        Code::Unauthenticated => {
            error!(Denied, "{name}: {}, under [remote.NAME] in the configuration", error.message())
        }
        _ => error,
    })?;
    let (id, is_highly_available) = (random_id(), raft_group.is_some());
    let state =
        UpstreamState { name, route, filter, start, id, active: true, user, is_highly_available };
    start_thread(shared, session.subscribe_table(&into, state).await?)?;
    Ok(topic)
}

/// Once it has returned, no more rows are added.
pub(crate) async fn unsubscribe(
    shared: &Arc<Shared>,
    session: &Session,
    name: UpstreamName,
    remove_offset: bool,
    raft_group: Option<u32>,
) -> Result<()> {
    let upstream =
        session.unsubscribe_table(settle(shared, name), remove_offset, raft_group).await?;
    let remove_offset = remove_offset && !upstream.outlasts(raft_group);
    let UpstreamState { name, route, id, .. } = upstream.state().clone();
    let thread = shared
        .upstreams
        .threads
        .lock()
        .iter_mut()
        .find_map(|all| all.extract_if(.., |t| t.0 == id).next());
    let ends = Ends::new(shared, session.project(), &name, route, None);
    blocking(move || {
        thread.map(|(_, thread)| thread.join());
        ends.release(&name, remove_offset);
        Ok(())
    })
    .await
}

/// Takes up an upstream from before the start or from another leader, unless its server may no longer be dialled.
pub(crate) fn resume(upstream: Upstream, shared: &Arc<Shared>) {
    let UpstreamState { name: UpstreamName { server, .. }, route, .. } = upstream.state();
    let allowed = match route {
        Some(route) => {
            server.parse().and_then(|server| push::check(&server, *route, &shared.allow_push))
        }
        None if server.is_empty() || shared.upstreams.remote(server).is_some() => Ok(()),
        None => Err(error!(Invalid, "start the server with --remote {server}=HOST:PORT")),
    };
    if let Err(error) = allowed.and_then(|()| start_thread(shared, upstream.clone())) {
        upstream.set_trouble(Some(error.message().into()));
    }
}

fn start_thread(shared: &Arc<Shared>, upstream: Upstream) -> Result<()> {
    let UpstreamState { name, route, id, user, .. } = upstream.state().clone();
    let (ends, server) =
        (Ends::new(shared, upstream.project(), &name, route, user), shared.clone());
    let work = move || {
        let is_stopping = || server.upstreams.threads.lock().is_none();
        let goes_on = || upstream.is_active() && !is_stopping();
        interrupt::interruptible(&|| !goes_on(), || {
            following::run(&upstream, || ends.connect(), goes_on)
        });
        if upstream.is_dropped() {
            ends.release(&name, true);
        }
    };
    if let Some(threads) = &mut *shared.upstreams.threads.lock() {
        threads.retain(|(_, thread)| !thread.is_finished());
        let thread = std::thread::Builder::new().name("upstream".into()).spawn(work);
        threads.push((id, thread.map_err(|e| error!(Io, "cannot start a thread: {e}"))?));
    }
    Ok(())
}
