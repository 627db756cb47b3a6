//! Servers that reach each other only through proxies. Their clients come to them directly.

use std::ops::Range;
use std::time::Duration;

use arrow_array::RecordBatch;
use tabletide_client::{
    Client, Code, Delivery, LinkInfo, Options, SubscribeOptions, Subscription, Traffic,
};
use tabletide_server::{Config, Server};
use tabletide_testing::{PATIENCE, Proxy, wait_until};
use tempfile::TempDir;

use crate::rig::*;

pub(super) struct Net {
    servers: Vec<Option<(Server, String)>>,
    /// Each leads to its server, through restarts.
    pub(super) proxies: Vec<Proxy>,
    folders: Vec<TempDir>,
    pub(super) silence: Duration,
}

impl Net {
    /// None of them runs yet.
    pub(super) fn idle(count: usize) -> Self {
        let nowhere = |_| {
            let proxy = Proxy::to("");
            proxy.point(None);
            proxy
        };
        Self {
            servers: (0..count).map(|_| None).collect(),
            proxies: (0..count).map(nowhere).collect(),
            folders: (0..count).map(|_| TempDir::new().unwrap()).collect(),
            silence: Config::default().silence_timeout,
        }
    }

    pub(super) fn new(count: usize) -> Self {
        Self::idle(count).chained()
    }

    /// Starts each with a link to the one before. They all have the same alias.
    pub(super) fn chained(mut self) -> Self {
        for nth in 0..self.servers.len() {
            self.start(nth, &Vec::from_iter(nth.checked_sub(1)));
        }
        self.wait_for_mesh();
        self
    }

    pub(super) fn start(&mut self, nth: usize, links: &[usize]) {
        self.stop(nth);
        let address = |&nth: &usize| self.proxies[nth].address().parse().unwrap();
        let config = Config {
            links: links.iter().map(address).collect(),
            advertise: Some(address(&nth)),
            silence_timeout: self.silence,
            ..Config::at(self.folders[nth].path()).unwrap()
        };
        let server = Server::open(config).unwrap();
        let address = server.listen("127.0.0.1:0").unwrap().to_string();
        self.proxies[nth].point(Some(&address));
        self.servers[nth] = Some((server, address));
    }

    pub(super) fn stop(&mut self, nth: usize) {
        self.proxies[nth].point(None);
        self.servers[nth] = None;
    }

    pub(super) fn address(&self, nth: usize) -> &str {
        &self.servers[nth].as_ref().unwrap().1
    }

    pub(super) fn folder(&self, nth: usize) -> &std::path::Path {
        self.folders[nth].path()
    }

    pub(super) fn client(&self, nth: usize) -> Client {
        self.client_with(nth, Options::default())
    }

    pub(super) fn client_with(&self, nth: usize, options: Options) -> Client {
        Client::connect_with(self.address(nth), options).unwrap()
    }

    pub(super) fn clients<const N: usize>(&self) -> [Client; N] {
        std::array::from_fn(|nth| self.client(nth))
    }

    pub(super) fn links(&self, nth: usize) -> Vec<LinkInfo> {
        self.client(nth).status().unwrap().links
    }

    /// What the first has sent to the second.
    pub(super) fn sent(&self, from: usize, to: usize) -> Traffic {
        let address = self.proxies[to].address();
        self.links(from).into_iter().find(|link| link.address == address).unwrap().sent
    }

    fn wait_for_links(&self, each: usize) {
        let connected = |nth| self.links(nth).iter().filter(|link| link.connected).count();
        let running = || (0..self.servers.len()).filter(|&nth| self.servers[nth].is_some());
        wait_until("the links", || running().all(|nth| connected(nth) == each));
    }

    pub(super) fn wait_for_mesh(&self) {
        self.wait_for_links(self.servers.iter().flatten().count() - 1);
    }

    /// Cuts every link, until they are mended.
    pub(super) fn split(&self) {
        self.proxies.iter().for_each(|proxy| proxy.point(None));
        self.wait_for_links(0);
    }

    pub(super) fn mend(&self) {
        for (proxy, server) in self.proxies.iter().zip(&self.servers) {
            proxy.point(server.as_ref().map(|(_, address)| address.as_str()));
        }
        self.wait_for_mesh();
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        (0..self.servers.len()).for_each(|nth| self.stop(nth));
    }
}

pub(super) fn listen(client: &Client, subject: &str) -> Subscription {
    client.subscribe(subject, SubscribeOptions::default()).unwrap()
}

pub(super) fn job(id: i64) -> RecordBatch {
    numbered(id..id + 1)
}

pub(super) fn send(client: &Client, subject: &str, ids: Range<i64>) -> u64 {
    ids.map(|id| client.send(subject, &job(id), None).unwrap()).sum()
}

/// All that these clients have sent to it before this call.
pub(super) fn drain(senders: &[&Client], subscription: &mut Subscription) -> Vec<Delivery> {
    let own = format!("/end/{}", tabletide_model::random_id());
    subscription.patterns().add(&[&own], true).unwrap();
    let mut all = Vec::new();
    for sender in senders {
        assert!(send(sender, &own, 0..1) > 0);
        let coming = std::iter::repeat_with(|| next(subscription));
        all.extend(coming.take_while(|delivery| delivery.subject.as_str() != own));
    }
    all
}

pub(super) fn drained(senders: &[&Client], subscription: &mut Subscription) -> Vec<i64> {
    drain(senders, subscription).iter().flat_map(ids).collect()
}

#[track_caller]
pub(super) fn told(subscription: &mut Subscription, words: &str) -> tabletide_client::Error {
    refused(subscription.poll(PATIENCE), Code::Gap, words)
}
