//! Arrow streams and Parquet.

use std::io;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tabletide_model::{Column, Result, Schema, convert, error};

use super::{Encoder, Out, pass_on};
use crate::stored;

/// Encoded bytes in a Parquet row group, all of which are held in memory.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// A column gives up its dictionary beyond this. Larger ones, in many columns, miss the cache.
const DICTIONARY_BYTES: usize = 32 << 10;
const SYMBOL_BYTES: usize = 1 << 20;

// Both encoders write to a vector that is then emptied into the output, because their own errors
// would hide a closed pipe.

pub(super) struct Arrow {
    schema: Schema,
    writer: StreamWriter<Vec<u8>>,
}

impl Arrow {
    pub(super) fn new(schema: &Schema) -> Result<Self> {
        let schema = stored::labelled(schema, Clone::clone)?;
        Ok(Self { writer: StreamWriter::try_new(Vec::new(), schema.arrow())?, schema })
    }
}

impl Encoder for Arrow {
    fn write(&mut self, batch: &RecordBatch, out: &mut Out) -> io::Result<()> {
        self.writer.write(&as_stored(batch, &self.schema)?).map_err(io::Error::other)?;
        pass_on(self.writer.get_mut(), out)
    }

    fn flush(&mut self, out: &mut Out) -> io::Result<()> {
        pass_on(self.writer.get_mut(), out)
    }

    fn finish(&mut self, out: &mut Out) -> io::Result<()> {
        self.writer.finish().map_err(io::Error::other)?;
        pass_on(self.writer.get_mut(), out)
    }
}

pub(super) struct Parquet {
    schema: Schema,
    writer: ArrowWriter<Vec<u8>>,
}

impl Parquet {
    pub(super) fn new(schema: &Schema) -> Result<Self> {
        let schema = stored::labelled(schema, stored::in_parquet)?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        for &position in schema.symbols() {
            let path = vec![schema.columns()[position].name.clone()].into();
            properties = properties.set_column_dictionary_page_size_limit(path, SYMBOL_BYTES);
        }
        let writer =
            ArrowWriter::try_new(Vec::new(), schema.arrow().clone(), Some(properties.build()));
        Ok(Self {
            writer: writer.map_err(|e| error!(Invalid, "cannot write Parquet: {e}"))?,
            schema,
        })
    }
}

impl Encoder for Parquet {
    fn write(&mut self, batch: &RecordBatch, out: &mut Out) -> io::Result<()> {
        self.writer.write(&as_stored(batch, &self.schema)?)?;
        pass_on(self.writer.inner_mut(), out)
    }

    fn finish(&mut self, out: &mut Out) -> io::Result<()> {
        self.writer.finish()?;
        pass_on(self.writer.inner_mut(), out)
    }
}

fn as_stored(batch: &RecordBatch, schema: &Schema) -> io::Result<RecordBatch> {
    let array = |(array, column): (&ArrayRef, &Column)| {
        let array = convert::to_type(&stored::compact(array)?, &column.column_type, None)
            .map_err(|error| error.within(format_args!("column {:?}", column.name)))?;
        // Symbols that came as plain text.
        Ok(arrow_cast::cast(&array, &column.column_type.arrow())?)
    };
    let arrays: Result<_> = batch.columns().iter().zip(schema.columns()).map(array).collect();
    RecordBatch::try_new(schema.arrow().clone(), arrays.map_err(io::Error::other)?)
        .map_err(io::Error::other)
}
