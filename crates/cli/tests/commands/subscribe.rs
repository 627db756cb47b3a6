//! `subscribe` and `unsubscribe`.

use tabletide_testing::{Proxy, wait_until};

use crate::shell::*;

#[test]
fn options_choose_rows_and_columns() {
    let shell = Shell::filled();
    assert_eq!(shell.run("subscribe t --no-follow").quiet(), TRADES);
    for (options, wanted) in [
        ("--offset 3", "C,3 B,4"),
        ("--offset -1", ""),
        ("--offset latest", ""),
        ("--offset 99", ""),
        ("--offset earliest --limit 1", "A,0"),
        ("--limit 0", ""),
        ("--filter 'A, C' --columns qty,sym", "0,A 2,A 3,C"),
        ("--filter-value B --filter-value A,C --with-offsets", "1,B,1 4,B,4"),
        ("--filter-range B,C", "B,1 B,4"),
        ("--since 2000-01-01T00:00:00Z --limit 1", "A,0"),
        ("--until 2000-01-01T00:00:00Z", ""),
    ] {
        assert_eq!(shell.rows(&format!("t {options}")), wanted, "{options}");
    }
    shell.feed("publish n --filter-column n", "n\n-1\n0\n1\n2\n5\n").ok();
    assert_eq!(shell.rows("n --filter -1"), "-1");
    assert_eq!(shell.rows("n --filter-hash 2/3"), "-1 2 5");
    assert_eq!(shell.rows("n --filter-hash 0..2/3"), "0 1");
}

#[test]
fn options_that_make_no_sense_are_explained() {
    let shell = Shell::filled();
    shell.feed("publish local --time-column ts", "ts\n2024-01-01 09:00\n").ok();
    for (arguments, code, words) in [
        ("t --offset first", 2, "earliest or latest"),
        ("t --filter A --filter-hash 0/2", 2, "cannot be used with"),
        ("t --filter-range A", 2, "two values"),
        ("t --filter-hash 2/2", 1, "count from 0"),
        ("t --columns price", 1, "the columns are sym, qty"),
        ("t --action a-b", 1, "underscores"),
        ("t --since 2024-01-01", 1, "as in 2027-01-31T09:30:00Z"),
        ("local --until 2024-01-01T00:00:00Z", 1, "without a zone"),
    ] {
        shell.run(&format!("subscribe --no-follow {arguments}")).fails(code, words);
    }
}

#[test]
fn each_format_is_written() {
    let shell = Shell::filled();
    let written =
        |format| shell.run(&format!("subscribe t --offset 1 --limit 1 --format {format}")).ok();
    assert_eq!(written("jsonl").text(), "{\"sym\":\"B\",\"qty\":1}\n");
    let table = written("table").text();
    assert!(
        table
            .split_whitespace()
            .filter(|word| !word.starts_with(['-', '─']))
            .eq(["sym", "qty", "B", "1"]),
        "{table}"
    );
    for (format, start) in
        [("arrow", &b"\xff\xff\xff\xff"[..]), ("parquet", b"PAR1"), ("xlsx", b"PK")]
    {
        assert!(written(format).out.starts_with(start), "{format}");
    }
}

#[test]
fn with_an_action_exactly_the_rows_written_count() {
    let shell = Shell::filled();
    let runs = [2, 0, 1, 9, 9].map(|limit| shell.rows(&format!("t --action a --limit {limit}")));
    assert_eq!(runs, ["A,0 B,1", "", "A,2", "C,3 B,4", ""]);
    let runs = [(); 3].map(|()| shell.rows("t --action b --filter B --limit 1"));
    assert_eq!(runs, ["B,1", "B,4", ""]);
}

