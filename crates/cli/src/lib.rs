//! The `tabletide` command. Data goes to standard output, and all else to standard error.

mod demo;
mod interrupt;
mod manage;
mod output;
mod publish;
mod push;
mod replay;
mod serve;
mod source_position;
mod sql;
mod status;
mod subscribe;
mod values;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use tabletide_client::{Client, Options};

pub use status::{status_json, table_json};

/// The address that `serve` listens on and clients dial, unless they are told another.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8848";

/// Says something to the user. Names and values in it cannot command their terminal.
macro_rules! say {
    ($($message:tt)+) => {{
        use std::io::Write as _;
        let message = format!($($message)+);
        let _ = writeln!(std::io::stderr(), "{}", tabletide_files::escape_controls(&message));
    }};
}
pub(crate) use say;

/// A streaming-table server: publish typed rows to tables, and subscribe to them live or from any
/// offset. Try `tabletide demo`.
#[derive(Parser)]
#[command(name = "tabletide", version)]
struct Cli {
    #[command(flatten)]
    server: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
struct Connection {
    /// The server; of several, the first that answers
    #[arg(long, global = true, value_name = "HOST:PORT[,…]", env = "TABLETIDE_SERVER", default_value = DEFAULT_ADDRESS)]
    server: String,
    /// The project that tables belong to
    #[arg(long, global = true, env = "TABLETIDE_PROJECT", default_value = "default")]
    project: String,
}

impl Connection {
    fn client(&self) -> Result<Client> {
        let options = Options { project: self.project.clone(), ..Options::default() };
        Ok(Client::connect_with(&self.server, options)?)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run a server on a temporary folder, with a made-up market feed
    Demo(demo::Demo),
    /// Run a server
    Serve(serve::Serve),
    /// Make a table
    Create(manage::Create),
    /// Add the rows of a file or a pipe to a table, making the table if need be
    Publish(publish::Publish),
    /// Write out a table's rows, live or from any offset
    Subscribe(subscribe::Subscribe),
    /// End a subscription, and delete its saved position
    Unsubscribe(manage::Unsubscribe),
    /// Write out the rows of some tables, merged in order of time
    Replay(replay::Replay),
    /// Run a query over the tables' retained rows
    Sql(sql::Sql),
    /// Add a column to a table
    Alter(manage::Alter),
    /// Delete a table's oldest rows
    Trim(manage::Trim),
    /// Write a table's rows to Parquet files, and perhaps trim them
    Archive(manage::Archive),
    /// Delete a table with its rows and saved positions
    Drop(manage::Drop),
    /// List the tables
    Tables(status::Report),
    /// Show the tables, and their subscribers with their lag
    Status(status::Report),
    /// Have the server push a table to a receiver
    PublishTable(push::PublishTable),
    /// End a push
    StopPublishTable(push::Target),
    /// Listen for pushes, and write out their rows
    Receive(push::Receive),
}

impl Command {
    fn run(self, server: &Connection) -> Result<()> {
        match self {
            Self::Demo(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Create(command) => command.run(&server.client()?),
            Self::Publish(command) => command.run(&server.client()?),
            Self::Subscribe(command) => command.run(&server.client()?),
            Self::Unsubscribe(command) => command.run(&server.client()?),
            Self::Replay(command) => command.run(&server.client()?),
            Self::Sql(command) => command.run(&server.client()?),
            Self::Alter(command) => command.run(&server.client()?),
            Self::Trim(command) => command.run(&server.client()?),
            Self::Archive(command) => command.run(&server.client()?),
            Self::Drop(command) => command.run(&server.client()?),
            Self::Tables(report) => report.tables(&server.client()?),
            Self::Status(report) => report.status(&server.client()?),
            Self::PublishTable(command) => command.run(&server.client()?),
            Self::StopPublishTable(target) => target.stop(&server.client()?),
            Self::Receive(command) => command.run(),
        }
    }
}

/// Runs the command with these arguments, of which the first is its own name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Cli { server, command } = Cli::parse_from(arguments);
    let closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe)
    };
    match command.run(&server) {
        Err(error) if !closed_pipe(&error) => {
            say!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
