//! A subscription that its owner polls.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tabletide_model::{
    Code, Error, Follow, Identity, Offset, Position, Result, Schema, Shape, Start, Stop, Subject,
    Subscribe, Subscribed, ensure,
};
use tabletide_wire::{Answer, Message};

use super::feed::{Feed, Manner};
use super::patterns::{self, Wanted};
use super::uplink::{Receipt, Terms};
use super::{Closer, Control, Delivery, Patterns, SubscribeOptions, command};
use crate::link::{Link, is_lost, is_passing, lost, unexpected};
use crate::search::Search;
use crate::{Client, interrupt};

const HOME_VISITS: Duration = Duration::from_secs(2);

type OnCommand = Box<dyn FnMut(&str, Result<Vec<String>>) + Send>;

/// The rows of one table, or of all tables and messages that meet some patterns. Each table's come
/// in order, with no gap that is not reported and no repeat.
///
/// It is also an iterator, which ends when the subscription does. Dropping it is like
/// [`close`](Self::close), but cannot report an error.
pub struct Subscription {
    control: Arc<Control>,
    feed: Feed,
    link: Option<Link>,
    opened: Subscribed,
    topic: String,
    began: Instant,
    pub(super) auto_ack: bool,
    reconnect: bool,
    search: Search,
    /// When a pattern that is a guest next tries its home, which may have more for it.
    homesick: Instant,
    /// What the next poll acknowledges.
    last: Option<Receipt>,
    /// Why there will be no more.
    end: Option<Error>,
    /// Whether the link was lost, and the server has not taken the subscriber back.
    cut_off: bool,
    released: bool,
    on_command: Option<OnCommand>,
}

/// Sends a request on a new link, without waiting for the answer.
fn ask(mut link: Link, request: &Message) -> Result<Link> {
    link.outbox.push(request);
    link.flush().map(|()| link)
}

fn answer(link: &mut Link) -> Result<Answer> {
    let Message::Answer(answer) = link.reply(None)? else { return Err(unexpected()) };
    answer.map(|answer| *answer)
}

fn open(client: &Client, request: &Message) -> Result<(Link, Answer)> {
    client.open(|link| {
        let mut link = ask(link, request)?;
        answer(&mut link).map(|answer| (link, answer))
    })
}

impl Subscription {
    /// A name that no table has is taken as the subject of messages, unless only a table would do.
    pub(crate) fn open(
        client: &Client,
        subject: Subject,
        options: SubscribeOptions,
    ) -> Result<Self> {
        let request = options.request(subject.clone(), &client.options().name);
        let is_live =
            request.suits_messages() && request.start == Start::Latest && request.action.is_none();
        if !subject.is_pattern() {
            match Self::open_table(client, request, &options) {
                Err(error) if error.code() == Code::NoSuchTable && is_live => {}
                other => return other,
            }
        }
        Self::open_patterns(client, &[subject.as_str()], options)
    }

    pub(crate) fn open_table(
        client: &Client,
        request: Subscribe,
        options: &SubscribeOptions,
    ) -> Result<Self> {
        let asked = Message::Subscribe(request.clone().into());
        let (link, Answer::Subscribed(opened, server)) = open(client, &asked)? else {
            return Err(unexpected());
        };
        let request = Subscribe { stop: opened.stop, ..request };
        Self::new(client, (link, server), request, opened, None, options)
    }

    pub(crate) fn open_patterns(
        client: &Client,
        names: &[impl AsRef<str>],
        options: SubscribeOptions,
    ) -> Result<Self> {
        let all = patterns::parse(names)?;
        let subject = all.first().cloned().map_or_else(|| Subject::pattern("..."), Ok)?;
        let each = options.request(subject.clone(), &client.options().name);
        let patterns: Vec<_> =
            all.into_iter().map(|pattern| (pattern, !options.no_load_balancing)).collect();
        let mut wanted =
            Wanted { patterns: patterns.iter().cloned().collect(), ..Wanted::default() };
        let request = Follow { patterns, each: each.clone(), resume: None, age: Duration::ZERO };
        let (link, Answer::Places(places, server)) =
            open(client, &Message::Follow(request.into()))?
        else {
            return Err(unexpected());
        };
        wanted.begin(places);
        let (schema, start) =
            ("subject string".parse()?, Position { identity: Identity::MESSAGES, offset: 0 });
        let (stop, shape) = (each.stop, Shape::Append);
        let opened = Subscribed {
            subject,
            schema,
            start,
            stop,
            skipped: None,
            shape,
            has_ids: false,
            is_linked: false,
        };
        Self::new(client, (link, server), each, opened, Some(wanted), &options)
    }

