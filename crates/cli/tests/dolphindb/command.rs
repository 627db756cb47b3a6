//! `tabletide run`, the vendor's examples and the manual's.

use std::fs;

use tabletide_testing::wait_until;

use crate::rig::{Node, TRADES};

/// Runs files with these texts in one session.
fn run_files(node: &Node, scripts: &[&str]) -> String {
    let names: Vec<_> = (0..scripts.len()).map(|nth| format!("{nth}.dos")).collect();
    for (name, script) in names.iter().zip(scripts) {
        fs::write(node.folder.path().join(name), script).unwrap();
    }
    let arguments: Vec<_> = ["run"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let ended = node.command(&arguments, "");
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap()
}

#[test]
fn the_example_of_publish_table() {
    let node = Node::new();
    let script = include_str!("examples/publish.dos").replace("8848", node.port());
    assert_eq!(run_files(&node, &[&script]), "[\"id\",\"val\"]\n");
    let (port, listed) = (node.port(), "exec subscriber from getStreamingStat().pubTables");
    node.gives(&[
        ("size(st)", "100000"),
        (listed, &format!("[\"{}\"]", node.address())),
        (&format!("publishTable('localhost', {port}, 'st', allowExists=true)"), "[\"id\",\"val\"]"),
    ]);
    node.refuses(&[(&format!("publishTable('localhost', {port}, 'st')"), "exists")]);
    node.gives(&[(&format!("stopPublishTable('localhost', {port}, 'st'); {listed}"), "[]")]);
}

#[test]
fn the_example_of_unsubscribe_table() {
    let (publisher, subscriber) = (Node::new(), Node::new());
    assert_eq!(run_files(&publisher, &[include_str!("examples/publisher.dos")]), "");
    let subscribe = include_str!("examples/subscriber.dos").replace("8902", publisher.port());
    let topic = format!("localhost:{}:node1/trades/sub1\n", publisher.port());
    assert_eq!(run_files(&subscriber, &[&subscribe]), topic);
    publisher.run("insert into trades values(2024.01.02, 09:30:00.000, `A, 100, 1.5, `N)");
    wait_until("the row to arrive", || subscriber.run("exec qty from trades2") == "[100]");

    assert_eq!(
        run_files(&subscriber, &[&subscribe, include_str!("examples/unsubscribe.dos")]),
        topic.replace("node1", "")
    );
    subscriber.gives(&[("size(getStreamingStat().subWorkers)", "0"), ("size(trades2)", "1")]);
    publisher.run("dropStreamTable(`trades)");
}

#[test]
fn the_manuals_example() {
    let page = include_str!("../../../../docs/dolphindb.md");
    let script = page.split_once("<<'END'\n").unwrap().1.split_once("END\n").unwrap().0;
    let node = Node::new();
    node.gives(&[
        (script, "sym,sum_qty TIDE,300 WAVE,300"),
        (script, "sym,sum_qty TIDE,600 WAVE,600"),
    ]);
}

#[test]
fn it_shows_what_was_printed_before_an_error() {
    let node = Node::new();
    let ended = node.command(&["run", "-"], "print('so\x1b[2J far')\nabsent");
    assert_eq!(ended.status.code(), Some(1));
    assert!(ended.stdout.starts_with(b"so") && !ended.stdout.contains(&0x1b));
    let said = String::from_utf8(ended.stderr).unwrap();
    assert!(said.contains("-: line 2: there is no variable, table or function absent"), "{said}");
}

#[test]
fn it_takes_a_project_and_a_format() {
    let node = Node::new();
    let script = format!("{TRADES}; select top 1 * from trades");
    let ended = node.command(&["run", "-", "--project", "lab", "--format", "jsonl"], &script);
    assert_eq!(String::from_utf8(ended.stdout).unwrap(), "{\"sym\":\"A\",\"qty\":0}\n");
    node.gives(&[("existsStreamTable(`trades)", "false")]);
}
