//! `tabletide send` and `tabletide control`.

use anyhow::{Error, Result, anyhow, ensure};
use arrow_array::UInt32Array;
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use clap::Args;
use tabletide_client::{Balance, Client, Sent, Subject, interrupt};
use tabletide_files::Import;
use tabletide_model::limits::BATCH_BYTES;

use crate::source::Source;
use crate::{counted, say};

#[derive(Args)]
pub(crate) struct Send {
    /// A subject or a pattern, but not a table's name
    #[arg(value_parser = Subject::pattern)]
    subject: Subject,
    /// Give it to one member of the pool: round_robin, weighted or sorted
    #[arg(long, value_name = "MODE")]
    balance: Option<Balance>,
    /// Send each row as a message of its own. Without it, they are all one message
    #[arg(long)]
    each_row: bool,
    #[command(flatten)]
    pub(crate) source: Source,
}

impl Send {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let (import, subject) = (self.source.open(None).map_err(without_table)?, &self.subject);
        if self.each_row {
            let Sent { messages, received } = self.each_row(client, import)?;
            let (messages, times) = (counted(messages, "message"), counted(received, "time"));
            say!("sent {messages} to {subject}; received {times}");
            return Ok(());
        }
        let (schema, mut batches, mut bytes) = (import.schema().clone(), Vec::new(), 0);
        for batch in import {
            let batch = batch?;
            let sizes = batch.columns().iter().map(|array| array.to_data().get_slice_memory_size());
            bytes += sizes.sum::<Result<usize, _>>()?;
            ensure!(
                bytes <= BATCH_BYTES,
                "a message may have at most {} MiB; use --each-row, or publish to a table",
                BATCH_BYTES >> 20
            );
            batches.push(batch);
        }
        let schema = batches.first().map_or(schema.arrow(), |batch| batch.schema_ref());
        let rows = concat_batches(schema, &batches)?;
        let received = client.send(subject.as_str(), &rows, self.balance)?;
        report(&counted(rows.num_rows() as u64, "row"), subject, received);
        Ok(())
    }

    fn each_row(&self, client: &Client, import: Import) -> Result<Sent> {
        let sender = client.sender()?;
        for batch in import {
            let batch = batch?;
            for row in 0..batch.num_rows() as u32 {
                interrupt::check()?;
                let row = take_record_batch(&batch, &UInt32Array::from_value(row, 1))?;
                sender.send(self.subject.as_str(), &row, self.balance)?;
            }
        }
        Ok(sender.close()?)
    }
}

#[derive(Args)]
pub(crate) struct Control {
    /// A subject or a pattern
    #[arg(value_parser = Subject::pattern)]
    subject: Subject,
    /// Such as "subscribe /md/...", in quotes
    command: String,
}

impl Control {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        report("the command", &self.subject, client.control(self.subject.as_str(), &self.command)?);
        Ok(())
    }
}

/// The reader's advice is for a publish.
fn without_table(error: Error) -> Error {
    anyhow!(format!("{error:#}").replace("create the table first", "a message needs a row"))
}

fn report(what: &str, subject: &Subject, received: u64) {
    say!("sent {what} to {subject}; {} received it", counted(received, "subscriber"));
}
