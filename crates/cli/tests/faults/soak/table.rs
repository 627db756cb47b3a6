//! A durable table with a view, all who use them, and what must hold of them in the end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tabletide_client::{
    Client, Code, Definition, Delivery, Error, Group, Offset, Outcome, Result, Start,
    SubscribeOptions,
};
use tabletide_testing::{History, Sent, wait_until};

use super::crew::{Crew, Job};
use super::rows::{Sums, View, drain, ids};
use super::site::{STEADY, Site};
use crate::machine::create_as;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    Cluster,
    Steady,
    Edge,
}

pub(super) struct Table {
    pub(super) history: History,
    pub(super) home: Home,
    client: Client,
    view: View,
    /// The id at each offset, as a subscriber got them, and as the group did.
    delivered: Mutex<Vec<u64>>,
    shared_out: Mutex<BTreeMap<Offset, u64>>,
    /// What the view should hold.
    sums: Mutex<Sums>,
    /// How far each of the other subscribers has got.
    readers: Mutex<BTreeMap<&'static str, Offset>>,
    refusals: AtomicU64,
}

/// Numbers one publisher's rows.
pub(super) struct Pen {
    writer: u32,
    next: u64,
}

impl Pen {
    pub(super) fn new(publisher: u32) -> Self {
        Self { writer: publisher << 20, next: 0 }
    }

    pub(super) fn send(&mut self, history: &History, rows: u64) -> Sent {
        self.next += rows;
        history.send(self.writer, self.next - rows..self.next)
    }

    /// Rows that may yet be stored have no order with later ones, so those are another writer's.
    pub(super) fn fail(&mut self, error: &Error) {
        self.writer += u32::from(error.outcome() != Some(Outcome::NotWritten));
    }
}

impl Table {
    pub(super) fn create(site: &Site, name: &str, home: Home, definition: Definition) -> Self {
        let client = match home {
            Home::Cluster => site.cluster.client(definition.raft_group.unwrap() as _),
            Home::Steady => site.steady(),
            Home::Edge => site.edge.client(),
        };
        Self {
            history: create_as(&client, name, definition),
            view: View::create(&client, name),
            home,
            client,
            delivered: Mutex::default(),
            shared_out: Mutex::default(),
            sums: Mutex::default(),
            readers: Mutex::default(),
            refusals: AtomicU64::default(),
        }
    }

    pub(super) fn name(&self) -> &str {
        self.history.table()
    }

    pub(super) fn end(&self) -> Offset {
        self.client.table(self.name()).unwrap().offsets.end
    }

    /// How many publishes have met a full disk.
    pub(super) fn refusals(&self) -> u64 {
        self.refusals.load(SeqCst)
    }

