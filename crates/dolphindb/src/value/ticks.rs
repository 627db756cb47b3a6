//! The whole numbers by which DolphinDB counts Booleans, integers, times and decimals.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array};
use arrow_schema::DataType;
use chrono::{Datelike, NaiveDate};
use tabletide_model::convert::to_type;
use tabletide_model::{Result, error};

use super::vector::strictly;
use super::{Base, Type, Vector};

pub(super) fn month_of(days: i64) -> Option<i64> {
    let date = NaiveDate::from_epoch_days(days.try_into().ok()?)?;
    Some(i64::from(date.year()) * 12 + i64::from(date.month0()))
}

fn first_day(month: i64) -> Option<i64> {
    let (year, month) = (month.div_euclid(12).try_into().ok()?, month.rem_euclid(12) as u32);
    Some(NaiveDate::from_ymd_opt(year, month + 1, 1)?.to_epoch_days().into())
}

/// How many of its column's steps one tick has.
fn factor(base: Base) -> i64 {
    match base {
        Base::Minute => 60,
        Base::DateHour => 3600,
        _ => 1,
    }
}

impl Vector {
    pub(crate) fn from_ticks(kind: impl Into<Type>, ticks: Int64Array) -> Result<Self> {
        let kind = kind.into();
        let fit = |stored: Option<i64>| stored.ok_or_else(|| error!(Value, "{kind} overflows"));
        let stored: Int64Array = match kind.base {
            Base::Bool => return Ok(Self::bools(BooleanArray::from_unary(&ticks, |t| t != 0))),
            Base::Decimal32 | Base::Decimal64 | Base::Decimal128 => {
                let wide = ticks.unary::<_, Decimal128Type>(i128::from);
                return Ok(Self::new(kind, wide.with_data_type(kind.arrow())));
            }
            Base::Month => ticks.try_unary(|month| fit(first_day(month)))?,
            Base::Minute | Base::DateHour => {
                ticks.try_unary(|tick| fit(tick.checked_mul(factor(kind.base))))?
            }
            _ => ticks,
        };
        let stored: ArrayRef = Arc::new(stored);
        Ok(Self { kind, array: to_type(&stored, &kind.column_type()?, None)? })
    }

    /// It fails on a value that is no whole number of ticks, which another client may have stored.
    pub(crate) fn ticks(&self) -> Result<Int64Array> {
        let Self { kind, array } = self;
        let unfit = || error!(Value, "a value is not a whole {kind}, and would change");
        if kind.base.is_decimal() {
            let wide = array.as_primitive::<Decimal128Type>();
            return wide.try_unary(|tick| tick.try_into().map_err(|_| unfit()));
        }
        let stored = self.steps()?;
        match (kind.base, factor(kind.base)) {
            (Base::Month, _) => stored.try_unary(|days| {
                month_of(days).filter(|&month| first_day(month) == Some(days)).ok_or_else(unfit)
            }),
            (_, 1) => Ok(stored),
            (_, by) => stored.try_unary(|s| (s % by == 0).then_some(s / by).ok_or_else(unfit)),
        }
    }

    /// What its column counts.
    fn steps(&self) -> Result<Int64Array> {
        Ok(strictly(&self.array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
    }

    /// Of times: nanoseconds since 1970, or since midnight.
    pub(super) fn nanos(&self) -> Result<arrow_array::Decimal128Array> {
        let step = self.kind.base.step().unwrap_or(1) / factor(self.kind.base);
        Ok(self.steps()?.unary(|steps| i128::from(steps) * i128::from(step)))
    }
}
