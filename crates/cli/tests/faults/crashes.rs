//! The workload, crashed or failed at each operation of the disk in turn.

use rustix::io::Errno;
use tabletide_testing::{Fault, Keep, checked_table, wait_until};

use crate::machine::{Machine, Node, create, fill, seed};
use crate::workload::Workload;

const SEGMENT_BYTES: u64 = 6 << 10;
const ROUNDS: usize = 2;

/// Runs the workload from the first start to a clean stop, or until the disk has crashed.
fn run(machine: &Machine, workload: &mut Workload) {
    let mut node = None;
    for _ in 0..ROUNDS {
        node = node.or_else(|| machine.try_start().ok());
        node.iter().for_each(|node| _ = workload.run_round(node));
        if machine.disk.has_crashed() {
            return;
        }
        machine.disk.heal();
    }
}

/// Calls `recover` after a run with the fault at each operation, until a run has too few.
fn sweep(fault: Fault, recover: impl Fn(&Machine, &Workload, u64) -> Node) {
    let seed = seed();
    for operation in 0.. {
        println!("{fault:?} at operation {operation}");
        let machine = Machine::seeded(seed << 32 | operation, SEGMENT_BYTES);
        let mut workload = Workload::new();
        machine.disk.fail_after(operation, fault);
        run(&machine, &mut workload);
        if machine.disk.call_off() {
            return assert!(operation > 80, "the workload hardly touches the disk");
        }
        machine.disk.heal();
        let node = recover(&machine, &workload, operation);
        workload.check(&node);
    }
}

fn cut_power(machine: &Machine, keep: Keep) -> Node {
    machine.disk.cut_power(keep);
    machine.start()
}

/// Starts again and again, with the fault one operation later each time, until a start escapes it.
fn start_through(machine: &Machine, fault: Fault, after_each: impl Fn()) {
    for operation in 0.. {
        machine.disk.fail_after(operation, fault);
        let started = machine.try_start().map(drop);
        if machine.disk.call_off() {
            return started.unwrap();
        }
        machine.disk.heal();
        after_each();
    }
}

#[test]
fn without_faults_the_workload_keeps_every_rule_and_rolls_and_compacts() {
    let (machine, mut workload) = (Machine::new(SEGMENT_BYTES), Workload::new());
    let node = machine.start();
    assert!((0..ROUNDS).all(|_| workload.run_round(&node)));
    let segments = machine.segments();
    assert!(segments.iter().any(|name| !name.contains("-0-")), "none is compacted: {segments:?}");
    assert!((0..20).all(|_| workload.run_round(&node)));
    workload.check(&node);
    drop(node);
    workload.check(&machine.start());
}

#[test]
fn a_power_cut_at_any_operation_loses_nothing_acknowledged() {
    sweep(Fault::Crash, |machine, _, _| cut_power(machine, Keep::Nothing));
}

#[test]
fn a_power_cut_that_tears_writes_and_more_cuts_during_recovery_lose_nothing() {
    sweep(Fault::Crash, |machine, _, operation| {
        machine.disk.cut_power(Keep::Random);
        if operation % 4 == 0 {
            start_through(machine, Fault::Crash, || machine.disk.cut_power(Keep::Random));
        }
        machine.start()
    });
}

#[test]
fn a_kill_at_any_operation_and_a_power_cut_after_the_restart_lose_nothing() {
    sweep(Fault::Crash, |machine, workload, operation| {
        let node = machine.start_untidy();
        workload.glance(&node, operation % 2 == 0);
        machine.reboot(node)
    });
}

#[test]
fn any_one_operation_may_fail_even_during_recovery() {
    sweep(Fault::Once(Errno::IO), |machine, _, operation| {
        if operation % 4 == 0 {
            start_through(machine, Fault::Once(Errno::IO), || {});
        }
        cut_power(machine, Keep::Nothing)
    });
}

#[test]
fn the_disk_may_refuse_everything_for_a_while_from_any_operation_on() {
    sweep(Fault::Lasting(Errno::NOSPC), |machine, _, _| cut_power(machine, Keep::Random));
}

#[test]
fn a_write_that_is_torn_at_any_byte_is_cut_off_and_nothing_else() {
    let machine = Machine::new(SEGMENT_BYTES);
    let (node, history) = machine.start_at_rest(checked_table());
    let (segment, writer) = (machine.segments().remove(0), node.writer("t").unwrap());
    let before = machine.disk.bytes(&segment);
    machine.disk.stall_syncs(true);
    writer.write(&history.send(0, 3..5).data).unwrap();
    let end = |bytes: &[u8]| bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
    wait_until("the write", || end(&machine.disk.bytes(&segment)) > before.len());
    let written = machine.fork();
    [&machine, &written].iter().for_each(|machine| machine.disk.stall_syncs(false));

    let last_batch = before.len()..end(&written.disk.bytes(&segment));
    assert!(last_batch.len() > 200);
    for cut in last_batch {
        println!("torn at byte {cut}");
        let (machine, history) = (written.fork(), history.fork());
        machine.disk.damage(&segment, |bytes| match cut % 2 {
            0 => bytes.truncate(cut),
            _ => bytes[cut..].fill(0),
        });
        let node = machine.start();
        assert_eq!(node.table("t").unwrap().offsets, 0..3);
        history.check(&node);
    }
}

#[test]
fn rows_that_follow_a_trim_of_everything_can_be_read() {
    let machine = Machine::new(1 << 20);
    let node = machine.start();
    let history = create(&node, "t");
    fill(&history, &node, 0..3, 3);
    history.trim(&node, 3).unwrap();
    fill(&history, &node, 3..6, 3);
    history.check(&node);
    history.check(&machine.reboot(node));
}
