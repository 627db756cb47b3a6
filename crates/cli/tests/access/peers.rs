//! Servers that link to, or follow, servers with users.

use std::collections::BTreeMap;

use tabletide_client::{Balance, Client, Code, Options, Start, Tls, UpstreamOptions};
use tabletide_server::{Config, Login, NodeOptions, Plain, Remote, Server};
use tabletide_testing::{wait_for, wait_until};

use crate::rig::*;
use crate::site::*;

const USERS: [(&str, &str); 3] = [
    ("node", "admin"),
    ("almost", "admin; !publish /x"),
    ("ann", "publish,subscribe,create; !subscribe /secret/..."),
];

fn login(user: &str) -> Login {
    Login { credentials: credentials(user), tls: Tls::default() }
}

fn linked_to(address: &str, user: &str) -> Site {
    Site::with(&USERS, |config| {
        (config.links, config.peer) = (vec![address.parse().unwrap()], login(user));
    })
}

fn wait_for_trouble(client: &Client, words: &str) {
    wait_for(words, || {
        let links = client.status().unwrap().links;
        links.iter().find_map(|link| link.trouble.clone().filter(|why| why.contains(words)))
    });
    assert!(client.status().unwrap().links.iter().all(|link| !link.connected));
}

#[test]
fn a_link_under_tls_carries_only_what_each_subscriber_may_read() {
    let certificate = Certificate::new();
    let secure = |config: &mut Config| {
        certificate.serve(config);
        config.access.plain = Plain::Nowhere;
        config.peer = Login { tls: certificate.trust(), ..login("node") };
    };
    let there = Site::with(&USERS, secure).filled(&["secret/a", "open/a"]);
    query(&there.owner, "create view \"open/v\" as select * from \"secret/a\"").unwrap();
    let here = Site::with(&USERS, |config| {
        secure(config);
        config.links = vec![there.address.parse().unwrap()];
    });
    wait_until("the link", || here.owner.status().unwrap().links[0].connected);
    let options =
        Options { credentials: credentials("ann"), tls: certificate.trust(), ..Options::default() };
    let ann = here.connect(options).unwrap();
    let mut whole = here.owner.subscribe("*/*", earliest()).unwrap();
    let mut part = ann.subscribe("*/*", earliest()).unwrap();
    let mut seen = subjects(&mut whole, 3);
    seen.sort();
    assert_eq!(seen, ["/open/a", "/open/v", "/secret/a"]);
    assert_eq!(subjects(&mut part, 1), ["/open/a"]);
    for balance in [None, Some(Balance::RoundRobin), Some(Balance::RoundRobin)] {
        there.owner.send("secret/m", &numbered(0..1), balance).unwrap();
        assert_eq!(subjects(&mut whole, 1), ["/secret/m"]);
    }
    there.owner.send("open/m", &numbered(0..1), None).unwrap();
    assert_eq!(subjects(&mut part, 1), ["/open/m"]);
    assert!(ann.status().unwrap().links.is_empty());
}

#[test]
fn a_peer_must_be_an_admin_of_the_whole_server() {
    let there = Site::new(&USERS);
    for user in ["ann", "almost"] {
        wait_for_trouble(&linked_to(&there.address, user).owner, "not an admin");
    }
    let open = Rig::with(|config| config.links = vec![there.address.parse().unwrap()]);
    wait_for_trouble(&open.client, "has users");
    assert!(there.owner.status().unwrap().links.is_empty());
}

#[test]
fn a_server_with_users_is_never_linked_to_one_without() {
    let open = Rig::new();
    wait_for_trouble(&linked_to(&open.address, "node").owner, "has no users");
    refused(
        Server::open(Config { peer: login("node"), ..Config::default() }),
        Code::Invalid,
        "needs users",
    );
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("users.toml"), "").unwrap();
    let links = vec![open.address.parse().unwrap()];
    refused(Server::open(Config { links, ..Config::at(&folder).unwrap() }), Code::Denied, "[peer]");
}

