//! What a system must offer for messages to subjects.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::checks::Setup;
use crate::contestant::{Publisher, Subscriber};
use crate::rows::{Row, pool};
use crate::tally::Tally;

/// One server, or two that are linked, with senders on one and subscribers on the other.
pub(super) trait Bus: Sized {
    type Sender: Sender;
    type Subscriber: Subscriber + Repattern;

    fn start(setup: &Setup, dir: &Path, linked: bool) -> Result<Self>;

    /// Its own spelling of one of Tabletide's subjects or patterns.
    fn spell(subject: &str) -> String;

    fn sender(&self, balanced: bool) -> Result<Self::Sender>;

    /// One connection. If `balanced`, it is in a pool.
    fn subscriber(&self, patterns: &[String], balanced: bool) -> Result<Self::Subscriber>;
}

/// It pipelines.
pub(super) trait Sender: Send {
    fn send(&mut self, subject: &str, row: &Row) -> Result<()>;

    /// Sends what is queued, without waiting for an answer.
    fn flush(&mut self) -> Result<()>;

    /// Sends what is queued, and fails if the server is known to have refused any.
    fn confirm(&mut self) -> Result<()>;
}

pub(super) trait Repattern {
    /// Drops its oldest patterns, which are `old`, and takes `new`.
    fn replace(&mut self, old: &[String], new: &[String]) -> Result<()>;
}

/// Sends each row of the pool, in turn, to a subject that was spelled before the clock started.
pub(super) struct Route<S> {
    sender: S,
    subjects: Vec<Arc<str>>,
    next: usize,
}

impl<S> Route<S> {
    pub(super) fn new<B: Bus<Sender = S>>(
        bus: &B,
        subjects: impl Iterator<Item = String>,
        balanced: bool,
    ) -> Result<Self> {
        // One copy of each, as a feed handler would keep them.
        let mut known = HashMap::<_, Arc<str>>::new();
        let spell =
            |name| known.entry(name).or_insert_with_key(|n: &String| B::spell(n).into()).clone();
        Ok(Self { sender: bus.sender(balanced)?, subjects: subjects.map(spell).collect(), next: 0 })
    }
}

impl<S: Sender> Publisher<()> for Route<S> {
    #[inline]
    fn send_row(&mut self, row: &Row) -> Result<()> {
        let subject = &self.subjects[self.next];
        self.next = if self.next + 1 == self.subjects.len() { 0 } else { self.next + 1 };
        self.sender.send(subject, row)
    }

    fn send_batch(&mut self, (): &()) -> Result<()> {
        bail!("a message has one row")
    }

    fn flush(&mut self) -> Result<()> {
        self.sender.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.sender.confirm()
    }
}

/// Waits until the sender's server has heard of a new subscription, and so of all before it.
pub(super) fn await_route<B: Bus>(bus: &B, patience: Duration) -> Result<()> {
    let subject = [B::spell("/probe")];
    await_message(
        &mut bus.sender(false)?,
        &subject[0],
        &mut bus.subscriber(&subject, false)?,
        patience,
    )
}

/// Sends to a subject until a message arrives.
pub(super) fn await_message(
    sender: &mut impl Sender,
    subject: &str,
    subscriber: &mut impl Subscriber,
    patience: Duration,
) -> Result<()> {
    let (mut tally, began) = (Tally::default(), Instant::now());
    while tally.rows() == 0 {
        ensure!(began.elapsed() < patience, "no message to {subject} arrived");
        sender.send(subject, &pool()[0])?;
        sender.confirm()?;
        subscriber.receive(&mut tally)?;
    }
    Ok(())
}
