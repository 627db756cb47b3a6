//! The end that servers push tables to.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tabletide_model::{Code, Result, Subscribed, error};
use tabletide_wire::{Answer, Frame, Inbox, Message, Outbox};

use super::feed::{Feed, Manner, gap};
use super::uplink::Receipt;
use super::{Delivery, Uplink};
use crate::Options;
use crate::interrupt::{self, SLICE};
use crate::link::{Link, is_lost, is_passing, unexpected, wait_readable};

/// Pushes that may be connected at once, and that are remembered while they are not.
const PUSHES: usize = 4096;

/// Listens for the pushes that [`publish_table`](crate::Client::publish_table) starts.
///
/// A delivery is acknowledged by the next poll. While the receiver lives it gets each row once,
/// whatever happens to the server. A receiver that is started again gets every row that the last
/// had not acknowledged.
pub struct Receiver {
    listener: TcpListener,
    address: SocketAddr,
    links: Vec<Incoming>,
    /// By push.
    feeds: HashMap<u64, Feed>,
    /// The link to look at first, so that a busy push does not starve the others.
    turn: usize,
    last: Option<(Arc<Uplink>, Receipt)>,
}

struct Incoming {
    link: Link,
    /// The push and its action, once it has made its offer.
    offer: Option<(u64, Option<String>)>,
}

impl Receiver {
    /// Listens at `HOST:PORT`. Port 0 picks a free one.
    pub fn bind(address: &str) -> Result<Self> {
        let bound = TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        });
        let (address, listener) =
            bound.map_err(|e| error!(Io, "cannot listen on {address}: {e}"))?;
        Ok(Self {
            listener,
            address,
            links: Vec::new(),
            feeds: HashMap::default(),
            turn: 0,
            last: None,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// The next delivery of any push, or `None` if none comes in time. An error is a gap in one
    /// push, or its failure; the receiver goes on.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        let deadline = Instant::now().checked_add(timeout);
        if let Some((uplink, receipt)) = self.last.take() {
            uplink.acknowledge(&receipt);
            if let Some(again) = uplink.refused() {
                self.last.clone_from(&again.receipt);
                return Ok(Some(again));
            }
        }
        loop {
            // Each link, and then the listener, has a turn.
            for _ in 0..=self.links.len() {
                self.turn = (self.turn + 1) % (self.links.len() + 1);
                if self.turn == self.links.len() {
                    self.accept();
                } else if let Some(delivery) = self.serve(self.turn)? {
                    self.last.clone_from(&delivery.receipt);
                    return Ok(Some(delivery));
                }
            }
            self.feeds.values().for_each(|feed| feed.uplink.report());
            interrupt::check()?;
            let began = Instant::now();
            let left = deadline.map_or(SLICE, |d| d.saturating_duration_since(began));
            let links = self.links.iter().map(|incoming| incoming.link.as_fd());
            let sockets: Vec<_> = links.chain([self.listener.as_fd()]).collect();
            let readable = wait_readable(&sockets, left.min(SLICE));
            let waited = began.elapsed().min(2 * SLICE);
            for incoming in &mut self.links {
                let _ = incoming.link.note_wait(waited);
            }
            if !readable && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(None);
            }
        }
    }

    fn accept(&mut self) {
        while wait_readable(&[self.listener.as_fd()], Duration::ZERO)
            && let Ok((stream, _)) = self.listener.accept()
        {
            let ready = stream.set_nonblocking(false).and(stream.set_nodelay(true)).is_ok();
            let silence = Options::default().silence_timeout;
            let link = Link::new(stream.into(), Inbox::accepting(), Outbox::default(), silence);
            let link = link.ok().filter(|_| ready && self.links.len() < PUSHES);
            self.links.extend(link.map(|link| Incoming { link, offer: None }));
        }
    }

    /// Takes what one link has ready, up to a delivery.
    fn serve(&mut self, nth: usize) -> Result<Option<Delivery>> {
        let error = loop {
            let frame = self.links[nth].link.receive(Some(Instant::now()));
            match frame.and_then(|frame| frame.map(|frame| self.take(nth, frame)).transpose()) {
                Ok(None) => return Ok(None),
                Ok(Some(None)) => {}
                Ok(Some(delivery)) => return Ok(delivery),
                Err(error) if is_passing(&error) => return Err(error),
                Err(error) => break error,
            }
        };
        let Incoming { link, offer } = self.links.swap_remove(nth);
        link.socket.shut();
        // A server dials again by itself, and a stranger at the port is no news.
        let quiet = is_lost(&error) || error.code() == Code::Closed || offer.is_none();
        if quiet { Ok(None) } else { Err(error) }
    }

    fn take(&mut self, nth: usize, frame: Frame) -> Result<Option<Delivery>> {
        let Some((push, action)) = self.links[nth].offer.clone() else {
            let Message::Offer { push, action } = frame.message else { return Err(unexpected()) };
            return self.welcome(nth, push, action).map(|()| None);
        };
        match frame.message {
            Message::Answer(answer) => {
                let Answer::Subscribed(opened, _) = *answer? else { return Err(unexpected()) };
                self.begin(nth, push, action.as_deref(), opened).map(|()| None)
            }
            _ => {
                self.feeds.get_mut(&push).ok_or_else(unexpected)?.take(&self.links[nth].link, frame)
            }
        }
    }

    /// Answers an offer with where the push had got to.
    fn welcome(&mut self, nth: usize, push: u64, action: Option<String>) -> Result<()> {
        // Whatever an earlier link of the push still holds is about to be sent again.
        for earlier in
            self.links.iter_mut().filter(|l| l.offer.as_ref().is_some_and(|o| o.0 == push))
        {
            earlier.offer = None;
            earlier.link.socket.shut();
        }
        let Incoming { link, offer } = &mut self.links[nth];
        *offer = Some((push, action));
        link.outbox.push(&Message::Accept(self.feeds.get(&push).map(|feed| feed.lane.next)));
        link.flush()
    }

    fn begin(
        &mut self,
        nth: usize,
        push: u64,
        action: Option<&str>,
        opened: Subscribed,
    ) -> Result<()> {
        if self.feeds.len() >= PUSHES {
            let connected: Vec<_> =
                self.links.iter().filter_map(|l| Some(l.offer.as_ref()?.0)).collect();
            self.feeds.retain(|push, _| connected.contains(push));
        }
        let known = self.feeds.remove(&push).filter(|feed| feed.lane.next == opened.start);
        let manner = Manner { action: action.map(Into::into), saved: true, ..Manner::default() };
        let feed = known.map_or_else(|| Feed::new(&opened, manner), Ok)?;
        self.feeds.entry(push).or_insert(feed).attach(&self.links[nth].link);
        opened.skipped.map_or(Ok(()), |skipped| Err(gap(&opened.subject, skipped)))
    }
}
