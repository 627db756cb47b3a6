//! Routes one sender's bundles.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, StringArray, TimestampNanosecondArray};
use tabletide_model::batch::{CodeMaps, Packer, column_bytes};
use tabletide_model::{
    Balance, Bundle, ColumnType, Label, Nanos, Result, Subject, TIME_SUBJECT, ensure, error,
};

use super::Router;
use super::receiver::{Author, Letters, Receiver};
use super::router::Routing;
use super::turns::Turns;
use crate::catalog::Catalog;
use crate::peer::Exchange;
use crate::pool::{Candidate, choose};
use crate::{Right, Session};

/// Beyond this, the oldest of the messages that wait for a pool to have a member are dropped.
const ORPHAN_BYTES: usize = 256 << 20;
const UNKNOWN: u32 = u32::MAX;

/// Takes one connection's messages, in order.
pub struct Sender {
    session: Session,
    known: Known,
    turns: Turns,
}

/// The route of each code in a sender's dictionary of subjects.
#[derive(Default)]
struct Known {
    /// Whose right to each subject is checked, when it is first seen.
    author: Option<Session>,
    /// Of the dictionary, of the routes and of the author's rules.
    epochs: (u64, u64, u64),
    routes: Vec<u32>,
}

/// What came of routing some letters.
#[derive(Default)]
struct Routed {
    received: u64,
    refusal: Option<tabletide_model::Error>,
    /// What receivers that fell too far behind had held.
    back: Vec<Letters>,
}

impl Session {
    /// Begins sending messages.
    pub fn sender(&self) -> Sender {
        let known = Known { author: self.user().map(|_| self.clone()), ..Known::default() };
        Sender { session: self.clone(), known, turns: Turns::default() }
    }
}

impl Sender {
    /// Returns how many copies were given to subscribers. It waits while a pool that it needs is
    /// full. If some messages are refused, the others are still sent.
    pub async fn send(&mut self, bundle: &Bundle) -> Result<u64> {
        let (letters, generation) = (letters(bundle)?, bundle.batch.dictionaries().generation());
        let (Session { router, shared, .. }, is_balanced) =
            (&self.session, bundle.label.balance.is_some());
        loop {
            let (freed, mut asks) = (router.freed.notified(), Vec::new());
            {
                let routing = &mut *router.routing.lock();
                let routes = self.known.look_up(routing, &letters, generation)?;
                if is_balanced {
                    asks = router.watch(routing, &shared.catalog, &routes);
                }
                if !is_balanced
                    || (asks.is_empty()
                        && router.has_room(routing, &shared.catalog, &letters, &routes))
                {
                    let routed = router.route(
                        routing,
                        &shared.catalog,
                        &letters,
                        &routes,
                        &mut self.turns,
                    )?;
                    router.send_again(routing, &shared.catalog, routed.back);
                    return routed.refusal.map_or(Ok(routed.received), Err);
                }
            }
            if asks.is_empty() {
                freed.await;
            }
            for (exchange, ask) in asks {
                exchange.wait(ask).await;
            }
        }
    }

    /// Gives a peer's messages to this server's own subscribers, or to the member that it chose.
    pub(crate) fn relay(&mut self, bundle: &Bundle, from: &Arc<Exchange>) -> Result<()> {
        let mut letters = Letters { author: Author::Peer, ..letters(bundle)? };
        let Session { router, shared, .. } = &self.session;
        let routing = &mut *router.routing.lock();
        let back = if let Label { member: Some(member), lease: Some(lease), .. } = bundle.label {
            // If it has left, the peer is being told.
            let Some(&place) = routing.by_id.get(&member) else { return Ok(()) };
            let receiver = routing.receivers[place as usize].as_mut().expect("it has an id");
            (letters.label.member, letters.attempts) = (Some(member), lease.attempt.checked_sub(1));
            receiver.chosen.extend(0..letters.count() as u32);
            let (first, kept_up) = (receiver.leases.next, receiver.post(&letters)?);
            receiver.relayed.add(from, first..receiver.leases.next, lease.number);
            if kept_up { Vec::new() } else { routing.remove(place, false) }
        } else {
            let generation = bundle.batch.dictionaries().generation();
            let routes = self.known.look_up(routing, &letters, generation)?;
            router.route(routing, &shared.catalog, &letters, &routes, &mut self.turns)?.back
        };
        router.send_again(routing, &shared.catalog, back);
        Ok(())
    }
}

/// Checks a bundle that has come from outside.
fn letters(bundle: &Bundle) -> Result<Letters> {
    let Bundle { schema, batch, label } = bundle;
    let is_whole =
        schema.columns()[0].column_type == ColumnType::Symbol && schema.columns().len() > 1;
    ensure!(is_whole && batch.width() == schema.columns().len(), Protocol, "a bundle is malformed");
    ensure!(batch.rows() > 0, Invalid, "a message needs at least one row");
    ensure!(label.balance != Some(Balance::Key), Invalid, "only a group can balance by key");
    batch.check(schema)?;
    let letters = Letters::new(bundle)?;
    ensure!(letters.rows.column(0).null_count() == 0, Invalid, "a message has no subject");
    Ok(letters)
}

