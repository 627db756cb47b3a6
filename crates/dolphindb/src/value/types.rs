//! DolphinDB's types, and the column types that hold them.

use std::fmt;

use arrow_schema::DataType;
use tabletide_model::{Column, ColumnType, Result, Unit, ensure, error};

/// The key under which a column keeps a declared type that its own does not imply.
const DECLARED: &str = "dolphindb.type";
/// What the code of an array type is above that of its elements.
const ARRAY: u8 = 64;

const SECOND: i64 = 1_000_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;

macro_rules! bases {
    ($($base:ident = $code:literal, $name:literal, $width:literal;)*) => {
        /// The type of an element. Of two numbers that are not decimals, the wider is the greater.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Base { $($base = $code,)* }

        impl Base {
            const ALL: &[Self] = &[$(Self::$base,)*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$base => $name,)* }
            }

            /// Its bytes on the wire, or 0 if they vary.
            pub(crate) fn width(self) -> usize {
                match self { $(Self::$base => $width,)* }
            }
        }
    };
}

bases! {
    Void = 0, "VOID", 1;
    Bool = 1, "BOOL", 1;
    Char = 2, "CHAR", 1;
    Short = 3, "SHORT", 2;
    Int = 4, "INT", 4;
    Long = 5, "LONG", 8;
    Date = 6, "DATE", 4;
    Month = 7, "MONTH", 4;
    Time = 8, "TIME", 4;
    Minute = 9, "MINUTE", 4;
    Second = 10, "SECOND", 4;
    DateTime = 11, "DATETIME", 4;
    Timestamp = 12, "TIMESTAMP", 8;
    NanoTime = 13, "NANOTIME", 8;
    NanoTimestamp = 14, "NANOTIMESTAMP", 8;
    Float = 15, "FLOAT", 4;
    Double = 16, "DOUBLE", 8;
    Symbol = 17, "SYMBOL", 0;
    String = 18, "STRING", 0;
    Uuid = 19, "UUID", 16;
    Any = 25, "ANY", 0;
    DateHour = 28, "DATEHOUR", 4;
    IpAddr = 30, "IPADDR", 16;
    Int128 = 31, "INT128", 16;
    Blob = 32, "BLOB", 0;
    Complex = 34, "COMPLEX", 16;
    Point = 35, "POINT", 16;
    Decimal32 = 37, "DECIMAL32", 4;
    Decimal64 = 38, "DECIMAL64", 8;
    Decimal128 = 39, "DECIMAL128", 16;
}

impl Base {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|base| base.name() == name)
    }

    pub(crate) fn is_integer(self) -> bool {
        (Self::Char..=Self::Long).contains(&self)
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub(crate) fn is_decimal(self) -> bool {
        self >= Self::Decimal32
    }

    pub(crate) fn is_number(self) -> bool {
        self == Self::Bool || self.is_integer() || self.is_float() || self.is_decimal()
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Symbol | Self::String)
    }

    pub(crate) fn is_temporal(self) -> bool {
        self.step().is_some()
    }

    pub(crate) fn is_time_of_day(self) -> bool {
        matches!(self, Self::Time | Self::Minute | Self::Second | Self::NanoTime)
    }

    /// Nanoseconds in one tick. A month is held as its first day, and has a day's.
    pub(crate) fn step(self) -> Option<i64> {
        Some(match self {
            Self::Date | Self::Month => DAY,
            Self::DateHour => 3600 * SECOND,
            Self::Minute => 60 * SECOND,
            Self::Second | Self::DateTime => SECOND,
            Self::Time | Self::Timestamp => 1_000_000,
            Self::NanoTime | Self::NanoTimestamp => 1,
            _ => return None,
        })
    }

    /// The digits of the greatest number that a decimal's bits hold, as far as a column's go.
    fn digits(self) -> u8 {
        match self {
            Self::Decimal32 => 10,
            Self::Decimal64 => 19,
            _ => 38,
        }
    }
}

/// The type of a vector's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub(crate) base: Base,
    /// A decimal's digits after the point.
    pub(crate) scale: u8,
    /// 1 for an array vector. Only the lists of other clients go deeper.
    pub(crate) depth: u8,
}

impl From<Base> for Type {
    fn from(base: Base) -> Self {
        Self { base, scale: 0, depth: 0 }
    }
}

