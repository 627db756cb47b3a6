//! `tabletide subscribe`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use tabletide_client::{Client, Code, Error, Offset, Start, Stop, SubscribeOptions, Subscription};

use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::{Output, OutputOptions, reader_has_gone};
use crate::say;
use crate::values::{self, Filters, Period};

/// How long `--no-follow` waits for a server that has gone away. Without it, there is no limit.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Subscribe {
    /// The table
    table: String,
    /// Where to start. By default at the next new row, or at the earliest with --no-follow,
    /// --since or --until
    #[arg(long, value_name = "N|earliest|latest", allow_negative_numbers = true)]
    offset: Option<Start>,
    /// If the start has been trimmed, start at the next new row rather than fail
    #[arg(long)]
    reset_offset: bool,
    #[command(flatten)]
    period: Period,
    /// Save the position under this name, and go on from it next time, whatever --offset says
    #[arg(long, value_name = "NAME")]
    action: Option<String>,
    #[command(flatten)]
    filters: Filters,
    /// Only rows for which this SQL expression is true
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    where_: Option<String>,
    /// Only these columns, in this order
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',', value_parser = values::trimmed)]
    columns: Option<Vec<String>>,
    /// Stop at the table's end, as it is now
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    output: OutputOptions,
}

impl Subscribe {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let stop = if self.no_follow { Stop::AtEnd } else { Stop::Never };
        let options =
            SubscribeOptions::default().stop(stop).reset_offset(self.reset_offset).auto_ack(false);
        let options = self.offset.into_iter().fold(options, SubscribeOptions::start);
        let options = self.action.as_deref().into_iter().fold(options, SubscribeOptions::action);
        let options =
            self.filters.into_filter().into_iter().fold(options, SubscribeOptions::filter);
        let options = self.where_.into_iter().fold(options, SubscribeOptions::where_);
        let options = self.columns.into_iter().fold(options, SubscribeOptions::columns);
        let options = self.period.since.into_iter().fold(options, SubscribeOptions::since);
        let options = self.period.until.into_iter().fold(options, SubscribeOptions::until);

        let interrupt = Interrupt::watch()?;
        let subscription = client.subscribe(&self.table, options)?;
        if let Some(skipped) = subscription.skipped() {
            say!("the offset was reset, passing over {} to {}", skipped.start, skipped.end - 1);
        }
        let copy = Copy {
            output: Output::open(subscription.schema(), &self.output)?,
            streaming: self.output.format().is_streaming(),
            patience: self.no_follow.then_some(RECONNECT_TIMEOUT),
            written: subscription.start_offset(),
            subscription,
            away_since: None,
            gaps: 0,
        };
        copy.run(&interrupt)
    }
}

/// Copies a subscription to the output. Rows count as processed only once they have left it.
struct Copy {
    subscription: Subscription,
    output: Output,
    streaming: bool,
    patience: Option<Duration>,
    /// Every selected row before this has been given to the output.
    written: Offset,
    away_since: Option<Instant>,
    gaps: u64,
}

impl Copy {
    fn run(mut self, interrupt: &Interrupt) -> Result<()> {
        let ended = self.copy(interrupt)?;
        self.output.finish()?;
        self.subscription.set_processed(self.written);
        let closed = self.subscription.close();
        ended.and(closed)?;
        ensure!(self.gaps == 0, "some rows were trimmed before they could be written out");
        Ok(())
    }

    /// The outer error is the output's. After the inner, the output can still be finished.
    fn copy(&mut self, interrupt: &Interrupt) -> Result<tabletide_client::Result<()>> {
        let (mut timeout, mut flushed) = (Duration::ZERO, Instant::now());
        while self.output.left > 0 && !interrupt.has_come() {
            let delivery = match self.subscription.poll(timeout) {
                Ok(delivery) => delivery,
                Err(error) if error.code() == Code::Gap => {
                    say!("warning: {error}");
                    self.gaps += 1;
                    None
                }
                Err(error) => return Ok(self.end(error)),
            };
            self.written = match &delivery {
                Some(delivery) => match self.output.deliver(delivery)? {
                    rows if rows < delivery.rows() => delivery.offsets.get(rows),
                    _ => self.subscription.scanned(),
                },
                None => self.subscription.scanned(),
            };
            if self.streaming && (delivery.is_none() || flushed.elapsed() >= PATIENCE) {
                self.output.flush()?;
                self.subscription.set_processed(self.written);
                flushed = Instant::now();
            }
            timeout = if delivery.is_some() { Duration::ZERO } else { PATIENCE };
            if delivery.is_none() && (reader_has_gone() || !self.watch_server()) {
                let lost = self
                    .away_since
                    .map(|_| tabletide_model::error!(Unavailable, "the server has gone"));
                return Ok(lost.map_or(Ok(()), Err));
            }
        }
        Ok(Ok(()))
    }

    /// Takes the error that ended the subscription, and returns it unless the end was clean.
    fn end(&mut self, error: Error) -> tabletide_client::Result<()> {
        self.written = self.subscription.scanned();
        match error.code() {
            // An unsubscribe cuts the connection, and reaching the stop does not.
            Code::Closed if !self.subscription.is_connected() => say!("{}", error.message()),
            Code::Closed => {}
            _ => return Err(error),
        }
        Ok(())
    }

    /// Says when the server goes and comes back. Returns whether to go on waiting for it.
    fn watch_server(&mut self) -> bool {
        match (self.subscription.is_connected(), self.away_since) {
            (false, None) => {
                say!("the connection was lost; trying to resume at offset {}", self.written);
                self.away_since = Some(Instant::now());
            }
            (true, Some(_)) => {
                say!("resumed");
                self.away_since = None;
            }
            _ => {}
        }
        self.away_since
            .zip(self.patience)
            .is_none_or(|(since, patience)| since.elapsed() < patience)
    }
}