    fn new(
        client: &Client,
        (link, server): (Link, String),
        request: Subscribe,
        opened: Subscribed,
        wanted: Option<Wanted>,
        options: &SubscribeOptions,
    ) -> Result<Self> {
        let manner = Manner {
            action: request.saved_as().map(Into::into),
            saved: request.action.is_some(),
            conflate: request.conflate,
            by_pattern: wanted.is_some(),
            gather_messages: options.gather_messages,
        };
        let mut feed = Feed::new(&opened, manner)?;
        feed.attach(&link);
        let action = request.saved_as().map_or(String::new(), |action| format!("/{action}"));
        let control = Arc::new(Control::new(client.clone(), request, wanted, feed.uplink.clone()));
        control.node.lock().clone_from(&link.node);
        Ok(Self {
            topic: format!("{server}{}{action}", opened.subject),
            control,
            search: Search::at(&link),
            homesick: Instant::now() + HOME_VISITS,
            began: Instant::now(),
            feed,
            link: Some(link),
            opened,
            auto_ack: !options.manual_ack,
            reconnect: !options.no_reconnect,
            last: None,
            end: None,
            cut_off: false,
            released: false,
            on_command: None,
        })
    }

    pub(crate) fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// A way for other threads to end it.
    pub fn closer(&self) -> Closer {
        Closer(self.control.clone())
    }

    /// A way to change its patterns, from any thread.
    pub fn patterns(&self) -> Patterns {
        Patterns(self.control.clone())
    }

    /// Whether it is to patterns and messages, rather than to one table. What is said below of its
    /// table then holds for the one that it last heard of, and means nothing before that.
    pub fn is_by_pattern(&self) -> bool {
        self.control.wanted.is_some()
    }

    /// Is told of each CONTROL message that a poll meets: its command, and what that printed or
    /// why it was refused.
    pub fn on_command(&mut self, function: impl FnMut(&str, Result<Vec<String>>) + Send + 'static) {
        self.on_command = Some(Box::new(function));
    }

    /// The columns of its table's deliveries.
    pub fn schema(&self) -> &Schema {
        &self.feed.lane.schema
    }

    /// How its table's rows come and go.
    pub fn shape(&self) -> Shape {
        self.feed.lane.shape
    }

    /// Whether its table's rows have ids in place of offsets, so that a snapshot comes first.
    pub fn has_ids(&self) -> bool {
        self.feed.lane.has_ids
    }

    /// Its name: `host:port:alias/table/action`.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Where it really started.
    pub fn start_offset(&self) -> Offset {
        self.opened.start.offset
    }

    /// What its offsets belong to.
    pub fn identity(&self) -> Identity {
        self.opened.start.identity
    }

    /// The rows that `reset_offset` passed over.
    pub fn skipped(&self) -> Option<Range<Offset>> {
        self.opened.skipped.clone()
    }

    /// Every selected row before this offset has been delivered.
    pub fn scanned(&self) -> Offset {
        self.feed.lane.next.offset
    }

    /// Whether its tables had no more rows when the server last spoke.
    pub fn caught_up(&self) -> bool {
        self.feed.caught_up()
    }

    /// False from when its connection is lost until the server has taken it back.
    pub fn is_connected(&self) -> bool {
        !self.cut_off
    }

