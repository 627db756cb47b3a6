//! The runbook's procedures.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use tabletide_client::{Code, Retention, Start, SubscribeOptions};
use tabletide_log::Disk;
use tabletide_model::{RaftGroupInfo, Role};
use tabletide_testing::{Fault, Keep, PATIENCE, checked_table, row_text, wait_until};

use super::failover::number;
use super::rig::{Cluster, Real, Simulated};
use crate::PROGRAM;
use crate::crowd::among_crowd;
use crate::machine::{client_that_waits, create_as, fill};

type Damage<'a> = &'a dyn Fn(&mut Vec<u8>);

fn command(address: &str, arguments: &[&str]) -> String {
    let output =
        Command::new(PROGRAM).args(["--server", address]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn nodes_are_added_and_removed_while_clients_run() {
    let mut cluster = Cluster::<Real>::of(3);
    let history = cluster.create("t", 2);
    among_crowd(&cluster.client(1), &history, |crowd| {
        cluster.start_empty(4);
        command(&cluster.address(2), &["cluster", "add", &format!("4={}", cluster.address(4))]);
        // A leader, which is running, and then a node that is not.
        let leader = cluster.leader(2);
        command(&cluster.address(4), &["cluster", "remove", &leader.to_string()]);
        cluster.retire(leader);
        crowd.await_progress();
        let lost = cluster.others(4)[0];
        cluster.retire(lost);
        cluster.start_empty(5);
        cluster.client(4).remove_node(lost).unwrap();
        cluster.client(4).add_node(5, &cluster.address(5)).unwrap();
        let last_founder = cluster.others(4)[0];
        cluster.crash(last_founder);
        crowd.await_progress();
        cluster.start(last_founder);
    });
    cluster.check(&history);
    let status = command(&cluster.address(5), &["status"]);
    assert!(status.contains("leader") && status.contains(&cluster.address(4)), "{status}");
    assert!(cluster.groups(5).iter().all(|group| group.nodes.len() == 3));
}

#[test]
fn a_removed_node_that_still_runs_gives_no_old_answer() {
    let cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    cluster.await_whole();
    let removed = cluster.others(cluster.leader(2))[0];
    let client = cluster.client(cluster.leader(2));
    client.remove_node(removed).unwrap();
    fill(&history, &client, 0..3, 3);
    let (count, alone) = ("select count(*) from t", cluster.only(removed));
    assert_eq!(alone.sql(count).err().map(|error| error.code()), Some(Code::NotLeader));
    assert_eq!(history.read(&alone, Start::Earliest).unwrap_err().code(), Code::NotLeader);
    assert_eq!(number(&cluster.client(removed), count), 3);
}

#[test]
fn a_change_that_would_stop_the_cluster_is_refused() {
    let mut cluster = Cluster::<Simulated>::of(3);
    cluster.create("t", 2);
    let absent = cluster.client(1).add_node(4, &cluster.address(4)).unwrap_err();
    assert!(absent.message().contains("must be running"), "{absent}");
    cluster.crash(3);
    let sees_it = |node| cluster.groups(node)[0].nodes[2].role == Role::Unreachable;
    wait_until("node 3 to be missed", || sees_it(1) && sees_it(2));
    assert!(cluster.client(1).remove_node(2).unwrap_err().message().contains("most nodes"));
}

#[test]
fn a_clean_stop_hands_over_before_the_node_has_gone() {
    let mut cluster = Cluster::<Real>::of(3);
    let history = cluster.create("t", 2);
    let leader = cluster.leader(2);
    let term = cluster.groups(leader)[1].term;
    // They would not have a majority to elect one of themselves afterwards.
    let [heir, down] = cluster.others(leader)[..] else { panic!() };
    fill(&history, &cluster.client(leader), 0..3, 3);
    cluster.crash(down);
    wait_until("it to be missed", || {
        cluster.groups(leader)[1].nodes[down as usize - 1].role == Role::Unreachable
    });
    cluster.hosts[&leader].signal(Signal::TERM);
    assert!(cluster.hosts.get_mut(&leader).unwrap().process.as_mut().unwrap().wait().success());
    assert_eq!(cluster.groups(heir)[1].term, term + 1);
    [leader, down].into_iter().for_each(|node| cluster.start(node));
    cluster.check(&history);
}

#[test]
fn a_node_catches_up_after_the_leader_has_trimmed_and_its_views_are_right() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let retention = Retention { rows: Some(3000), ..Retention::default() };
    let client = cluster.client(1);
    let history = create_as(&client, "t", checked_table().retention(retention).raft_group(2));
    history.allow_trim(u64::MAX);
    cluster.create("gone", 2);
    client.sql("create view old as select sym, count(*) as n from t group by sym").unwrap();
    fill(&history, &client, 0..100, 10);
    cluster.crash(3);
    client.drop_table("gone").unwrap();
    client.sql("create view new as select sym, count(*) as n from t group by sym").unwrap();
    // More than a leader keeps entries for.
    fill(&history, &client, 100..60_100, 1000);
    let late = create_as(&client, "late", checked_table().raft_group(2));
    fill(&late, &client, 0..10, 5);
    [1, 2].into_iter().for_each(|node| (cluster.crash(node), cluster.start(node)).1);
    cluster.start(3);
    for _ in 0..2 {
        cluster.await_whole();
        wait_until("the rows", || {
            cluster.only(3).table("t").is_ok_and(|t| t.offsets == (57_100..60_100))
        });
        assert_eq!(number(&cluster.only(3), "select sum(n) from old"), 60_100);
        assert_eq!(number(&cluster.only(3), "select sum(n) from new"), 60_100);
        assert_eq!(cluster.only(3).table("gone").unwrap_err().code(), Code::NoSuchTable);
        cluster.start_empty(3);
    }
    cluster.check(&history);
    cluster.check(&late);
}

#[test]
fn a_node_that_has_lost_its_disk_helps_nobody_to_lead() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    let leader = cluster.leader(2);
    let [behind, emptied] = cluster.others(leader)[..] else { panic!() };
    cluster.crash(behind);
    fill(&history, &cluster.client(leader), 0..30, 3);
    cluster.crash(leader);
    cluster.start_empty(emptied);
    cluster.start(behind);
    // Those two would be a majority that lacks the rows.
    let hasty = client_that_waits(&cluster.address(behind), Duration::from_secs(3));
    assert_eq!(history.publish(&hasty, 1, 0..3).unwrap_err().code(), Code::NotLeader);
    cluster.start(leader);
    cluster.check(&history);
}

