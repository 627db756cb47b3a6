//! Acts on what comes from a peer. It never waits for a subscriber, or for the link itself.

use std::sync::Arc;

use foldhash::HashMap;
use tabletide_model::{Identity, Result, Word, ensure, error, limits};

use super::feeding::Feeding;
use super::fetch::Fetched;
use super::peers::{Joined, Linked};
use super::{Cargo, FETCHED, Peer};
use crate::{Delivery, Sender};

/// Takes in all that comes over one link. Dropping it tells the engine that the link is down.
pub struct Incoming {
    linked: Arc<Linked>,
    projects: HashMap<Arc<str>, Project>,
}

struct Project {
    joined: Joined,
    peer: Arc<Peer>,
    sender: Sender,
    tables: HashMap<Identity, Feeding>,
    fetched: Vec<Delivery>,
    fetched_bytes: usize,
    /// The runs that fed this link's mirrors before it: the peer's own, before it restarted.
    earlier_runs: Vec<u64>,
    /// Whether some mirror may be adrift, whose table could be dropped without a word.
    has_adrift: bool,
}

impl Incoming {
    pub(super) fn new(linked: Arc<Linked>) -> Self {
        Self { linked, projects: HashMap::default() }
    }

    /// Is ready once the peer knows all that this server wanted when the link came up.
    pub fn introduced(&self) -> impl Future<Output = ()> + use<> {
        let exchanges = self.linked.exchanges();
        async move {
            for exchange in exchanges {
                exchange.answered(1).await;
            }
        }
    }

    /// An error ends the link.
    pub async fn take(&mut self, project: &Arc<str>, cargo: Cargo) -> Result<()> {
        if !self.projects.contains_key(project) {
            let (joined, peer) = (self.linked.join(project)?, self.linked.peer.clone());
            let (sender, earlier_runs) = (joined.interest.session.sender(), vec![peer.run]);
            let (tables, fetched) = Default::default();
            let new = Project {
                joined,
                peer,
                sender,
                tables,
                fetched,
                fetched_bytes: 0,
                earlier_runs,
                has_adrift: false,
            };
            self.projects.insert(project.clone(), new);
        }
        let project = self.projects.get_mut(project).expect("it was just put there");
        match cargo {
            Cargo::Messages(bundle) => project.sender.relay(&bundle, &project.joined.exchange),
            Cargo::Rows(FETCHED, delivery) => project.keep_fetched(delivery),
            Cargo::Rows(identity, delivery) => project.table(identity)?.take(delivery),
            Cargo::Word(word) => project.hear(word).await,
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.linked.part();
    }
}

impl Project {
    fn table(&mut self, identity: Identity) -> Result<&mut Feeding> {
        self.tables.get_mut(&identity).ok_or_else(|| error!(Protocol, "that table is unknown"))
    }

    fn keep_fetched(&mut self, delivery: Delivery) -> Result<()> {
        ensure!(
            self.fetched_bytes <= limits::FRAME_BYTES,
            Protocol,
            "more rows came than were fetched"
        );
        self.fetched_bytes += delivery.batch.bytes() + 256;
        self.fetched.push(delivery);
        Ok(())
    }

    async fn hear(&mut self, word: Word) -> Result<()> {
        let Joined { exchange, interest, fetches } = &self.joined;
        let router = &interest.session.router;
        match word {
            Word::Resume(positions) => interest.expect(positions),
            Word::Want(patterns) => {
                interest.add(patterns.into_iter().map(|p| (p, false)).collect(), false).await?;
            }
            Word::Unwant(patterns) => interest.remove(&patterns),
            Word::Watch(_) | Word::Member { .. } | Word::Gone { .. } | Word::Settle { .. } => {
                router.hear_peer(interest, word);
            }
            Word::Ask => {
                interest.expect_no_more();
                exchange.say(Word::Answer);
            }
            Word::Answer => {
                let is_first = exchange.hear_answer() == 1;
                let is_same = |other: &Peer| {
                    self.earlier_runs.contains(&other.run)
                        || (other.address.is_some() && other.address == self.peer.address)
                };
                router.mirrors(|mirrors| {
                    if is_first || (self.has_adrift && exchange.is_settled()) {
                        mirrors.end_adrift(is_same);
                        self.has_adrift = false;
                    }
                });
            }
            Word::Table(original) => {
                let identity = original.start.identity;
                let (feeding, earlier) =
                    Feeding::begin(&interest.session, *original, &self.peer, exchange)?;
                self.earlier_runs.extend(earlier.filter(|run| !self.earlier_runs.contains(run)));
                self.tables.insert(identity, feeding);
            }
            Word::Columns(identity, schema) => self.table(identity)?.widen(schema)?,
            Word::Trimmed(identity, earliest) => self.table(identity)?.set_earliest(earliest),
            Word::Skip(identity, next) => self.table(identity)?.skip(next)?,
            Word::Unfollowed(identity, why) => {
                self.has_adrift |= why.is_none();
                self.tables.remove(&identity).into_iter().for_each(|fed| fed.end(why.clone()));
            }
            Word::Fetch { .. } => {
                fetches
                    .try_send(word)
                    .map_err(|_| error!(Limit, "too many fetches are waiting"))?;
            }
            Word::Fetched { number, reached } => {
                let deliveries = std::mem::take(&mut self.fetched);
                self.fetched_bytes = 0;
                exchange
                    .hear_fetched(number, reached.map(|reached| Fetched { deliveries, reached }));
            }
        }
        Ok(())
    }
}
