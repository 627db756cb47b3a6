//! What outlives a leader, and what clients see meanwhile.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use tabletide_client::{
    Client, Code, Definition, Outcome, PushOptions, Receiver, Start, Stop, Storage,
    SubscribeOptions, WriterOptions,
};
use tabletide_testing::{Fault, PATIENCE, checked_table, wait_until};

use super::rig::{Cluster, Simulated};
use crate::machine::{assert_fails, client_that_waits, create, create_as, fill};
use crate::peers::follow;

type Three = Cluster<Simulated>;

pub(super) fn number(client: &Client, query: &str) -> i64 {
    let batches: Vec<_> = client.sql(query).unwrap().map(Result::unwrap).collect();
    batches
        .iter()
        .find(|b| b.num_rows() > 0)
        .unwrap()
        .column(0)
        .as_primitive::<Int64Type>()
        .value(0)
}

#[test]
fn definitions_keys_positions_and_views_outlive_the_leader() {
    let mut cluster = Three::of(3);
    let client = cluster.client(1);
    let history = create_as(&client, "t", checked_table().dedupe_on(&["id"]).raft_group(7));
    let writer = client.writer_with("t", WriterOptions::named("feed")).unwrap();
    writer.write_at(&history.send(0, 0..20).data, b"twenty").unwrap();
    writer.flush().unwrap();
    history.acknowledge(0, 20);
    client.add_column("t", "venue symbol".parse().unwrap()).unwrap();
    client.sql("create view counts as select sym, count(*) as n from t group by sym").unwrap();
    client.sql("create view few as select * from t where sym = 'S1'").unwrap();
    history.consume(&client).unwrap();
    history.trim(&client, 5).unwrap();
    let before = client.table("t").unwrap();

    cluster.await_whole();
    let leader = cluster.leader(7);
    cluster.crash(leader);
    let after = client.table("t").unwrap();
    assert_eq!(
        (after.definition, after.identity, after.offsets),
        (before.definition, before.identity, 5..20)
    );
    assert_eq!(client.publish("t", &history.fork().send(0, 10..20).data).unwrap().duplicates, 10);
    assert_eq!(
        client.writer_with("t", WriterOptions::named("feed")).unwrap().position().unwrap(),
        b"twenty"
    );
    fill(&history, &client, 20..30, 5);
    assert_eq!(
        client
            .subscribe("t", SubscribeOptions::default().action("checker"))
            .unwrap()
            .start_offset(),
        19
    );
    cluster.start(leader);
    cluster.await_whole();
    for node in 1..=3 {
        assert_eq!(number(&cluster.only(node), "select sum(n) from counts"), 30);
        assert_eq!(number(&cluster.only(node), "select count(*) from few"), 5);
    }
    client.sql("drop view counts").unwrap();
    (1..=3).for_each(|node| assert_eq!(cluster.only(node).tables().unwrap().len(), 2));
}

#[test]
fn a_follower_serves_what_has_been_acknowledged_and_names_the_leader_to_writers() {
    let cluster = Three::of(3);
    let history = cluster.create("t", 2);
    let leader = cluster.leader(2);
    let (follower, client) = (cluster.only(cluster.others(leader)[0]), cluster.client(leader));
    for row in 0..20 {
        fill(&history, &client, row..row + 1, 1);
        assert_eq!(history.read(&follower, Start::Earliest).unwrap(), 0..row + 1);
    }
    let refusal = follower.trim("t", 1, false).unwrap_err();
    assert_eq!(refusal.code(), Code::NotLeader);
    assert_eq!(refusal.leader().unwrap().to_string(), cluster.address(leader));
}

#[test]
fn without_a_majority_a_publish_fails_in_time_and_says_what_became_of_it() {
    let mut cluster = Three::of(3);
    let history = cluster.create("t", 2);
    let leader = cluster.leader(2);
    let client = client_that_waits(&cluster.address(leader), Duration::from_secs(3));
    fill(&history, &client, 0..3, 3);
    cluster.others(leader).into_iter().for_each(|node| cluster.crash(node));
    let began = Instant::now();
    // It may have reached the leader's log, in time to be committed later.
    assert!(history.publish(&client, 0, 3..6).unwrap_err().outcome().is_some());
    assert_fails(history.publish(&client, 1, 0..3), Code::NotLeader, Outcome::NotWritten);
    assert!(began.elapsed() < Duration::from_secs(20));
    assert_eq!(history.read(&client, Start::Earliest).unwrap(), 0..3);
    cluster.others(leader).into_iter().for_each(|node| cluster.start(node));
    cluster.check(&history);
}

#[test]
fn groups_take_the_nodes_in_turn() {
    let cluster = Three::of(3);
    let groups = [2, 5, 4_000_000_000];
    groups.iter().for_each(|&group| drop(cluster.create(&format!("t{group}"), group)));
    wait_until("three leaders", || BTreeSet::from(groups.map(|g| cluster.leader(g))).len() == 3);
}

