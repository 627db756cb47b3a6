//! `publish`.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::shell::*;

#[test]
fn a_missing_table_is_made_from_the_file() {
    let shell = Shell::new();
    shell.write("t.csv", TRADES);
    let made = "created table /t: sym symbol, qty int64\npublished 5 rows to t at offsets 0 to 4\n";
    shell.run("publish t t.csv --filter-column sym").says(made);
    shell.feed("publish t -", "qty,sym\n5,D\n").says("published 1 row to t at offsets 5 to 5");
    shell.run("publish t t.csv --filter-column qty").fails(1, "other settings");
    shell.run("publish u t.csv --dedupe-on sym").says("3 rows to u at offsets 0 to 2; dropped 2");
    assert_eq!(shell.rows("t --offset 4"), "B,4 D,5");
}

#[test]
fn options_settle_how_a_file_is_read() {
    let shell = Shell::new();
    let cases: [(&[u8], _, _); 6] = [
        (b"d\n01/02/2024\n", "--date-order dmy", "2024-02-01"),
        (b"a;n\nx;1,234\n", "--decimal-mark comma", "x,1.234"),
        (b"1:2\n", "--separator : --no-header --types 'a int8, b string'", "1,2"),
        (b"a\nb\ncaf\xe9\n", "--skip-lines 1 --encoding windows-1252 --format tsv", "café"),
        (b"t\n86400\n", "--epoch s --types 't date'", "1970-01-02"),
        (
            b"t\n2024-01-01 09:00\n",
            "--zone Asia/Tokyo --types 't timestamp(s, UTC)'",
            "2024-01-01T00:00:00Z",
        ),
    ];
    for (nth, (bytes, options, wanted)) in cases.into_iter().enumerate() {
        shell.write("in", bytes);
        shell.run(&format!("publish t{nth} in {options}")).ok();
        assert_eq!(shell.rows(&format!("t{nth}")), wanted);
    }
}

#[test]
fn a_refused_file_creates_and_publishes_nothing() {
    let shell = Shell::filled();
    shell.write("late.csv", format!("sym,qty\n{}A,many\n", "A,1\n".repeat(300_000)));
    shell.write("dates.csv", "day\n01/02/2024\n");
    shell.write("t.csv", TRADES);
    for (arguments, words) in [
        ("t late.csv", "line 300002"),
        ("t dates.csv", "day"),
        ("u late.csv --types 'qty int8'", "qty"),
        ("u dates.csv", "--date-order"),
        ("u missing.csv", "missing.csv"),
        ("u t.csv --filter-column nope", "nope"),
        ("u t.csv --writer 'a b'", "writer name"),
    ] {
        shell.run(&format!("publish {arguments}")).fails(1, words);
    }
    let tables = shell.status()["tables"].take();
    assert_eq!((tables.as_array().unwrap().len(), tables[0]["rows"].as_u64()), (1, Some(5)));
}

#[test]
fn rows_from_a_live_pipe_arrive_before_it_ends_and_ctrl_c_is_quiet() {
    let shell = Shell::filled();
    let (mut reader, mut feed) = (shell.start("subscribe t --offset 5"), shell.start("publish t"));
    feed.send("sym,qty\nD,5\n");
    reader.expect("sym,qty\nD,5\n");
    feed.send("E,6\n");
    reader.expect("E,6\n");
    let ended = feed.interrupt();
    assert_eq!((ended.status.signal(), &*ended.said), (Some(Signal::INT.as_raw()), ""));
}

#[test]
fn a_named_writer_carries_on_with_its_own_source_only() {
    let mut shell = Shell::new();
    let publish = |shell: &Shell, ids: &[u8]| {
        let rows = ids.iter().map(|id| format!("{id},2024-01-01T00:00:00Z\n"));
        shell.write("in.csv", format!("id,ts\n{}", rows.collect::<String>()));
        shell.run("publish t in.csv --writer w")
    };
    publish(&shell, &[0, 1]).says("published 2 rows");
    shell.run("trim t --before 1").ok();
    shell.server.restart();
    publish(&shell, &[0, 1]).says("published 0 rows");
    publish(&shell, &[0, 1, 2]).says("published 1 row to t at offsets 2 to 2");
    for other in [&[0, 1][..], &[7, 8, 9, 10]] {
        publish(&shell, other).fails(1, "use another name");
    }
    assert_eq!(shell.rows("t --columns id"), "1 2");
}

#[test]
fn what_subscribe_and_replay_write_is_published_back_to_the_same_values() {
    let shell = Shell::new();
    let columns = "'s string, y symbol, f float32, n uint64, d decimal(6,2), b binary, u uuid, \
                   ts timestamp(us, Asia/Tokyo), t time, p duration, l list<int8>, k bool, day date'";
    let rows = r#"{"s":"a,\"b\"\n","y":"NA","f":0.1,"n":18446744073709551615,"d":"-1.50","b":"0x00ff","l":[1,null]}
{"s":"","y":"007","u":"00112233-4455-6677-8899-aabbccddeeff","ts":"2024-01-01T00:00:00.000001Z","l":[]}
{"t":"23:59:59.5","p":"90s","k":true,"day":"1969-12-31"}
"#;
    shell.run(&format!("create t {columns}")).ok();
    shell.feed("publish t", rows).says("3 rows");
    let wanted = shell.rows("t");
    for format in ["csv", "jsonl", "arrow", "parquet"] {
        for (table, command) in [("s", "subscribe --no-follow"), ("r", "replay")] {
            let name = format!("{table}.{format}");
            shell.write(&name, shell.run(&format!("{command} t --format {format}")).ok().out);
            shell.run(&format!("create {name} {columns}")).ok();
            shell.run(&format!("publish {name} {name}")).says("3 rows");
            assert_eq!(shell.rows(&name), wanted, "{name}");
        }
    }
}
