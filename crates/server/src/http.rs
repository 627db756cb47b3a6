//! Connects the HTTP door to the server.

use std::sync::Arc;

use futures::future::BoxFuture;
use tabletide_engine::{Proof, Session};
use tabletide_http::Options;
use tabletide_model::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::access::Caller;
use crate::server::Shared;

/// How long a connection that has no place is kept, so that it can be told so.
const UNPLACED: std::time::Duration = std::time::Duration::from_secs(2);

struct Visit {
    shared: Arc<Shared>,
    caller: Caller,
    has_place: bool,
}

impl tabletide_http::Server for Visit {
    fn session<'a>(
        &'a self,
        project: &'a str,
        proof: Option<Proof>,
    ) -> BoxFuture<'a, Result<Session>> {
        let Self { shared, caller, .. } = self;
        Box::pin(async move { shared.session(project, caller, "http", proof.as_ref()).await })
    }

    fn options(&self) -> Options<'_> {
        let Shared { alias, hosts, origins, silence_timeout, .. } = &*self.shared;
        Options { alias, hosts, origins, is_tls: self.caller.tls, silence: *silence_timeout }
    }

    fn check_place(&self) -> Result<()> {
        self.has_place.then_some(()).ok_or_else(Shared::full)
    }
}

pub(crate) async fn serve(
    shared: Arc<Shared>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    caller: Caller,
) {
    let (place, answering) = (shared.connections.try_acquire(), shared.drain.requests.hold());
    let has_place = place.is_ok();
    let visit = Visit { shared: shared.clone(), caller: caller.clone(), has_place };
    let served = tabletide_http::serve(stream, visit, shared.drain.requests.begun());
    if !has_place {
        return drop(timeout(UNPLACED, served).await);
    }
    if let Some(mut socket) = served.await {
        // That door takes a place of its own.
        drop((place, answering));
        let filter = socket.filter.take();
        crate::dolphindb::serve_websocket(shared.clone(), socket, caller, filter).await;
    }
}
