//! A server's place among the others: whom it has heard of, and which connection is each link.

use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tabletide_engine::Peers;
use tabletide_model::{Code, Endpoint, Result, check_name, ensure, error, random_id};
use tabletide_wire::{Card, Message, Peering};
use tokio::sync::watch;

use crate::frames::{Link, Stream, unexpected};
use crate::map::{Address, Known, Map};
use crate::{Dialer, carry, dial};

/// Addresses that a server dials.
const ADDRESSES: usize = 256;

/// How to take part.
pub struct Options {
    /// This server's name.
    pub alias: String,
    /// Servers to link to. They name the others.
    pub links: Vec<Endpoint>,
    /// Where others are to dial this one, if not at the first port that it serves.
    pub advertise: Option<Endpoint>,
    /// How long a peer may be silent before its link is taken for lost.
    pub silence: Duration,
    /// How the others are reached.
    pub dialer: Arc<Dialer>,
}

/// One server's links.
pub struct Mesh {
    pub(crate) peers: Peers,
    pub(crate) silence: Duration,
    pub(crate) map: watch::Sender<Map>,
    pub(crate) dialer: Arc<Dialer>,
    /// The addresses that it was given, each with the name that its certificate must have.
    links: Vec<(SocketAddr, Endpoint)>,
}

impl Mesh {
    /// Checks the addresses.
    pub fn new(peers: Peers, options: Options) -> Result<Arc<Self>> {
        let Options { alias, links, advertise, silence, dialer } = options;
        let resolve = |link: Endpoint| dialer.resolve(&link).map(|address| (address, link));
        let links: Vec<_> = links.into_iter().map(resolve).collect::<Result<_>>()?;
        ensure!(links.len() <= ADDRESSES, Limit, "a server may link to {ADDRESSES} addresses");
        let address = advertise.map(|own| dialer.resolve(&own)).transpose()?;
        let (own, (servers, addresses)) =
            (Card { run: random_id(), alias, address }, Default::default());
        let map = watch::Sender::new(Map { own, servers, addresses });
        let view = map.subscribe();
        peers.describe_with(move || view.borrow().describe());
        Ok(Arc::new(Self { peers, silence, map, dialer, links }))
    }

    /// Begins to dial, on the current runtime.
    pub fn start(self: &Arc<Self>) {
        self.links.iter().for_each(|&(address, _)| self.learn(address, None));
    }

    pub(crate) fn name_of(&self, address: SocketAddr) -> Endpoint {
        let given = self.links.iter().find(|link| link.0 == address).map(|link| link.1.clone());
        given.unwrap_or_else(|| Endpoint { host: address.ip().to_string(), port: address.port() })
    }

    /// Tells the others where to dial this server, unless they have been given an address.
    pub fn listens_at(&self, address: SocketAddr) {
        if self.dialer.reaches(address) {
            self.map.send_modify(|map| _ = map.own.address.get_or_insert(address));
        }
    }

    /// Waits until each server that it knows of is linked, or has been dialled in vain.
    pub async fn settled(&self) {
        let _ = self.map.subscribe().wait_for(Map::is_settled).await;
    }

    /// Takes up an address: one that it was given, or one where a peer says that `run` is.
    fn learn(self: &Arc<Self>, address: SocketAddr, run: Option<u64>) {
        self.map.send_if_modified(|map| {
            let (is_full, is_linked) = (map.addresses.len() >= ADDRESSES, map.is_linked(address));
            match map.addresses.entry(address) {
                Entry::Occupied(_) if is_linked || run.is_none() => return false,
                Entry::Occupied(known) => known.into_mut().run = run,
                Entry::Vacant(_) if is_full => return false,
                Entry::Vacant(new) => {
                    new.insert(Address { run, trouble: None });
                    tokio::spawn(dial::keep_up(self.clone(), address, run.is_none()));
                }
            }
            map.prune();
            true
        });
    }

