//! `tabletide user`, `--user`, and the configuration and logs of `serve`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;
use tabletide_client::{Client, Credentials, Options};

use crate::rig::numbers;
use crate::shell::{PROGRAM, Shell};
use crate::site::*;

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_new_user_never_gets_the_password_of_whoever_adds_them() {
    let folder = tempfile::tempdir().unwrap();
    let mut add = Command::new(PROGRAM);
    add.args(["user", "add", "bob", "--data"]).arg(folder.path()).env("TABLETIDE_PASSWORD", "mine");
    let said = String::from_utf8(add.output().unwrap().stderr).unwrap();
    assert!(said.contains("give the password as a line"), "{said}");
}

#[test]
fn the_user_command_keeps_a_private_file_without_passwords() {
    let shell = Shell::new();
    let user = |line: &str| shell.feed(&format!("user --data own {line}"), "hunter2 \n");
    user("list").fails(1, "users.toml");
    user("add ann --allow 'subscribe,publish /md/...' --deny 'all lab:/md/x'").says("added ann");
    user("add ann").fails(1, "already");
    user("add a:b").fails(1, "not a valid user name");
    user("allow ann 'read /x'").fails(2, "not a right");
    user("deny ann 'subscribe lab:x'").fails(2, "PROJECT:/PATTERN");
    user("allow bob admin").fails(1, "no user bob");
    user("allow ann create").says("changed");
    user("revoke ann 'publish,subscribe /MD/...'").says("changed");
    user("revoke ann admin").fails(1, "no rule");
    let text = || fs::read_to_string(shell.path("own/users.toml")).unwrap();
    let before = text();
    user("password ann").says("changed");
    assert!(text() != before && text().contains("$argon2id$") && !text().contains("hunter2"));
    assert_eq!(user("list").quiet(), "ann\n  allow create /...\n  deny all lab:/md/x\n");

    let serving = shell.start("serve --data own --listen 127.0.0.1:0");
    let address = serving.hear("address=").split(' ').next().unwrap().to_owned();
    let credentials = Some(Credentials::new("ann", "hunter2 "));
    let ann =
        Client::connect_with(&address, Options { credentials, ..Options::default() }).unwrap();
    ann.create_table("t", numbers()).unwrap();
    shell.run(&format!("tables --server {address}")).fails(1, "[unauthenticated]");
    shell.run(&format!("tables --server {address} --user ann")).fails(1, "TABLETIDE_PASSWORD");
    user("remove ann").says("changed");
    serving.hear("the users file has changed");
    serving.interrupt().ok();
    assert_eq!(mode(&shell.path("own")), 0o700);
    for file in fs::read_dir(shell.path("own")).unwrap() {
        assert_eq!(mode(&file.unwrap().path()), 0o600);
    }
}

#[test]
fn a_fault_in_a_file_names_its_line_and_no_secret() {
    let shell = Shell::new();
    for (text, words) in [
        ("alias = 'a'\nlisen = 'x'", "line 2: unknown field `lisen`"),
        ("\n\nthreads = 'many'", "line 3: invalid type"),
        ("\nlisten = '8848'", "line 2: \"8848\" is not an address"),
        ("\nquery_memory = 'lots'", "line 2: \"lots\" is not a size"),
        ("\nlog_format = 'xml'", "line 2: unknown variant `xml`"),
        ("link = [\n  '127.0.0.1:1',\n  'x',\n]", "line 3: \"x\" is not an address"),
        ("[peer]\nuser = 'a'\npassword = 31415926", "line 3: expected a string"),
        ("[peer]\npassword = '31415926", "line 2"),
        ("[peer]\npassword = x31415926", "line 2"),
        ("[peer]\npassword = '31415926'", "both a user and a password"),
        ("[remote.east]\nuser = 'a'", "[remote.east] needs an address"),
        ("users = 'missing.toml'", "missing.toml"),
        ("users = 'plain.toml'", "plain.toml, line 2: this is not an argon2 hash"),
        ("tls_cert = 'cert.pem'", "both --tls-cert and --tls-key"),
        ("tls_only = true", "needs TLS"),
    ] {
        shell.write("plain.toml", "[ann]\nhash = '31415926'");
        shell.write("bad.toml", text);
        let ended = shell.run("serve --config bad.toml --data new --listen 127.0.0.1:0");
        assert!(!ended.said.contains("31415926"), "{}", ended.said);
        ended.fails(1, words);
    }
    assert!(!shell.path("new").exists());
}

