//! Copies a subscription to the output. Rows count as processed only once they have left it.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use tabletide_client::{Code, Delivery, Error, Offset, Offsets, Subject, Subscription};
use tabletide_model::error;

use crate::deliveries::Deliveries;
use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::reader_has_gone;
use crate::{counted, say};

/// Why there are no more rows, after which the output can still be finished.
type Ended = tabletide_client::Result<()>;

pub(crate) struct Terms {
    /// Whether flushed rows can be read before the output is finished.
    pub(crate) streaming: bool,
    pub(crate) has_action: bool,
    pub(crate) in_group: bool,
    pub(crate) has_stop: bool,
    pub(crate) limit: Option<u64>,
    /// How long to wait for a server that has gone away.
    pub(crate) patience: Option<Duration>,
}

pub(crate) struct Copy {
    subscription: Subscription,
    output: Deliveries,
    terms: Terms,
    /// How many more rows the limit allows.
    left: u64,
    /// For the only reader of one table: every selected row before this is in the output.
    written: Option<Offset>,
    /// For any other: the deliveries that are in the output, and have not left it.
    unflushed: Vec<Delivery>,
    /// The first row of the last delivery that the limit left out.
    cut: Option<Offset>,
    /// The tables whose snapshot has been written.
    snapshots: HashSet<Arc<Subject>>,
    away_since: Option<Instant>,
    has_lost: bool,
}

impl Copy {
    pub(crate) fn new(subscription: Subscription, output: Deliveries, terms: Terms) -> Self {
        let is_alone = !(subscription.is_by_pattern() || subscription.has_ids() || terms.in_group);
        Self {
            written: is_alone.then(|| subscription.start_offset()),
            left: terms.limit.unwrap_or(u64::MAX),
            subscription,
            output,
            terms,
            unflushed: Vec::new(),
            cut: None,
            snapshots: HashSet::new(),
            away_since: None,
            has_lost: false,
        }
    }

    pub(crate) fn run(mut self, interrupt: &Interrupt) -> Result<()> {
        let at_first = self.subscription.schema().clone();
        if !self.subscription.is_by_pattern() {
            self.output.begin(&at_first, self.subscription.has_ids())?;
        }
        let ended = self.copy(interrupt)?;
        let Self { mut subscription, mut output, .. } = self;
        // A file with no rows has the columns of a table that was met, if any was.
        if *subscription.schema() != at_first || !self.terms.streaming {
            output.begin(subscription.schema(), subscription.has_ids())?;
        }
        output.finish()?;
        count(&mut subscription, &mut self.unflushed, self.cut.or(self.written));
        ended.and(subscription.close())?;
        ensure!(!self.has_lost, "some rows were lost before they could be written out");
        Ok(())
    }

    fn copy(&mut self, interrupt: &Interrupt) -> Result<Ended> {
        let (mut timeout, mut flushed) = (Duration::ZERO, Instant::now());
        while self.left > 0 && !interrupt.has_come() {
            let delivery = match self.subscription.poll(timeout) {
                Ok(delivery) => delivery,
                Err(error) if error.code() == Code::Gap => {
                    say!("warning: {error}");
                    self.has_lost = true;
                    None
                }
                Err(error) => return Ok(self.end(error)),
            };
            let is_idle = delivery.is_none();
            if let Some(Err(refusal)) = delivery.map(|rows| self.write(rows)).transpose()? {
                return Ok(Err(refusal));
            }
            self.written = self.written.map(|_| self.cut.unwrap_or(self.subscription.scanned()));
            if self.terms.streaming && (is_idle || flushed.elapsed() >= PATIENCE) {
                self.output.flush()?;
                count(&mut self.subscription, &mut self.unflushed, self.written);
                flushed = Instant::now();
            }
            timeout = if is_idle { PATIENCE } else { Duration::ZERO };
            if is_idle && (reader_has_gone() || !self.watch_server()) {
                let lost = self.away_since.map(|_| error!(Unavailable, "the server has gone"));
                return Ok(lost.map_or(Ok(()), Err));
            }
        }
        Ok(Ok(()))
    }

    fn write(&mut self, delivery: Delivery) -> Result<Ended> {
        let all = delivery.rows() as u64;
        // A group cannot take back a part, and would give the whole to another member.
        let rows = if self.terms.in_group { all } else { all.min(self.left) };
        if let Err(refusal) = self.output.write(&delivery, rows as usize)? {
            return Ok(Err(refusal));
        }
        if rows > self.left {
            let more = counted(rows - self.left, "row");
            say!("wrote {more} past the limit, as a group counts only whole deliveries");
        }
        self.left = self.left.saturating_sub(rows);
        if delivery.starts_again && !self.snapshots.insert(delivery.subject.clone()) {
            say!("a new snapshot of {} takes the place of its earlier rows", delivery.subject);
        }
        let has_offsets = !matches!(delivery.offsets, Offsets::None);
        if rows < all {
            self.cut = has_offsets.then(|| delivery.offsets.get(rows as usize));
        } else if !(self.terms.streaming || (has_offsets && self.terms.has_action)) {
            // A pool would stop and wait until the file is complete.
            delivery.ack();
        } else if self.written.is_none() {
            self.unflushed.push(without_rows(delivery));
        }
        Ok(Ok(()))
    }

    /// Takes the error that ended the subscription, and returns it unless the end was clean.
    fn end(&mut self, error: Error) -> Ended {
        self.written = self.written.map(|_| self.subscription.scanned());
        match error.code() {
            // An unsubscribe cuts the connection, and reaching the stop does not.
            Code::Closed if !self.subscription.is_connected() || !self.terms.has_stop => {
                say!("{}", error.message())
            }
            Code::Closed => {}
            _ => return Err(error),
        }
        Ok(())
    }

    /// Says when the server goes and comes back. Returns whether to go on waiting for it.
    fn watch_server(&mut self) -> bool {
        match (self.subscription.is_connected(), self.away_since) {
            (false, None) => {
                let place =
                    self.written.map_or(String::new(), |offset| format!(" at offset {offset}"));
                say!("the connection was lost; trying to resume{place}");
                self.away_since = Some(Instant::now());
            }
            (true, Some(_)) => {
                say!("resumed");
                self.away_since = None;
            }
            _ => {}
        }
        self.away_since
            .zip(self.terms.patience)
            .is_none_or(|(since, patience)| since.elapsed() < patience)
    }
}

/// Counts deliveries as processed, and the rows before an offset of the table last heard from.
fn count(subscription: &mut Subscription, flushed: &mut Vec<Delivery>, before: Option<Offset>) {
    flushed.drain(..).for_each(|delivery| delivery.ack());
    before.into_iter().for_each(|offset| subscription.set_processed(offset));
}

/// It can still be acknowledged, and a file of any size can wait for that.
fn without_rows(mut delivery: Delivery) -> Delivery {
    static NONE: LazyLock<RecordBatch> =
        LazyLock::new(|| RecordBatch::new_empty(arrow_schema::Schema::empty().into()));
    (delivery.data, delivery.offsets) = (NONE.clone(), Offsets::None);
    (delivery.ids, delivery.subjects) = (None, None);
    delivery
}