#[test]
fn parquet_rows_count_only_once_the_file_is_complete() {
    let shell = Shell::filled();
    let connected = || shell.status()["subscriptions"][0]["connected"] == true;
    let killed = shell.start("subscribe t --offset 0 --action a --format parquet");
    wait_until("it to subscribe", connected);
    assert_eq!(shell.rows("t").len(), 19);
    drop(killed);
    wait_until("it to go", || !connected());
    shell.write("part", shell.run("subscribe t --action a --format parquet --limit 3").ok().out);
    shell.run("publish part part").ok();
    assert_eq!([shell.rows("part"), shell.rows("t --action a")], ["A,0 B,1 A,2", "C,3 B,4"]);
}

#[test]
fn rows_that_could_not_be_written_do_not_count() {
    let shell = Shell::new();
    shell.write("big.csv", format!("v\n{}", "some text\n".repeat(100_000)));
    shell.run("publish t big.csv").ok();
    for format in ["csv", "jsonl", "arrow", "parquet", "xlsx", "table"] {
        let unread = shell.start(&format!("subscribe t --no-follow --format {format}"));
        unread.close_pipe().quiet();
    }
    shell.start("subscribe t --no-follow --action a").close_pipe().quiet();
    assert_eq!(shell.status()["subscriptions"][0]["offset"], 0);
}

#[test]
fn ctrl_c_or_a_closed_pipe_ends_it_quietly_and_keeps_its_position() {
    for end in [Running::interrupt, Running::close_pipe] {
        let shell = Shell::filled();
        let mut live = shell.start("subscribe t --action a");
        live.expect("sym,qty\n");
        shell.feed("publish t", "sym,qty\nD,5\n").ok();
        live.expect("D,5\n");
        assert_eq!(end(live).quiet(), "");
        assert_eq!(shell.status()["subscriptions"][0]["offset"], 6);
    }
}

#[test]
fn trimmed_rows_are_an_error_a_reset_or_a_gap() {
    let shell = Shell::filled();
    shell.rows("t --action a --limit 1");
    shell.run("trim t --before 3 --force").ok();
    shell.run("subscribe t --offset 0").fails(1, "start from 3 to 5");
    let reset = shell.run("subscribe t --offset 0 --reset-offset --no-follow --format jsonl");
    reset.says("passing over 0 to 4");
    let gap = shell.run("subscribe t --action a --no-follow");
    assert!(gap.said.contains("offsets 1 to 2"), "{}", gap.said);
    assert_eq!((gap.status.code(), &gap.out[..]), (Some(1), &b"sym,qty\nC,3\nB,4\n"[..]));
}

#[test]
fn it_resumes_when_the_server_comes_back_and_fails_when_the_table_goes() {
    let shell = Shell::filled();
    let proxy = Proxy::to(shell.server.address());
    let mut live = shell.start(&format!("subscribe t --offset 0 --server {}", proxy.address()));
    live.expect(TRADES);
    proxy.point(None);
    assert_eq!(live.hear("trying to resume at offset "), "5");
    shell.feed("publish t", "sym,qty\nD,5\n").ok();
    proxy.point(Some(shell.server.address()));
    live.expect("D,5\n");
    shell.run("drop t").ok();
    live.finish().fails(1, "dropped");
}

#[test]
fn unsubscribe_ends_a_subscriber_and_decides_its_position() {
    let shell = Shell::filled();
    let start = |options| {
        let mut live = shell.start(&format!("subscribe t --offset 0 {options}"));
        live.expect(TRADES);
        live
    };
    let named = start("--action a");
    shell.run("subscribe t --action a").fails(1, "another subscriber");
    shell.run("unsubscribe t").fails(1, "name the action");
    shell.run("unsubscribe t --keep-offset").fails(2, "--action");
    shell.run("unsubscribe t --action a --keep-offset").says("unsubscribed");
    named.finish().says("unsubscribed");
    assert_eq!(shell.rows("t --action a"), "");
    shell.run("unsubscribe t --action a").says("unsubscribed");
    shell.run("unsubscribe t --action a").fails(1, "has no action a");
    let unnamed = start("");
    shell.run("unsubscribe t").says("unsubscribed");
    unnamed.finish().says("unsubscribed");
}
