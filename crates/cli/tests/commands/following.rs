//! `subscribe-table` and `unsubscribe-table`.

use std::ops::Range;
use std::process::Command;
use std::sync::Arc;
use std::{fs, thread};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use tabletide_client::{Client, Definition, Start, Stop, SubscribeOptions};
use tabletide_testing::{Proxy, wait_until};

use crate::shell::Shell;

fn client(of: &Shell) -> Client {
    Client::connect(of.server.address()).unwrap()
}

fn numbers(ids: Range<i64>) -> RecordBatch {
    let column = |values: Int64Array| Arc::new(values) as ArrayRef;
    let odd = column(ids.clone().map(|id| id % 2).collect());
    RecordBatch::try_from_iter([("id", column(ids.collect())), ("odd", odd)]).unwrap()
}

/// A server with so many rows in `t`, and one that knows it as `east`.
fn pair(rows: i64) -> (Shell, Shell) {
    let east = Shell::new();
    let definition = Definition::parse("id int64, odd int64").unwrap().filter_column("odd");
    client(&east).create_table("t", definition).unwrap();
    client(&east).publish("t", &numbers(0..rows)).unwrap();
    let west = Shell::serving(&["--remote", &format!("east={}", east.server.address())]);
    (east, west)
}

fn ids(at: &Shell, table: &str) -> Vec<i64> {
    let all = SubscribeOptions::from(Start::Earliest).stop(Stop::AtEnd);
    let deliveries = client(at).subscribe(table, all).unwrap().map(Result::unwrap);
    deliveries
        .flat_map(|d| d.data.column(0).as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

fn reach(follower: &Shell, offset: u64) {
    wait_until("it has caught up", || follower.status()["upstreams"][0]["offset"] == offset);
}

fn trouble(follower: &Shell, words: &str) {
    wait_until(words, || follower.status()["upstreams"][0]["trouble"].to_string().contains(words));
}

#[test]
fn each_row_arrives_once_whichever_server_is_killed() {
    let ((mut east, mut west), mut random) = (pair(10), fastrand::Rng::with_seed(3));
    let proxy = Proxy::to(east.server.address());
    west.run(&format!("subscribe-table t --from {} --action a --offset 0", proxy.address())).ok();
    let (source, mut count) = (Client::connect(&proxy.address()).unwrap(), 10);
    for _ in 0..8 {
        let (victim, ids) = (random.bool(), count..count + 4000);
        thread::scope(|scope| {
            let ids = ids.clone().step_by(20);
            scope.spawn(|| {
                ids.for_each(|id| _ = source.publish("t", &numbers(id..id + 20)).unwrap())
            });
            let (watcher, moment) = (client(&west), count as u64 + random.u64(..3000));
            wait_until("rows are flowing", || watcher.table("t").unwrap().offsets.end > moment);
            let server = if victim { &mut east.server } else { &mut west.server };
            server.restart();
            proxy.point(Some(east.server.address()));
        });
        count = ids.end;
    }
    reach(&west, count as u64);
    assert_eq!(ids(&west, "t"), Vec::from_iter(0..count));
    wait_until("the upstream knows", || east.status()["subscriptions"][0]["offset"] == count);
}

#[test]
fn a_filter_and_a_kept_position_carry_over() {
    let (east, west) = pair(4);
    let from = format!("t --from {} --action a", east.server.address());
    let follow =
        |rest: &str| west.run(&format!("subscribe-table {from} --into odd --filter 1 {rest}"));
    assert_eq!(follow("--offset 2").ok().text(), format!("{}:node1/t/a\n", east.server.address()));
    follow("").fails(1, "already");
    client(&east).publish("t", &numbers(4..5)).unwrap();
    reach(&west, 5);
    west.run(&format!("unsubscribe-table {from} --keep-offset")).ok();
    client(&east).publish("t", &numbers(5..8)).unwrap();
    assert_eq!(
        (ids(&west, "odd"), &west.status()["upstreams"][0]["active"]),
        (vec![3], &false.into())
    );
    follow("--offset 0").ok();
    reach(&west, 8);
    west.run(&format!("unsubscribe-table {from}")).ok();
    assert_eq!(east.status()["subscriptions"].to_string(), "[]");
    follow("--offset 6").ok();
    reach(&west, 8);
    assert_eq!(ids(&west, "odd"), [3, 5, 7, 7]);
}

#[test]
fn it_says_what_becomes_of_the_upstream() {
    let (east, mut west) = pair(2);
    west.run("subscribe-table t --from east --offset 0").ok();
    reach(&west, 2);
    west.server.kill();
    client(&east).publish("t", &numbers(2..6)).unwrap();
    east.run("trim t --before 4").ok();
    west.server.restart();
    reach(&west, 6);
    trouble(&west, "2 to 3");
    east.run("alter t --add 'note string'").ok();
    east.feed("publish t", "id,odd,note\n6,0,new\n").ok();
    reach(&west, 7);
    assert_eq!(west.rows("t --offset 4"), "6,0,new");
    east.run("drop t").ok();
    east.feed("publish t", "id,odd\n9,1\n").ok();
    trouble(&west, "made again");
    assert_eq!(ids(&west, "t"), [0, 1, 4, 5, 6]);
}

#[test]
fn what_cannot_work_is_refused() {
    let (east, west) = pair(1);
    east.run("create b 'id int64' --storage blink").ok();
    west.run("create other 'name string'").ok();
    east.run("subscribe-table t").fails(1, "cannot follow itself");
    west.run("subscribe-table t --from north").fails(1, "--remote");
    west.run("subscribe-table missing --from east").fails(1, "/missing");
    west.run("subscribe-table b --from east").fails(1, "no offsets");
    west.run("subscribe-table t --from east --into other").fails(1, "/other");
    west.run("unsubscribe-table t --from east").fails(1, "no table follows");
    assert_eq!(
        (west.status()["upstreams"].to_string(), client(&west).tables().unwrap().len()),
        ("[]".into(), 1)
    );
}

#[test]
fn a_position_that_was_left_on_the_upstream_moves_no_start() {
    let (east, west) = pair(3);
    east.run("subscribe t --action a --offset 0 --no-follow").ok();
    west.run("subscribe-table t --from east --action a --offset 1").ok();
    reach(&west, 3);
    assert_eq!(ids(&west, "t"), [1, 2]);
    west.run("drop t").ok();
    wait_until("it has let go", || east.status()["subscriptions"][0].is_null());
}

#[test]
fn it_stops_for_good_if_the_upstream_has_gone_back() {
    let (mut east, mut west) = pair(3);
    let (proxy, [data, copy]) =
        (Proxy::to(east.server.address()), ["data", "copy"].map(|name| east.path(name)));
    east.server.kill();
    assert!(Command::new("cp").arg("-r").args([&data, &copy]).status().unwrap().success());
    east.server.restart();
    proxy.point(Some(east.server.address()));
    client(&east).publish("t", &numbers(3..6)).unwrap();
    west.run(&format!("subscribe-table t --from {} --offset 0", proxy.address())).ok();
    reach(&west, 6);
    east.server.kill();
    fs::remove_dir_all(&data).and_then(|()| fs::rename(&copy, &data)).unwrap();
    east.server.restart();
    proxy.point(Some(east.server.address()));
    trouble(&west, "has lost rows");
    client(&east).publish("t", &numbers(100..110)).unwrap();
    west.server.restart();
    trouble(&west, "has lost rows");
    assert_eq!(ids(&west, "t"), Vec::from_iter(0..6));
}
