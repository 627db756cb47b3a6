//! Arithmetic, comparisons and logic, element by element.

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, Float64Array, Int64Array};
use arrow_ord::ord::make_comparator;
use arrow_schema::SortOptions;
use tabletide_model::{Result, ensure, error};

use super::{Arguments, Function};
use crate::limits::check_size;
use crate::value::{Base, Object, Type, Vector};

macro_rules! all {
    ($($run:ident: $($name:literal)*;)* , $($other:expr,)*) => {
        &[$($(computes!($name, "X Y", $run),)*)* $($other,)*]
    };
}

pub(super) const ALL: &[Function] = all! {
    arithmetic: "add" "sub" "mul" "div" "ratio" "mod";
    comparison: "eq" "ne" "lt" "le" "gt" "ge";
    logic: "and" "or";
    ,
    computes!("neg", "X", |given| negate(given.get("X"))),
    computes!("abs", "X", |given| signed(given.get("X"), i64::checked_abs, f64::abs)),
    computes!("not", "X", not),
    computes!("isNull", "X", |given| test_nulls(given, true)),
    computes!("isValid", "X", |given| test_nulls(given, false)),
    computes!("in", "X Y", among),
    computes!("like", "X pattern", only_in_queries),
    computes!("between", "X Y", only_in_queries),
};

fn only_in_queries(_: &Arguments) -> Result<Object> {
    Err(error!(Invalid, "it is only supported on a column, in a query"))
}

/// A result has the form of what it was made from.
pub(super) fn shaped(sources: &[&Object], values: Vector) -> Object {
    let is_scalar = |source: &&Object| matches!(source, Object::Scalar(_) | Object::Void);
    if sources.iter().all(is_scalar) {
        Object::Scalar(values)
    } else if sources.iter().all(|source| is_scalar(source) || matches!(source, Object::Pair(_))) {
        Object::Pair(values)
    } else {
        Object::Vector(values)
    }
}

fn flat(value: &Object) -> Result<Vector> {
    let values = value.vector()?;
    ensure!(values.kind.depth == 0, Invalid, "array vectors are not supported");
    check_size(values.len(), size_of::<i64>()).map(|()| values)
}

/// `X` and `Y`, of one length.
pub(super) fn operands(given: &Arguments) -> Result<[Vector; 2]> {
    let (x, y) = (flat(given.get("X"))?, flat(given.get("Y"))?);
    match (given.get("X"), given.get("Y")) {
        (Object::Scalar(_) | Object::Void, _) => Ok([x.cycle(y.len())?, y]),
        (_, Object::Scalar(_) | Object::Void) => Ok([y.cycle(x.len())?, x]).map(|[y, x]| [x, y]),
        _ if x.len() == y.len() => Ok([x, y]),
        _ => Err(error!(Invalid, "the vectors are not of one length")),
    }
}

fn result(given: &Arguments, values: Vector) -> Result<Object> {
    Ok(shaped(&[given.get("X"), given.get("Y")], values))
}

fn arithmetic(given: &Arguments) -> Result<Object> {
    let (name, [x, y]) = (given.function(), operands(given)?);
    let (low, high) = (x.kind.base.min(y.kind.base), x.kind.base.max(y.kind.base));
    let is_whole = |base: Base| base <= Base::Long;
    let values = match name {
        _ if low == Base::Void => Vector::nulls(x.kind.join(y.kind).unwrap_or(x.kind), x.len()),
        "add" if low.is_text() && high.is_text() => {
            check_size(x.bytes() + y.bytes(), 1)?;
            Vector::texts((0..x.len()).map(|row| x.spell(row) + &y.spell(row)))
        }
        "ratio" if low.is_number() && high.is_number() => fractional(name, &x, &y, Base::Double)?,
        _ if is_whole(high) => whole(name, &x, &y, high.max(Base::Int))?,
        _ if high.is_float() && low.is_number() => fractional(name, &x, &y, high)?,
        "add" if high.is_temporal() && is_whole(low) => whole(name, &x, &y, high)?,
        "sub" if high.is_temporal() && is_whole(y.kind.base) => whole(name, &x, &y, high)?,
        "sub" if high.is_temporal() && low == high => {
            whole(name, &x, &y, if high.width() == 4 { Base::Int } else { Base::Long })?
        }
        _ => return Err(error!(Invalid, "it is not supported for {} and {}", x.kind, y.kind)),
    };
    result(given, values)
}

/// Division rounds down, and gives null for a divisor of 0.
fn whole(name: &str, x: &Vector, y: &Vector, base: Base) -> Result<Vector> {
    let operation: fn(i128, i128) -> Option<i128> = match name {
        "add" => i128::checked_add,
        "sub" => i128::checked_sub,
        "mul" => i128::checked_mul,
        "div" => |a, b| (a * b.signum()).checked_div_euclid(b.abs()),
        _ => |a, b| Some((a * b.signum()).checked_rem_euclid(b.abs())? * b.signum()),
    };
    let one = |(a, b): (Option<i64>, Option<i64>)| {
        let value = a.zip(b).and_then(|(a, b)| operation(a.into(), b.into()));
        value.map(i64::try_from).transpose().map_err(|_| error!(Value, "LONG overflows"))
    };
    let ticks = x.ticks()?.iter().zip(&y.ticks()?).map(one).collect::<Result<Int64Array>>()?;
    Vector::from_ticks(base, ticks)
}

