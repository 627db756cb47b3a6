//! Who is subscribed to a table, and the positions that are saved for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tabletide_model::{
    Endpoint, Error, Filter, Offset, Position, Result, SubscriptionInfo, check_name, ensure, error,
};
use tokio::sync::{Mutex, SetOnce};

use crate::Session;
use crate::table::Table;

/// Saved positions on one table.
const ACTIONS: usize = 65_536;
/// How many unsubscribed subscribers without an action are remembered, to be told so on return.
const UNSUBSCRIBED: usize = 16_384;

/// What a position is saved under. Part of the stored format.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ActionKey {
    /// Only a push can do without one.
    pub(crate) action: Option<String>,
    pub(crate) receiver: Option<Endpoint>,
}

impl ActionKey {
    pub(crate) fn named(action: &str) -> Result<Self> {
        check_name("action", action, "")?;
        Ok(Self { action: Some(action.into()), receiver: None })
    }

    pub(crate) fn push(mut receiver: Endpoint, action: Option<&str>) -> Result<Self> {
        receiver.host.make_ascii_lowercase();
        let action = action.map(Self::named).transpose()?.and_then(|key| key.action);
        Ok(Self { action, receiver: Some(receiver) })
    }
}

impl fmt::Display for ActionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.receiver, &self.action) {
            (Some(receiver), Some(action)) => write!(f, "push {action} to {receiver}"),
            (Some(receiver), None) => write!(f, "push to {receiver}"),
            (None, action) => write!(f, "action {}", action.as_deref().unwrap_or_default()),
        }
    }
}

/// Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    /// The row after the last that was processed.
    pub(crate) position: Position,
    /// The subscriber that had it last, and whether it may come back.
    pub(crate) holder: u64,
    pub(crate) held: bool,
    pub(crate) owner: Owner,
}

/// Whose a saved position is. Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Owner {
    /// It has been used only while the server had no users.
    Nobody,
    Push(PushSettings),
    /// A user's or, without a name, that of the program that embeds the server.
    Action(Option<String>),
    /// Likewise, but other users may join it.
    Group(Option<String>),
}

impl Owner {
    pub(crate) fn user(&self) -> Option<&str> {
        match self {
            Self::Nobody => None,
            Self::Push(PushSettings { user, .. }) | Self::Action(user) | Self::Group(user) => {
                user.as_deref()
            }
        }
    }
}

/// Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PushSettings {
    pub(crate) filter: Option<Filter>,
    pub(crate) reset_offset: bool,
    pub(crate) route: super::Route,
    /// Whose rights it has.
    pub(crate) user: Option<String>,
}

pub(crate) type Actions = BTreeMap<ActionKey, Saved>;

/// A subscriber that is connected.
pub(super) struct Live {
    pub(super) subscriber: u64,
    pub(super) key: Option<ActionKey>,
    pub(super) peer: Arc<str>,
    pub(super) user: OnceLock<String>,
    /// The next row to be sent.
    pub(super) sent: AtomicU64,
    /// Whether one that conflates is ready for the next changes.
    pub(super) wants_more: AtomicBool,
    /// Whether it is a linked server, which no client can unsubscribe.
    pub(super) is_link: AtomicBool,
    pub(super) ended: SetOnce<Error>,
    /// Held while rows may be on their way to it.
    pub(super) carrying: Mutex<()>,
}

/// Subscribers that have been told to end.
pub(crate) struct Ending(Vec<Arc<Live>>);

impl Ending {
    /// Waits until no more rows can reach them.
    pub(crate) async fn wait(self) {
        for live in self.0 {
            drop(live.carrying.lock().await);
        }
    }
}

/// Changes to `actions` take effect at once, and are logged from `unsaved` afterwards.
#[derive(Default)]
pub(crate) struct Subscribers {
    pub(crate) actions: Actions,
    pub(crate) unsaved: BTreeSet<ActionKey>,
    pub(super) live: HashMap<u64, Arc<Live>>,
    /// Why each push or group that is not getting on is not.
    pub(super) trouble: BTreeMap<ActionKey, String>,
    unsubscribed: VecDeque<u64>,
}

pub(crate) fn unsubscribed(table: &Table) -> Error {
    error!(Closed, "the subscription to {} was unsubscribed", table.subject)
}

impl Subscribers {
    pub(crate) fn new(actions: Actions) -> Self {
        Self { actions, ..Self::default() }
    }

