//! Patterns, messages and views: `subscribe`, `send`, `control` and `status`.

use serde_json::json;

use crate::shell::*;

fn words(text: &str) -> String {
    text.split_whitespace().filter(|word| !word.starts_with("--")).collect::<Vec<_>>().join(" ")
}

/// Two tables of two rows each, with the same columns in another order.
fn two_tables() -> Shell {
    let shell = Shell::new();
    shell.feed("publish md/a --filter-column sym", "sym,qty\nA,0\nA,1\n").ok();
    shell.feed("publish md/b", "qty,sym\n2,B\n3,B\n").ok();
    shell
}

/// Rows that begin with a subject and an offset, in order of those.
fn sorted(rows: &str) -> Vec<&str> {
    let mut rows: Vec<_> = rows.split_whitespace().collect();
    rows.sort();
    rows
}

#[test]
fn each_row_under_a_pattern_names_its_subject() {
    let shell = two_tables();
    for patterns in ["md/*", "md/... md/a", "md/a md/b"] {
        let rows = shell.rows(&format!("{patterns} --with-offsets --columns sym,qty"));
        assert_eq!(sorted(&rows), ["/md/a,0,A,0", "/md/a,1,A,1", "/md/b,0,B,2", "/md/b,1,B,3"]);
    }
    for format in ["csv", "jsonl", "arrow", "parquet"] {
        shell.write(
            "all",
            shell.run(&format!("subscribe md/* --no-follow --format {format}")).ok().out,
        );
        shell.run(&format!("publish {format} all")).ok();
        let rows = shell.rows(&format!("{format} --columns _subject,sym,qty"));
        assert_eq!(sorted(&rows), ["/md/a,A,0", "/md/a,A,1", "/md/b,B,2", "/md/b,B,3"]);
    }
    let again = shell.run("subscribe csv* --no-follow").quiet();
    assert!(again.starts_with("_subject,_subject_1,"), "{again}");
    assert_eq!(
        shell.run("subscribe md/a* --no-follow --offset latest").quiet(),
        "_subject,sym,qty\n"
    );
    assert!(
        shell.run("subscribe none/* --no-follow --format parquet").ok().out.starts_with(b"PAR1")
    );
    shell.run("subscribe a/.../b").fails(1, "last component");
}

