//! Starts and stops a server, and takes its connections.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tabletide_client::{Client, Options};
use tabletide_cluster::{Dialer, Mesh, Node};
use tabletide_engine::{Duties, Engine};
use tabletide_model::{Error, Result, check_name, error};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::access::{self, Caller, Standing};
use crate::drain::Drain;
use crate::greet::greet;
use crate::link::tune;
use crate::unix::{self, InProcess};
use crate::upstreams::{self, Upstreams};
use crate::{Access, Allowed, Config, Login, push};

/// How long serving waits for the first attempt at each link.
const LINKING: Duration = Duration::from_secs(2);

/// What all connections share.
pub(crate) struct Shared {
    pub(crate) engine: Engine,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) node: Option<Arc<Node>>,
    pub(crate) alias: String,
    pub(crate) access: Access,
    /// Names that HTTP requests may give as their `Host`, and other sites that may make them.
    pub(crate) hosts: Vec<String>,
    pub(crate) origins: Vec<String>,
    pub(crate) drain: Drain,
    pub(crate) allow_push: Vec<Allowed>,
    pub(crate) silence_timeout: Duration,
    pub(crate) connections: Semaphore,
    pub(crate) upstreams: Upstreams,
}

impl Shared {
    /// Why a connection has no place.
    pub(crate) fn full() -> Error {
        error!(Limit, "the server has as many connections as it allows")
    }
}

/// A running server. Dropping it closes its connections, commits what it had taken, and stops it.
pub struct Server {
    runtime: Option<Runtime>,
    shared: Arc<Shared>,
}

/// A port that is held, and not yet served.
pub struct Listener(std::net::TcpListener, SocketAddr);

impl Listener {
    /// Takes `HOST:PORT`, which must be on loopback. Port 0 picks a free one.
    pub fn bind(address: &str) -> Result<Self> {
        Self::bind_for(address, &Access::default())
    }

    /// Where it is.
    pub fn address(&self) -> SocketAddr {
        self.1
    }

    /// As [`bind`](Self::bind), but any address will do that `access` makes safe.
    pub fn bind_for(address: &str, access: &Access) -> Result<Self> {
        let found = address.to_socket_addrs();
        let found = found.map_err(|e| error!(Invalid, "{address:?} is not HOST:PORT: {e}"))?;
        let mut found: Vec<_> = found.collect();
        found.iter().try_for_each(|&address| access.check_listening(address))?;
        found.sort_by_key(SocketAddr::is_ipv6);
        let bound = std::net::TcpListener::bind(&found[..]).and_then(|listener| {
            SockRef::from(&listener).listen(4096)?;
            listener.set_nonblocking(true)?;
            listener.local_addr().map(|address| Self(listener, address))
        });
        bound.map_err(|e| error!(Io, "cannot listen on {address}: {e}"))
    }
}

impl Server {
    /// Recovers the tables, and takes up the pushes that were running.
    pub fn open(mut config: Config) -> Result<Self> {
        config.engine.sql = Some(Arc::new(tabletide_query::Queries::new(config.query)));
        config.engine.planner = Some(Arc::new(tabletide_graph::Views::default()));
        check_name("alias", &config.alias, "-.")?;
        config.engine.users.clone_from(&config.access.users);
        let (alias, silence) = (config.alias.clone(), config.silence_timeout);
        let (has_users, Login { credentials, tls }) = (config.access.users.is_some(), config.peer);
        let dialer = Arc::new(Dialer::new(has_users, credentials, tls, silence)?);
        let engine = Engine::open(config.engine)?;
        let node = config.node.map(|options| Node::new(engine.replicas(), dialer.clone(), options));
        let (node, duties) = (node.transpose()?, engine.duties());
        let links = tabletide_cluster::Options {
            alias,
            links: config.links,
            advertise: config.advertise,
            silence,
            dialer,
        };
        let shared = Arc::new(Shared {
            mesh: Mesh::new(engine.peers(), links)?,
            engine,
            node,
            alias: config.alias,
            access: config.access,
            hosts: config.hosts,
            origins: config.origins,
            drain: Drain::default(),
            allow_push: config.allow_push,
            silence_timeout: config.silence_timeout,
            connections: Semaphore::new(config.max_connections),
            upstreams: Upstreams::new(config.remotes),
        });
        let runtime = Builder::new_multi_thread()
            .worker_threads(config.threads.max(1))
            .max_blocking_threads(4 * config.threads.max(2))
            .thread_name("server")
            .enable_all()
            .build()
            .map_err(|e| error!(Io, "cannot start the server's threads: {e}"))?;
        let entered = runtime.enter();
        tokio::spawn(take_up(shared.clone(), duties));
        shared.mesh.start();
        shared.node.iter().try_for_each(Node::start)?;
        tokio::spawn(tell_time(shared.clone()));
        shared
            .access
            .users
            .clone()
            .map(|users| tokio::spawn(access::watch_users(shared.clone(), users)));
        drop(entered);
        Ok(Self { runtime: Some(runtime), shared })
    }

