//! `tabletide sql`.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::FieldRef;
use clap::Args;
use tabletide_client::{Client, Column, ColumnType, Schema};
use tabletide_files::Format;
use tabletide_model::convert::to_type;
use tabletide_model::limits::NAME_BYTES;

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

/// The columns in which a result is written. What no column type holds, such as a struct, is text.
fn writable(result: &arrow_schema::Schema) -> Result<Schema> {
    let mut names = HashSet::new();
    let column = |field: &FieldRef| {
        // An expression names its column, and a join can give two columns the same name.
        let name = field.name().replace(char::is_control, " ");
        let name = &name[..name.floor_char_boundary(NAME_BYTES - 8)];
        let later = (1..).map(|nth| format!("{name}_{nth}"));
        let mut choices = [name.to_owned()].into_iter().chain(later);
        let name = choices.find(|name| !name.is_empty() && names.insert(name.clone()));
        let column_type = ColumnType::from_arrow(field.data_type()).unwrap_or(ColumnType::String);
        Column::new(name.expect("numbers are endless"), column_type)
    };
    Ok(Schema::new(result.fields().iter().map(column).collect())?)
}

fn convert(rows: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let column = |(array, column): (&ArrayRef, &Column)| {
        let array = match ColumnType::from_arrow(array.data_type()) {
            Ok(_) => to_type(array, &column.column_type, None)?,
            Err(_) => spell(array)?,
        };
        Ok((column.name.clone(), array))
    };
    let columns = rows.columns().iter().zip(schema.columns()).map(column);
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

fn spell(array: &ArrayRef) -> Result<ArrayRef> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("null"))?;
    let text = |row| array.is_valid(row).then(|| formatter.value(row).to_string());
    Ok(Arc::new((0..array.len()).map(text).collect::<StringArray>()))
}
