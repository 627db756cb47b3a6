//! `subscribeTable`, with a table as handler.

use tabletide_testing::wait_until;

use crate::rig::{Node, TRADES};

fn copy(name: &str) -> String {
    format!("enableTableShareAndPersistence(streamTable(1:0, `sym`qty, [SYMBOL, INT]), `{name})")
}

#[track_caller]
fn await_rows(node: &Node, table: &str, last: i32, wanted: &str) {
    wait_until("the rows", || node.run(&format!("{last} in {table}.qty")) == "true");
    assert_eq!(node.run(&format!("{table}.qty")), wanted);
}

#[test]
fn every_form_of_filter() {
    let (there, here) = (Node::new(), Node::new());
    there.run("share streamTable(`A`B`A`C`A as sym, 0..4 as qty) as t; t.setStreamTableFilterColumn(`qty)");
    let filters = [
        ("1 4", "[1,4]"),
        ("3:5", "[3,4]"),
        ("(2, 0)", "[0,2,4]"),
        ("(4, 0:2)", "[0,1,4]"),
        ("msg -> select * from msg where sym = `A, qty > least", "[2,4]"),
    ];
    for (nth, (filter, wanted)) in filters.iter().enumerate() {
        let (name, port) = (format!("copy{nth}"), there.port());
        let subscribe = format!(
            "subscribeTable(xdb('127.0.0.1', {port}), `t, `{name}, 0, {name}, filter={filter})"
        );
        here.run(&format!("least = 0; {}; {subscribe}", copy(&name)));
        await_rows(&here, &name, 4, wanted);
    }
}

#[test]
fn offsets_are_kept_and_removed() {
    let node = Node::new();
    node.run(&format!("{TRADES}; {}", copy("copy")));
    let subscribe = |offset| {
        node.run(&format!("subscribeTable(, `trades, `a, {offset}, append!{{copy}}, true)"))
    };
    let topic = subscribe(2);
    assert_eq!(topic, format!("{}:node1/trades/a", node.address()));
    let (processed, remove) =
        (format!("getTopicProcessedOffset('{topic}')"), format!("removeTopicOffset('{topic}')"));
    let leave = |qty: i32| {
        node.run(&format!("unsubscribeTable(tableName=`trades, actionName=`a, removeOffset=false); insert into trades values(`D, {qty})"))
    };
    await_rows(&node, "copy", 3, "[2,3]");
    node.refuses(&[(&remove, "unsubscribe first"), ("dropStreamTable(`trades)", "subscribes")]);
    leave(4);
    node.gives(&[(&processed, "3"), ("size(copy)", "2")]);
    subscribe(-2);
    await_rows(&node, "copy", 4, "[2,3,4]");

    leave(5);
    subscribe(-1);
    node.run("insert into trades values(`D, 6)");
    await_rows(&node, "copy", 6, "[2,3,4,6]");
    leave(7);
    node.gives(&[(&processed, "6"), (&remove, ""), (&processed, "-1")]);
}

#[test]
fn a_set_up_script_that_runs_again_repeats_no_row() {
    let (there, mut here) = (Node::new(), Node::new());
    there.run(TRADES);
    let set_up = format!(
        "{}; subscribeTable(xdb('localhost', {}, 'admin', '123456'), `trades, `a, 0, copy, reconnect=true)",
        copy("copy"),
        there.port()
    );
    let topic = here.run(&set_up);
    await_rows(&here, "copy", 3, "[0,1,2,3]");
    here.process.restart();
    assert_eq!(here.run(&set_up), topic.replace("node1", ""));
    there.run("insert into trades values(`D, 4)");
    await_rows(&here, "copy", 4, "[0,1,2,3,4]");
    here.gives(&[
        (&format!("getTopicProcessedOffset('{topic}')"), "4"),
        ("getTopicProcessedOffset(getStreamingStat().subWorkers.topic[0])", "4"),
    ]);
}

#[test]
fn a_server_that_the_operator_has_named() {
    let there = Node::new();
    let here = Node::serving(&["--remote", &format!("east={}", there.address())]);
    there.run(TRADES);
    let topic = here.run(&format!("{}; subscribeTable('east', `trades, , -3, copy)", copy("copy")));
    await_rows(&here, "copy", 3, "[0,1,2,3]");
    here.gives(&[
        (&format!("getTopicProcessedOffset('{topic}')"), "3"),
        ("unsubscribeTable(xdb('east'), `trades)", ""),
    ]);
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let node = Node::new();
    node.run(&format!("{TRADES}; {}", copy("copy")));
    node.refuses(&[
        ("subscribeTable(tableName=`trades, handler=print)", "only a shared table"),
        (
            "subscribeTable(tableName=`trades, handler=copy, timeTrigger=true)",
            "timeTrigger is not supported",
        ),
        ("subscribeTable(tableName=`trades, handler=copy, batchSize=`many)", "batchSize"),
        ("subscribeTable(tableName=`absent, handler=copy)", "no table /absent"),
        ("subscribeTable(tableName=`trades, handler=trades)", "cannot follow itself"),
        ("unsubscribeTable(, `trades, `never)", "no table follows"),
    ]);
}
