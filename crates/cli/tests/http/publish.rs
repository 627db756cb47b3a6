//! `POST /api/tables/NAME`.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use arrow_array::{NullArray, RecordBatch};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use rustix::process::Signal;
use serde_json::json;
use tabletide_testing::wait_until;

use crate::curl::{begin, curl, head};
use crate::rig::numbered;
use crate::shell::{Shell, TRADES};

const TYPES: &str = include_str!("../stored/types.columns");
const VALUES: &str = include_str!("../stored/types.jsonl");

fn arrow(batch: &RecordBatch, as_file: bool) -> Vec<u8> {
    let (mut bytes, schema) = (Vec::new(), batch.schema());
    if as_file {
        let mut writer = FileWriter::try_new(&mut bytes, &schema).unwrap();
        writer.write(batch).and_then(|()| writer.finish()).unwrap();
    } else {
        let mut writer = StreamWriter::try_new(&mut bytes, &schema).unwrap();
        writer.write(batch).and_then(|()| writer.finish()).unwrap();
    }
    bytes
}

#[test]
fn a_body_makes_the_table_that_the_command_makes_of_the_same_file() {
    let shell = Shell::new();
    let file = "Report of the day\n\nday;sym;price\n31.01.2024;A;1,5\n01.02.2024;B;2,25\n";
    shell.feed("publish theirs --filter-column sym --retain-bytes 5MB", file).ok();
    let answer = shell.post("/api/tables/md/ours?filter_column=sym&retain-bytes=5MB", file).json();
    assert_eq!((&answer["table"], &answer["created"]), (&json!("/md/ours"), &json!(true)));
    assert!(answer["notes"][0].as_str().unwrap().contains("title"), "{answer}");
    let [mut ours, theirs] = [0, 1].map(|nth| shell.status()["tables"][nth].clone());
    (ours["table"], ours["bytes"]) = (theirs["table"].clone(), theirs["bytes"].clone());
    assert_eq!(ours, theirs);
    assert_eq!(shell.rows("md/ours"), "2024-01-31,A,1.5 2024-02-01,B,2.25");
    shell.post("/api/tables/md/ours?filter_column=day", file).refused(409, "other settings");
}

#[test]
fn every_type_keeps_its_values_in_every_format() {
    let shell = Shell::new();
    shell.run(&format!("create source '{TYPES}'")).ok();
    shell.feed("publish source", VALUES).ok();
    for format in ["csv", "jsonl", "arrow"] {
        shell.run(&format!("create {format} '{TYPES}'")).ok();
        let file = shell.run(&format!("subscribe source --no-follow --format {format}")).ok().out;
        shell.post(&format!("/api/tables/{format}"), file).json();
        let copy = shell.run(&format!("subscribe {format} --no-follow --format jsonl")).ok().text();
        assert_eq!(copy, VALUES, "{format}");
    }
}

#[test]
fn the_answer_gives_offsets_and_duplicates_and_the_rows_outlive_a_kill() {
    let mut shell = Shell::new();
    shell.post("/api/tables/t?dedupe_on=sym", "sym,qty\nA,0\n").json();
    let answer = shell.post("/api/tables/t", TRADES).json();
    let wanted = json!({
        "table": "/t", "created": false, "rows": 2, "offsets": [1, 3], "duplicates": 3, "notes": []
    });
    assert_eq!(answer, wanted);
    shell.server.restart();
    assert_eq!(shell.rows("t"), "A,0 B,1 C,3");
}

