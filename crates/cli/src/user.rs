//! `tabletide user`, which edits the users file, and the asking for passwords.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use tabletide_access::{Credentials, Entry, Rule, Secret, UsersFile};
use tabletide_model::{check_name, error};

use crate::say;
use crate::settings::Settings;

const PASSWORD_VARIABLE: &str = "TABLETIDE_PASSWORD";
const RULES: &str = "A RULE is RIGHT[,…] [[PROJECT:]/PATTERN], as in \"publish,subscribe /md/...\". \
                     The rights are publish, subscribe, create, admin and all.";

#[derive(Args)]
#[command(after_help = RULES)]
pub(crate) struct User {
    #[command(subcommand)]
    action: Action,
    /// The server's configuration, which says where its users are
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server's data folder, where users.toml is [default: tabletide-data]
    #[arg(long, global = true, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The users file, if it is elsewhere
    #[arg(long, global = true, value_name = "FILE")]
    users: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user. The password is asked for, or is a line of the input
    #[command(after_help = RULES)]
    Add {
        #[command(flatten)]
        who: Who,
        /// Allow everything
        #[arg(long)]
        admin: bool,
        /// What the user may do; it can be repeated
        #[arg(long, value_name = "RULE")]
        allow: Vec<Rule>,
        /// What the user may not do, whatever is allowed; it can be repeated
        #[arg(long, value_name = "RULE")]
        deny: Vec<Rule>,
    },
    /// Give a user a new password, which ends what they are doing with the old one
    Password(Who),
    /// Add a rule that allows something
    Allow(Ruling),
    /// Add a rule that denies something, whatever is allowed
    Deny(Ruling),
    /// Take away a rule, whether it allows or denies
    Revoke(Ruling),
    /// Remove a user, which ends what they are doing
    Remove(Who),
    /// List the users and their rules
    List,
}

#[derive(Args)]
struct Who {
    /// The user's name
    #[arg(value_name = "NAME")]
    login: String,
}

#[derive(Args)]
#[command(after_help = RULES)]
struct Ruling {
    #[command(flatten)]
    who: Who,
    /// The rule, in quotes if it has a space
    rule: Rule,
}

impl User {
    pub(crate) fn run(self) -> Result<()> {
        let settings = Settings::of_users(self.data, self.users).over(self.config.as_deref())?;
        let file = &settings.users_file();
        match self.action {
            Action::Add { who, admin, mut allow, deny } => {
                allow.extend(admin.then(|| "admin".parse()).transpose()?);
                add(file, &who.login, allow, deny)
            }
            Action::Password(Who { login }) => {
                let new = Entry::new(&new_password(&login)?)?;
                change(file, &login, |entry| {
                    let old = std::mem::replace(entry, new);
                    (entry.allow, entry.deny) = (old.allow, old.deny);
                    Ok(())
                })
            }
            Action::Allow(Ruling { who, rule }) => {
                change(file, &who.login, |entry| put(&mut entry.allow, rule))
            }
            Action::Deny(Ruling { who, rule }) => {
                change(file, &who.login, |entry| put(&mut entry.deny, rule))
            }
            Action::Revoke(Ruling { who, rule }) => change(file, &who.login, |e| revoke(e, &rule)),
            Action::Remove(Who { login }) => edit(file, |all| {
                all.users.remove(&login).map(drop).ok_or_else(|| no_such_user(file, &login))
            }),
            Action::List => list(file),
        }
    }
}

type Edited = tabletide_model::Result<()>;

fn edit(file: &Path, change: impl FnOnce(&mut UsersFile) -> Edited) -> Result<()> {
    ensure!(file.exists(), "there is no users file {}; give --data or --users", file.display());
    UsersFile::edit(file, change)?;
    say!("changed {}", file.display());
    Ok(())
}

fn no_such_user(file: &Path, name: &str) -> tabletide_model::Error {
    error!(Invalid, "{} has no user {name}", file.display())
}

fn change(file: &Path, name: &str, change: impl FnOnce(&mut Entry) -> Edited) -> Result<()> {
    edit(file, |all| change(all.users.get_mut(name).ok_or_else(|| no_such_user(file, name))?))
}

fn put(rules: &mut Vec<Rule>, rule: Rule) -> Edited {
    rules.retain(|other| *other != rule);
    rules.push(rule);
    Ok(())
}

/// Of a rule that is in both lists, the denial goes last.
fn revoke(Entry { allow, deny, .. }: &mut Entry, rule: &Rule) -> Edited {
    tabletide_model::ensure!(
        allow.contains(rule) || deny.contains(rule),
        Invalid,
        "the user has no rule \"{rule}\"; see `tabletide user list`, or deny it"
    );
    let was_allowed = allow.contains(rule);
    (if was_allowed { allow } else { deny }).retain(|other| other != rule);
    Ok(())
}

fn add(file: &Path, name: &str, allow: Vec<Rule>, deny: Vec<Rule>) -> Result<()> {
    check_name("user", name, "-.@")?;
    let (is_first, has_rights) = (!file.exists(), !allow.is_empty());
    let mut entry = Entry::new(&new_password(name)?)?;
    (entry.allow, entry.deny) = (allow, deny);
    UsersFile::edit(file, |all| match all.users.insert(name.into(), entry) {
        None => Ok(()),
        Some(_) => {
            Err(error!(Invalid, "there is a user {name} already; see `tabletide user --help`"))
        }
    })?;
    say!("added {name} to {}", file.display());
    if !has_rights {
        say!("{name} may do nothing yet; try: tabletide user allow {name} \"subscribe /...\"");
    }
    if is_first {
        say!("that file is new: a server that is running lets anyone in until it is started again");
    }
    Ok(())
}

fn list(file: &Path) -> Result<()> {
    let mut out = io::stdout().lock();
    for (name, Entry { allow, deny, .. }) in UsersFile::read(file)?.users {
        writeln!(out, "{}", tabletide_files::escape_controls(&name))?;
        allow.iter().try_for_each(|rule| writeln!(out, "  allow {rule}"))?;
        deny.iter().try_for_each(|rule| writeln!(out, "  deny {rule}"))?;
    }
    Ok(())
}

/// Never the variable, which is likely to hold the password of whoever runs this.
fn new_password(name: &str) -> Result<Secret> {
    if !io::stdin().is_terminal() {
        let line = io::stdin().lines().next();
        return Ok(line.context("give the password as a line of the input")??.into());
    }
    let password = rpassword::prompt_password(format!("A password for {name}: "))?;
    ensure!(password == rpassword::prompt_password("The same again: ")?, "the two differ");
    Ok(password.into())
}

/// For logging in. It asks only if someone is there to see the question.
pub(crate) fn credentials(name: &str) -> Result<Credentials> {
    let password = std::env::var(PASSWORD_VARIABLE).or_else(|_| {
        ensure!(io::stderr().is_terminal(), "put the password of {name} in {PASSWORD_VARIABLE}");
        Ok(rpassword::prompt_password(format!("The password of {name}: "))?)
    });
    Ok(Credentials::new(name, password?))
}
