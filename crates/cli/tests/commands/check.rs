//! `check`.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use tabletide_client::{Client, Offset, Start, Stop, SubscribeOptions};
use tabletide_log::Folder;
use tabletide_server::{Checked, Config, Server};

use crate::folders::*;
use crate::shell::*;

const ROWS: u64 = 30;

fn text(row: u64) -> String {
    format!("row {row:02} {}", "x".repeat(300))
}

/// A stopped server's folder: a table in publishes of one row, over three segments, and a view.
fn stored() -> (Shell, Vec<String>) {
    let mut shell = Shell::serving(&["--segment-bytes", "4KiB"]);
    shell.run("create t 'text string'").ok();
    shell.run("sql 'create view v as select count(*) as n from t'").ok();
    let client = Client::connect(shell.server.address()).unwrap();
    (0..ROWS).for_each(|row| _ = client.publish_row("t", &[(&*text(row)).into()]).unwrap());
    client.sql("select * from v").unwrap().for_each(drop);
    stop(&mut shell);
    let names = files(&shell.path("data")).into_keys();
    let segments: Vec<_> = names.filter(|name| name.ends_with(".seg")).collect();
    assert!(
        segments.len() >= 3
            && find(&shell.path("data"), &text(ROWS - 1)).0 == segments[segments.len() - 1]
    );
    (shell, segments)
}

/// What `check` prints of a folder that it finds damaged, and leaves as it is.
#[track_caller]
fn report(shell: &Shell, wanted: &[&str]) {
    let before = files(&shell.path("data"));
    let ended = shell.run("check data");
    let printed = String::from_utf8(ended.out).unwrap();
    assert_eq!(ended.status.code(), Some(1), "{printed}");
    wanted.iter().for_each(|words| assert!(printed.contains(words), "no {words}: {printed}"));
    assert!(files(&shell.path("data")) == before);
}

#[test]
fn a_sound_folder_passes_even_with_a_torn_write_and_is_not_changed() {
    let (shell, segments) = stored();
    assert!(shell.run("check data").quiet().starts_with("sound: 2 tables and 30 rows, in "));
    let newest = shell.path("data").join(segments.last().unwrap());
    damage(&newest, |bytes| bytes.extend(b"half a record"));
    let before = files(&shell.path("data"));
    let printed = shell.run("check data").quiet();
    assert!(printed.contains("never acknowledged") && printed.contains("sound: "), "{printed}");
    assert!(files(&shell.path("data")) == before);
}

#[test]
fn it_refuses_what_is_not_a_stopped_servers_folder() {
    let shell = Shell::new();
    shell.run("check data").fails(1, "a server is using it");
    shell.run("check absent").fails(1, "no such folder");
    fs::create_dir(shell.path("empty")).unwrap();
    shell.run("check empty").fails(1, "no Tabletide data");
    assert!(!shell.path("absent").exists() && files(&shell.path("empty")).is_empty());
}

#[test]
fn damaged_rows_are_named_and_the_advice_works() {
    let (mut shell, _) = stored();
    let (segment, at) = find(&shell.path("data"), &text(4));
    let file = shell.path("data").join(&segment);
    let sound = fs::read(&file).unwrap();
    damage(&file, |bytes| bytes[at] ^= 1);
    report(&shell, &[&segment, "table /t in project default: offsets 4 to 4", "trim TABLE"]);
    restart_on(&mut shell, "data");
    assert_eq!(shell.rows("t --offset 5 --limit 1"), text(5));
    shell.run("backup copy").fails(1, "offsets 4 to 4");
    stop(&mut shell);

    fs::remove_file(&file).unwrap();
    report(&shell, &["offsets 0 to ", "copy it here"]);
    fs::write(&file, sound).unwrap();
    shell.run("check data").quiet();
}

#[test]
fn it_says_when_a_start_would_fail_and_what_would_help() {
    let (mut shell, segments) = stored();
    let newest = shell.path("data").join(segments.last().unwrap());
    let cut = find(&shell.path("data"), &text(ROWS - 1)).1;
    damage(&newest, |bytes| bytes.truncate(cut));
    report(&shell, &["a start would fail", "Restore a backup", "start once with `tabletide serve"]);
    fs::remove_file(&newest).unwrap();
    report(&shell, &["are missing", "start once with `tabletide serve"]);
    shell.server =
        tabletide_testing::ServerProcess::start(PROGRAM, &shell.path("data"), &["--accept-loss"]);
    assert_eq!(shell.rows("t --limit 1"), text(0));
    stop(&mut shell);
    assert!(!String::from_utf8(shell.run("check data").out).unwrap().contains("would fail"));
}

