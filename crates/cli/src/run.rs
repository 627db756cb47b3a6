//! `tabletide run`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tabletide_access::Connector;
use tabletide_client::Options;
use tabletide_dolphindb::{Client, Printed, Socket};
use tabletide_files::{Format, escape_controls};
use tabletide_model::Endpoint;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::Connection;
use crate::output::{Output, OutputOptions, Sink};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The scripts, or - for standard input. They run in order, and share their variables
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How a table is written; by default, table on a terminal and csv elsewhere
    #[arg(long, value_enum)]
    format: Option<Format>,
}

impl Run {
    pub(crate) fn run(self, server: &Connection) -> Result<()> {
        let read = |file: &PathBuf| match file.to_str() {
            Some("-") => std::io::read_to_string(std::io::stdin()).context("cannot read the input"),
            _ => std::fs::read_to_string(file)
                .with_context(|| format!("cannot read {}", file.display())),
        };
        let scripts = self.files.iter().map(read).collect::<Result<Vec<_>>>()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut client = runtime.block_on(connect(server))?;
        for (file, script) in self.files.iter().zip(scripts) {
            let mut printed = Vec::new();
            let ran = runtime.block_on(client.run(&script, |one| printed.push(one)));
            printed.into_iter().try_for_each(|one| self.show(one))?;
            ran.map_err(|error| anyhow!("{}: {}", file.display(), error.message()))?;
        }
        Ok(())
    }

    fn show(&self, printed: Printed) -> Result<()> {
        match printed {
            Printed::Text(text) => {
                let (mut out, _) = Sink::Stdout.open()?;
                text.split('\n').try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
                Ok(out.flush()?)
            }
            Printed::Table(schema, rows) => {
                let options = OutputOptions { format: self.format, ..OutputOptions::default() };
                let mut output = Output::open(&schema, &options)?;
                output.write(&tabletide_files::results::convert(&rows, &schema)?)?;
                output.finish()
            }
        }
    }
}

/// To the first of the servers that answers.
async fn connect(server: &Connection) -> Result<Client> {
    let Options { project, credentials, tls, .. } = server.options();
    let (connector, mut failures) = (Connector::new(tls)?, Vec::new());
    let (user, password) =
        credentials.as_ref().map_or(("", ""), |c| (&c.user, c.password.reveal()));
    for address in server.server.split(',') {
        let address: Endpoint = address.trim().parse()?;
        match timeout(DIAL_TIMEOUT, dial(&address, &connector))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(socket) => {
                let connected = Client::connect(socket, &project, user, password).await;
                return connected.map_err(|error| anyhow!("{}", error.message()));
            }
            Err(error) => failures.push(format!("{address}: {error}")),
        }
    }
    bail!("cannot reach a server at {}; is it running?", failures.join(", "))
}

async fn dial(address: &Endpoint, connector: &Connector) -> Result<Socket> {
    let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
    Ok(match connector.for_host(&address.host, stream.peer_addr()?.ip())? {
        Some((config, name)) => {
            Socket::stream(TlsConnector::from(config).connect(name, stream).await?)
        }
        None => Socket::stream(stream),
    })
}
