//! The `tabletide` command. Data goes to standard output, and all else to standard error.

mod backup;
mod check;
mod cluster;
mod completions;
mod copy;
mod deliveries;
mod demo;
mod interrupt;
mod logs;
mod manage;
mod output;
mod publish;
mod push;
mod replay;
mod run;
mod send;
mod serve;
mod settings;
mod shell;
mod source;
mod source_position;
mod sql;
mod status;
mod subscribe;
mod upstream;
mod user;
mod values;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use tabletide_client::{Client, Credentials, Options, Tls, TlsMode};

pub use tabletide_files::{status_json, table_json};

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

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
struct Connection {
    /// The server, as HOST:PORT or unix:FILE; of several ports, the first that answers
    #[arg(long, global = true, value_name = "HOST:PORT[,…]", env = "TABLETIDE_SERVER", default_value = DEFAULT_ADDRESS)]
    server: String,
    /// The project that tables belong to
    #[arg(long, global = true, env = "TABLETIDE_PROJECT", default_value = "default")]
    project: String,
    /// This client's name; a sorted pool chooses the lowest [default: _ and the process id]
    #[arg(long, global = true)]
    name: Option<String>,
    /// Who to log in as. The password is TABLETIDE_PASSWORD, or else is asked for
    #[arg(long, global = true, env = "TABLETIDE_USER", value_name = "NAME")]
    user: Option<String>,
    /// Whether to use TLS; auto does beyond loopback, and on it with --tls-ca
    #[arg(
        long,
        global = true,
        env = "TABLETIDE_TLS",
        value_name = "auto|on|off",
        default_value = "auto"
    )]
    tls: TlsMode,
    /// The certificate authorities to trust, in place of the system's
    #[arg(long, global = true, env = "TABLETIDE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    #[arg(skip)]
    credentials: Option<Credentials>,
}

impl Connection {
    fn options(&self) -> Options {
        let (project, default) = (self.project.clone(), Options::default());
        let (name, credentials) =
            (self.name.clone().unwrap_or(default.name), self.credentials.clone());
        let tls = Tls { mode: self.tls, ca: self.tls_ca.clone(), server_name: None };
        Options { project, name, credentials, tls, ..default }
    }

    fn with_password(self) -> Result<Self> {
        let name = self.user.as_deref().filter(|name| !name.is_empty());
        Ok(Self { credentials: name.map(user::credentials).transpose()?, ..self })
    }

    fn client(&self) -> Result<Client> {
        Ok(Client::connect_with(&self.server, self.options())?)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run a server on a temporary folder, with a made-up market feed
    Demo(demo::Demo),
    /// Run a server
    Serve(Box<serve::Serve>),
    /// Type commands and SQL, and see rows and messages as they arrive
    Shell(shell::Shell),
    /// Write out the rows of tables, live or from any offset, and messages
    Subscribe(Box<subscribe::Subscribe>),
    /// End a subscription or a group, and delete its saved position
    Unsubscribe(manage::Unsubscribe),
    #[command(flatten)]
    Request(Request),
    /// Listen for pushes, and write out their rows
    Receive(push::Receive),
    /// Run a DolphinDB script on the server
    Run(run::Run),
    /// Manage the users who may connect
    User(user::User),
    /// Verify a data folder, and say how to recover from damage
    Check(check::Check),
    /// Copy a running server's data, as it stood at one moment
    Backup(backup::Backup),
    /// Write the script with which a shell completes this command
    Completions(completions::Completions),
}

// The commands that the shell has too.
#[derive(Subcommand)]
enum Request {
    /// Make a table
    Create(manage::Create),
    /// Add the rows of a file or a pipe to a table, making the table if need be
    Publish(publish::Publish),
    /// Send rows as a message, which is not stored, to whoever subscribes now
    Send(send::Send),
    /// Send a command to the subscribers of a subject that have enabled it
    Control(send::Control),
    /// Write out the rows of some tables, merged in order of time
    Replay(replay::Replay),
    /// Run a query over the tables' retained rows, or make or drop a view
    Sql(sql::Sql),
    /// Add a column to a table
    Alter(manage::Alter),
    /// Delete a table's oldest rows
    Trim(manage::Trim),
    /// Write a table's rows to Parquet files, and perhaps trim them
    Archive(manage::Archive),
    /// Delete a table with its rows and saved positions
    Drop(manage::Drop),
    /// List the tables and views
    Tables(status::Report),
    /// Show the tables, and their subscribers with their lag
    Status(status::Report),
    /// Have the server push a table to a receiver
    PublishTable(push::PublishTable),
    /// End a push
    StopPublishTable(push::Target),
    /// Have a table on the server follow one on another, with each row exactly once
    SubscribeTable(upstream::SubscribeTable),
    /// Stop a table following another
    UnsubscribeTable(upstream::UnsubscribeTable),
    /// Add a node to the cluster, or remove one
    #[command(subcommand)]
    Cluster(cluster::Cluster),
}

impl Command {
    fn run(self, server: Connection) -> Result<()> {
        use Command::{Check, Completions, Demo, Receive, Serve, User};
        let is_local =
            matches!(self, Demo(_) | Serve(_) | Receive(_) | User(_) | Check(_) | Completions(_));
        let server = &if is_local { server } else { server.with_password()? };
        match self {
            Self::Demo(command) => command.run(),
            Self::Serve(command) => command.run(server),
            Self::Shell(command) => command.run(server),
            Self::Subscribe(command) => command.run(&server.client()?),
            Self::Unsubscribe(command) => command.run(&server.client()?),
            Self::Request(request) => request.run(&server.client()?),
            Self::Receive(command) => command.run(),
            Self::Run(command) => command.run(server),
            Self::User(command) => command.run(),
            Self::Check(command) => command.run(server),
            Self::Backup(command) => command.run(server),
            Self::Completions(command) => command.run(server),
        }
    }
}

impl Request {
    fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create(command) => command.run(client),
            Self::Publish(command) => command.run(client),
            Self::Send(command) => command.run(client),
            Self::Control(command) => command.run(client),
            Self::Replay(command) => command.run(client),
            Self::Sql(command) => command.run(client),
            Self::Alter(command) => command.run(client),
            Self::Trim(command) => command.run(client),
            Self::Archive(command) => command.run(client),
            Self::Drop(command) => command.run(client),
            Self::Tables(report) => report.tables(client),
            Self::Status(report) => report.status(client),
            Self::PublishTable(command) => command.run(client),
            Self::StopPublishTable(target) => target.stop(client),
            Self::SubscribeTable(command) => command.run(client),
            Self::UnsubscribeTable(command) => command.run(client),
            Self::Cluster(command) => command.run(client),
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe)
}

/// "1 row", "2 rows".
fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Runs the command with these arguments, of which the first is its own name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Cli { server, command } = Cli::parse_from(arguments);
    match command.run(server) {
        Err(error) if !is_closed_pipe(&error) => {
            say!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
