//! Chooses a connection's door by its first byte, which is left for the door to read.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::door::{self, Caller};
use crate::server::Shared;

/// How long a connection that has no place is kept, so that it can be told so.
const UNPLACED: Duration = Duration::from_secs(2);

enum Door {
    Native,
    /// HTTP/2 without TLS, which begins with `PRI`.
    Flight,
    /// A request begins with `API`.
    DolphinDb,
    Http,
}

impl Door {
    /// The native door also tells strangers what the port is.
    fn of(first: [u8; 2]) -> Self {
        match &first {
            b"PR" => Self::Flight,
            b"AP" => Self::DolphinDb,
            b"GE" | b"PO" | b"PU" | b"PA" | b"HE" | b"OP" | b"DE" => Self::Http,
            _ => Self::Native,
        }
    }
}

pub(crate) async fn greet(shared: Arc<Shared>, stream: TcpStream, caller: Caller) {
    match choose(&shared, &stream).await {
        Some(Door::Native) => door::serve(shared, stream, caller).await,
        // Boxed, so that a connection takes only its own door's memory.
        Some(Door::Flight) => Box::pin(flight(&shared, stream, &caller)).await,
        Some(Door::DolphinDb) => Box::pin(crate::dolphindb::serve(shared, stream, caller)).await,
        Some(Door::Http) => Box::pin(crate::http::serve(shared, stream, caller)).await,
        None => {}
    }
}

/// `None` if the connection closes or stays silent. It holds a place until then.
async fn choose(shared: &Shared, stream: &TcpStream) -> Option<Door> {
    let place = shared.connections.try_acquire();
    let patience = if place.is_ok() { shared.silence_timeout } else { UNPLACED };
    let mut first = [0; 2];
    let seen = timeout(patience, stream.peek(&mut first)).await.ok()?.ok()?;
    (seen > 0).then(|| Door::of(first))
}

async fn flight(shared: &Shared, stream: TcpStream, caller: &Caller) {
    let silence = shared.silence_timeout;
    let Ok(_place) = shared.connections.try_acquire() else {
        let full = |_: &str| Err(Shared::full());
        return drop(timeout(UNPLACED, tabletide_flight::serve(stream, full, silence)).await);
    };
    let session = |project: &str| shared.engine.session(project, &caller.name, "flight");
    tabletide_flight::serve(stream, session, silence).await;
}
