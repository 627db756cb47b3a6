//! Anything that a variable can hold.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::UInt32Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use tabletide_model::{Error, Result, Subject, ensure, error};

use super::{Base, Table, Type, Vector};
use crate::limits::{OBJECT_BYTES, check_nesting, check_size};

/// It is cheap to clone, and never changes.
#[derive(Clone, Default)]
pub(crate) enum Object {
    /// `NULL`, or an argument that was left out.
    #[default]
    Void,
    Scalar(Vector),
    Vector(Vector),
    Pair(Vector),
    Set(Vector),
    /// An ANY vector.
    Tuple(Tuple),
    /// Its keys and its values.
    Dictionary(Tuple),
    /// Its rows and columns; then the labels of each, and its values.
    Matrix([i32; 2], Tuple),
    Table(Arc<Table>),
    /// A table of the server's.
    Shared(Subject),
    Type(Type),
    Duration(Duration),
    /// What `xdb` gives: `HOST:PORT`, or a name that this server has for another.
    Server(String),
    /// A function's name, and its first arguments.
    Function(&'static str, Tuple),
}

/// Objects within another, bounded in size and depth.
#[derive(Clone, Default)]
pub(crate) struct Tuple {
    items: Arc<[Object]>,
    bytes: usize,
    depth: usize,
}

impl Tuple {
    pub(crate) fn new(items: Vec<Object>) -> Result<Self> {
        let bytes = items.iter().try_fold(0, |before, item| {
            let bytes = before + item.bytes();
            check_size(bytes, 1).map(|()| bytes)
        })?;
        let depth = 1 + items.iter().filter_map(Object::parts).map(|t| t.depth).max().unwrap_or(0);
        check_nesting(depth)?;
        Ok(Self { items: items.into(), bytes, depth })
    }

    /// The type that holds each item as one row.
    pub(crate) fn row_type(&self) -> Option<Type> {
        self.iter().try_fold(Base::Void.into(), |all: Type, item| {
            all.join(match item {
                Object::Void => Base::Void.into(),
                Object::Scalar(one) => one.kind,
                Object::Vector(many) => many.kind.list().ok()?,
                Object::Tuple(many) => many.row_type()?.list().ok()?,
                _ => return None,
            })
        })
    }
}

impl Deref for Tuple {
    type Target = [Object];

    fn deref(&self) -> &[Object] {
        &self.items
    }
}

impl Object {
    pub(crate) fn text(text: impl AsRef<str>) -> Self {
        Self::Scalar(Vector::texts([text]))
    }

    pub(crate) fn bool(value: bool) -> Self {
        Self::Scalar(Vector::bools(vec![value]))
    }

    pub(crate) fn int(value: i32) -> Self {
        Self::Scalar(Vector::ints(vec![value]))
    }

    pub(crate) fn long(value: impl Into<Option<i64>>) -> Self {
        Self::Scalar(Vector::longs(vec![value.into()]))
    }

    /// An INT if it fits one.
    pub(crate) fn whole(value: i64) -> Self {
        value.try_into().map_or_else(|_| Self::long(value), Self::int)
    }

    pub(crate) fn tuple(items: Vec<Self>) -> Result<Self> {
        Tuple::new(items).map(Self::Tuple)
    }

    /// What `[…]` gives: a vector if it has only scalars that go together, else a tuple.
    pub(crate) fn list(items: Vec<Self>) -> Result<Self> {
        let tuple = Tuple::new(items)?;
        match tuple.row_type().filter(|kind| kind.depth == 0 && kind.base != Base::Void) {
            Some(kind) => Self::Tuple(tuple).column(kind).map(Self::Vector),
            None => Ok(Self::Tuple(tuple)),
        }
    }

    pub(crate) fn dictionary<K: AsRef<str>>(
        entries: impl IntoIterator<Item = (K, Self)>,
    ) -> Result<Self> {
        let (keys, values): (Vec<_>, _) = entries.into_iter().unzip();
        let parts = vec![Self::Vector(Vector::texts(keys)), Self::tuple(values)?];
        Tuple::new(parts).map(Self::Dictionary)
    }

    fn parts(&self) -> Option<&Tuple> {
        match self {
            Self::Tuple(parts) | Self::Dictionary(parts) => Some(parts),
            Self::Matrix(_, parts) | Self::Function(_, parts) => Some(parts),
            _ => None,
        }
    }

    /// Its elements, if they are all of one type.
    pub(crate) fn elements(&self) -> Option<&Vector> {
        match self {
            Self::Scalar(all) | Self::Vector(all) | Self::Pair(all) | Self::Set(all) => Some(all),
            _ => None,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let own = match self {
            Self::Table(table) => table.bytes(),
            Self::Server(server) => server.len(),
            _ => self.elements().map(Vector::bytes).or(self.parts().map(|t| t.bytes)).unwrap_or(0),
        };
        own + OBJECT_BYTES
    }

    /// How many elements or rows it has.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Tuple(items) => items.len(),
            Self::Dictionary(parts) => parts[0].len(),
            Self::Matrix(_, parts) => parts[2].len(),
            Self::Table(table) => table.rows(),
            _ => self.elements().map_or(1, Vector::len),
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Void) || matches!(self, Self::Scalar(one) if one.is_null(0))
    }

