//! Who may come in, and over what. Every door gets its sessions here.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tabletide_access::rustls::ServerConfig;
use tabletide_access::{Proof, User, Users};
use tabletide_engine::Session;
use tabletide_model::{Result, ensure, error};

use crate::server::Shared;

/// How often the users file is looked at.
const REFRESH: Duration = Duration::from_millis(250);

/// Who may connect, and how. By default anyone may, and so only on loopback.
#[derive(Clone, Default)]
pub struct Access {
    /// With users, every caller but the embedding program must log in.
    pub users: Option<Arc<Users>>,
    /// The server's certificate and key, from [`server_config`](crate::server_config).
    pub tls: Option<Arc<ServerConfig>>,
    /// Who may do without TLS.
    pub plain: Plain,
}

/// Where a connection without TLS may come from, or a push go to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Plain {
    /// Nowhere, though pushes may still go to loopback.
    Nowhere,
    /// This host.
    #[default]
    Loopback,
    /// Anywhere, so that passwords and rows cross the network as they are.
    Anywhere,
}

impl Access {
    /// Fails unless it is safe to listen at `address`.
    pub(crate) fn check_listening(&self, address: SocketAddr) -> Result<()> {
        let (is_local, has_tls) = (address.ip().is_loopback(), self.tls.is_some());
        ensure!(
            is_local || self.users.is_some(),
            Denied,
            "{address} is not a loopback address, and there are no users to check others against; \
             add one with `tabletide user add NAME`, or listen on 127.0.0.1"
        );
        ensure!(
            has_tls || self.allows_plain(address.ip()),
            Denied,
            "listening on {address} needs TLS; give --tls-cert and --tls-key, or --no-tls to let \
             passwords and rows cross the network as they are"
        );
        Ok(())
    }

    fn allows_plain(&self, ip: IpAddr) -> bool {
        self.plain == Plain::Anywhere || (self.plain == Plain::Loopback && ip.is_loopback())
    }
}

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Caller {
    /// How `status` names it.
    pub(crate) name: String,
    pub(crate) ip: IpAddr,
    /// The address at which it reached the server.
    pub(crate) dialled: String,
    /// Whether the connection has TLS.
    pub(crate) tls: bool,
    pub(crate) standing: Standing,
}

/// What a caller is before it logs in.
#[derive(Clone)]
pub(crate) enum Standing {
    Stranger,
    /// The server itself, or the program that embeds it.
    Owner,
    /// The server, at work that this user began.
    Agent(String),
}

impl Caller {
    pub(crate) fn embedded(standing: Standing) -> Self {
        let (name, dialled) = ("embedded".into(), "localhost:0".into());
        Self { name, ip: Ipv4Addr::LOCALHOST.into(), dialled, tls: false, standing }
    }
}

impl Shared {
    /// Whether callers must log in.
    pub(crate) fn has_users(&self) -> bool {
        self.access.users.is_some()
    }

    /// A session with the rights of whoever `proof` shows the caller to be. If there are no users,
    /// any proof or none will do.
    ///
    /// It fails with `Unauthenticated` if the proof is missing or wrong, with `Limit` after too many
    /// wrong ones, and with `Denied` if the connection should have had TLS.
    pub(crate) async fn session(
        &self,
        project: &str,
        caller: &Caller,
        door: &'static str,
        proof: Option<&Proof>,
    ) -> Result<Session> {
        let user = self.log_in(caller, proof).await?;
        self.engine.session_of(user, project, &caller.name, door)
    }

    /// `None` for a caller who may do everything.
    pub(crate) async fn log_in(
        &self,
        caller: &Caller,
        proof: Option<&Proof>,
    ) -> Result<Option<User>> {
        let is_inside = !matches!(caller.standing, Standing::Stranger);
        ensure!(
            is_inside || caller.tls || self.access.allows_plain(caller.ip),
            Denied,
            "this server takes only TLS from {}; connect with TLS",
            caller.ip
        );
        let Some(users) = &self.access.users else { return Ok(None) };
        match (proof, &caller.standing) {
            (Some(proof), _) => users.login(proof, caller.ip).await.map(Some),
            (None, Standing::Owner) => Ok(None),
            (None, Standing::Agent(name)) => users
                .named(name)
                .map(Some)
                .ok_or_else(|| error!(Denied, "user {name} has been removed")),
            (None, Standing::Stranger) => {
                Err(error!(Unauthenticated, "this server has users; give a name and a password"))
            }
        }
    }
}

/// Keeps the users in step with their file, and ends what they may do no more.
pub(crate) async fn watch_users(shared: Arc<Shared>, users: Arc<Users>) {
    let mut changes = users.changes();
    changes.mark_changed();
    let review = async {
        while changes.changed().await.is_ok() {
            shared.engine.review_rights().await;
        }
    };
    let refresh = async {
        loop {
            tokio::time::sleep(REFRESH).await;
            let users = users.clone();
            let _ = tokio::task::spawn_blocking(move || users.refresh()).await;
        }
    };
    tokio::select! {
        () = review => {}
        () = refresh => {}
    }
}
