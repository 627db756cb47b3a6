//! Data folders that earlier versions wrote with `scripts/make-stored-folder`, which every later
//! version must read.

use std::fs;
use std::path::{Path, PathBuf};

use tabletide_client::{Client, Options, Start, SubscribeOptions};
use tabletide_testing::{PATIENCE, Proxy, ServerProcess, wait_until};

use crate::folders::{copy, files, restart_on};
use crate::shell::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

/// A server on a copy of each.
fn each_version(test: impl Fn(&Shell)) {
    let entries = fs::read_dir(STORED).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<PathBuf> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        println!("{}", folder.display());
        let mut shell = Shell::new();
        ["stored", "node"].iter().for_each(|name| copy(&folder, &shell.path(name)));
        assert!(shell.run("check stored").quiet().starts_with("sound"));
        restart_on(&mut shell, "stored");
        test(&shell);
    }
}

#[test]
fn every_type_has_its_values() {
    let read = |name| fs::read_to_string(Path::new(STORED).join(name)).unwrap();
    each_version(|shell| {
        let rows = shell.run("subscribe types --no-follow --format jsonl").quiet();
        assert_eq!(rows, read("types.jsonl"));
        let same = format!("create types '{}' --exist-ok", read("types.columns").trim());
        shell.run(&same).ok();
    });
}

#[test]
fn tables_have_their_rows_and_offsets() {
    each_version(|shell| {
        let early = (660..1200).map(|id| format!("{id},{id},S{},{}, ", id % 3, id * 10));
        let late = "1200,1200,S0,12000,EAST 1201,1201,S1,12010,WEST";
        assert_eq!(shell.rows("trades --with-offsets"), early.collect::<String>() + late);
        shell.run("subscribe trades --offset 659").fails(1, "[offset_trimmed]");
        assert_eq!(shell.rows("trades --offset 1195 --filter S1 --columns id"), "1195 1198 1201");
        let narrow =
            shell.run("sql 'select count(*), sum(b), sum(c - 0.25) = sum(b) from wide'").quiet();
        assert!(narrow.ends_with("\n5000,12502500,true\n"), "{narrow}");
        assert_eq!(shell.rows("wide --offset 4999"), "5000000000000,1,5000.25");
        assert_eq!(shell.rows("/other/table --project other"), "7");
        assert_eq!(shell.rows("scratch"), "");
    });
}

#[test]
fn a_saved_position_a_writer_and_a_key_carry_on() {
    each_version(|shell| {
        assert_eq!(shell.rows("trades --action audit --columns id"), "1197 1198 1199 1200 1201");
        let source = (0..1203).map(|id| format!("{id},S{},{}\n", id % 3, id * 10));
        shell.write("trades.csv", "id,sym,qty\n".to_owned() + &source.collect::<String>());
        let ended = shell.run("publish trades trades.csv --writer feed");
        assert!(ended.said.contains("has stored 1200 rows"), "{}", ended.said);
        ended.says("dropped 2 as duplicates");
        assert_eq!(shell.rows("trades --action audit --with-offsets"), "1202,1202,S2,12020,");
    });
}

#[test]
fn views_remember_trimmed_rows_and_go_on() {
    each_version(|shell| {
        shell.feed("publish trades", "id,sym,qty\n1202,S2,12020\n").ok();
        let totals = shell.run("sql 'select * from totals order by sym'").quiet();
        assert_eq!(totals, "sym,n,qty\nS0,401,2406000\nS1,401,2410010\nS2,401,2414020\n");
        assert_eq!(shell.rows("large --columns id"), "1198 1199 1200 1201 1202");
    });
}

#[test]
fn a_node_takes_up_its_raft_group() {
    each_version(|shell| {
        let doors = [Proxy::nowhere(), Proxy::nowhere()];
        let peers = format!("1={},2={}", doors[0].address(), doors[1].address());
        let node =
            ServerProcess::start(PROGRAM, &shell.path("node"), &["--node", "1", "--peers", &peers]);
        let options = Options { failover: false, ..Options::default() };
        let client = Client::connect_with(node.address(), options).unwrap();
        // A copy whose vote could not be read would have been set aside by then.
        wait_until("both groups to run", || client.status().unwrap().raft.len() == 2);
        let rows = client.subscribe("replicated", SubscribeOptions::from(Start::Earliest));
        let rows = rows.unwrap().poll(PATIENCE).unwrap().unwrap();
        assert_eq!(rows.offsets.get(0), 0);
        assert!(files(&shell.path("node")).keys().all(|name| !name.ends_with(".damaged")));

        let ids: Vec<_> = (0..1200).map(|id| id.to_string()).collect();
        assert_eq!(shell.rows("replicated --columns id"), ids.join(" "));
    });
}
