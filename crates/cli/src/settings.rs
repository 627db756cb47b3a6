//! A server's settings. Each is a flag of `serve`, and a key of its configuration file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Deserialize;
use tabletide_access::{Credentials, Secret, Text, Tls, TlsMode, UsersFile, parse_toml};
use tabletide_model::convert::parse_duration;
use tabletide_model::{Endpoint, Error, NodeId, error};
use tabletide_server::{
    Access, Allowed, Config, Login, NodeOptions, Plain, Remote, Users, server_config,
};

use crate::{DEFAULT_ADDRESS, logs, values};

const DEFAULT_DATA: &str = "tabletide-data";

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The folder for durable tables. It is made if it is missing [default: tabletide-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Port 0 picks a free one. Beyond loopback it needs users and TLS [default: 127.0.0.1:8848]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Text<Endpoint>>,
    /// Also listen at this socket file, which is faster for clients on this host: unix:FILE
    #[arg(long, value_name = "FILE")]
    pub(crate) socket: Option<PathBuf>,
    /// This server's name in topics [default: node1]
    #[arg(long)]
    alias: Option<String>,
    /// Run the commands in this file at start, as `shell --admin` would. A bad one stops the server
    #[arg(long, value_name = "FILE")]
    pub(crate) command: Option<PathBuf>,
    /// The users who may connect [default: users.toml in the data folder, if it is there]
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// The server's certificate, and any between that and the authority, in PEM form
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Do without TLS beyond loopback, so that passwords and rows cross the network as they are
    #[arg(long, conflicts_with = "tls_only")]
    no_tls: bool,
    /// Refuse connections without TLS even on loopback
    #[arg(long)]
    tls_only: bool,
    /// More names by which browsers may reach the server
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Other sites whose pages may use the server
    #[arg(long, value_name = "URL,…", value_delimiter = ',')]
    origins: Vec<String>,
    /// Allow pushes to this host and following its tables, besides the caller's own; it can be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_push: Vec<Text<Allowed>>,
    /// Name a server whose tables may be followed; it can be repeated
    #[arg(long = "remote", value_name = "NAME=HOST:PORT", value_parser = remote)]
    #[serde(skip)]
    addresses: Vec<(String, Endpoint)>,
    #[arg(skip)]
    remote: BTreeMap<String, Other>,
    #[arg(skip)]
    peer: Other,
    /// Link to this server, and to all that it is linked to; it can be repeated
    #[arg(long, value_name = "ADDR")]
    link: Vec<Text<Endpoint>>,
    /// This server's number in its cluster. Its alias is then nodeN
    #[arg(long, value_name = "N")]
    node: Option<NodeId>,
    /// The cluster's nodes, this one among them
    #[arg(long, value_name = "N=ADDR,…")]
    peers: Option<Text<Peers>>,
    /// Where other servers are to dial this one [default: where it listens]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<Text<Endpoint>>,
    /// Threads that serve connections [default: half the cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Connections at once. Each subscription and each writer has one [default: 16384]
    #[arg(long, value_name = "N")]
    max_connections: Option<u32>,
    /// Memory for the sorts, joins and groups of all running queries [default: 4GiB]
    #[arg(long, value_name = "N")]
    query_memory: Option<Text<Bytes>>,
    /// How long a query may compute [default: 5m]
    #[arg(long, value_name = "TIME")]
    query_timeout: Option<Text<Time>>,
    /// The size of the log's files [default: 64MiB]
    #[arg(long, value_name = "N")]
    segment_bytes: Option<Text<Bytes>>,
    /// How long a stop waits for requests and subscribers [default: 10s]
    #[arg(long, value_name = "TIME")]
    drain_timeout: Option<Text<Time>>,
    /// The form of the lines on standard error [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) log_format: Option<logs::Format>,
    /// The least that is worth a line [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub(crate) log_level: Option<logs::Level>,
}

#[derive(Clone)]
struct Bytes(u64);

impl FromStr for Bytes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        values::bytes(text)
            .map(Self)
            .map_err(|_| error!(Invalid, "{text:?} is not a size like 64MiB"))
    }
}

