//! Dials one address whenever there is no link to its server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tabletide_model::{Code, Result};
use tabletide_wire::{Card, Peering};
use tokio::time::{Instant, sleep};

use crate::frames::{Link, unexpected};
use crate::map::Address;
use crate::{Mesh, Socket};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long an address that was only heard of is dialled in vain.
const MEMORY: Duration = Duration::from_secs(600);

pub(crate) async fn keep_up(mesh: Arc<Mesh>, address: SocketAddr, was_given: bool) {
    let (mut map, mut pause, mut last_seen) = (mesh.map.subscribe(), FIRST_PAUSE, Instant::now());
    let note = |change: &dyn Fn(&mut Address)| {
        mesh.map.send_modify(|map| {
            map.addresses.get_mut(&address).map(change);
            map.prune();
        });
    };
    let own = map.borrow().own.run;
    while was_given || last_seen.elapsed() < MEMORY {
        let began = Instant::now();
        let trouble = if map.borrow().is_linked(address) {
            drop(map.wait_for(|map| !map.is_linked(address)).await);
            last_seen = Instant::now();
            "the link was lost".into()
        } else {
            match greet(&mesh, address).await {
                Ok((_, card)) if card.run == own => break,
                Ok((link, card)) => {
                    note(&|address| address.run = Some(card.run));
                    let why = mesh.run(link, card).await;
                    last_seen = Instant::now();
                    why
                }
                Err(error) => {
                    if error.code() != Code::Unavailable {
                        mesh.map.send_modify(|map| map.refused(address, error.message()));
                    }
                    error.message().into()
                }
            }
        };
        note(&|address| address.trouble = Some(trouble.clone()));
        let has_lasted = last_seen.saturating_duration_since(began) > LONGEST_PAUSE;
        pause = if has_lasted { FIRST_PAUSE } else { (2 * pause).min(LONGEST_PAUSE) };
        sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
    }
    mesh.map.send_modify(|map| {
        map.addresses.remove(&address);
        map.prune();
    });
}

async fn greet(mesh: &Mesh, address: SocketAddr) -> Result<(Link<Socket>, Card)> {
    let mut link = mesh.dialer.dial(&mesh.name_of(address)).await?;
    link.writer.send(&mesh.hello()).await?;
    let Peering::Hello(card) = link.peering(mesh.silence).await? else { return Err(unexpected()) };
    Ok((link, card))
}
