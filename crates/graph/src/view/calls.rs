//! SQL's aggregate functions and time bars.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNanoType, IntervalUnit, Schema};
use datafusion::logical_expr::expr::{AggregateFunctionParams, NullTreatment};
use datafusion::logical_expr::{Case, Expr, SortExpr, cast, lit};
use tabletide_model::{Result, ensure, error};
use tabletide_query::Formula;

use super::lower::refused;
use crate::operator::aggregate::Measure;
use crate::operator::rank::Direction;
use crate::plan::{Call, Grace, OrderBy};
use crate::rows::batch;

const DAY: i128 = 86_400_000_000_000;

pub(super) fn order_by(order: &[SortExpr]) -> OrderBy {
    let each = |by: &SortExpr| {
        (by.expr.clone(), Direction { descending: !by.asc, nulls_last: !by.nulls_first })
    };
    order.iter().map(each).collect()
}

/// Reads an aggregate function, whose columns have been bound.
pub(super) fn call(expression: Expr) -> Result<Call> {
    let Expr::AggregateFunction(function) = expression else {
        return Err(refused("this aggregate", "use it in a query"));
    };
    let name = function.func.name();
    let AggregateFunctionParams { args, distinct, filter, order_by: order, null_treatment } =
        function.params;
    let unknown = || {
        refused(
            &format!("{name}({}…)", if distinct { "DISTINCT " } else { "" }),
            "use it in a query; views have count, count(DISTINCT), sum, avg, min, max, first_value, \
             last_value, stddev, var, bool_and and bool_or",
        )
    };
    let [value] = <[Expr; 1]>::try_from(args).map_err(|_| unknown())?;
    // A row that a filter leaves out is as one whose value is null.
    let filtered = |value: Expr| match filter.clone() {
        Some(filter) => Expr::Case(Case::new(None, vec![(filter, value.into())], None)),
        None => value,
    };
    let measure = |measure| Call::Measure(measure, filtered(value.clone()));
    let spread = |sample, root| measure(Measure::Spread { sample, root });
    let is_constant = matches!(&value, Expr::Literal(constant, _) if !constant.is_null());
    Ok(match (name, distinct) {
        ("count", false) if is_constant && filter.is_none() => Call::Size,
        ("count", false) => measure(Measure::Count),
        ("count", true) => measure(Measure::Distinct),
        ("sum", false) => measure(Measure::Sum),
        ("avg", false) => measure(Measure::Mean),
        ("var", false) => spread(true, false),
        ("var_pop", false) => spread(false, false),
        ("stddev", false) => spread(true, true),
        ("stddev_pop", false) => spread(false, true),
        ("min" | "bool_and", _) => Call::extreme(filtered(value), false),
        ("max" | "bool_or", _) => Call::extreme(filtered(value), true),
        ("first_value" | "last_value", false) => {
            let needs = match null_treatment {
                Some(NullTreatment::IgnoreNulls) => Some(filtered(value.clone())),
                _ => filter.is_some().then(|| filtered(lit(true))),
            };
            Call::Pick { value, order: order_by(&order), last: name == "last_value", needs }
        }
        _ => return Err(unknown()),
    })
}

/// How the bars among these keys close, if one of them is a `date_bin`.
pub(super) fn bars(keys: &[Expr], grace: Duration) -> Result<Option<Grace>> {
    let bar = keys.iter().find_map(|key| match key {
        Expr::ScalarFunction(call) if call.name() == "date_bin" => Some((key, &call.args)),
        _ => None,
    });
    let Some((start, arguments)) = bar else { return Ok(None) };
    let nothing = Arc::new(Schema::empty());
    let width = cast(arguments[0].clone(), DataType::Interval(IntervalUnit::MonthDayNano));
    let width = Formula::new(width, &nothing)?.evaluate(&batch(&nothing, Vec::new(), 1)?)?;
    let width = width.as_primitive::<IntervalMonthDayNanoType>().value(0);
    ensure!(width.months == 0, Sql, "grace needs bars of one length; give it in days");
    let lasts = i128::from(width.days) * DAY + i128::from(width.nanoseconds);
    let lasts = i64::try_from(lasts + grace.as_nanos() as i128);
    let lasts = lasts.map_err(|_| error!(Sql, "the bars or their grace are too long"))?;
    Ok(Some(Grace { time: arguments[1].clone(), start: start.clone(), lasts }))
}
