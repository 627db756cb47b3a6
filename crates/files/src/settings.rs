//! What a user may say about the table that a file becomes.

use clap::Args;
use tabletide_model::convert::parse_duration;
use tabletide_model::{Definition, Result, Retention, Schema, Storage, TableInfo, ensure};

/// How a new table is set up.
#[derive(Args)]
#[command(next_help_heading = "The table")]
pub struct Settings {
    /// durable (the default): synced to disk before rows are acknowledged; memory; or blink,
    /// which keeps only its last publish
    #[arg(long)]
    storage: Option<Storage>,
    /// The column that subscribers can filter on
    #[arg(long, value_name = "COLUMN")]
    pub filter_column: Option<String>,
    /// The column that --since, --until and replay go by, in place of commit time
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// Drop a row if a retained one has the same values in these columns
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',', value_parser = trimmed)]
    dedupe_on: Vec<String>,
    /// Keep only this many of the newest rows
    #[arg(long, value_name = "N")]
    retain_rows: Option<u64>,
    /// Keep only about this much: a number of bytes, or such as 500MB or 2GiB
    #[arg(long, value_name = "N", value_parser = bytes)]
    retain_bytes: Option<u64>,
    /// Keep rows only this long, such as 90s, 2h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    retain_for: Option<std::time::Duration>,
    /// On a cluster, replicate it in this Raft group: any number from 2
    #[arg(long, value_name = "N")]
    raft_group: Option<u32>,
}

impl Settings {
    /// A table with these columns.
    pub fn define(&self, schema: Schema) -> Definition {
        self.apply(schema.into())
    }

    /// Refuses a table that was made with other settings than those given.
    pub fn check(&self, TableInfo { subject, definition, .. }: &TableInfo) -> Result<()> {
        ensure!(
            self.apply(definition.clone()) == *definition,
            TableExists,
            "table {subject} exists with other settings; leave them out, or drop it first"
        );
        Ok(())
    }

    /// The definition with each setting that was given in place of its own.
    fn apply(&self, base: Definition) -> Definition {
        let Retention { rows, bytes, age } = base.retention;
        Definition {
            schema: base.schema,
            storage: self.storage.or(base.storage),
            filter_column: self.filter_column.clone().or(base.filter_column),
            time_column: self.time_column.clone().or(base.time_column),
            dedupe_on: if self.dedupe_on.is_empty() {
                base.dedupe_on
            } else {
                self.dedupe_on.clone()
            },
            retention: Retention {
                rows: self.retain_rows.or(rows),
                bytes: self.retain_bytes.or(bytes),
                age: self.retain_for.or(age),
            },
            raft_group: self.raft_group.or(base.raft_group),
        }
    }
}

/// Reads an item of a list, without the spaces around it.
pub fn trimmed(text: &str) -> Result<String> {
    Ok(text.trim().into())
}

/// Reads a size such as 500MB.
pub fn bytes(text: &str) -> Result<u64, parse_size::Error> {
    // With more digits, the library can wrap around to 0.
    if text.bytes().filter(u8::is_ascii_digit).count() > 19 {
        return Err(parse_size::Error::PosOverflow);
    }
    parse_size::parse_size(text)
}
