//! What the door needs of the server around it.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use tabletide_engine::Session;
use tabletide_model::{Credentials, Endpoint, Result, SubscribeTable, UpstreamName};

/// The two ends of a connection.
pub struct Site {
    /// Where the caller reached the server.
    pub address: Endpoint,
    /// The server's name.
    pub alias: String,
    /// Where the caller is.
    pub caller: SocketAddr,
    /// How long the caller has to log in, and a receiver to answer.
    pub patience: Duration,
}

/// A stage of the server's stop.
#[derive(Clone, Copy)]
pub enum Stage {
    /// What has been asked is answered.
    Requests,
    /// Subscribers are sent the rest.
    Deliveries,
}

/// The server, as one connection sees it.
#[async_trait]
pub trait Host: Send + Sync {
    /// Checks a login, or the lack of one.
    async fn session(&self, project: &str, login: Option<Credentials>) -> Result<Session>;

    /// The address of a receiver, if the caller may have it dialled.
    async fn resolve(&self, receiver: &Endpoint) -> Result<SocketAddr>;

    /// Has a table follow another, and returns the topic.
    async fn subscribe_table(&self, session: &Session, request: SubscribeTable) -> Result<String>;

    /// Keeps a stage of the server's stop from ending, until the result is dropped.
    fn hold(&self, stage: Stage) -> Box<dyn Send>;

    /// Waits until a stage of the server's stop has begun.
    async fn begun(&self, stage: Stage);

    /// Stops a table following another.
    async fn unsubscribe_table(
        &self,
        session: &Session,
        name: UpstreamName,
        remove_offset: bool,
        raft_group: Option<u32>,
    ) -> Result<()>;
}
