//! How to run a server.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tabletide_access::{Tls, Users, UsersFile};
use tabletide_cluster::NodeOptions;
use tabletide_log::Folder;
use tabletide_model::{Credentials, Endpoint, Result};

use crate::{Access, Allowed, QueryLimits};

/// How a server gets in to another.
#[derive(Clone, Debug, Default)]
pub struct Login {
    /// Who it is there.
    pub credentials: Option<Credentials>,
    /// How the connection is protected.
    pub tls: Tls,
}

/// A server whose tables may be followed.
#[derive(Clone, Debug)]
pub struct Remote {
    /// What callers name it by.
    pub name: String,
    /// Where it listens.
    pub address: Endpoint,
    /// How to get in.
    pub login: Login,
}

/// How to run a server. By default it has no folder, so all its tables are in memory.
#[derive(Clone)]
pub struct Config {
    /// Its disk, clock and limits.
    pub engine: tabletide_engine::Config,
    /// What queries may use.
    pub query: QueryLimits,
    /// Its name in topics.
    pub alias: String,
    /// Who may connect, and how.
    pub access: Access,
    /// How it gets in to its peers, where it must be an admin.
    pub peer: Login,
    /// Names that HTTP requests may give as their `Host`, besides the usual ones.
    pub hosts: Vec<String>,
    /// Other sites whose pages may use the server, such as `https://desk.example.com`.
    pub origins: Vec<String>,
    /// Where it may push to and follow from, besides the caller's own address.
    pub allow_push: Vec<Allowed>,
    /// Its place in a cluster, which needs a folder and a port.
    pub node: Option<NodeOptions>,
    /// Servers to link to. One is enough: it names the others.
    pub links: Vec<Endpoint>,
    /// Where other servers are to dial this one, if not at the first port that it serves.
    pub advertise: Option<Endpoint>,
    /// Servers whose tables may be followed.
    pub remotes: Vec<Remote>,
    /// Connections at once. Each subscription and each writer has one.
    pub max_connections: usize,
    /// How long a subscriber may send no heartbeat before it is taken for gone.
    pub silence_timeout: Duration,
    /// Threads that serve connections. By default half the cores, which leaves the rest to the
    /// committer, to reads of the log, and to the system's own work for the sockets.
    pub threads: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            engine: tabletide_engine::Config::default(),
            query: QueryLimits::default(),
            alias: "node1".into(),
            access: Access::default(),
            peer: Login::default(),
            hosts: Vec::new(),
            origins: Vec::new(),
            allow_push: Vec::new(),
            node: None,
            links: Vec::new(),
            advertise: None,
            remotes: Vec::new(),
            max_connections: 16_384,
            silence_timeout: Duration::from_secs(15),
            threads: std::thread::available_parallelism()
                .map_or(1, |cores| (cores.get() / 2).max(1)),
        }
    }
}

impl Config {
    /// With a data folder, which is made if it is missing, and locked against other servers. If it
    /// has a users file, those are the users.
    pub fn at(folder: impl AsRef<Path>) -> Result<Self> {
        let mut config = Self::default();
        config.engine.disk = Some(Arc::new(Folder::lock(folder.as_ref())?));
        let users = Some(folder.as_ref().join(UsersFile::NAME)).filter(|file| file.exists());
        config.access.users = users.as_deref().map(Users::open).transpose()?;
        Ok(config)
    }
}
