//! The Arrow Flight and Flight SQL door of Tabletide. It only translates calls for a [`Session`].
//!
//! It keeps no results or statements: a ticket, or a prepared statement's handle, holds all that is
//! needed to answer it. Messages are framed here rather than by a gRPC library, which would copy
//! every column twice on its way to the socket.

mod call;
mod get;
mod grpc;
mod ipc;
mod login;
mod pieces;
mod put;
mod refusal;
mod sql;
mod ticket;

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tabletide_engine::{Proof, Session};
use tabletide_model::Result;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::login::Sessions;

/// Calls at once on one connection. A client holds any more back.
const CALLS: u32 = 256;
/// What a client may send ahead on one call, and on all of a connection's.
const CALL_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;
/// What is read ahead of the socket for one call.
const SEND_BYTES: usize = 1 << 20;
/// A client's answer to a ping waits behind its rows, so it is given longer than a first call is.
const PING_PATIENCE: u32 = 4;

/// Serves one HTTP/2 connection. `open` gives a session in the project that a call names, for
/// whoever it shows itself to be.
///
/// The connection is closed if its first call does not come within `silence`, or if the client
/// stops answering pings.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    open: impl Fn(String, Option<Proof>) -> BoxFuture<'static, Result<Session>> + Send + Sync + 'static,
    silence: Duration,
) {
    let (called, sessions) = (AtomicBool::new(false), Arc::new(Sessions::new(Box::new(open))));
    let service = service_fn(|request| {
        called.store(true, Ordering::Relaxed);
        call::answer(request, sessions.clone()).map(Ok::<_, Infallible>)
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(silence)
        .keep_alive_timeout(PING_PATIENCE * silence)
        .max_concurrent_streams(CALLS)
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_send_buf_size(SEND_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let silent = async {
        tokio::time::sleep(silence).await;
        if called.load(Ordering::Relaxed) {
            pending().await
        }
    };
    tokio::select! {
        _ = connection => {}
        () = silent => {}
    }
}