    /// Takes what the peer `from` says of itself and of the servers that it is linked to.
    pub(crate) fn hear_of(self: &Arc<Self>, from: u64, cards: Vec<Card>) {
        let own = self.map.borrow().own.clone();
        for Card { run, address, .. } in cards {
            let Some(address) = address.filter(|&at| run != own.run && Some(at) != own.address)
            else {
                continue;
            };
            if !self.dialer.reaches(address) {
                tracing::warn!("not linking to {address}, which is not a loopback address");
                continue;
            }
            self.map.send_if_modified(|map| {
                let own_word = map.servers.get_mut(&run).filter(|_| run == from);
                own_word.is_some_and(|server| server.card.address.replace(address) != Some(address))
            });
            self.learn(address, Some(run));
        }
    }

    pub(crate) fn hello(&self) -> Message {
        Message::Peer(Peering::Hello(self.map.borrow().own.clone()).into())
    }

    /// Serves a connection that another server has dialled, and begun with `first`.
    pub async fn accept(self: &Arc<Self>, mut link: Link<impl Stream>, first: Peering) {
        let Peering::Hello(card) = first else { return link.refuse(unexpected()).await };
        if link.writer.send(&self.hello()).await.is_ok() {
            self.run(link, card).await;
        }
    }

    /// Makes a connection the link to a server, unless there is one. Says why it has ended.
    pub(crate) async fn run(self: &Arc<Self>, mut link: Link<impl Stream>, card: Card) -> String {
        let Err(why) = self.run_on(&mut link, card).await;
        if why.code() != Code::Unavailable {
            link.refuse(why.clone()).await;
        }
        why.message().into()
    }

    /// Two servers may dial each other at once, so the one with the lower run decides.
    async fn run_on(
        self: &Arc<Self>,
        link: &mut Link<impl Stream>,
        card: Card,
    ) -> Result<std::convert::Infallible> {
        let (own, run) = (self.map.borrow().own.run, card.run);
        check_name("alias", &card.alias, "-.")?;
        ensure!(run != own, Closed, "that is this server");
        if own > run && !matches!(link.peering(self.silence).await?, Peering::Accept) {
            return Err(unexpected());
        }
        let mut seated = None;
        self.map.send_modify(|map| {
            let server = map.servers.entry(run).or_insert_with(|| Known::new(card.clone()));
            if own > run || !server.is_up {
                server.connection += 1;
                (server.is_up, server.introduced, server.trouble) = (true, [false; 2], None);
                seated = Some((server.seat.clone(), server.connection));
            }
        });
        let (seat, connection) = seated.ok_or_else(|| error!(Closed, "there is a link already"))?;
        if own < run {
            link.writer.outbox.push(&Message::Peer(Peering::Accept.into()));
        }
        let is_own =
            |server: &Known| server.connection == connection && Arc::ptr_eq(&server.seat, &seat);
        let mut map = self.map.subscribe();
        let carried = async {
            let _taken = seat.taken.lock().await;
            tracing::info!("linked to {}", card.alias);
            carry::carry(self, link, &card, &seat).await
        };
        let mut seated = Seated { mesh: self, run, is_own: &is_own, why: "it was cut off".into() };
        let Err(why) = tokio::select! {
            biased;
            () = async { drop(map.wait_for(|map| !map.servers.get(&run).is_some_and(is_own)).await) } => {
                Err(error!(Unavailable, "the server has dialled again"))
            }
            ended = carried => ended,
        };
        tracing::warn!("the link to {} is down: {}", card.alias, why.message());
        seated.why = why.message().into();
        Err(why)
    }
}

/// Marks a link as down when its connection ends, or is dropped.
struct Seated<'a> {
    mesh: &'a Mesh,
    run: u64,
    is_own: &'a (dyn Fn(&Known) -> bool + Sync),
    why: String,
}

impl Drop for Seated<'_> {
    fn drop(&mut self) {
        let Self { mesh, run, is_own, why } = self;
        mesh.map.send_modify(|map| {
            if let Some(server) = map.servers.get_mut(run).filter(|server| is_own(server)) {
                (server.is_up, server.trouble) = (false, Some(std::mem::take(why)));
            }
            map.prune();
        });
    }
}
