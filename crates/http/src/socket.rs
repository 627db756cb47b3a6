//! `GET /`: the console's page, or the WebSocket of DolphinDB's JavaScript SDK.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::Extension;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use serde::Deserialize;
use tabletide_model::limits;
use tokio::sync::oneshot;

use crate::refusal::Answer;
use crate::{Connected, assets};

/// What the SDK asks for on the connection of a subscription.
const PROTOCOL: &str = "streaming";
const MESSAGE_BYTES: usize = 2 * limits::BATCH_BYTES;
const READ_BYTES: usize = 16 << 10;

/// The binary messages of a WebSocket. It ends at any text, and at any fault.
pub struct Socket {
    /// The value of `filter` in the URL.
    pub filter: Option<String>,
    socket: WebSocket,
}

#[derive(Deserialize)]
pub(crate) struct Parameters {
    filter: Option<String>,
}

pub(crate) async fn upgrade_or_page(
    Extension(connection): Connected,
    parameters: Result<Query<Parameters>, QueryRejection>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Answer {
    let Ok(upgrade) = upgrade else { return Ok(assets::page()) };
    let (Query(Parameters { filter }), (hand_over, upgraded)) = (parameters?, oneshot::channel());
    *connection.upgraded.lock() = Some(upgraded);
    Ok(upgrade
        .protocols([PROTOCOL])
        .read_buffer_size(READ_BYTES)
        .max_message_size(MESSAGE_BYTES)
        .max_frame_size(MESSAGE_BYTES)
        .on_upgrade(async |socket| drop(hand_over.send(Socket { filter, socket }))))
}

impl Stream for Socket {
    type Item = Bytes;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Bytes>> {
        loop {
            match ready!(self.socket.poll_next_unpin(context)) {
                Some(Ok(Message::Binary(bytes))) => return Poll::Ready(Some(bytes)),
                // The library answers these, as it is polled again.
                Some(Ok(Message::Ping(_) | Message::Pong(_) | Message::Close(_))) => {}
                _ => return Poll::Ready(None),
            }
        }
    }
}

type Sent = Poll<Result<(), axum::Error>>;

impl Sink<Bytes> for Socket {
    type Error = axum::Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Sent {
        self.socket.poll_ready_unpin(context)
    }

    fn start_send(mut self: Pin<&mut Self>, bytes: Bytes) -> Result<(), axum::Error> {
        self.socket.start_send_unpin(Message::Binary(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Sent {
        self.socket.poll_flush_unpin(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Sent {
        self.socket.poll_close_unpin(context)
    }
}
