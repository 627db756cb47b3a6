//! `tabletide sql`.

use anyhow::Result;
use clap::Args;
use tabletide_client::Client;
use tabletide_files::Format;
use tabletide_files::results::{convert, writable};

use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::{Output, OutputOptions, reader_has_gone};

#[derive(Args)]
pub(crate) struct Sql {
    /// The query, or - to read it from standard input
    #[arg(allow_hyphen_values = true)]
    pub(crate) query: String,
    /// By default, table on a terminal and csv elsewhere
    #[arg(long, value_enum)]
    pub(crate) format: Option<Format>,
}

impl Sql {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let text = match self.query.as_str() {
            "-" => std::io::read_to_string(std::io::stdin())?,
            _ => self.query,
        };
        let mut query = client.sql(&text)?;
        // Making or dropping a view gives no columns.
        if query.schema().fields().is_empty() {
            return Ok(query.try_for_each(|rows| rows.map(drop))?);
        }
        let (interrupt, schema) = (Interrupt::watch()?, writable(&query.schema())?);
        let options = OutputOptions { format: self.format, ..OutputOptions::default() };
        let mut output = Output::open(&schema, &options)?;
        while !query.is_finished() && !interrupt.has_come() && !reader_has_gone() {
            if let Some(rows) = query.poll(PATIENCE)? {
                output.write(&convert(&rows, &schema)?)?;
            }
        }
        output.finish()
    }
}
