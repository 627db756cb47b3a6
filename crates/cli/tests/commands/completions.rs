//! `completions`, and the example unit for systemd.

use std::process::Command;

use crate::shell::*;

#[test]
fn bash_completes_commands_options_and_values() {
    let shell = Shell::new();
    shell.write("completions", shell.run("completions bash").quiet());
    for (typed, wanted) in [
        ("back", "backup"),
        ("subscribe t --no-f", "--no-follow"),
        ("subscribe t --format parq", "parquet"),
        ("subscribe-table t --int", "--into"),
    ] {
        let script = format!(
            "source completions; COMP_WORDS=(tabletide {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _tabletide tabletide ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo -n ${{COMPREPLY[*]}}"
        );
        let bash = Command::new("bash").args(["-c", &script]).current_dir(shell.path("")).output();
        assert_eq!(String::from_utf8(bash.unwrap().stdout).unwrap(), wanted);
    }
    for other in ["zsh", "fish"] {
        assert!(shell.run(&format!("completions {other}")).quiet().contains("no-follow"));
    }
    shell.run("completions csh").fails(2, "bash");
}

#[test]
fn the_units_command_serves_and_stops_cleanly() {
    let unit = include_str!("../../../../packaging/tabletide.service");
    let command = unit.split_once("ExecStart=/usr/local/bin/tabletide ").unwrap().1;
    let command = command.lines().next().unwrap().replace("/var/lib/tabletide", "state");
    let shell = Shell::new();
    let running = shell.start(&format!("{command} --listen 127.0.0.1:0"));
    tabletide_testing::wait_until("its folder", || shell.path("state/checkpoint").exists());
    assert!(running.interrupt().ok().text().starts_with("listening on "));
}
