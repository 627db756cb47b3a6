//! `tabletide tables` and `tabletide status`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use indicatif::HumanBytes;
use serde_json::{Value as Json, json};
use tabletide_client::{Client, Definition, Schema, Storage, SubscriptionInfo, TableInfo, Value};
use tabletide_files::Format;
use tabletide_model::batch::{Packer, RowBuilder};

use crate::output::{Output, OutputOptions};
use crate::say;

#[derive(Args)]
pub(crate) struct Report {
    /// For people, or for programs
    #[arg(long, value_enum, default_value = "table")]
    format: Style,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Style {
    Table,
    Json,
}

impl Report {
    pub(crate) fn tables(self, client: &Client) -> Result<()> {
        let tables = client.tables()?;
        match self.format {
            Style::Json => print_json(&tables.iter().map(table_json).collect()),
            Style::Table => print_tables(&tables),
        }
    }

    pub(crate) fn status(self, client: &Client) -> Result<()> {
        let status = client.status()?;
        if self.format == Style::Json {
            let tables: Json = status.tables.iter().map(table_json).collect();
            let subscriptions: Json = status.subscriptions.iter().map(subscription_json).collect();
            return print_json(&json!({ "tables": tables, "subscriptions": subscriptions }));
        }
        print_tables(&status.tables)?;
        if status.subscriptions.is_empty() {
            return Ok(());
        }
        writeln!(io::stdout())?;
        print_subscriptions(&status.subscriptions)
    }
}

fn print_json(json: &Json) -> Result<()> {
    Ok(writeln!(io::stdout(), "{json:#}")?)
}

/// A table as programs are shown it.
pub fn table_json(TableInfo { subject, definition, offsets, bytes, .. }: &TableInfo) -> Json {
    let Definition { schema, storage, filter_column, time_column, dedupe_on, retention } =
        definition;
    let columns = schema.columns().iter().map(|c| json!({ "name": c.name, "type": c.column_type }));
    json!({
        "table": subject,
        "storage": storage,
        "rows": offsets.end - offsets.start,
        "earliest_offset": offsets.start,
        "next_offset": offsets.end,
        "bytes": bytes,
        "columns": columns.collect::<Json>(),
        "filter_column": filter_column,
        "time_column": time_column,
        "dedupe_on": dedupe_on,
        "retain_rows": retention.rows,
        "retain_bytes": retention.bytes,
        "retain_seconds": retention.age.map(|age| age.as_secs_f64()),
    })
}

/// A subscription as programs are shown it.
pub fn subscription_json(subscription: &SubscriptionInfo) -> Json {
    let SubscriptionInfo { subject, action, peer, push, offset, lag, trouble } = subscription;
    json!({
        "table": subject,
        "action": action,
        "connected": peer.is_some(),
        "peer": peer,
        "push_to": push.as_ref().map(ToString::to_string),
        "offset": offset,
        "lag": lag,
        "trouble": trouble,
    })
}

fn print_tables(tables: &[TableInfo]) -> Result<()> {
    if tables.is_empty() {
        say!("there are no tables; make one with `tabletide create` or `tabletide publish`");
        return Ok(());
    }
    let mut listing = Listing::new(
        "table string, storage string, rows uint64, earliest uint64, next uint64, size string, columns string",
    )?;
    for TableInfo { subject, definition, offsets, bytes, .. } in tables {
        let storage =
            if definition.storage == Some(Storage::Memory) { "memory" } else { "durable" };
        let (size, columns) = (HumanBytes(*bytes).to_string(), definition.schema.to_string());
        let [rows, earliest, next] =
            [offsets.end - offsets.start, offsets.start, offsets.end].map(Value::from);
        let [table, storage, size, columns] =
            [subject.as_str(), storage, &size, &columns].map(Value::from);
        listing.add(&[table, storage, rows, earliest, next, size, columns])?;
    }
    listing.print()
}

fn print_subscriptions(subscriptions: &[SubscriptionInfo]) -> Result<()> {
    let mut listing =
        Listing::new("table string, action string, offset uint64, lag uint64, subscriber string")?;
    for SubscriptionInfo { subject, action, peer, push, offset, lag, trouble } in subscriptions {
        let who = push.as_ref().map(|receiver| format!("push to {receiver}")).or(peer.clone());
        let trouble = trouble.as_ref().map_or(String::new(), |trouble| format!(": {trouble}"));
        let who = who.unwrap_or("not connected".into()) + &trouble;
        let (table, action) = (subject.as_str().into(), action.as_deref().into());
        listing.add(&[table, action, (*offset).into(), (*lag).into(), who.as_str().into()])?;
    }
    listing.print()
}

/// Rows to be shown as any table's are.
struct Listing {
    schema: Schema,
    rows: RowBuilder,
    packer: Packer,
}

impl Listing {
    fn new(columns: &str) -> Result<Self> {
        let schema = columns.parse()?;
        Ok(Self { rows: RowBuilder::new(&schema, None), schema, packer: Packer::default() })
    }

    fn add(&mut self, row: &[Value]) -> Result<()> {
        Ok(self.rows.push(row, &mut self.packer)?)
    }

    fn print(mut self) -> Result<()> {
        let options = OutputOptions { format: Some(Format::Table), ..OutputOptions::default() };
        let mut output = Output::open(&self.schema, &options)?;
        output.write(&self.rows.finish(&mut self.packer)?.to_arrow(&self.schema)?)?;
        output.finish()
    }
}
