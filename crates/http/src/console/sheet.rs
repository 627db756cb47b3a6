//! Rows as text, spelled as the command spells them, so that no digit passes through JavaScript.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use axum::response::Response;
use serde_json::{Value as Json, json};
use tabletide_files::Speller;
use tabletide_model::{Column, Offset, Result, Schema};

/// A wide table gets fewer rows.
const CELLS: usize = 500_000;
/// Once it has this much text, each further cell gets only a little.
const BYTES: usize = 16 << 20;
const LITTLE_BYTES: usize = 128;

pub(super) struct Sheet {
    schema: Schema,
    most: usize,
    cell_bytes: usize,
    bytes: usize,
    offsets: Vec<Offset>,
    columns: Vec<StringBuilder>,
}

impl Sheet {
    pub(super) fn new(schema: &Schema, most: usize, cell_bytes: usize) -> Self {
        let width = schema.columns().len();
        let most = most.clamp(1, CELLS / width);
        Self {
            schema: schema.clone(),
            most,
            cell_bytes,
            bytes: 0,
            offsets: Vec::new(),
            columns: (0..width).map(|_| StringBuilder::with_capacity(0, 0)).collect(),
        }
    }

    /// How many more rows it takes.
    pub(super) fn room(&self) -> usize {
        self.most - self.offsets.len()
    }

    pub(super) fn last_offset(&self) -> Option<Offset> {
        self.offsets.last().copied()
    }

    /// Adds as many of these rows of `batch`, each with its offset, as it has room for.
    pub(super) fn add(&mut self, batch: &RecordBatch, rows: impl Iterator<Item = (usize, Offset)>) {
        let (rows, mut scratch) = (Vec::from_iter(rows.take(self.room())), Vec::new());
        self.offsets.extend(rows.iter().map(|&(_, offset)| offset));
        for (cells, array) in self.columns.iter_mut().zip(batch.columns()) {
            let speller = Speller::new(array);
            for &(row, _) in &rows {
                let text = (!speller.is_null(row)).then(|| speller.text(row, &mut scratch));
                let most = if self.bytes < BYTES { self.cell_bytes } else { LITTLE_BYTES };
                self.bytes += text.map_or(0, |text| text.len().min(most));
                cells.append_option(text.map(|text| shortened(text, most)));
            }
        }
    }

    /// The offsets come first.
    pub(super) fn finish(mut self, mut about: Json, began: Instant) -> Result<Response> {
        let column = |column: &Column| json!({ "name": column.name, "type": column.column_type });
        about["columns"] = self.schema.columns().iter().map(column).collect();
        let cells = self.columns.iter_mut().map(|cells| Arc::new(cells.finish()) as ArrayRef);
        let offsets: ArrayRef = Arc::new(UInt64Array::from(self.offsets));
        super::arrow([offsets].into_iter().chain(cells).collect(), about, began)
    }
}

fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    match text.len() > most {
        true => {
            format!("{}… ({} bytes)", &text[..text.floor_char_boundary(most)], text.len()).into()
        }
        false => text.into(),
    }
}
