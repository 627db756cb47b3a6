//! The aggregates that add something up for each value, and can take it away again.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, PrimitiveArray,
    downcast_integer_array,
};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type};
use datafusion::common::float_semantics::normalize_floats;
use serde::{Deserialize, Serialize};
use tabletide_model::{Error, Result, error};

use super::exact;
use crate::Map;
use crate::operator::grow;
use crate::operator::rank::Ranks;
use crate::rows::Rows;

/// What is wanted of a column's values. Nulls are left out.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Measure {
    Count,
    Distinct,
    Sum,
    Mean,
    /// The variance, or with `root` the standard deviation.
    Spread {
        sample: bool,
        root: bool,
    },
}

impl Measure {
    /// The type of the result, if values of that type can be measured so.
    pub(crate) fn gives(self, of: &DataType) -> Option<DataType> {
        use DataType as D;
        Some(match (self, of) {
            (Self::Count | Self::Distinct, _) => D::Int64,
            (Self::Sum | Self::Mean, D::Duration(_)) => of.clone(),
            (Self::Sum, D::Decimal128(digits, scale)) => D::Decimal128(38.min(digits + 10), *scale),
            (Self::Mean, D::Decimal128(digits, scale)) => {
                D::Decimal128(38.min(digits + 4), 38.min(scale + 4))
            }
            (Self::Sum, _) if of.is_signed_integer() => D::Int64,
            (Self::Sum, _) if of.is_unsigned_integer() => D::UInt64,
            _ if of.is_numeric() => D::Float64,
            _ => return None,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Total {
    column: usize,
    /// Counting nulls rather than values costs nothing when there are none.
    nulls: Vec<i64>,
    sums: Sums,
}

#[derive(Serialize, Deserialize)]
enum Sums {
    None,
    /// Integers, durations and decimals of that scale. Only a result can be too large.
    Whole(Vec<i128>, i8),
    Floats(Vec<f64>),
    Exact(Vec<exact::Sum>),
    Moments(Vec<exact::Moments>),
    /// How often each value is in each group, and about how much room all that takes.
    Distinct(Vec<Map<Vec<u8>, i64>>, usize),
}

fn overflow() -> Error {
    error!(Value, "overflow: a sum is too large for its type; cast the column to double first")
}

#[inline]
fn each<T: ArrowPrimitiveType>(
    values: &PrimitiveArray<T>,
    groups: &[u32],
    mut add: impl FnMut(usize, T::Native),
) {
    match values.nulls() {
        None => groups.iter().zip(values.values()).for_each(|(&g, &value)| add(g as usize, value)),
        Some(nulls) => {
            nulls.valid_indices().for_each(|row| add(groups[row] as usize, values.value(row)));
        }
    }
}

fn add_whole<T>(
    sums: &mut [i128],
    values: &PrimitiveArray<T>,
    groups: &[u32],
    sign: i64,
) -> Result<()>
where
    T: ArrowPrimitiveType<Native: Into<i128>>,
{
    let mut fits = true;
    let mut keep =
        |sum: &mut i128, (new, wrapped): (i128, bool)| (*sum, fits) = (new, fits & !wrapped);
    match sign {
        1 => each(values, groups, |g, value| {
            let new = sums[g].overflowing_add(value.into());
            keep(&mut sums[g], new)
        }),
        _ => each(values, groups, |g, value| {
            let new = sums[g].overflowing_sub(value.into());
            keep(&mut sums[g], new)
        }),
    }
    if fits { Ok(()) } else { Err(overflow()) }
}

impl Total {
    pub(super) fn new(column: usize, measure: Measure, of: &DataType, retracts: bool) -> Self {
        let sums = match (measure, of) {
            (Measure::Count, _) => Sums::None,
            (Measure::Distinct, _) => Sums::Distinct(Vec::new(), 0),
            (Measure::Spread { .. }, _) => Sums::Moments(Vec::new()),
            (_, DataType::Decimal128(_, scale)) => Sums::Whole(Vec::new(), *scale),
            _ if of.is_integer() || of.is_temporal() => Sums::Whole(Vec::new(), 0),
            _ if retracts => Sums::Exact(Vec::new()),
            _ => Sums::Floats(Vec::new()),
        };
        Self { column, nulls: Vec::new(), sums }
    }

    /// Whether it adds up all that the other would.
    pub(super) fn serves(&self, other: &Self) -> bool {
        let same = std::mem::discriminant(&self.sums) == std::mem::discriminant(&other.sums);
        self.column == other.column && (same || matches!(other.sums, Sums::None))
    }

    pub(super) fn bytes(&self) -> usize {
        match &self.sums {
            Sums::Distinct(_, bytes) => 64 * self.nulls.len() + bytes,
            Sums::Exact(_) | Sums::Moments(_) => 128 * self.nulls.len(),
            _ => 24 * self.nulls.len(),
        }
    }

    pub(super) fn grow(&mut self, groups: usize) {
        grow(&mut self.nulls, groups);
        match &mut self.sums {
            Sums::None => {}
            Sums::Whole(sums, _) => grow(sums, groups),
            Sums::Floats(sums) => grow(sums, groups),
            Sums::Exact(sums) => grow(sums, groups),
            Sums::Moments(sums) => grow(sums, groups),
            Sums::Distinct(seen, _) => grow(seen, groups),
        }
    }

    pub(super) fn reset(&mut self, group: usize) {
        self.nulls[group] = 0;
        match &mut self.sums {
            Sums::None => {}
            Sums::Whole(sums, _) => sums[group] = 0,
            Sums::Floats(sums) => sums[group] = 0.0,
            Sums::Exact(sums) => sums[group] = Default::default(),
            Sums::Moments(sums) => sums[group] = Default::default(),
            Sums::Distinct(seen, bytes) => {
                *bytes -= std::mem::take(&mut seen[group]).keys().map(|v| room(v)).sum::<usize>();
            }
        }
    }

    /// `sign` is 1 for rows that come, and -1 for rows that go.
    pub(super) fn update(&mut self, rows: &Rows, groups: &[u32], sign: i64) -> Result<()> {
        let values = rows.columns[self.column].as_ref();
        if let Some(nulls) = values.logical_nulls() {
            (!nulls.inner()).set_indices().for_each(|row| self.nulls[groups[row] as usize] += sign);
        }
        let floats =
            || cast(values, &DataType::Float64).map(|v| v.as_primitive::<Float64Type>().clone());
        match &mut self.sums {
            Sums::None => {}
            Sums::Floats(sums) => each(&floats()?, groups, |g, value| sums[g] += value),
            Sums::Exact(sums) => each(&floats()?, groups, |g, value| sums[g].add(value, sign)),
            Sums::Moments(sums) => each(&floats()?, groups, |g, value| sums[g].add(value, sign)),
            Sums::Whole(sums, _) => downcast_integer_array!(
                values => add_whole(sums, values, groups, sign)?,
                DataType::Decimal128(..) => {
                    add_whole(sums, values.as_primitive::<Decimal128Type>(), groups, sign)?
                }
                _ => {
                    let ticks = Int64Array::from(cast(values, &DataType::Int64)?.to_data());
                    add_whole(sums, &ticks, groups, sign)?
                }
            ),
            Sums::Distinct(seen, bytes) => {
                count_distinct(seen, bytes, &rows.columns[self.column], groups, sign)?;
            }
        }
        Ok(())
    }

    /// `sizes` has the number of rows in every group.
    pub(super) fn evaluate(
        &self,
        measure: Measure,
        groups: &[u32],
        sizes: &[i64],
        to: &DataType,
    ) -> Result<ArrayRef> {
        let counts =
            groups.iter().map(|&g| (g as usize, sizes[g as usize] - self.nulls[g as usize]));
        let floats = |least: i64, value: &dyn Fn(usize, f64) -> f64| -> ArrayRef {
            let each = counts.clone().map(|(g, n)| (n >= least).then(|| value(g, n as f64)));
            Arc::new(each.collect::<Float64Array>())
        };
        let per = |count: f64| if measure == Measure::Mean { count } else { 1.0 };
        Ok(match (measure, &self.sums) {
            (Measure::Count, _) | (_, Sums::None) => {
                Arc::new(Int64Array::from_iter_values(counts.map(|(_, count)| count)))
            }
            (_, Sums::Distinct(seen, _)) => {
                Arc::new(Int64Array::from_iter_values(counts.map(|(g, _)| seen[g].len() as i64)))
            }
            (_, Sums::Moments(sums)) => {
                let lost = i64::from(matches!(measure, Measure::Spread { sample: true, .. }));
                floats(1 + lost, &|g, count| match (
                    sums[g].scatter(count) / (count - lost as f64),
                    measure,
                ) {
                    (variance, Measure::Spread { root: true, .. }) => variance.sqrt(),
                    (variance, _) => variance,
                })
            }
            (_, Sums::Floats(sums)) => floats(1, &|g, count| sums[g] / per(count)),
            (_, Sums::Exact(sums)) => floats(1, &|g, count| sums[g].value() / per(count)),
            (_, Sums::Whole(sums, _)) if to.is_floating() => {
                floats(1, &|g, count| sums[g] as f64 / per(count))
            }
            (_, Sums::Whole(sums, scale)) => {
                let each = counts.map(|(g, count)| (sums[g], count));
                narrow(each, measure == Measure::Mean, *scale, to).ok_or_else(overflow)?
            }
        })
    }
}

/// Sums, each with its count, as sums or means of type `to`, if they all fit it.
fn narrow(
    sums: impl Iterator<Item = (i128, i64)>,
    mean: bool,
    scale: i8,
    to: &DataType,
) -> Option<ArrayRef> {
    let (digits, new_scale) = if let DataType::Decimal128(d, s) = to { (*d, *s) } else { (38, 0) };
    let more_digits = 10_i128.pow((new_scale - scale) as u32);
    let value = |(sum, count): (i128, i64)| match count {
        0 => Some(None),
        _ if mean => sum.checked_mul(more_digits).map(|sum| Some(sum / i128::from(count))),
        _ => Some(Some(sum)),
    };
    let wide = sums.map(value).collect::<Option<Decimal128Array>>()?;
    let wide = wide.with_precision_and_scale(digits, new_scale).ok()?;
    wide.validate_decimal_precision(digits).ok()?;
    let strictly = |array: &dyn Array, to| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).ok()
    };
    strictly(&strictly(&wide, if to.is_temporal() { &DataType::Int64 } else { to })?, to)
}

fn room(value: &[u8]) -> usize {
    64 + value.len()
}

fn count_distinct(
    seen: &mut [Map<Vec<u8>, i64>],
    bytes: &mut usize,
    values: &ArrayRef,
    groups: &[u32],
    sign: i64,
) -> Result<()> {
    let (nulls, values) = (values.logical_nulls(), [normalize_floats(values)]);
    let (ranks, mut value) = (Ranks::of_all(&values)?, Vec::new());
    for row in (0..groups.len()).filter(|&row| nulls.as_ref().is_none_or(|n| n.is_valid(row))) {
        ranks.write(row, &mut value);
        let seen = &mut seen[groups[row] as usize];
        match seen.get_mut(&value) {
            Some(count) if *count + sign > 0 => *count += sign,
            Some(_) => *bytes -= seen.remove(&value).map_or(0, |_| room(&value)),
            None => *bytes += seen.insert(value.clone(), 1).map_or(room(&value), |_| 0),
        }
    }
    Ok(())
}
