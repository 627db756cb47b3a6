//! Carries one link over one connection. Reading never waits for writing.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use tabletide_engine::{Cargo, Incoming, Outgoing, Peer};
use tabletide_model::{Result, Traffic};
use tabletide_wire::{Card, Frame, HEARTBEAT, Message, Peering};
use tokio::time::{MissedTickBehavior, interval};

use crate::Mesh;
use crate::codec::{Packing, Unpacking};
use crate::frames::{Link, Reader, Stream, Writer};
use crate::map::Seat;

/// Cargo that is ready shares a write, up to this size.
const WRITE_BYTES: usize = 256 << 10;
/// What may be taken in before this server's subscribers have a turn.
const TURN_BYTES: usize = 512 << 10;

struct Carrier<'a> {
    mesh: &'a Arc<Mesh>,
    run: u64,
    seat: &'a Seat,
}

pub(crate) async fn carry(
    mesh: &Arc<Mesh>,
    link: &mut Link<impl Stream>,
    card: &Card,
    seat: &Seat,
) -> Result<Infallible> {
    let Card { run, alias, address } = card.clone();
    let (incoming, outgoing) = mesh.peers.link(Peer { run, alias, address })?;
    let (carrier, introduced) = (Carrier { mesh, run, seat }, incoming.introduced());
    tokio::select! {
        ended = carrier.send(&mut link.writer, outgoing, introduced) => ended,
        ended = carrier.receive(&mut link.reader, incoming) => ended,
    }
}

fn count(traffic: &mut Traffic, cargo: &Cargo) {
    match cargo {
        Cargo::Word(word) => traffic.routing_entries += word.routing_entries() as u64,
        Cargo::Messages(bundle) => traffic.messages += bundle.messages() as u64,
        Cargo::Rows(_, delivery) => traffic.rows += delivery.batch.rows() as u64,
    }
}

impl Carrier<'_> {
    fn introduced(&self, direction: usize) {
        self.mesh.map.send_modify(|map| {
            map.servers.get_mut(&self.run).into_iter().for_each(|s| s.introduced[direction] = true);
        });
    }

    /// Nothing is read ahead of the socket, so on a slow link tables fall behind on their logs.
    async fn send(
        &self,
        writer: &mut Writer<impl Stream>,
        mut outgoing: Outgoing,
        introduced: impl Future<Output = ()>,
    ) -> Result<Infallible> {
        let (mut introduced, mut heartbeats) = (pin!(introduced.fuse()), interval(HEARTBEAT));
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut packing, mut map, mut told) =
            (Packing::default(), self.mesh.map.subscribe(), Vec::new());
        map.mark_changed();
        loop {
            let mut next = None;
            tokio::select! {
                biased;
                _ = map.changed() => {
                    let cards = map.borrow_and_update().cards();
                    if cards != told {
                        told.clone_from(&cards);
                        writer.outbox.push(&Message::Peer(Peering::Servers(cards).into()));
                    }
                }
                () = &mut introduced => {
                    self.introduced(0);
                    writer.outbox.push(&Message::Peer(Peering::Ready.into()));
                }
                cargo = outgoing.next() => next = Some(cargo),
                _ = heartbeats.tick() => writer.outbox.push(&Message::Heartbeat),
            }
            while let Some((project, cargo)) = next.transpose()? {
                count(&mut self.seat.sent.lock(), &cargo);
                packing.push(&mut writer.outbox, project, cargo);
                let has_room = writer.outbox.bytes() < WRITE_BYTES;
                next = has_room.then(|| outgoing.next().now_or_never()).flatten();
            }
            writer.flush().await?;
        }
    }

    async fn receive(
        &self,
        reader: &mut Reader<impl Stream>,
        mut incoming: Incoming,
    ) -> Result<Infallible> {
        let (mut unpacking, mut taken) = (Unpacking::default(), 0);
        loop {
            let Frame { message, payload } = reader.frame_unless_silent(self.mesh.silence).await?;
            taken += 1024 + payload.as_ref().map_or(0, |payload| payload.len());
            let cargo = match message {
                Message::Heartbeat => None,
                Message::End(Some(why)) => return Err(why),
                Message::Peer(peering) => match *peering {
                    Peering::Servers(cards) => {
                        self.mesh.hear_of(self.run, cards);
                        None
                    }
                    Peering::Ready => {
                        self.introduced(1);
                        None
                    }
                    other => unpacking.peering(other)?,
                },
                other => unpacking.rows(other, payload)?,
            };
            if let Some(cargo) = cargo {
                count(&mut self.seat.received.lock(), &cargo);
                incoming.take(unpacking.project()?, cargo).await?;
            }
            if taken >= TURN_BYTES {
                taken = 0;
                tokio::task::yield_now().await;
            }
        }
    }
}
