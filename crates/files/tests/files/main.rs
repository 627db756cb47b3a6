//! Files in, batches out, and back.

mod large;
mod live;
mod reading;
mod round_trip;
mod writing;

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use tabletide_files::{Export, Format, Import, Input, ReadOptions};
use tabletide_model::{Result, Schema};

/// An output that can be looked at while it is written.
#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Vec<u8>>>);

impl Sink {
    fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn schema(columns: &str) -> Schema {
    columns.parse().unwrap()
}

/// Opens bytes as a regular file without an extension.
fn open(bytes: impl AsRef<[u8]>, table: Option<&Schema>, options: &ReadOptions) -> Result<Import> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Import::open(Input::Path(file.path().into()), table, options, |_, _| {})
}

fn export(schema: &Schema, batches: &[RecordBatch], format: Format, terminal: bool) -> Vec<u8> {
    let sink = Sink::default();
    let mut export = Export::new(Box::new(sink.clone()), schema, format, terminal).unwrap();
    batches.iter().for_each(|batch| export.write(batch).unwrap());
    export.finish().unwrap();
    sink.bytes()
}

/// Rows as CSV, without the header.
fn rows(schema: &Schema, batches: &[RecordBatch]) -> String {
    let text = String::from_utf8(export(schema, batches, Format::Csv, false)).unwrap();
    text.split_once('\n').unwrap().1.into()
}

/// The schema on one line and then the rows, or the refusal.
fn shown(import: Result<Import>) -> String {
    match import {
        Ok(import) => {
            let schema = import.schema().clone();
            format!("{schema}\n{}", rows(&schema, &import.map(Result::unwrap).collect::<Vec<_>>()))
        }
        Err(error) => error.message().into(),
    }
}
