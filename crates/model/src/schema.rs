//! A table's columns.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{Field, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{ColumnType, Error, Result, ensure, error, limits};

/// The name of the column in which files and queries give each row's offset.
pub const OFFSET_COLUMN: &str = "_offset";

/// One column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Its name, which is matched exactly as spelled.
    pub name: String,
    /// What it holds.
    pub column_type: ColumnType,
    /// Whether it was added after the table was made. Publishers may leave such a column out.
    pub added: bool,
    /// Labels that come back on the Arrow field.
    pub metadata: BTreeMap<String, String>,
}

impl Column {
    /// A column without metadata.
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self { name: name.into(), column_type, added: false, metadata: BTreeMap::new() }
    }

    fn check(&self) -> Result<()> {
        let (name, most) = (&self.name, limits::NAME_BYTES);
        ensure!(name.len() <= most, Limit, "a column name may have at most {most} bytes");
        ensure!(!name.is_empty(), Invalid, "a column has no name");
        ensure!(!name.contains(char::is_control), Invalid, "{name:?} has a control character");
        let bytes: usize = self.metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        let most = limits::METADATA_BYTES;
        ensure!(bytes <= most, Limit, "column {name:?} has more than {most} bytes of metadata");
        self.column_type.to_string().parse::<ColumnType>().map(drop)
    }

    fn field(&self) -> Field {
        let metadata: std::collections::HashMap<_, _> = self.metadata.clone().into_iter().collect();
        Field::new(&self.name, self.column_type.arrow(), true).with_metadata(metadata)
    }
}

/// Reads `price float64`, or `"unit price" float64`.
impl FromStr for Column {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let parts = match text.strip_prefix('"') {
            Some(quoted) => quoted.rsplit_once('"').map(|(n, t)| (n.replace("\"\"", "\""), t)),
            None => text.split_once(char::is_whitespace).map(|(n, t)| (n.to_owned(), t)),
        };
        let (name, column_type) = parts.ok_or_else(|| {
            error!(
                Invalid,
                "{text:?} is not a column; give a name and a type, as in: price float64"
            )
        })?;
        let column_type =
            column_type.parse().map_err(|e: Error| e.within(format_args!("column {name:?}")))?;
        Ok(Self::new(name, column_type))
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            write!(f, "{} {}", self.name, self.column_type)
        } else {
            write!(f, "\"{}\" {}", self.name.replace('"', "\"\""), self.column_type)
        }
    }
}

/// Checked, ordered columns; cheap to clone.
///
/// Columns are only ever added at the end, so a column's position is its stable id, and the
/// number of columns is the schema's version.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Column>", into = "Vec<Column>")]
pub struct Schema {
    columns: Arc<[Column]>,
    symbols: Arc<[usize]>,
    arrow: SchemaRef,
}

impl PartialEq for Schema {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.columns, &other.columns) || self.columns == other.columns
    }
}

impl Schema {
    /// Checks the columns' number and names.
    pub fn new(columns: Vec<Column>) -> Result<Self> {
        let most = limits::COLUMNS;
        ensure!(!columns.is_empty(), Invalid, "a table needs at least one column");
        ensure!(columns.len() <= most, Limit, "a table may have at most {most} columns");
        let mut names = HashSet::new();
        for column in &columns {
            column.check()?;
            ensure!(names.insert(&column.name), Invalid, "two columns are named {:?}", column.name);
        }
        let fields: Vec<_> = columns.iter().map(Column::field).collect();
        let is_symbol = |&position: &usize| columns[position].column_type == ColumnType::Symbol;
        let symbols = (0..columns.len()).filter(is_symbol).collect();
        Ok(Self {
            columns: columns.into(),
            symbols,
            arrow: arrow_schema::Schema::new(fields).into(),
        })
    }

    /// The schema that holds every value of an Arrow schema.
    pub fn from_arrow(arrow: &arrow_schema::Schema) -> Result<Self> {
        let column = |field: &Arc<Field>| {
            let column_type = ColumnType::from_arrow(field.data_type())
                .map_err(|e| e.within(format_args!("column {:?}", field.name())))?;
            let metadata = field.metadata().iter().map(|(k, v)| (k.clone(), v.clone())).collect();
            Ok(Column { metadata, ..Column::new(field.name(), column_type) })
        };
        Self::new(arrow.fields().iter().map(column).collect::<Result<_>>()?)
    }

    /// The columns in order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The positions of the symbol columns. The nth of them has a batch's nth dictionary.
    pub fn symbols(&self) -> &[usize] {
        &self.symbols
    }

    /// The schema of the Arrow batches that subscribers get.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    /// The position of a column; the error lists those that exist.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.columns.iter().position(|column| column.name == name).ok_or_else(|| {
            let names: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
            error!(Schema, "there is no column {name:?}; the columns are {}", names.join(", "))
        })
    }

    /// These columns, after one for each row's offset.
    pub fn with_offsets(&self) -> Result<Self> {
        let free = self.columns.iter().all(|column| column.name != OFFSET_COLUMN);
        ensure!(
            free,
            Schema,
            "offsets go in {OFFSET_COLUMN}, but the table has a column of its own with that name"
        );
        let offsets = Column::new(OFFSET_COLUMN, ColumnType::UInt64);
        Self::new([offsets].into_iter().chain(self.columns.iter().cloned()).collect())
    }

    /// The columns at `positions`, in that order.
    pub fn project(&self, positions: &[usize]) -> Result<Self> {
        Self::new(positions.iter().map(|&position| self.columns[position].clone()).collect())
    }
}

/// Reads `ts timestamp, sym symbol, price decimal(12,2)`.
impl FromStr for Schema {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut depth, mut quoted) = (0, false);
        let separates = |c: char| {
            match c {
                '"' => quoted = !quoted,
                '(' if !quoted => depth += 1,
                ')' if !quoted => depth -= 1,
                _ => {}
            }
            c == ',' && depth == 0 && !quoted
        };
        let columns = text.split(separates).filter(|column| !column.trim().is_empty());
        Self::new(columns.map(str::parse).collect::<Result<_>>()?)
    }
}

impl TryFrom<Vec<Column>> for Schema {
    type Error = Error;

    fn try_from(columns: Vec<Column>) -> Result<Self> {
        Self::new(columns)
    }
}

impl From<Schema> for Vec<Column> {
    fn from(schema: Schema) -> Self {
        schema.columns.to_vec()
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.columns.iter().map(Column::to_string).collect();
        f.write_str(&columns.join(", "))
    }
}
