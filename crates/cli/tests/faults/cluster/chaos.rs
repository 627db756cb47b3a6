//! A crowd of clients runs through seeded faults, and the history checker judges what it saw.
//!
//! The seed fixes the faults and what the disks lose, but not how threads interleave. For a long
//! run, set `TABLETIDE_ROUNDS`.

use std::time::Duration;

use rustix::process::Signal;
use tabletide_model::NodeId;
use tabletide_testing::{Broken, Fault, Keep, wait_until};

use super::rig::{Cluster, Host, Real, Simulated};
use crate::crowd::{Crowd, among_crowd};
use crate::machine::fill;

const GROUP: u32 = 2;

/// Each kind of fault comes once before any comes again.
fn run<H: Host>(
    nodes: NodeId,
    kinds: usize,
    fault: impl Fn(&mut Cluster<H>, &Crowd, usize, NodeId),
) {
    let mut cluster = Cluster::<H>::of(nodes);
    let (history, client) = (cluster.create("t", GROUP), cluster.client(2));
    let rounds = std::env::var("TABLETIDE_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    among_crowd(&client, &history, |crowd| {
        for round in 0..rounds {
            let mut order = Vec::from_iter(0..kinds);
            cluster.random.shuffle(&mut order);
            for kind in order {
                crowd.await_progress();
                let (leader, other) = (cluster.leader(GROUP), cluster.random.u16(1..=nodes));
                let victim = if cluster.random.u8(..4) > 0 { leader } else { other };
                println!("round {round}: fault {kind} at node {victim}, led by {leader}");
                fault(&mut cluster, crowd, kind, victim);
                cluster.heal();
            }
            let end = client.table("t").unwrap().offsets.end;
            history.allow_trim(end / 2);
            let _ = history.trim(&client, end / 2);
        }
    });
    cluster.check(&history);
    history.consume(&client).unwrap();
    history.check(&client);
}

/// The faults that any host can have.
const COMMON: usize = 6;

fn common<H: Host>(cluster: &mut Cluster<H>, crowd: &Crowd, kind: usize, victim: NodeId) {
    let others = cluster.others(victim);
    match kind {
        0 => {
            cluster.crash(victim);
            crowd.await_progress();
            cluster.start(victim);
        }
        1 => {
            cluster.isolate(victim);
            crowd.await_progress();
        }
        // It crashes with entries that only it has, while a majority goes on without them.
        2 => {
            cluster.isolate(victim);
            wait_until("another leader", || cluster.leader_among(GROUP, others.clone()).is_some());
            cluster.crash(victim);
            crowd.await_progress();
            cluster.start(victim);
        }
        // It can send, but hears nothing.
        3 => {
            for &other in &others {
                cluster.wire(other, victim).lose(true, false);
                cluster.wire(victim, other).lose(false, true);
            }
            crowd.await_progress();
        }
        4 => {
            cluster.await_whole();
            cluster.start_empty(victim);
            crowd.await_progress();
            cluster.await_whole();
        }
        _ => {
            let all = [others, vec![victim]].concat();
            all.iter().for_each(|&node| cluster.crash(node));
            all.iter().for_each(|&node| cluster.start(node));
        }
    }
}

fn simulated(cluster: &mut Cluster<Simulated>, crowd: &Crowd, kind: usize, victim: NodeId) {
    let disk = cluster.hosts[&victim].disk.clone();
    match kind.checked_sub(COMMON) {
        None => common(cluster, crowd, kind, victim),
        Some(0) => {
            for other in cluster.others(victim) {
                let delay = Duration::from_millis(cluster.random.u64(1..30));
                cluster.wire(victim, other).delay(delay);
            }
            crowd.await_progress();
        }
        // The power fails in the middle of something.
        Some(1) => {
            disk.fail_after(cluster.random.u64(..200), Fault::Crash);
            wait_until("the crash", || disk.has_crashed());
            cluster.crash(victim);
            cluster.start(victim);
        }
        _ => {
            disk.fail_after(cluster.random.u64(..50), Fault::Lasting(rustix::io::Errno::IO));
            crowd.await_progress();
            crowd.await_progress();
            disk.call_off();
            disk.heal();
        }
    }
}

#[test]
fn three_simulated_nodes_lose_nothing() {
    run(3, COMMON + 3, simulated);
}

#[test]
fn five_simulated_nodes_lose_nothing_with_two_down_at_once() {
    run(5, 3, |cluster, crowd, kind, victim| {
        let second = cluster.random.choice(cluster.others(victim)).unwrap();
        cluster.crash(second);
        match kind {
            0 => simulated(cluster, crowd, 0, victim),
            1 => simulated(cluster, crowd, 1, victim),
            _ => simulated(cluster, crowd, COMMON + 1, victim),
        }
        cluster.start(second);
    });
}

#[test]
fn three_processes_lose_nothing() {
    run::<Real>(3, COMMON + 2, |cluster, crowd, kind, victim| {
        if kind < COMMON {
            return common(cluster, crowd, kind, victim);
        }
        cluster.hosts[&victim].signal(Signal::STOP);
        crowd.await_progress();
        // The one that wakes up is behind, and is needed for a majority.
        let crashed = (kind > COMMON).then(|| cluster.others(victim)[0]);
        crashed.inspect(|&node| cluster.crash(node));
        cluster.hosts[&victim].signal(Signal::CONT);
        crowd.await_progress();
        crashed.inspect(|&node| cluster.start(node));
    });
}

#[test]
fn the_checker_notices_nodes_that_do_not_sync() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", GROUP);
    cluster.hosts.values().for_each(|host| host.disk.ignore_syncs());
    fill(&history, &cluster.client(1), 0..300, 3);
    (1..=3).for_each(|node| cluster.hosts.get_mut(&node).unwrap().cut_power(Keep::Nothing));
    (1..=3).for_each(|node| cluster.start(node));
    assert!(history.findings(&cluster.client(1)).contains_key(&Broken::Lost));
}
