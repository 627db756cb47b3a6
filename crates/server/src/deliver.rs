//! Carries one subscription over one connection, whichever end dialled.

use std::time::Duration;

use tabletide_engine::{Delivery, Event, Handle, Offsets, Subscription};
use tabletide_model::batch::Encoder;
use tabletide_model::{Error, Offset, Result};
use tabletide_wire::{HEARTBEAT, Message, Outbox, Rows};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::link::{Link, Reader, Stream, Writer, unexpected};

fn heartbeats() -> Interval {
    let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    heartbeats
}

/// Runs until the subscriber leaves or is ended, and says why.
pub(crate) async fn deliver(
    mut link: Link<impl Stream>,
    mut subscription: Subscription,
    silence: Duration,
) -> Error {
    let handle = subscription.handle();
    let _carrying = handle.carrying().await;
    let mut failure = None;
    let sending = async {
        failure = send(&mut link.writer, &mut subscription).await.err();
        // What is on its way has yet to be read and acknowledged; the subscriber closes after that.
        let _ = link.writer.send(&Message::End(failure.clone())).await;
        std::future::pending().await
    };
    let why = tokio::select! {
        biased;
        why = handle.ended() => why,
        why = sending => why,
        why = listen(&mut link.reader, &handle, silence) => why,
    };
    // An unsubscribe must overtake the rows in the socket. The subscriber asks why, and is told.
    link.cut();
    failure.unwrap_or(why)
}

async fn listen(reader: &mut Reader<impl Stream>, handle: &Handle, silence: Duration) -> Error {
    loop {
        match reader.message_within(silence).await {
            Ok(Message::Processed(offset)) => handle.processed(offset),
            Ok(Message::Heartbeat) => {}
            Ok(_) => return unexpected(),
            Err(error) => return error,
        }
    }
}

/// Nothing is read ahead of the socket, so a stalled subscriber holds one step's rows at most.
async fn send(writer: &mut Writer<impl Stream>, subscription: &mut Subscription) -> Result<()> {
    let (mut encoder, mut heartbeats) = (Encoder::default(), heartbeats());
    loop {
        writer.flush().await?;
        let event = tokio::select! {
            biased;
            event = subscription.next() => event?,
            _ = heartbeats.tick() => {
                let (scanned, caught_up) = subscription.progress();
                Event::Rows { deliveries: Vec::new(), scanned, caught_up }
            }
        };
        match event {
            Event::Rows { deliveries, scanned, caught_up } => {
                frame(&mut writer.outbox, &mut encoder, &deliveries, scanned, caught_up);
            }
            Event::Gap(offsets) => writer.outbox.push(&Message::Gap(offsets)),
            Event::End => {
                let (scanned, caught_up) = subscription.progress();
                writer.outbox.push(&Message::Progress { scanned, caught_up });
                return Ok(());
            }
        }
    }
}

fn frame(
    outbox: &mut Outbox,
    encoder: &mut Encoder,
    deliveries: &[Delivery],
    scanned: Offset,
    caught_up: bool,
) {
    if deliveries.is_empty() {
        outbox.push(&Message::Progress { scanned, caught_up });
    }
    for (nth, delivery) in deliveries.iter().enumerate() {
        let (Delivery { batch, offsets, times }, last) = (delivery, nth + 1 == deliveries.len());
        let (first, each) = match offsets {
            Offsets::From(first) => (Some(*first), None),
            Offsets::Each(each) => (None, Some(each.inner())),
        };
        let rows = Rows {
            head: encoder.head(batch),
            first,
            with_times: times.is_some(),
            scanned: if last { scanned } else { delivery.end() },
            caught_up: last && caught_up,
        };
        let times = times.as_ref().map(|times| times.inner());
        outbox.push_rows(&Message::Rows(rows), &[Some(batch.body()), each, times]);
    }
}
