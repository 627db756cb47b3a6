//! Making, filling and dropping stream tables.

use tabletide_client::Client;
use tabletide_model::Storage;
use tabletide_testing::wait_until;

use crate::rig::{Node, TRADES};

const SET_UP: &str = "
    t = streamTable(1000:0, `sym`qty, [SYMBOL, INT])
    enableTableShareAndPersistence(table=t, tableName=`stored, cacheSize=1200000, asynWrite=true)
    setStreamTableFilterColumn(stored, `sym)
    share streamTable(1000:0, `sym`qty, [SYMBOL, INT]) as passing";

#[test]
fn a_set_up_script_runs_again_after_a_restart() {
    let mut node = Node::new();
    node.run(&format!("{SET_UP}; insert into t values(`A`B, 1 2); passing.append!(stored)"));
    node.gives(&[(&format!("{SET_UP}; size(passing)"), "2")]);
    node.process.restart();
    node.gives(&[
        ("getStreamTableFilterColumn(stored)", "sym"),
        (&format!("{SET_UP}; t"), "sym,qty A,1 B,2"),
        ("size(passing)", "0"),
        ("m = getPersistenceMeta(stored); (m.totalSize, m.diskOffset, m.raftGroup)", "(2,0,-1)"),
        (
            "undef(`stored`passing, SHARED); (defined(`stored, SHARED), defined(`passing, SHARED))",
            "(true,false)",
        ),
        ("dropStreamTable(`stored); existsStreamTable(`stored)", "false"),
    ]);
}

#[test]
fn sharing_again_never_loses_or_doubles_rows() {
    let node = Node::new();
    node.run(TRADES);
    node.refuses(&[
        (TRADES, "exists and has rows"),
        ("share streamTable(1:0, `sym`qty, [STRING, LONG]) as trades", "its qty is INT"),
        (
            "enableTableShareAndPersistence(streamTable(1:0, `sym`qty, [STRING, INT]), `trades)",
            "other settings",
        ),
        ("setStreamTableFilterColumn(trades, `qty)", "is filtered by \"sym\""),
        ("other = 1; share streamTable(1 2 as n) as other", "a variable is called other"),
        ("getPersistenceMeta(trades)", "not persisted"),
    ]);
    node.gives(&[("size(trades)", "4")]);
}

#[test]
fn every_way_to_insert() {
    let node = Node::new();
    node.gives(&[
        ("share(streamTable(1:0, `sym`qty`bids, [`SYMBOL, `INT, \"DOUBLE[]\"]), `t)", ""),
        ("tableInsert(t, `A, 1, 1.5 2.5)", "1"),
        ("tableInsert(`t, [`B`C, 2 3, [[1.0], 2 3]])", "2"),
        ("insert into t values(`D, 4, [4]), (`E, NULL, [5])", ""),
        ("insert into t(qty, sym) values(6, `F)", ""),
        ("t.tableInsert(dict(`qty`sym, (7, `G)))", "1"),
        ("append!(t, select * from t where qty = 1)", ""),
        ("(t.qty, t.bids[2], t[7].sym)", "([1,2,3,4,,6,7,1],[2,3],\"A\")"),
    ]);
    node.refuses(&[
        ("insert into t values(`A, 1)", "2 columns were given, but the table has 3"),
        ("insert into t values(`A, 1, [1]), (`B, 1.5, [1])", "column qty: 1.5"),
        ("insert into t values(`A`B, 1 2 3, [[1], [2]])", "not all of one length"),
    ]);
    node.gives(&[("size(t)", "8")]);
}

#[test]
fn a_keyed_table_keeps_the_first_row_of_each_key() {
    Node::new().gives(&[
        ("share keyedStreamTable(`ID, 1:0, `id`n, [INT, INT]) as keyed", ""),
        ("tableInsert(keyed, 1 2 1, 10 20 30)", "2"),
        ("tableInsert(keyed, 2 3, 40 50); keyed.n", "[10,20,50]"),
    ]);
}

#[test]
fn retention_is_as_the_script_asks() {
    let node = Node::new();
    node.run(
        "t = table(1:0, `ts`n, [TIMESTAMP, INT])
        enableTableShareAndCachePurge(streamTable(t), `bounded, 10)
        enableTableShareAndCachePurge(streamTable(t), `recent, , `ts, 2H, 90m)
        enableTableShareAndPersistence(streamTable(t), `daily, retentionMinutes=1440)
        enableTableShareAndPersistence(streamTable(t), `all)
        insert into bounded values(now(), 1..1500)",
    );
    wait_until("the trim", || node.run("exec min(n) from bounded") == "501");
    let client = Client::connect(node.address()).unwrap();
    let kept = ["recent", "daily", "all"].map(|name| {
        let table = client.table(name).unwrap().definition;
        (table.storage.unwrap(), table.retention.age.map(|age| age.as_secs() / 60))
    });
    assert_eq!(
        kept,
        [(Storage::Memory, Some(90)), (Storage::Durable, Some(1440)), (Storage::Durable, None)]
    );
}

#[test]
fn other_clients_filter_by_the_column_that_a_script_has_set() {
    let node = Node::new();
    node.run(TRADES);
    let rows = node.command(&["subscribe", "trades", "--no-follow", "--filter", "A"], "").stdout;
    assert_eq!(String::from_utf8(rows).unwrap(), "sym,qty\nA,0\nA,2\n");
}
