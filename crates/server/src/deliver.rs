//! Carries one subscription over one connection, whichever end dialled.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use futures::FutureExt;
use tabletide_engine::{Delivery, Event, Handle, Subscription};
use tabletide_model::batch::Encoder;
use tabletide_model::{Error, Identity, Offset, Result, error};
use tabletide_wire::{BundleEncoder, HEARTBEAT, Message, Outbox, pace};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::drain::Hold;
use crate::link::{Link, Reader, Stream, Writer, push_delivery, unexpected};

/// Events that are ready share a write, up to this size.
const WRITE_BYTES: usize = 256 << 10;

fn heartbeats() -> Interval {
    let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    heartbeats
}

/// Runs until the subscriber leaves or is ended, and says why. It lets go of `hold` once the
/// server is stopping and there is nothing to send.
pub(crate) async fn deliver(
    mut link: Link<impl Stream>,
    mut subscription: Subscription,
    silence: Duration,
    hold: Option<Hold>,
) -> Error {
    let handle = subscription.handle();
    let _carrying = handle.carrying().await;
    let (mut failure, patience) = (None, OnceLock::new());
    link.writer.outbox.push(&Message::Patience(silence));
    let sending = async {
        failure = send(&mut link.writer, &mut subscription, &patience, hold).await.err();
        // What is on its way has yet to be read and acknowledged; the subscriber closes after that.
        let _ = link.writer.send(&Message::End(failure.clone())).await;
        std::future::pending().await
    };
    let ended = tokio::select! {
        biased;
        why = handle.ended() => Err(why),
        never = sending => never,
        closed = listen(&mut link.reader, &handle, silence, &patience) => closed,
    };
    let why = match ended {
        Ok(()) => handle
            .leave()
            .await
            .err()
            .unwrap_or_else(|| error!(Closed, "the subscriber has closed")),
        Err(why) => why,
    };
    // An unsubscribe must overtake the rows in the socket. The subscriber asks why, and is told.
    link.cut();
    failure.unwrap_or(why)
}

/// Returns `Ok` if the subscriber closes in good order.
async fn listen(
    reader: &mut Reader<impl Stream>,
    handle: &Handle,
    silence: Duration,
    patience: &OnceLock<Duration>,
) -> Result<()> {
    loop {
        match reader.message_within(silence).await? {
            Message::Report(identity, report) => handle.hear(identity, report),
            Message::Heartbeat => {}
            Message::Patience(theirs) => _ = patience.set(theirs),
            Message::End(None) => return Ok(()),
            _ => return Err(unexpected()),
        }
    }
}

/// Nothing is read ahead of the socket, so a stalled subscriber holds one step's rows at most.
async fn send(
    writer: &mut Writer<impl Stream>,
    subscription: &mut Subscription,
    patience: &OnceLock<Duration>,
    mut hold: Option<Hold>,
) -> Result<()> {
    let (mut framer, mut heartbeats) = (Framer::default(), heartbeats());
    let mut quiet = Duration::ZERO;
    loop {
        let more = subscription.is_busy() && writer.outbox.bytes() < WRITE_BYTES;
        let mut event = more.then(|| subscription.next().now_or_never()).flatten().transpose()?;
        if event.is_none() {
            writer.flush().await?;
            event = tokio::select! {
                biased;
                event = subscription.next() => Some(event?),
                _ = heartbeats.tick() => None,
            };
        }
        match event {
            Some(Event::End) | None => {
                subscription.pulse().into_iter().for_each(|e| framer.frame(&mut writer.outbox, e));
                if event.is_some() {
                    return Ok(());
                }
                quiet += HEARTBEAT;
                if quiet + HEARTBEAT > patience.get().map_or(HEARTBEAT, |&theirs| pace(theirs)) {
                    quiet = Duration::ZERO;
                    writer.outbox.push(&Message::Heartbeat);
                }
                hold.take_if(|hold| hold.is_awaited());
            }
            Some(event) => framer.frame(&mut writer.outbox, event),
        }
    }
}

/// What the subscriber has been sent of each table's symbols, and of its messages'.
#[derive(Default)]
struct Framer {
    /// Of the table whose turn it is, and of the others.
    encoder: Encoder,
    turn: Option<Identity>,
    others: HashMap<Identity, Encoder>,
    bundles: BundleEncoder,
}

impl Framer {
    fn frame(&mut self, outbox: &mut Outbox, event: Event) {
        match event {
            Event::Rows { deliveries, scanned, caught_up } => {
                self.rows(outbox, &deliveries, scanned, caught_up)
            }
            Event::Gap(offsets) => outbox.push(&Message::Gap(offsets)),
            Event::Follow(opened) => {
                self.turn_to(opened.start.identity);
                self.encoder = Encoder::default();
                outbox.push(&Message::Followed(opened.into()));
            }
            Event::Turn(identity) => {
                self.turn_to(identity);
                outbox.push(&Message::Turn(identity));
            }
            Event::Unfollow { identity, forget } => {
                self.others.remove(&identity);
                self.turn.take_if(|turn| *turn == identity);
                outbox.push(&Message::Unfollowed(identity, forget));
            }
            Event::Notice(notice) => outbox.push(&Message::Notice(notice)),
            Event::Messages(bundle) => self.bundles.push(outbox, &bundle),
            Event::End => {}
        }
    }

    fn turn_to(&mut self, identity: Identity) {
        let last = std::mem::take(&mut self.encoder);
        self.others.extend(self.turn.replace(identity).map(|turn| (turn, last)));
        self.encoder = self.others.remove(&identity).unwrap_or_default();
    }

    fn rows(
        &mut self,
        outbox: &mut Outbox,
        deliveries: &[Delivery],
        scanned: Offset,
        caught_up: bool,
    ) {
        if deliveries.is_empty() {
            outbox.push(&Message::Progress { scanned, caught_up });
        }
        for (nth, delivery) in deliveries.iter().enumerate() {
            let last = nth + 1 == deliveries.len();
            let scanned = if last { scanned } else { delivery.end() };
            push_delivery(outbox, &mut self.encoder, delivery, scanned, last && caught_up);
        }
    }
}
