//! Stock clients publish through the other doors, and read their rows back. See `doors.py`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tabletide_client::{Ack, Code, Error, Offset, Outcome, Result};
use tabletide_testing::Sent;

use super::crew::{Crew, Job};
use super::rows::{ids, texts};
use super::site::{STEADY, Site};
use super::table::{Home, Pen, Table};

const DOORS: [&str; 3] = ["http", "flight", "dolphindb"];
/// What `scripts/develop` makes. `TABLETIDE_PYTHON` names another.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/venv/bin/python");

struct Door {
    process: Child,
    answers: BufReader<ChildStdout>,
    /// How many publishes it has read back.
    reads: usize,
}

#[derive(Deserialize)]
struct Answer {
    error: Option<String>,
    #[serde(default)]
    not_written: bool,
    /// If the door tells.
    offsets: Option<[Offset; 2]>,
    /// The ids that were read back, if that did not fail.
    read: Option<Vec<u64>>,
}

impl Door {
    fn open(name: &str) -> Result<Self, String> {
        let python = std::env::var("TABLETIDE_PYTHON").unwrap_or(PYTHON.into());
        let mut command = Command::new(&python);
        command.args(["-c", include_str!("doors.py"), name]);
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.map_err(|error| format!("{python}: {error}"))?;
        let mut door =
            Self { answers: BufReader::new(process.stdout.take().unwrap()), process, reads: 0 };
        door.line().map(|_| door).ok_or(format!("{python} lacks its client"))
    }

    fn line(&mut self) -> Option<String> {
        (&mut self.answers).lines().next().map(|line| line.unwrap())
    }

    fn publish(&mut self, address: &str, table: &Table, sent: &Sent) -> Result<Ack> {
        let (id, [sym, text]) = (ids(&sent.data), ["sym", "text"].map(|c| texts(&sent.data[c])));
        let rows = json!({"id": id, "sym": sym, "text": text});
        let request = json!({"address": address, "table": table.name(), "rows": rows});
        writeln!(self.process.stdin.as_ref().unwrap(), "{request}").unwrap();
        let answer: Answer = serde_json::from_str(&self.line().unwrap()).unwrap();
        if let Some(message) = answer.error {
            let outcome = if answer.not_written { Outcome::NotWritten } else { Outcome::Unknown };
            return Err(Error::new(Code::Unavailable, message).with_outcome(outcome));
        }
        // The node that acknowledged them has them, whoever leads by now.
        assert!(
            answer.read.as_ref().is_none_or(|read| *read == id),
            "{:?} for {id:?}",
            answer.read
        );
        self.reads += usize::from(answer.read.is_some());
        let [first, end] = answer.offsets.unwrap_or_default();
        Ok(Ack { offsets: first..end, duplicates: 0 })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn addresses(site: &Site, home: Home) -> Vec<String> {
    match home {
        Home::Cluster => (1..=3).map(|node| site.cluster.address(node)).collect(),
        Home::Steady => vec![site.cluster.address(STEADY)],
        Home::Edge => vec![site.edge.front.address()],
    }
}

/// Each door's client takes the tables in turn, and tries another node after an error.
pub(super) fn employ<'s>(site: &Site, tables: &'s [Table], crew: &mut Crew<'s, '_>) {
    for (publisher, name) in (2..).zip(DOORS) {
        let door = Door::open(name).map_err(|why| super::leave_out(&format!("{name}'s door"), why));
        let Ok(door) = door.map(|door| Arc::new(Mutex::new(door))) else { continue };
        let (reader, mut counted) = (door.clone(), 0);
        crew.add(format!("{name}: reading back"), Job::Publish, 200, move || {
            let reads = reader.lock().reads;
            Ok(reads - std::mem::replace(&mut counted, reads))
        });
        for table in tables {
            let (door, mut pen) = (door.clone(), Pen::new(publisher));
            let mut addresses = addresses(site, table.home);
            crew.add(format!("{}: {name}", table.name()), Job::Publish, 400, move || {
                let sent = pen.send(&table.history, 20);
                let answer = door.lock().publish(&addresses[0], table, &sent);
                table.history.answer(&sent, &answer);
                if let Err(error) = &answer {
                    pen.fail(error);
                    addresses.rotate_left(1);
                }
                answer.map(|_| sent.data.num_rows())
            });
        }
    }
}