    fn handle(&self) -> &Handle {
        self.runtime.as_ref().expect("it is only taken to be dropped").handle()
    }

    /// Serves `HOST:PORT`, and returns the address that it got. Beyond loopback that needs users,
    /// and TLS unless it is turned off.
    pub fn listen(&self, address: &str) -> Result<SocketAddr> {
        self.serve(Listener::bind_for(address, &self.shared.access)?)
    }

    /// Serves a port that is already held. It returns once each link is up, has failed, or is slow.
    pub fn serve(&self, Listener(listener, address): Listener) -> Result<SocketAddr> {
        self.shared.access.check_listening(address)?;
        let _entered = self.handle().enter();
        let listener = TcpListener::from_std(listener).map_err(|e| error!(Io, "{address}: {e}"))?;
        self.handle().spawn(serve_port(self.shared.clone(), listener, address));
        self.shared.mesh.listens_at(address);
        let (mesh, (settled, wait)) = (self.shared.mesh.clone(), std::sync::mpsc::channel());
        self.handle().spawn(async move {
            mesh.settled().await;
            settled.send(())
        });
        let _ = wait.recv_timeout(LINKING);
        Ok(address)
    }

    /// Also serves the native protocol at a socket file, which clients name as `unix:PATH`.
    pub fn listen_unix(&self, path: &Path) -> Result<()> {
        let _entered = self.handle().enter();
        unix::listen(self.shared.clone(), path)
    }

    /// A client in this process, which needs no port. Without credentials it has every right.
    pub fn client(&self, options: Options) -> Result<Client> {
        let shared = Arc::downgrade(&self.shared);
        Client::over(InProcess(self.handle().clone(), shared, Standing::Owner), options)
    }

    /// Passes on the lead of any Raft groups.
    /// Then takes no more connections or requests, answers those that it has, and sends subscribers what
    /// they have yet to get. Returns whether that took less than `patience`. Drop it afterwards.
    pub fn drain(&self, patience: Duration) -> bool {
        let (shared, (done, wait)) = (self.shared.clone(), std::sync::mpsc::channel());
        self.handle().spawn(async move {
            if let Some(node) = &shared.node {
                node.hand_over().await;
            }
            done.send(shared.drain.run(patience).await)
        });
        wait.recv().unwrap_or(false)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.upstreams.stop();
        // A runtime cannot be dropped by a thread that is running another.
        let runtime = self.runtime.take();
        std::thread::scope(|scope| drop(scope.spawn(|| drop(runtime))));
    }
}

/// Runs the pushes and upstreams from before the start, and those of each group that it comes to lead.
async fn take_up(shared: Arc<Shared>, mut duties: UnboundedReceiver<Duties>) {
    while let Some(Duties { pushes, upstreams }) = duties.recv().await {
        shared.engine.review_rights().await;
        pushes.into_iter().for_each(|found| push::resume(found, &shared));
        upstreams.into_iter().for_each(|found| upstreams::resume(found, &shared));
    }
}

async fn tell_time(shared: Arc<Shared>) {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        seconds.tick().await;
        shared.engine.tell_time();
    }
}

/// The next connection, or `None` once the server is stopping.
pub(crate) async fn accept<T, F: Future<Output = io::Result<T>>>(
    shared: &Shared,
    next: impl Fn() -> F,
) -> Option<T> {
    loop {
        let accepted = tokio::select! {
            biased;
            () = shared.drain.requests.begun() => return None,
            accepted = next() => accepted,
        };
        match accepted {
            Ok(accepted) => return Some(accepted),
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        // Most likely there are no descriptors left, and trying at once would spin.
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn serve_port(shared: Arc<Shared>, listener: TcpListener, address: SocketAddr) {
    while let Some((stream, peer)) = accept(&shared, || listener.accept()).await {
        tune(&stream);
        let plainly = |at: SocketAddr| SocketAddr::new(at.ip().to_canonical(), at.port());
        let (peer, own) = (plainly(peer), plainly(stream.local_addr().unwrap_or(address)));
        let (name, ip, dialled) = (peer.to_string(), peer.ip(), own.to_string());
        let caller = Caller { name, ip, dialled, tls: false, standing: Standing::Stranger };
        tokio::spawn(greet(shared.clone(), stream.into(), caller));
    }
}
