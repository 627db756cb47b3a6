//! gRPC's framing: each message follows a flag and its length, and a status follows the last.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures::stream::{self, BoxStream, StreamExt};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response};
use prost::Message;
use tabletide_files::ipc::MESSAGE_BYTES;
pub(crate) use tabletide_files::ipc::malformed;
use tabletide_model::{Result, ensure, error};
use tonic::Status;

use crate::pieces::Pieces;
use crate::refusal::Refusal;

const PREFIX_BYTES: usize = 5;

/// The encoded messages that answer a call.
pub(crate) type Replies = BoxStream<'static, Result<Pieces, Refusal>>;

pub(crate) fn encoded(message: &impl Message) -> Pieces {
    [message.encode_to_vec().into()].into_iter().collect()
}

pub(crate) fn reply(message: &impl Message) -> Replies {
    stream::iter([Ok(encoded(message))]).boxed()
}

/// The messages that a client sends in one call.
pub(crate) struct Requests {
    body: Incoming,
    unread: Bytes,
}

impl Requests {
    pub(crate) fn new(body: Incoming) -> Self {
        Self { body, unread: Bytes::new() }
    }

    /// For a call that carries no rows.
    pub(crate) async fn first<M: Message + Default>(&mut self) -> Result<M> {
        let first = self.next_within(tabletide_model::limits::CALL_BYTES).await?;
        first.ok_or_else(|| error!(Protocol, "the call has no message"))
    }

    pub(crate) async fn next<M: Message + Default>(&mut self) -> Result<Option<M>> {
        self.next_within(MESSAGE_BYTES).await
    }

    async fn next_within<M: Message + Default>(&mut self, bytes: usize) -> Result<Option<M>> {
        if !self.fill().await? {
            return Ok(None);
        }
        let mut prefix = self.take(PREFIX_BYTES).await?;
        let (compressed, len) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
        ensure!(!compressed, Invalid, "turn gRPC's compression off; Arrow's own can be used");
        let most = bytes >> 20;
        ensure!(len <= bytes, Limit, "a message may have at most {most} MiB; split it");
        M::decode(self.take(len).await?).map(Some).map_err(malformed)
    }

    /// Reads to the end, so that a client that is still writing gets to where it looks for replies.
    pub(crate) async fn discard(mut self) {
        while let Some(Ok(_)) = self.body.frame().await {}
    }

    /// Returns whether there is more.
    async fn fill(&mut self) -> Result<bool> {
        while self.unread.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            let frame = frame.map_err(|e| error!(Unavailable, "the call was cut off: {e}"))?;
            self.unread = frame.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    async fn take(&mut self, len: usize) -> Result<Bytes> {
        let mut taken = Vec::with_capacity(len.min(crate::CALL_WINDOW_BYTES as usize));
        while taken.len() < len {
            ensure!(self.fill().await?, Protocol, "the call ends inside a message");
            let wanted = self.unread.len().min(len - taken.len());
            taken.extend_from_slice(&self.unread.split_to(wanted));
        }
        Ok(taken.into())
    }
}

/// The body of a response. It is read no faster than the client takes it.
pub(crate) struct Answer(Option<Replies>);

pub(crate) fn respond(replies: Replies) -> Response<Answer> {
    let mut response = Response::new(Answer(Some(replies)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

impl Body for Answer {
    type Data = Pieces;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Pieces>, Infallible>>> {
        let Some(replies) = &mut self.0 else { return Poll::Ready(None) };
        let status = match ready!(replies.poll_next_unpin(context)) {
            Some(Ok(message)) => return Poll::Ready(Some(Ok(Frame::data(framed(message))))),
            Some(Err(Refusal(status))) => status,
            None => Status::ok(""),
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers).expect("its text is escaped");
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}

fn framed(mut message: Pieces) -> Pieces {
    let len = u32::try_from(message.remaining()).expect("messages are bounded");
    message.push_front([&[0][..], &len.to_be_bytes()].concat().into());
    message
}
