//! The commands that change a subscription, as the shell and CONTROL messages give them.

use std::str::FromStr;

use tabletide_model::{Error, Result, Subject, ensure, error};

use super::Patterns;
use super::patterns::parse;

const OFF: &str = "-load_balancing_off";
/// In a list of enabled commands, it stands for all that are not named with `!`.
const ALL: &str = "_all";

/// `subscribe [-load_balancing_off] SUBJECT…` or `unsubscribe SUBJECT…`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Adds patterns. With none, it lists them.
    Subscribe {
        /// The patterns.
        subjects: Vec<Subject>,
        /// Whether they are in the pool.
        load_balancing: bool,
    },
    /// Removes patterns.
    Unsubscribe(Vec<Subject>),
}

impl Command {
    /// The names of the commands.
    pub const NAMES: [&str; 2] = ["subscribe", "unsubscribe"];

    /// Cuts a line into words. Quotes keep spaces in a word, and `#` begins a comment.
    pub fn words(line: &str) -> Result<Vec<String>> {
        shlex::split(line).ok_or_else(|| error!(Invalid, "a quote is not closed in {line:?}"))
    }

    /// Checks a list for [`Client::enable_commands`](crate::Client::enable_commands), in lower case.
    pub fn check_enabled(list: &[String]) -> Result<()> {
        for entry in list {
            let name = entry.strip_prefix('!').unwrap_or(entry);
            let known = name == ALL || Command::NAMES.contains(&name);
            ensure!(
                known,
                Invalid,
                "{entry:?} is no command; use subscribe, unsubscribe or {ALL}, or !NAME to leave one out"
            );
        }
        Ok(())
    }

    fn name(&self) -> &'static str {
        Self::NAMES[usize::from(matches!(self, Self::Unsubscribe(_)))]
    }

    /// Runs it on a subscription, and returns the lines that it prints.
    pub fn run(&self, patterns: &Patterns) -> Result<Vec<String>> {
        let (Self::Subscribe { subjects, .. } | Self::Unsubscribe(subjects)) = self;
        let names: Vec<_> = subjects.iter().map(Subject::as_str).collect();
        let verb = match *self {
            Self::Subscribe { .. } if subjects.is_empty() => {
                return Ok(patterns
                    .list()
                    .iter()
                    .map(|(pattern, _)| pattern.to_string())
                    .collect());
            }
            Self::Subscribe { load_balancing, .. } => {
                patterns.add(&names, load_balancing).map(|()| "Start")
            }
            Self::Unsubscribe(_) => patterns.remove(&names).map(|()| "Stop"),
        }?;
        Ok(names.iter().map(|name| format!("{verb} subscribing to subject {name}.")).collect())
    }
}

impl FromStr for Command {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let mut words = Self::words(line)?;
        let name =
            if words.is_empty() { String::new() } else { words.remove(0).to_ascii_lowercase() };
        ensure!(
            Self::NAMES.contains(&name.as_str()),
            Invalid,
            "{name:?} is not subscribe or unsubscribe"
        );
        let is_subscribe = name == Self::NAMES[0];
        let off = is_subscribe && words.first().is_some_and(|word| word.eq_ignore_ascii_case(OFF));
        let names = &words[usize::from(off)..];
        if let Some(option) = names.iter().find(|name| name.starts_with('-')) {
            return Err(error!(
                Invalid,
                "{name} has no option {option} here; for a subject of that name, write /{option}"
            ));
        }
        ensure!(!names.is_empty() || (is_subscribe && !off), Invalid, "{name} needs a subject");
        let subjects = parse(names)?;
        Ok(if is_subscribe {
            Self::Subscribe { subjects, load_balancing: !off }
        } else {
            Self::Unsubscribe(subjects)
        })
    }
}

/// Runs the command of a CONTROL message, if it is in the list.
pub(super) fn obey(line: &str, enabled: &[String], patterns: &Patterns) -> Result<Vec<String>> {
    let command: Command = line.parse()?;
    let names = |entry: &str| entry == ALL || entry == command.name();
    let denied = enabled.iter().any(|entry| entry.strip_prefix('!').is_some_and(names));
    let allowed = !denied && enabled.iter().any(|entry| names(entry));
    ensure!(allowed, Denied, "{} is not in enable_control_msgs", command.name());
    command.run(patterns)
}
