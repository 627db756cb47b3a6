//! A table that belongs to one connection.

use arrow_array::RecordBatch;
use tabletide_model::{Result, Schema, ensure, error, limits};

use super::{Object, Type, Vector};
use crate::limits::{OBJECT_BYTES, check_size};

#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) names: Vec<String>,
    /// At least one, and all of one length.
    pub(crate) columns: Vec<Vector>,
    /// If it was made as a stream table.
    pub(crate) stream: Option<Stream>,
}

/// What a stream table will be shared with.
#[derive(Clone, Default)]
pub(crate) struct Stream {
    pub(crate) key: Vec<String>,
    pub(crate) filter_column: Option<String>,
}

impl From<Table> for Object {
    fn from(table: Table) -> Self {
        Self::Table(table.into())
    }
}

impl Table {
    pub(crate) fn new<N: Into<String>>(
        columns: impl IntoIterator<Item = (N, Vector)>,
    ) -> Result<Self> {
        let named = columns.into_iter().map(|(name, column)| (name.into(), column));
        let (names, columns): (Vec<String>, Vec<_>) = named.unzip();
        Self::check_width(columns.len())?;
        let even = columns.iter().all(|column| column.len() == columns[0].len());
        ensure!(even, Invalid, "the columns are not all of one length");
        let table = Self { names, columns, stream: None };
        check_size(table.bytes(), 1).map(|()| table)
    }

    pub(crate) fn check_width(columns: usize) -> Result<()> {
        let most = limits::COLUMNS;
        ensure!((1..=most).contains(&columns), Limit, "a table has from 1 to {most} columns");
        Ok(())
    }

    /// With no rows.
    pub(crate) fn empty(schema: &Schema) -> Self {
        let each = schema.columns().iter().map(|c| (c.name.clone(), Vector::nulls(Type::of(c), 0)));
        let (names, columns) = each.unzip();
        Self { names, columns, stream: None }
    }

    pub(crate) fn rows(&self) -> usize {
        self.columns[0].len()
    }

    pub(crate) fn bytes(&self) -> usize {
        let each = self.names.iter().zip(&self.columns);
        each.map(|(name, column)| name.len() + column.bytes() + OBJECT_BYTES).sum()
    }

    pub(crate) fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|column| column.kind).collect()
    }

    /// DolphinDB ignores the case of a column's name.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        let exact = self.names.iter().position(|own| own == name);
        exact.or_else(|| self.names.iter().position(|own| own.eq_ignore_ascii_case(name)))
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| {
            error!(Schema, "there is no column {name}; the columns are {}", self.names.join(", "))
        })
    }

    /// A column's name as the table spells it.
    pub(crate) fn spelling(&self, name: &str) -> Result<String> {
        self.position(name).map(|position| self.names[position].clone())
    }

    pub(crate) fn schema(&self) -> Result<Schema> {
        let each = self.names.iter().zip(&self.columns);
        Schema::new(each.map(|(name, column)| column.kind.column(name)).collect::<Result<_>>()?)
    }

    pub(crate) fn batch(&self) -> Result<RecordBatch> {
        let arrays = self.columns.iter().map(|column| column.array.clone());
        let each = self.names.iter().zip(arrays).map(|(name, array)| (name, array, true));
        Ok(RecordBatch::try_from_iter_with_nullable(each)?)
    }

    /// Rows for this table, from a table, a dictionary, a tuple of columns, or a value for each
    /// column. Only the first `needed` columns must be given.
    pub(crate) fn conform(&self, values: &[Object], needed: usize) -> Result<Vec<Vector>> {
        let (width, is_list) = (self.columns.len(), self.columns[0].kind.depth > 0);
        let values = match values {
            [Object::Table(rows)] => rows.columns.iter().cloned().map(Object::Vector).collect(),
            [Object::Tuple(columns)] if width > 1 || (columns.len() == 1 && !is_list) => {
                columns.to_vec()
            }
            [Object::Dictionary(parts)] => {
                self.arrange(&parts[0].as_texts()?, &parts[1].items()?)?
            }
            _ => values.to_vec(),
        };
        let given = values.len();
        let fits = (needed..=width).contains(&given);
        ensure!(fits, Schema, "{given} columns were given, but the table has {width}");
        let each = values.iter().zip(&self.columns).zip(&self.names);
        let column = |((value, column), name): ((&Object, &Vector), &String)| {
            value.column(column.kind).map_err(|error| match error.rows() {
                Some(rows) => error.within(format_args!("row {}, column {name}", rows.start)),
                None => error.within(format_args!("column {name}")),
            })
        };
        let mut columns = level(&values, each.map(column).collect::<Result<_>>()?)?;
        let rows = columns[0].len();
        columns.extend(self.columns[given..].iter().map(|column| Vector::nulls(column.kind, rows)));
        Ok(columns)
    }

    /// Puts values in the order of the columns that they name. The others get null.
    pub(crate) fn arrange(&self, names: &[String], values: &[Object]) -> Result<Vec<Object>> {
        ensure!(
            names.len() == values.len(),
            Schema,
            "give one value for each column that is named"
        );
        let mut arranged = vec![None; self.columns.len()];
        for (name, value) in names.iter().zip(values) {
            let before = arranged[self.position(name)?].replace(value.clone());
            ensure!(before.is_none(), Schema, "column {name} is named twice");
        }
        Ok(arranged.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// One whose columns are made of these values.
    pub(crate) fn of(names: Vec<String>, values: &[Object]) -> Result<Self> {
        Self::check_width(values.len())?;
        let columns = values.iter().map(Object::vector).collect::<Result<_>>()?;
        Self::new(names.into_iter().zip(level(values, columns)?))
    }
}

/// Repeats the columns that were made of scalars, so that all are of one length.
fn level(values: &[Object], mut columns: Vec<Vector>) -> Result<Vec<Vector>> {
    let is_scalar = |value: &Object| matches!(value, Object::Void | Object::Scalar(_));
    let rows = values.iter().position(|value| !is_scalar(value)).map_or(1, |n| columns[n].len());
    let mut bytes = 0;
    for (value, column) in values.iter().zip(&mut columns) {
        if is_scalar(value) && rows != 1 {
            *column = column.cycle(rows)?;
            bytes += column.bytes();
            check_size(bytes, 1)?;
        }
        ensure!(column.len() == rows, Invalid, "the columns are not all of one length");
    }
    Ok(columns)
}
