//! Sends a connection's answers, in order and in as few writes as their callers allow.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tabletide_engine::Ticket;
use tabletide_model::Result;
use tabletide_wire::{Answer, HEARTBEAT, Message};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep};

use crate::link::{Stream, Writer, lost};

/// Acknowledgements that nothing waits for are held for this long, or until there are this many.
/// Sending each would cost as much as delivering its row, and hold up the next.
const HOLD: Duration = Duration::from_millis(20);
const HELD: usize = 128;

/// An answer that goes out once it is ready and all before it have.
pub(crate) enum Owed {
    Ack {
        ticket: Ticket,
        unhurried: bool,
    },
    Answer(oneshot::Receiver<Result<Answer>>),
    /// Only that all before it go out.
    Hurry,
}

impl Owed {
    /// What to send, and whether it may be held.
    async fn message(self) -> (Option<Message>, bool) {
        match self {
            Self::Ack { ticket, unhurried } => {
                let ack = ticket.await;
                let may_hold = unhurried && ack.is_ok();
                (Some(Message::Ack(ack)), may_hold)
            }
            Self::Answer(answer) => {
                (Some(Message::Answer(answer.await.map_err(lost).flatten().map(Box::new))), false)
            }
            Self::Hurry => (None, false),
        }
    }
}

struct Answering<'a, S> {
    writer: &'a mut Writer<S>,
    /// Answers that have not been sent, counting one that may not be held as all that may.
    held: usize,
    /// When those that are held must go, or else when a heartbeat is due.
    timer: Pin<&'a mut Sleep>,
}

/// Runs until no more answers are owed.
pub(crate) async fn answer(
    writer: &mut Writer<impl Stream>,
    mut owed: mpsc::Receiver<Owed>,
) -> Result<()> {
    let mut answering = Answering { writer, held: 0, timer: pin!(sleep(HEARTBEAT)) };
    while let Some(next) = answering.wait(owed.recv(), false).await? {
        let (message, may_hold) = answering.wait(next.message(), true).await?;
        message.inspect(|message| answering.writer.outbox.push(message));
        if may_hold && answering.held == 0 {
            answering.timer.as_mut().reset(Instant::now() + HOLD);
        }
        answering.held += if may_hold { 1 } else { HELD };
    }
    answering.writer.flush().await
}

impl<S: Stream> Answering<'_, S> {
    /// Sends what is due if it has to wait, and heartbeats meanwhile if the client is waiting too.
    async fn wait<T>(&mut self, awaited: impl Future<Output = T>, heartbeats: bool) -> Result<T> {
        let mut awaited = pin!(awaited);
        if let Poll::Ready(value) =
            poll_fn(|context| Poll::Ready(awaited.as_mut().poll(context))).await
        {
            return Ok(value);
        }
        loop {
            if self.held >= HELD {
                self.held = 0;
                self.writer.flush().await?;
            }
            tokio::select! {
                biased;
                value = &mut awaited => return Ok(value),
                () = &mut self.timer, if heartbeats || self.held > 0 => {
                    self.timer.as_mut().reset(Instant::now() + HEARTBEAT);
                    if self.held == 0 {
                        self.writer.outbox.push(&Message::Heartbeat);
                    }
                    self.held = HELD;
                }
            }
        }
    }
}
