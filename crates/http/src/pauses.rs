//! Gives up on a body that has stopped coming, which would hold its connection for ever.

use std::time::Duration;

use axum::Extension;
use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tabletide_model::{Result, error};
use tokio::time::timeout;

use crate::Connected;

pub(crate) fn chunks(body: Body, silence: Duration) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(body.into_data_stream(), move |mut chunks: BodyDataStream| async move {
        let chunk = timeout(silence, chunks.next()).await;
        let chunk =
            chunk.map_err(|_| error!(Timeout, "no more of the body came for {silence:?}"))?;
        let chunk =
            chunk.transpose().map_err(|e| error!(Protocol, "the body is not whole: {e}"))?;
        Ok(chunk.map(|chunk| (chunk, chunks)))
    })
}

/// For the requests whose bodies are read whole.
pub(crate) async fn bound(Extension(connection): Connected, request: Request) -> Request {
    let silence = connection.server.options().silence;
    request.map(|body| Body::from_stream(chunks(body, silence)))
}