    /// The next delivery, or `None` if none comes in time.
    ///
    /// After an error with [`Code::Gap`] it goes on with the rows after the gap, and it also goes on
    /// after [`Code::Interrupted`]. Any other error is the end; [`Code::Closed`] is a clean one, at
    /// the stop or by an unsubscribe.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        // Reading the clock would be a tenth of the cost of a message that has come already.
        static PAST: LazyLock<Instant> = LazyLock::new(Instant::now);
        let is_here = self.feed.messages.has_more();
        self.receive(if is_here { Some(*PAST) } else { Instant::now().checked_add(timeout) })
    }

    /// The next delivery, for a reader that needs every row up to its stop: any earlier end is an
    /// error.
    pub(crate) fn next_before_stop(&mut self) -> Result<Option<Delivery>> {
        let received = self.receive(None);
        let complete = matches!(self.opened.stop, Stop::At(stop) if self.scanned() >= stop);
        match received {
            Err(error) if error.code() == Code::Closed && complete => Ok(None),
            other => other,
        }
    }

    pub(super) fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Delivery>> {
        if let Some(receipt) = self.last.take() {
            self.feed.uplink.acknowledge(&receipt);
        }
        loop {
            if self.control.is_stopped() {
                self.link = None;
                return Err(self.feed.ended());
            }
            let step = match (self.feed.uplink.refused(), &self.end) {
                (None, Some(end)) => return Err(end.clone()),
                (None, None) => self.step(deadline),
                (again, _) => Ok(again),
            };
            match step {
                Ok(Some(delivery)) if !self.control.is_stopped() => {
                    let receipt = delivery.receipt.as_ref().map(|receipt| &receipt.1);
                    self.last =
                        receipt.filter(|r| self.auto_ack && r.terms != Terms::Free).cloned();
                    return Ok(Some(delivery));
                }
                Ok(_) if deadline.is_none_or(|deadline| Instant::now() < deadline) => {}
                Ok(_) => return Ok(None),
                Err(error) if is_passing(&error) => return Err(error),
                Err(error) => self.give_up_link(error),
            }
        }
    }

    fn step(&mut self, deadline: Option<Instant>) -> Result<Option<Delivery>> {
        loop {
            if let Some(delivery) = self.feed.pending()? {
                return Ok(Some(delivery));
            }
            self.obey();
            self.look_homeward();
            let Some(link) = &mut self.link else {
                return self.dial_again(deadline).map(|()| None);
            };
            let frame = match link.buffered()? {
                None => {
                    self.feed.before_waiting();
                    // Another thread may refuse a delivery, which must then have a chance to come.
                    let soon = Instant::now() + tabletide_wire::HEARTBEAT;
                    link.receive(Some(deadline.map_or(soon, |deadline| deadline.min(soon))))?
                }
                buffered => buffered,
            };
            let Some(frame) = frame else { return Ok(None) };
            if matches!(frame.message, Message::Answer(Ok(_))) {
                (self.search, self.cut_off) = (Search::at(link), false);
            }
            // Or a short patience, with its quick heartbeats, would never let that wait end.
            let is_heartbeat = matches!(frame.message, Message::Heartbeat);
            match self.feed.take(link, frame)? {
                None if !is_heartbeat => {}
                other => return Ok(other),
            }
        }
    }

    fn look_homeward(&mut self) {
        let is_free = || self.is_by_pattern() && self.control.request.saved_as().is_none();
        if self.search.node.is_none()
            || !is_free()
            || !self.reconnect
            || Instant::now() < self.homesick
        {
            return;
        }
        if self.link.is_some() && self.control.client.is_home_up() {
            self.feed.uplink.attach(None);
            (self.link, self.search, self.cut_off) = (None, Search::default(), true);
        }
        self.homesick = Instant::now() + HOME_VISITS;
    }

    fn obey(&mut self) {
        while let Some(line) = self.feed.messages.commands.pop_front() {
            let done =
                command::obey(&line, &self.control.client.enabled_commands(), &self.patterns());
            match (&mut self.on_command, done) {
                (Some(on_command), done) => on_command(&line, done),
                (None, Err(error)) => tracing::warn!("a CONTROL message was refused: {error}"),
                (None, Ok(_)) => {}
            }
        }
    }

    fn resume(&self) -> Result<Link> {
        let Control { client, request, wanted, changing, .. } = &*self.control;
        let Some(wanted) = wanted else {
            let request = Subscribe { resume: Some(self.feed.lane.next), ..request.clone() };
            return ask(self.search.dial(client)?, &Message::Subscribe(request.into()));
        };
        let (link, _changing) = (self.search.dial(client)?, changing.lock());
        self.control.node.lock().clone_from(&link.node);
        let Wanted { patterns, starts } = &*wanted.lock();
        let mut places = starts.clone();
        places.extend(self.feed.places().map(|place| (place.position.identity, place)));
        let (patterns, resume) =
            (Vec::from_iter(patterns.clone()), Some(places.into_values().collect()));
        let (each, age) = (request.clone(), self.began.elapsed());
        ask(link, &Message::Follow(Follow { patterns, each, resume, age }.into()))
    }

    fn dial_again(&mut self, deadline: Option<Instant>) -> Result<()> {
        interrupt::check()?;
        match self.resume() {
            Ok(link) => self.feed.attach(self.link.insert(link)),
            Err(error) if is_lost(&error) => {
                let left =
                    deadline.map_or(Duration::MAX, |d| d.saturating_duration_since(Instant::now()));
                self.control.pause(self.search.after(&self.control.client, &error).min(left));
            }
            // The transport has closed for good, which must not pass for a clean end.
            Err(error) if error.code() == Code::Closed => self.end = Some(lost(error.message())),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn give_up_link(&mut self, error: Error) {
        self.feed.uplink.report();
        let has_more_to_say = self.control.is_stopped() || !(is_lost(&error) || self.cut_off);
        if !(has_more_to_say && self.control.leaves_by_link()) {
            self.feed.uplink.attach(None);
        }
        self.link = None;
        // A server that has no room for one more connection may have it later.
        let may_return = is_lost(&error) || (self.cut_off && error.code() == Code::Limit);
        self.cut_off |= may_return;
        if !may_return {
            self.end = Some(error);
        } else if self.reconnect {
            self.control.pause(self.search.after(&self.control.client, &error));
        } else if !self.control.is_stopped() {
            // Only the server can tell an unsubscribe from a broken link.
            let refusal = self.resume().ok().and_then(|mut link| answer(&mut link).err());
            let refusal = refusal.filter(|refusal| !is_lost(refusal) && !is_passing(refusal));
            self.end = Some(refusal.unwrap_or(error));
        }
    }

    /// Goes on from another offset, and moves the saved position there.
    pub fn seek(&mut self, offset: Offset) -> Result<()> {
        let is_own = !self.control.leaves_by_link() && !self.has_ids();
        ensure!(
            is_own,
            Invalid,
            "only a subscriber to one table that has offsets, and not in a group, can seek"
        );
        self.feed.uplink.attach(None);
        self.set_processed(offset);
        (self.feed.lane.next.offset, self.feed.lane.caught_up, self.link) = (offset, false, None);
        self.end.take_if(|end| matches!(end.code(), Code::Closed | Code::Damaged | Code::Sql));
        Ok(())
    }

    /// Counts the delivery that the next poll would acknowledge as a failed attempt, for a caller
    /// that is about to close because it could not process that.
    pub fn fail_last(&mut self) {
        self.last.take().inspect(|receipt| self.feed.uplink.fail(receipt));
    }

    /// Ends it, and waits until its position is saved. A delivery that has not been acknowledged
    /// will come again.
    pub fn close(mut self) -> Result<()> {
        self.release()
    }

    /// Counts exactly the rows before `offset` as processed, whatever has been acknowledged.
    /// In a group, only acknowledgements count.
    pub fn set_processed(&mut self, offset: Offset) {
        if self.control.request.action.is_some() {
            self.feed.uplink.set(self.feed.lane.next.identity, offset);
            self.last = None;
        }
    }

    fn release(&mut self) -> Result<()> {
        self.control.stop();
        if std::mem::replace(&mut self.released, true) { Ok(()) } else { self.control.release() }
    }
}

impl Iterator for Subscription {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.receive(None) {
            Err(error) if error.code() == Code::Closed => None,
            Err(error) if !is_passing(&error) => {
                self.end = Some(self.feed.ended());
                Some(Err(error))
            }
            other => other.transpose(),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fail_last();
        }
        let _ = self.release();
    }
}
