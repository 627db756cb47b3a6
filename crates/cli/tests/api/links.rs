//! Connections that break, fall silent or are slow.

use std::sync::mpsc;
use std::time::Duration;

use tabletide_client::{Code, Definition, Filter, Handler, Options, Stop};
use tabletide_testing::{PATIENCE, wait_for, wait_until};

use crate::rig::*;

/// Longer than the wait between two heartbeats.
const SILENCE: Duration = Duration::from_millis(2500);

fn impatient() -> (Rig, Options) {
    let rig = Rig::with(|config| config.silence_timeout = SILENCE);
    rig.client.create_table("t", numbers()).unwrap();
    (rig, Options { silence_timeout: SILENCE, ..Options::default() })
}

#[test]
fn a_subscriber_resumes_after_the_last_row_that_it_got() {
    let mut rig = Rig::filled(0);
    let (proxy, client) = rig.proxied(Options::default());
    let mut all = client.subscribe("t", earliest().action("a")).unwrap();
    let mut some = client.subscribe("t", earliest().filter(Filter::values(["S1"]))).unwrap();
    for first in (0..48).step_by(4) {
        proxy.lose(false, first % 8 == 0);
        rig.add(first..first + 4);
        match first {
            20 => rig = rig.reopen_behind(&proxy),
            _ => proxy.cut(),
        }
        expect(&mut all, first..first + 4);
        expect(&mut some, first + 1..first + 2);
    }
    drop((all, some));
}

#[test]
fn without_reconnect_a_lost_link_is_an_error() {
    let rig = Rig::filled(0);
    let (proxy, client) = rig.proxied(Options::default());
    let mut subscription = client.subscribe("t", earliest().reconnect(false)).unwrap();
    proxy.cut();
    refused(subscription.poll(PATIENCE), Code::Unavailable, "lost");
}

#[test]
fn neither_a_slow_handler_nor_a_quiet_table_is_taken_for_dead() {
    let (rig, options) = impatient();
    let (_proxy, client) = rig.proxied(options);
    let (go, gate) = mpsc::channel::<()>();
    let handler = Handler::new(move |_| Ok(gate.recv()?));
    let options = earliest().action("a").reconnect(false).stop(Stop::At(2));
    let slow = client.subscribe_with("t", options, handler).unwrap();
    rig.add(0..1);
    let mut quiet = client.subscribe("t", earliest().start(1).reconnect(false)).unwrap();
    assert!(quiet.poll(SILENCE + Duration::from_millis(700)).unwrap().is_none());
    assert!(rig.subscriptions().iter().all(|info| info.peer.is_some()));
    rig.add(1..2);
    (0..2).for_each(|_| go.send(()).unwrap());
    expect(&mut quiet, 1..2);
    slow.wait().unwrap();
}

#[test]
fn a_silent_link_is_given_up_at_both_ends() {
    let (rig, options) = impatient();
    let (proxy, client) = rig.proxied(options);
    let mut subscription = client.subscribe("t", earliest().action("a")).unwrap();
    proxy.lose(true, true);
    rig.add(0..2);
    wait_until("both ends to give up", || {
        assert!(subscription.poll(Duration::from_millis(100)).unwrap().is_none());
        !subscription.is_connected() && rig.subscriptions()[0].peer.is_none()
    });
    proxy.cut();
    expect(&mut subscription, 0..2);
}

#[test]
fn an_embedded_server_that_stops_is_not_a_clean_end() {
    for reconnect in [true, false] {
        let rig = Rig::filled(0);
        let mut subscription =
            rig.embedded().subscribe("t", earliest().reconnect(reconnect)).unwrap();
        drop(rig);
        refused(subscription.next().expect("an error comes"), Code::Unavailable, "");
    }
}

#[test]
fn lone_rows_are_acknowledged_without_a_flush() {
    let rig = Rig::new();
    rig.client.create_table("t", Definition::parse("id int64").unwrap()).unwrap();
    let (writer, mut live) =
        (rig.client.writer("t").unwrap(), rig.client.subscribe("t", earliest()).unwrap());
    for id in 0..300 {
        writer.write_row(&[id.into()]).unwrap();
        expect(&mut live, id..id + 1);
    }
    wait_until("the acknowledgements", || writer.written().rows == 300);
}

#[test]
fn a_subscriber_that_comes_back_waits_for_a_place() {
    let rig = Rig::with(|config| config.max_connections = 3);
    rig.client.create_table("t", numbers()).unwrap();
    let (proxy, client) = rig.proxied(Options::default());
    let mut returning = client.subscribe("t", earliest()).unwrap();
    proxy.cut();
    let others =
        [(); 2].map(|()| wait_for("a place", || rig.client.subscribe("t", earliest()).ok()));
    rig.add(0..1);
    assert!(returning.poll(Duration::from_millis(200)).unwrap().is_none());
    drop(others);
    expect(&mut returning, 0..1);
}

#[test]
fn an_idle_subscription_beats_no_more_often_than_each_end_needs() {
    const HEARTBEAT_BYTES: usize = 16;
    let patience = Duration::from_secs(9);
    let rig = Rig::with(|config| config.silence_timeout = patience);
    rig.client.create_table("t", numbers()).unwrap();
    let (proxy, client) = rig.proxied(Options { silence_timeout: patience, ..Options::default() });
    let mut quiet = client.subscribe("t", earliest().reconnect(false)).unwrap();
    assert!(quiet.poll(patience + Duration::from_secs(1)).unwrap().is_none());
    proxy.lose(true, true);
    assert!(quiet.poll(Duration::from_secs(3)).unwrap().is_none());
    assert!(proxy.lost() <= 4 * HEARTBEAT_BYTES, "{}", proxy.lost());
}