#[test]
fn damage_is_repaired_from_the_others_wherever_it_is() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    fill(&history, &cluster.client(1), 0..6000, 100);
    let flip_row = |row| {
        move |bytes: &mut Vec<u8>| {
            let text = row_text(0, row).into_bytes();
            bytes.windows(text.len()).position(|found| found == text).inspect(|&at| bytes[at] ^= 1);
        }
    };
    let damages: [(&str, Damage); 5] = [
        (".seg", &flip_row(10)),
        (".seg", &flip_row(5990)),
        (".seg", &|bytes| bytes.truncate(bytes.len() / 2)),
        ("vote", &|bytes| bytes.clear()),
        ("node", &|bytes| bytes.clear()),
    ];
    for (suffix, damage) in damages {
        cluster.check(&history);
        let victim = cluster.leader(2);
        cluster.crash(victim);
        let disk = cluster.hosts[&victim].disk.clone();
        let is_hit = |name: &&String| {
            name.ends_with(suffix) && (name.starts_with("group2") || *name == "node")
        };
        disk.names().iter().filter(is_hit).for_each(|name| disk.damage(name, damage));
        cluster.start(victim);
        // Its own clients never see the damage.
        assert_eq!(history.read(&cluster.client(victim), Start::Earliest).unwrap().start, 0);
        let is_cleared = || !disk.names().iter().any(|name| name.ends_with(".damaged"));
        wait_until("the repair", || {
            history.read(&cluster.only(victim), Start::Earliest).is_ok() && is_cleared()
        });
    }
    cluster.check(&history);
}

fn flip_first_row(cluster: &Cluster<Simulated>, node: u16) {
    let disk = &cluster.hosts[&node].disk;
    let name = disk.names().into_iter().find(|name| name.starts_with("group2-0")).unwrap();
    let text = row_text(0, 0).into_bytes();
    disk.damage(&name, |bytes| {
        let at = bytes.windows(text.len()).position(|found| found == text).unwrap();
        bytes[at] ^= 1;
    });
}

#[test]
fn two_damaged_copies_of_three_are_repaired_in_turn() {
    let cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    fill(&history, &cluster.client(1), 0..6000, 100);
    cluster.check(&history);
    for node in cluster.others(cluster.leader(2)) {
        flip_first_row(&cluster, node);
        let once = SubscribeOptions::from(Start::Earliest).reconnect(false);
        cluster.only(node).subscribe("t", once).unwrap().poll(PATIENCE).err().unwrap();
    }
    cluster.check(&history);
}

#[test]
fn damage_that_a_read_has_found_outlasts_a_restart() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    fill(&history, &cluster.client(1), 0..6000, 100);
    cluster.check(&history);
    [1, 2].into_iter().for_each(|node| cluster.crash(node));
    flip_first_row(&cluster, 3);
    // With no other node to turn to, it says which rows they are.
    wait_until("the damage to be named", || {
        let refusal = history.read(&cluster.only(3), Start::Earliest).unwrap_err();
        refusal.code() == Code::Damaged && refusal.offsets() == Some(0..100)
    });
    wait_until("that to be saved", || {
        cluster.hosts[&3].disk.names().contains(&"group2-damage".into())
    });
    // The file is there a moment before its name is synced.
    cluster.hosts.get_mut(&3).unwrap().cut_power(Keep::Everything);
    cluster.start(3);
    wait_until("its role", || cluster.groups(3).get(1).is_some_and(|g| g.role == Role::Damaged));
    [1, 2].into_iter().for_each(|node| cluster.start(node));
    cluster.check(&history);
}

