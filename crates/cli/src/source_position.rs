//! How `publish --writer` carries on: it stores the number of the source's rows that are in the
//! table, with a checksum of the last, so that another source is not mistaken for the same one.

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_cast::display::array_value_to_string;
use tabletide_client::Writer;

use crate::say;

pub(crate) struct SourcePosition {
    /// The writer's name.
    name: String,
    /// What an earlier run stored.
    stored_rows: u64,
    stored: Vec<u8>,
    /// Rows of the source that have come so far.
    rows: u64,
}

impl SourcePosition {
    pub(crate) fn of(writer: &Writer, name: &str) -> Result<Self> {
        let stored = writer.position().unwrap_or(b"0".into());
        let rows =
            str::from_utf8(&stored).ok().and_then(|text| text.split(' ').next()?.parse().ok());
        let stored_rows =
            rows.with_context(|| format!("writer {name} belongs to another program"))?;
        if stored_rows > 0 {
            say!(
                "writer {name} has stored {stored_rows} rows of its source; carrying on after them"
            );
        }
        Ok(Self { name: name.into(), stored_rows, stored, rows: 0 })
    }

    /// Writes those of the source's next rows that are not in the table yet.
    pub(crate) fn write(&mut self, writer: &Writer, batch: &RecordBatch) -> Result<()> {
        let (first, count) = (self.rows, batch.num_rows());
        self.rows += count as u64;
        let old = self.stored_rows.saturating_sub(first).min(count as u64) as usize;
        let after = |rows: usize| position(first + rows as u64, &batch.slice(rows - 1, 1));
        if old > 0 && first + old as u64 == self.stored_rows {
            ensure!(after(old)? == self.stored, self.another_source());
        }
        if old < count {
            writer.write_at(&batch.slice(old, count - old), &after(count)?)?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        ensure!(self.rows >= self.stored_rows, self.another_source());
        Ok(())
    }

    fn another_source(&self) -> String {
        let Self { name, stored_rows, .. } = self;
        format!(
            "this source does not begin with the {stored_rows} rows of writer {name}; use another name"
        )
    }
}

/// The checksum leaves out nulls, so that adding a column to the table does not change it.
fn position(rows: u64, last: &RecordBatch) -> Result<Vec<u8>> {
    let cells = last.columns().iter().filter(|cell| cell.is_valid(0));
    let cells = cells.map(|cell| array_value_to_string(cell, 0)).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("{rows} {:08x}", crc_fast::crc32_iscsi(cells.join("\n").as_bytes())).into())
}
