//! A subscription that its owner polls.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tabletide_model::{
    Code, Error, Identity, Offset, Position, Result, Schema, Stop, Subject, Subscribe, Subscribed,
    random_id,
};
use tabletide_wire::{Answer, Message};

use super::feed::Feed;
use super::{Closer, Control, Delivery, SubscribeOptions};
use crate::link::{Backoff, Link, is_lost, is_passing, lost, unexpected};
use crate::{Client, interrupt};

/// The rows of one table, in order, with no gap that is not reported and no repeat.
///
/// It is also an iterator, which ends when the subscription does. Dropping it is like
/// [`close`](Self::close), but cannot report an error.
pub struct Subscription {
    control: Arc<Control>,
    feed: Feed,
    link: Option<Link>,
    opened: Subscribed,
    topic: String,
    pub(super) auto_ack: bool,
    reconnect: bool,
    backoff: Backoff,
    /// The deliveries that the next poll acknowledges.
    last: Option<Range<u64>>,
    /// Why there will be no more.
    end: Option<Error>,
    /// Whether the link was lost, and the server has not taken the subscriber back.
    cut_off: bool,
    released: bool,
}

/// Sends a request on a new link, without waiting for the answer.
fn ask(mut link: Link, request: Subscribe) -> Result<Link> {
    link.outbox.push(&Message::Subscribe(request.into()));
    link.flush().map(|()| link)
}

fn answer(link: &mut Link) -> Result<(Subscribed, String)> {
    let Message::Answer(answer) = link.reply(None)? else { return Err(unexpected()) };
    let Answer::Subscribed(opened, server) = *answer? else { return Err(unexpected()) };
    Ok((opened, server))
}

impl Subscription {
    pub(crate) fn open(
        client: &Client,
        subject: Subject,
        options: SubscribeOptions,
    ) -> Result<Self> {
        let start = options.real_start();
        let SubscribeOptions { action, stop, reset_offset, selection, with_times, .. } = options;
        let (subscriber, resume) = (random_id(), None);
        let request = Subscribe {
            subject,
            action,
            start,
            stop,
            reset_offset,
            selection,
            with_times,
            subscriber,
            resume,
        };
        let mut link = ask(client.dial()?, request.clone())?;
        let (opened, server) = answer(&mut link)?;
        let action = request.action.as_deref();
        let mut feed = Feed::new(&opened, action, action.is_some())?;
        feed.attach(&link);
        let topic = format!(
            "{server}{}{}",
            opened.subject,
            action.map_or(String::new(), |a| format!("/{a}"))
        );
        let request = Subscribe { stop: opened.stop, ..request };
        Ok(Self {
            control: Arc::new(Control::new(client.clone(), request, feed.uplink.clone())),
            feed,
            link: Some(link),
            opened,
            topic,
            auto_ack: !options.manual_ack,
            reconnect: !options.no_reconnect,
            backoff: Backoff::default(),
            last: None,
            end: None,
            cut_off: false,
            released: false,
        })
    }

    pub(crate) fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// A way for other threads to end it.
    pub fn closer(&self) -> Closer {
        Closer(self.control.clone())
    }

    /// The columns of every delivery.
    pub fn schema(&self) -> &Schema {
        &self.feed.schema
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
        self.feed.next.offset
    }

    /// Whether the table had no more rows when the server last spoke.
    pub fn caught_up(&self) -> bool {
        self.feed.caught_up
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
        self.receive(Instant::now().checked_add(timeout))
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
        if let Some(numbers) = self.last.take() {
            self.feed.uplink.acknowledge(numbers);
        }
        loop {
            if self.control.is_stopped() {
                self.link = None;
                return Err(self.feed.ended());
            }
            if let Some(end) = &self.end {
                return Err(end.clone());
            }
            match self.step(deadline) {
                Ok(Some(delivery)) if !self.control.is_stopped() => {
                    let numbers = delivery.receipt.as_ref().map(|receipt| receipt.1.clone());
                    self.last = numbers.filter(|_| self.auto_ack);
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
        let Some(link) = &mut self.link else { return self.dial_again(deadline).map(|()| None) };
        loop {
            let frame = match link.buffered()? {
                None => {
                    self.feed.uplink.report();
                    link.receive(deadline)?
                }
                buffered => buffered,
            };
            let Some(frame) = frame else { return Ok(None) };
            if matches!(frame.message, Message::Answer(Ok(_))) {
                (self.backoff, self.cut_off) = (Backoff::default(), false);
            }
            if let Some(delivery) = self.feed.take(link, frame)? {
                return Ok(Some(delivery));
            }
        }
    }

    fn resume(&self) -> Result<Link> {
        let request = Subscribe { resume: Some(self.feed.next), ..self.control.request.clone() };
        ask(self.control.client.dial_once()?, request)
    }

    fn dial_again(&mut self, deadline: Option<Instant>) -> Result<()> {
        interrupt::check()?;
        match self.resume() {
            Ok(link) => self.feed.attach(self.link.insert(link)),
            Err(error) if is_lost(&error) => {
                let left =
                    deadline.map_or(Duration::MAX, |d| d.saturating_duration_since(Instant::now()));
                self.control.pause(self.backoff.next().min(left));
            }
            // The transport has closed for good, which must not pass for a clean end.
            Err(error) if error.code() == Code::Closed => self.end = Some(lost(error.message())),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn give_up_link(&mut self, error: Error) {
        self.feed.uplink.report();
        self.feed.uplink.attach(None);
        self.link = None;
        // A server that has no room for one more connection may have it later.
        let may_return = is_lost(&error) || (self.cut_off && error.code() == Code::Limit);
        self.cut_off |= may_return;
        if !may_return {
            self.end = Some(error);
        } else if self.reconnect {
            self.control.pause(self.backoff.next());
        } else if !self.control.is_stopped() {
            // Only the server can tell an unsubscribe from a broken link.
            let refusal = self.resume().ok().and_then(|mut link| answer(&mut link).err());
            let refusal = refusal.filter(|refusal| !is_lost(refusal) && !is_passing(refusal));
            self.end = Some(refusal.unwrap_or(error));
        }
    }

    /// Goes on from another offset, and moves the saved position there.
    pub fn seek(&mut self, offset: Offset) {
        self.feed.uplink.attach(None);
        self.feed.uplink.set(offset);
        self.feed.next = Position { offset, ..self.feed.next };
        (self.link, self.last, self.feed.caught_up) = (None, None, false);
        self.end.take_if(|end| matches!(end.code(), Code::Closed | Code::Damaged));
    }

    /// Ends it, and waits until its position is saved. A delivery that has not been acknowledged
    /// will come again.
    pub fn close(mut self) -> Result<()> {
        self.release()
    }

    /// Counts exactly the rows before `offset` as processed, whatever has been acknowledged.
    pub fn set_processed(&mut self, offset: Offset) {
        self.feed.uplink.set(offset);
        self.last = None;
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
        let _ = self.release();
    }
}
