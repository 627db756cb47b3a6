//! The real server, killed, paused and cut off while clients run.

use std::time::Duration;

use rustix::process::Signal;
use tabletide_client::{
    Ack, Client, Code, Outcome, PushOptions, Receiver, Start, Writer, WriterOptions,
};
use tabletide_testing::{
    History, PATIENCE, Proxy, ServerProcess, Watcher, checked_table, wait_until,
};
use tempfile::TempDir;

use crate::PROGRAM;
use crate::crowd::among_crowd;
use crate::machine::{
    assert_fails, client_that_waits, create, create_as, fill, patient_client, seed,
};
use crate::workload::stored_position;

/// A server process, and a client that reaches it through restarts.
pub(crate) struct Site {
    pub(crate) client: Client,
    pub(crate) proxy: Proxy,
    server: ServerProcess,
    _folder: TempDir,
}

impl Site {
    pub(crate) fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = ServerProcess::start(PROGRAM, folder.path(), &["--segment-bytes", "32KiB"]);
        let proxy = Proxy::to(server.address());
        Self { client: patient_client(&proxy), proxy, server, _folder: folder }
    }

    fn restart(&mut self) {
        // Nothing is cut first, so that the kill finds the server at work.
        self.server.signal(Signal::STOP);
        self.proxy.point(None);
        self.server.restart();
        self.proxy.point(Some(self.server.address()));
    }

    fn lose_answers(&self) {
        let before = self.proxy.lost();
        self.proxy.lose(false, true);
        wait_until("an answer to be lost", || self.proxy.lost() > before);
    }

    /// Clients send again while their first attempts still wait in the server's sockets.
    fn pause(&self, history: &History, row: u64) {
        let hasty = client_that_waits(self.server.address(), Duration::from_millis(100));
        self.server.signal(Signal::STOP);
        let stat = format!("/proc/{}/stat", self.server.id());
        wait_until("the pause", || {
            std::fs::read_to_string(&stat).map_or(true, |s| s.contains(") T"))
        });
        self.proxy.cut();
        let answer = history.publish(&hasty, 9, row..row + 1);
        self.server.signal(Signal::CONT);
        assert_fails(answer, Code::Unavailable, Outcome::NotWritten);
    }
}

#[test]
fn publishers_and_subscribers_run_through_kills_pauses_and_cuts() {
    let (mut site, mut random) = (Site::start(), fastrand::Rng::with_seed(seed()));
    let client = &site.client.clone();
    let history = &create(client, "t");
    among_crowd(client, history, |crowd| {
        for round in 0..18 {
            crowd.await_progress();
            if random.bool() {
                site.lose_answers();
            }
            match round % 3 {
                0 => site.restart(),
                1 => site.pause(history, round),
                _ => site.proxy.cut(),
            }
        }
    });
    site.restart();
    history.consume(client).unwrap();
    history.check(client);
}

/// One life of a feed, which carries on from its stored position.
struct Feed {
    writer: Writer,
    proxy: Proxy,
    next: u64,
}

impl Feed {
    fn start(site: &Site) -> Self {
        let proxy = Proxy::to(site.server.address());
        let writer = patient_client(&proxy).writer_with("t", WriterOptions::named("feed")).unwrap();
        Self { next: stored_position(writer.position()), writer, proxy }
    }

    fn write(&mut self, history: &History, batches: usize) {
        for _ in 0..batches {
            let sent = history.send(0, self.next..self.next + 10);
            self.next += 10;
            self.writer.write_at(&sent.data, &self.next.to_le_bytes()).unwrap();
        }
    }
}

#[test]
fn a_feed_that_restarts_shuts_out_its_predecessor_and_loses_and_doubles_nothing() {
    let mut site = Site::start();
    let (history, mut feed) = (create(&site.client, "t"), Feed::start(&site));
    for life in 0..8 {
        feed.write(&history, 20);
        feed.writer.flush().unwrap();
        let safe = feed.next;
        feed.proxy.lose(false, true);
        feed.write(&history, 20);
        wait_until("an acknowledgement to be lost", || feed.proxy.lost() > 0);
        feed.proxy.point(None);
        feed.write(&history, 1);
        if life % 4 >= 2 {
            history.read(&site.client, Start::Earliest).unwrap();
            history.trim(&site.client, site.client.table("t").unwrap().offsets.end).unwrap();
        }
        if life % 2 == 1 {
            site.restart();
        }
        let old = std::mem::replace(&mut feed, Feed::start(&site));
        old.proxy.point(Some(site.server.address()));
        assert_eq!(old.writer.flush().unwrap_err().code(), Code::Fenced);
        assert!(feed.next >= safe);
        assert_eq!(site.client.table("t").unwrap().offsets.end, feed.next);
        history.acknowledge(0, feed.next);
    }
    history.check(&site.client);
}

#[test]
fn keys_are_remembered_across_restarts_until_their_rows_are_trimmed() {
    let mut site = Site::start();
    for (table, key) in [("by_number", &["id"][..]), ("by_text", &["sym", "text"])] {
        let history = create_as(&site.client, table, checked_table().dedupe_on(key));
        fill(&history, &site.client, 0..1000, 100);
        site.restart();
        history.trim(&site.client, 250).unwrap();
        history.check(&site.client);
        let again = |site: &Site| site.client.publish(table, &history.send(0, 200..1010).data);
        assert_eq!(again(&site), Ok(Ack { offsets: 1001..1061, duplicates: 750 }));
        site.restart();
        assert_eq!(again(&site), Ok(Ack { offsets: 1061..1061, duplicates: 810 }));
        history.trim(&site.client, 1011).unwrap();
        site.restart();
        assert_eq!(again(&site), Ok(Ack { offsets: 1061..1821, duplicates: 50 }));
    }
}

fn receive(receiver: &mut Receiver, watcher: &mut Watcher, end: u64) {
    while watcher.next < end {
        watcher.take(receiver.poll(PATIENCE).transpose().expect("rows come")).unwrap();
    }
}

#[test]
fn a_push_survives_restarts_of_either_end_and_loses_no_row() {
    let mut site = Site::start();
    let history = create(&site.client, "t");
    let mut receiver = Receiver::bind("127.0.0.1:0").unwrap();
    let route = Proxy::to(&receiver.address().to_string());
    site.client.publish_table("127.0.0.1", route.port(), "t", PushOptions::default()).unwrap();
    let mut watcher = history.watch(0);
    for round in 0..6 {
        fill(&history, &site.client, 100 * round..100 * round + 100, 10);
        receive(&mut receiver, &mut watcher, 100 * round + 50);
        if round % 3 != 1 {
            site.restart();
        }
        if round % 3 != 0 {
            route.point(None);
            receiver = Receiver::bind("127.0.0.1:0").unwrap();
            route.point(Some(&receiver.address().to_string()));
            let first = receiver.poll(PATIENCE).unwrap().unwrap();
            assert!(first.offsets.get(0) < watcher.next, "an unacknowledged delivery was lost");
            watcher = history.watch(first.offsets.get(0));
            watcher.take(Ok(first)).unwrap();
        }
    }
    receive(&mut receiver, &mut watcher, 600);
    history.check(&site.client);
}
