//! `tabletide subscribe`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tabletide_client::{
    Balance, Client, Group, Start, Stop, Subject, SubscribeOptions, Subscription,
};
use tabletide_model::TIME_SUBJECT;
use tabletide_model::convert::parse_duration;

use crate::copy::{Copy, Terms};
use crate::deliveries::Deliveries;
use crate::interrupt::Interrupt;
use crate::output::{OutputOptions, Sink};
use crate::say;
use crate::values::{self, Filters, Period};

/// How long `--no-follow` waits for a server that has gone away. Without it, there is no limit.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Subscribe {
    /// A table, the subject of messages, or a pattern such as '/md/*/trades' or /md/... Under a
    /// pattern, or with several, each row has its subject in a column named _subject
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<String>,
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
    /// Stop at each table's end as it is now, or after a view's snapshot
    #[arg(long)]
    no_follow: bool,
    /// On a view that has a key, give each row's latest value rather than every change
    #[arg(long)]
    conflate: bool,
    /// Get every balanced message, besides the member of the pool that is chosen
    #[arg(long)]
    load_balancing_off: bool,
    #[command(flatten)]
    group: GroupOptions,
    #[command(flatten)]
    output: OutputOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Group")]
struct GroupOptions {
    /// Share each table's rows with the others of this name, over one saved position. All must
    /// give the same settings
    #[arg(long, value_name = "NAME", conflicts_with = "action")]
    group: Option<String>,
    /// key, round_robin, weighted or sorted [default: key if the table has a filter column, else
    /// round_robin]
    #[arg(long, value_name = "MODE", requires = "group")]
    balance: Option<Balance>,
    /// How long a member may take over a delivery before it has failed [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "group")]
    ack_timeout: Option<Duration>,
    /// After so many failures, rows go to the dead-letter table [default: 5]
    #[arg(long, value_name = "N", requires = "group")]
    max_attempts: Option<u32>,
    /// That table [default: /_dead/GROUP/TABLE]
    #[arg(long, value_name = "TABLE", requires = "group")]
    dead_letter: Option<Subject>,
}

impl GroupOptions {
    fn into_group(self) -> Option<Group> {
        let default = Group::from(self.group?.as_str());
        Some(Group {
            balance: self.balance,
            ack_timeout: self.ack_timeout.unwrap_or(default.ack_timeout),
            max_attempts: self.max_attempts.unwrap_or(default.max_attempts),
            dead_letter: self.dead_letter,
            ..default
        })
    }
}

impl Subscribe {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let (output, interrupt) = (self.output, Interrupt::watch()?);
        let terms = Terms {
            streaming: output.format().is_streaming(),
            has_action: self.action.is_some(),
            in_group: self.group.group.is_some(),
            has_stop: self.no_follow || self.period.until.is_some(),
            limit: output.limit,
            patience: self.no_follow.then_some(RECONNECT_TIMEOUT),
        };
        ensure!(
            terms.streaming || !terms.in_group,
            "a group cannot wait for a file to be complete; use --format csv, jsonl, arrow or table, or --action in place of --group"
        );
        let first = Subject::pattern(&self.patterns[0])?;
        let with_subjects = first.is_pattern() || self.patterns.len() > 1;
        let subscription = self.open(client)?;
        if subscription.is_by_pattern() && !with_subjects && first.as_str() != TIME_SUBJECT {
            say!(
                "{first} is not a table on this server; waiting for messages, or for a table of that name here or across a link"
            );
        }
        if let Some(skipped) = subscription.skipped() {
            say!("the offset was reset, passing over {} to {}", skipped.start, skipped.end - 1);
        }
        let output = Deliveries::new(Sink::Stdout, &output, with_subjects);
        Copy::new(subscription, output, terms).run(&interrupt)
    }

    fn open(self, client: &Client) -> Result<Subscription> {
        let options = SubscribeOptions::default()
            .stop(if self.no_follow { Stop::AtEnd } else { Stop::Never })
            .reset_offset(self.reset_offset)
            .auto_ack(false)
            .conflate(self.conflate)
            // A file that is unreadable until it ends must not take work from a pool.
            .load_balancing(!self.load_balancing_off && self.output.format().is_streaming())
            // Messages that are gathered are acknowledged together, so a limit could not part them.
            .gather_messages(self.output.limit.is_none());
        let options = self.offset.into_iter().fold(options, SubscribeOptions::start);
        let options = self.action.as_deref().into_iter().fold(options, SubscribeOptions::action);
        let options = self.group.into_group().into_iter().fold(options, SubscribeOptions::group);
        let options =
            self.filters.into_filter().into_iter().fold(options, SubscribeOptions::filter);
        let options = self.where_.into_iter().fold(options, SubscribeOptions::where_);
        let options = self.columns.into_iter().fold(options, SubscribeOptions::columns);
        let options = self.period.since.into_iter().fold(options, SubscribeOptions::since);
        let options = self.period.until.into_iter().fold(options, SubscribeOptions::until);
        Ok(match &self.patterns[..] {
            [one] => client.subscribe(one, options)?,
            several => client.subscribe_all(several, options)?,
        })
    }
}
