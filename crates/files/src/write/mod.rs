//! Writing.

mod binary;
pub(crate) mod clock;
mod lines;
mod spell;
mod table;
mod xlsx;

use std::io::{self, BufWriter, Write};

use arrow_array::RecordBatch;
pub use spell::Speller;
use tabletide_model::Schema;

/// A format that can be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Format {
    /// Aligned columns, for people
    #[default]
    Table,
    /// Comma-separated text, with exact values
    Csv,
    /// One JSON object a line
    Jsonl,
    /// An Arrow IPC stream
    Arrow,
    /// Apache Parquet
    Parquet,
    /// A workbook for spreadsheets
    Xlsx,
}

impl Format {
    /// Whether flushed rows can be read before the export is finished.
    pub fn is_streaming(self) -> bool {
        !matches!(self, Self::Parquet | Self::Xlsx)
    }
}

type Out = BufWriter<Box<dyn Write + Send>>;

/// One format.
trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch, out: &mut Out) -> io::Result<()>;

    /// Passes on a header that no row has followed yet.
    fn flush(&mut self, _out: &mut Out) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self, out: &mut Out) -> io::Result<()> {
        self.flush(out)
    }
}

/// Moves encoded bytes to the output.
fn pass_on(encoded: &mut Vec<u8>, out: &mut Out) -> io::Result<()> {
    out.write_all(encoded.drain(..).as_slice())
}

/// Writes batches in one format. Errors of the output, such as a closed pipe, keep their kind.
pub struct Export {
    encoder: Box<dyn Encoder>,
    schema: Schema,
    out: Out,
}

impl Export {
    /// If `out` is a `terminal`, control characters are spelled out and binary formats are refused.
    pub fn new(
        out: Box<dyn Write + Send>,
        schema: &Schema,
        format: Format,
        terminal: bool,
    ) -> tabletide_model::Result<Self> {
        tabletide_model::ensure!(
            !terminal || matches!(format, Format::Table | Format::Csv | Format::Jsonl),
            Invalid,
            "this format is not text, so it is not written to a terminal; redirect it to a file"
        );
        let encoder: Box<dyn Encoder> = match format {
            Format::Table => Box::new(table::Table::new(schema)),
            Format::Csv => Box::new(lines::Csv::new(schema, terminal)),
            Format::Jsonl => Box::new(lines::Jsonl::new(schema)),
            Format::Arrow => Box::new(binary::Arrow::new(schema)?),
            Format::Parquet => Box::new(binary::Parquet::new(schema)?),
            Format::Xlsx => Box::new(xlsx::Xlsx::new(schema)),
        };
        Ok(Self { encoder, schema: schema.clone(), out: BufWriter::with_capacity(1 << 16, out) })
    }

    /// Adds rows, which have the schema's types. Symbols may also be plain text.
    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let fits = |(array, field): (&arrow_array::ArrayRef, &arrow_schema::FieldRef)| {
            let is_symbol = matches!(field.data_type(), arrow_schema::DataType::Dictionary(..));
            let found = array.data_type();
            found == field.data_type() || is_symbol && *found == arrow_schema::DataType::Utf8
        };
        let (arrays, fields) = (batch.columns(), self.schema.arrow().fields());
        if arrays.len() != fields.len() || !arrays.iter().zip(fields).all(fits) {
            let message = format!("a batch does not have the columns {}", self.schema);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        self.encoder.write(batch, &mut self.out)
    }

    /// Passes on all rows so far, if the format [is streaming](Format::is_streaming).
    pub fn flush(&mut self) -> io::Result<()> {
        self.encoder.flush(&mut self.out)?;
        self.out.flush()
    }

    /// Completes the file.
    pub fn finish(mut self) -> io::Result<()> {
        self.encoder.finish(&mut self.out)?;
        self.out.flush()
    }
}
