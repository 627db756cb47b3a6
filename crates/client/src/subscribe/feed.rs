//! Turns the frames of one subscription or push into deliveries, across any number of links.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::Buffer;
use foldhash::{HashMap, HashSet};
use tabletide_model::batch::Decoder;
use tabletide_model::{
    Error, Identity, Offset, Place, Position, Result, Schema, Shape, Stop, Subject, Subscribed,
    error,
};
use tabletide_wire::{Answer, Frame, Message, Rows, take_last};

use super::messages::Messages;
use super::uplink::{Receipt, Terms};
use super::{Delivery, Offsets, Uplink};
use crate::link::{Link, lost, unexpected};

/// One table of a subscription.
pub(super) struct Lane {
    pub(super) subject: Arc<Subject>,
    pub(super) schema: Schema,
    pub(super) shape: Shape,
    /// After the last row that was delivered: where to resume.
    pub(super) next: Position,
    stop: Stop,
    pub(super) caught_up: bool,
    pub(super) has_ids: bool,
    /// Whether the server saves a position, and so wants acknowledgements.
    saved: bool,
    followed: bool,
    is_linked: bool,
    decoder: Decoder,
}

/// What a feed needs to know of its subscription.
#[derive(Default)]
pub(super) struct Manner {
    pub(super) action: Option<Arc<str>>,
    /// Whether its position is saved by what it acknowledges.
    pub(super) saved: bool,
    pub(super) conflate: bool,
    pub(super) by_pattern: bool,
    pub(super) gather_messages: bool,
}

pub(super) struct Feed {
    manner: Manner,
    /// The table whose turn it is, and the others.
    pub(super) lane: Lane,
    others: HashMap<Identity, Lane>,
    pub(super) messages: Messages,
    notices: VecDeque<Error>,
    /// Tables of linked servers that were missing when it resumed. Their servers may yet come back.
    awaited: HashMap<Subject, Position>,
    /// Conflated tables whose last changes have been delivered.
    drained: Vec<Identity>,
    pub(super) uplink: Arc<Uplink>,
}

pub(super) fn gap(subject: &Subject, offsets: Range<Offset>) -> Error {
    let (first, last) = (offsets.start, offsets.end.saturating_sub(1));
    error!(Gap, "offsets {first} to {last} of {subject} were trimmed before they were delivered")
        .with_offsets(offsets)
}

fn dropped(subject: &Subject, offset: Offset) -> Error {
    error!(
        Gap,
        "{subject} was dropped or emptied while the connection was lost, with any rows from offset \
         {offset} on"
    )
}

impl Lane {
    fn new(
        Subscribed { subject, schema, start, stop, shape, has_ids, is_linked, .. }: Subscribed,
        saved: bool,
    ) -> Self {
        let (subject, decoder) = (subject.into(), Decoder::default());
        let saved = saved && shape == Shape::Append && !has_ids;
        let followed = start.identity != Identity::MESSAGES;
        Self {
            subject,
            schema,
            shape,
            next: start,
            stop,
            caught_up: false,
            has_ids,
            saved,
            followed,
            is_linked,
            decoder,
        }
    }
}

impl Feed {
    /// Under a pattern, `opened` only stands in until there is a table.
    pub(super) fn new(opened: &Subscribed, manner: Manner) -> Result<Self> {
        let (lane, uplink) =
            (Lane::new(opened.clone(), manner.saved && !manner.by_pattern), Uplink::new()?);
        if lane.saved {
            uplink.set(lane.next.identity, lane.next.offset);
        }
        let (others, messages, notices, awaited, drained) = Default::default();
        Ok(Self { manner, lane, others, messages, notices, awaited, drained, uplink })
    }

    pub(super) fn attach(&mut self, link: &Link) {
        self.others
            .values_mut()
            .chain([&mut self.lane])
            .for_each(|lane| lane.decoder = Decoder::default());
        self.messages.relink();
        self.drained.clear();
        self.uplink.attach(Some(link.socket.clone()));
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.others
            .values()
            .chain([&self.lane])
            .filter(|lane| lane.next.identity != Identity::MESSAGES)
    }

    pub(super) fn places(&self) -> impl Iterator<Item = Place> {
        self.lanes().map(|lane| Place { position: lane.next, stop: lane.stop })
    }

    pub(super) fn caught_up(&self) -> bool {
        self.lanes().all(|lane| lane.caught_up || !lane.followed)
    }

    /// What an earlier frame has left to deliver.
    #[inline]
    pub(super) fn pending(&mut self) -> Result<Option<Delivery>> {
        if let Some(notice) = self.notices.pop_front() {
            return Err(notice);
        }
        self.messages.next(&self.uplink, self.manner.gather_messages)
    }

    /// Tells the server what it needs to know before the subscriber waits for it.
    pub(super) fn before_waiting(&mut self) {
        self.drained.drain(..).for_each(|table| self.uplink.ask_for_more(table));
        self.uplink.report();
    }