fn fractional(name: &str, x: &Vector, y: &Vector, base: Base) -> Result<Vector> {
    let operation: fn(f64, f64) -> Option<f64> = match name {
        "add" => |a, b| Some(a + b),
        "sub" => |a, b| Some(a - b),
        "mul" => |a, b| Some(a * b),
        "div" | "ratio" => |a, b| (b != 0.0).then_some(a / b),
        _ => return Err(error!(Invalid, "it takes integers")),
    };
    let one = |(a, b): (Option<f64>, Option<f64>)| operation(a?, b?);
    let values: Float64Array = x.floats()?.iter().zip(&y.floats()?).map(one).collect();
    Vector::doubles(values).cast(base)
}

pub(crate) fn negate(value: &Object) -> Result<Object> {
    signed(value, i64::checked_neg, |number| -number)
}

fn signed(value: &Object, whole: fn(i64) -> Option<i64>, float: fn(f64) -> f64) -> Result<Object> {
    let values = flat(value)?;
    let changed = match values.kind.base {
        base if base.is_float() => {
            Vector::doubles(values.floats()?.unary(float) as Float64Array).cast(base)?
        }
        base if base.is_integer() => Vector::from_ticks(base, values.ticks()?.unary_opt(whole))?,
        _ => return Err(value.not("integers or floats")),
    };
    Ok(shaped(&[value], changed))
}

/// Both in the type in which they can be compared.
fn alike(x: &Vector, y: &Vector) -> Result<[Vector; 2]> {
    let finer = |a: Type, b: Type| if a.base.step() <= b.base.step() { a } else { b };
    let kind = match (x.kind.base, y.kind.base) {
        (a, b) if a.is_temporal() && b.is_temporal() => Some(finer(x.kind, y.kind)),
        _ => x.kind.join(y.kind),
    };
    let kind =
        kind.ok_or_else(|| error!(Invalid, "{} and {} cannot be compared", x.kind, y.kind))?;
    let kind = if kind.base == Base::Void { Base::Int.into() } else { kind };
    Ok([x.cast(kind)?, y.cast(kind)?])
}

/// Null is the least value, and equal to itself.
fn comparison(given: &Arguments) -> Result<Object> {
    let [x, y] = operands(given)?;
    let [x, y] = alike(&x, &y)?;
    let order = make_comparator(&x.array, &y.array, SortOptions::default())?;
    let test = match given.function() {
        "eq" => std::cmp::Ordering::is_eq,
        "ne" => std::cmp::Ordering::is_ne,
        "lt" => std::cmp::Ordering::is_lt,
        "le" => std::cmp::Ordering::is_le,
        "gt" => std::cmp::Ordering::is_gt,
        _ => std::cmp::Ordering::is_ge,
    };
    result(given, Vector::bools(Vec::from_iter((0..x.len()).map(|row| test(order(row, row))))))
}

fn among(given: &Arguments) -> Result<Object> {
    let [x, y] = alike(&flat(given.get("X"))?, &flat(given.get("Y"))?)?;
    let within = make_comparator(&y.array, &y.array, SortOptions::default())?;
    let mut sorted: Vec<_> = (0..y.len()).collect();
    sorted.sort_unstable_by(|&a, &b| within(a, b));
    let order = make_comparator(&y.array, &x.array, SortOptions::default())?;
    let found = (0..x.len()).map(|row| sorted.binary_search_by(|&at| order(at, row)).is_ok());
    Ok(shaped(&[given.get("X")], Vector::bools(Vec::from_iter(found))))
}

fn truths(values: &Vector) -> Result<BooleanArray> {
    Ok(values.cast(Base::Bool)?.array.as_boolean().clone())
}

fn logic(given: &Arguments) -> Result<Object> {
    let ([x, y], is_and) = (operands(given)?, given.function() == "and");
    let one = |(a, b): (Option<bool>, Option<bool>)| Some(if is_and { a? & b? } else { a? | b? });
    let values: BooleanArray = truths(&x)?.iter().zip(&truths(&y)?).map(one).collect();
    result(given, Vector::bools(values))
}

fn not(given: &Arguments) -> Result<Object> {
    let values = truths(&flat(given.get("X"))?)?;
    let opposite = BooleanArray::new(!values.values(), values.nulls().cloned());
    Ok(shaped(&[given.get("X")], Vector::bools(opposite)))
}

fn test_nulls(given: &Arguments, wanted: bool) -> Result<Object> {
    let values = flat(given.get("X"))?;
    let found = (0..values.len()).map(|row| values.is_null(row) == wanted);
    Ok(shaped(&[given.get("X")], Vector::bools(Vec::from_iter(found))))
}
