//! Subscribers that stall, vanish, or outlive what they were reading.

use std::thread;
use std::time::Duration;

use tabletide_client::{Code, Start, Storage, SubscribeOptions, Subscription};
use tabletide_testing::{PATIENCE, Proxy, Watcher, checked_table, wait_for, wait_until};

use crate::machine::{Machine, create, create_as, fill, patient_client};

/// Reads up to `end`, and returns how many gaps were announced.
pub(crate) fn follow(rows: &mut Subscription, watcher: &mut Watcher, end: u64) -> usize {
    let mut gaps = 0;
    while watcher.next < end {
        let delivery = rows.poll(PATIENCE).transpose().expect("rows come");
        gaps += usize::from(watcher.take(delivery).unwrap().is_none());
    }
    gaps
}

#[test]
fn a_stalled_subscriber_holds_up_nobody_pins_no_space_and_is_told_what_it_missed() {
    const ROWS: u64 = 40_000;
    let machine = Machine::new(256 << 10);
    let node = machine.start();
    let history = create(&node, "t");
    let [mut stalled, mut keen] = [(); 2].map(|()| node.subscribe("t", <_>::default()).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| fill(&history, &node, 0..ROWS, 1000));
        assert_eq!(follow(&mut keen, &mut history.watch(0), ROWS), 0);
    });
    history.trim(&node, ROWS - 10).unwrap();
    node.tidy();
    assert!(machine.disk.used() < 1 << 20);
    assert_eq!(follow(&mut stalled, &mut history.watch(0), ROWS), 1);
    history.check(&node);
}

#[test]
fn a_vanished_subscriber_frees_its_action_at_the_last_row_it_processed() {
    let silence = Duration::from_secs(2);
    let node = Machine::new(1 << 20).start_with(|config| config.silence_timeout = silence).unwrap();
    let (history, proxy) = (create(&node, "t"), Proxy::to(&node.listen()));
    fill(&history, &node, 0..3, 3);
    let options = || SubscribeOptions::from(Start::Earliest).action("a").auto_ack(false);
    let mut vanishing = patient_client(&proxy).subscribe("t", options()).unwrap();
    vanishing.next().unwrap().unwrap().ack();
    fill(&history, &node, 3..9, 3);
    vanishing.next().unwrap().unwrap();
    wait_until("the position", || node.status().unwrap().subscriptions[0].offset == 3);
    assert_eq!(node.subscribe("t", options()).err().unwrap().code(), Code::SubscriptionExists);

    proxy.lose(true, true);
    fill(&history, &node, 9..12, 3);
    let mut heir = wait_for("the action to be freed", || node.subscribe("t", options()).ok());
    assert_eq!(heir.start_offset(), 3);
    follow(&mut heir, &mut history.watch(3), 12);
    proxy.cut();
    let refusal = vanishing.find_map(Result::err).unwrap();
    assert_eq!(refusal.code(), Code::SubscriptionExists);
    history.check(&node);
}

#[test]
fn after_a_restart_a_reader_crosses_from_the_log_to_live_rows_without_a_gap() {
    let machine = Machine::new(8 << 10);
    let node = machine.start();
    let history = create(&node, "t");
    fill(&history, &node, 0..600, 3);
    let node = machine.reboot(node);
    thread::scope(|scope| {
        scope.spawn(|| fill(&history, &node, 600..1500, 3));
        for _ in 0..3 {
            let mut rows = node.subscribe("t", Start::Earliest.into()).unwrap();
            let end = node.table("t").unwrap().offsets.end + 100;
            assert_eq!(follow(&mut rows, &mut history.watch(0), end.min(1500)), 0);
        }
    });
    history.check(&node);
}

#[test]
fn a_subscriber_of_a_memory_table_is_told_that_a_restart_has_emptied_it() {
    let machine = Machine::new(1 << 20);
    let node = machine.start();
    let history = create_as(&node, "t", checked_table().storage(Storage::Memory));
    let proxy = Proxy::to(&node.listen());
    let mut rows = patient_client(&proxy).subscribe("t", <_>::default()).unwrap();
    fill(&history, &node, 0..3, 3);
    follow(&mut rows, &mut history.watch(0), 3);
    proxy.point(None);
    let node = machine.reboot(node);
    assert_eq!(node.publish("t", &history.send(1, 0..9).data).unwrap().offsets, 0..9);
    proxy.point(Some(&node.listen()));
    assert_eq!(rows.poll(PATIENCE).unwrap_err().code(), Code::TableChanged);
}