    pub(crate) fn take_unsaved(&mut self) -> impl Iterator<Item = (ActionKey, Option<Saved>)> {
        let keys = std::mem::take(&mut self.unsaved).into_iter();
        keys.map(|key| (key.clone(), self.actions.get(&key).cloned()))
    }

    /// Takes in a position that has been committed.
    pub(crate) fn replay(&mut self, key: ActionKey, saved: Option<Saved>) {
        self.unsaved.remove(&key);
        self.actions.remove(&key);
        self.actions.extend(saved.map(|saved| (key, saved)));
    }

    /// Checks that a subscriber may begin, or come back, and returns its saved position.
    pub(super) fn admit(
        &self,
        table: &Table,
        key: Option<&ActionKey>,
        subscriber: u64,
        returning: bool,
    ) -> Result<Option<Position>> {
        let Some(key) = key else {
            let gone = returning && self.unsubscribed.contains(&subscriber);
            return if gone { Err(unsubscribed(table)) } else { Ok(None) };
        };
        let saved = self.actions.get(key);
        let other = saved.filter(|saved| saved.holder != subscriber);
        let subject = &table.subject;
        if let Some(other) =
            other.filter(|other| returning || self.live.contains_key(&other.holder))
        {
            let at =
                self.live.get(&other.holder).map_or(String::new(), |l| format!(" at {}", l.peer));
            return Err(error!(
                SubscriptionExists,
                "another subscriber{at} has {key} on {subject}; unsubscribe it, or use another name"
            ));
        }
        if returning && !saved.is_some_and(|saved| saved.held) {
            return Err(unsubscribed(table));
        }
        let fits = saved.is_some() || self.actions.len() < ACTIONS;
        ensure!(fits, Limit, "a table may have at most {ACTIONS} saved positions");
        Ok(saved.map(|saved| saved.position))
    }

    /// Fails unless `caller` may take up this action, or join it. One that is nobody's becomes theirs.
    pub(super) fn claim(
        &mut self,
        caller: &Session,
        table: &Table,
        key: &ActionKey,
        joins: bool,
    ) -> Result<()> {
        match self.actions.get_mut(key).map(|saved| &mut saved.owner) {
            Some(owner @ Owner::Nobody) if caller.shared.users.is_some() => {
                let user = caller.user().map(|user| user.name().into());
                *owner = if joins { Owner::Group(user) } else { Owner::Action(user) };
                self.unsaved.insert(key.clone());
                Ok(())
            }
            Some(Owner::Group(_)) if joins => Ok(()),
            _ => self.check_owner(caller, table, key),
        }
    }

    fn check_owner(&self, caller: &Session, table: &Table, key: &ActionKey) -> Result<()> {
        let Some(saved) = self.actions.get(key) else { return Ok(()) };
        let checked = caller.check_owner(saved.owner.user(), &table.subject);
        checked.map_err(|error| error.within(format_args!("{key} is another user's")))
    }

    pub(super) fn save(&mut self, key: ActionKey, saved: Saved) {
        self.actions.insert(key.clone(), saved);
        self.unsaved.insert(key);
    }

    /// Adds a subscriber, in place of any earlier connection of the same one.
    pub(super) fn attach(&mut self, live: Arc<Live>) {
        self.end(live.subscriber, &error!(Closed, "the subscriber has connected again"));
        self.live.insert(live.subscriber, live);
    }

    fn end(&mut self, subscriber: u64, why: &Error) -> Option<Arc<Live>> {
        self.live.remove(&subscriber).inspect(|live| drop(live.ended.set(why.clone())))
    }

    fn end_if(&mut self, why: &Error, ends: impl Fn(&Live) -> bool) {
        let ended = self.live.extract_if(|_, live| ends(live));
        ended.for_each(|(_, live)| drop(live.ended.set(why.clone())));
    }

    pub(crate) fn end_all(&mut self, why: &Error) {
        self.end_if(why, |_| true);
        *self = Self::default();
    }

    pub(crate) fn end_saved(&mut self, why: &Error) {
        self.end_if(why, |live| live.key.is_some());
    }

    /// Ends the clients that have been sent all before `end`.
    pub(crate) fn end_waiting(&mut self, end: Offset, why: &Error) {
        let is_link = |live: &Live| live.is_link.load(Ordering::Relaxed);
        self.end_if(why, |live| live.sent.load(Ordering::Relaxed) >= end && !is_link(live));
    }

