//! How long a client bears with a silent node.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use tabletide_testing::History;

use super::rig::{Cluster, Real};

#[test]
fn a_client_that_turns_to_no_other_node_waits_for_its_whole_silence_timeout() {
    let cluster = Cluster::<Real>::of(3);
    cluster.await_whole();
    let (client, node) = (cluster.only(1), &cluster.hosts[&1]);
    let send = || client.send("news", &History::new("news").send(0, 0..1).data, None);
    send().unwrap();
    node.signal(Signal::STOP);
    thread::scope(|scope| {
        let sending = scope.spawn(send);
        // A client that could turn to another node would give up after 3 s.
        thread::sleep(Duration::from_millis(4500));
        node.signal(Signal::CONT);
        assert_eq!(sending.join().unwrap().unwrap(), 0);
    });
}
