//! `serve`, `demo`, and the help.

use rustix::process::Signal;

use crate::shell::*;

#[test]
fn serve_refuses_what_it_cannot_have_to_itself() {
    let shell = Shell::new();
    let serve = |arguments: &str| shell.run(&format!("serve --data {arguments}"));
    serve("new --listen 0.0.0.0:0").fails(1, "not a loopback address");
    serve("new --listen 8848").fails(2, "HOST:PORT");
    serve(&format!("new --listen {}", shell.server.address())).fails(1, "cannot listen");
    assert!(!shell.path("new").exists());
    serve("data --listen 127.0.0.1:0").fails(1, "[folder_in_use]");
    serve("new --listen 127.0.0.1:0 --alias a:b").fails(1, "alias");
}

#[test]
fn serve_stops_cleanly_on_a_signal_and_keeps_its_tables() {
    let mut shell =
        Shell::serving(&["--threads", "2", "--segment-bytes", "4KiB", "--alias", "east"]);
    shell.feed("publish t", TRADES).ok();
    for signal in [Signal::INT, Signal::TERM] {
        shell.server.signal(signal);
        assert!(shell.server.wait().success());
        shell.server.restart();
        assert_eq!(shell.run("subscribe t --no-follow").quiet(), TRADES);
    }
}

#[test]
fn a_socket_file_serves_as_the_port_does_and_is_taken_over_after_a_crash() {
    let shell = Shell::new();
    let serve = |data: &str| format!("serve --data {data} --listen 127.0.0.1:0 --socket");
    shell.run("tables --server unix:own.sock").fails(1, "is it running?");
    for _ in 0..2 {
        let serving = shell.start(&format!("{} own.sock", serve("own")));
        serving.hear("address=");
        shell.feed("publish t --writer w --server unix:own.sock", TRADES).ok();
        assert_eq!(shell.run("subscribe t --no-follow --server unix:own.sock").quiet(), TRADES);
        shell.run(&format!("{} own.sock", serve("other"))).fails(1, "cannot listen");
    }
    std::fs::write(shell.path("notes"), "kept").unwrap();
    shell.run(&format!("{} notes", serve("other"))).fails(1, "cannot listen");
    assert_eq!(std::fs::read(shell.path("notes")).unwrap(), b"kept");
}

#[test]
fn the_demo_shows_rows_and_leaves_nothing_behind() {
    let shell = Shell::new();
    let shown = shell.run("demo --listen 127.0.0.1:0 --for 1s").ok().text();
    assert!(shown.contains("vwap") && shown.contains("TIDE") && !shown.contains("WAVE"), "{shown}");
    assert_eq!(shell.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn the_commands_that_the_demo_suggests_work() {
    let shell = Shell::new();
    let demo = shell.start("demo --listen 127.0.0.1:0");
    let address = demo.hear("listening on ").split(',').next().unwrap().to_owned();
    demo.hear("Ctrl-C");
    let status = demo.hear(&format!("{PROGRAM} "));
    assert_eq!(status, format!("--server {address} status"));
    assert!(shell.run(&status).quiet().contains("/trades"));
    let action = demo.hear("subscribe trades --action");
    let action = action.split('#').next().unwrap();
    let carry_on = format!("--server {address} subscribe trades --with-offsets --action {action}");
    for first in ["\n0,", "\n5,"] {
        assert!(shell.run(&carry_on).quiet().contains(first));
    }
    let query = format!("--server {address} sql '{}", demo.hear(" sql '"));
    assert!(shell.run(&query).quiet().starts_with("bar,sym,open,high,low,close,vwap\n2"));
    for hint in ["subscribe bars --", "subscribe trades --group"] {
        let rest = demo.hear(hint);
        let line =
            format!("--server {address} {hint}{} --limit 1", rest.split('#').next().unwrap());
        assert!(shell.run(&line).ok().text().lines().count() > 1, "{line}");
    }
    demo.interrupt().ok();
}

#[test]
fn help_goes_to_standard_output_and_a_mistake_to_standard_error() {
    let shell = Shell::new();
    assert!(shell.run("--version").quiet().starts_with("tabletide "));
    let help = shell.run("--help").quiet();
    let listed = help.split_once("Commands:\n").unwrap().1.lines();
    let commands = listed.map(|line| line.split_whitespace().next().unwrap());
    for command in commands.take_while(|&command| command != "help") {
        let help = shell.run(&format!("{command} --help")).quiet();
        assert!(help.contains(&format!("Usage: tabletide {command}")), "{help}");
    }
    shell.run("subscibe t").fails(2, "subscribe");
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_takes_no_huge_pages() {
    let shell = Shell::new();
    let status = std::fs::read_to_string(format!("/proc/{}/status", shell.server.id())).unwrap();
    assert!(status.contains("THP_enabled:\t0"), "{status}");
}
