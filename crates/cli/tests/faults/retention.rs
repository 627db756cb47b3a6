//! Retention frees the disk, whatever the neighbours and the clock do.

use std::time::Duration;

use tabletide_client::{Retention, Start, SubscribeOptions};
use tabletide_testing::{History, checked_table, row_text, wait_until};

use crate::machine::{Machine, Node, create, create_as, fill};

const SEGMENT_BYTES: u64 = 16 << 10;
const MINUTE: Option<Duration> = Some(Duration::from_secs(60));

/// Passes 800 KB through a table, with a row of a slow table in every segment.
fn churn(machine: &Machine, retention: Retention) -> (Node, History, History) {
    let node = machine.start();
    let fast = create_as(&node, "fast", checked_table().retention(retention));
    let slow = create(&node, "slow");
    for round in 0..70 {
        machine.clock.step(25);
        fill(&fast, &node, 100 * round..100 * round + 100, 50);
        fill(&slow, &node, round..round + 1, 1);
    }
    (node, fast, slow)
}

/// Checks that the space is freed, and that about `rows` rows are left.
fn assert_frees_space(retention: Retention, rows: std::ops::RangeInclusive<u64>) {
    let machine = Machine::new(SEGMENT_BYTES);
    let (node, fast, slow) = churn(&machine, retention);
    node.tidy();
    wait_until("the space to be freed", || machine.disk.used() < 200 << 10);
    let node = machine.reboot(node);
    let held = node.table("fast").unwrap().offsets;
    assert!(rows.contains(&(held.end - held.start)), "it holds {held:?}");
    fast.allow_trim(held.end + 1 - rows.start());
    [fast, slow].iter().for_each(|history| history.check(&node));
}

#[test]
fn retention_by_rows_frees_space_beside_a_slow_table() {
    assert_frees_space(Retention { rows: Some(250), ..Retention::default() }, 250..=250);
}

#[test]
fn retention_by_bytes_frees_space_beside_a_slow_table() {
    assert_frees_space(Retention { bytes: Some(30_000), ..Retention::default() }, 240..=290);
}

#[test]
fn retention_by_age_frees_space_beside_a_slow_table() {
    assert_frees_space(Retention { age: MINUTE, ..Retention::default() }, 300..=300);
}

#[test]
fn a_segment_that_cannot_be_read_does_not_keep_others_from_being_freed() {
    let machine = Machine::new(SEGMENT_BYTES);
    let (node, fast, slow) = churn(&machine, Retention::default());
    let (first, text) = (machine.segments().remove(0), row_text(0, 0));
    // Both tables have a row with this text, and the slow table's is the later.
    let at = machine.disk.bytes(&first).windows(text.len()).rposition(|at| at == text.as_bytes());
    machine.disk.make_unreadable(&first, at.unwrap()..at.unwrap() + 1);
    fast.trim(&node, 7000).unwrap();
    (0..3).for_each(|_| node.tidy());
    assert!(machine.disk.used() < 200 << 10, "{} bytes are in use", machine.disk.used());
    machine.disk.make_unreadable(&first, 0..0);
    [fast, slow].iter().for_each(|history| history.check(&node));
}

#[test]
fn a_table_that_has_expired_altogether_keeps_its_offsets_and_takes_new_rows() {
    let machine = Machine::new(1 << 20);
    let node = machine.start();
    let retention = Retention { age: MINUTE, ..Retention::default() };
    let history = create_as(&node, "t", checked_table().retention(retention));
    fill(&history, &node, 0..6, 3);
    machine.clock.step(61);
    history.allow_trim(6);
    node.tidy();
    assert_eq!(node.table("t").unwrap().offsets, 6..6);
    history.check(&node);
    history.check(&machine.reboot(node));
}

#[test]
fn a_clock_that_jumps_changes_neither_the_order_of_rows_nor_that_of_their_times() {
    let machine = Machine::new(2 << 10);
    let mut node = machine.start();
    let history = create(&node, "t");
    for (nth, jump) in (0..).zip([0, -3600, 86_400, -1_000_000_000, 5, 2_000_000_000, -7]) {
        machine.clock.step(jump);
        node = if nth % 2 == 1 { machine.reboot(node) } else { node };
        fill(&history, &node, 9 * nth..9 * nth + 9, 3);
    }
    let options = SubscribeOptions::default().with_times().stop(tabletide_client::Stop::AtEnd);
    let deliveries = node.subscribe("t", options).unwrap();
    let times: Vec<_> = deliveries.flat_map(|rows| rows.unwrap().times.unwrap().to_vec()).collect();
    assert!(times.len() == 63 && times.is_sorted() && times[0] < times[62], "{times:?}");
    history.check(&node);
}

#[test]
fn a_clock_that_goes_back_expires_nothing_early() {
    let machine = Machine::new(2 << 10);
    let node = machine.start();
    let retention = Retention { age: MINUTE, ..Retention::default() };
    let history = create_as(&node, "t", checked_table().retention(retention));
    for (nth, jump) in (0..).zip([0, -86_400, 86_400, 59]) {
        machine.clock.step(jump);
        fill(&history, &node, 9 * nth..9 * nth + 9, 3);
        node.tidy();
    }
    assert_eq!(history.read(&node, Start::Earliest), Ok(0..36));
}
