//! The HTTP door and the console of Tabletide. It only translates requests for a [`Session`].
//!
//! The console asks for what it shows, again and again. So a page that is slow, hidden or gone
//! costs the server nothing, and every answer is checked against the user's rights as they are now.

mod assets;
mod caller;
mod console;
mod metrics;
mod pauses;
mod publish;
mod refusal;
mod sites;
mod socket;
mod spool;
mod sql;
mod status;
mod workers;

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, map_request};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
pub use socket::Socket;
use tabletide_engine::{Proof, Session};
use tabletide_model::{Result, limits};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

/// What the door needs of its server, for one connection.
pub trait Server: Send + Sync + 'static {
    /// A session for whoever a request shows itself to be from.
    fn session<'a>(
        &'a self,
        project: &'a str,
        proof: Option<Proof>,
    ) -> BoxFuture<'a, Result<Session>>;

    /// How the connection is to be served.
    fn options(&self) -> Options<'_>;

    /// Refuses a connection that has no place.
    fn check_place(&self) -> Result<()>;
}

/// How a connection is to be served.
pub struct Options<'a> {
    /// The server's name.
    pub alias: &'a str,
    /// Names by which browsers may reach it, besides `localhost` and IP addresses.
    pub hosts: &'a [String],
    /// Other sites whose pages may use it, such as `https://example.com`.
    pub origins: &'a [String],
    /// Whether the connection is encrypted.
    pub is_tls: bool,
    /// How long a client may pause before or within a request.
    pub silence: Duration,
}

/// What one connection's requests share.
struct Connection {
    server: Box<dyn Server>,
    /// The last request's, so that the connection is listed between requests too.
    session: Mutex<Option<Session>>,
    upgraded: Mutex<Option<oneshot::Receiver<Socket>>>,
}

type Connected = Extension<Arc<Connection>>;

static ROUTES: LazyLock<Router> = LazyLock::new(|| {
    Router::new()
        .route("/api/sql", post(sql::query))
        .nest(console::PATH, console::routes())
        .layer(map_request(pauses::bound))
        .route("/api/tables/{*name}", get(status::table).post(publish::publish))
        .route("/api/tables", get(status::tables))
        .route("/api/status", get(status::status))
        .route("/metrics", get(metrics::metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/", get(socket::upgrade_or_page))
        .fallback(assets::asset)
        .method_not_allowed_fallback(refusal::wrong_method)
        .layer(DefaultBodyLimit::max(2 * limits::SQL_BYTES))
        .layer(from_fn(refusal::advise))
        .layer(from_fn(sites::guard))
});

/// Serves one HTTP/1 connection until it closes, or becomes a WebSocket for the caller to serve.
/// Once the server is `stopping`, only the request that is under way is answered.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    server: impl Server,
    stopping: impl Future<Output = ()>,
) -> Option<Socket> {
    let (silence, has_place) = (server.options().silence, server.check_place().is_ok());
    let (session, upgraded) = Default::default();
    let connection = Arc::new(Connection { server: Box::new(server), session, upgraded });
    let routes = TowerToHyperService::new(ROUTES.clone());
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(connection.clone());
        routes.call(request)
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(silence)
        .keep_alive(has_place)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut served = pin!(served);
    tokio::select! {
        ended = &mut served => ended.ok()?,
        () = stopping => {
            served.as_mut().graceful_shutdown();
            served.await.ok()?;
        }
    }
    let upgraded = connection.upgraded.lock().take();
    upgraded?.await.ok()
}