#[test]
fn patterns_groups_and_pushes_carry_on_at_the_next_leader() {
    let mut cluster = Three::of(3);
    let history = cluster.create("/md/t", 2);
    let leader = cluster.leader(2);
    let client = cluster.client(leader);
    let mut all = client.subscribe("/md/*", SubscribeOptions::default().action("all")).unwrap();
    let shared = SubscribeOptions::from(Start::Earliest).group("workers");
    let mut member = client.subscribe("/md/t", shared).unwrap();
    let mut receiver = Receiver::bind("127.0.0.1:0").unwrap();
    client.publish_table("127.0.0.1", receiver.port(), "/md/t", PushOptions::default()).unwrap();
    let (mut by_pattern, mut pushed, mut worked) =
        (history.watch(0), history.watch(0), BTreeSet::new());
    for end in [10, 20] {
        fill(&history, &client, end - 10..end, 2);
        assert_eq!(follow(&mut all, &mut by_pattern, end), 0);
        while worked.len() < end as usize {
            worked.extend(member.poll(PATIENCE).unwrap().unwrap().offsets.iter());
        }
        while pushed.next < end {
            pushed.take(receiver.poll(PATIENCE).map(Option::unwrap)).unwrap();
        }
        cluster.crash(leader);
    }
    history.check(&client);
}

#[test]
fn a_table_that_is_not_replicated_stays_with_its_node() {
    let mut cluster = Three::of(3);
    cluster.create("shared", 2);
    let (first, second) =
        (client_that_waits(&cluster.address(1), Duration::from_secs(1)), cluster.client(2));
    let (own, others) = (create(&first, "t"), create(&second, "t"));
    fill(&own, &first, 0..3, 3);
    let mut rows = first.subscribe("t", Start::Earliest.into()).unwrap();
    let taken = second.create_table("t", checked_table().raft_group(2)).unwrap_err();
    assert_eq!(taken.code(), Code::TableExists);
    assert_eq!(
        cluster.client(3).create_table("t", checked_table().raft_group(2)).unwrap_err().code(),
        Code::TableExists
    );
    assert_eq!(
        second.create_table("shared", checked_table()).unwrap_err().code(),
        Code::TableExists
    );
    cluster.crash(1);
    own.publish(&first, 1, 0..3).unwrap_err();
    assert_eq!(others.read(&second, Start::Earliest).unwrap(), 0..0);
    cluster.start(1);
    fill(&own, &cluster.client(1), 3..6, 3);
    assert_eq!(follow(&mut rows, &mut own.watch(0), 6), 0);
}

#[test]
fn what_cannot_be_replicated_is_refused() {
    let cluster = Three::of(3);
    let client = cluster.client(1);
    let refusal = |definition: Definition| client.create_table("bad", definition).unwrap_err();
    assert!(refusal(checked_table().raft_group(1)).message().contains("from 2"));
    assert!(
        refusal(checked_table().raft_group(2).storage(Storage::Memory))
            .message()
            .contains("durable")
    );
    cluster.create("a", 2);
    cluster.create("b", 3);
    let view = client.sql("create view ab as select * from a union all select * from b");
    assert!(view.err().unwrap().message().contains("one Raft group"));
    let both = client.subscribe("*", SubscribeOptions::default().action("both").stop(Stop::AtEnd));
    assert!(both.err().unwrap().message().contains("one Raft group"));

    let alone = crate::machine::Machine::new(1 << 20).start();
    let refused = alone.create_table("t", checked_table().raft_group(2)).unwrap_err();
    assert!(refused.message().contains("--peers"), "{refused}");
}

#[test]
fn a_pattern_gets_only_replicated_tables_elsewhere_and_then_goes_home() {
    let mut cluster = Three::of(3);
    let shared = cluster.create("/a/shared", 2);
    fill(&create(&cluster.client(1), "/a/one"), &cluster.client(1), 0..3, 3);
    fill(&create(&cluster.client(2), "/a/two"), &cluster.client(2), 0..3, 3);
    let mut all = cluster.client(3).subscribe("/a/...", SubscribeOptions::default()).unwrap();
    let mut next = || loop {
        match all.poll(PATIENCE) {
            Err(error) if error.code() == Code::Gap => {}
            other => break other.unwrap().unwrap().subject.to_string(),
        }
    };
    fill(&shared, &cluster.client(1), 0..3, 3);
    assert_eq!(next(), "/a/shared");
    let client = cluster.client(3);
    client.tables().unwrap();
    cluster.crash(3);
    fill(&shared, &client, 3..6, 3);
    assert_eq!(next(), "/a/shared");
    assert_eq!(client.tables().unwrap().len(), 1);
    cluster.start(3);
    fill(&create(&client, "/a/three"), &client, 0..3, 3);
    assert_eq!(next(), "/a/three");
}

#[test]
fn subscribers_leave_a_node_whose_disk_has_failed() {
    let cluster = Three::of(3);
    let history = cluster.create("t", 2);
    let follower = cluster.others(cluster.leader(2))[0];
    let mut rows = cluster.client(follower).subscribe("t", Start::Earliest.into()).unwrap();
    cluster.hosts[&follower].disk.fail_after(0, Fault::Lasting(rustix::io::Errno::IO));
    fill(&history, &cluster.client(follower), 0..30, 3);
    assert_eq!(follow(&mut rows, &mut history.watch(0), 30), 0);
}

#[test]
fn a_node_that_may_be_behind_does_not_start_a_subscriber_before_its_offset() {
    let mut cluster = Three::of(3);
    let history = cluster.create("t", 2);
    fill(&history, &cluster.client(1), 0..3, 3);
    cluster.crash(3);
    fill(&history, &cluster.client(1), 3..30, 3);
    [1, 2].into_iter().for_each(|node| cluster.crash(node));
    cluster.start(3);
    let hasty = client_that_waits(&cluster.address(3), Duration::from_millis(1));
    assert_eq!(hasty.subscribe("t", Start::At(20).into()).err().unwrap().code(), Code::NotLeader);
}
