//! Aggregates of a table.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Case, Expr, cast};
use tabletide_model::{Result, ensure};

use super::Table;
use super::table::Draft;
use crate::operator::aggregate::Measure;
use crate::plan::{Call, at};

/// What an aggregate makes of a column. All but the first and the last leave nulls out.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Function {
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
    /// The sample standard deviation.
    Std,
    /// The sample variance.
    Var,
    CountDistinct,
    /// The mean, weighted by the column of that name.
    WeightedAvg(String),
}

/// Columns of an aggregate.
#[derive(Clone, Debug)]
pub enum Agg {
    /// The number of rows, under that name.
    Count(String),
    /// One for each of `V`, or `S=V` to give it another name. With none, one for every other column.
    Of(Function, Vec<String>),
}

/// The calls of an aggregate, and the columns that are made of their results.
struct Outputs {
    keys: usize,
    calls: Vec<Call>,
    columns: Vec<(String, Expr)>,
}

impl Outputs {
    fn call(&mut self, call: Call) -> Expr {
        self.calls.push(call);
        at(self.keys + self.calls.len() - 1)
    }

    fn apply(&mut self, draft: &Draft, function: &Function, name: &str) -> Result<Expr> {
        let position = draft.position(name)?;
        let (value, of) = (at(position), draft.plan.column_type(position));
        let measure = match function {
            Function::Min | Function::Max => {
                return Ok(self.call(Call::extreme(value, *function == Function::Max)));
            }
            Function::First | Function::Last => {
                let (order, last) = (draft.order_by(), *function == Function::Last);
                return Ok(self.call(Call::Pick { value, order, last, needs: None }));
            }
            Function::Sum => Measure::Sum,
            Function::Avg | Function::WeightedAvg(_) => Measure::Mean,
            Function::Std => Measure::Spread { sample: true, root: true },
            Function::Var => Measure::Spread { sample: true, root: false },
            Function::CountDistinct => Measure::Distinct,
        };
        let is_number = measure.gives(of).is_some();
        ensure!(
            is_number,
            Schema,
            "column {name:?} has no numbers; leave it out with view or agg_by"
        );
        let Function::WeightedAvg(weight) = function else {
            return Ok(self.call(Call::Measure(measure, value)));
        };
        let weight = draft.position(weight)?;
        let is_number = draft.plan.column_type(weight).is_numeric();
        ensure!(is_number, Schema, "the weights in {:?} are not numbers", draft.names[weight]);
        let [value, weight] = [value, at(weight)].map(|column| cast(column, DataType::Float64));
        let counted = vec![(value.clone().is_not_null().into(), weight.clone().into())];
        let weights =
            self.call(Call::Measure(Measure::Sum, Expr::Case(Case::new(None, counted, None))));
        Ok(self.call(Call::Measure(Measure::Sum, value * weight)) / weights)
    }
}

impl Draft {
    /// Reads `new=old`, or one name for both.
    pub(super) fn renaming<'a>(&self, text: &'a str) -> (&'a str, &'a str) {
        let pair = text.split_once('=').filter(|_| self.position(text).is_err());
        pair.map_or((text, text), |(new, old)| (new.trim(), old.trim()))
    }

    fn aggregate(self, aggs: &[Agg], by: &[&str], always: bool) -> Result<Self> {
        let columns = by.iter().map(|&name| name.into()).zip((0..).map(at)).collect();
        let mut outputs = Outputs { keys: by.len(), calls: Vec::new(), columns };
        for agg in aggs {
            let (function, given) = match agg {
                Agg::Count(name) => {
                    let size = outputs.call(Call::Size);
                    outputs.columns.push((name.clone(), size));
                    continue;
                }
                Agg::Of(function, given) => (function, given),
            };
            let is_weight = |name: &str| matches!(function, Function::WeightedAvg(w) if w == name);
            let others =
                self.names.iter().filter(|name| !by.contains(&name.as_str()) && !is_weight(name));
            for text in given.iter().chain(others.filter(|_| given.is_empty())) {
                let (new, old) = self.renaming(text);
                let column = outputs.apply(&self, function, old)?;
                outputs.columns.push((new.into(), column));
            }
        }
        let keys = self.columns(by)?;
        let plan = self.plan.aggregate(keys, outputs.calls, always, None)?;
        Self { plan, names: Vec::new(), order: Vec::new() }.select(outputs.columns)
    }
}

macro_rules! of_every_column {
    ($($(#[$doc:meta])* $name:ident = $function:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, by: &[&str]) -> Result<Self> {
            self.agg_by(&[Agg::Of(Function::$function, Vec::new())], by, false)
        }
    )*};
}

impl Table {
    /// One row for each key, in the order in which keys first came. Over a blink table it covers
    /// every cycle from this one on. With no keys and `preserve_empty`, there is always a row.
    pub fn agg_by(&self, aggs: &[Agg], by: &[&str], preserve_empty: bool) -> Result<Self> {
        ensure!(by.is_empty() || !preserve_empty, Invalid, "preserve_empty is for no keys");
        self.derive(|draft| draft.aggregate(aggs, by, preserve_empty))
    }

    /// The number of rows of each key, in a column of that name.
    pub fn count_by(&self, name: &str, by: &[&str]) -> Result<Self> {
        self.agg_by(&[Agg::Count(name.into())], by, false)
    }

    /// The distinct values of columns or formulas, or with none the distinct rows.
    pub fn select_distinct(&self, formulas: &[&str]) -> Result<Self> {
        self.derive(|draft| {
            let draft = if formulas.is_empty() { draft } else { draft.view(formulas)? };
            let names = draft.names.clone();
            draft.aggregate(&[], &names.iter().map(String::as_str).collect::<Vec<_>>(), false)
        })
    }

    of_every_column! {
        /// The last row of each key.
        last_by = Last,
        /// The first row of each key.
        first_by = First,
        /// The sum of every other column.
        sum_by = Sum,
        /// The mean of every other column.
        avg_by = Avg,
        /// The least value of every other column.
        min_by = Min,
        /// The greatest value of every other column.
        max_by = Max,
    }
}
