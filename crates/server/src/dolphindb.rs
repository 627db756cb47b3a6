//! Connects the DolphinDB door to the server.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{Sink, Stream};
use tabletide_dolphindb::{Host, Site, Socket, Stage, refuse};
use tabletide_engine::{Proof, Session};
use tabletide_model::{Credentials, Endpoint, Result, SubscribeTable, UpstreamName};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::access::Caller;
use crate::server::Shared;
use crate::{drain, push, upstreams};

struct Visit {
    shared: Arc<Shared>,
    caller: Caller,
}

impl Visit {
    fn stage(&self, stage: Stage) -> &Arc<drain::Stage> {
        match stage {
            Stage::Requests => &self.shared.drain.requests,
            Stage::Deliveries => &self.shared.drain.deliveries,
        }
    }
}

#[async_trait]
impl Host for Visit {
    async fn session(&self, project: &str, login: Option<Credentials>) -> Result<Session> {
        let proof = login.map(Proof::Password);
        self.shared.session(project, &self.caller, "dolphindb", proof.as_ref()).await
    }

    async fn resolve(&self, receiver: &Endpoint) -> Result<SocketAddr> {
        push::route(&self.shared, receiver, self.caller.ip).await.map(|route| route.address)
    }

    async fn subscribe_table(&self, session: &Session, request: SubscribeTable) -> Result<String> {
        upstreams::subscribe(&self.shared, session, self.caller.ip, request).await
    }

    async fn unsubscribe_table(
        &self,
        session: &Session,
        name: UpstreamName,
        remove_offset: bool,
        raft_group: Option<u32>,
    ) -> Result<()> {
        upstreams::unsubscribe(&self.shared, session, name, remove_offset, raft_group).await
    }

    fn hold(&self, stage: Stage) -> Box<dyn Send> {
        Box::new(self.stage(stage).hold())
    }

    async fn begun(&self, stage: Stage) {
        self.stage(stage).begun().await;
    }
}

pub(crate) async fn serve(
    shared: Arc<Shared>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    caller: Caller,
) {
    admit(shared, Socket::stream(stream), caller).await;
}

/// Each item of `socket` is one binary message. `filter` is the decoded value of `filter` in the
/// URL's query, where the JavaScript SDK puts the condition of a subscription.
pub(crate) async fn serve_websocket(
    shared: Arc<Shared>,
    socket: impl Stream<Item = Bytes> + Sink<Bytes> + Unpin + Send + 'static,
    caller: Caller,
    filter: Option<String>,
) {
    Box::pin(admit(shared, Socket::messages(socket, filter), caller)).await;
}

async fn admit(shared: Arc<Shared>, socket: Socket, caller: Caller) {
    let Ok(_place) = shared.connections.try_acquire() else {
        return refuse(socket, Shared::full()).await;
    };
    let (Ok(address), Ok(peer)) = (caller.dialled.parse(), caller.name.parse::<Endpoint>()) else {
        unreachable!("the ends of a TCP connection are addresses");
    };
    let (alias, patience) = (shared.alias.clone(), shared.silence_timeout);
    let site = Site { address, alias, caller: SocketAddr::new(caller.ip, peer.port), patience };
    let host = Arc::new(Visit { shared: shared.clone(), caller });
    tabletide_dolphindb::serve(socket, host, site).await;
}
