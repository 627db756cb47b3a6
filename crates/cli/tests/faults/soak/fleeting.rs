//! A blink table and messages, at the node that is never killed.

use parking_lot::Mutex;
use tabletide_client::{Client, Code, Options, Result, Storage, SubscribeOptions};
use tabletide_testing::{History, PATIENCE, checked_table, wait_until};

use super::crew::{Crew, Job};
use super::rows::{Sums, View, drain, ids};
use super::site::Site;

const EACH: u64 = 20;

pub(super) struct Fleeting {
    client: Client,
    view: View,
    /// Of the rows that were published, and of those that a subscriber got.
    published: Mutex<Sums>,
    delivered: Mutex<Sums>,
}

impl Fleeting {
    pub(super) fn create(site: &Site) -> Self {
        // What passes while a client dials again is missed, so this one sits out every pause.
        let options = Options { failover: false, silence_timeout: PATIENCE, ..Options::default() };
        let client = Client::connect_with(site.steady_address(), options).unwrap();
        client.create_table("blink", checked_table().storage(Storage::Blink)).unwrap();
        let view = View::create(&client, "blink");
        Self { client, view, published: Mutex::default(), delivered: Mutex::default() }
    }

    pub(super) fn employ<'s>(&'s self, site: &Site, crew: &mut Crew<'s, '_>) {
        let mut rows = self.client.subscribe("blink", SubscribeOptions::default()).unwrap();
        let subscriber =
            move || Ok(drain(&mut rows, |got| self.delivered.lock().add(&got.data)).unwrap());
        crew.add("blink: subscriber".into(), Job::Read, 50, subscriber);
        crew.add(
            "blink: view's subscriber".into(),
            Job::Read,
            100,
            self.view.subscriber(&self.client),
        );
        for subject in ["blink", "news"] {
            let reader = in_order(&site.edge.client(), subject);
            crew.add(format!("{subject}: over the link"), Job::Read, 50, reader);
        }
        let mut firsts = (0..).step_by(EACH as usize);
        crew.add("blink and news: publisher".into(), Job::Publish, 100, move || {
            let first = firsts.next().unwrap();
            let data = History::new("blink").send(0, first..first + EACH).data;
            self.client.publish("blink", &data).unwrap();
            self.published.lock().add(&data);
            self.client.send("news", &data, None).unwrap();
            Ok(data.num_rows())
        });
    }

    /// For when publishing has stopped.
    pub(super) fn check(&self) {
        let due = self.published.lock();
        assert_eq!(self.view.query(&self.client).unwrap(), *due);
        self.view.await_subscriber(&due);
        wait_until("the blink table's rows", || *self.delivered.lock() == *due);
    }
}

/// Beyond a link that fails, rows may be missed, but none comes late or twice.
fn in_order(client: &Client, subject: &str) -> impl FnMut() -> Result<usize> + Send + use<> {
    let (mut rows, mut last) = (client.subscribe(subject, <_>::default()).unwrap(), None);
    move || {
        let read = drain(&mut rows, |delivery| {
            for id in ids(&delivery.data) {
                assert!(last < Some(id), "{id} came after {last:?}");
                last = Some(id);
            }
        });
        read.inspect_err(|error| assert_eq!(error.code(), Code::Gap, "{error}"))
    }
}
