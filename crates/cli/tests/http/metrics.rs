//! `GET /metrics`.

use tabletide_testing::wait_until;

use crate::shell::{Shell, TRADES};

pub(crate) fn value(metrics: &str, series: &str) -> Option<f64> {
    let prefix = format!("tabletide_{series} ");
    metrics.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

#[test]
fn they_count_rows_lag_messages_and_syncs_in_every_project() {
    let shell = Shell::filled();
    shell.run("sql 'create view v as select sym, count(*) from t group by sym'").ok();
    shell.run("subscribe t --action slow --offset 0 --limit 2").ok();
    let _listening = shell.listen("worker", "/jobs/...");
    shell.feed("send /jobs/resize", TRADES).ok();
    shell.feed("publish 'a\"b\\c' --project other", TRADES).ok();
    let before = shell.get("/metrics").text();
    shell.feed("publish t", "sym,qty\nA,5\n").ok();
    shell.run("trim t --before 1").ok();
    shell.run("sql 'select * from v'").ok();
    let after = shell.get("/metrics").text();
    for (series, wanted) in [
        (r#"published_rows_total{project="default",table="/t"}"#, 6),
        (r#"published_rows_total{project="other",table="/a\"b\\c"}"#, 5),
        (r#"table_rows{project="default",table="/t"}"#, 5),
        (r#"table_rows{project="default",table="/v"}"#, 3),
        (r#"lag_rows{project="default",table="/t",action="slow"}"#, 4),
        (r#"subscribers{project="default",table="/t",action="slow"}"#, 0),
        (r#"messages_total{project="default",subject="/jobs/resize"}"#, 1),
        (r#"connections{project="default",door="http"}"#, 1),
    ] {
        assert_eq!(value(&after, series), Some(wanted.into()), "{series} in {after}");
    }
    let growth = |series| value(&after, series).unwrap() - value(&before, series).unwrap();
    assert_eq!(growth(r#"published_rows_total{project="default",table="/v"}"#), 1.0);
    assert!(growth(r#"published_bytes_total{project="default",table="/t"}"#) >= 8.0);
    assert!(growth("sync_seconds_count") >= 1.0 && growth("sync_seconds_sum") > 0.0);
    let all = value(&after, r#"sync_seconds_bucket{le="+Inf"}"#);
    assert_eq!(all, value(&after, "sync_seconds_count"));
    assert!(!cfg!(target_os = "linux") || value(&after, "resident_memory_bytes") > Some(1e6));
}

#[test]
fn they_say_whether_a_link_is_up() {
    let mut far = Shell::new();
    let near = Shell::serving(&["--link", far.server.address()]);
    let series = format!(r#"link_connected{{link="{}"}}"#, far.server.address());
    wait_until("the link", || value(&near.get("/metrics").text(), &series) == Some(1.0));
    far.server.kill();
    wait_until("its loss", || value(&near.get("/metrics").text(), &series) == Some(0.0));
}
