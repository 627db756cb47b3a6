//! `tabletide replay`: several tables as one, whose columns are those of them all.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::{
    ArrayRef, DictionaryArray, RecordBatch, StringArray, UInt64Array, new_null_array,
};
use arrow_select::interleave::interleave;
use clap::Args;
use tabletide_client::{Client, Column, ColumnType, Merged, ReplayOptions, Schema, TableInfo};
use tabletide_model::convert::to_type;

use crate::interrupt::{Interrupt, PATIENCE};
use crate::output::{Output, OutputOptions, reader_has_gone};
use crate::values::Period;

#[derive(Args)]
pub(crate) struct Replay {
    /// The tables. Of rows with the same time, those of the table named first come first
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<String>,
    #[command(flatten)]
    period: Period,
    /// Keep the rows' own pace, this many times faster. Without it, they come at full speed
    #[arg(long, value_name = "FACTOR")]
    speed: Option<f64>,
    #[command(flatten)]
    output: OutputOptions,
}

impl Replay {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        let Self { tables, period: Period { since, until }, speed, output } = self;
        let names: Vec<_> = tables.iter().map(String::as_str).collect();
        let mut replay = client.replay(&names, ReplayOptions { since, until, speed })?;
        let union = Union::new(&replay.tables().collect::<Vec<_>>(), output.with_offsets)?;
        let mut output = Output::open(&union.schema, &output)?;
        let interrupt = Interrupt::watch()?;
        while output.left > 0 && !interrupt.has_come() {
            let wait = replay.time_to_next()?;
            if !wait.is_zero() {
                output.flush()?;
                if reader_has_gone() {
                    break;
                }
                std::thread::sleep(wait.min(PATIENCE));
                continue;
            }
            let Some(merged) = replay.next() else { break };
            output.write(&union.rows(&merged?)?)?;
        }
        output.finish()
    }
}

struct Union {
    schema: Schema,
    with_offsets: bool,
    /// For the `_table` column, which a single table does without.
    names: Option<ArrayRef>,
    /// For each of the tables' columns, its type, and its position in each table that has it.
    sources: Vec<(ColumnType, Vec<Option<usize>>)>,
}

impl Union {
    /// Columns of one name are one column. If their types differ, the later is named for its table.
    fn new(tables: &[&TableInfo], with_offsets: bool) -> Result<Self> {
        let (mut columns, mut sources) = (Vec::<Column>::new(), Vec::new());
        for (nth, table) in tables.iter().enumerate() {
            for (position, column) in table.definition.schema.columns().iter().enumerate() {
                let mut column = column.clone();
                if columns
                    .iter()
                    .any(|c| c.name == column.name && c.column_type != column.column_type)
                {
                    column.name = format!("{}.{}", &table.subject.as_str()[1..], column.name);
                }
                let at = columns.iter().position(|other| other.name == column.name).unwrap_or_else(
                    || {
                        sources.push((column.column_type.clone(), vec![None; tables.len()]));
                        columns.push(column);
                        columns.len() - 1
                    },
                );
                sources[at].1[nth] = Some(position);
            }
        }
        let names =
            StringArray::from_iter_values(tables.iter().map(|table| table.subject.as_str()));
        let names = (tables.len() > 1).then(|| Arc::new(names) as ArrayRef);
        columns.splice(..0, names.as_ref().map(|_| Column::new("_table", ColumnType::Symbol)));
        let schema = Schema::new(columns)?;
        let schema = if with_offsets { schema.with_offsets()? } else { schema };
        Ok(Self { schema, with_offsets, names, sources })
    }

    fn rows(&self, merged: &Merged) -> Result<RecordBatch> {
        let rows: Vec<_> = merged.rows().collect();
        let mut columns = Vec::<ArrayRef>::new();
        if self.with_offsets {
            let offset = |&(part, row): &(usize, usize)| {
                merged.parts[part].as_ref().map(|p| p.offsets.get(row))
            };
            columns.push(Arc::new(rows.iter().map(offset).collect::<UInt64Array>()));
        }
        if let Some(names) = &self.names {
            let keys: arrow_array::Int32Array =
                merged.order.iter().map(|&part| i32::from(part)).collect();
            columns.push(Arc::new(DictionaryArray::try_new(keys, names.clone())?));
        }
        for (column_type, positions) in &self.sources {
            // As text, symbols cost what their rows do, whatever their dictionaries hold.
            let plain =
                if *column_type == ColumnType::Symbol { &ColumnType::String } else { column_type };
            let arrays =
                merged.parts.iter().zip(positions).map(|(part, position)| match (part, position) {
                    (Some(part), Some(position)) => {
                        to_type(part.data.column(*position), plain, None)
                    }
                    _ => Ok(new_null_array(
                        &plain.arrow(),
                        part.as_ref().map_or(0, |part| part.rows()),
                    )),
                });
            let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
            columns.push(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &rows)?);
        }
        let names = self.schema.columns().iter().map(|column| &column.name);
        Ok(RecordBatch::try_from_iter(names.zip(columns))?)
    }
}
