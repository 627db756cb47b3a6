//! Makes vectors and dictionaries, and looks into them.

use std::time::{SystemTime, UNIX_EPOCH};

use arrow_array::{Array, Float64Array, Int64Array, UInt32Array};
use arrow_ord::ord::make_comparator;
use arrow_schema::SortOptions;
use tabletide_model::{Result, ensure, error};

use super::operators::shaped;
use super::{Arguments, Function};
use crate::limits::{OBJECT_BYTES, check_size};
use crate::value::{Base, Object, Table, Tuple, Vector};

pub(super) const ALL: &[Function] = &[
    computes!("seq", "start end", sequence),
    computes!("pair", "a b", pair),
    computes!("take", "X n", take),
    computes!("rand", "X count", random),
    computes!("array", "dataType initialSize? capacity? defaultValue?", array),
    computes!("join", "X Y", |given| join(given.get("X"), given.get("Y"))),
    computes!("dict", "keyObj valueObj", dictionary),
    computes!("keys", "X", |given| part(given.get("X"), 0)),
    computes!("values", "X", |given| part(given.get("X"), 1)),
    computes!("at", "X index", |given| at(given.get("X"), given.get("index"))),
    computes!("split", "str delimiter", split),
    computes!("now", "nanoSecond?", |given| {
        now(if given.flag("nanoSecond")? { Base::NanoTimestamp } else { Base::Timestamp })
    }),
    computes!("today", "", |_| now(Base::Date)),
    computes!("count", "X", count),
    computes!("sum", "X", |given| sum(given.get("X"))),
    computes!("avg", "X", average),
    computes!("min", "X", extreme),
    computes!("max", "X", extreme),
    computes!("first", "X", |given| at(given.get("X"), &Object::int(0))),
    computes!("last", "X", |given| at(
        given.get("X"),
        &Object::long(given.get("X").len() as i64 - 1)
    )),
];

fn now(base: Base) -> Result<Object> {
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let now = Vector::from_ticks(Base::NanoTimestamp, vec![nanos as i64].into())?;
    now.cast(base).map(Object::Scalar)
}

fn ends(a: &Object, b: &Object) -> Result<Vector> {
    let both = Object::tuple(vec![a.clone(), b.clone()])?.vector()?;
    ensure!(both.kind.depth == 0, Invalid, "it takes two scalars");
    Ok(both)
}

fn pair(given: &Arguments) -> Result<Object> {
    ends(given.get("a"), given.get("b")).map(Object::Pair)
}

fn sequence(given: &Arguments) -> Result<Object> {
    let both = ends(given.get("start"), given.get("end"))?;
    let is_counted = both.kind.base.is_integer() || both.kind.base.is_temporal();
    ensure!(is_counted && both.array.null_count() == 0, Invalid, "it takes integers or times");
    let ticks = both.ticks()?;
    let (start, end) = (ticks.value(0), ticks.value(1));
    check_size(start.abs_diff(end) as usize, size_of::<i64>())?;
    let ticks: Vec<_> =
        if start <= end { (start..=end).collect() } else { (end..=start).rev().collect() };
    Vector::from_ticks(both.kind, ticks.into()).map(Object::Vector)
}

/// The elements or rows at these positions. A null position gives null.
fn pick(from: &Object, positions: &UInt32Array) -> Result<Object> {
    match from {
        Object::Tuple(items) => {
            check_size(positions.len(), OBJECT_BYTES)?;
            let item =
                |nth: Option<u32>| nth.map_or(Object::Void, |nth| items[nth as usize].clone());
            Object::tuple(positions.iter().map(item).collect())
        }
        Object::Type(_) => pick(&Object::tuple(from.items()?)?, positions),
        Object::Table(table) => {
            let (mut columns, mut bytes) = (Vec::new(), 0);
            for column in &table.columns {
                let picked = column.take(positions)?;
                bytes += picked.bytes();
                check_size(bytes, 1)?;
                columns.push(picked);
            }
            Table::new(table.names.iter().zip(columns)).map(Object::from)
        }
        _ => from.vector()?.take(positions).map(Object::Vector),
    }
}

/// So many positions in what has `length`, which are null if it has none.
fn positions(
    count: usize,
    length: usize,
    position: impl FnMut(usize) -> usize,
) -> Result<UInt32Array> {
    check_size(count, size_of::<u32>())?;
    Ok(match length {
        0 => UInt32Array::new_null(count),
        _ => (0..count).map(position).map(|position| position as u32).collect(),
    })
}

/// A negative count takes from the end.
fn take(given: &Arguments) -> Result<Object> {
    let (from, count) = (given.get("X"), given.read("n", Object::as_integer)?);
    let (length, start) = (from.len(), count.min(0).rem_euclid(from.len().max(1) as i64) as usize);
    pick(from, &positions(count.unsigned_abs() as usize, length, |nth| (start + nth) % length)?)
}

/// Below a number, or from among a vector's elements.
fn random(given: &Arguments) -> Result<Object> {
    let (from, count) = (given.get("X"), given.read("count", Object::as_count)?);
    let Object::Scalar(bound) = from else {
        return pick(from, &positions(count, from.len(), |_| fastrand::usize(..from.len()))?);
    };
    check_size(count, size_of::<i64>())?;
    let base = bound.kind.base;
    ensure!(
        base.is_float() || base.is_integer() || base.is_temporal(),
        Invalid,
        "X cannot be {}",
        bound.kind
    );
    let values = if base.is_float() {
        let bound = bound.floats()?.value(0);
        Vector::doubles(Float64Array::from_iter_values((0..count).map(|_| fastrand::f64() * bound)))
            .cast(base)?
    } else {
        let bound = bound.ticks()?.value(0);
        ensure!(bound > 0, Invalid, "X must be above 0");
        Vector::from_ticks(
            base,
            Int64Array::from_iter_values((0..count).map(|_| fastrand::i64(0..bound))),
        )?
    };
    Ok(Object::Vector(values))
}

