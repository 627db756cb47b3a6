//! Column types: their spelling and their Arrow form.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::timezone::Tz;
use arrow_schema::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, ensure, error, limits};

/// The step of a time, timestamp or duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Unit {
    Second,
    Milli,
    Micro,
    Nano,
}

const UNITS: [(Unit, &str, TimeUnit, i64); 4] = [
    (Unit::Second, "s", TimeUnit::Second, 1_000_000_000),
    (Unit::Milli, "ms", TimeUnit::Millisecond, 1_000_000),
    (Unit::Micro, "us", TimeUnit::Microsecond, 1_000),
    (Unit::Nano, "ns", TimeUnit::Nanosecond, 1),
];

impl Unit {
    /// Nanoseconds in one step.
    pub fn nanos(self) -> i64 {
        UNITS[self as usize].3
    }

    fn name(self) -> &'static str {
        UNITS[self as usize].1
    }

    fn arrow(self) -> TimeUnit {
        UNITS[self as usize].2
    }

    fn named(name: &str) -> Option<Self> {
        UNITS.iter().find(|unit| unit.1.eq_ignore_ascii_case(name)).map(|unit| unit.0)
    }
}

impl From<&TimeUnit> for Unit {
    fn from(arrow: &TimeUnit) -> Self {
        UNITS.iter().find(|unit| unit.2 == *arrow).map_or(Self::Nano, |unit| unit.0)
    }
}

/// What a column holds. Every type can also hold null.
///
/// It is stored and sent as its spelling, so reading one always checks it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[allow(missing_docs)]
pub enum ColumnType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    /// Digits in all (1 to 38), and digits after the point.
    Decimal(u8, u8),
    String,
    /// Text that repeats, carried as small codes.
    Symbol,
    Binary,
    Uuid,
    Date,
    /// Time of day.
    Time(Unit),
    /// An instant if it has a zone, else a wall-clock reading.
    Timestamp(Unit, Option<Arc<str>>),
    Duration(Unit),
    List(Box<ColumnType>),
}

const PLAIN: [(ColumnType, &str, DataType); 15] = [
    (ColumnType::Bool, "bool", DataType::Boolean),
    (ColumnType::Int8, "int8", DataType::Int8),
    (ColumnType::Int16, "int16", DataType::Int16),
    (ColumnType::Int32, "int32", DataType::Int32),
    (ColumnType::Int64, "int64", DataType::Int64),
    (ColumnType::UInt8, "uint8", DataType::UInt8),
    (ColumnType::UInt16, "uint16", DataType::UInt16),
    (ColumnType::UInt32, "uint32", DataType::UInt32),
    (ColumnType::UInt64, "uint64", DataType::UInt64),
    (ColumnType::Float32, "float32", DataType::Float32),
    (ColumnType::Float64, "float64", DataType::Float64),
    (ColumnType::String, "string", DataType::Utf8),
    (ColumnType::Binary, "binary", DataType::Binary),
    (ColumnType::Uuid, "uuid", DataType::FixedSizeBinary(16)),
    (ColumnType::Date, "date", DataType::Date32),
];

