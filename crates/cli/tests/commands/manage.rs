//! `create`, `alter`, `trim`, `drop`, `archive`, `tables` and `status`.

use serde_json::json;
use tabletide_testing::Proxy;

use crate::shell::*;

#[test]
fn create_takes_every_setting() {
    let shell = Shell::new();
    let create = "create /md/t 'ts timestamp, sym symbol' --storage memory --filter-column sym \
                  --time-column ts --dedupe-on 'sym, ts' --retain-rows 9 --retain-bytes 2KiB --retain-for 2h";
    shell.run(create).says("table /md/t is ready");
    shell.run(create).fails(1, "[table_exists]");
    shell.run(&format!("{create} --exist-ok")).says("is ready");
    shell.run("create /md/t 'ts timestamp, sym symbol' --exist-ok").fails(1, "other settings");
    let wanted = json!([{
        "table": "/md/t", "storage": "memory", "rows": 0, "earliest_offset": 0, "next_offset": 0,
        "bytes": 0, "filter_column": "sym", "time_column": "ts", "dedupe_on": ["sym", "ts"],
        "columns": [{ "name": "ts", "type": "timestamp" }, { "name": "sym", "type": "symbol" }],
        "retain_rows": 9, "retain_bytes": 2048, "retain_seconds": 7200.0,
        "shape": "append", "view": null, "failure": null, "raft_group": null,
    }]);
    assert_eq!(shell.status()["tables"], wanted);
    assert_eq!(shell.run("tables --format json").quiet(), format!("{wanted:#}\n"));
}

#[test]
fn a_table_that_makes_no_sense_is_not_made() {
    let shell = Shell::new();
    for (arguments, code, words) in [
        ("t 'v money'", 2, "not a column type"),
        ("t v", 2, "a name and a type"),
        ("t 'v bool' --storage tape", 2, "durable, memory or blink"),
        ("t 'v bool' --retain-for soon", 2, "--retain-for"),
        ("t 'v bool' --retain-rows 0", 1, "keep nothing"),
        ("t 'v bool' --filter-column v", 1, "cannot be"),
        ("t 'v bool' --time-column w", 1, "the columns are v"),
        ("a/* 'v bool'", 1, "pattern"),
    ] {
        shell.run(&format!("create {arguments}")).fails(code, words);
    }
    shell.run("tables").says("there are no tables");
}

#[test]
fn alter_trim_and_drop_say_what_they_did() {
    let shell = Shell::filled();
    shell.run("alter t --add 'venue symbol'").says("qty int64, venue symbol");
    shell.run("alter t --add 'venue symbol'").fails(1, "already has");
    assert_eq!(shell.rows("t --action a --limit 1"), "A,0,");
    shell.run("trim t --before 3").fails(1, "force");
    shell.run("trim t --before 9 --force").fails(1, "ends at 5");
    shell.run("trim t --before 3 --force").says("starts at offset 3");
    assert_eq!(shell.rows("t"), "C,3, B,4,");
    shell.run("drop t").says("dropped");
    for command in
        ["drop t", "trim t --before 0", "subscribe t --offset 0", "replay t", "archive t out"]
    {
        shell.run(command).fails(1, "[no_such_table]");
    }
    assert!(!shell.path("out").exists());
}

#[test]
fn status_shows_tables_and_subscribers_with_their_lag() {
    let shell = Shell::filled();
    shell.rows("t --action slow --limit 2");
    let status = shell.run("status").quiet().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(status.contains("/t durable 5 0 5"), "{status}");
    assert!(status.contains("/t slow 2 3 not connected"), "{status}");
    assert!(!shell.run("tables").quiet().contains("slow"));
    shell.run("tables --project other").says("no tables");
    shell.run("tables --project a/b").fails(1, "project name");
}

#[test]
fn the_server_option_wins_over_the_environment() {
    let (shell, other) = (Shell::new(), Shell::filled());
    let address = other.server.address();
    assert!(shell.run(&format!("--server {address} tables")).quiet().contains("/t"));
    shell.run("tables --server nonsense").fails(1, "HOST:PORT");
    let gone = Proxy::to(address);
    gone.point(None);
    shell.run(&format!("tables --server {}", gone.address())).fails(1, "[unavailable]");
}

#[test]
fn archive_writes_parquet_and_trims_if_asked() {
    let shell = Shell::new();
    shell.feed("publish t --time-column day", "day\n2024-01-01\n2024-01-02\n").ok();
    shell.run("archive t out --force").fails(2, "--trim");
    shell.run("archive t out --until 2024-01-02").says("offsets 0 to 0 are archived\n");
    let file = shell.path("out").read_dir().unwrap().next().unwrap().unwrap().path();
    shell.run(&format!("publish back '{}'", file.display())).ok();
    assert_eq!(shell.rows("back"), "0,2024-01-01");
    shell.run("archive back out").fails(1, "has a column of its own");
    shell.rows("t --action a --limit 1");
    shell.run("archive t out --trim").fails(1, "force");
    shell.run("archive t out --trim --force").says("offsets 0 to 1 are archived and trimmed");
    shell.run("archive t out").says("no rows");
}
