//! Parquet and Arrow, whose columns already have types.

use std::fmt::Display;
use std::io::{BufReader, Seek};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow_schema::{DataType, Field};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::file::metadata::ColumnChunkMetaData;
use tabletide_model::{Column, ColumnType, Error, Result, Schema, convert, ensure, error, limits};

use super::source::{Bytes, Progress, Region, failed};
use super::{Arrays, Import, InputFormat, KEPT_BYTES, ReadOptions, check_row_size, pages, size};
use crate::{escape_controls, ipc, stored};

type Reader = Box<dyn RecordBatchReader + Send>;

/// A whole Parquet or Arrow file.
pub(super) struct File {
    pub(super) region: Region,
    pub(super) format: InputFormat,
    /// Whether it is Arrow's file form rather than its stream form.
    pub(super) has_footer: bool,
}

/// A reader's batches in the types of a schema.
struct Conformed {
    reader: Reader,
    schema: Schema,
    zone: Option<String>,
    rows: u64,
}

pub(super) fn live(pipe: Bytes, table: &Schema, options: &ReadOptions) -> Result<Import> {
    let reader = guarded(|| StreamReader::try_new_buffered(pipe, None))?;
    let parts = Conformed::new(Box::new(reader), Some(table), options)?;
    Ok(Import::new(table.clone(), None, Vec::new(), Box::new(parts)))
}

impl File {
    pub(super) fn check_upload(&self, table: Option<&Schema>) -> Result<()> {
        ensure!(
            self.format == InputFormat::Arrow,
            Invalid,
            "a server does not read Parquet; give the file to `tabletide publish`"
        );
        let width = table.map_or(0, |table| table.columns().len());
        ipc::check_upload(&self.region.file, self.region.len(), self.has_footer, width)
    }

    pub(super) fn check(
        self,
        table: Option<&Schema>,
        options: &ReadOptions,
        progress: Progress,
    ) -> Result<Import> {
        let (reader, expected_rows) = self.reader()?;
        let mut parts = Conformed::new(reader, table, options)?;
        let (mut kept, mut bytes, total) = (Vec::new(), 0, self.region.len());
        while let Some(arrays) = parts.next().transpose()? {
            check_row_sizes(&arrays)?;
            bytes += size(&arrays);
            if bytes <= KEPT_BYTES {
                kept.push(arrays);
            }
            let share = expected_rows.map(|rows| parts.rows as f64 / rows as f64 * total as f64);
            progress(share.map_or(bytes as u64, |share| share as u64).min(total), Some(total));
        }
        progress(total, Some(total));
        let (schema, rows) = (parts.schema.clone(), Some(parts.rows));
        let rest = match bytes <= KEPT_BYTES {
            true => None,
            false => {
                Some(Conformed { reader: self.reader()?.0, rows: 0, ..parts }.skip(kept.len()))
            }
        };
        let parts = kept.into_iter().map(Ok).chain(rest.into_iter().flatten());
        Ok(Import::new(schema, rows, Vec::new(), Box::new(parts)))
    }

    /// A reader from the start, and the number of rows if the file states it.
    fn reader(&self) -> Result<(Reader, Option<u64>)> {
        if self.format == InputFormat::Arrow && !self.has_footer {
            let bytes = self.region.clone();
            return Ok((Box::new(guarded(|| StreamReader::try_new_buffered(bytes, None))?), None));
        }
        let mut file = self.region.file.try_clone().map_err(failed)?;
        file.rewind().map_err(failed)?;
        if self.format == InputFormat::Arrow {
            self.check_footer()?;
            let file = BufReader::new(file);
            return Ok((Box::new(guarded(|| FileReader::try_new(file, None))?), None));
        }
        let stated = guarded(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
        guarded(|| pages::check(&self.region.file, stated.metadata()))?;
        let metadata = guarded(|| with_plain_text(&stated))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        // A null takes as much room as any other value of a fixed size, but none in the file.
        let columns = builder.parquet_schema().columns().iter();
        let fixed = columns.filter(|column| column.physical_type() == Type::FIXED_LEN_BYTE_ARRAY);
        let fixed: usize = fixed.map(|column| column.type_length().max(0) as usize).sum();
        check_row_size(fixed)?;
        let groups = builder.metadata().row_groups().iter();
        let widest = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
        let row_bytes =
            fixed.max(widest.unwrap_or(0).max(0) as usize) + 8 * builder.schema().fields().len();
        let rows = builder.metadata().file_metadata().num_rows().max(1) as u64;
        let builder = builder.with_batch_size(((3 << 20) / row_bytes.max(1)).max(1));
        let reader =
            RecordBatchIterator::new(guarded(|| builder.build())?, stated.schema().clone());
        Ok((Box::new(reader), Some(rows)))
    }

    /// Arrow's reader reserves what the last bytes declare before it looks at the file's size.
    fn check_footer(&self) -> Result<()> {
        let (size, mut trailer) = (self.region.len(), [0; 10]);
        guarded(|| self.region.file.read_exact_at(&mut trailer, size.saturating_sub(10)))?;
        let fits = guarded(|| read_footer_length(trailer))? as u64 <= size;
        if fits { Ok(()) } else { Err(unreadable("its footer is larger than the whole")) }
    }
}

impl Conformed {
    fn new(reader: Reader, table: Option<&Schema>, options: &ReadOptions) -> Result<Self> {
        let found = reader.schema();
        let schema = match table {
            Some(table) => table.clone(),
            None => {
                let mut columns: Vec<Column> = Schema::from_arrow(&found)?.into();
                columns.iter_mut().for_each(stored::restore);
                options.new_schema(columns)?
            }
        };
        super::check_names(found.fields().iter().map(|field| field.name().as_str()), &schema)?;
        Ok(Self { reader, schema, zone: options.zone.clone(), rows: 0 })
    }