impl ColumnType {
    /// The type of the Arrow arrays that subscribers get. Symbols inside a list are plain text.
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::Symbol => DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
            Self::Time(unit @ (Unit::Second | Unit::Milli)) => DataType::Time32(unit.arrow()),
            Self::Time(unit) => DataType::Time64(unit.arrow()),
            Self::Timestamp(unit, zone) => DataType::Timestamp(unit.arrow(), zone.clone()),
            Self::Duration(unit) => DataType::Duration(unit.arrow()),
            Self::List(item) if **item == Self::Symbol => DataType::new_list(DataType::Utf8, true),
            Self::List(item) => DataType::new_list(item.arrow(), true),
            plain => plain.plain().2,
        }
    }

    /// The type that holds every value of an Arrow type.
    pub fn from_arrow(arrow: &DataType) -> Result<Self> {
        use DataType as D;
        let list = |item: &Field| Self::from_arrow(item.data_type()).map(|t| Self::List(t.into()));
        let found = match arrow {
            D::Null | D::LargeUtf8 | D::Utf8View => Self::String,
            D::Float16 => Self::Float32,
            D::FixedSizeBinary(16) => Self::Uuid,
            D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_) => Self::Binary,
            D::Date64 => Self::Date,
            D::Decimal32(p, s) | D::Decimal64(p, s) | D::Decimal128(p, s) | D::Decimal256(p, s) => {
                Self::Decimal(*p, *s as u8)
            }
            D::Time32(unit) | D::Time64(unit) => Self::Time(unit.into()),
            D::Timestamp(unit, zone) => Self::Timestamp(unit.into(), zone.clone()),
            D::Duration(unit) => Self::Duration(unit.into()),
            D::Dictionary(_, values) => match Self::from_arrow(values)? {
                Self::String => Self::Symbol,
                other => other,
            },
            D::List(item) | D::LargeList(item) | D::FixedSizeList(item, _) => list(item)?,
            other => match PLAIN.into_iter().find(|plain| plain.2 == *other) {
                Some(plain) => plain.0,
                None => return Err(error!(Schema, "no column type holds Arrow's {other}")),
            },
        };
        // Parsing holds the bounds on digits, zones and nesting.
        found.to_string().parse()
    }

    /// Whether it is one of the eight integer types.
    pub fn is_integer(&self) -> bool {
        use ColumnType::*;
        matches!(self, Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64)
    }

    fn plain(&self) -> (Self, &'static str, DataType) {
        PLAIN.into_iter().find(|plain| plain.0 == *self).expect("callers match the other types")
    }

    fn parse(text: &str, depth: usize) -> Result<Self> {
        let text = text.trim();
        let (name, arguments) = match text.split_once(['(', '<']) {
            Some((name, rest)) => (name.trim(), rest.strip_suffix([')', '>'])),
            None => (text, None),
        };
        let name = name.to_ascii_lowercase();
        let item = text.strip_suffix("[]").or(arguments.filter(|_| name == "list"));
        if let Some(item) = item {
            let most = limits::NESTING;
            ensure!(depth < most, Limit, "lists may be nested at most {most} deep");
            return Ok(Self::List(Self::parse(item, depth + 1)?.into()));
        }
        let closed = arguments.is_some() || name.len() == text.len();
        let arguments: Vec<_> =
            arguments.iter().flat_map(|a| a.split(',')).map(str::trim).collect();
        Self::build(&name, &arguments).filter(|_| closed).ok_or_else(|| {
            error!(
                Invalid,
                "{text:?} is not a column type; use bool, int8 to int64, uint8 to uint64, float32, \
                 float64, decimal(P,S) with S <= P <= 38, string, symbol, binary, uuid, date, time, \
                 timestamp, timestamp(ms, UTC), duration or list<TYPE>"
            )
        })
    }

    fn build(name: &str, arguments: &[&str]) -> Option<Self> {
        let (unit, rest) = match arguments.first().and_then(|first| Unit::named(first)) {
            Some(unit) => (unit, &arguments[1..]),
            None => (Unit::Nano, arguments),
        };
        match (name, rest) {
            ("time", []) => Some(Self::Time(unit)),
            ("duration", []) => Some(Self::Duration(unit)),
            ("timestamp", []) => Some(Self::Timestamp(unit, None)),
            ("timestamp", [zone]) => {
                zone.parse::<Tz>().ok().map(|_| Self::Timestamp(unit, Some((*zone).into())))
            }
            ("decimal", [precision, scale]) if rest == arguments => {
                let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
                ((1..=38).contains(&precision) && scale <= precision)
                    .then_some(Self::Decimal(precision, scale))
            }
            _ if !arguments.is_empty() => None,
            ("symbol", _) => Some(Self::Symbol),
            _ => PLAIN.into_iter().find(|plain| plain.1 == name).map(|plain| plain.0),
        }
    }
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, 0)
    }
}

impl TryFrom<String> for ColumnType {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<ColumnType> for String {
    fn from(column_type: ColumnType) -> Self {
        column_type.to_string()
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, unit) = match self {
            Self::Symbol => return f.write_str("symbol"),
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::List(item) => return write!(f, "list<{item}>"),
            Self::Timestamp(unit, Some(zone)) => {
                return write!(f, "timestamp({}, {zone})", unit.name());
            }
            Self::Timestamp(unit, None) => ("timestamp", unit),
            Self::Time(unit) => ("time", unit),
            Self::Duration(unit) => ("duration", unit),
            plain => return f.write_str(plain.plain().1),
        };
        match unit {
            Unit::Nano => f.write_str(name),
            _ => write!(f, "{name}({})", unit.name()),
        }
    }
}