#[derive(Clone)]
struct Time(Duration);

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_duration(text).map(Self)
    }
}

#[derive(Clone)]
struct Peers(BTreeMap<NodeId, Endpoint>);

impl FromStr for Peers {
    type Err = tabletide_model::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut peers = BTreeMap::new();
        for peer in text.split(',') {
            let (node, address) = values::node(peer)?;
            let is_new = peers.insert(node, address).is_none();
            tabletide_model::ensure!(is_new, Invalid, "node {node} is named twice");
        }
        Ok(Self(peers))
    }
}

fn remote(text: &str) -> Result<(String, Endpoint)> {
    let (name, address) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("give NAME=HOST:PORT")?;
    Ok((name.into(), address.parse()?))
}

/// How to get in to another server. It has no flags, which anyone on the host could read.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Other {
    address: Option<Text<Endpoint>>,
    user: Option<String>,
    password: Option<Secret>,
    tls: Option<Text<TlsMode>>,
    tls_ca: Option<PathBuf>,
    tls_name: Option<String>,
}

impl Other {
    fn login(self, section: &str, usual: TlsMode) -> Result<Login> {
        let is_whole = self.user.is_some() == self.password.is_some();
        ensure!(is_whole, "[{section}] needs both a user and a password, or neither");
        let credentials =
            self.user.zip(self.password).map(|(user, own)| Credentials::new(user, own));
        let mode = self.tls.map_or(usual, |mode| mode.0);
        Ok(Login { credentials, tls: Tls { mode, ca: self.tls_ca, server_name: self.tls_name } })
    }
}

fn either<T>(flags: Vec<T>, file: Vec<T>) -> Vec<T> {
    if flags.is_empty() { file } else { flags }
}

impl Settings {
    /// Only those that say where the users are.
    pub(crate) fn of_users(data: Option<PathBuf>, users: Option<PathBuf>) -> Self {
        Self { data, users, ..Self::default() }
    }

