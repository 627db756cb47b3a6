//! Connects the HTTP door to the server.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::door::Caller;
use crate::server::Shared;

pub(crate) async fn serve(
    _shared: Arc<Shared>,
    _stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    _caller: Caller,
) {
}
