//! Routes one sender's bundles.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, StringArray, TimestampNanosecondArray};
use tabletide_model::batch::{CodeMaps, Packer};
use tabletide_model::{
    Balance, Bundle, ColumnType, Label, Nanos, Result, Subject, TIME_SUBJECT, ensure, error,
};

use super::Router;
use super::receiver::{Letters, Receiver};
use super::router::Routing;
use crate::Session;
use crate::catalog::Catalog;
use crate::pool::{Candidate, choose};

/// Beyond this, the oldest of the messages that wait for a pool to have a member are dropped.
const ORPHAN_BYTES: usize = 256 << 20;
const UNKNOWN: u32 = u32::MAX;

/// Takes one connection's messages, in order.
pub struct Sender {
    session: Session,
    known: Known,
}

/// The route of each code in a sender's dictionary of subjects.
#[derive(Default)]
struct Known {
    /// Of the dictionary and of the routes.
    epochs: (u64, u64),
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
        Sender { session: self.clone(), known: Known::default() }
    }
}

impl Sender {
    /// Returns how many copies were given to subscribers. It waits while a pool that it needs is
    /// full. If some messages are refused, the others are still sent.
    pub async fn send(&mut self, bundle: &Bundle) -> Result<u64> {
        let Bundle { schema, batch, label } = bundle;
        let is_whole =
            schema.columns()[0].column_type == ColumnType::Symbol && schema.columns().len() > 1;
        ensure!(
            is_whole && batch.width() == schema.columns().len(),
            Protocol,
            "a bundle is malformed"
        );
        ensure!(batch.rows() > 0, Invalid, "a message needs at least one row");
        ensure!(label.balance != Some(Balance::Key), Invalid, "only a group can balance by key");
        batch.check(schema)?;
        let letters = Letters::new(bundle)?;
        ensure!(letters.rows.column(0).null_count() == 0, Invalid, "a message has no subject");
        let (Session { router, shared, .. }, generation) =
            (&self.session, batch.dictionaries().generation());
        loop {
            let freed = router.freed.notified();
            {
                let routing = &mut *router.routing.lock();
                let routes = self.known.look_up(routing, &letters, generation)?;
                if label.balance.is_none()
                    || router.has_room(routing, &shared.catalog, &letters, &routes)
                {
                    let routed = router.route(routing, &shared.catalog, &letters, &routes)?;
                    router.send_again(routing, &shared.catalog, routed.back);
                    return routed.refusal.map_or(Ok(routed.received), Err);
                }
            }
            freed.await;
        }
    }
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
        let epochs = (generation, routing.routes.epoch);
        if std::mem::replace(&mut self.epochs, epochs) != epochs {
            self.routes.clear();
        }
        let subjects = letters.rows.column(0).as_dictionary::<Int32Type>();
        let text = subjects.values().as_string::<i32>();
        self.routes.resize(self.routes.len().max(text.len()), UNKNOWN);
        let codes = &subjects.keys().values()[..letters.count()];
        for &code in codes {
            if self.routes[code as usize] == UNKNOWN {
                self.routes[code as usize] =
                    routing.routes.number(Subject::pattern(text.value(code as usize))?);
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
        (
            routes
                .get(number, is_table, |place| at(receivers, place).interest.each.suits_messages()),
            receivers,
        )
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
            let pool = &route.receivers[route.pool..];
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
    ) -> Result<Routed> {
        let (mut routed, mut marked, mut orphans) = (Routed::default(), Vec::new(), Vec::new());
        let is_retry = letters.attempts.is_some();
        for (message, &number) in (0..).zip(routes) {
            let (route, receivers) = self.find(routing, catalog, number);
            if route.is_table && routed.refusal.is_none() {
                let subject = &route.subject;
                routed.refusal = Some(error!(Invalid, "{subject} is a table; publish rows to it"));
            }
            let copies =
                if letters.label.balance.is_some() { route.pool } else { route.receivers.len() };
            let (copied, pool) = route.receivers.split_at(copies);
            let look = |nth: usize| {
                let candidate = at(receivers, pool[nth]).candidate();
                // What has come back is in memory already, so moving it takes no more.
                Candidate { has_room: candidate.has_room || is_retry, ..candidate }
            };
            let chosen = letters
                .label
                .balance
                .and_then(|how| choose(how, &mut route.turn, pool.len(), look));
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
            match routes.and_then(|routes| self.route(routing, catalog, &letters, &routes)) {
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
        let routes = Known::default().look_up(routing, &letters, 0)?;
        let routed = self.route(routing, catalog, &letters, &routes)?;
        self.send_again(routing, catalog, routed.back);
        Ok(())
    }
}

/// About what letters take, without the dictionaries that they share with others.
fn size(letters: &Letters) -> usize {
    let own = |column: &ArrayRef| match column.as_any_dictionary_opt() {
        Some(symbols) => symbols.keys().to_data().get_slice_memory_size(),
        None => column.to_data().get_slice_memory_size(),
    };
    letters.rows.columns().iter().map(|column| 256 + own(column).unwrap_or(0)).sum()
}
