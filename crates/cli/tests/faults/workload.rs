//! A little of everything that is logged, by clients that carry on whatever fails.

use tabletide_client::{Client, Code, Definition, Result, Retention, Start, WriterOptions};
use tabletide_testing::{History, checked_table};

use crate::machine::Node;

const RETAINED_ROWS: u64 = 4;
/// The rows in each of the feed's batches.
const FEED_ROWS: u64 = 2;

pub(crate) struct Workload {
    /// Is trimmed, gains a column, and has an action.
    busy: History,
    /// Keeps its few rows, which compaction must therefore move.
    slow: History,
    /// Retains only its newest rows.
    recent: History,
    /// Has a key, and is sent everything twice.
    keyed: History,
    /// Has a named writer that carries on from its stored position.
    feed: History,
    /// The tables that were made, and those that were dropped, by the server's word.
    made: Vec<String>,
    dropped: Vec<String>,
    has_column: bool,
    round: u64,
}

impl Workload {
    pub(crate) fn new() -> Self {
        let [busy, slow, recent, keyed, feed] =
            ["busy", "slow", "recent", "keyed", "feed"].map(History::new);
        let (made, dropped) = <_>::default();
        Self { busy, slow, recent, keyed, feed, made, dropped, has_column: false, round: 0 }
    }

    fn tables(&self) -> [(&History, Definition); 5] {
        let retention = Retention { rows: Some(RETAINED_ROWS), ..Retention::default() };
        [
            (&self.busy, checked_table()),
            (&self.slow, checked_table()),
            (&self.recent, checked_table().retention(retention)),
            (&self.keyed, checked_table().dedupe_on(&["id"])),
            (&self.feed, checked_table()),
        ]
    }

    /// Returns whether every step succeeded.
    pub(crate) fn run_round(&mut self, node: &Node) -> bool {
        let round = self.round;
        self.round += 1;
        let steps = [
            self.make_tables(node),
            self.slow.publish(node, 0, round..round + 1).map(drop),
            self.busy.publish(node, 0, 40 * round..40 * round + 38).map(drop),
            self.busy.publish(node, 0, 40 * round + 38..40 * round + 40).map(drop),
            self.busy.consume(node),
            self.recent.publish(node, 0, 5 * round..5 * round + 5).map(drop),
            self.keyed.publish(node, 0, round..round + 1).map(drop),
            self.keyed.publish(node, 0, round..round + 1).map(drop),
            self.run_feed(node),
            self.make_and_drop(node, round),
            self.add_column(node),
            self.trim(node, round),
        ];
        node.tidy();
        steps.iter().all(Result::is_ok)
    }

    fn make_tables(&mut self, client: &Client) -> Result<()> {
        for (table, definition) in self.tables().map(|(h, d)| (h.table().to_owned(), d)) {
            if !self.made.contains(&table) {
                client.ensure_table(&table, definition)?;
                self.made.push(table);
            }
        }
        Ok(())
    }

    fn run_feed(&self, client: &Client) -> Result<()> {
        let writer = client.writer_with("feed", WriterOptions::named("feed"))?;
        let mut next = stored_position(writer.position());
        self.feed.acknowledge(0, next);
        for _ in 0..2 {
            let sent = self.feed.send(0, next..next + FEED_ROWS);
            next += FEED_ROWS;
            writer.write_at(&sent.data, &next.to_le_bytes())?;
        }
        writer.flush().map(|_| self.feed.acknowledge(0, next))
    }

    fn make_and_drop(&mut self, client: &Client, round: u64) -> Result<()> {
        let scratch = History::new(&format!("scratch{round}"));
        client.create_table(scratch.table(), checked_table())?;
        scratch.publish(client, 0, 0..10)?;
        client.drop_table(scratch.table()).map(|()| self.dropped.push(scratch.table().into()))
    }

    fn add_column(&mut self, client: &Client) -> Result<()> {
        if self.round == 2 {
            client.add_column("busy", "venue symbol".parse()?)?;
            self.has_column = true;
        }
        Ok(())
    }

    /// Every other trim leaves nothing.
    fn trim(&self, client: &Client, round: u64) -> Result<()> {
        let end = client.table("busy")?.offsets.end;
        self.busy.trim(client, end.saturating_sub(round % 2))
    }

    /// Reads what there is, and adds one row if `write`: too little to sync anything by chance.
    pub(crate) fn glance(&self, client: &Client, write: bool) {
        for (history, _) in self.tables().iter().filter(|(h, _)| client.table(h.table()).is_ok()) {
            history.read(client, Start::Earliest).unwrap();
        }
        if write && client.table("slow").is_ok() {
            self.slow.publish(client, 1, 0..1).unwrap();
        }
    }

    /// For when the faults have stopped: runs another round, and checks all that has happened.
    pub(crate) fn check(&mut self, node: &Node) {
        for table in &self.dropped {
            assert_eq!(node.table(table).unwrap_err().code(), Code::NoSuchTable);
        }
        if self.has_column {
            assert_eq!(node.table("busy").unwrap().definition.schema.columns().len(), 4);
        }
        assert!(self.run_round(node), "a step failed after the faults had stopped");
        // The checker adds a row of its own.
        let end = node.table("recent").unwrap().offsets.end + 1;
        self.recent.allow_trim(end - RETAINED_ROWS);
        self.tables().iter().for_each(|(history, _)| history.check(node));
        assert_eq!(node.table("recent").unwrap().offsets, end - RETAINED_ROWS..end);
    }
}

/// A source position that counts rows.
pub(crate) fn stored_position(position: Option<Vec<u8>>) -> u64 {
    position.map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().unwrap()))
}
