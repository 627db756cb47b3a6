//! `publish_table`, `stop_publish_table` and the receiver.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::Duration;

use tabletide_client::{Code, Definition, Filter, PushOptions, Receiver, Result, Start};
use tabletide_testing::{PATIENCE, Proxy, wait_for, wait_until};

use crate::rig::*;

const HOST: &str = "127.0.0.1";

fn receiver() -> Receiver {
    Receiver::bind("127.0.0.1:0").unwrap()
}

fn from(offset: i64) -> PushOptions {
    PushOptions { start: offset.into(), ..PushOptions::default() }
}

fn named(action: &str, options: PushOptions) -> PushOptions {
    PushOptions { action: Some(action.into()), ..options }
}

fn push(rig: &Rig, port: u16, options: PushOptions) -> Result<Vec<String>> {
    rig.client.publish_table(HOST, port, "t", options)
}

#[track_caller]
fn receive(receiver: &mut Receiver, wanted: Range<i64>) {
    let mut found = Vec::new();
    while found.len() < wanted.clone().count() {
        found.extend(ids(&receiver.poll(PATIENCE).unwrap().expect("rows come")));
    }
    assert_eq!(found, span(wanted));
}

#[test]
fn a_push_starts_where_the_offset_says() {
    for (offset, first) in [(-1, 5), (-7, 5), (99, 5), (0, 0), (3, 3)] {
        let (mut receiver, rig) = (receiver(), Rig::filled(5));
        assert_eq!(push(&rig, receiver.port(), from(offset)).unwrap(), ["id", "sym"]);
        rig.add(5..7);
        receive(&mut receiver, first..7);
    }
}

