//! `backup`, and serving what it made.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use tabletide_client::{
    Client, Code, Credentials, Definition, Options, Retention, Start, SubscribeOptions, Writer,
    WriterOptions,
};
use tabletide_log::Disk;
use tabletide_server::{Config, Server};
use tabletide_testing::{Fault, Keep, PATIENCE, Proxy, SimulatedDisk, wait_until};

use crate::folders::*;
use crate::shell::*;

fn segments(shell: &Shell, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(shell.path(folder)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".seg")).collect()
}

/// With more in a table `big` than a connection holds, so that a backup that waits is not over.
fn large() -> (Shell, Client) {
    let shell = Shell::serving(&["--segment-bytes", "4MiB"]);
    let client = Client::connect(shell.server.address()).unwrap();
    client.create_table("big", Definition::parse("bytes binary").unwrap()).unwrap();
    client.create_table("slow", Definition::parse("n int64").unwrap()).unwrap();
    for nth in 0..48 {
        client.publish_row("big", &[vec![nth; 1 << 20][..].into()]).unwrap();
        client.publish_row("slow", &[i64::from(nth).into()]).unwrap();
    }
    (shell, client)
}

#[test]
fn a_backup_is_private_and_has_all_that_a_restart_would() {
    let mut shell = Shell::filled();
    shell.feed("publish w --writer feed --project other", TRADES).ok();
    shell.run("sql 'create view v as select sum(qty) as qty from t'").ok();
    shell.run("subscribe-table t --into mine --offset earliest").ok();
    wait_until("the copy", || shell.rows("mine").ends_with("B,4"));
    assert_eq!(shell.rows("t --action a --limit 3"), "A,0 B,1 A,2");
    shell.run("trim t --before 2").ok();
    shell.run("backup copy/").says("backed up to copy/: 4 tables and 13 rows");
    shell.feed("publish t", "sym,qty\nLATE,100\n").ok();

    let mode = |name: &str| shell.path("copy").join(name).metadata().unwrap().permissions().mode();
    assert!(files(&shell.path("copy")).keys().all(|name| mode(name) & 0o077 == 0));
    assert_eq!(mode("") & 0o077, 0);

    restart_on(&mut shell, "copy");
    shell.feed("publish t", "sym,qty\nD,5\n").ok();
    for unread in ["C,3 B,4 D,5", ""] {
        assert_eq!(shell.rows("t --with-offsets"), "2,A,2 3,C,3 4,B,4 5,D,5");
        assert_eq!(shell.rows("t --action a"), unread);
        assert_eq!(shell.run("sql 'select * from v'").quiet(), "qty\n15\n");
        wait_until("the copy to go on", || shell.rows("mine") == "A,0 B,1 A,2 C,3 B,4 D,5");
        shell.feed("publish w --writer feed --project other", TRADES).says("has stored 5 rows");
        shell.server.restart();
    }
}

#[test]
fn clients_from_before_a_restore_are_told_that_offsets_have_changed() {
    let mut shell = Shell::filled();
    let proxy = Proxy::to(shell.server.address());
    let client = Client::connect(&proxy.address()).unwrap();
    let open = |name| client.writer_with("t", WriterOptions::named(name)).unwrap();
    let write = |writer: &Writer| {
        writer.write_row_at(&["LOST".into(), 5.into()], b"at").and_then(|()| writer.flush())
    };
    let earlier = open("earlier");
    shell.run("backup copy").ok();
    let writers = [earlier, open("later")];
    writers.iter().for_each(|writer| _ = write(writer).unwrap());
    let mut subscription = client.subscribe("t", SubscribeOptions::from(Start::At(6))).unwrap();
    assert_eq!(subscription.poll(PATIENCE).unwrap().unwrap().offsets.get(0), 6);

    restart_on(&mut shell, "copy");
    shell.feed("publish t", "sym,qty\nNEW,5\nNEW,6\nNEW,7\n").ok();
    proxy.point(Some(shell.server.address()));
    assert_eq!(subscription.poll(PATIENCE).err().unwrap().code(), Code::TableChanged);
    // Or their positions would pass over the rows that the restore has taken.
    assert!(writers.iter().all(|writer| write(writer).is_err_and(|e| e.code() == Code::Fenced)));
    assert_eq!(open("earlier").position(), None);

    let identity = |shell: &Shell| {
        Client::connect(shell.server.address()).unwrap().table("t").unwrap().identity
    };
    let restored = identity(&shell);
    shell.server.restart();
    assert_eq!(identity(&shell), restored);
}

