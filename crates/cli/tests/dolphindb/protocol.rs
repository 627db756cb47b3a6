//! What no SDK at hand sends or shows, byte for byte.

use std::net::TcpListener;

use rustix::process::Signal;
use tabletide_testing::wait_until;

use crate::rig::{Node, TRADES, Wire, object, request, upload};

fn ints(values: &[i32]) -> Vec<u8> {
    object([4, 1], &[&[values.len() as i32, 1], values].concat(), &[])
}

/// A stream message's id and topic. Its object is left to be read.
fn message(wire: &mut Wire) -> (i64, String) {
    let head = wire.take(17);
    (i64::from_le_bytes(head[9..].try_into().unwrap()), wire.until(0))
}

/// Takes the first message of a subscription to `trades`.
fn skip_columns(wire: &mut Wire) {
    assert_eq!(message(wire).0, -1);
    let columns = [&b"\0sym\0qty\0"[..], &object([18, 1], &[0, 1], &[]), &ints(&[])].concat();
    let table = object([0, 6], &[0, 2], &columns);
    assert_eq!(wire.take(table.len()), table);
}

#[track_caller]
fn expect_rows(wire: &mut Wire, id: i64, columns: [Vec<u8>; 2]) {
    assert_eq!(message(wire).0, id);
    let tuple = object([25, 1], &[2, 1], &columns.concat());
    assert_eq!(wire.take(tuple.len()), tuple);
}

#[test]
fn objects_come_back_as_they_were_sent() {
    let node = Node::new();
    let mut wire = Wire::to(node.address());
    let doubles = |values: &[f64]| Vec::from_iter(values.iter().flat_map(|v| v.to_le_bytes()));
    for bytes in [
        object([34, 0], &[], &doubles(&[1.0, -2.0])),
        object([35, 1], &[2, 1], &doubles(&[1.0, 2.0, f64::MIN, f64::MIN])),
        object([16, 1], &[3, 1], &doubles(&[f64::NAN, f64::MIN, f64::INFINITY])),
        object([30, 1], &[2, 1], &[[7; 16], [0; 16]].concat()),
        object([37, 1], &[2, 1, 9, i32::MAX, i32::MIN], &[]),
        object([4, 2], &[2, 1, 5, i32::MIN], &[]),
        object([4, 4], &[], &ints(&[1, 2])),
        object([4, 3], &[], &[&[1], &ints(&[7])[..], &object([4, 3], &[1, 2, 8, 9], &[])].concat()),
        object([4, 5], &[], &[ints(&[1]), ints(&[2])].concat()),
    ] {
        assert_eq!(wire.ask(&upload(&bytes)), "OK");
        wire.expect("x", &bytes);
    }
}

#[test]
fn a_dictionary_of_symbols_is_used_again_within_a_request() {
    let node = Node::new();
    let mut wire = Wire::to(node.address());
    let first = object([145, 1], &[2, 1, 5, 3], b"\0A\0B\0\x02\0\0\0\0\0\0\0");
    let second = object([145, 1], &[2, 1, 5, 0, 1, 2], &[]);
    let table = object([27, 6], &[2, 2], &[&b"t\0a\0b\0"[..], &first, &second].concat());
    assert_eq!(wire.ask(&upload(&table)), "OK");
    wire.expect("x.a", &object([17, 1], &[2, 1], b"B\0\0"));
    wire.expect("x.b", &object([17, 1], &[2, 1], b"A\0B\0"));
}

#[test]
fn a_value_that_cannot_be_held_leaves_the_connection_usable() {
    let node = Node::new();
    let mut wire = Wire::to(node.address());
    assert!(wire.ask(&upload(b"\x12\0\xd6\xd0\0")).contains("not UTF-8"));
    let scram = wire.ask(&request(0, "function\nscramClientFirst\n0\n1", &[]));
    assert!(scram.starts_with("Can't recognize function name scramClientFirst"), "{scram}");
    assert!(wire.ask(&request(2048, "script\n1", &[])).contains("own language"));
    wire.expect("1", &object([4, 0], &[1], &[]));
}

#[test]
fn a_push_waits_for_its_listener_and_ends_when_that_leaves() {
    let (node, listener) = (Node::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    node.run(&format!("{TRADES}; publishTable('localhost', {port}, `trades, `a, 4, `A`D)"));
    let mut declining = Wire::over(listener.accept().unwrap().0);
    declining.send(b"no");
    let mut wire = Wire::over(listener.accept().unwrap().0);
    skip_columns(&mut wire);
    node.run("insert into trades values(`A`D`B`A, 4..7)");
    expect_rows(&mut wire, 5, [object([18, 1], &[2, 1], b"A\0D\0"), ints(&[4, 5])]);
    expect_rows(&mut wire, 7, [b"\x12\0A\0".into(), object([4, 0], &[7], &[])]);
    drop(wire);
    wait_until("the push to end", || node.run("size(getStreamingStat().pubTables)") == "0");
}

#[test]
fn a_start_that_has_been_trimmed_is_refused_or_reset() {
    let (node, listener) = (Node::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    node.run(TRADES);
    assert!(node.command(&["trim", "trades", "--before", "2"], "").status.success());
    let publish =
        |more: &str| format!("publishTable('localhost', {port}, `trades, offset=0{more})");
    node.refuses(&[
        (&publish(""), "start from 2 to 4"),
        (&publish(", udpMulticast=true"), "udpMulticast"),
    ]);
    node.run(&publish(", resetOffset=true"));
    node.gives(&[("getStreamingStat(`pubTables).msgOffset", "[3]")]);
}

#[test]
fn only_the_callers_own_host_is_dialled() {
    let (node, listener) = (Node::new(), TcpListener::bind("127.0.0.2:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    node.run(&format!("{TRADES}; share streamTable(1:0, `sym`qty, [STRING, INT]) as copy"));
    node.refuses(&[
        (&format!("publishTable('127.0.0.2', {port}, `trades)"), "--allow-push"),
        (
            &format!("subscribeTable(xdb('127.0.0.2', {port}), `trades, handler=copy)"),
            "--allow-push",
        ),
    ]);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_subscriber_is_sent_the_rest_before_the_server_stops() {
    let mut node = Node::new();
    node.run(&format!("{TRADES}; insert into trades values(`Z, 4..1999999)"));
    let (mut wire, _idle) = (Wire::to(node.address()), Wire::to(node.address()));
    let arguments =
        [&b"\x12\x00127.0.0.1\0\x04\0\0\0\0\0\x12\0trades\0\0\0\0"[..], &object([4, 0], &[0], &[])];
    assert_eq!(
        wire.ask(&request(131_072, "function\npublishTable\n5\n1", &arguments.concat())),
        "OK"
    );
    node.process.signal(Signal::TERM);
    assert!(wire.rest().ends_with(&1_999_999i32.to_le_bytes()));
    assert!(node.process.wait().success());
}
