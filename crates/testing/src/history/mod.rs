//! The history checker. It sees only what clients see, so it serves any server under any fault.

mod facts;
mod rows;

use std::ops::Range;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use tabletide_client::{
    Ack, Client, Code, Delivery, Offset, Outcome, Result, Start, Stop, SubscribeOptions,
};

use facts::Facts;
pub use facts::{Broken, Findings};
pub use rows::{checked_table, row_text};

/// The writer whose rows show that the table makes progress.
const PROBE: u32 = u32::MAX;

/// What clients did to one [`checked_table`], and what they were told. Threads may share it.
pub struct History {
    table: String,
    facts: Mutex<Facts>,
}

/// A publish that has been noted. Until more is said, its outcome is unknown.
pub struct Sent {
    ids: Range<u64>,
    /// The rows to give the client.
    pub data: RecordBatch,
}

/// Follows one subscription, which must get every row once and in order, or be told of the gap.
pub struct Watcher<'a> {
    history: &'a History,
    /// The offset that must come next.
    pub next: Offset,
}

impl History {
    /// For a table that is empty or not yet made.
    pub fn new(table: &str) -> Self {
        Self { table: table.into(), facts: Mutex::default() }
    }

    /// A copy, to go with a copy of the disk.
    pub fn fork(&self) -> Self {
        Self { table: self.table.clone(), facts: self.facts.lock().clone().into() }
    }

    /// The table's name.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// Notes that a writer is about to send these of its rows, perhaps not for the first time.
    pub fn send(&self, writer: u32, numbers: Range<u64>) -> Sent {
        let ids = rows::id(writer, numbers.start)..rows::id(writer, numbers.end);
        let mut facts = self.facts.lock();
        let publish = facts.publishes.entry(ids.start).or_default();
        (publish.rows, publish.chances) = (ids.end - ids.start, publish.chances + 1);
        Sent { data: rows::batch(ids.clone()), ids }
    }

    /// Notes that a writer's publishes of the rows before `number` are all said to be safe.
    pub fn acknowledge(&self, writer: u32, number: u64) {
        let mut facts = self.facts.lock();
        let safe = facts.publishes.range_mut(rows::id(writer, 0)..rows::id(writer, number));
        safe.for_each(|(_, publish)| publish.acknowledged = true);
    }

    /// Notes the answer to a publish.
    pub fn answer(&self, sent: &Sent, answer: &Result<Ack>) {
        let mut facts = self.facts.lock();
        let publish = facts.publishes.get_mut(&sent.ids.start).unwrap();
        match answer {
            Err(error) => {
                publish.chances -= u64::from(error.outcome() == Some(Outcome::NotWritten))
            }
            Ok(ack) => {
                publish.acknowledged = true;
                ack.offsets.clone().zip(sent.ids.clone()).for_each(|(at, id)| facts.place(at, id));
            }
        }
    }

    /// Publishes some of a writer's rows, and notes what happens.
    pub fn publish(&self, client: &Client, writer: u32, numbers: Range<u64>) -> Result<Ack> {
        let sent = self.send(writer, numbers);
        let answer = client.publish(&self.table, &sent.data);
        self.answer(&sent, &answer);
        answer
    }

    /// Notes that retention may take the rows before an offset.
    pub fn allow_trim(&self, before: Offset) {
        let trimmed = &mut self.facts.lock().trimmed;
        trimmed.end = trimmed.end.max(before);
    }

    /// Trims by force, and notes what happens.
    pub fn trim(&self, client: &Client, before: Offset) -> Result<()> {
        self.allow_trim(before);
        client.trim(&self.table, before, true)?;
        let trimmed = &mut self.facts.lock().trimmed;
        trimmed.start = trimmed.start.max(before);
        Ok(())
    }

