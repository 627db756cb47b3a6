//! Subscriptions whose deliveries go to a function.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use tabletide_client::{Code, Handler, Stop};
use tabletide_testing::PATIENCE;

use crate::rig::*;

/// A handler that passes on the ids of each call.
pub(crate) fn reporting() -> (Handler, Receiver<Vec<i64>>) {
    let (sender, calls) = mpsc::channel();
    (Handler::new(move |delivery| Ok(sender.send(ids(delivery))?)), calls)
}

#[test]
fn batch_size_is_a_threshold_and_the_end_brings_the_rest() {
    let (rig, (handler, calls)) = (Rig::filled(0), reporting());
    let options = earliest().action("a").stop(Stop::At(22));
    let handler = handler.batch_size(5).throttle(Duration::MAX);
    let handling = rig.client.subscribe_with("t", options, handler).unwrap();
    (0..5).for_each(|id| rig.add(id..id + 1));
    assert_eq!(calls.recv_timeout(PATIENCE).unwrap(), span(0..5));
    rig.add(5..20);
    assert_eq!(calls.recv_timeout(PATIENCE).unwrap(), span(5..20));
    rig.add(20..22);
    handling.wait().unwrap();
    assert_eq!(calls.iter().collect::<Vec<_>>(), [span(20..22)]);
    assert_eq!(rig.saved("a"), Some(22));
}

#[test]
fn throttle_hands_over_fewer_rows_once_it_has_passed() {
    let (rig, (handler, calls)) = (Rig::filled(2), reporting());
    let (began, throttle) = (Instant::now(), Duration::from_millis(150));
    let handler = handler.batch_size(100).throttle(throttle);
    let handling = rig.client.subscribe_with("t", earliest(), handler).unwrap();
    assert_eq!(calls.recv_timeout(PATIENCE).unwrap(), [0, 1]);
    assert!(began.elapsed() >= throttle);
    handling.close().unwrap();
}

#[test]
fn a_handler_that_fails_or_panics_does_not_acknowledge() {
    let rig = Rig::filled(3);
    let failing = Handler::new(|_| Err("no room".into()));
    for (handler, words) in [(failing, "no room"), (Handler::new(|_| panic!("meant")), "panicked")]
    {
        let handling = rig.client.subscribe_with("t", earliest().action("a"), handler).unwrap();
        refused(handling.wait(), Code::Handler, words);
        assert_eq!(rig.saved("a"), Some(0));
    }
}

#[test]
fn a_gap_ends_a_handler_unless_it_asked_to_be_told() {
    let rig = Rig::filled(6);
    drop(rig.client.subscribe("t", earliest().action("a")).unwrap());
    rig.client.trim("t", 4, true).unwrap();
    let run = |handler| rig.client.subscribe_with("t", history().action("a"), handler)?.wait();
    refused(run(reporting().0), Code::Gap, "0 to 3");
    let ((handler, calls), (sender, gaps)) = (reporting(), mpsc::channel());
    run(handler.on_gap(move |gap| sender.send(gap).unwrap())).unwrap();
    assert_eq!((gaps.try_recv(), calls.try_recv()), (Ok(0..4), Ok(span(4..6))));
}