#[test]
fn other_columns_are_written_or_refused_by_the_format() {
    let shell = Shell::new();
    let [json, table, csv] = ["jsonl", "table", "csv"]
        .map(|format| shell.listen(format, &format!("m/* --limit 2 --format {format}")));
    shell.feed("send m/a", "n\n1\n").says("sent 1 row to /m/a; 3 subscribers received it");
    shell.run(r#"send m/b '{"text": "a\u001bb"}'"#).says("3 subscribers");
    let wanted =
        "{\"_subject\":\"/m/a\",\"n\":1}\n{\"_subject\":\"/m/b\",\"text\":\"a\\u001bb\"}\n";
    assert_eq!(json.finish().quiet(), wanted);
    assert_eq!(words(&table.finish().quiet()), "_subject n - /m/a 1 _subject text /m/b a\\u{1b}b");
    let csv = csv.finish();
    assert!(
        csv.said.contains("/m/b has other columns") && csv.said.contains("jsonl"),
        "{}",
        csv.said
    );
    assert_eq!((csv.status.code(), &csv.out[..]), (Some(1), &b"_subject,n\n/m/a,1\n"[..]));
}

#[test]
fn with_an_action_exactly_the_rows_written_count_in_each_table() {
    let shell = two_tables();
    let run = |limit| shell.rows(&format!("md/* --action a --columns qty --limit {limit}"));
    let runs = [1, 0, 2, 9, 9].map(run);
    assert_eq!(runs.each_ref().map(|rows| sorted(rows).len()), [1, 0, 2, 1, 0]);
    assert_eq!(sorted(&runs.join(" ")), ["/md/a,0", "/md/a,1", "/md/b,2", "/md/b,3"]);

    shell.write(
        "part",
        shell.run("subscribe md/* --action p --no-follow --format parquet --limit 3").ok().out,
    );
    shell.run("publish part part").says("published 3 rows");
    assert_eq!(sorted(&shell.rows("md/* --action p")).len(), 1);

    shell.feed("publish md/c", "other\nx\n").ok();
    let refused = shell.run("subscribe md/* --action r --no-follow");
    assert!(!refused.status.success());
    let before = String::from_utf8(refused.out).unwrap().lines().count() - 1;
    let rest = shell.run("subscribe md/* --action r --no-follow --format jsonl").quiet();
    assert_eq!(before + rest.lines().count(), 5);
}

#[test]
fn a_pool_shares_messages_and_one_outside_it_gets_them_all() {
    let shell = Shell::new();
    let [mut b, mut a] = ["b", "a"].map(|name| shell.listen(name, "jobs"));
    let mut audit = shell.listen("audit", "jobs --load-balancing-off");
    a.hear("/jobs is not a table");
    assert!(words(&shell.run("status").ok().text()).contains("0 /jobs (load balancing off)"));
    shell.feed("send jobs --balance sorted", "n\n1\n2\n").says("2 rows to /jobs; 2 subscribers");
    a.expect("n\n1\n2\n");
    let each = shell.feed("send jobs --balance round_robin --each-row", "n\n3\n3\n");
    each.says("sent 2 messages to /jobs; received 4 times");
    a.expect("3\n");
    b.expect("n\n3\n");
    audit.expect("n\n1\n2\n3\n3\n");
    shell.run("unsubscribe jobs").says("unsubscribed");
    for subscriber in [a, b, audit] {
        subscriber.finish().says("was unsubscribed");
    }
}

#[test]
fn a_file_that_is_written_whole_takes_no_work_from_a_pool() {
    let shell = Shell::new();
    let _file = shell.listen("a", "jobs --format parquet");
    let mut worker = shell.listen("b", "jobs");
    shell.feed("send jobs --balance sorted", "n\n1\n").says("2 subscribers");
    worker.expect("n\n1\n");
}

#[test]
fn what_cannot_be_sent_is_explained() {
    let shell = Shell::filled();
    shell.feed("send nobody", "n\n1\n").says("0 subscribers received it");
    shell.feed("send t", TRADES).fails(1, "publish");
    shell.feed("send m", "n\n").fails(1, "row");
    shell.feed("send m --balance key", TRADES).fails(1, "group");
    shell.run("send m --balance fairly").fails(2, "round_robin");
    shell.run("send a//b").fails(2, "empty component");
    shell.run("control m 'quit'").fails(1, "not subscribe or unsubscribe");
}

#[test]
fn a_keyed_view_gives_each_row_its_kind() {
    let shell = Shell::filled();
    let view =
        "create view v as select sym, sum(qty) as qty from t group by sym having sum(qty) < 9";
    assert_eq!(shell.run(&format!("sql '{view}'")).quiet(), "");
    assert_eq!(sorted(&shell.rows("v")), ["snapshot,A,2", "snapshot,B,5", "snapshot,C,3"]);
    assert!(
        shell.run("subscribe v --no-follow --with-offsets").quiet().starts_with("_kind,_id,sym")
    );
    let mut live = shell.start("subscribe v --conflate --where qty>4");
    live.expect("_kind,sym,qty\nsnapshot,B,5\n");
    shell.feed("publish t", "sym,qty\nB,1\n").ok();
    live.expect("upsert,B,6\n");
    shell.feed("publish t", "sym,qty\nB,9\n").ok();
    live.expect("remove,B,6\n");
    assert_eq!(live.interrupt().quiet(), "");
}

#[test]
fn status_shows_storage_views_and_failures() {
    let shell = Shell::filled();
    shell.run("create b 'n int64' --storage blink").ok();
    shell.run("sql 'create view big as select * from t where qty > 2'").ok();
    shell.run("sql 'create view bad as select sum(10 / n) as n from b'").ok();
    shell.feed("publish b", "n\n0\n").ok();
    let table = |name: &str| {
        let tables = shell.status()["tables"].as_array().unwrap().clone();
        tables.into_iter().find(|table| table["table"] == name).unwrap()
    };
    tabletide_testing::wait_until("the view to fail", || table("/bad")["failure"].is_string());
    assert_eq!(
        (&table("/big")["rows"], &table("/big")["view"]["late_rows"]),
        (&json!(null), &json!(0))
    );
    let shown = words(&shell.run("tables").quiet());
    for wanted in ["/b blink", "/big view 0 5", "/bad 0 failed: ", "/big 0 live create view big"] {
        assert!(shown.contains(wanted), "{shown}");
    }
}