    /// Follows a subscription that starts at `next`.
    pub fn watch(&self, next: Offset) -> Watcher<'_> {
        Watcher { history: self, next }
    }

    /// Reads from `start` to the table's end, and returns the offsets that it passed.
    pub fn read(&self, client: &Client, start: Start) -> Result<Range<Offset>> {
        let options = SubscribeOptions::from(start).stop(Stop::AtEnd);
        let mut rows = client.subscribe(&self.table, options)?;
        let mut watcher = self.watch(rows.start_offset());
        rows.try_for_each(|delivery| watcher.take(delivery).map(drop))?;
        Ok(rows.start_offset()..watcher.next)
    }

    /// Reads on from an action's saved position, and processes all but the last row.
    pub fn consume(&self, client: &Client) -> Result<()> {
        let options = SubscribeOptions::from(Start::Earliest).stop(Stop::AtEnd);
        let mut rows = client.subscribe(&self.table, options.action("checker").auto_ack(false))?;
        let mut watcher = self.watch(rows.start_offset());
        self.resume_at(watcher.next);
        let mut held = None::<Delivery>;
        for delivery in &mut rows {
            let Some(delivery) = watcher.take(delivery)? else { continue };
            self.facts.lock().position.end = delivery.offsets.get(0);
            held.replace(delivery).inspect(Delivery::ack);
        }
        let last = held.map_or(rows.start_offset(), |held| held.offsets.get(held.rows() - 1));
        self.facts.lock().position.end = last;
        rows.set_processed(last);
        rows.close().map(|()| self.facts.lock().position.start = last)
    }

    fn resume_at(&self, offset: Offset) {
        let mut facts = self.facts.lock();
        // Trimmed rows need no processing.
        let allowed = facts.position.start..=facts.position.end.max(facts.trimmed.end);
        let how = || format!("the action resumed at {offset}, outside {allowed:?}");
        facts.require(allowed.contains(&offset), Broken::Position, how);
        facts.position = offset..offset;
    }

    /// For when the faults have stopped and nothing else publishes: writes one more row, reads the
    /// table, and compares it with all that has been noted.
    pub fn findings(&self, client: &Client) -> Findings {
        let probes = rows::id(PROBE, 0);
        let acknowledged = self.facts.lock().publishes.range(..probes).any(|(_, p)| p.acknowledged);
        let number = self.facts.lock().publishes.range(probes..).count() as u64;
        let held = self.publish(client, PROBE, number..number + 1).and_then(|probe| {
            let read = self.read(client, Start::Earliest)?;
            // Retention may have moved the start during the read.
            Ok((client.table(&self.table)?.offsets.start..read.end, probe.offsets.end))
        });
        let mut facts = self.facts.lock();
        match held {
            Ok((held, end)) => {
                facts.require(acknowledged, Broken::Idle, || "nothing was acknowledged".into());
                facts.require(!held.is_empty(), Broken::Idle, || "nothing was read".into());
                facts.require(held.end == end, Broken::Gap, || format!("{held:?} ends early"));
                facts.judge(held);
            }
            Err(error) => facts.require(false, Broken::Stuck, || error.to_string()),
        }
        facts.findings.clone()
    }

    /// Panics if there are any [`findings`](Self::findings).
    #[track_caller]
    pub fn check(&self, client: &Client) {
        let findings = self.findings(client);
        assert!(findings.is_empty(), "table {} broke rules: {findings:#?}", self.table);
    }
}

impl Watcher<'_> {
    /// Notes a delivery, or a gap, for which it returns `None`. Other errors are passed on.
    pub fn take(&mut self, delivery: Result<Delivery>) -> Result<Option<Delivery>> {
        let facts = &mut *self.history.facts.lock();
        match delivery {
            Ok(delivery) => {
                for (at, (id, sound)) in delivery.offsets.iter().zip(rows::read(&delivery.data)) {
                    self.pass(facts, at..at + 1);
                    facts.require(sound, Broken::Changed, || format!("at offset {at}"));
                    facts.place(at, id);
                }
                Ok(Some(delivery))
            }
            Err(error) if error.code() == Code::Gap => {
                self.pass(facts, error.offsets().expect("a gap names its offsets"));
                facts.gaps_end = facts.gaps_end.max(self.next);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn pass(&mut self, facts: &mut Facts, offsets: Range<Offset>) {
        let due = std::mem::replace(&mut self.next, offsets.end);
        let how = || format!("{offsets:?} came when {due} was due");
        facts.require(offsets.start <= due, Broken::Gap, how);
        facts.require(offsets.start >= due, Broken::Repeated, how);
    }
}
