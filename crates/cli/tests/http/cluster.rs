//! Three nodes, and a replicated table.

use std::collections::BTreeMap;

use serde_json::json;
use tabletide_server::{Config, Listener, NodeOptions, Server};
use tabletide_testing::{wait_for, wait_until};
use tempfile::TempDir;

use crate::curl::curl;
use crate::metrics::value;
use crate::shell::TRADES;

#[test]
fn a_publish_is_sent_on_to_the_leader_and_the_metrics_tell_of_a_lost_node() {
    let folder = TempDir::new().unwrap();
    let ports = [1, 2, 3].map(|node| (node, Listener::bind("127.0.0.1:0").unwrap()));
    let peers =
        ports.iter().map(|(node, port)| (*node, port.address().to_string().parse().unwrap()));
    let peers = BTreeMap::from_iter(peers);
    let mut servers = BTreeMap::from(ports.map(|(node, port)| {
        let config = Config::at(folder.path().join(node.to_string())).unwrap();
        let options = Some(NodeOptions { node, peers: peers.clone() });
        let server = Server::open(Config { node: options, ..config }).unwrap();
        server.serve(port).unwrap();
        (node, server)
    }));
    let url = |node, path| format!("http://{}{path}", peers[&node]);
    let (path, rows) = ("/api/tables/t?raft_group=2&dedupe_on=qty", Some(TRADES.as_bytes()));
    let publish = |node, arguments: &[&str]| curl(&url(node, path), rows, arguments);
    for node in 1..=3 {
        wait_until("a leader to take it", || publish(node, &["-L"]).status == 200);
    }
    let reading =
        |node, series: &str| value(&curl(&url(node, "/metrics"), None, &[]).text(), series);
    let (leader, follower) = wait_for("a follower to name the leader", || {
        let leader = (1..=3).find(|&n| reading(n, r#"raft_is_leader{group="2"}"#) == Some(1.0))?;
        let follower = leader % 3 + 1;
        let reply = publish(follower, &[]);
        let names_it = reply.headers.contains(&format!("location: {}\r", url(leader, path)));
        names_it.then(|| assert_eq!(reply.refused(307, "")["outcome"], "not_written"))?;
        Some((leader, follower))
    });
    assert_eq!(curl(&url(follower, "/api/tables/t"), None, &[]).json()["rows"], json!(5));
    assert!(reading(follower, "sync_seconds_count") > Some(0.0));

    let is_up = format!(r#"raft_node_up{{group="2",node="{leader}"}}"#);
    wait_until("it to be up", || reading(follower, &is_up) == Some(1.0));
    let term = reading(follower, r#"raft_term{group="2"}"#).unwrap();
    servers.remove(&leader);
    wait_until("it to be missed", || reading(follower, &is_up) == Some(0.0));
    wait_until("a new leader", || publish(follower, &["-L"]).status == 200);
    assert!(reading(follower, r#"raft_term{group="2"}"#).unwrap() > term);
}
