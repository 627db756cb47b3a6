//! `tabletide publish`.

use anyhow::Result;
use clap::Args;
use tabletide_client::{Client, Code, TableInfo, Writer, WriterOptions, interrupt};
use tabletide_files::Import;
use tabletide_model::OpenWriter;

use crate::source::{Source, bar};
use crate::source_position::SourcePosition;
use crate::values::Settings;
use crate::{counted, say};

#[derive(Args)]
pub(crate) struct Publish {
    /// The table. If there is none, it is made from the file
    table: String,
    /// Store under this name how many of the source's rows are in the table. Given the same source
    /// again, it carries on after them. Any earlier writer of this name is shut out
    #[arg(long, value_name = "NAME")]
    writer: Option<String>,
    #[command(flatten)]
    pub(crate) source: Source,
    #[command(flatten)]
    settings: Settings,
}

impl Publish {
    pub(crate) fn run(mut self, client: &Client) -> Result<()> {
        // Before anything is made, so that a refusal leaves nothing behind.
        self.writer.as_deref().map(OpenWriter::check_name).transpose()?;
        let table = self.existing_table(client)?;
        self.source.read.symbols.extend(self.settings.filter_column.clone());
        let import = self.source.open(table.as_ref().map(|table| &table.definition.schema))?;
        if table.is_none() {
            let made =
                client.ensure_table(&self.table, self.settings.define(import.schema().clone()))?;
            say!("created table {}: {}", made.subject, made.definition.schema);
        }
        let options = WriterOptions { name: self.writer.clone(), ..WriterOptions::default() };
        let writer = client.writer_with(&self.table, options)?;
        let copied = self.copy(import, &writer);
        let flushed = writer.flush();
        let written = writer.written();
        let (rows, dropped) = (written.rows - written.duplicates, written.duplicates);
        let place = written.offsets.filter(|offsets| !offsets.is_empty());
        let place =
            place.map_or(String::new(), |o| format!(" at offsets {} to {}", o.start, o.end - 1));
        let dropped =
            if dropped > 0 { format!("; dropped {dropped} as duplicates") } else { String::new() };
        say!("published {} to {}{place}{dropped}", counted(rows, "row"), self.table);
        flushed?;
        copied
    }

    fn existing_table(&self, client: &Client) -> Result<Option<TableInfo>> {
        let table = match client.table(&self.table) {
            Err(error) if error.code() == Code::NoSuchTable => return Ok(None),
            other => other?,
        };
        self.settings.check(&table)?;
        Ok(Some(table))
    }

    fn copy(&self, import: Import, writer: &Writer) -> Result<()> {
        let bar = match import.rows() {
            Some(_) => bar("publishing {wide_bar} {human_pos}/{human_len} rows"),
            None => bar("published {human_pos} rows"),
        };
        bar.set_length(import.rows().unwrap_or(0));
        let mut position =
            self.writer.as_deref().map(|name| SourcePosition::of(writer, name)).transpose()?;
        for batch in import {
            interrupt::check()?;
            let batch = batch?;
            bar.inc(batch.num_rows() as u64);
            match &mut position {
                Some(position) => position.write(writer, &batch)?,
                None => writer.write(&batch)?,
            }
        }
        position.map_or(Ok(()), SourcePosition::finish)
    }
}