    pub(super) fn employ<'s>(&'s self, site: &Site, crew: &mut Crew<'s, '_>) {
        let name = |job| format!("{}: {job}", self.name());
        let far =
            if self.home == Home::Edge { site.cluster.client(STEADY) } else { site.edge.client() };
        self.employ_reader("over the link", far, self.name(), crew);
        crew.add(name("subscriber"), Job::Read, 50, self.subscriber());
        crew.add(name("group"), Job::Read, 50, self.group());
        crew.add(name("view's subscriber"), Job::Read, 100, self.view.subscriber(&self.client));
        crew.add(name("action"), Job::Publish, 1000, || {
            self.history.consume(&self.client).map(|()| 1)
        });
        crew.add(name("queries"), Job::Publish, 1000, || self.query());
        crew.add(name("publisher"), Job::Publish, 100, self.publisher());
        crew.add(name("writer"), Job::Publish, 200, self.writer());
    }

    /// Adds one who must get the table's rows, at their offsets, by subscribing to `subject`.
    pub(super) fn employ_reader<'s>(
        &'s self,
        job: &'static str,
        client: Client,
        subject: &str,
        crew: &mut Crew<'s, '_>,
    ) {
        let mut rows = client.subscribe(subject, SubscribeOptions::default()).unwrap();
        let mut watcher = self.history.watch(0);
        crew.add(format!("{}: {job}", self.name()), Job::Read, 50, move || {
            let read = drain(&mut rows, |delivery| _ = watcher.take(Ok(delivery)));
            if let Some(gap) = read.as_ref().err().filter(|error| error.offsets().is_some()) {
                watcher.take(Err(gap.clone()))?;
            }
            self.readers.lock().insert(job, watcher.next);
            read
        });
    }

    fn subscriber(&self) -> impl FnMut() -> Result<usize> + Send + use<'_> {
        let mut rows = self.client.subscribe(self.name(), Start::Earliest.into()).unwrap();
        let mut watcher = self.history.watch(0);
        move || {
            let read = drain(&mut rows, |delivery| {
                self.sums.lock().add(&delivery.data);
                self.delivered.lock().extend(ids(&delivery.data));
                watcher.take(Ok(delivery)).unwrap();
            });
            Ok(read.unwrap())
        }
    }

    /// Two members, who give some of their work back.
    fn group(&self) -> impl FnMut() -> Result<usize> + Send + use<'_> {
        let group = Group { max_attempts: 1000, ..Group::from("workers") };
        let options = SubscribeOptions::from(Start::Earliest).group(group).auto_ack(false);
        let mut members =
            [(); 2].map(|()| self.client.subscribe(self.name(), options.clone()).unwrap());
        let mut count = 0;
        let mut work = move |delivery: Delivery| {
            count += 1;
            if count % 100 == 0 {
                return delivery.nack();
            }
            let mut shared_out = self.shared_out.lock();
            for (offset, id) in delivery.offsets.iter().zip(ids(&delivery.data)) {
                assert_eq!(*shared_out.entry(offset).or_insert(id), id, "at offset {offset}");
            }
            delivery.ack();
        };
        move || Ok(members.iter_mut().map(|member| drain(member, &mut work).unwrap()).sum())
    }

    /// The view counts every acknowledged row, unless a node had to answer without a leader.
    fn query(&self) -> Result<usize> {
        let end = || self.client.table(self.name()).map(|table| table.offsets.end);
        let (before, counted, after) = (end()?, self.view.query(&self.client)?.rows(), end()?);
        let holds = self.home == Home::Cluster || (before..=after).contains(&counted);
        assert!(holds, "the view counted {counted} rows, of between {before} and {after}");
        Ok(1)
    }

    /// A native publish outlasts every fault but a full disk that has no copies.
    fn refused(&self, error: &Error) {
        assert!(error.code() == Code::DiskFull && self.home != Home::Cluster, "{error}");
        self.refusals.fetch_add(1, SeqCst);
    }

    fn publisher(&self) -> impl FnMut() -> Result<usize> + Send + use<'_> {
        let mut pen = Pen::new(0);
        move || {
            let sent = pen.send(&self.history, 20);
            let answer = self.client.publish(self.name(), &sent.data);
            self.history.answer(&sent, &answer);
            let answer = answer.inspect_err(|error| self.refused(error));
            answer.inspect_err(|error| pen.fail(error)).map(|_| sent.data.num_rows())
        }
    }

    fn writer(&self) -> impl FnMut() -> Result<usize> + Send + use<'_> {
        let (mut pen, mut open) = (Pen::new(1), None);
        move || {
            let writer = open.take().map_or_else(|| self.client.writer(self.name()), Ok)?;
            let written = (0..2).try_for_each(|_| writer.write(&pen.send(&self.history, 20).data));
            if let Err(error) = written.and_then(|()| writer.flush()) {
                self.refused(&error);
                // Only a new writer's rows can all be acknowledged.
                pen.writer += 1;
                return Err(error);
            }
            self.history.acknowledge(pen.writer, pen.next);
            open = Some(writer);
            Ok(40)
        }
    }

    /// For when publishing has stopped.
    pub(super) fn await_readers(&self) {
        let (end, name) = (self.end(), |what| format!("{}: {what}", self.name()));
        wait_until(&name("the subscriber"), || self.delivered.lock().len() as u64 == end);
        wait_until(&name("the group"), || self.shared_out.lock().len() as u64 == end);
        wait_until(&name("the readers"), || self.readers.lock().values().all(|&at| at == end));
        assert!(
            self.shared_out.lock().values().eq(&*self.delivered.lock()),
            "{}",
            name("the group")
        );
        self.view.await_subscriber(&self.sums.lock());
    }

    pub(super) fn check(&self, site: &Site) {
        let copies = match self.home {
            Home::Cluster => Vec::from_iter((1..=3).map(|node| site.cluster.only(node))),
            _ => vec![self.client.clone()],
        };
        for copy in &copies {
            assert_eq!(self.view.query(copy).unwrap(), *self.sums.lock(), "{}", self.name());
        }
        let end = self.end();
        // The checker adds a row.
        self.history.allow_trim(end + 1 - super::kept_rows());
        for copy in &copies {
            if let Some(kept) = super::retention().rows {
                let held = || copy.table(self.name()).unwrap().offsets;
                wait_until("retention", || held().count() as u64 == kept);
            }
            assert_eq!(self.history.read(copy, Start::Earliest).unwrap().end, end);
        }
        self.history.check(&self.client);
        super::say(format_args!("{}: {end} rows have passed the checker", self.name()));
    }
}