impl Known {
    /// The route of each message.
    fn look_up(
        &mut self,
        routing: &mut Routing,
        letters: &Letters,
        generation: u64,
    ) -> Result<Vec<u32>> {
        routing.routes.make_room();
        let rules = self.author.as_ref().and_then(Session::user).map_or(0, |user| user.version());
        let epochs = (generation, routing.routes.epoch, rules);
        if std::mem::replace(&mut self.epochs, epochs) != epochs {
            self.routes.clear();
        }
        let subjects = letters.rows.column(0).as_dictionary::<Int32Type>();
        let text = subjects.values().as_string::<i32>();
        self.routes.resize(self.routes.len().max(text.len()), UNKNOWN);
        let codes = &subjects.keys().values()[..letters.count()];
        for &code in codes {
            if self.routes[code as usize] == UNKNOWN {
                let subject = Subject::pattern(text.value(code as usize))?;
                self.author.iter().try_for_each(|author| author.check(Right::Publish, &subject))?;
                self.routes[code as usize] = routing.routes.number(subject);
            }
        }
        Ok(codes.iter().map(|&code| self.routes[code as usize]).collect())
    }
}

fn at(receivers: &[Option<Receiver>], place: u32) -> &Receiver {
    receivers[place as usize].as_ref().expect("a route is forgotten when its receiver goes")
}