    /// Moves a position on behalf of its holder. Returns whether it moved.
    pub(super) fn advance(
        &mut self,
        table: &Table,
        key: &ActionKey,
        holder: u64,
        to: Offset,
    ) -> bool {
        let to = to.min(table.offsets().end);
        let own = |saved: &&mut Saved| {
            saved.holder == holder && saved.position.identity == table.identity
        };
        let Some(saved) = self.actions.get_mut(key).filter(own) else { return false };
        let moved = std::mem::replace(&mut saved.position.offset, to) != to;
        if moved && !self.unsaved.contains(key) {
            self.unsaved.insert(key.clone());
        }
        moved
    }

    pub(crate) fn release(
        &mut self,
        table: &Table,
        key: ActionKey,
        subscriber: u64,
        processed: Offset,
    ) {
        self.end(subscriber, &unsubscribed(table));
        self.advance(table, &key, subscriber, processed);
    }

    /// Ends an action, or else the subscribers without one, as far as `caller` may.
    pub(crate) fn unsubscribe(
        &mut self,
        caller: &Session,
        table: &Table,
        key: Option<ActionKey>,
        remove: bool,
    ) -> Result<Ending> {
        if let Some(key) = key {
            return self
                .check_owner(caller, table, &key)
                .and_then(|()| self.stop(table, key, remove));
        }
        let subject = &table.subject;
        let clients = self.live.values().filter(|live| !live.is_link.load(Ordering::Relaxed));
        let may_end =
            |live: &Live| caller.check_owner(live.user.get().map(|u| &**u), subject).is_ok();
        let unnamed = clients.filter(|live| live.key.is_none() && may_end(live));
        let unnamed: Vec<_> = unnamed.map(|live| live.subscriber).collect();
        ensure!(
            !unnamed.is_empty(),
            NoSuchSubscription,
            "{subject} has no subscription without an action; name the action"
        );
        let ended = unnamed.iter().filter_map(|&id| self.end(id, &unsubscribed(table)));
        let ending = Ending(ended.collect());
        self.unsubscribed.extend(unnamed);
        self.unsubscribed.drain(..self.unsubscribed.len().saturating_sub(UNSUBSCRIBED));
        Ok(ending)
    }

    /// Ends an action or a push, whoever owns it.
    pub(super) fn stop(&mut self, table: &Table, key: ActionKey, remove: bool) -> Result<Ending> {
        let (subject, saved) = (&table.subject, self.actions.remove(&key));
        let saved = saved.ok_or_else(|| error!(NoSuchSubscription, "{subject} has no {key}"))?;
        let ending = Ending(Vec::from_iter(self.end(saved.holder, &unsubscribed(table))));
        self.trouble.remove(&key);
        self.actions.extend((!remove).then(|| (key.clone(), Saved { held: false, ..saved })));
        self.unsaved.insert(key);
        Ok(ending)
    }

    pub(crate) fn check_trim(&self, table: &Table, before: Offset) -> Result<()> {
        for (key, Saved { position: Position { identity, offset }, .. }) in &self.actions {
            ensure!(
                *identity != table.identity || *offset >= before,
                PositionInTheWay,
                "{key} has only reached offset {offset} of {}; unsubscribe it, or force the trim",
                table.subject
            );
        }
        Ok(())
    }

    pub(crate) fn describe(&self, table: &Table) -> Vec<SubscriptionInfo> {
        let offsets = table.offsets();
        let info = |offset: Offset, live: Option<&Arc<Live>>| SubscriptionInfo {
            subject: table.subject.clone(),
            action: None,
            peer: live.map(|live| live.peer.to_string()),
            push: None,
            offset,
            lag: if table.has_ids() {
                0
            } else {
                offsets.end.saturating_sub(offset.max(offsets.start))
            },
            trouble: None,
        };
        let named = self.actions.iter().map(|(key, saved)| {
            let stale = (saved.position.identity != table.identity)
                .then(|| "the table has been emptied since the position was saved".into());
            SubscriptionInfo {
                action: key.action.clone(),
                push: key.receiver.clone(),
                trouble: self.trouble.get(key).cloned().or(stale),
                ..info(saved.position.offset, self.live.get(&saved.holder))
            }
        });
        let unnamed = self.live.values().filter(|live| live.key.is_none());
        named
            .chain(unnamed.map(|live| info(live.sent.load(Ordering::Relaxed), Some(live))))
            .collect()
    }
}
