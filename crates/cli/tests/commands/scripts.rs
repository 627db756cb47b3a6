//! `shell` on a pipe, and `serve --command`. The Python tests put it on a terminal.

use tabletide_testing::Proxy;

use crate::shell::*;

#[test]
fn subscribe_has_all_its_forms() {
    let script = "subscribe\nSUBSCRIBE b /A/*\nsubscribe -load_balancing_off 'c d' e/...\n\
                  subscribe\nunsubscribe b /a/x\nsubscribe\nquit\nsubscribe never\n";
    let wanted = "Start subscribing to subject /b.\nStart subscribing to subject /A/*.\n\
                  Start subscribing to subject /c d.\nStart subscribing to subject /e/....\n\
                  /A/*\n/b\n/c d\n/e/...\n\
                  Stop subscribing to subject /b.\nStop subscribing to subject /a/x.\n\
                  /A/*\n/c d\n/e/...\n";
    assert_eq!(Shell::new().feed("shell", script).quiet(), wanted);
}

#[test]
fn what_arrives_is_shown_until_ctrl_c() {
    let shell = Shell::filled();
    let mut running = shell.start("shell");
    running.send("subscribe t m\npublish t '{\"sym\": \"D\", \"qty\": 5}'\n");
    running.expect("Start subscribing to subject /t.\nStart subscribing to subject /m.\n");
    running.expect("_subject  sym  qty\n--------  ---  ---\n/t        D      5\n");
    running.send("send m '{\"v\": \"\\u001b[2J\"}'\nwait\n");
    running.expect("\n_subject  v\n--------  ---------\n/m        \\u{1b}[2J\n");
    running.interrupt().says("1 subscriber received it");

    let mut clock = shell.start("shell");
    clock.send("subscribe _time\nwait\n");
    clock.expect("Start subscribing to subject /_time.\n");
    clock.close_pipe().quiet();
}

#[test]
fn a_failed_command_is_named_and_fails_the_pipe() {
    let shell = Shell::filled();
    for (command, words) in [
        ("subscribe a b//c", "empty component"),
        ("subscribe -load_balancing_off", "needs a subject"),
        ("subscribe 'a", "quote"),
        ("subscibe a", "`help` lists"),
        ("serve", "no command serve"),
        ("send m", "standard input is not read"),
        ("publish t -", "standard input is not read"),
        ("sql -", "standard input is not read"),
        ("trim t", "--before <OFFSET>; see `help trim`"),
        ("select nothing from t", "nothing"),
        ("source", "source FILE"),
        ("source missing", "missing"),
        ("setopt colour red", "no option colour"),
        ("setopt project a/b", "project name"),
        ("setopt enable_control_msgs quit", "no command"),
    ] {
        let ended = shell.feed("shell", &format!("\n{command}\nsubscribe\nsetopt project\n"));
        assert!(
            ended.said.contains("error: line 2: ") && ended.said.contains(words),
            "{}",
            ended.said
        );
        assert_eq!((ended.status.code(), &ended.out[..]), (Some(1), &b"project default\n"[..]));
    }
}

#[test]
fn it_connects_on_first_need_with_its_options() {
    let shell = Shell::filled();
    let away = Proxy::to(shell.server.address());
    away.point(None);
    let script = format!(
        "setopt server {}\nsetopt name first\nsubscribe x\nstatus --format json\n\
         select count(*) as n \\\n from t;\nsetopt project other\nsubscribe\ntables\n",
        shell.server.address()
    );
    let ended = shell.feed(&format!("shell --server {}", away.address()), &script);
    assert!(ended.said.contains("nothing now\nthere are no tables"), "{}", ended.said);
    let shown = ended.ok().text();
    assert!(shown.contains("\"name\": \"first\"") && shown.ends_with("n\n-\n5\n"), "{shown}");
}

#[test]
fn control_messages_run_only_the_commands_that_are_enabled() {
    let shell = Shell::new();
    let mut running = shell.start("shell");
    running.send("subscribe inbox\n");
    running.expect("Start subscribing to subject /inbox.\n");
    shell.run("control inbox 'subscribe x'").says("1 subscriber received it");
    running.hear("not in enable_control_msgs");
    running.send("setopt enable_control_msgs !unsubscribe, _all\nsetopt enable_control_msgs\n");
    running.expect("enable_control_msgs !unsubscribe, _all\n");
    shell.run("control inbox 'unsubscribe inbox'").ok();
    shell.run("control inbox 'subscribe y'").ok();
    running.expect("Start subscribing to subject /y.\n");
    running.send("subscribe\n");
    assert_eq!(running.finish().ok().text(), "/inbox\n/y\n");
}

#[test]
fn help_explains_every_command() {
    let shell = Shell::new();
    let listed = shell.feed("shell", "help\n").quiet();
    let names: Vec<_> = listed.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert!(names.contains(&"subscribe") && names.contains(&"send"), "{listed}");
    for name in names {
        let help = shell.feed("shell", &format!("help {name}\n")).quiet();
        assert!(help.contains(&format!("Usage: {name}")), "{help}");
    }
}

#[test]
fn a_command_file_works_as_people_save_it() {
    let text = "\u{feff}# routes\r\n\r\n  subscribe default /md/...  # all of it\r\n\
                create t \"n int64\" --exist-ok\r\n\
                create view if not exists v as \\\r\n  select sum(n) as n from t\r\nsubscribe p x";
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("server.cm");
    for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()] {
        std::fs::write(&file, bytes).unwrap();
        let mut shell = Shell::serving(&["--command", file.to_str().unwrap()]);
        shell.server.restart();
        assert_eq!(shell.status()["tables"][1]["table"], "/v");
        let shown = shell.feed("shell --admin", "subscribe\nunsubscribe p x\nsubscribe\n").quiet();
        let stop = "Stop subscribing to subject /x in project p.";
        assert_eq!(shown, format!("default /md/...\np /x\n{stop}\ndefault /md/...\n"));
    }
}

#[test]
fn a_bad_line_stops_the_server() {
    let shell = Shell::new();
    for (line, words) in [
        (&b"subscribe /md/..."[..], "a project and one subject"),
        (b"subscribe a/b c", "project name"),
        (b"subscribe p caf\xe9", "UTF-8"),
        (b"tables", "prints no results"),
        (b"setopt server 127.0.0.1:1", "not of a server"),
        (b"source bad.cm", "at most 16 deep"),
        (b"subscribe p \\", "backslash"),
    ] {
        shell.write("bad.cm", [b"# caf\xe9\n\n", line].concat());
        let ended = shell.run("serve --data other --listen 127.0.0.1:0 --command bad.cm");
        assert!(ended.said.contains(words), "{}", ended.said);
        ended.fails(1, "bad.cm:3: ");
    }
}
