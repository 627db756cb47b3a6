//! `publish-table`, `stop-publish-table` and `receive`.

use tabletide_testing::wait_until;

use crate::shell::*;

fn receive(shell: &Shell, arguments: &str) -> (Running, String) {
    let receiver = shell.start(&format!("receive {arguments}"));
    let address = receiver.hear("listening on ");
    (receiver, address)
}

#[test]
fn a_push_is_started_shown_received_and_stopped() {
    let shell = Shell::filled();
    let (mut receiver, address) = receive(&shell, "127.0.0.1:0 --with-offsets");
    let push = format!("publish-table {address} t --action a --offset 1 --filter B");
    assert_eq!(shell.run(&push).quiet(), "[\"sym\",\"qty\"]\n");
    receiver.expect("_offset,sym,qty\n1,B,1\n4,B,4\n");
    shell.run(&push).fails(1, "[subscription_exists]");
    shell.run(&format!("{push} --allow-exists")).quiet();
    assert!(shell.run("status").quiet().contains(&format!("push to {address}")));
    wait_until("acknowledgement", || shell.status()["subscriptions"][0]["lag"] == 0);
    shell.run(&format!("stop-publish-table {address} t")).fails(1, "has no push");
    shell.run(&format!("stop-publish-table {address} t --action a")).says("stopped");
    receiver.interrupt().says("listening");
}

#[test]
fn a_trimmed_start_needs_reset_offset() {
    let shell = Shell::filled();
    let (mut receiver, address) = receive(&shell, "127.0.0.1:0 --limit 1 --format jsonl");
    shell.run("trim t --before 2").ok();
    shell.run(&format!("publish-table {address} t --offset 0")).fails(1, "[offset_trimmed]");
    shell.run(&format!("publish-table {address} t --offset 0 --reset-offset")).quiet();
    shell.feed("publish t", "sym,qty\nD,5\nE,6\n").ok();
    receiver.expect("{\"sym\":\"D\",\"qty\":5}\n");
    drop(shell);
    receiver.finish().says("listening");
}

#[test]
#[cfg(target_os = "linux")]
fn allow_push_lets_the_server_dial_another_host() {
    let closed = Shell::filled();
    let (mut receiver, address) = receive(&closed, "127.0.0.2:0");
    let push = format!("publish-table {address} t --offset earliest");
    closed.run(&push).fails(1, &format!("--allow-push {address}"));
    let open = Shell::serving(&["--allow-push", &address]);
    open.feed("publish t", TRADES).ok();
    open.run(&push).quiet();
    receiver.expect(TRADES);
}

#[test]
fn receive_refuses_a_format_that_does_not_stream() {
    Shell::new().run("receive 127.0.0.1:0 --format parquet").fails(1, "csv");
}
