//! The commands that have a table follow another, and stop that.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use tabletide_client::{Client, UpstreamOptions};

use crate::say;
use crate::values::StandingRows;

/// What tells one upstream from another.
#[derive(Args)]
struct Upstream {
    /// The table to follow
    table: String,
    /// Its server: HOST:PORT, or a name given with `serve --remote`. By default, this one
    #[arg(long, value_name = "SERVER", default_value = "", hide_default_value = true)]
    from: String,
    /// The name under which that server saves the position
    #[arg(long, value_name = "NAME")]
    action: Option<String>,
    /// The Raft group whose leaders follow it. Without this, unsubscribing stops only the present one
    #[arg(long, value_name = "N")]
    raft_group: Option<u32>,
}

#[derive(Args)]
pub(crate) struct SubscribeTable {
    #[command(flatten)]
    upstream: Upstream,
    /// The table that gets the rows, if its name is another. It is made if it is missing
    #[arg(long, value_name = "TABLE")]
    into: Option<String>,
    #[command(flatten)]
    rows: StandingRows,
}

impl SubscribeTable {
    /// Prints the topic.
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let Self {
            upstream: Upstream { table, from, action, raft_group },
            into,
            rows: StandingRows { offset: start, filters, reset_offset },
        } = self;
        let options = UpstreamOptions {
            action,
            into,
            start,
            filter: filters.into_filter(),
            reset_offset,
            raft_group,
        };
        Ok(writeln!(io::stdout(), "{}", client.subscribe_table(&from, &table, options)?)?)
    }
}

#[derive(Args)]
pub(crate) struct UnsubscribeTable {
    #[command(flatten)]
    upstream: Upstream,
    /// Keep the position, so that subscribing again goes on from it
    #[arg(long)]
    keep_offset: bool,
}

impl UnsubscribeTable {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let Upstream { table, from, action, raft_group } = self.upstream;
        client.unsubscribe_table(
            &from,
            &table,
            action.as_deref(),
            !self.keep_offset,
            raft_group,
        )?;
        say!("stopped following {table}");
        Ok(())
    }
}
