//! `backup` and `check` on the nodes of a cluster.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use rustix::process::Signal;
use tabletide_client::{Client, Definition, Options, Retention};
use tabletide_model::Role;
use tabletide_testing::{Proxy, ServerProcess, wait_for, wait_until};

use crate::folders::*;
use crate::shell::*;

/// Three nodes, whose folders are `0` to `2` in the shell's.
struct Cluster {
    doors: [Proxy; 3],
    nodes: [Option<ServerProcess>; 3],
    shell: Shell,
}

impl Cluster {
    /// With a table `t` in group 2, on which all have a vote.
    fn new(definition: Definition) -> Self {
        let doors = [(); 3].map(|()| Proxy::nowhere());
        let mut cluster = Self { doors, nodes: Default::default(), shell: Shell::new() };
        (0..3).for_each(|nth| cluster.start(nth));
        let (client, definition) = (cluster.client(0), definition.raft_group(2));
        wait_until("the table", || client.ensure_table("t", definition.clone()).is_ok());
        cluster.await_votes();
        cluster
    }

    fn start(&mut self, nth: usize) {
        let peers = self.doors.iter().zip(1..).map(|(door, n)| format!("{n}={}", door.address()));
        let (node, peers) = ((nth + 1).to_string(), peers.collect::<Vec<_>>().join(","));
        let arguments = ["--node", &node, "--peers", &peers, "--segment-bytes", "4KiB"];
        let process = ServerProcess::start(PROGRAM, &self.shell.path(&nth.to_string()), &arguments);
        self.doors[nth].point(Some(self.nodes[nth].insert(process).address()));
    }

    fn stop(&mut self, nth: usize) {
        let mut node = self.nodes[nth].take().unwrap();
        node.signal(Signal::TERM);
        assert!(node.wait().success());
        self.doors[nth].point(None);
    }

    fn client(&self, nth: usize) -> Client {
        Client::connect(&self.doors[nth].address()).unwrap()
    }

    fn only(&self, nth: usize) -> Client {
        let options = Options { failover: false, ..Options::default() };
        Client::connect_with(&self.doors[nth].address(), options).unwrap()
    }

    fn await_votes(&self) {
        let votes = |nth| {
            let groups = self.only(nth).status().unwrap().raft.into_iter();
            groups.filter(|group| matches!(group.role, Role::Leader | Role::Follower)).count()
        };
        wait_until("every copy to have a vote", || (0..3).all(|nth| votes(nth) == 2));
    }
}

#[test]
fn any_nodes_backup_has_every_acknowledged_row_and_is_read_only() {
    let few = Retention { rows: Some(20), ..Retention::default() };
    let mut cluster = Cluster::new(Definition::parse("n int64").unwrap().retention(few));
    let client = cluster.client(0);
    client.sql("create view v as select count(*) as rows, max(n) as top from t").unwrap();
    let (done, acknowledged, mut taken) = (AtomicBool::new(false), AtomicU64::new(0), Vec::new());
    thread::scope(|scope| {
        let feed = scope.spawn(|| {
            for n in (0..20_000_i64).take_while(|_| !done.load(Ordering::SeqCst)) {
                client.publish_row("t", &[n.into()]).unwrap();
                acknowledged.fetch_add(1, Ordering::SeqCst);
            }
        });
        for nth in 0..6 {
            let grown = || acknowledged.load(Ordering::SeqCst) > 40 * nth || feed.is_finished();
            wait_until("more rows", grown);
            let (node, folder) = (cluster.only(nth as usize % 3), format!("copy{nth}"));
            let at_least = acknowledged.load(Ordering::SeqCst);
            taken.push((at_least, node.backup(&cluster.shell.path(&folder), |_, _| ()), folder));
        }
        done.store(true, Ordering::SeqCst);
    });

    cluster.stop(0);
    cluster.stop(1);
    // It may be the last leader, and so up to date, until it notices that it is alone.
    let refusal = wait_for("a refusal", || {
        let _ = fs::remove_dir_all(cluster.shell.path("alone"));
        cluster.only(2).backup(&cluster.shell.path("alone"), |_, _| ()).err()
    });
    assert!(refusal.message().contains("back up another node"), "{refusal}");

    let shell = &mut cluster.shell;
    for (at_least, made, folder) in taken {
        made.unwrap();
        assert!(shell.run(&format!("check {folder}")).quiet().starts_with("sound: 2 tables"));
        let names = files(&shell.path(&folder));
        assert!(names.keys().all(|name| name != "node" && !name.ends_with("vote")));
        restart_on(shell, &folder);
        let rows = Client::connect(shell.server.address()).unwrap().table("t").unwrap().offsets.end;
        assert!(rows >= at_least, "{rows} of {at_least}");
        let view = shell.run("sql 'select * from v'").quiet();
        assert_eq!(view, format!("rows,top\n{rows},{}\n", rows - 1));
    }
    let options =
        Options { publish_timeout: std::time::Duration::from_secs(2), ..Options::default() };
    let restored = Client::connect_with(shell.server.address(), options).unwrap();
    assert!(restored.publish_row("t", &[0.into()]).is_err());
    shell.run("backup again").says("2 tables");
}

#[test]
fn check_finds_damage_to_a_group_and_its_advice_repairs_it() {
    let mut cluster = Cluster::new(Definition::parse("text string").unwrap());
    let (client, text) = (cluster.client(0), |row| format!("row {row:02} {}", "x".repeat(300)));
    (0..30).for_each(|row| _ = client.publish_row("t", &[(&*text(row)).into()]).unwrap());
    let folder = cluster.shell.path("2");
    let has_all = |cluster: &Cluster| {
        let rows = cluster.only(2).sql("select distinct text from t");
        rows.and_then(|rows| rows.map(|rows| Ok(rows?.num_rows())).sum()) == Ok(30)
    };
    for is_noticed in [true, false] {
        wait_until("its copy", || has_all(&cluster));
        cluster.await_votes();
        cluster.stop(2);
        assert!(cluster.shell.run("check 2").quiet().starts_with("sound: 1 table and 30 rows"));

        let of_group = || files(&folder).into_keys().filter(|name| name.starts_with("group2-"));
        let wanted = if is_noticed {
            let newest = of_group().rfind(|name| name.ends_with(".seg")).unwrap();
            damage(&folder.join(newest), |bytes| bytes.truncate(4100));
            ["Raft group 2 cannot be opened", "running, start this one"]
        } else {
            let (name, at) = find(&folder, &text(1));
            damage(&folder.join(name), |bytes| bytes[at] ^= 1);
            ["offsets 1 to 1 cannot be read", "delete the files group2-* and start"]
        };
        let ended = cluster.shell.run("check 2");
        let printed = String::from_utf8(ended.out).unwrap();
        assert!(wanted.iter().all(|words| printed.contains(words)), "{printed}");
        assert_eq!(ended.status.code(), Some(1));
        of_group()
            .filter(|_| !is_noticed)
            .for_each(|name| fs::remove_file(folder.join(name)).unwrap());
        cluster.start(2);
    }
    wait_until("its copy", || has_all(&cluster));
    cluster.stop(2);
    cluster.shell.run("check 2").quiet();
}
