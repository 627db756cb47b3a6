//! Reading. A file is checked to its end before any row is given out; a live pipe as it arrives.

mod binary;
mod options;
mod pages;
mod source;
mod text;

use arrow_array::{ArrayRef, RecordBatch};
use tabletide_model::{Result, Schema, ensure, limits};

pub use options::{DateOrder, DecimalMark, Epoch, InputFormat, ReadOptions};
pub use source::Input;
use source::{Body, Source};

use crate::stored;

/// Converted rows kept from the check of a file. The rest are read a second time.
const KEPT_BYTES: usize = 64 << 20;
/// A batch of more than one row is halved until it is this small.
const BATCH_BYTES: usize = 4 << 20;

/// Some rows, as one array for each column of the schema.
type Arrays = Vec<ArrayRef>;
type Parts = Box<dyn Iterator<Item = Result<Arrays>> + Send>;

/// The rows of a file or pipe, as batches. It ends after its first error.
pub struct Import {
    schema: Schema,
    rows: Option<u64>,
    notes: Vec<String>,
    parts: Parts,
    /// What remains of a part that was too large, next rows last.
    halves: Vec<Arrays>,
}

impl Import {
    /// Opens `input` for `table`, or for a new table whose schema is inferred.
    ///
    /// Unless the import [is live](Self::is_live), all of it has been checked when this returns.
    /// `progress` gets the bytes checked and the total, from 0 again if a late row changes a type.
    pub fn open(
        input: Input,
        table: Option<&Schema>,
        options: &ReadOptions,
        mut progress: impl FnMut(u64, Option<u64>),
    ) -> Result<Self> {
        options.check_zone()?;
        let is_upload = matches!(input, Input::Upload(_));
        let source = Source::open(input)?;
        let format = if options.format.is_some() { options.format } else { source.format()? };
        let has_footer = source.head == source::ARROW_FILE;
        match (format, source.body, table) {
            (Some(InputFormat::Arrow), Body::Pipe(pipe), Some(table)) if !has_footer => {
                binary::live(pipe, table, options)
            }
            (Some(format @ (InputFormat::Arrow | InputFormat::Parquet)), body, _) => {
                let file = binary::File { region: body.spool(&mut progress)?, format, has_footer };
                if is_upload {
                    file.check_upload(table)?;
                }
                file.check(table, options, &mut progress)
            }
            (_, Body::Pipe(pipe), Some(table)) => text::live(pipe, format, table, options),
            (_, body, _) => {
                text::check(body.spool(&mut progress)?, format, table, options, &mut progress)
            }
        }
    }

    fn new(schema: Schema, rows: Option<u64>, notes: Vec<String>, parts: Parts) -> Self {
        Self { schema, rows, notes, parts, halves: Vec::new() }
    }

    /// The table's schema, or the inferred one.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The number of rows in all, unless it is live.
    pub fn rows(&self) -> Option<u64> {
        self.rows
    }

    /// Whether rows are given out as they arrive, so that an error may follow some of them.
    pub fn is_live(&self) -> bool {
        self.rows.is_none()
    }

    /// What the user should hear: lines taken as a title, and cells that made a column text.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let next = self.halves.pop().map(Ok).or_else(|| self.parts.next());
            let Some(arrays) = next.transpose()? else { return Ok(None) };
            let arrays = arrays.iter().map(stored::compact).collect::<Result<Arrays, _>>()?;
            let (rows, bytes) = (arrays[0].len(), size(&arrays));
            if rows > 1 && (bytes > BATCH_BYTES || rows > limits::BATCH_ROWS) {
                for (start, count) in [(rows / 2, rows - rows / 2), (0, rows / 2)] {
                    self.halves.push(arrays.iter().map(|a| a.slice(start, count)).collect());
                }
            } else if rows > 0 {
                check_row_size(bytes)?;
                return Ok(Some(stored::batch(&self.schema, arrays)?));
            }
        }
    }
}

impl Iterator for Import {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_batch();
        if batch.is_err() {
            (self.parts, self.halves) = (Box::new(std::iter::empty()), Vec::new());
        }
        batch.transpose()
    }
}

fn size(arrays: &[ArrayRef]) -> usize {
    let size = |array: &ArrayRef| {
        array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size())
    };
    arrays.iter().map(size).sum()
}

fn check_row_size(bytes: usize) -> Result<()> {
    let most = limits::BATCH_BYTES;
    ensure!(bytes <= most, Limit, "a row has {bytes} bytes; the most is {most}");
    Ok(())
}

/// Refuses columns that are not the table's, in the words of any other publish.
fn check_names<'a>(names: impl Iterator<Item = &'a str>, table: &Schema) -> Result<()> {
    use arrow_schema::{DataType, Field};
    let fields: Vec<_> = names.map(|name| Field::new(name, DataType::Null, true)).collect();
    let empty = RecordBatch::new_empty(arrow_schema::Schema::new(fields).into());
    tabletide_model::convert::conform(&empty, table, None).map(drop)
}

/// The reason that ends the refusal of a value, without the value's own text.
fn why(error: &tabletide_model::Error) -> &str {
    error.message().rsplit(": ").next().unwrap_or_default()
}

/// Names the option that settles a refusal about zones.
fn with_zone_option(error: tabletide_model::Error) -> tabletide_model::Error {
    match why(&error).contains(", so name the zone") {
        true => tabletide_model::Error::new(error.code(), format!("{} (--zone)", error.message())),
        false => error,
    }
}
