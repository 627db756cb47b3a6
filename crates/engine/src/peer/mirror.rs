//! A *mirror* stands for a peer's table, with the same identity and offsets, and only patterns
//! find it. Its tail is fed over the link, once for all its subscribers. Its log is the peer's: a
//! subscriber that is behind the tail fetches from there.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashMap;
use tabletide_model::{Error, Identity, Offset, Position, Subject, Tree, error};
use tokio::sync::watch;

use super::{Exchange, Peer};
use crate::table::Table;

pub(crate) struct Mirror {
    /// The first row that the link brought.
    pub(crate) first: Offset,
    /// The first row that the peer has.
    pub(super) earliest: AtomicU64,
    /// Until its first snapshot has come, one whose rows have ids is not.
    pub(super) is_shown: AtomicBool,
    /// The peer's tables that its rows come from.
    pub(crate) sources: Vec<tabletide_model::Subject>,
    pub(super) tie: watch::Sender<Tie>,
}

pub(super) struct Tie {
    /// Whose table it is.
    pub(super) peer: Arc<Peer>,
    /// Without one it is *adrift*: nothing feeds it.
    pub(super) exchange: Option<Arc<Exchange>>,
    pub(super) has_ended: bool,
}

impl Mirror {
    pub(super) fn of(table: &Table) -> &Self {
        table.mirror.as_ref().expect("it was made as a mirror")
    }

    pub(crate) fn peer(&self) -> Arc<Peer> {
        self.tie.borrow().peer.clone()
    }

    /// Those of these offsets that the peer has not trimmed.
    pub(crate) fn untrimmed(&self, Range { start, end }: Range<Offset>) -> Range<Offset> {
        self.earliest.load(Ordering::Relaxed).max(start).min(end)..end
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.tie.borrow().has_ended
    }

    pub(super) fn is_adrift(&self) -> bool {
        self.tie.borrow().exchange.is_none()
    }
}

/// A project's. Several peers may have tables of one name.
#[derive(Default)]
pub(crate) struct Mirrors {
    by_identity: HashMap<Identity, Arc<Table>>,
    by_name: Tree<Vec<Arc<Table>>>,
}

impl Mirrors {
    pub(super) fn get(&self, identity: Identity) -> Option<Arc<Table>> {
        self.by_identity.get(&identity).cloned()
    }

    pub(super) fn len(&self) -> usize {
        self.by_identity.len()
    }

    pub(crate) fn meeting(&self, pattern: &Subject) -> Vec<Arc<Table>> {
        let mut found = Vec::new();
        self.by_name.meeting(pattern, |all| found.extend_from_slice(all));
        found.retain(|table| Mirror::of(table).is_shown.load(Ordering::Relaxed));
        found
    }

    pub(super) fn insert(&mut self, table: &Arc<Table>) {
        self.by_identity.insert(table.identity, table.clone());
        self.by_name.change(&table.subject, |all| all.get_or_insert_default().push(table.clone()));
    }

    /// Its subscribers get the rows that it has, and then the reason.
    pub(super) fn end(&mut self, table: &Table, why: Error) {
        self.by_identity.remove(&table.identity);
        self.by_name.change(&table.subject, |all| {
            all.iter_mut().for_each(|all| all.retain(|other| other.identity != table.identity));
            all.take_if(|all| all.is_empty());
        });
        Mirror::of(table).tie.send_modify(|tie| (tie.exchange, tie.has_ended) = (None, true));
        table.fail(why);
    }

    fn all_adrift(&self) -> Vec<Arc<Table>> {
        self.by_identity.values().filter(|table| Mirror::of(table).is_adrift()).cloned().collect()
    }

    /// Where each that is adrift would go on from.
    pub(super) fn adrift(&self) -> Vec<Position> {
        let next =
            |table: &Arc<Table>| Position { identity: table.identity, offset: table.offsets().end };
        self.all_adrift().iter().filter(|table| !table.has_ids()).map(next).collect()
    }

    /// Sets adrift those that a lost link fed.
    pub(super) fn cut_off(&self, exchange: &Arc<Exchange>) {
        for table in self.by_identity.values() {
            let cut =
                |tie: &mut Tie| tie.exchange.take_if(|own| Arc::ptr_eq(own, exchange)).is_some();
            Mirror::of(table).tie.send_if_modified(cut);
        }
    }

    /// Ends those that a peer has come back without.
    pub(super) fn end_adrift(&mut self, is_back: impl Fn(&Peer) -> bool) {
        for table in self.all_adrift().iter().filter(|table| is_back(&Mirror::of(table).peer())) {
            let (subject, next) = (&table.subject, table.offsets().end);
            let why = error!(
                Gap,
                "{subject} was dropped or emptied while the link to its server was lost, with any \
                 rows from offset {next} on"
            );
            self.end(table, why);
        }
    }

    /// Lets go of rows that every subscriber has read, and of mirrors that are of no more use.
    pub(crate) fn tidy(&mut self, is_wanted: impl Fn(&Subject) -> bool) {
        for table in self.all_adrift().iter().filter(|table| !is_wanted(&table.subject)) {
            self.end(table, error!(Closed, "{} is no longer wanted", table.subject));
        }
        for table in self.by_identity.values().filter(|table| table.has_history()) {
            table.retained.lock().evict_passed();
        }
    }
}
