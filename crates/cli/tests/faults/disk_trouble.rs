//! Disks that fail a sync, fill up, or are slow.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use tabletide_client::{Client, Code, Definition, Outcome, Start, Storage, Value, WriterOptions};
use tabletide_testing::{Fault, History, checked_table, wait_until};

use crate::machine::{Machine, Node, assert_fails, create, create_as, fill};

/// Has the fault strike the sync of rows 3 to 99. They span blocks that no later write covers.
fn fail_sync(machine: &Machine, history: &History, node: &Node, fault: Fault) -> Option<Outcome> {
    machine.disk.stall_syncs(true);
    thread::scope(|scope| {
        let publish = scope.spawn(|| history.publish(node, 0, 3..100));
        wait_until("the sync", || machine.disk.is_awaited());
        assert_eq!(history.read(node, Start::Earliest), Ok(0..3), "unsynced rows were shown");
        machine.disk.fail_after(0, fault);
        machine.disk.stall_syncs(false);
        publish.join().unwrap().unwrap_err().outcome()
    })
}

#[test]
fn a_failed_sync_is_not_acknowledged_and_leaves_no_hole_under_later_rows() {
    let faults = [
        (Fault::Once(Errno::IO), Outcome::NotWritten),
        (Fault::Lasting(Errno::IO), Outcome::Unknown),
    ];
    for (fault, outcome) in faults {
        let machine = Machine::new(1 << 20);
        let (node, history) = machine.start_at_rest(checked_table().dedupe_on(&["id"]));
        assert_eq!(fail_sync(&machine, &history, &node, fault), Some(outcome));
        machine.disk.heal();
        assert_eq!(history.publish(&node, 0, 3..100).unwrap().offsets, 3..100);
        history.check(&machine.reboot(node));
    }
}

#[test]
fn a_restart_after_a_failed_sync_does_not_trust_the_cache() {
    let machine = Machine::new(1 << 20);
    let (node, history) = machine.start_at_rest(checked_table());
    fail_sync(&machine, &history, &node, Fault::Lasting(Errno::IO));
    drop(node);
    machine.disk.heal();
    let node = machine.start();
    history.check(&node);
    history.check(&machine.reboot(node));
}

/// Publishes from row `next` until the disk is full, and returns the row after the refused ones.
fn fill_disk(history: &History, client: &Client, mut next: u64) -> u64 {
    loop {
        next += 20;
        let answer = history.publish(client, 0, next - 20..next);
        if answer.is_err() {
            assert_fails(answer, Code::DiskFull, Outcome::NotWritten);
            return next;
        }
    }
}

/// Publishes from row `next` until one is taken, and returns the row after it.
fn await_space(history: &History, client: &Client, mut next: u64) -> u64 {
    wait_until("space to return", || {
        next += 1;
        history.publish(client, 0, next - 1..next).is_ok()
    });
    next
}

#[test]
fn dropping_one_of_two_tables_that_share_every_segment_frees_a_full_disk() {
    let machine = Machine::new(512 << 10);
    machine.disk.set_capacity(3 << 20);
    let node = machine.start();
    let (kept, doomed) = (create(&node, "kept"), create(&node, "doomed"));
    let mut next = 0;
    while kept
        .publish(&node, 0, next..next + 90)
        .and(doomed.publish(&node, 0, next..next + 110))
        .is_ok()
    {
        next += 110;
    }
    let next = fill_disk(&kept, &node, next + 110);
    node.drop_table("doomed").unwrap();
    wait_until("the rows to be moved", || machine.disk.used() < 2 << 20);
    fill(&kept, &node, next..next + 1000, 100);
    kept.check(&machine.reboot(node));
}

#[test]
fn a_full_disk_refuses_rows_keeps_reads_starts_and_is_freed_by_a_trim_or_a_drop() {
    for (segment_kib, capacity_kib) in [(4, 150), (16, 160), (16, 167), (64, 400), (256, 900)] {
        println!("segments of {segment_kib} KiB on a disk of {capacity_kib} KiB");
        let machine = Machine::new(segment_kib << 10);
        machine.disk.set_capacity(capacity_kib << 10);
        let node = machine.start();
        let (kept, doomed) = (create(&node, "kept"), create(&node, "doomed"));
        fill(&kept, &node, 0..20, 20);
        fill_disk(&doomed, &node, 0);
        let node = machine.reboot(node);
        assert!(!doomed.read(&node, Start::Earliest).unwrap().is_empty());
        kept.consume(&node).unwrap();

        node.drop_table("doomed").unwrap();
        node.tidy();
        let next = fill_disk(&kept, &node, await_space(&kept, &node, 20));
        assert!(next > 200, "the drop freed little");
        kept.trim(&node, kept.read(&node, Start::Earliest).unwrap().end - 1).unwrap();
        node.tidy();
        assert!(fill_disk(&kept, &node, await_space(&kept, &node, next)) > next + 200);
        machine.disk.set_capacity(usize::MAX);
        kept.check(&machine.reboot(node));
    }
}

#[test]
fn a_disk_that_something_else_filled_allows_trims_and_resumes_when_space_returns() {
    for rows in 20..50 {
        let machine = Machine::new(8 << 10);
        let node = machine.start();
        let history = create(&node, "t");
        fill(&history, &node, 0..rows, 1);
        drop(node);
        drop(machine.start());
        machine.disk.set_capacity(machine.disk.used());
        let node = machine.start();
        history.trim(&node, 1).unwrap();
        let next = fill_disk(&history, &node, rows);
        history.trim(&node, 2).unwrap();
        machine.disk.set_capacity(usize::MAX);
        fill(&history, &node, next..next + 1, 1);
        history.check(&machine.reboot(node));
    }
}

#[test]
fn a_slow_disk_makes_publishers_wait_with_bounded_memory_and_spares_memory_tables() {
    const MIB: u64 = 1 << 20;
    let machine = Machine::new(64 * MIB);
    let node = machine.start();
    node.create_table("wide", Definition::parse("text string").unwrap()).unwrap();
    let memory = create_as(&node, "memory", checked_table().storage(Storage::Memory));
    let options = WriterOptions { buffer_bytes: 1 << 30, ..WriterOptions::default() };
    let (writer, taken) = (node.writer_with("wide", options).unwrap(), AtomicU64::new(0));
    let text = "x".repeat(MIB as usize);
    machine.disk.stall_syncs(true);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..48 {
                writer.write_row(&[Value::from(&*text)]).unwrap();
                taken.fetch_add(1, Ordering::SeqCst);
            }
        });
        wait_until("the queue to fill", || taken.load(Ordering::SeqCst) >= 31);
        // This takes long enough for the writer to finish, if nothing held it back.
        fill(&memory, &node, 0..1000, 1);
        memory.check(&node);
        let mut rows = node.subscribe("wide", Start::Earliest.into()).unwrap();
        assert!(rows.poll(Duration::from_millis(200)).unwrap().is_none());
        assert!(taken.load(Ordering::SeqCst) <= 36, "the server took {taken:?} MiB");
        assert_eq!(writer.written().rows, 0);
        drop(rows);
        machine.disk.stall_syncs(false);
    });
    assert_eq!(writer.flush().unwrap().offsets, Some(0..48));
}