impl Type {
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        let base = Base::ALL.iter().find(|&&base| base as u8 == code % ARRAY)?;
        let found = Self { depth: code / ARRAY, ..Self::from(*base) };
        (found.code() == code).then_some(found)
    }

    /// A list that no array vector can hold travels as a tuple for each row.
    pub(crate) fn code(self) -> u8 {
        match self.depth {
            0 => self.base as u8,
            1 if self.base.width() > 0 => self.base as u8 + ARRAY,
            _ => Base::Any as u8,
        }
    }

    pub(crate) fn scaled(self, scale: i64) -> Result<Self> {
        let name = self.base.name();
        let most = self.base.digits() - u8::from(self.base != Base::Decimal128);
        ensure!(self.base.is_decimal(), Invalid, "{name} has no scale");
        let fits = (0..=most.into()).contains(&scale);
        ensure!(fits, Invalid, "the scale of {name} is from 0 to {most}, not {scale}");
        Ok(Self { scale: scale as u8, ..self })
    }

    /// The type of a list of these.
    pub(crate) fn list(self) -> Result<Self> {
        let most = tabletide_model::limits::NESTING;
        ensure!(usize::from(self.depth) < most, Limit, "lists may be nested at most {most} deep");
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// The type of a list's items.
    pub(crate) fn item(self) -> Self {
        Self { depth: self.depth - 1, ..self }
    }

    /// Reads `INT`, `DECIMAL32(2)` or `DOUBLE[]`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if let Some(item) = text.strip_suffix("[]").filter(|item| !item.ends_with(']')) {
            return Self::parse(item)?.list().ok();
        }
        match text.strip_suffix(')').and_then(|text| text.split_once('(')) {
            Some((name, scale)) => Self::from(Base::named(name)?).scaled(scale.parse().ok()?).ok(),
            None => Base::named(text).map(Self::from),
        }
    }

    /// The type that holds the values of both.
    pub(crate) fn join(self, other: Self) -> Option<Self> {
        let (low, high) = (self.base.min(other.base), self.base.max(other.base));
        let base = match (low, high) {
            _ if self == Base::Void.into() => return Some(other),
            _ if other == Base::Void.into() => return Some(self),
            _ if self.depth != other.depth => return None,
            _ if self == other || low == Base::Void => high,
            _ if low.is_float() && high.is_decimal() => return Some(self.with(Base::Double)),
            _ if low.is_number() && high.is_decimal() => Base::Decimal128,
            _ if low.is_number() && high.is_number() => high,
            _ if low.is_text() && high.is_text() => high,
            _ => return None,
        };
        Some(Self { base, scale: self.scale.max(other.scale), depth: self.depth })
    }

    fn with(self, base: Base) -> Self {
        Self { base, scale: 0, ..self }
    }

    pub(crate) fn column_type(self) -> Result<ColumnType> {
        use {Base as B, ColumnType as C};
        Ok(match self.base {
            _ if self.depth > 0 => C::List(self.item().column_type()?.into()),
            B::Void | B::Any => return Err(error!(Schema, "a column cannot be {self}")),
            B::Bool => C::Bool,
            B::Char => C::Int8,
            B::Short => C::Int16,
            B::Int => C::Int32,
            B::Long => C::Int64,
            B::Float => C::Float32,
            B::Double => C::Float64,
            B::Date | B::Month => C::Date,
            B::Minute | B::Second => C::Time(Unit::Second),
            B::Time => C::Time(Unit::Milli),
            B::NanoTime => C::Time(Unit::Nano),
            B::DateHour | B::DateTime => C::Timestamp(Unit::Second, None),
            B::Timestamp => C::Timestamp(Unit::Milli, None),
            B::NanoTimestamp => C::Timestamp(Unit::Nano, None),
            B::Symbol => C::Symbol,
            B::String | B::IpAddr => C::String,
            B::Blob => C::Binary,
            B::Uuid | B::Int128 => C::Uuid,
            B::Complex | B::Point => C::List(C::Float64.into()),
            B::Decimal32 | B::Decimal64 | B::Decimal128 => {
                C::Decimal(self.base.digits(), self.scale)
            }
        })
    }

    /// The type of its arrays. Those of symbols may also be dictionaries.
    pub(crate) fn arrow(self) -> DataType {
        match self.base {
            _ if self.depth > 0 => DataType::new_list(self.item().arrow(), true),
            Base::Symbol => DataType::Utf8,
            _ => self.column_type().map_or(DataType::Null, |found| found.arrow()),
        }
    }

    /// The type that a column type is taken for when none was declared.
    pub(crate) fn implied(column_type: &ColumnType) -> Self {
        use {Base as B, ColumnType as C};
        Self::from(match column_type {
            C::List(item) => {
                let item = Self::implied(item);
                return Self { depth: item.depth + 1, ..item };
            }
            &C::Decimal(digits, scale) => {
                let base = match digits {
                    ..=9 => B::Decimal32,
                    10..=18 => B::Decimal64,
                    _ => B::Decimal128,
                };
                return Self { base, scale, depth: 0 };
            }
            C::Bool => B::Bool,
            C::Int8 => B::Char,
            C::Int16 | C::UInt8 => B::Short,
            C::Int32 | C::UInt16 => B::Int,
            C::Int64 | C::UInt32 | C::UInt64 | C::Duration(_) => B::Long,
            C::Float32 => B::Float,
            C::Float64 => B::Double,
            C::String => B::String,
            C::Symbol => B::Symbol,
            C::Binary => B::Blob,
            C::Uuid => B::Uuid,
            C::Date => B::Date,
            C::Time(Unit::Second) => B::Second,
            C::Time(Unit::Milli) => B::Time,
            C::Time(_) => B::NanoTime,
            C::Timestamp(Unit::Second, _) => B::DateTime,
            C::Timestamp(Unit::Milli, _) => B::Timestamp,
            C::Timestamp(..) => B::NanoTimestamp,
        })
    }

    /// A column's type as it was declared.
    pub(crate) fn of(column: &Column) -> Self {
        let declared = column.metadata.get(DECLARED).and_then(|text| Self::parse(text));
        let holds = |found: &Self| found.column_type().is_ok_and(|c| c == column.column_type);
        declared.filter(holds).unwrap_or_else(|| Self::implied(&column.column_type))
    }

    /// A column that [has](Self::of) this type.
    pub(crate) fn column(self, name: &str) -> Result<Column> {
        let column_type = self.column_type().map_err(|e| e.within(format_args!("{name:?}")))?;
        let mut column = Column::new(name, column_type);
        if Self::of(&column) != self {
            column.metadata.insert(DECLARED.into(), self.to_string());
        }
        Ok(column)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.base.name())?;
        if self.base.is_decimal() {
            write!(f, "({})", self.scale)?;
        }
        f.write_str(&"[]".repeat(self.depth.into()))
    }
}
