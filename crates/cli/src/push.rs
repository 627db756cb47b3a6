//! The commands that start, stop and receive pushes.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;
use tabletide_client::{Client, Endpoint, PushOptions, Receiver, Schema, Start};
use tabletide_files::Format;

use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::{Output, OutputOptions, reader_has_gone};
use crate::say;
use crate::values::Filters;

/// What tells one push from another.
#[derive(Args)]
pub(crate) struct Target {
    /// Where the receiver listens. It need not be up yet
    #[arg(value_name = "HOST:PORT")]
    receiver: Endpoint,
    /// The table
    table: String,
    /// A name for the push, of letters, digits and underscores
    #[arg(long, value_name = "NAME")]
    action: Option<String>,
}

impl Target {
    pub(crate) fn stop(self, client: &Client) -> Result<()> {
        let Self { receiver, table, action } = self;
        client.stop_publish_table(&receiver.host, receiver.port, &table, action.as_deref())?;
        say!("stopped pushing {table} to {receiver}");
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct PublishTable {
    #[command(flatten)]
    target: Target,
    /// Where to start
    #[arg(
        long,
        value_name = "N|earliest|latest",
        default_value = "latest",
        allow_negative_numbers = true
    )]
    offset: Start,
    #[command(flatten)]
    filters: Filters,
    /// Leave the push as it is if it exists, rather than fail
    #[arg(long)]
    allow_exists: bool,
    /// If the start has been trimmed, start at the next new row rather than fail
    #[arg(long)]
    reset_offset: bool,
}

impl PublishTable {
    /// Prints the table's column names.
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let Self {
            target: Target { receiver, table, action },
            offset: start,
            allow_exists,
            reset_offset,
            filters,
        } = self;
        let options = PushOptions {
            action,
            start,
            filter: filters.into_filter(),
            allow_exists,
            reset_offset,
        };
        let columns = client.publish_table(&receiver.host, receiver.port, &table, options)?;
        Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&columns)?)?)
    }
}

#[derive(Args)]
pub(crate) struct Receive {
    /// Where to listen. Port 0 picks a free one
    #[arg(value_name = "HOST:PORT")]
    address: String,
    #[command(flatten)]
    output: OutputOptions,
}

impl Receive {
    pub(crate) fn run(mut self) -> Result<()> {
        let format = self.output.format();
        ensure!(
            format.is_streaming(),
            "rows are acknowledged as they are written; use --format csv, jsonl, arrow or table"
        );
        let (interrupt, mut receiver) = (Interrupt::watch()?, Receiver::bind(&self.address)?);
        say!("listening on {}", receiver.address());
        let mut open: Option<(Output, Schema)> = None;
        while self.output.limit != Some(0) && !interrupt.has_come() && !reader_has_gone() {
            let polled = receiver.poll(PATIENCE).inspect_err(|error| say!("warning: {error}"));
            let Ok(Some(delivery)) = polled else { continue };
            let schema = Schema::from_arrow(&delivery.data.schema())?;
            if let Some((output, _)) = open.take_if(|open| open.1 != schema) {
                let mixes = matches!(format, Format::Table | Format::Jsonl);
                output.finish()?;
                ensure!(
                    mixes,
                    "{} has other columns than the rows before; use --format jsonl",
                    delivery.subject
                );
            }
            let (output, _) = match &mut open {
                Some(open) => open,
                None => open.insert((Output::open(&schema, &self.output)?, schema)),
            };
            let written = output.deliver(&delivery)?;
            output.flush()?;
            self.output.limit = Some(output.left);
            if written == delivery.rows() {
                delivery.ack();
            }
        }
        open.map_or(Ok(()), |(output, _)| output.finish())
    }
}
