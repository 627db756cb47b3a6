//! Plans aggregates.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Expr, cast};
use tabletide_model::{Nanos, Result, ensure, error};

use super::project::Columns;
use super::{OrderBy, Plan, at, schema_of};
use crate::Shape;
use crate::operator::aggregate::{Aggregate, Bars, Choice, Measure};
use crate::operator::rank::Direction;

/// One column of an aggregate's result.
pub(crate) enum Call {
    /// How many rows there are.
    Size,
    Measure(Measure, Expr),
    /// A value of the first or `last` row in an order, of those in which `needs` is not null.
    Pick {
        value: Expr,
        order: OrderBy,
        last: bool,
        needs: Option<Expr>,
    },
}

impl Call {
    /// The least or `greatest` value.
    pub(crate) fn extreme(value: Expr, greatest: bool) -> Self {
        let order = vec![(value.clone(), Direction { descending: greatest, nulls_last: false })];
        Self::Pick { needs: Some(value.clone()), value, order, last: false }
    }
}

/// Has each time bar given out once.
pub(crate) struct Grace {
    /// Each row's time, and the start of its bar.
    pub(crate) time: Expr,
    pub(crate) start: Expr,
    /// From a bar's start until it is given out.
    pub(crate) lasts: Nanos,
}

struct Builder {
    columns: Columns,
    keys: Vec<Expr>,
    operator: Aggregate,
    /// Those of the operator's result.
    types: Vec<DataType>,
}

impl Builder {
    /// Returns the column of the operator's result that answers the call.
    fn add(&mut self, call: Call) -> Result<usize> {
        let gives = match call {
            Call::Size => {
                self.operator.add_size();
                DataType::Int64
            }
            Call::Measure(measure, value) => self.add_measure(measure, value)?,
            Call::Pick { value, needs: None, .. }
                if let Some(key) = self.keys.iter().position(|key| *key == value) =>
            {
                return self.columns.comparable(self.keys[key].clone());
            }
            Call::Pick { value, mut order, last, needs } => {
                order.retain(|(by, _)| !self.keys.contains(by));
                order.iter_mut().filter(|_| last).for_each(|by| by.1 = by.1.reversed());
                let (value, of) = self.columns.plain(value)?;
                let needs = needs.map(|needs| self.columns.add(needs));
                let choice = Choice { order: self.columns.order(order)?, latest: last, needs };
                self.operator.add_pick(self.columns.add(value), choice);
                of
            }
        };
        self.types.push(gives);
        Ok(self.types.len() - 1)
    }

    fn add_measure(&mut self, measure: Measure, value: Expr) -> Result<DataType> {
        let (value, of) = self.columns.plain(value)?;
        let gives = measure.gives(&of).ok_or_else(|| error!(Sql, "it needs numbers, not {of}"))?;
        let column = match measure {
            Measure::Distinct => self.columns.comparable(value)?,
            _ => self.columns.add(value),
        };
        self.operator.add_total(column, measure, &of);
        Ok(gives)
    }

    fn nanos(&mut self, time: Expr) -> Result<usize> {
        let DataType::Timestamp(_, zone) = self.columns.type_of(&time)? else {
            return Err(error!(Sql, "grace needs bars of a timestamp"));
        };
        let time = cast(time, DataType::Timestamp(TimeUnit::Nanosecond, zone));
        Ok(self.columns.add(cast(time, DataType::Int64)))
    }
}

impl Plan {
    /// One row for each key: the keys, then the calls. With `always` and no keys, there is a row
    /// even while there is no input.
    pub(crate) fn aggregate(
        self,
        keys: Vec<Expr>,
        calls: Vec<Call>,
        always: bool,
        grace: Option<Grace>,
    ) -> Result<Self> {
        let mut columns = Columns::none(&self);
        let outputs = keys.iter().map(|key| columns.comparable(key.clone()));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let width = columns.len();
        let types =
            (0..width).map(|nth| columns.type_of(columns.get(nth))).collect::<Result<_>>()?;
        let operator = Aggregate::new(width, self.retracts(), always && keys.is_empty());
        let mut builder = Builder { columns, keys, operator, types };
        for call in calls {
            outputs.push(builder.add(call)?);
        }
        let shape = if grace.is_some() { Shape::Append } else { Shape::Changing };
        if let Some(Grace { time, start, lasts }) = grace {
            ensure!(
                !self.retracts(),
                Sql,
                "grace needs rows that never change; leave it out, and each bar is corrected instead"
            );
            let bars = Bars::new(builder.nanos(time)?, builder.nanos(start)?, lasts);
            builder.operator.close_bars(bars);
        }
        let input = self.project(builder.columns.finish())?;
        let plan = Self::over(vec![input], builder.operator, schema_of(builder.types), shape);
        Self { key: Some((0..width).map(|nth| vec![nth]).collect()), ..plan }
            .project(outputs.into_iter().map(at))
    }
}
