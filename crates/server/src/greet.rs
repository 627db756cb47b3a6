//! Chooses a connection's door by its first bytes, which are left for the door to read. If they
//! begin TLS, it looks again after the handshake.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tabletide_cluster::Socket;
use tokio::time::timeout;

use crate::door::{self, Caller};
use crate::server::Shared;

/// How long a connection that has no place is kept, so that it can be told so.
const UNPLACED: Duration = Duration::from_secs(2);
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 22;

enum Door {
    Native,
    /// HTTP/2, which begins with `PRI`.
    Flight,
    /// A request begins with `API`.
    DolphinDb,
    Http,
}

impl Door {
    /// The native door also tells strangers what the port is.
    async fn of(socket: &mut Socket) -> Option<Self> {
        if !socket.peek(1).await.ok()?[0].is_ascii_uppercase() {
            return Some(Self::Native);
        }
        Some(match socket.peek(2).await.ok()? {
            b"PR" => Self::Flight,
            b"AP" => Self::DolphinDb,
            b"GE" | b"PO" | b"PU" | b"PA" | b"HE" | b"OP" | b"DE" => Self::Http,
            _ => Self::Native,
        })
    }
}

pub(crate) async fn greet(shared: Arc<Shared>, socket: Socket, mut caller: Caller) {
    // Boxed, so that a connection takes only its own door's memory.
    let Some((door, socket)) = Box::pin(choose(&shared, socket, &mut caller)).await else { return };
    match door {
        Door::Native => door::serve(shared, socket, caller).await,
        Door::Flight => Box::pin(flight(&shared, socket, caller)).await,
        Door::DolphinDb => Box::pin(crate::dolphindb::serve(shared, socket, caller)).await,
        Door::Http => Box::pin(crate::http::serve(shared, socket, caller)).await,
    }
}

/// `None` if the connection closes, stays silent or fails its handshake. It holds a place until then.
async fn choose(
    shared: &Shared,
    mut socket: Socket,
    caller: &mut Caller,
) -> Option<(Door, Socket)> {
    let place = shared.connections.try_acquire();
    let patience = if place.is_ok() { shared.silence_timeout } else { UNPLACED };
    let chosen = async {
        let begins_tls = socket.peek(1).await.ok()? == [HANDSHAKE];
        if let Some(config) = shared.access.tls.clone().filter(|_| begins_tls) {
            let failed = |error: &_| tracing::debug!(from = %caller.ip, "TLS failed: {error}");
            socket = socket.accept_tls(config).await.inspect_err(failed).ok()?;
            caller.tls = true;
        }
        Some((Door::of(&mut socket).await?, socket))
    };
    timeout(patience, chosen).await.ok()?
}

async fn flight(shared: &Arc<Shared>, socket: Socket, caller: Caller) {
    let (silence, place) = (shared.silence_timeout, shared.connections.try_acquire());
    let (server, has_place) = (shared.clone(), place.is_ok());
    let open = move |project: String, proof: Option<_>| {
        let (shared, caller) = (server.clone(), caller.clone());
        let session = async move {
            has_place.then_some(()).ok_or_else(Shared::full)?;
            shared.session(&project, &caller, "flight", proof.as_ref()).await
        };
        session.boxed()
    };
    let serving = tabletide_flight::serve(socket, open, silence);
    if has_place { serving.await } else { drop(timeout(UNPLACED, serving).await) }
}
