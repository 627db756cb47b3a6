//! What only the command reads: the shell's lines, and the configuration.

use crate::fuzzer::{Case, Target};
use crate::shell::{Ended, Shell};

/// With these, a line could reach another address or file, or take its time.
const UNSAFE: [&str; 7] = ["server", "-table", "cluster", "archive", "source", "wait", "-o"];

fn succeeded(ended: Ended) -> bool {
    let is_clean = matches!(ended.status.code(), Some(0 | 1)) && !ended.said.contains("panicked");
    assert!(is_clean, "{}: {}", ended.status, ended.said);
    eprintln!("{}", ended.said);
    ended.status.success()
}

/// Each case has many lines, since a process takes longer than they do.
pub(crate) fn shell_lines() -> Target {
    let lines = [
        "\u{feff}# why\n-- żółw\n\n",
        "create md/a \"sym symbol, price decimal(5,2)\" --exist-ok --retain-for 2h --retain-rows 9\n",
        "publish md/a \\\n  '{\"sym\": \"A\", \"price\": 10.5}'\n",
        "subscribe -load_balancing_off md/... 'a b'\n",
        "setopt enable_control_msgs _all, !unsubscribe\nsetopt name \"desk 7\"\nsetopt\n",
        "send md/news '{\"n\": [1, 2]}' --balance weighted\ncontrol md/* \"subscribe alerts\"\n",
        "trim t --before 1\nhelp publish\ntables\n",
        "replay t --since 2020-01-01T00:00:00Z\n",
    ];
    let shell = Shell::filled();
    Target::new([Case::new("", lines)], move |case| {
        let script = String::from_utf8_lossy(&case.parts.concat()).into_owned();
        let bare =
            script.to_lowercase().replace(['"', '\'', '\\', '\n'], "").replace("exist-ok", "");
        !UNSAFE.iter().any(|word| bare.contains(word)) && succeeded(shell.feed("shell", &script))
    })
}

/// `user list` reads all of it, and then neither listens nor dials.
pub(crate) fn configurations() -> Target {
    let sample = "data = \"data\"\nlisten = \"127.0.0.1:0\"\nthreads = 2\nno_tls = false\n\
        query_memory = \"8GiB\"\nquery_timeout = \"1m30s\"\nlog_format = \"json\" # żółw\nnode = 1\n\
        peers = \"1=127.0.0.1:1,2=[::1]:2\"\nallow_push = [\"::1\", \"localhost:3\"]\n\n[peer]\n\
        user = \"node\"\npassword = \"12\"\ntls = \"auto\"\n\n[remote.east]\naddress = \"127.0.0.1:4\"\n";
    let shell = Shell::new();
    shell.write("users.toml", "");
    Target::new([Case::new("", [sample])], move |case| {
        shell.write("config.toml", &case.parts[0]);
        succeeded(shell.run("user list --config config.toml --users users.toml"))
    })
}
