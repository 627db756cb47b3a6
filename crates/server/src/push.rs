//! Runs a push: dials its receiver, delivers, and dials again for as long as the push exists.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use tabletide_engine::{Push, Route};
use tabletide_model::{Endpoint, Error, Result, ensure, error};
use tabletide_wire::{Answer, Inbox, Message, Outbox};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout};

use crate::Plain;
use crate::deliver::deliver;
use crate::link::{Link, lost, unexpected};
use crate::server::Shared;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A host that the server may push to: `HOST` for any port, or `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Allowed {
    host: String,
    port: Option<u16>,
}

impl FromStr for Allowed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.parse::<IpAddr>().is_ok() || !(text.is_empty() || text.contains(':')) {
            return Ok(Self { host: text.into(), port: None });
        }
        text.parse().map(|Endpoint { host, port }| Self { host, port: Some(port) })
    }
}

impl Allowed {
    fn covers(&self, receiver: &Endpoint, address: SocketAddr) -> bool {
        let Self { host, port } = self;
        let same_host =
            host.eq_ignore_ascii_case(&receiver.host) || host.parse() == Ok(address.ip());
        same_host && port.is_none_or(|port| port == address.port())
    }
}

pub(crate) fn check(
    receiver: &Endpoint,
    Route { address, caller }: Route,
    allowed: &[Allowed],
) -> Result<()> {
    let this_host = |ip: IpAddr| ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
    let own = address.ip() == caller || (this_host(address.ip()) && this_host(caller));
    ensure!(
        own || allowed.iter().any(|allowed| allowed.covers(receiver, address)),
        Denied,
        "{receiver} is not the caller's own address; start the server with --allow-push {receiver}"
    );
    Ok(())
}

/// The address to dial for a receiver. It is fixed now, so that a name cannot later be pointed
/// somewhere that the caller was not allowed.
pub(crate) async fn resolve(
    receiver: &Endpoint,
    caller: IpAddr,
    allowed: &[Allowed],
) -> Result<Route> {
    ensure!(receiver.port != 0, Invalid, "a receiver's port cannot be 0");
    let found = lookup_host((receiver.host.as_str(), receiver.port)).await;
    let found = found.map_err(|e| error!(Invalid, "cannot find {receiver}: {e}"))?;
    let mut routes: Vec<_> = found.map(|address| Route { address, caller }).collect();
    routes.sort_by_key(|route| route.address.ip() != caller);
    let checked = routes.into_iter().map(|route| check(receiver, route, allowed).map(|()| route));
    checked.reduce(Result::or).unwrap_or_else(|| Err(error!(Invalid, "{receiver} has no address")))
}

/// As [`resolve`], for a push. Its rows travel without TLS.
pub(crate) async fn route(shared: &Shared, receiver: &Endpoint, caller: IpAddr) -> Result<Route> {
    let route = resolve(receiver, caller, &shared.allow_push).await?;
    check_plain(shared, receiver, route.address).map(|()| route)
}

fn check_plain(shared: &Shared, receiver: &Endpoint, address: SocketAddr) -> Result<()> {
    let is_named = shared.allow_push.iter().any(|allowed| allowed.covers(receiver, address));
    ensure!(
        is_named || address.ip().is_loopback() || shared.access.plain == Plain::Anywhere,
        Denied,
        "a push to {receiver} would cross the network without TLS; subscribe instead, or start the \
         server with --allow-push {receiver}"
    );
    Ok(())
}

/// Takes up a push from before the start, unless its receiver is no longer allowed.
pub(crate) fn resume(push: Push, shared: &Shared) {
    let (receiver, route) = (push.receiver(), push.route());
    match check(receiver, route, &shared.allow_push).and(check_plain(
        shared,
        receiver,
        route.address,
    )) {
        Ok(()) => drop(tokio::spawn(run(push, shared.silence_timeout))),
        Err(error) => push.set_trouble(error.message().into()),
    }
}

pub(crate) async fn run(push: Push, silence: Duration) {
    let mut pause = FIRST_PAUSE;
    while push.exists() {
        let began = Instant::now();
        let why = attempt(&push, silence).await.unwrap_or_else(|error| error);
        push.set_trouble(why.message().into());
        pause = if began.elapsed() > LONGEST_PAUSE {
            FIRST_PAUSE
        } else {
            (2 * pause).min(LONGEST_PAUSE)
        };
        sleep(pause).await;
    }
}

/// Either way, it says why the rows stopped.
async fn attempt(push: &Push, silence: Duration) -> Result<Error> {
    let stream = timeout(silence, TcpStream::connect(push.route().address)).await.map_err(lost)?;
    let stream = stream.map_err(|e| error!(Unavailable, "cannot reach the receiver: {e}"))?;
    crate::link::tune(&stream);
    let mut link = Link::new(stream, Inbox::dialling(), Outbox::dialling());
    link.writer
        .send(&Message::Offer { push: push.id(), action: push.action().map(Into::into) })
        .await?;
    let resume = match link.reader.message_within(silence).await? {
        Message::Accept(resume) => resume,
        Message::End(Some(error)) => return Err(error.within("the push was declined")),
        _ => return Err(unexpected()),
    };
    match push.subscribe(resume).await {
        Ok((subscription, opened)) => {
            link.writer.outbox.push(&Message::Answer(Ok(Answer::Subscribed(
                opened,
                String::new(),
            )
            .into())));
            Ok(deliver(link, subscription, silence, None).await)
        }
        Err(error) => link.writer.send(&Message::Answer(Err(error.clone()))).await.map(|()| error),
    }
}