#[test]
fn damage_that_costs_nothing_is_reported_as_such() {
    let (shell, segments) = stored();
    damage(&shell.path("data/checkpoint"), |bytes| bytes[30] ^= 1);
    damage(&shell.path("data").join(&segments[0]), |bytes| *bytes.last_mut().unwrap() ^= 1);
    report(&shell, &["checkpoint: it fails", &segments[0], "No data is lost"]);
}

#[test]
fn a_views_file_that_is_damaged_missing_or_from_a_later_time_is_reported() {
    let (mut shell, _) = stored();
    copy(&shell.path("data"), &shell.path("later"));
    restart_on(&mut shell, "later");
    shell.feed("publish t", "text\nmore\n").ok();
    assert_eq!(shell.run("sql 'select * from v'").quiet(), "n\n31\n");
    stop(&mut shell);
    let views = shell.path("data/views");
    fs::copy(shell.path("later/views"), &views).unwrap();
    report(&shell, &["views: it has taken in rows", "Delete the file `views`"]);
    damage(&views, |bytes| bytes[30] ^= 1);
    report(&shell, &["views: it fails its checksum", "Delete the file `views`"]);
    fs::remove_file(&views).unwrap();
    report(&shell, &["views: it is missing"]);
    restart_on(&mut shell, "data");
    assert_eq!(shell.run("sql 'select * from v'").quiet(), "n\n30\n");
    stop(&mut shell);
    shell.run("check data").quiet();
}

/// The offsets that a real server fails to give, unless it refuses to start.
fn lost_to_a_server(folder: &std::path::Path) -> Option<Vec<Offset>> {
    let server = Server::open(Config { threads: 1, ..Config::at(folder).unwrap() }).ok()?;
    let client = server.client(Default::default()).unwrap();
    let (mut lost, mut next) = (Vec::new(), 0);
    loop {
        let options = SubscribeOptions::from(Start::At(next)).stop(Stop::AtEnd);
        match client.subscribe("t", options).unwrap().find_map(Result::err) {
            Some(error) => lost.extend(error.offsets().inspect(|lost| next = lost.end).unwrap()),
            None => return Some(lost),
        }
    }
}

#[test]
fn any_flipped_bit_is_found_and_costs_what_the_report_says() {
    let (mut shell, segments) = stored();
    // A start cuts off the zeros that were written ahead.
    restart_on(&mut shell, "data");
    shell.run("sql 'drop view v'").ok();
    stop(&mut shell);
    restart_on(&mut shell, "data");
    stop(&mut shell);
    let (data, mut outcomes) = (shell.path("data"), [0; 3]);
    let disk = Arc::new(Folder::lock(&data).unwrap());
    for name in segments.iter().map(|name| &**name).chain(["checkpoint", "views"]) {
        let size = fs::metadata(data.join(name)).unwrap().len() as usize;
        for (nth, at) in (0..size).step_by(13).enumerate() {
            let flip = || damage(&data.join(name), |bytes| bytes[at] ^= 1 << (at % 8));
            flip();
            let found = Checked::all(disk.clone(), &mut |_| ()).unwrap().remove(0);
            assert!(found.verified.flaws[0].path.ends_with(name), "byte {at} of {name}");
            if nth % 9 == 0 && at >= 4096 {
                let copied = shell.path(&format!("{name}-{at}"));
                copy(&data, &copied);
                let lost = found.lost.iter().flat_map(|lost| Range::clone(&lost.offsets));
                let foretold = found.refusal.is_none().then(|| lost.collect::<Vec<_>>());
                assert_eq!(foretold, lost_to_a_server(&copied), "byte {at} of {name}");
                outcomes[foretold.map_or(0, |lost| 1 + lost.len().min(1))] += 1;
            }
            flip();
        }
    }
    assert!(outcomes[1] > 0 && outcomes[2] > 0, "{outcomes:?}");
}