#[test]
fn a_removal_waits_for_a_node_that_is_being_copied() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    fill(&history, &cluster.client(1), 0..20_000, 1000);
    cluster.start_empty(3);
    // The rows take long, and the cluster's own group does not.
    [1, 2].into_iter().for_each(|node| cluster.wire(node, 3).delay(Duration::from_millis(40)));
    let has_vote = |group: &RaftGroupInfo| group.role == Role::Follower;
    wait_until("node 3 to be a member", || cluster.groups(3).first().is_some_and(has_vote));
    cluster.client(1).remove_node(2).unwrap();
    cluster.retire(2);
    cluster.check(&history);
}

#[test]
fn a_group_begins_although_every_node_crashes_at_each_step_of_that() {
    let mut cluster = Cluster::<Simulated>::of(3);
    cluster.create("first", 2);
    for (group, operations) in (3..).zip([8, 16, 22, 28]) {
        let (table, definition) = (format!("t{group}"), checked_table().raft_group(group));
        cluster.hosts.values().for_each(|host| host.disk.fail_after(operations, Fault::Crash));
        let hasty = client_that_waits(&cluster.address(1), Duration::from_millis(1));
        let _ = hasty.create_table(&table, definition.clone());
        (1..=3).for_each(|node| cluster.crash(node));
        (1..=3).for_each(|node| cluster.start(node));
        cluster.client(1).ensure_table(&table, definition).unwrap();
        cluster.await_whole();
    }
}

#[test]
fn a_view_outlives_a_crash_of_every_node_just_after_its_making() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let (client, retention) =
        (cluster.client(1), Retention { rows: Some(10), ..Retention::default() });
    let history = create_as(&client, "t", checked_table().retention(retention).raft_group(2));
    history.allow_trim(u64::MAX);
    cluster.await_whole();
    client.sql("create view v as select sym, count(*) as n from t group by sym").unwrap();
    fill(&history, &client, 0..45, 5);
    cluster.check(&history);
    for node in 1..=3 {
        cluster.crash(node);
        cluster.hosts[&node].disk.remove("views").ok();
    }
    (1..=3).for_each(|node| cluster.start(node));
    cluster.await_whole();
    (1..=3).for_each(|node| assert_eq!(number(&cluster.only(node), "select sum(n) from v"), 47));
}

#[test]
fn a_crash_just_after_a_trim_has_freed_space_is_not_taken_for_damage() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    let (leader, client) = (cluster.leader(2), cluster.client(1));
    fill(&history, &client, 0..6000, 100);
    let disk = cluster.hosts[&leader].disk.clone();
    let oldest = disk.names().into_iter().find(|name| name.starts_with("group2-0")).unwrap();
    history.trim(&client, 5000).unwrap();
    wait_until("the space", || !disk.names().contains(&oldest));
    cluster.hosts.get_mut(&leader).unwrap().cut_power(Keep::Everything);
    (1..=3).for_each(|node| cluster.crash(node));
    cluster.start(leader);
    assert_eq!(cluster.only(leader).table("t").unwrap().offsets, 5000..6000);
}

#[test]
fn one_node_leads_alone_and_grows_into_a_cluster() {
    let mut cluster = Cluster::<Simulated>::of(1);
    let history = cluster.create("t", 2);
    fill(&history, &cluster.client(1), 0..30, 3);
    // Longer than a leader waits to hear from others.
    let mut rows = cluster.only(1).subscribe("t", Start::Latest.into()).unwrap();
    assert!(rows.poll(Duration::from_secs(2)).unwrap().is_none());
    for node in [2, 3] {
        cluster.start_empty(node);
        cluster.client(1).add_node(node, &cluster.address(node)).unwrap();
    }
    cluster.check(&history);
}

#[test]
fn a_leader_with_a_full_disk_hands_over_and_only_a_full_cluster_refuses() {
    let cluster = Cluster::<Simulated>::of(3);
    let fill_disk = |node| {
        let disk = &cluster.hosts[&node].disk;
        // Room for votes and notes, but not for the reserve that rows need.
        disk.set_capacity(disk.used() + (100 << 10));
    };
    let (history, client) = (cluster.create("t", 2), cluster.client(1));
    let leader = cluster.leader(2);
    wait_until("it to know the others", || {
        cluster.groups(leader)[1].nodes.iter().filter(|node| node.role == Role::Follower).count()
            == 2
    });
    fill_disk(leader);
    wait_until("another leader", || history.publish(&client, 0, 0..3).is_ok());
    assert_ne!(cluster.leader(2), leader);
    cluster.hosts[&leader].disk.set_capacity(usize::MAX);
    cluster.check(&history);

    let empty = cluster.create("u", 3);
    (1..=3).for_each(fill_disk);
    assert_eq!(empty.publish(&client, 0, 0..3).unwrap_err().code(), Code::DiskFull);
}
