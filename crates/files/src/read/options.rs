//! What a user may say about a file. Every option settles something that is otherwise detected.

use tabletide_model::{Column, ColumnType, Result, Schema, Unit, convert, error};

/// How to read a file.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
pub struct ReadOptions {
    /// Format of the file [default: from its content and extension]
    #[cfg_attr(feature = "clap", arg(long, value_enum))]
    pub format: Option<InputFormat>,
    /// Character between cells, or "tab" [default: detected among , ; tab |]
    #[cfg_attr(feature = "clap", arg(long, value_name = "CHAR"))]
    pub separator: Option<String>,
    /// Encoding of text without a byte-order mark, such as windows-1252 [default: utf-8]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub encoding: Option<String>,
    /// How to read a date such as 01/02/2024
    #[cfg_attr(feature = "clap", arg(long, value_enum, value_name = "ORDER"))]
    pub date_order: Option<DateOrder>,
    /// How to read a number such as 1,234
    #[cfg_attr(feature = "clap", arg(long, value_enum, value_name = "MARK"))]
    pub decimal_mark: Option<DecimalMark>,
    /// Zone of the times that have none, such as UTC or America/New_York
    #[cfg_attr(feature = "clap", arg(long, allow_hyphen_values = true))]
    pub zone: Option<String>,
    /// Read whole numbers in timestamp and date columns as this unit since 1970
    #[cfg_attr(feature = "clap", arg(long, value_enum, value_name = "UNIT"))]
    pub epoch: Option<Epoch>,
    /// Number of lines above the header [default: detected]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub skip_lines: Option<u64>,
    /// The first row is data, in the order of the table's columns or of --types
    #[cfg_attr(feature = "clap", arg(long))]
    pub no_header: bool,
    /// Types for some or all columns of a new table, as in "zip string, price decimal(12,2)"
    #[cfg_attr(feature = "clap", arg(long, value_name = "COLUMNS"))]
    pub types: Option<Schema>,
    /// Columns of a new table that become symbols if they hold text.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub symbols: Vec<String>,
}

/// A format that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum InputFormat {
    /// Text with a separator between cells
    Csv,
    /// Text with a tab between cells
    Tsv,
    /// One JSON object a line
    Jsonl,
    /// Apache Parquet
    Parquet,
    /// An Arrow IPC file or stream
    Arrow,
}

/// The order of day and month in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum DateOrder {
    /// Day first: 31/01/2024
    Dmy,
    /// Month first: 01/31/2024
    Mdy,
}

/// The character before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum DecimalMark {
    /// 1,234.5
    #[cfg_attr(feature = "clap", value(alias = "."))]
    Point,
    /// 1.234,5
    #[cfg_attr(feature = "clap", value(alias = ","))]
    Comma,
}

/// What a Unix time counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Epoch {
    /// Seconds
    S,
    /// Milliseconds
    Ms,
    /// Microseconds
    Us,
    /// Nanoseconds
    Ns,
}

impl Epoch {
    pub(super) fn unit(self) -> Unit {
        [Unit::Second, Unit::Milli, Unit::Micro, Unit::Nano][self as usize]
    }
}

impl ReadOptions {
    /// Refuses an unknown zone, even if no value would need it.
    pub(super) fn check_zone(&self) -> Result<()> {
        let day: arrow_array::ArrayRef =
            std::sync::Arc::new(arrow_array::Date32Array::from(vec![0]));
        let naive = ColumnType::Timestamp(Unit::Second, None);
        convert::to_type(&day, &naive, self.zone.as_deref()).map(drop)
    }

    pub(super) fn separator_byte(&self) -> Result<Option<u8>> {
        match self.separator.as_deref().map(str::as_bytes) {
            None => Ok(None),
            Some(b"tab" | b"\\t") => Ok(Some(b'\t')),
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Ok(Some(byte)),
            Some(_) => Err(error!(Invalid, "--separator takes one ASCII character, or \"tab\"")),
        }
    }

    /// The columns named by `--types`.
    pub(super) fn typed(&self) -> &[Column] {
        self.types.as_ref().map_or(&[], Schema::columns)
    }

    /// The type that `--types` gives a column.
    pub(super) fn type_of(&self, name: &str) -> Option<&ColumnType> {
        self.typed().iter().find(|column| column.name == name).map(|column| &column.column_type)
    }

    /// The schema of a new table, given what the file holds.
    pub(super) fn new_schema(&self, mut columns: Vec<Column>) -> Result<Schema> {
        for column in &mut columns {
            if let Some(given) = self.type_of(&column.name) {
                column.column_type = given.clone();
            } else if column.column_type == ColumnType::String
                && self.symbols.contains(&column.name)
            {
                column.column_type = ColumnType::Symbol;
            }
        }
        let schema = Schema::new(columns)?;
        for column in self.typed() {
            schema.position(&column.name).map_err(|error| error.within("--types"))?;
        }
        Ok(schema)
    }
}