#[test]
fn publishes_trims_and_compaction_go_on_while_a_backup_is_stalled() {
    let (mut shell, client) = large();
    let (before, mut stalled) = (segments(&shell, "data"), false);
    let meanwhile = |done, total| {
        if !std::mem::replace(&mut stalled, true) {
            assert!(done < total / 8);
            client.trim("big", 48, false).unwrap();
            (0..5).for_each(|_| drop(client.publish_row("big", &[vec![0; 1 << 20][..].into()])));
            client
                .publish_row("slow", &[99.into()])
                .and_then(|_| client.drop_table("big"))
                .unwrap();
            let have_gone = || segments(&shell, "data").iter().all(|name| !before.contains(name));
            wait_until("every segment to be freed", have_gone);
        }
    };
    client.backup(&shell.path("copy"), meanwhile).unwrap();
    assert!(shell.run("check copy").quiet().starts_with("sound: 2 tables and 96 rows"));
    restart_on(&mut shell, "copy");
    assert_eq!(shell.run("sql 'select sum(n) as n from slow'").quiet(), "n\n1128\n");
    let sizes = "sql 'select count(distinct bytes) as n from big'";
    assert_eq!(shell.run(sizes).quiet(), "n\n48\n");
}

#[test]
fn each_backup_of_a_busy_server_is_of_one_moment() {
    let mut shell = Shell::serving(&["--segment-bytes", "4KiB"]);
    let client = Client::connect(shell.server.address()).unwrap();
    let columns = Definition::parse("n int64").unwrap();
    let few = Retention { rows: Some(20), ..Retention::default() };
    client.create_table("first", columns.clone().retention(few)).unwrap();
    client.create_table("second", columns).unwrap();
    client.sql("create view v as select count(*) as rows, max(n) as top from first").unwrap();
    let (done, acknowledged, mut taken) = (AtomicBool::new(false), AtomicU64::new(0), Vec::new());
    thread::scope(|scope| {
        let feed = scope.spawn(|| {
            for n in (0..20_000_i64).take_while(|_| !done.load(Ordering::SeqCst)) {
                for table in ["first", "second"] {
                    client.publish_row(table, &[n.into()]).unwrap();
                }
                acknowledged.fetch_add(1, Ordering::SeqCst);
            }
        });
        for nth in 0..8 {
            let grown = || acknowledged.load(Ordering::SeqCst) > 100 * nth || feed.is_finished();
            wait_until("more rows", grown);
            // Each of these saves the views' checkpoint, and so frees the rows before it.
            client.sql(&format!("create view w{nth} as select count(*) from second")).unwrap();
            let at_least = acknowledged.load(Ordering::SeqCst);
            taken.push((at_least, client.backup(&shell.path(&format!("copy{nth}")), |_, _| ())));
        }
        done.store(true, Ordering::SeqCst);
    });
    for (nth, (at_least, made)) in taken.into_iter().enumerate() {
        made.unwrap();
        shell.run(&format!("check copy{nth}")).quiet();
        restart_on(&mut shell, &format!("copy{nth}"));
        let restored = Client::connect(shell.server.address()).unwrap();
        let [first, second] = ["first", "second"].map(|t| restored.table(t).unwrap().offsets.end);
        assert!(second >= at_least && (second..=second + 1).contains(&first), "{first} {second}");
        let view = shell.run("sql 'select * from v'").quiet();
        assert_eq!(view, format!("rows,top\n{first},{}\n", first - 1));
    }
}

