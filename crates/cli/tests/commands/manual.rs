//! The manual's examples, run as they are printed.

use std::path::Path;
use std::process::Command;

use crate::shell::{PROGRAM, Shell};

/// Runs a page's `sh` blocks in order against a new server, and returns what they print.
fn follow(page: &str) -> String {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let (script, shell) = (blocks.collect::<String>(), Shell::new());
    let folder = Path::new(PROGRAM).parent().unwrap().display();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", &script]).current_dir(shell.path(""));
    bash.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    let ended = bash.env("TABLETIDE_SERVER", shell.server.address()).output().unwrap();
    let printed = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert!(ended.status.success(), "{printed}");
    printed
}

#[test]
fn the_page_on_tables_works() {
    let printed = follow(include_str!("../../../../docs/tables.md"));
    for words in ["published 2 rows", "dropped 2 as duplicates", "0 to 0 are archived and trimmed"]
    {
        assert!(printed.contains(words), "{printed}");
    }
}

#[test]
fn the_page_on_subscribing_works() {
    let printed = follow(include_str!("../../../../docs/subscribing.md"));
    assert!(printed.starts_with("_offset,ts,price\n0,2027-01-04T14:30:00Z,10.5\n"), "{printed}");
    assert!(printed.contains("/trades,2027-01-04T14:30:01Z,WAVE,20.25,\n"), "{printed}");
}

#[test]
fn the_page_on_sql_works() {
    let printed = follow(include_str!("../../../../docs/sql.md"));
    assert!(printed.starts_with("sym,trades,vwap\nTIDE,2,11.5\nWAVE,1,20.25\n"), "{printed}");
    assert!(printed.contains("_offset,ts,sym,Price,qty\n2,2027-01-04T14:31:30Z,"), "{printed}");
    assert!(printed.contains("sym,Price\nWAVE,20.25\nTIDE,12"), "{printed}");
}

#[test]
fn the_pages_on_subjects_and_groups_work() {
    let printed = follow(include_str!("../../../../docs/subjects.md"));
    assert!(printed.contains("/md/lse/trades,WAVE,20.25\n"), "{printed}");
    let printed = follow(include_str!("../../../../docs/following.md"));
    assert!(printed.contains("A,1.5\n"), "{printed}");
    let printed = follow(include_str!("../../../../docs/groups.md"));
    assert!(printed.starts_with("id,account\n1,a\n2,b\n"), "{printed}");
}

#[test]
fn the_page_on_operations_works() {
    let printed = follow(include_str!("../../../../docs/operations.md"));
    assert!(printed.starts_with("sound: 1 table and 1 row, in "), "{printed}");
}

#[test]
fn the_page_on_the_shell_works() {
    let page = include_str!("../../../../docs/shell.md");
    let printed = follow(page);
    let shown = page.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next());
    for line in shown.flat_map(str::lines).filter(|line| !line.starts_with("tabletide>")) {
        assert!(printed.contains(line), "{line} is not in {printed}");
    }
}

#[test]
fn the_page_on_http_works() {
    let page = include_str!("../../../../docs/http.md");
    let printed = follow(page);
    let shown = page.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next());
    for line in shown.flat_map(str::lines) {
        assert!(printed.contains(line), "{line} is not in {printed}");
    }
}
