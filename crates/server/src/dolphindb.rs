//! Connects the DolphinDB door to the server.

use std::sync::Arc;

use bytes::Bytes;
use futures::{Sink, Stream};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::door::Caller;
use crate::server::Shared;

pub(crate) async fn serve(
    _shared: Arc<Shared>,
    _stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    _caller: Caller,
) {
}

/// Each item of `socket` is one binary message. `filter` is the decoded value of `filter` in the
/// URL's query, where the JavaScript SDK puts the condition of a subscription.
pub(crate) async fn serve_websocket(
    _shared: Arc<Shared>,
    _socket: impl Stream<Item = Bytes> + Sink<Bytes> + Unpin + Send + 'static,
    _caller: Caller,
    _filter: Option<String>,
) {
}
