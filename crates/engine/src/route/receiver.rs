//! A subscription by pattern, as the router sees it.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tabletide_model::batch::{CodeMaps, Packer};
use tabletide_model::{
    Bundle, FollowerInfo, Label, Lease, Result, Schema, Selection, Settled, Subject, random_id,
};

use super::mailbox::cost;
use super::relayed::Relayed;
use crate::pool::{Back, Candidate, Leases};
use crate::subscribe::Interest;

/// The balanced messages that one member may hold. Senders wait while a whole pool is at it.
const HELD_BYTES: u64 = 16 << 20;

/// Who has sent some letters. Only a client's cross links.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    Client,
    Peer,
    Clock,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Client,
    /// A peer, which gets one copy for all its subscribers.
    Link,
    /// A subscriber of the peer at this place. It gets only the messages that it is chosen for.
    Member(u32),
}

/// Messages on their way through the router.
#[derive(Clone)]
pub(super) struct Letters {
    pub(super) schema: Schema,
    /// Its first column is the subject.
    pub(super) rows: RecordBatch,
    pub(super) label: Label,
    pub(super) author: Author,
    /// If they have come back from a member, and so are for the pool alone: how many have seen them.
    pub(super) attempts: Option<u32>,
}

impl Letters {
    pub(super) fn new(Bundle { schema, batch, label }: &Bundle) -> Result<Self> {
        let (rows, label) =
            (batch.to_arrow(schema)?, Label { lease: None, member: None, ..*label });
        Ok(Self { schema: schema.clone(), rows, label, author: Author::Client, attempts: None })
    }

    /// What has come back, but for a peer's messages, which the peer sends again.
    pub(super) fn again(back: Vec<Back<Bundle>>) -> Vec<Self> {
        let again = |Back { work, units, seen, .. }: Back<Bundle>| -> Result<Self> {
            let attempts = work.label.lease.map(|lease| lease.attempt - u32::from(!seen));
            Ok(Self { attempts, ..Self::new(&work)?.only(units)? })
        };
        back.into_iter().filter(|back| back.work.label.member.is_none()).flat_map(again).collect()
    }

    pub(super) fn count(&self) -> usize {
        if self.label.each_row { self.rows.num_rows() } else { 1 }
    }

    /// These messages of them.
    pub(super) fn only(&self, messages: Vec<u32>) -> Result<Self> {
        let all = messages.len() == self.count();
        let some = || take_record_batch(&self.rows, &UInt32Array::from(messages));
        let rows = if all { self.rows.clone() } else { some()? };
        Ok(Self { rows, schema: self.schema.clone(), ..*self })
    }
}

pub(super) struct Receiver {
    /// A member's is its link's.
    pub(super) interest: Arc<Interest>,
    pub(super) role: Role,
    /// What links know it by. A subscriber that connects again has another.
    pub(super) id: u64,
    pub(super) name: String,
    /// Each pattern, and whether it puts the subscriber in pools.
    pub(super) patterns: HashMap<Subject, bool>,
    /// Those that peers are asked for on its behalf.
    pub(super) wanted: HashSet<Subject>,
    pub(super) has_had_mail: bool,
    pub(super) leases: Leases<Bundle>,
    pub(super) relayed: Relayed,
    /// Of the letters being routed: those that it gets a copy of, and those that it was chosen for.
    pub(super) copied: Vec<u32>,
    pub(super) chosen: Vec<u32>,
    /// It has dictionaries of its own, so that it is sent no subject or symbol but its own.
    /// A link's members share the link's.
    packer: Arc<Mutex<(Packer, CodeMaps)>>,
}

impl Receiver {
    pub(super) fn new(interest: Arc<Interest>) -> Self {
        Self {
            role: if interest.is_link { Role::Link } else { Role::Client },
            id: random_id(),
            name: interest.each.name.clone(),
            interest,
            patterns: HashMap::default(),
            wanted: HashSet::default(),
            has_had_mail: false,
            leases: Leases::default(),
            relayed: Relayed::default(),
            copied: Vec::new(),
            chosen: Vec::new(),
            packer: Arc::default(),
        }
    }

    /// A member behind this link, which is at `place`.
    pub(super) fn member(&self, place: u32, id: u64, name: String) -> Self {
        let (role, packer) = (Role::Member(place), self.packer.clone());
        Self { role, id, name, packer, ..Self::new(self.interest.clone()) }
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.interest.session.user().map(|user| user.name())
    }

    /// Whether it is this server's own, and takes messages.
    pub(super) fn is_member_for_peers(&self) -> bool {
        self.role == Role::Client && self.interest.each.suits_messages()
    }

    /// Returns the messages to route again.
    pub(super) fn settle(&mut self, numbers: Range<u64>, how: Settled) -> Vec<Letters> {
        let back = self.leases.settle(numbers.clone(), how);
        self.relayed.settle(self.id, &numbers, how, &self.leases);
        Letters::again(back)
    }

    /// One that selects could pass over a message that another member would have wanted.
    pub(super) fn may_pool(&self) -> bool {
        self.interest.each.selection == Selection::default()
    }

    #[inline]
    pub(super) fn candidate(&self) -> Candidate<'_> {
        let (name, load) = (&self.name, self.leases.load + self.chosen.len());
        Candidate { name, load, has_room: self.leases.bytes < HELD_BYTES }
    }

    /// Posts what has been marked for it. Returns whether it has kept up.
    pub(super) fn post(&mut self, letters: &Letters) -> Result<bool> {
        let marked =
            [(std::mem::take(&mut self.copied), false), (std::mem::take(&mut self.chosen), true)];
        let mut kept_up = true;
        for (messages, leased) in marked.into_iter().filter(|(messages, _)| !messages.is_empty()) {
            let (count, Letters { schema, rows, label, attempts, .. }) =
                (messages.len(), letters.only(messages)?);
            let (packer, maps) = &mut *self.packer.lock();
            let batch = packer.pack(&schema, rows.columns(), maps)?;
            let mut bundle = Bundle { schema, batch, label };
            if leased {
                let lease = Lease { number: 0, attempt: attempts.unwrap_or(0) + 1, failures: None };
                bundle.label.lease = Some(lease);
                let number = self.leases.grant(bundle.clone(), count, cost(&bundle));
                bundle.label.lease = Some(Lease { number, ..lease });
                bundle.label.member = (self.role != Role::Client).then_some(self.id);
            }
            kept_up &= self.interest.mailbox.put(bundle);
        }
        self.has_had_mail |= letters.author != Author::Clock;
        self.interest.bell.notify_one();
        Ok(kept_up)
    }

    pub(super) fn info(&self) -> FollowerInfo {
        let Interest { each, session, mailbox, .. } = &*self.interest;
        let mut patterns: Vec<_> = self.patterns.clone().into_iter().collect();
        patterns.sort_by_cached_key(|(pattern, _)| pattern.as_str().to_ascii_lowercase());
        let (name, peer) = (each.name.clone(), session.peer.to_string());
        let (waiting_bytes, unacknowledged) = (mailbox.bytes(), self.leases.load as u64);
        FollowerInfo { name, peer, patterns, waiting_bytes, unacknowledged }
    }
}
