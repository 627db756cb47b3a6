//! Core NATS, with a queue group for a pool and a route for a link.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;

use super::bus::{Bus, Repattern, Sender};
use crate::checks::Setup;
use crate::connection::Connection;
use crate::contestant::{Contestant, Subscriber};
use crate::contestants::nats::{self, Nats, NatsSubscriber};
use crate::contestants::packed;
use crate::process::{ServerProcess, free_address};
use crate::rows::Row;
use crate::tally::Tally;

/// The senders' server is the first, and the subscribers' the last.
pub(super) struct NatsBus(Vec<ServerProcess>);

impl Bus for NatsBus {
    type Sender = Connection;
    type Subscriber = Patterned;

    fn start(_: &Setup, dir: &Path, linked: bool) -> Result<Self> {
        let program = Nats::program()?;
        if !linked {
            return Ok(Self(vec![nats::serve(&program, dir, "")?]));
        }
        let (first, second, other_dir) = (free_address()?, free_address()?, dir.join("other"));
        let cluster = |listen, routes| {
            format!("cluster {{ name: bench, listen: \"{listen}\", routes: [{routes}] }}")
        };
        fs::create_dir(&other_dir)?;
        Ok(Self(vec![
            nats::serve(&program, dir, &cluster(first, String::new()))?,
            nats::serve(&program, &other_dir, &cluster(second, format!("\"nats://{first}\"")))?,
        ]))
    }

    fn spell(subject: &str) -> String {
        subject[1..].replace("...", ">").replace('/', ".")
    }

    fn sender(&self, _: bool) -> Result<Connection> {
        nats::connect(self.0[0].address(), &[] as &[&str])
    }

    fn subscriber(&self, patterns: &[String], balanced: bool) -> Result<Patterned> {
        let queue = if balanced { " pool" } else { "" };
        let patterns: Vec<_> = patterns.iter().map(|pattern| format!("{pattern}{queue}")).collect();
        let connection = nats::connect(self.0[self.0.len() - 1].address(), &patterns)?;
        Ok(Patterned { subscriber: NatsSubscriber(connection), ids: 0..patterns.len() })
    }
}

impl Sender for Connection {
    #[inline]
    fn send(&mut self, subject: &str, row: &Row) -> Result<()> {
        nats::put_message(self, subject, &packed::named(row));
        if self.is_full() { Connection::flush(self) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        Connection::flush(self)
    }

    fn confirm(&mut self) -> Result<()> {
        Connection::flush(self)
    }
}

pub(super) struct Patterned {
    subscriber: NatsSubscriber,
    /// Those of its subscriptions, oldest first.
    ids: Range<usize>,
}

impl Subscriber for Patterned {
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        self.subscriber.receive(tally)
    }
}

/// NATS answers neither command, so nothing is waited for.
impl Repattern for Patterned {
    fn replace(&mut self, old: &[String], new: &[String]) -> Result<()> {
        let (connection, ids) = (&mut self.subscriber.0, self.ids.clone());
        for id in ids.clone().take(old.len()) {
            connection.put(b"UNSUB ").put_number(id).put(b"\r\n");
        }
        new.iter().zip(ids.end..).for_each(|(pattern, id)| nats::put_sub(connection, pattern, id));
        self.ids = ids.start + old.len()..ids.end + new.len();
        connection.flush()
    }
}