    /// An element or a row, which it has.
    pub(crate) fn nth(&self, nth: usize) -> Result<Self> {
        let one = |all: &Vector| match all.kind.depth {
            0 => all.take(&UInt32Array::from(vec![nth as u32])).map(Self::Scalar),
            _ => {
                let array = all.array.as_list::<i32>().value(nth);
                let items = Vector { kind: all.kind.item(), array };
                items.take(&(0..items.len() as u32).collect()).map(Self::Vector)
            }
        };
        match self {
            Self::Tuple(items) => Ok(items[nth].clone()),
            Self::Table(table) => {
                let cells = table.columns.iter().map(one).collect::<Result<Vec<_>>>()?;
                Self::dictionary(table.names.iter().zip(cells))
            }
            _ => one(self.elements().ok_or_else(|| self.not("a vector or a table"))?),
        }
    }

    /// Its elements, each by itself.
    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        check_size(self.len(), OBJECT_BYTES)?;
        match self {
            Self::Type(_) | Self::Void => Ok(vec![self.clone()]),
            Self::Table(_) => Err(self.not("a vector")),
            _ => (0..self.len()).map(|nth| self.nth(nth)).collect(),
        }
    }

    /// Its elements, in the type that holds them all.
    pub(crate) fn vector(&self) -> Result<Vector> {
        match self {
            Self::Void => Ok(Vector::nulls(Base::Void, 1)),
            Self::Tuple(items) => self.column(items.row_type().ok_or_else(|| {
                error!(Value, "the elements of an ANY vector must all be of one kind")
            })?),
            _ => self.elements().ok_or_else(|| self.not("a scalar or a vector"))?.plain(),
        }
    }

    /// Its elements as the rows of a column. For an array column, a plain vector is one row.
    pub(crate) fn column(&self, kind: Type) -> Result<Vector> {
        match self {
            Self::Void => Ok(Vector::nulls(kind, 1)),
            Self::Tuple(items) => {
                let rows = items.iter().map(|item| item.row(kind));
                Vector::concat(kind, &rows.collect::<Result<Vec<_>>>()?)
            }
            _ => match self.elements().ok_or_else(|| self.not("a scalar or a vector"))? {
                all if all.kind.depth < kind.depth && all.len() > 0 && !is_blank(all) => {
                    self.row(kind)
                }
                all => all.to(kind),
            },
        }
    }

    fn row(&self, kind: Type) -> Result<Vector> {
        if kind.depth == 0 {
            ensure!(matches!(self, Self::Void | Self::Scalar(_)), Value, "a vector is not {kind}");
            return self.column(kind);
        }
        let items =
            if self.is_null() { Vector::nulls(kind.item(), 0) } else { self.column(kind.item())? };
        let ends = OffsetBuffer::from_lengths([items.len()]);
        items.grouped(ends, self.is_null().then(|| NullBuffer::new_null(1)))
    }

    pub(crate) fn as_text(&self) -> Result<String> {
        match self {
            // `'T'` is a character.
            Self::Scalar(one) if one.kind.base.is_text() || one.kind.base == Base::Char => {
                Ok(one.spell(0))
            }
            _ => Err(self.not("a string")),
        }
    }

    pub(crate) fn as_texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(Self::as_text).collect()
    }

    pub(crate) fn as_integer(&self) -> Result<i64> {
        match self {
            Self::Scalar(one) if one.kind.base.is_number() && !one.is_null(0) => {
                Ok(one.to(Base::Long)?.ticks()?.value(0))
            }
            _ => Err(self.not("an integer")),
        }
    }

    pub(crate) fn as_count(&self) -> Result<usize> {
        self.as_integer()?.try_into().map_err(|_| error!(Invalid, "it cannot be negative"))
    }

    /// Null is false.
    pub(crate) fn as_bool(&self) -> Result<bool> {
        Ok(!self.is_null() && self.as_integer().map_err(|_| self.not("true or false"))? != 0)
    }

    pub(crate) fn as_type(&self) -> Result<Type> {
        let code = || Type::from_code(self.as_integer().ok()?.try_into().ok()?);
        match self {
            Self::Type(kind) => Some(*kind),
            _ => self.as_text().ok().and_then(|name| Type::parse(&name)).or_else(code),
        }
        .ok_or_else(|| self.not("a type"))
    }

    pub(crate) fn not(&self, wanted: &str) -> Error {
        error!(Invalid, "expected {wanted}, but found {}", self.type_name())
    }
}

/// Whether it has no type of its own.
fn is_blank(vector: &Vector) -> bool {
    vector.kind == Base::Void.into()
}
