//! From one type to another.

use arrow_array::{Array, Float64Array};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use tabletide_model::convert::parse_duration;
use tabletide_model::{Result, error};

use super::operators::{operands, shaped};
use super::{Arguments, Function};
use crate::limits::check_size;
use crate::value::{Base, Object, Type, Vector};

macro_rules! all {
    ($($name:literal)*; $($other:expr,)*) => { &[$(computes!($name, "X?", by_name),)* $($other,)*] };
}

pub(super) const ALL: &[Function] = all! {
    "bool" "char" "short" "int" "long" "float" "double" "string" "symbol" "blob" "uuid" "ipaddr"
    "int128" "date" "month" "time" "minute" "second" "datetime" "datehour" "timestamp" "nanotime"
    "nanotimestamp";
    computes!("decimal32", "X scale", decimal),
    computes!("decimal64", "X scale", decimal),
    computes!("decimal128", "X scale", decimal),
    computes!("complex", "X Y", two_numbers),
    computes!("point", "X Y", two_numbers),
    computes!("cast", "X Y", |given| cast(given.get("X"), given.read("Y", Object::as_type)?)),
    computes!("duration", "X", |given| {
        parse_duration(&given.text("X")?.replace('H', "h")).map(Object::Duration)
    }),
};

/// The type that has the function's name.
fn named(given: &Arguments) -> Result<Type> {
    Type::parse(&given.function().to_uppercase()).ok_or_else(|| error!(Invalid, "it is no type"))
}

fn by_name(given: &Arguments) -> Result<Object> {
    cast(given.get("X"), named(given)?)
}

fn decimal(given: &Arguments) -> Result<Object> {
    cast(given.get("X"), named(given)?.scaled(given.read("scale", Object::as_integer)?)?)
}

fn cast(value: &Object, kind: Type) -> Result<Object> {
    if kind.base == Base::Any {
        return Object::tuple(value.items()?);
    }
    let values = value.vector()?;
    let kind = Type { depth: values.kind.depth, ..kind };
    values.cast(kind).map(|values| shaped(&[value], values))
}

fn two_numbers(given: &Arguments) -> Result<Object> {
    let [x, y] = operands(given)?.map(|values| values.to(Base::Double)?.floats());
    let (x, y) = (x?, y?);
    check_size(x.len(), Base::Point.width())?;
    let parts: Float64Array = x.iter().zip(&y).flat_map(<[_; 2]>::from).collect();
    let (ends, nulls) =
        (OffsetBuffer::from_repeated_length(2, x.len()), NullBuffer::union(x.nulls(), y.nulls()));
    let pairs = Vector { kind: named(given)?, ..Vector::doubles(parts).grouped(ends, nulls)? };
    Ok(shaped(&[given.get("X"), given.get("Y")], pairs))
}