#[test]
fn an_interrupted_backup_does_not_pass_for_a_whole_one() {
    let (mut shell, client) = large();
    let (unfinished, left) = (shell.path("copy.unfinished"), shell.path("left"));
    let folder = shell.path("copy");
    let cut_short = |done, total| {
        if done > total / 8 && !left.exists() {
            assert!(!folder.exists());
            copy(&unfinished, &left);
            shell.server.kill();
        }
    };
    assert_eq!(client.backup(&folder, cut_short).unwrap_err().code(), Code::Unavailable);
    assert!(!folder.exists() && !unfinished.exists());

    // What a client that was killed would have left.
    assert_eq!(shell.run("check left").status.code(), Some(1));
    shell.run("serve --data left --listen 127.0.0.1:0").fails(1, "missing");
    fs::rename(left, unfinished).unwrap();
    shell.server.restart();
    shell.run("backup copy").fails(1, "was killed");
}

#[test]
fn it_writes_only_a_new_or_empty_folder() {
    let shell = Shell::filled();
    shell.write("file", "mine");
    for taken in ["data", "file", "."] {
        shell.run(&format!("backup {taken}")).fails(1, "name a new folder");
    }
    shell.run("backup no/parent").fails(1, "cannot write");
    fs::create_dir(shell.path("empty")).unwrap();
    shell.run("backup empty").says("1 table and 5 rows");

    let server = Server::open(Config::default()).unwrap();
    let refused = server.client(Default::default()).unwrap().backup(&shell.path("b"), |_, _| ());
    assert!(refused.unwrap_err().message().contains("no data folder"));
}

#[test]
fn it_takes_an_admin_of_every_project_and_keeps_the_users() {
    let mut shell = Shell::filled();
    shell.feed("user add root --admin --data data", "a long password\n").ok();
    shell.feed("user add some --allow 'all default:/...' --data data", "a long password\n").ok();
    shell.server.restart();
    let log_in = |shell: &Shell, name| {
        let credentials = Some(Credentials::new(name, "a long password".to_owned()));
        Client::connect_with(shell.server.address(), Options { credentials, ..Options::default() })
    };
    let backup = |name| log_in(&shell, name).unwrap().backup(&shell.path("copy"), |_, _| ());
    assert_eq!(backup("some").unwrap_err().code(), Code::Denied);
    shell.run("backup copy").fails(1, "no backup was made");
    assert!(!shell.path("copy").exists());
    backup("root").unwrap();

    restart_on(&mut shell, "copy");
    assert!(!shell.run("tables").status.success());
    assert_eq!(log_in(&shell, "some").unwrap().table("t").unwrap().offsets, 0..5);
}

#[test]
fn a_crash_at_any_point_of_the_first_start_loses_no_view_or_position() {
    let shell = Shell::filled();
    shell.run("sql 'create view v as select sum(qty) as qty from t'").ok();
    shell.rows("t --action a --limit 3");
    shell.run("trim t --before 2").ok();
    shell.run("backup copy").ok();
    let before = Client::connect(shell.server.address()).unwrap().table("t").unwrap().identity;
    let start = |disk: &SimulatedDisk| {
        let mut config = Config { threads: 1, ..Config::default() };
        config.engine.disk = Some(Arc::new(disk.clone()));
        Server::open(config)
    };
    for operation in 0.. {
        let disk = SimulatedDisk::new(operation);
        for (name, bytes) in files(&shell.path("copy")) {
            let file = disk.create(&name).unwrap();
            file.write(0, &bytes).and_then(|()| file.sync()).and_then(|()| disk.sync()).unwrap();
        }
        disk.fail_after(operation, Fault::Crash);
        drop(start(&disk));
        let escaped = disk.call_off();
        disk.cut_power(Keep::Random);

        let server = start(&disk).unwrap();
        let client = server.client(Options::default()).unwrap();
        assert_ne!(client.table("t").unwrap().identity, before);
        assert_eq!(client.table("v").unwrap().failure, None, "operation {operation}");
        let resumed = client.subscribe("t", SubscribeOptions::default().action("a")).unwrap();
        assert_eq!(resumed.start_offset(), 3);
        if escaped {
            break;
        }
    }
}
