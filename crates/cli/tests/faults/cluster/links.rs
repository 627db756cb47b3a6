//! A server that is linked to a cluster's node.

use tabletide_client::{Options, Start};
use tabletide_server::{Config, Server};
use tabletide_testing::{PATIENCE, wait_until};

use super::rig::{Cluster, Simulated};

#[test]
fn a_node_that_is_behind_still_gives_its_link_the_older_rows() {
    let cluster = Cluster::<Simulated>::of(3);
    let (history, client) = (cluster.create("t", 2), cluster.client(1));
    let publish = |ids| client.publish("t", &history.send(0, ids).data).unwrap();
    publish(0..10);
    let node = cluster.others(cluster.leader(2))[0];
    let links = vec![cluster.address(node).parse().unwrap()];
    let server = Server::open(Config { threads: 1, links, ..Config::default() }).unwrap();
    server.listen("127.0.0.1:0").unwrap();
    let edge = server.client(Options::default()).unwrap();
    wait_until("the link", || edge.status().unwrap().links.iter().any(|link| link.connected));
    wait_until("the rows", || cluster.only(node).table("t").is_ok_and(|t| t.offsets.end == 10));

    cluster.hosts[&node].disk.stall_syncs(true);
    (1..4).for_each(|nth| _ = publish(10 * nth..10 * nth + 10));
    let first =
        edge.subscribe_all(&["t"], Start::Earliest.into()).and_then(|mut all| all.poll(PATIENCE));
    cluster.hosts[&node].disk.stall_syncs(false);
    assert_eq!(first.unwrap().unwrap().offsets.get(0), 0);
}