#[test]
fn flags_win_over_the_file_whose_paths_start_from_its_folder() {
    let shell = Shell::new();
    fs::create_dir(shell.path("etc")).unwrap();
    let [ca, _] = certify(&shell.path("etc"), "127.0.0.1");
    shell.write("etc/people.toml", UsersText::of(&[("ann", "admin")]).text());
    let settings = "data = 'kept'\nlisten = '127.0.0.1:0'\nalias = 'file'\nusers = 'people.toml'\n\
                    tls_cert = 'cert.pem'\ntls_key = 'key.pem'\ntls_only = true\nlog_format = 'json'";
    shell.write("etc/own.toml", settings);
    let serving = shell.start("serve --config etc/own.toml --alias flag");
    let address = serving.hear("\"address\":\"").split('"').next().unwrap().to_owned();
    let run = |password: &str, arguments: &[&str]| {
        let mut command = Command::new(PROGRAM);
        command.args(["--server", &address]).args(arguments).env("TABLETIDE_TLS_CA", &ca);
        let ended =
            command.env("TABLETIDE_USER", "ann").env("TABLETIDE_PASSWORD", password).output();
        ended
            .map(|ended| String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap())
            .unwrap()
    };
    run(&password("ann"), &["create", "t", "id int64"]);
    let said = run(&password("ann"), &["subscribe-table", "t", "--from", "flag", "--into", "copy"]);
    assert!(said.contains(":flag/t"), "{said}");
    assert!(run(&password("ann"), &["tables", "--tls", "off"]).contains("takes only TLS"));
    assert!(run("a wrong secret", &["tables"]).contains("[unauthenticated]"));
    assert!(shell.path("etc/kept").is_dir());

    let log = serving.interrupt().said;
    let lines: Vec<Json> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let failure = lines.iter().find(|line| line["message"] == "a login failed").unwrap();
    assert!(
        failure["level"] == "WARN" && failure["user"] == "ann" && failure["from"] == "127.0.0.1"
    );
    assert!(lines.last().unwrap()["message"] == "stopped" && !log.contains("secret"), "{log}");
}

/// The page's table is the only place where most users will look.
#[test]
fn the_manual_has_every_setting_and_an_example_that_works() {
    let (shell, page) = (Shell::new(), include_str!("../../../../docs/configuration.md"));
    let help = shell.run("serve -h").quiet();
    let own = help.split_once("Options:").unwrap().1.split("Connection:").next().unwrap();
    let flags = own.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let keys: Vec<_> = flags.map(|flag| flag.replace('-', "_")).collect();
    assert!(keys.len() > 20, "{help}");
    for key in
        keys.iter().filter(|key| !["config", "accept_loss", "remote"].contains(&key.as_str()))
    {
        assert!(page.contains(&format!("`{key}`")), "{key}");
    }
    certify(&shell.path(""), "127.0.0.1");
    shell.write("users.toml", "");
    shell.write(
        "example.toml",
        page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap(),
    );
    let serving = shell.start("serve --config example.toml --listen 127.0.0.1:0 --data own");
    serving.hear("serving");
    serving.interrupt().ok();
}

#[test]
fn the_page_on_access_works() {
    let page = include_str!("../../../../docs/access.md");
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let (script, shell) = (blocks.collect::<String>(), Shell::new());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}");
    let folder = Path::new(PROGRAM).parent().unwrap().display();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", &script.replace("8849", &port.to_string())]);
    bash.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    let ended = bash.current_dir(shell.path("")).output().unwrap();
    let printed = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert!(ended.status.success() && printed.contains("/md/trades,TIDE,10.5\n"), "{printed}");
    assert!(!printed.contains("/md/orders,") && printed.contains("[denied]"), "{printed}");
}
