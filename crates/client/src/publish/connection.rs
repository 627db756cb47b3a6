//! A connection for calls and for publishes that wait, which one thread has at a time.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use tabletide_model::{Ack, Batch, Code, Error, Outcome, Result};
use tabletide_wire::{Message, STREAMS};

use super::stream::{self, Stream};
use crate::link::{Link, is_lost, unexpected};
use crate::search::Search;
use crate::send::Bundler;
use crate::{Client, interrupt};

const MOMENT: Duration = Duration::from_millis(5);

pub(crate) struct Connection {
    pub(crate) link: Link,
    pub(crate) bundler: Bundler,
    /// When a publish last began on it.
    published: Option<Instant>,
    /// By table, as the caller spells it.
    streams: HashMap<String, Box<Stream>>,
}

/// Packs the caller's rows for a stream.
type Pack<'a> = &'a dyn Fn(&mut Stream) -> Result<Batch>;

/// One call of `publish`, which may outlive several connections.
struct Attempt<'a> {
    client: &'a Client,
    table: &'a str,
    pack: Pack<'a>,
    deadline: Instant,
    stream: Option<Box<Stream>>,
}

impl Connection {
    pub(crate) fn new(link: Link) -> Self {
        Self { link, bundler: Bundler::default(), published: None, streams: HashMap::default() }
    }

    /// Whether it is worth trying. A publish, which is safe to repeat, gives the time `now`, and is
    /// spared a system call if the last was a moment ago.
    pub(crate) fn is_usable(&mut self, now: Option<Instant>) -> bool {
        let last = std::mem::replace(&mut self.published, now);
        now.zip(last).is_some_and(|(now, last)| now - last < MOMENT) || !self.link.is_stale()
    }

    pub(crate) fn publish(client: &Client, table: &str, pack: Pack) -> Result<Ack> {
        let now = Instant::now();
        let deadline = now + client.options().publish_timeout;
        let mut attempt = Attempt { client, table, pack, deadline, stream: None };
        // One that has had the table is at its leader.
        let idle = client.idle_connection(Some(now), |idle| idle.streams.contains_key(table));
        let mut idle =
            idle.or_else(|| client.idle_connection(Some(now), |idle| idle.link.node.is_none()));
        let mut search = idle.as_ref().map(|idle| Search::at(&idle.link)).unwrap_or_default();
        loop {
            let reused = idle.as_ref().is_some_and(|idle| idle.streams.contains_key(table));
            let error = match attempt.run(idle.take(), &search) {
                Ok(ack) => return Ok(ack),
                Err(error) => attempt.verdict(error),
            };
            // Since the stream was opened, the table may have gained a column or been made again.
            let outdated = matches!(error.code(), Code::Schema | Code::TableChanged | Code::Value);
            if reused && outdated && error.outcome() == Some(Outcome::NotWritten) {
                attempt.stream = None;
            } else if is_lost(&error) && Instant::now() < deadline {
                interrupt::sleep(search.after(client, &error))
                    .map_err(|error| attempt.verdict(error))?;
            } else {
                return Err(search.explain(error));
            }
        }
    }
}

impl Attempt<'_> {
    fn verdict(&self, error: Error) -> Error {
        match &self.stream {
            Some(stream) => stream.verdict(error),
            None => error.with_outcome(Outcome::NotWritten),
        }
    }

    /// After any error the connection is dropped, with whatever state the error left it in.
    fn run(&mut self, idle: Option<Connection>, search: &Search) -> Result<Ack> {
        let resume = self.stream.as_mut().map(|stream| stream.relink());
        let mut connection = match idle.filter(|idle| idle.streams.len() < STREAMS) {
            Some(connection) => connection,
            None => Connection::new(search.dial(self.client)?),
        };
        let (Connection { link, streams, .. }, deadline) = (&mut connection, Some(self.deadline));
        if let Some(resume) = resume {
            stream::open(link, 0, resume, deadline)??;
        }
        let (table, known) = streams.remove_entry(self.table).unzip();
        let stream = match self.stream.take().or(known) {
            Some(stream) => stream,
            None => Stream::open(link, streams.len() as u32, self.table.parse()?, None, deadline)?
                .into(),
        };
        let stream = self.stream.insert(stream);
        if stream.pending.is_empty() {
            let batch = (self.pack)(stream)?;
            stream.push(batch, None);
        }
        stream.frame(&mut link.outbox, false);
        link.flush()?;
        let Message::Ack(ack) = link.reply(deadline)? else { return Err(unexpected()) };
        let ack = ack.inspect_err(|refusal| stream.refused(refusal))?;
        stream.acknowledge(&ack)?;
        streams.extend(self.stream.take().map(|s| (table.unwrap_or_else(|| self.table.into()), s)));
        self.client.put_back(connection);
        Ok(ack)
    }
}
