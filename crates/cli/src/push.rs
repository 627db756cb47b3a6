//! The commands that start, stop and receive pushes.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;
use tabletide_client::{Client, Endpoint, PushOptions, Receiver};

use crate::deliveries::Deliveries;
use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::{OutputOptions, Sink, reader_has_gone};
use crate::say;
use crate::values::StandingRows;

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
    #[command(flatten)]
    rows: StandingRows,
    /// Leave the push as it is if it exists, rather than fail
    #[arg(long)]
    allow_exists: bool,
}

impl PublishTable {
    /// Prints the table's column names.
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let Self {
            target: Target { receiver, table, action },
            rows: StandingRows { offset: start, filters, reset_offset },
            allow_exists,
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
    pub(crate) fn run(self) -> Result<()> {
        ensure!(
            self.output.format().is_streaming(),
            "rows are acknowledged as they are written; use --format csv, jsonl, arrow or table"
        );
        let (interrupt, mut receiver) = (Interrupt::watch()?, Receiver::bind(&self.address)?);
        say!("listening on {}", receiver.address());
        let mut output = Deliveries::new(Sink::Stdout, &self.output, false);
        let (mut left, mut written) = (self.output.limit.unwrap_or(u64::MAX), Ok(()));
        while left > 0 && written.is_ok() && !interrupt.has_come() && !reader_has_gone() {
            let polled = receiver.poll(PATIENCE).inspect_err(|error| say!("warning: {error}"));
            let Ok(Some(delivery)) = polled else { continue };
            let rows = left.min(delivery.rows() as u64) as usize;
            (written, left) = (output.write(&delivery, rows)?, left - rows as u64);
            output.flush()?;
            if written.is_ok() && rows == delivery.rows() {
                delivery.ack();
            }
        }
        output.finish()?;
        Ok(written?)
    }
}