fn array(given: &Arguments) -> Result<Object> {
    given.tuning(&["capacity"])?;
    let kind = given.read("dataType", Object::as_type)?;
    let rows = given.optional("initialSize", Object::as_count)?.unwrap_or(0);
    let one = match given.get("defaultValue") {
        value if kind.base == Base::Any => Object::tuple(vec![value.clone()])?,
        Object::Void => Object::Vector(Vector::blank(kind)?),
        value => Object::Vector(value.column(kind)?),
    };
    pick(&one, &positions(rows, one.len(), |_| 0)?)
}

pub(super) fn join(x: &Object, y: &Object) -> Result<Object> {
    if let Object::Tuple(_) | Object::Type(_) = x {
        return Object::tuple([x.items()?, y.items()?].concat());
    }
    let (x, y) = (x.vector()?, y.vector()?);
    let kind = x.kind.join(y.kind);
    let kind =
        kind.ok_or_else(|| error!(Invalid, "{} and {} do not go together", x.kind, y.kind))?;
    Vector::concat(kind, &[x, y]).map(Object::Vector)
}

fn dictionary(given: &Arguments) -> Result<Object> {
    let (keys, values) = (given.get("keyObj"), given.get("valueObj"));
    let fit = matches!((keys, values), (Object::Vector(_), Object::Vector(_) | Object::Tuple(_)));
    ensure!(fit && keys.len() == values.len(), Invalid, "it takes two vectors of one length");
    Tuple::new(vec![keys.clone(), values.clone()]).map(Object::Dictionary)
}

fn part(of: &Object, nth: usize) -> Result<Object> {
    let Object::Dictionary(parts) = of else { return Err(of.not("a dictionary")) };
    Ok(parts[nth].clone())
}

/// `from[index]` and `from.name`. A position that is not there gives null.
fn at(from: &Object, index: &Object) -> Result<Object> {
    let length = from.len();
    match (from, index.as_text()) {
        (Object::Table(table), Ok(name)) => {
            return Ok(Object::Vector(table.columns[table.position(&name)?].clone()));
        }
        (Object::Dictionary(parts), _) => {
            let (keys, Object::Scalar(key)) = (parts[0].vector()?, index) else {
                return Err(index.not("a key"));
            };
            let order =
                make_comparator(&keys.array, &key.to(keys.kind)?.array, SortOptions::default())?;
            let found = (0..length).rfind(|&nth| order(nth, 0).is_eq());
            return found.map_or(Ok(Object::Void), |nth| parts[1].nth(nth));
        }
        _ => {}
    }
    let wanted = index.vector()?;
    ensure!(
        wanted.kind.base.is_integer() && wanted.kind.depth == 0,
        Invalid,
        "{} cannot be indexed by {}",
        from.type_name(),
        index.type_name()
    );
    let wanted = wanted.ticks()?;
    let within = |nth: Option<i64>| u32::try_from(nth?).ok().filter(|&nth| (nth as usize) < length);
    match index {
        Object::Scalar(_) => pick(from, &wanted.iter().map(within).collect())?.nth(0),
        Object::Pair(_) => {
            let [start, end] = [0, 1].map(|nth| wanted.value(nth));
            let fits =
                wanted.null_count() == 0 && 0 <= start && start <= end && end <= length as i64;
            ensure!(fits, Invalid, "{index} is not a range within its {length} elements");
            pick(from, &(start as u32..end as u32).collect())
        }
        _ => pick(from, &wanted.iter().map(within).collect()),
    }
}

fn split(given: &Arguments) -> Result<Object> {
    let (text, delimiter) = (given.text("str")?, given.text("delimiter")?);
    ensure!(!delimiter.is_empty(), Invalid, "the delimiter is empty");
    check_size(text.len(), size_of::<i32>())?;
    Ok(Object::Vector(Vector::texts(text.split(&delimiter))))
}

fn valid(values: &Vector) -> usize {
    values.len() - values.array.logical_null_count()
}

fn count(given: &Arguments) -> Result<Object> {
    Ok(Object::whole(match given.get("X") {
        Object::Table(table) => table.rows(),
        other => valid(&other.vector()?),
    } as i64))
}

fn sum(of: &Object) -> Result<Object> {
    let values = of.vector()?;
    let base = values.kind.base;
    ensure!(
        values.kind.depth == 0 && (base.is_float() || base <= Base::Long),
        Invalid,
        "it takes integers or floats"
    );
    if base.is_float() {
        let sum = values.floats()?.iter().flatten().reduce(|a, b| a + b);
        return Ok(Object::Scalar(Vector::doubles(vec![sum])));
    }
    let sum = values.ticks()?.iter().flatten().map(i128::from).reduce(|a, b| a + b);
    sum.map(i64::try_from)
        .transpose()
        .map(Object::long)
        .map_err(|_| error!(Value, "LONG overflows"))
}

fn average(given: &Arguments) -> Result<Object> {
    let (total, count) = (sum(given.get("X"))?, valid(&given.get("X").vector()?));
    let mean: Float64Array = total.vector()?.floats()?.unary(|total| total / count as f64);
    Ok(shaped(&[&total], Vector::doubles(mean)))
}

fn extreme(given: &Arguments) -> Result<Object> {
    let values = given.get("X").vector()?;
    let options = SortOptions { descending: given.function() == "max", nulls_first: false };
    let order = make_comparator(&values.array, &values.array, options)?;
    let found = (0..values.len()).min_by(|&a, &b| order(a, b));
    Object::Vector(values.take(&vec![found.map(|nth| nth as u32)].into())?).nth(0)
}
