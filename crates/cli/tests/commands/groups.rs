//! `subscribe --group`.

use tabletide_testing::wait_until;

use crate::shell::*;

#[test]
fn exactly_the_rows_written_count_and_a_delivery_is_never_cut() {
    let shell = Shell::filled();
    shell.feed("publish t", "sym,qty\nD,5\n").ok();
    let first = shell.run("subscribe t --group g --balance round_robin --no-follow --limit 2");
    assert!(first.said.contains("3 rows past the limit"), "{}", first.said);
    assert_eq!(first.ok().text(), TRADES);
    assert_eq!([(); 2].map(|()| shell.rows("t --group g --balance round_robin")), ["D,5", ""]);
    shell.run("unsubscribe t --group g").says("unsubscribed");
    assert_eq!(shell.rows("* --group g").split(' ').count(), 6);
}

#[test]
fn more_deliveries_than_a_member_may_hold_are_written_once() {
    let shell = Shell::new();
    let script: String = (0..200).map(|n| format!("publish t '{{\"n\": {n}}}'\n")).collect();
    shell.feed("shell", &script).ok();
    let all: Vec<_> = (0..200).map(|n| n.to_string()).collect();
    assert_eq!(shell.rows("t --group g"), all.join(" "));
    assert_eq!(shell.status()["subscriptions"][0]["offset"], 200);
}

#[test]
fn a_standby_takes_over_when_the_active_member_goes() {
    let shell = Shell::filled();
    let join = |name| {
        let mut member =
            shell.start(&format!("subscribe t --group g --balance sorted --name {name}"));
        member.expect("sym,qty\n");
        member
    };
    let (mut standby, mut active) = (join("b"), join("a"));
    shell.feed("publish t", "sym,qty\nD,5\n").ok();
    active.expect("D,5\n");
    wait_until("it to count", || shell.status()["subscriptions"][0]["offset"] == 6);
    drop(active);
    shell.feed("publish t", "sym,qty\nE,6\n").ok();
    standby.expect("E,6\n");
    assert_eq!(standby.interrupt().quiet(), "");
    assert_eq!(shell.status()["subscriptions"][0]["offset"], 7);
}

#[test]
fn rows_that_could_not_be_written_do_not_count() {
    let shell = Shell::new();
    shell.write("big.csv", format!("v\n{}", "some text\n".repeat(100_000)));
    shell.run("publish t big.csv").ok();
    for options in ["t --group g", "* --action a"] {
        shell.start(&format!("subscribe --no-follow {options}")).close_pipe().quiet();
        wait_until("it to go", || !shell.status().to_string().contains("\"connected\":true"));
        assert_eq!(shell.rows(options).matches("some text").count(), 100_000);
    }
}

#[test]
fn settings_that_make_no_sense_are_explained() {
    let shell = Shell::filled();
    for (options, code, words) in [
        ("--balance sorted", 2, "--group"),
        ("--group g --action a", 2, "cannot be used with"),
        ("--group g --format parquet", 1, "--action in place of --group"),
        ("--group g --ack-timeout 0s", 1, "timeout"),
        ("--group g --max-attempts 0", 1, "attempt"),
        ("--group g --dead-letter a*", 2, "pattern"),
    ] {
        shell.run(&format!("subscribe t {options}")).fails(code, words);
    }
}
