//! Everything on at once, under every kind of fault, for as long as `TABLETIDE_SOAK` has seconds.
//!
//! Without that, each kind of fault comes once, which is too short to tell whether anything levels
//! off. `scripts/soak` sets up a long run.

mod crew;
mod disk;
mod doors;
mod faults;
mod fleeting;
mod levels;
mod rows;
mod site;
mod table;

use std::env;
use std::io::{Write, stderr};
use std::thread;
use std::time::{Duration, Instant};

use tabletide_client::{Retention, UpstreamOptions};
use tabletide_testing::{checked_table, wait_until};

use crew::Crew;
use faults::Faults;
use fleeting::Fleeting;
use levels::Levels;
use site::{STEADY, Site};
use table::{Home, Table};

/// Also when the test passes and its output is hidden.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(stderr(), "soak: {line}");
}

fn length() -> Option<Duration> {
    env::var("TABLETIDE_SOAK").ok().map(|seconds| Duration::from_secs(seconds.parse().unwrap()))
}

/// What retention keeps of each table: more than is published during the longest fault.
fn kept_rows() -> u64 {
    if length().is_some() { 20_000 } else { 10_000 }
}

/// Only the short run may do without something.
fn leave_out(what: &str, why: impl std::fmt::Display) {
    assert!(length().is_none(), "a long run needs {what}: {why}");
    say(format_args!("LEFT OUT {what}: {why}"));
}

/// `TABLETIDE_SOAK_KEEP_ALL` turns retention off, to see the run fail.
fn retention() -> Retention {
    let rows = env::var_os("TABLETIDE_SOAK_KEEP_ALL").is_none().then_some(kept_rows());
    Retention { rows, ..Retention::default() }
}

fn create_tables(site: &Site) -> [Table; 4] {
    let plain = || checked_table().retention(retention());
    let tables = [
        Table::create(site, "plain", Home::Cluster, plain().raft_group(2)),
        Table::create(site, "keyed", Home::Cluster, plain().raft_group(3).dedupe_on(&["id"])),
        Table::create(site, "own", Home::Steady, plain().filter_column("sym")),
        Table::create(site, "edge", Home::Edge, plain().filter_column("sym")),
    ];
    let (action, into) = (Some("copier".into()), Some("copy".into()));
    let options = UpstreamOptions { action, into, raft_group: Some(3), ..Default::default() };
    let client = site.cluster.client(STEADY);
    client.create_table("copy", plain().raft_group(3)).unwrap();
    client.subscribe_table(&site.edge.front.address(), "edge", options).unwrap();
    site.await_whole();
    tables
}

/// Returns what was measured after each fault had passed.
fn run_faults(site: &mut Site, crew: &Crew, tables: &[Table]) -> Levels {
    let (began, mut faults, mut levels) = (Instant::now(), Faults::new(), Levels::default());
    while !faults.has_had_all() || began.elapsed() < length().unwrap_or_default() {
        faults.cause_next(site, tables);
        site.await_whole();
        crew.await_progress();
        levels.measure(site, began.elapsed());
    }
    say(format_args!("{:.0?} with {faults}", began.elapsed()));
    levels
}

#[test]
fn everything_at_once_loses_nothing_and_levels_off() {
    let mut site = Site::start();
    let (tables, fleeting) = (&create_tables(&site), &Fleeting::create(&site));
    let levels = thread::scope(|scope| {
        let mut crew = Crew::new(scope);
        tables.iter().for_each(|table| table.employ(&site, &mut crew));
        tables[3].employ_reader("copy", site.cluster.client(2), "copy", &mut crew);
        fleeting.employ(&site, &mut crew);
        doors::employ(&site, tables, &mut crew);
        crew.await_progress();
        let levels = run_faults(&mut site, &crew, tables);
        let is_overfull = |table: &Table| table.end() > kept_rows();
        wait_until("more rows than are kept", || tables.iter().all(is_overfull));
        crew.stop_publishers();
        crew.report();
        levels.report();
        tables.iter().for_each(Table::await_readers);
        fleeting.check();
        levels
    });
    tables.iter().for_each(|table| table.check(&site));
    if length().is_some() {
        assert_eq!(levels.still_growing(), [""; 0], "these have not levelled off");
    }
}