#[test]
fn a_link_ends_with_its_users_right_and_returns_with_it() {
    let mut there = Site::new(&USERS);
    let here = linked_to(&there.address, "node");
    let is_linked = |site: &Site| site.owner.status().unwrap().links.iter().any(|l| l.connected);
    wait_until("the link", || is_linked(&here) && is_linked(&there));
    there.set_rules("node", "subscribe");
    wait_for_trouble(&here.owner, "not an admin");
    assert!(!is_linked(&there));
    there.set_rules("node", "admin");
    wait_until("the link", || is_linked(&here) && is_linked(&there));
}

#[test]
fn following_uses_a_remotes_login_and_still_needs_the_callers_rights() {
    let certificate = Certificate::new();
    let there = Site::with(&[("copier", "subscribe; !subscribe /theirs")], |config| {
        certificate.serve(config);
        config.access.plain = Plain::Nowhere;
    });
    let there = there.filled(&["open", "secret/a", "theirs"]);
    query(&there.owner, "create view v as select * from \"secret/a\"").unwrap();
    let here = Site::with(&USERS, |config| {
        let (address, tls) = (there.address.parse().unwrap(), certificate.trust());
        let login = Login { tls, ..login("copier") };
        config.remotes = vec![Remote { name: "east".into(), address, login }];
    });
    let ann = here.client("ann");
    let follow = |server: &str, table: &str| {
        let into = Some("copy".into());
        let options = UpstreamOptions { into, start: Start::Earliest, ..Default::default() };
        ann.subscribe_table(server, table, options)
    };
    refused(follow("east", "secret/a"), Code::Denied, "user ann lacks");
    refused(follow("east", "v"), Code::Denied, "is a view");
    refused(follow("east", "theirs"), Code::Denied, "user copier lacks");
    // An address that a caller gives gets nobody's login, even if it is this server's own.
    refused(follow(&there.address, "open"), Code::Denied, "only TLS");
    refused(follow(&here.address, "open"), Code::Denied, "[remote.NAME]");
    follow("east", "open").unwrap();
    wait_until("the copy", || stored(&ann, "copy") == stored(&there.owner, "open"));
}

#[test]
fn a_cluster_logs_in_over_tls_and_its_clients_do_after_a_failover() {
    let (certificate, folder) = (Certificate::new(), tempfile::TempDir::new().unwrap());
    let ports = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = ports.map(|port| port.local_addr().unwrap().to_string());
    let peers: BTreeMap<_, _> = (1..).zip(addresses.iter().map(|a| a.parse().unwrap())).collect();
    let start = |(node, address): (_, &String)| {
        let data = folder.path().join(format!("{node}"));
        std::fs::create_dir(&data).unwrap();
        std::fs::write(data.join("users.toml"), UsersText::of(&USERS).text()).unwrap();
        let mut config = Config::at(data).unwrap();
        certificate.serve(&mut config);
        config.access.plain = Plain::Nowhere;
        config.peer = Login { tls: certificate.trust(), ..login("node") };
        config.node = Some(NodeOptions { node, peers: peers.clone() });
        let server = Server::open(config).unwrap();
        server.listen(address).unwrap();
        (node, server)
    };
    let mut nodes: BTreeMap<_, _> = (1..).zip(&addresses).map(start).collect();
    let options =
        Options { credentials: credentials("ann"), tls: certificate.trust(), ..Options::default() };
    let ann = Client::connect_with(&addresses.join(","), options).unwrap();
    for table in ["t", "secret/t"] {
        wait_until("a leader", || ann.ensure_table(table, numbers().raft_group(2)).is_ok());
    }
    ann.publish("t", &numbered(0..2)).unwrap();
    let mut subscription = ann.subscribe("t", earliest()).unwrap();
    let leader = wait_for("the leader", || {
        ann.status().unwrap().raft.iter().find(|group| group.group == 2)?.leader
    });
    nodes.remove(&leader).unwrap();
    ann.publish("t", &numbered(2..4)).unwrap();
    expect(&mut subscription, 0..4);
    refused(ann.subscribe("secret/t", earliest()), Code::Denied, "subscribe right");
}
