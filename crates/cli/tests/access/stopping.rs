//! What SIGTERM waits for.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tabletide_client::{Client, Definition, Options, Storage, Subscription};
use tabletide_testing::wait_until;

use crate::rig::*;
use crate::shell::Shell;

const ROWS: usize = 32;

/// A subscriber that has read nothing of a memory table which is larger than sockets hold.
fn behind(arguments: &[&str]) -> (Shell, Subscription) {
    let shell = Shell::serving(arguments);
    let client = Client::connect(shell.server.address()).unwrap();
    let definition = Definition::parse("text string").unwrap().storage(Storage::Memory);
    client.create_table("t", definition).unwrap();
    let subscription = client.subscribe("t", earliest().reconnect(false)).unwrap();
    let row = "x".repeat(1 << 20);
    (0..ROWS).for_each(|_| _ = client.publish_row("t", &[row.as_str().into()]).unwrap());
    shell.server.signal(Signal::TERM);
    let at_once = || Options { connect_timeout: Duration::ZERO, ..Options::default() };
    wait_until("the port to close", || {
        Client::connect_with(shell.server.address(), at_once()).is_err()
    });
    (shell, subscription)
}

#[test]
fn a_subscriber_that_is_behind_gets_the_rest() {
    let (mut shell, mut subscription) = behind(&["--drain-timeout", "1h"]);
    gather(&mut subscription, ROWS, |delivery| vec![(); delivery.data.num_rows()]);
    assert!(shell.server.wait().success());
}

#[test]
fn one_that_does_not_read_is_waited_for_only_so_long() {
    let (mut shell, _subscription) = behind(&["--drain-timeout", "300ms"]);
    assert!(shell.server.wait().success());
}

#[test]
fn a_second_signal_ends_the_wait() {
    let (mut shell, _subscription) = behind(&["--drain-timeout", "1h"]);
    shell.server.signal(Signal::TERM);
    assert!(!shell.server.wait().success());
}

#[test]
fn every_stored_row_has_been_acknowledged() {
    let mut shell = Shell::serving(&["--drain-timeout", "1h"]);
    let options = Options { publish_timeout: Duration::from_secs(3), ..Options::default() };
    let client = Client::connect_with(shell.server.address(), options).unwrap();
    client.create_table("t", numbers()).unwrap();
    let (writer, rows) = (client.writer("t").unwrap(), numbered(0..1000));
    std::thread::scope(|scope| {
        scope.spawn(|| while writer.write(&rows).is_ok() {});
        wait_until("some rows", || writer.written().rows > 0);
        let began = Instant::now();
        shell.server.signal(Signal::TERM);
        assert!(shell.server.wait().success() && began.elapsed() < Duration::from_secs(30));
    });
    shell.server.restart();
    let stored = Client::connect(shell.server.address()).unwrap().table("t").unwrap().offsets;
    assert_eq!(Some(stored), writer.written().offsets);
}
