//! The commands that change a table or a subscription, and say what they did.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tabletide_client::{ArchiveOptions, Client, Column, Offset, Schema, Time};

use crate::say;
use crate::values::{self, Settings};

#[derive(Args)]
pub(crate) struct Create {
    /// Its name, such as trades or /md/nyse/trades
    table: String,
    /// Its columns, such as "ts timestamp, sym symbol, price float64"
    columns: Schema,
    /// Leave the table as it is if it exists and was made in the same way
    #[arg(long)]
    exist_ok: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Create {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let create = if self.exist_ok { Client::ensure_table } else { Client::create_table };
        let table = create(client, &self.table, self.settings.define(self.columns))?;
        say!("table {} is ready: {}", table.subject, table.definition.schema);
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Alter {
    /// The table
    table: String,
    /// The new column, such as "venue symbol". It is null in earlier rows
    #[arg(long, value_name = "COLUMN")]
    add: Column,
}

impl Alter {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let table = client.add_column(&self.table, self.add)?;
        say!("table {} now has {}", table.subject, table.definition.schema);
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Trim {
    /// The table
    table: String,
    /// The first row to keep
    #[arg(long, value_name = "OFFSET")]
    before: Offset,
    /// Trim even rows that a saved position has not reached
    #[arg(long)]
    force: bool,
}

impl Trim {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let table = client.trim(&self.table, self.before, self.force)?;
        say!("table {} now starts at offset {}", table.subject, table.offsets.start);
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Archive {
    /// The table
    table: String,
    /// A folder on this machine. Rows that it holds already are not written again
    dir: PathBuf,
    /// Stop at the first row of this time or later
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<Time>,
    /// Trim the rows once their files are synced and verified
    #[arg(long)]
    trim: bool,
    /// Trim even rows that a saved position has not reached
    #[arg(long, requires = "trim")]
    force: bool,
}

impl Archive {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let Self { table, dir, until, trim, force } = self;
        let archived = client.archive(&table, &dir, ArchiveOptions { until, trim, force })?;
        archived.files.iter().for_each(|file| say!("wrote {}", file.display()));
        let (first, end) = (archived.offsets.start, archived.offsets.end);
        match (first == end, trim) {
            (true, _) => say!("there are no rows to archive"),
            (_, true) => say!("offsets {first} to {} are archived and trimmed", end - 1),
            (_, false) => say!("offsets {first} to {} are archived", end - 1),
        }
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Drop {
    /// The table
    table: String,
}

impl Drop {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        client.drop_table(&self.table)?;
        say!("dropped table {}", self.table);
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Unsubscribe {
    /// A table, a subject or a pattern
    #[arg(value_name = "PATTERN")]
    table: String,
    /// The subscription's action or group. Without it, every subscription that has none is ended
    #[arg(long, visible_alias = "group", value_name = "NAME")]
    action: Option<String>,
    /// Keep the saved position, so that the action can go on from it later
    #[arg(long, requires = "action")]
    keep_offset: bool,
}

impl Unsubscribe {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        match &self.action {
            Some(action) => client.unsubscribe(&self.table, Some(action), !self.keep_offset)?,
            None => client.unsubscribe_unnamed(&self.table)?,
        }
        say!("unsubscribed from {}", self.table);
        Ok(())
    }
}