#[test]
fn actions_tell_pushes_apart_and_each_has_its_filter() {
    let (mut receiver, rig) = (receiver(), Rig::filled(8));
    for symbol in ["S1", "S2"] {
        let options = PushOptions { filter: Some(Filter::values([symbol])), ..from(0) };
        push(&rig, receiver.port(), named(symbol, options)).unwrap();
    }
    let mut found = [(); 2].map(|()| {
        let delivery = receiver.poll(PATIENCE).unwrap().unwrap();
        format!(
            "{} {:?} {:?}",
            delivery.subject,
            delivery.action,
            delivery.offsets.iter().collect::<Vec<_>>()
        )
    });
    found.sort();
    assert_eq!(found, [r#"/t Some("S1") [1, 5]"#, r#"/t Some("S2") [2, 6]"#]);
}

#[test]
fn a_push_that_cannot_be_is_refused() {
    let (receiver, rig) = (receiver(), Rig::filled(5));
    let port = receiver.port();
    rig.client.trim("t", 2, false).unwrap();
    rig.client.create_table("plain", Definition::parse("b bool").unwrap()).unwrap();
    let filtered = PushOptions { filter: Some(Filter::values([true])), ..from(0) };
    refused(rig.client.publish_table(HOST, port, "nope", from(0)), Code::NoSuchTable, "/nope");
    refused(rig.client.publish_table(HOST, port, "plain", filtered), Code::Invalid, "filter");
    refused(push(&rig, port, named("a b", from(2))), Code::Invalid, "underscores");
    refused(push(&rig, port, from(1)), Code::OffsetTrimmed, "from 2 to 5");
    refused(push(&rig, 0, from(2)), Code::Invalid, "port");
    refused(rig.client.stop_publish_table(HOST, port, "t", None), Code::NoSuchSubscription, "push");
    assert_eq!(rig.subscriptions(), []);
}

#[test]
fn allow_exists_leaves_the_push_as_it_is_and_reset_offset_skips_to_new_rows() {
    let (mut receiver, rig) = (receiver(), Rig::filled(5));
    rig.client.trim("t", 2, false).unwrap();
    push(&rig, receiver.port(), PushOptions { reset_offset: true, ..from(1) }).unwrap();
    refused(push(&rig, receiver.port(), from(2)), Code::SubscriptionExists, "already");
    let again = PushOptions { allow_exists: true, start: Start::Earliest, ..from(0) };
    assert_eq!(push(&rig, receiver.port(), again).unwrap(), ["id", "sym"]);
    rig.add(5..6);
    receive(&mut receiver, 5..6);
    assert_eq!(rig.subscriptions().len(), 1);
}

#[test]
fn stopping_drops_what_is_queued_and_frees_the_name() {
    let (mut receiver, rig) = (receiver(), Rig::filled(2));
    let port = receiver.port();
    push(&rig, port, named("a", from(0))).unwrap();
    receive(&mut receiver, 0..2);
    rig.add(2..4);
    refused(rig.client.stop_publish_table(HOST, port, "t", None), Code::NoSuchSubscription, "push");
    rig.client.stop_publish_table(HOST, port, "t", Some("a")).unwrap();
    assert_eq!(rig.subscriptions(), []);
    push(&rig, port, named("a", from(-1))).unwrap();
    rig.add(4..5);
    receive(&mut receiver, 4..5);
}

#[test]
fn a_push_waits_for_its_receiver_and_outlives_both_ends() {
    let (mut first, mut second) = (receiver(), receiver());
    let (proxy, rig) = (Proxy::to(&first.address().to_string()), Rig::filled(3));
    proxy.point(None);
    push(&rig, proxy.port(), named("a", from(0))).unwrap();
    let waiting = wait_for("trouble", || rig.subscriptions().pop().filter(|s| s.trouble.is_some()));
    assert_eq!((waiting.push.unwrap().port, waiting.lag), (proxy.port(), 3));
    proxy.point(Some(&first.address().to_string()));
    receive(&mut first, 0..3);
    assert_eq!(rig.subscriptions()[0].trouble, None);

    let rig = rig.reopen();
    rig.add(3..5);
    receive(&mut first, 3..5);
    wait_until("the acknowledgement", || rig.saved("a") == Some(3));
    proxy.point(Some(&second.address().to_string()));
    rig.add(5..6);
    receive(&mut second, 3..6);
}

#[test]
fn the_servers_own_port_gives_the_columns_and_declines_the_push() {
    let rig = Rig::filled(3);
    let port = rig.address.rsplit_once(':').unwrap().1.parse().unwrap();
    assert_eq!(rig.client.publish_table("localhost", port, "t", from(0)).unwrap(), ["id", "sym"]);
    let trouble = wait_for("trouble", || rig.subscriptions().pop()?.trouble);
    assert!(trouble.contains("declined"), "{trouble}");
    assert_eq!(stored(&rig.client, "t").len(), 3);
}

#[test]
#[cfg(target_os = "linux")]
fn another_host_must_be_on_the_allow_list() {
    let [mut listed, other] = [(); 2].map(|()| Receiver::bind("127.0.0.2:0").unwrap());
    let exact = listed.address().to_string();
    for (allowed, passes) in
        [(None, [false; 2]), (Some(&*exact), [true, false]), (Some("127.0.0.2"), [true; 2])]
    {
        let rig = Rig::with(|config| config.allow_push.extend(allowed.map(|a| a.parse().unwrap())));
        rig.client.create_table("t", numbers()).unwrap();
        for (port, passes) in [listed.port(), other.port()].into_iter().zip(passes) {
            match rig.client.publish_table("127.0.0.2", port, "t", from(0)) {
                pushed if passes => drop(pushed.unwrap()),
                pushed => drop(refused(pushed, Code::Denied, "--allow-push")),
            }
        }
        rig.add(0..2);
        passes[0].then(|| receive(&mut listed, 0..2));
    }
}

#[test]
fn a_receiver_that_is_polled_briefly_drops_strangers_whether_they_speak_or_not() {
    let mut receiver = receiver();
    let strangers = [&b"GET / HTTP/1.1\r\n\r\n"[..], b""].map(|words| {
        let mut stream = TcpStream::connect(receiver.address()).unwrap();
        stream.write_all(words).and(stream.set_nonblocking(true)).map(|()| stream).unwrap()
    });
    for mut stranger in strangers {
        wait_until("the stranger to be dropped", || {
            assert!(receiver.poll(Duration::from_millis(100)).unwrap().is_none());
            !stranger.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
    }
}

#[test]
fn a_push_is_not_taken_up_by_a_server_that_no_longer_allows_it() {
    let mut receiver = Receiver::bind("127.0.0.2:0").unwrap();
    let rig = Rig::with(|config| config.allow_push.push("127.0.0.2".parse().unwrap()));
    rig.client.create_table("t", numbers()).unwrap();
    rig.client.publish_table("127.0.0.2", receiver.port(), "t", from(0)).unwrap();
    rig.add(0..2);
    receive(&mut receiver, 0..2);
    let push = rig.reopen().subscriptions().remove(0);
    assert!(push.peer.is_none() && push.trouble.unwrap().contains("--allow-push"));
}