impl Router {
    #[inline]
    fn find<'a>(
        &self,
        routing: &'a mut Routing,
        catalog: &Catalog,
        number: u32,
    ) -> (&'a mut super::routes::Route, &'a mut [Option<Receiver>]) {
        let Routing { routes, receivers, .. } = routing;
        let is_table = |subject: &Subject| catalog.named(&self.project, subject).is_some();
        let role = |place, subject: &Subject| {
            let Receiver { interest, role, .. } = at(receivers, place);
            (interest.each.suits_messages() && interest.session.may_hear(subject)).then_some(*role)
        };
        (routes.get(number, is_table, role), receivers)
    }

    /// Has the peers that want these routes' subjects name their members. Returns the asks that
    /// are worth waiting for.
    fn watch(
        &self,
        routing: &mut Routing,
        catalog: &Catalog,
        routes: &[u32],
    ) -> Vec<(Arc<Exchange>, u64)> {
        let mut awaited = Vec::new();
        for &number in if routing.sides.is_empty() { &[] } else { routes } {
            let (route, _) = self.find(routing, catalog, number);
            if route.is_watched {
                continue;
            }
            let (subject, before) = (route.subject.clone(), awaited.len());
            for link in route.links().to_vec() {
                let side = routing.sides.get_mut(&link).expect("a link has a side");
                let ask = side.watch(&subject);
                awaited.extend(side.exchange.is_awaited(ask).then_some(link));
            }
            self.find(routing, catalog, number).0.is_watched = awaited.len() == before;
        }
        // One that is overdue is asked too, so that no watch is left without its ask.
        let asks =
            routing.sides.iter().map(|(link, side)| (link, &side.exchange, side.exchange.ask()));
        let asks = asks.filter(|(link, ..)| awaited.contains(link));
        asks.map(|(_, exchange, ask)| (exchange.clone(), ask)).collect()
    }

    /// Whether each pool that the letters need could take one more.
    fn has_room(
        &self,
        routing: &mut Routing,
        catalog: &Catalog,
        letters: &Letters,
        routes: &[u32],
    ) -> bool {
        let balance = letters.label.balance.unwrap_or(Balance::RoundRobin);
        routes.iter().all(|&number| {
            let (route, receivers) = self.find(routing, catalog, number);
            let [_, pool] = route.parts(true, true).map(|part| &route.receivers[part]);
            let balance = if balance == Balance::Sorted { balance } else { Balance::RoundRobin };
            pool.is_empty()
                || choose(balance, &mut 0, pool.len(), |nth| at(receivers, pool[nth]).candidate())
                    .is_some()
        })
    }

    fn route(
        &self,
        routing: &mut Routing,
        catalog: &Catalog,
        letters: &Letters,
        routes: &[u32],
        turns: &mut Turns,
    ) -> Result<Routed> {
        let mut firsts = std::mem::take(&mut routing.turns);
        let (mut routed, mut marked, mut orphans) = (Routed::default(), Vec::new(), Vec::new());
        let (is_retry, is_balanced) = (letters.attempts.is_some(), letters.label.balance.is_some());
        let crosses_links = letters.author == Author::Client;
        for (message, &number) in (0..).zip(routes) {
            let (route, receivers) = self.find(routing, catalog, number);
            route.messages += u64::from(!is_retry);
            if route.is_table && routed.refusal.is_none() {
                let subject = &route.subject;
                routed.refusal = Some(error!(Invalid, "{subject} is a table; publish rows to it"));
            }
            let [copied, pool] = route.parts(is_balanced, crosses_links);
            let (copied, pool) = (&route.receivers[copied], &route.receivers[pool]);
            let look = |nth: usize| {
                let candidate = at(receivers, pool[nth]).candidate();
                // What has come back is in memory already, so moving it takes no more.
                Candidate { has_room: candidate.has_room || is_retry, ..candidate }
            };
            let chosen = letters.label.balance.and_then(|how| {
                let key = route.pool ^ how as u64;
                choose(how, turns.of(key, || firsts.next(key)), pool.len(), look)
            });
            orphans
                .extend((is_retry && chosen.is_none()).then(|| (message, route.subject.clone())));
            let copied = copied.iter().filter(|_| !is_retry).map(|&place| (place, false));
            for (place, is_chosen) in copied.chain(chosen.map(|nth| (pool[nth], true))) {
                let receiver = receivers[place as usize].as_mut().expect("it was just looked at");
                if receiver.copied.is_empty() && receiver.chosen.is_empty() {
                    marked.push(place);
                }
                if is_chosen {
                    receiver.chosen.push(message)
                } else {
                    receiver.copied.push(message)
                }
                routed.received += 1;
            }
        }
        routing.turns = firsts;
        for place in marked {
            match routing.receivers[place as usize].as_mut().map(|receiver| receiver.post(letters))
            {
                Some(Ok(false)) => routed.back.extend(routing.remove(place, false)),
                Some(Err(error)) => routed.refusal = Some(error),
                _ => {}
            }
        }
        if !orphans.is_empty() {
            let (messages, mut subjects): (_, Vec<_>) = orphans.into_iter().unzip();
            subjects.dedup();
            routing.orphans.push_back((letters.only(messages)?, subjects));
        }
        Ok(routed)
    }

    /// Gives balanced messages to other members of their pools, or keeps them until there is one.
    pub(super) fn send_again(&self, routing: &mut Routing, catalog: &Catalog, back: Vec<Letters>) {
        let (mut back, orphans) = (std::collections::VecDeque::from(back), routing.orphans.len());
        while let Some(letters) = back.pop_front() {
            let routes = Known::default().look_up(routing, &letters, 0);
            // If they become orphans, any members that this brings will take them.
            routes.iter().for_each(|routes| drop(self.watch(routing, catalog, routes)));
            match routes.and_then(|routes| {
                self.route(routing, catalog, &letters, &routes, &mut Turns::default())
            }) {
                Ok(routed) => back.extend(routed.back),
                Err(error) => tracing::error!("balanced messages could not be sent again: {error}"),
            }
        }
        if routing.orphans.len() > orphans {
            let (mut bytes, before) = (0, routing.orphans.len());
            let fits = |(letters, _): &&(Letters, _)| {
                bytes += size(letters);
                bytes <= ORPHAN_BYTES
            };
            let dropped = before - routing.orphans.iter().rev().take_while(fits).count();
            let lost: usize =
                routing.orphans.drain(..dropped).map(|(letters, _)| letters.count()).sum();
            if lost > 0 {
                tracing::warn!("dropped {lost} balanced messages whose pool has had no member");
            }
        }
    }

    /// Sends the server's clock to whoever listens for it.
    pub(crate) fn tell_time(&self, catalog: &Catalog, now: Nanos) -> Result<()> {
        let routing = &mut *self.routing.lock();
        if routing.routes.meeting(&TIME_SUBJECT.parse()?).is_empty() {
            return Ok(());
        }
        let schema = Bundle::schema_for(&"time timestamp(UTC)".parse()?)?;
        let time = TimestampNanosecondArray::from(vec![now]).with_timezone("UTC");
        let columns: [ArrayRef; 2] =
            [Arc::new(StringArray::from(vec![TIME_SUBJECT])), Arc::new(time)];
        let batch = Packer::default().pack(&schema, &columns, &mut CodeMaps::default())?;
        let letters = Letters::new(&Bundle { schema, batch, label: Label::default() })?;
        let letters = Letters { author: Author::Clock, ..letters };
        let routes = Known::default().look_up(routing, &letters, 0)?;
        let routed = self.route(routing, catalog, &letters, &routes, &mut Turns::default())?;
        self.send_again(routing, catalog, routed.back);
        Ok(())
    }
}

/// About what letters take, without the dictionaries that they share with others.
fn size(letters: &Letters) -> usize {
    letters.rows.columns().iter().map(|column| 256 + column_bytes(column)).sum()
}