    /// Takes one frame from `link`. A gap is an error after which the feed goes on; its end is
    /// `Closed`.
    pub(super) fn take(
        &mut self,
        link: &Link,
        Frame { message, payload }: Frame,
    ) -> Result<Option<Delivery>> {
        match message {
            // The server cuts the link on an unsubscribe, to get ahead of the rows queued in it.
            Message::Rows(_) if !self.manner.by_pattern && link.socket.is_cut() => {
                return Err(lost("the server cut it"));
            }
            Message::Rows(rows) => return self.delivery(&rows, payload.ok_or_else(unexpected)?),
            Message::Bundle(head) => self.messages.take(head, payload)?,
            Message::Progress { scanned, caught_up } => {
                (self.lane.next.offset, self.lane.caught_up) = (scanned, caught_up);
                if self.lane.saved {
                    self.uplink.pass(self.lane.next.identity, scanned);
                }
            }
            Message::Gap(offsets) => {
                self.lane.next.offset = offsets.end;
                return Err(gap(&self.lane.subject, offsets));
            }
            Message::Turn(table) => {
                let lane = self.others.remove(&table).ok_or_else(unexpected)?;
                self.turn_to(lane);
            }
            Message::Followed(opened) => self.follow(*opened),
            Message::Unfollowed(table, forget) => self.unfollow(table, forget),
            Message::Notice(notice) => return Err(notice),
            Message::End(error) => return Err(error.unwrap_or_else(|| self.ended())),
            Message::Answer(answer) => {
                if let Answer::Places(places, _) = *answer? {
                    self.resumed(&places);
                }
            }
            Message::Heartbeat => {}
            Message::Patience(patience) => self.uplink.hear_patience(patience),
            _ => return Err(unexpected()),
        }
        Ok(None)
    }

    fn turn_to(&mut self, lane: Lane) {
        let last = std::mem::replace(&mut self.lane, lane);
        if ![Identity::MESSAGES, self.lane.next.identity].contains(&last.next.identity) {
            self.others.insert(last.next.identity, last);
        }
    }

    fn follow(&mut self, opened: Subscribed) {
        let start = opened.start;
        let replaced =
            self.awaited.remove(&opened.subject).filter(|old| old.identity != start.identity);
        self.notices.extend(replaced.map(|old| dropped(&opened.subject, old.offset)));
        let known = self.others.remove(&start.identity).map_or(self.lane.next, |lane| lane.next);
        self.turn_to(Lane::new(opened, self.manner.saved));
        if self.lane.saved && known != start {
            self.uplink.set(start.identity, start.offset);
        }
    }

    fn unfollow(&mut self, table: Identity, forget: bool) {
        let is_current = self.lane.next.identity == table;
        let lane = if is_current { Some(&mut self.lane) } else { self.others.get_mut(&table) };
        lane.into_iter().for_each(|lane| lane.followed = false);
        if forget {
            self.others.remove(&table);
            self.uplink.forget(table);
            self.lane.next.identity =
                if is_current { Identity::MESSAGES } else { self.lane.next.identity };
        }
    }

    /// Says what a subscription by pattern may have missed while its link was lost.
    fn resumed(&mut self, places: &[Place]) {
        if self.messages.any_came || self.lanes().next().is_none() {
            self.notices.push_back(error!(
                Gap,
                "the connection was lost, and with it any messages sent meanwhile"
            ));
        }
        let still: HashSet<_> = places.iter().map(|place| place.position.identity).collect();
        let gone =
            self.lanes().filter(|lane| lane.followed && !still.contains(&lane.next.identity));
        let gone: Vec<_> = gone.map(|l| (l.subject.clone(), l.next, l.is_linked)).collect();
        for (subject, next, is_linked) in gone {
            self.unfollow(next.identity, false);
            match is_linked {
                true => _ = self.awaited.insert(Subject::clone(&subject), next),
                false => self.notices.push_back(dropped(&subject, next.offset)),
            }
        }
    }

    pub(super) fn ended(&self) -> Error {
        match self.manner.by_pattern {
            true => error!(Closed, "the subscription has ended"),
            false => error!(Closed, "the subscription to {} has ended", self.lane.subject),
        }
    }

    fn delivery(&mut self, rows: &Rows, mut payload: Buffer) -> Result<Option<Delivery>> {
        let (lane, count) = (&mut self.lane, rows.head.rows as usize);
        let times = rows.with_times.then(|| take_last(&mut payload, count)).transpose()?;
        let (offsets, ids) = match rows.first {
            Some(_) if lane.has_ids => (Offsets::None, Some(Vec::new().into())),
            None if lane.has_ids => (Offsets::None, Some(take_last(&mut payload, count)?)),
            Some(first) => (Offsets::Range(first..first.saturating_add(count as u64)), None),
            None => (Offsets::Each(take_last(&mut payload, count)?), None),
        };
        let data = lane.decoder.batch(&rows.head, payload)?.to_arrow(&lane.schema)?;
        (lane.next.offset, lane.caught_up) = (rows.scanned, rows.caught_up);
        let table = lane.next.identity;
        if self.manner.conflate && lane.has_ids && rows.marks.ends_cycle {
            self.drained.push(table);
        }
        let receipt = match rows.lease {
            Some(lease) => self.uplink.take(table, lease, 1),
            None if lane.saved => Some(self.uplink.deliver(table, rows.scanned)),
            None => Some(Receipt { table, numbers: 0..0, terms: Terms::Free }),
        };
        Ok(receipt.map(|receipt| Delivery {
            subject: lane.subject.clone(),
            action: self.manner.action.clone(),
            data,
            offsets,
            ids,
            times,
            subjects: None,
            kind: rows.marks.kind,
            attempt: rows.lease.map_or(1, |lease| lease.attempt),
            caught_up: rows.caught_up,
            starts_again: rows.marks.starts_again,
            ends_cycle: rows.marks.ends_cycle,
            receipt: Some((self.uplink.clone(), receipt)),
        }))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.uplink.end();
    }
}
