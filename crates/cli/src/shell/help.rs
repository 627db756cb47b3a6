//! The shell's commands, and `help`.

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use super::session::Role;
use crate::Request;

/// A command that the shell shares with the command line.
#[derive(Parser)]
#[command(multicall = true, disable_help_subcommand = true)]
pub(super) struct Shared {
    #[command(subcommand)]
    pub(super) request: Request,
}

const CLIENT: [[&str; 3]; 2] = [
    [
        "subscribe",
        "[-load_balancing_off] SUBJECT…",
        "Show the rows and messages of subjects and patterns. Alone, list them",
    ],
    ["unsubscribe", "SUBJECT…", "Stop showing them"],
];
const SERVER: [[&str; 3]; 2] = [
    [
        "subscribe",
        "PROJECT SUBJECT",
        "Have the server ask its links for all that meets a pattern. Alone, list those",
    ],
    ["unsubscribe", "PROJECT SUBJECT", "End one of the server's subscriptions"],
];
const OWN: [[&str; 3]; 6] = [
    ["select", "…", "Run SQL: a query, CREATE VIEW or DROP VIEW"],
    ["setopt", "[NAME [VALUE]]", "List, show or set server, project, name and enable_control_msgs"],
    ["source", "FILE", "Run the commands in a file, up to the first that fails"],
    ["wait", "[TIME]", "Only show what arrives, for a time such as 5s or until Ctrl-C"],
    ["help", "[COMMAND]", "List the commands, or explain one"],
    ["quit", "", "Leave, as Ctrl-D does"],
];

fn own(role: Role) -> impl Iterator<Item = [&'static str; 3]> {
    (if matches!(role, Role::Client) { CLIENT } else { SERVER }).into_iter().chain(OWN)
}

/// Each command's name, and what it does.
pub(super) fn commands(role: Role) -> Vec<(String, String)> {
    let own = own(role).map(|[name, _, about]| (name.into(), about.into()));
    let about = |c: &clap::Command| c.get_about().map(ToString::to_string).unwrap_or_default();
    own.chain(Shared::command().get_subcommands().map(|c| (c.get_name().into(), about(c))))
        .collect()
}

pub(super) fn usage(role: Role, name: &str) -> Option<String> {
    own(role)
        .find(|own| own[0] == name)
        .map(|[name, words, _]| format!("{name} {words}").trim().into())
}

pub(super) fn unknown(name: &str) -> String {
    format!("there is no command {name}; `help` lists them")
}

pub(super) fn help(role: Role, name: Option<&str>) -> Result<String> {
    let all = commands(role);
    let Some(name) = name else {
        return Ok(all.iter().map(|(name, about)| format!("{name:20}{about}\n")).collect());
    };
    let (_, about) = all.iter().find(|known| known.0 == name).with_context(|| unknown(name))?;
    Ok(match usage(role, name) {
        Some(usage) => format!("{about}\n\nUsage: {usage}"),
        None => Shared::try_parse_from([name, "--help"])
            .err()
            .map(|e| e.to_string())
            .unwrap_or_default(),
    })
}