    fn conform(&mut self, batch: &RecordBatch) -> Result<Arrays> {
        let before = self.rows;
        self.rows += batch.num_rows() as u64;
        let array = |column: &Column| match batch.column_by_name(&column.name) {
            None => Ok(arrow_array::new_null_array(&column.column_type.arrow(), batch.num_rows())),
            Some(array) => convert::to_type(array, &column.column_type, self.zone.as_deref())
                .map_err(|e| {
                    let row = before + e.rows().map_or(0, |rows| rows.start);
                    let place = format!("row {row}, column {:?}", column.name);
                    super::with_zone_option(e).within(place).with_rows(row..row + 1)
                }),
        };
        self.schema.columns().iter().map(array).collect()
    }
}

impl Iterator for Conformed {
    type Item = Result<Arrays>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = guarded(|| self.reader.next().transpose()).transpose()?;
        Some(batch.and_then(|batch| self.conform(&batch)))
    }
}

/// Has symbols that the file holds as plain text read as that. The reader would otherwise make a
/// dictionary of them, only for a publisher to make another.
fn with_plain_text(stated: &ArrowReaderMetadata) -> parquet::errors::Result<ArrowReaderMetadata> {
    let mut fields = stated.schema().fields().to_vec();
    let is_plain = |column: &ColumnChunkMetaData| {
        column
            .unencoded_byte_array_data_bytes()
            .is_some_and(|text| text <= column.uncompressed_size())
    };
    for leaf in 0..stated.parquet_schema().num_columns() {
        let field = &mut fields[stated.parquet_schema().get_column_root_idx(leaf)];
        let mut columns = stated.metadata().row_groups().iter().map(|group| group.column(leaf));
        if *field.data_type() == ColumnType::Symbol.arrow() && columns.all(is_plain) {
            *field = Field::clone(field).with_data_type(DataType::Utf8).into();
        }
    }
    if fields[..] == stated.schema().fields()[..] {
        return Ok(stated.clone());
    }
    let options = ArrowReaderOptions::new().with_schema(arrow_schema::Schema::new(fields).into());
    ArrowReaderMetadata::try_new(stated.metadata().clone(), options)
}

/// Finds a row that no publish could hold, before any other has been published.
fn check_row_sizes(arrays: &Arrays) -> Result<()> {
    let rows = arrays[0].len();
    if size(arrays) <= limits::BATCH_BYTES || rows == 0 {
        return Ok(());
    }
    let half = |(start, count)| {
        let half = arrays.iter().map(|array| stored::compact(&array.slice(start, count)));
        half.collect::<Result<Arrays, _>>()
    };
    if rows == 1 {
        return check_row_size(size(&half((0, 1))?));
    }
    check_row_sizes(&half((0, rows / 2))?)?;
    check_row_sizes(&half((rows / 2, rows - rows / 2))?)
}

/// The decoders may panic on a damaged file.
fn guarded<T, E: Display>(decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(decoded) => decoded.map_err(|error| unreadable(&error.to_string())),
        Err(_) => Err(unreadable("it cannot be decoded")),
    }
}

fn unreadable(why: &str) -> Error {
    error!(Invalid, "the file is damaged, cut short or in another format: {}", escape_controls(why))
}