#[test]
fn a_refused_body_leaves_nothing() {
    let shell = Shell::filled();
    let late_fault = format!("sym,qty\n{}A,many\n", "A,1\n".repeat(600_000));
    let refusal = shell.post("/api/tables/t", late_fault).refused(400, "line 600002");
    assert_eq!((&refusal["code"], &refusal["outcome"]), (&json!("value"), &json!("not_written")));
    let parquet = shell.run("subscribe t --no-follow --format parquet").ok().out;
    for (path, body, words) in [
        ("t", &b"sym,qty,venue\nA,1,X\n"[..], "venue"),
        ("t", b"", "no body"),
        ("t", &parquet, "tabletide publish"),
        ("new", b"sym,qtyA,1B,2", "--data-binary"),
        ("new?filter_colum=sym", TRADES.as_bytes(), "filter_column"),
        ("new?writer=feed", TRADES.as_bytes(), "is not a parameter"),
        ("new?filter_column=none", TRADES.as_bytes(), "none"),
        ("new?storage=tape", TRADES.as_bytes(), "durable, memory or blink"),
        ("new?project=a%20b", TRADES.as_bytes(), "project"),
        ("md/*", TRADES.as_bytes(), "pattern"),
    ] {
        shell.post(&format!("/api/tables/{path}"), body).refused(400, words);
    }
    curl(&shell.url("/api/tables/new"), None, &["-F", "file=a,b"]).refused(400, "--data-binary");
    curl(&shell.url("/api/tables/new"), Some(b"a\n1\n"), &["-X", "PUT"]).refused(405, "POST");
    let tables = shell.status()["tables"].clone();
    assert_eq!((tables.as_array().unwrap().len(), &tables[0]["rows"]), (1, &json!(5)));
}

#[test]
fn a_body_of_many_parts_is_one_publish() {
    let shell = Shell::new();
    let file = format!("sym,qty\n{}", "A,1\nB,2\n".repeat(400_000));
    shell.post("/api/tables/t?storage=blink", file).json();
    // A blink table has only its last publish.
    assert_eq!(shell.get("/api/tables/t").json()["rows"], 800_000);
}

#[test]
fn a_body_that_is_cut_short_or_too_large_is_refused() {
    let shell = Shell::filled();
    let start = |length: u64| {
        let start =
            format!("POST /api/tables/t HTTP/1.1\nHost: localhost\nContent-Length: {length}");
        begin(shell.server.address(), &(start + "\n\nsym,qty\nA,9\n"))
    };
    assert!(head(&mut start((1 << 30) + 1)).starts_with("HTTP/1.1 413"));
    let mut cut = start(100);
    cut.shutdown(Shutdown::Write).unwrap();
    let mut answer = String::new();
    cut.read_to_string(&mut answer).unwrap();
    assert!(!answer.starts_with("HTTP/1.1 200"), "{answer}");
    assert_eq!(shell.get("/api/tables/t").json()["rows"], 5);
}

#[test]
fn arrow_that_is_damaged_or_stands_for_too_much_is_refused() {
    let shell = Shell::new();
    let nulls =
        RecordBatch::try_from_iter([("n", Arc::new(NullArray::new(1 << 30)) as _)]).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for as_file in [false, true] {
        shell.post("/api/tables/huge", arrow(&nulls, as_file)).refused(413, "rows");
        let whole = arrow(&numbered(0..4), as_file);
        assert_eq!(shell.post("/api/tables/t", &whole).json()["rows"], 4);
        shell.post("/api/tables/t", &whole[..whole.len() - 20]).refused(400, "");
        for _ in 0..40 {
            let mut damaged = whole.clone();
            damaged[random.usize(8..whole.len())] = random.u8(..);
            let status = shell.post("/api/tables/t", damaged).status;
            assert!([200, 400, 413].contains(&status), "{status}");
        }
    }
}

#[test]
fn a_stop_waits_for_a_publish_and_not_for_an_idle_connection() {
    let mut shell = Shell::filled();
    let mut idle = begin(shell.server.address(), "GET /healthz HTTP/1.1\nHost: localhost\n\n");
    head(&mut idle);
    let start = "POST /api/tables/t HTTP/1.1\nHost: localhost\nContent-Length: 12\n\
                 Expect: 100-continue\n\n";
    let mut busy = begin(shell.server.address(), start);
    assert!(head(&mut busy).starts_with("HTTP/1.1 100"));
    shell.server.signal(Signal::TERM);
    wait_until("the idle connection to close", || idle.read(&mut [0; 8]).unwrap() == 0);
    busy.write_all(b"sym,qty\nZ,9\n").unwrap();
    assert!(head(&mut busy).starts_with("HTTP/1.1 200"));
    assert!(shell.server.wait().success());
    shell.server.restart();
    assert_eq!(shell.rows("t --filter Z"), "Z,9");
}