    /// A path in the file starts from the file's own folder.
    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        let mut file: Self = parse_toml(path, &text)?;
        let Self { data, socket, command, users, tls_cert, tls_key, peer, remote, .. } = &mut file;
        let authorities = remote.values_mut().chain([peer]).map(|other| &mut other.tls_ca);
        for own in authorities.chain([data, socket, command, users, tls_cert, tls_key]).flatten() {
            *own = path.with_file_name("").join(&own);
        }
        Ok(file)
    }

    /// Takes from the file, if there is one, whatever the flags do not say.
    pub(crate) fn over(self, file: Option<&Path>) -> Result<Self> {
        let Some(file) = file.map(Self::read).transpose()? else { return Ok(self) };
        Ok(Self {
            data: self.data.or(file.data),
            listen: self.listen.or(file.listen),
            socket: self.socket.or(file.socket),
            alias: self.alias.or(file.alias),
            command: self.command.or(file.command),
            users: self.users.or(file.users),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            no_tls: self.no_tls || (file.no_tls && !self.tls_only),
            tls_only: self.tls_only || (file.tls_only && !self.no_tls),
            hosts: either(self.hosts, file.hosts),
            origins: either(self.origins, file.origins),
            allow_push: either(self.allow_push, file.allow_push),
            addresses: self.addresses,
            remote: file.remote,
            peer: file.peer,
            link: either(self.link, file.link),
            node: self.node.or(file.node),
            peers: self.peers.or(file.peers),
            advertise: self.advertise.or(file.advertise),
            threads: self.threads.or(file.threads),
            max_connections: self.max_connections.or(file.max_connections),
            query_memory: self.query_memory.or(file.query_memory),
            query_timeout: self.query_timeout.or(file.query_timeout),
            segment_bytes: self.segment_bytes.or(file.segment_bytes),
            drain_timeout: self.drain_timeout.or(file.drain_timeout),
            log_format: self.log_format.or(file.log_format),
            log_level: self.log_level.or(file.log_level),
        })
    }

    /// A node listens at its own address among the peers, unless it is told another.
    pub(crate) fn listen(&self) -> String {
        let own = self.peers.as_ref().and_then(|peers| peers.0.0.get(&self.node?));
        let address = self.listen.as_ref().map(|given| &given.0).or(own);
        address.map_or(DEFAULT_ADDRESS.into(), ToString::to_string)
    }

    pub(crate) fn data(&self) -> &Path {
        self.data.as_deref().unwrap_or(DEFAULT_DATA.as_ref())
    }

    pub(crate) fn users_file(&self) -> PathBuf {
        self.users.clone().unwrap_or_else(|| self.data().join(UsersFile::NAME))
    }

    pub(crate) fn drain_timeout(&self) -> Duration {
        self.drain_timeout.as_ref().map_or(Duration::from_secs(10), |time| time.0.0)
    }

    /// Reads the users and the certificate, and makes nothing.
    pub(crate) fn access(&self) -> Result<Access> {
        let file = self.users_file();
        // A file that cannot even be looked for must not pass for no file.
        let has_users = self.users.is_some() || file.try_exists().unwrap_or(self.data().is_dir());
        let tls = match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Some(server_config(certificate, key)?),
            (None, None) => None,
            _ => bail!("give both --tls-cert and --tls-key"),
        };
        let plain = match (self.no_tls, self.tls_only) {
            (true, true) => bail!("no_tls and tls_only cannot both be set"),
            (true, false) => Plain::Anywhere,
            (false, true) => Plain::Nowhere,
            (false, false) => Plain::Loopback,
        };
        Ok(Access { users: has_users.then(|| Users::open(&file)).transpose()?, tls, plain })
    }

    /// It locks the data folder.
    pub(crate) fn config(mut self, access: Access) -> Result<Config> {
        let remotes = self.remotes()?;
        let usual = match access.plain {
            Plain::Anywhere if access.tls.is_none() => TlsMode::Off,
            Plain::Nowhere => TlsMode::On,
            _ => TlsMode::Auto,
        };
        ensure!(self.peer.address.is_none(), "[peer] has no address; name servers with link");
        let peer = std::mem::take(&mut self.peer).login("peer", usual)?;
        ensure!(self.node.is_some() == self.peers.is_some(), "give both --node and --peers");
        let node = self
            .node
            .zip(self.peers.take())
            .map(|(node, all)| NodeOptions { node, peers: all.0.0 });
        let mut config = Config { access, peer, remotes, node, ..Config::at(self.data())? };
        let numbered = self.node.map(|node| format!("node{node}"));
        config.alias = self.alias.or(numbered).unwrap_or(config.alias);
        (config.hosts, config.origins) = (self.hosts, self.origins);
        config.allow_push = self.allow_push.into_iter().map(|allowed| allowed.0).collect();
        config.links = self.link.into_iter().map(|link| link.0).collect();
        config.advertise = self.advertise.map(|address| address.0);
        config.threads = self.threads.unwrap_or(config.threads);
        config.max_connections =
            self.max_connections.map_or(config.max_connections, |n| n as usize);
        let (log, query) = (&mut config.engine.log, &mut config.query);
        log.segment_bytes = self.segment_bytes.map_or(log.segment_bytes, |n| n.0.0.max(4096));
        query.memory_bytes = self.query_memory.map_or(query.memory_bytes, |n| n.0.0 as usize);
        query.timeout = self.query_timeout.map_or(query.timeout, |time| time.0.0);
        Ok(config)
    }

    /// A flag gives a name its address, and leaves it the rest of what the file says.
    fn remotes(&mut self) -> Result<Vec<Remote>> {
        for (name, address) in self.addresses.drain(..) {
            self.remote.entry(name).or_default().address = Some(Text(address));
        }
        let remote = |(name, mut other): (String, Other)| {
            let section = format!("remote.{name}");
            let address =
                other.address.take().with_context(|| format!("[{section}] needs an address"));
            Ok(Remote { name, address: address?.0, login: other.login(&section, TlsMode::Auto)? })
        };
        std::mem::take(&mut self.remote).into_iter().map(remote).collect()
    }
}
