//! Runs the shell's commands, wherever they come from.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tabletide_client::interrupt::interruptible;
use tabletide_client::{Client, Command};
use tabletide_files::{Format, escape_controls};
use tabletide_model::convert::parse_duration;
use tabletide_server::Server;

use super::arrivals::Arrivals;
use super::help::{self, Shared};
use super::lines::{Lines, Sql};
use super::screen::Screen;
use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::reader_has_gone;
use crate::{Connection, Request, say, sql};

/// Files within files.
const SOURCE_DEPTH: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Client,
    Admin,
    /// A server's command file. Its standard output must begin with `listening on`.
    Starting(&'a Server),
}

pub(super) struct Session<'a> {
    pub(super) role: Role<'a>,
    pub(super) connection: Connection,
    /// `enable_control_msgs`.
    pub(super) enabled: Vec<String>,
    pub(super) client: Option<Client>,
    pub(super) arrivals: Option<Arrivals>,
    pub(super) screen: Arc<Screen>,
    pub(super) interrupt: Interrupt,
    pub(super) has_quit: bool,
    depth: usize,
}

impl<'a> Session<'a> {
    pub(super) fn new(role: Role<'a>, connection: &Connection, interrupt: Interrupt) -> Self {
        let (enabled, client, arrivals, screen, has_quit, depth) = Default::default();
        let connection = connection.clone();
        Self { role, connection, enabled, client, arrivals, screen, interrupt, has_quit, depth }
    }

    /// Connects on first need.
    pub(super) fn client(&mut self) -> Result<Client> {
        let client = match (&self.client, self.role) {
            (Some(client), _) => return Ok(client.clone()),
            (None, Role::Starting(server)) => server.client(self.connection.options())?,
            (None, _) => self.connection.client()?,
        };
        client.enable_commands(&self.enabled)?;
        Ok(self.client.insert(client).clone())
    }

    pub(super) fn run(&mut self, command: &str) -> Result<()> {
        let interrupt = self.interrupt.clone();
        interruptible(&|| interrupt.has_come(), || self.dispatch(command))
    }

    fn dispatch(&mut self, command: &str) -> Result<()> {
        if let Some(kind) = Sql::of(command) {
            let query = sql::Sql { query: command.into(), format: Some(Format::Table) };
            self.request(Request::Sql(query))?;
            if kind == Sql::View {
                say!("done");
            }
            return Ok(());
        }
        let mut words = Command::words(command)?;
        let Some((name, rest)) = words.split_first_mut() else { return Ok(()) };
        name.make_ascii_lowercase();
        match (name.as_str(), &*rest) {
            ("subscribe" | "unsubscribe", _) if matches!(self.role, Role::Client) => {
                self.subscribe(command.parse()?)
            }
            ("subscribe" | "unsubscribe", _) => {
                let lines = super::admin::run(name, rest, || self.client())?;
                self.print(lines)
            }
            ("setopt", _) => self.setopt(rest),
            ("source", [file]) => self.source(file.as_ref()),
            ("wait", [] | [_]) => {
                self.wait(rest.first().map(|time| parse_duration(time)).transpose()?)
            }
            ("help", [] | [_]) => {
                let name = rest.first().map(|name| name.to_ascii_lowercase());
                self.print(help::help(self.role, name.as_deref())?.lines())
            }
            ("quit" | "exit", []) => {
                self.has_quit = true;
                Ok(())
            }
            (name, _) if let Some(usage) = help::usage(self.role, name) => {
                bail!("write it as: {usage}")
            }
            _ => self.shared(&words),
        }
    }

    pub(super) fn print(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        for line in lines {
            match self.role {
                Role::Starting(_) => say!("{}", line.as_ref()),
                _ => writeln!(io::stdout(), "{}", escape_controls(line.as_ref()))?,
            }
        }
        Ok(())
    }

    fn subscribe(&mut self, command: Command) -> Result<()> {
        let arrivals = match (self.arrivals.take().filter(|open| !open.has_ended()), &command) {
            (Some(arrivals), _) => arrivals,
            (None, Command::Subscribe { subjects, .. }) if subjects.is_empty() => return Ok(()),
            (None, _) => Arrivals::open(&self.client()?, &self.screen)?,
        };
        let lines = command.run(&self.arrivals.insert(arrivals).patterns)?;
        self.print(lines)
    }

    fn shared(&mut self, words: &[String]) -> Result<()> {
        let is_known = help::commands(self.role).iter().any(|known| known.0 == words[0]);
        ensure!(is_known, help::unknown(&words[0]));
        match Shared::try_parse_from(words) {
            Ok(Shared { request }) => self.request(request),
            Err(help) if !help.use_stderr() => self.print(help.to_string().lines()),
            Err(error) => {
                let text = error.to_string();
                let reason =
                    text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
                bail!(
                    "{}; see `help {}`",
                    Vec::from_iter(reason.split_whitespace()).join(" "),
                    words[0]
                )
            }
        }
    }

    fn request(&mut self, request: Request) -> Result<()> {
        let (reads_stdin, writes_rows) = match &request {
            Request::Publish(publish) => (publish.source.is_stdin(), false),
            Request::Send(send) => (send.source.is_stdin(), false),
            Request::Sql(sql) => (sql.query == "-", Sql::of(&sql.query) != Some(Sql::View)),
            Request::Replay(_)
            | Request::Tables(_)
            | Request::Status(_)
            | Request::SubscribeTable(_)
            | Request::PublishTable(_) => (false, true),
            _ => (false, false),
        };
        ensure!(
            !reads_stdin,
            "standard input is not read here; give a file, or a row such as '{{\"qty\": 1}}'"
        );
        let is_starting = matches!(self.role, Role::Starting(_));
        ensure!(
            !(writes_rows && is_starting),
            "a server that is starting prints no results; use the shell"
        );
        request.run(&self.client()?)
    }

    pub(super) fn source(&mut self, path: &Path) -> Result<()> {
        ensure!(self.depth < SOURCE_DEPTH, "files may be sourced at most {SOURCE_DEPTH} deep");
        let file = File::open(path).with_context(|| path.display().to_string())?;
        self.depth += 1;
        let done = self.run_all(Lines::new(file));
        self.depth -= 1;
        done.map_err(|(number, error)| error.context(format!("{}:{number}", path.display())))
    }

    /// Stops at the first command that fails, and gives the number of its line.
    pub(super) fn run_all(
        &mut self,
        lines: Lines<impl io::Read>,
    ) -> Result<(), (usize, anyhow::Error)> {
        for (number, line) in lines {
            if self.has_quit || self.interrupt.has_come() {
                break;
            }
            line.and_then(|line| self.run(&line)).map_err(|error| (number, error))?;
        }
        Ok(())
    }

    fn wait(&self, time: Option<Duration>) -> Result<()> {
        ensure!(!matches!(self.role, Role::Starting(_)), "a server that is starting does not wait");
        let began = Instant::now();
        let left = || time.map_or(PATIENCE, |time| time.saturating_sub(began.elapsed()));
        self.screen.release();
        while !left().is_zero() && !self.interrupt.has_come() && !reader_has_gone() {
            std::thread::sleep(left().min(PATIENCE));
        }
        self.screen.hold();
        Ok(())
    }
}
