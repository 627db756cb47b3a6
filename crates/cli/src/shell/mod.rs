//! `tabletide shell`, and the command file of `serve`.

mod admin;
mod arrivals;
mod editor;
mod help;
mod lines;
mod options;
mod screen;
mod session;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};

use anyhow::{Result, ensure};
use clap::Args;
use signal_hook::consts::SIGINT;
use tabletide_server::Server;

use self::lines::Lines;
use self::session::{Role, Session};
use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::reader_has_gone;
use crate::{Connection, counted, is_closed_pipe, say};

#[derive(Args)]
pub(crate) struct Shell {
    /// Have subscribe and unsubscribe act on the server's own subscriptions
    #[arg(long)]
    admin: bool,
}

impl Shell {
    pub(crate) fn run(self, connection: &Connection) -> Result<()> {
        let role = if self.admin { Role::Admin } else { Role::Client };
        let session = Session::new(role, connection, Interrupt::watch_for(&[SIGINT])?);
        match io::stdin().is_terminal() && io::stdout().is_terminal() {
            true => editor::converse(session),
            false => read_pipe(session),
        }
    }
}

pub(crate) fn run_at_start(server: &Server, connection: &Connection, file: &Path) -> Result<()> {
    Session::new(Role::Starting(server), connection, Interrupt::watch()?).source(file)
}

/// Goes on after a command that fails, and fails at the end.
fn read_pipe(mut session: Session) -> Result<()> {
    // On a thread of its own, so that Ctrl-C is seen while the pipe is quiet.
    let ((sender, lines), mut failures) = (sync_channel(64), 0);
    std::thread::spawn(move || Lines::new(io::stdin()).try_for_each(|line| sender.send(line)));
    while !session.has_quit && !session.interrupt.has_come() {
        let (number, line) = match lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) if !reader_has_gone() => continue,
            Err(_) => break,
        };
        session.screen.hold();
        match line.and_then(|line| session.run(&line)) {
            Err(error) if is_closed_pipe(&error) => break,
            Err(error) if !session.interrupt.has_come() => {
                say!("error: line {number}: {error:#}");
                failures += 1;
            }
            _ => {}
        }
        session.screen.release();
    }
    session.screen.release();
    let is_whole = session.arrivals.take().is_none_or(arrivals::Arrivals::finish);
    ensure!(failures == 0, "{} failed", counted(failures, "command"));
    ensure!(is_whole, "not all that was subscribed to could be shown");
    Ok(())
}
