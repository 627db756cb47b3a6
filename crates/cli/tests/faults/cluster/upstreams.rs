//! A replicated table that follows another server's.

use tabletide_client::{Client, Code, Start, UpstreamOptions};
use tabletide_server::Remote;
use tabletide_testing::{History, wait_until};

use super::rig::{Cluster, Simulated};
use crate::machine::{Machine, create, fill};

fn end(client: &Client) -> u64 {
    client.table("copy").unwrap().offsets.end
}

#[test]
fn each_new_leader_subscribes_again_until_it_is_unsubscribed_with_the_group() {
    let (mut cluster, source) = (Cluster::<Simulated>::of(3), Machine::new(1 << 20).start());
    let (history, from, client) = (create(&source, "t"), source.listen(), cluster.client(2));
    let (action, into) = (Some("sub1".into()), Some("copy".into()));
    let options = UpstreamOptions { action, into, raft_group: Some(3), ..Default::default() };
    assert!(client.subscribe_table(&from, "t", options).unwrap().ends_with("/t/sub1"));
    assert_eq!(client.table("copy").unwrap().definition.raft_group, Some(3));
    let mut rows = 0;
    let mut publish = || {
        fill(&history, &source, rows..rows + 100, 10);
        rows += 100;
        rows
    };
    let depose = |cluster: &mut Cluster<Simulated>| {
        cluster.await_whole();
        let leader = cluster.leader(3);
        cluster.crash(leader);
        cluster.leader(3);
        cluster.start(leader);
    };
    let due = publish();
    depose(&mut cluster);
    wait_until("the rows", || end(&client) == due);

    client.unsubscribe_table(&from, "t", Some("sub1"), true, None).unwrap();
    assert!(!source.status().unwrap().subscriptions.iter().any(|found| found.peer.is_some()));
    let due = publish();
    depose(&mut cluster);
    wait_until("the next leader to subscribe again", || end(&client) == due);

    cluster.await_whole();
    let unsubscribe =
        |node| cluster.client(node).unsubscribe_table(&from, "t", Some("sub1"), true, Some(3));
    let leader = cluster.leader(3);
    let refusal = unsubscribe(cluster.others(leader)[0]).unwrap_err();
    assert_eq!(refusal.code(), Code::NotLeader);
    assert!(refusal.message().contains(&cluster.address(leader)), "{refusal}");
    unsubscribe(leader).unwrap();
    publish();
    depose(&mut cluster);
    assert!(cluster.client(cluster.leader(3)).status().unwrap().upstreams.is_empty());
    assert!(source.status().unwrap().subscriptions.is_empty());

    // The copy has the source's rows at the same offsets, so the same checks apply.
    let copy = History::new("copy");
    (0..due).step_by(10).for_each(|first| drop(copy.send(0, first..first + 10)));
    copy.acknowledge(0, due);
    assert_eq!(copy.read(&client, Start::Earliest).unwrap(), 0..due);
    cluster.check(&copy);
}

#[test]
fn a_follower_of_a_replicated_table_outlasts_its_node_and_one_that_is_behind() {
    let mut cluster = Cluster::<Simulated>::of(3);
    let history = cluster.create("t", 2);
    let address = cluster.address(3).parse().unwrap();
    let remote = Remote { name: "up".into(), address, login: Default::default() };
    let here = Machine::new(1 << 20).start_with(|config| config.remotes = vec![remote]).unwrap();
    let options = UpstreamOptions { into: Some("copy".into()), ..Default::default() };
    here.subscribe_table("up", "t", options).unwrap();
    fill(&history, &cluster.client(1), 0..10, 5);
    wait_until("the rows", || end(&here) == 10);
    cluster.crash(3);
    fill(&history, &cluster.client(1), 10..20, 5);
    wait_until("the rows of another node", || end(&here) == 20);
    [1, 2].into_iter().for_each(|node| cluster.crash(node));
    cluster.start(3);
    let trouble = || here.status().unwrap().upstreams[0].trouble.clone().unwrap_or_default();
    wait_until("it to meet node 3", || trouble().contains("is behind"));
    [1, 2].into_iter().for_each(|node| cluster.start(node));
    fill(&history, &cluster.client(1), 20..30, 5);
    wait_until("it to go on", || end(&here) == 30);
}
