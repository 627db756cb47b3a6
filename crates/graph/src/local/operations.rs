//! The operations that keep rows whole: filters, formulas, sorts, ends and merges.

use datafusion::logical_expr::Expr;
use tabletide_model::{Result, Shape, ensure, error};

use super::Table;
use super::table::Draft;
use crate::operator::rank::Direction;
use crate::plan::{Plan, at, types};

impl Draft {
    /// Reads `W = V * 2`, `V * 2 AS W`, or a column's name.
    fn formula(&self, text: &str) -> Result<(String, Expr)> {
        if let Ok(position) = self.position(text) {
            return Ok((text.into(), at(position)));
        }
        let assigned = text.split_once('=').filter(|(_, rest)| !rest.starts_with('='));
        let (name, sql) = match assigned.and_then(|(name, sql)| Some((plain_name(name)?, sql))) {
            Some((name, sql)) => (Some(name.into()), sql),
            None => (None, text),
        };
        let (alias, expression) = self.expression(sql)?;
        let name = name.or(alias).ok_or_else(|| error!(Sql, "give it a name, as in W = V * 2"))?;
        Ok((name, expression))
    }

    /// Adds or replaces a column for each formula, in turn, and returns their names.
    fn update(mut self, formulas: &[&str]) -> Result<(Self, Vec<String>)> {
        let mut made = Vec::new();
        for text in formulas {
            let apply = |draft: Self| {
                let (mut columns, (name, expression)) = (draft.named(), draft.formula(text)?);
                match draft.position(&name) {
                    Ok(position) => columns[position].1 = expression,
                    Err(_) => columns.push((name.clone(), expression)),
                }
                made.push(name);
                draft.select(columns)
            };
            self = { apply }(self)
                .map_err(|error: tabletide_model::Error| error.within(quoted(text)))?;
        }
        Ok((self, made))
    }

    pub(super) fn view(self, formulas: &[&str]) -> Result<Self> {
        let (draft, names) = self.update(formulas)?;
        let column = |name: String| draft.position(&name).map(|position| (name, at(position)));
        let columns = names.into_iter().map(column).collect::<Result<_>>()?;
        draft.select(columns)
    }

    fn top(self, count: usize, by: &[&str], last: bool) -> Result<Self> {
        let (by, order) = (self.columns(by)?, self.order_by());
        self.then(|plan| plan.top(count, by, order, last))
    }
}

/// A word, or anything in double quotes.
fn plain_name(text: &str) -> Option<&str> {
    let text = text.trim();
    let is_word = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_word { Some(text) } else { text.strip_prefix('"')?.strip_suffix('"') }
}

/// The start of an expression, for an error to say which one it is about.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

impl Table {
    /// The rows for which a SQL condition is true.
    pub fn filter(&self, condition: &str) -> Result<Self> {
        self.derive(|draft| {
            let parsed = draft.expression(condition);
            let filtered = parsed.and_then(|(_, parsed)| draft.then(|plan| plan.filter(parsed)));
            filtered.map_err(|error| error.within(quoted(condition)))
        })
    }

    /// Adds or replaces columns, with formulas such as `W = V * 2`. Each can use those before it.
    pub fn update(&self, formulas: &[&str]) -> Result<Self> {
        self.derive(|draft| Ok(draft.update(formulas)?.0))
    }

    /// Only the columns that are named, or that formulas give.
    pub fn view(&self, formulas: &[&str]) -> Result<Self> {
        self.derive(|draft| draft.view(formulas))
    }

    /// Orders its rows by columns, each with whether it descends. Null is the least value.
    /// A blink table is sorted within each cycle.
    pub fn sort(&self, by: &[(&str, bool)]) -> Result<Self> {
        self.derive(|draft| {
            let each = |&(name, descending): &(&str, bool)| {
                Ok((at(draft.position(name)?), Direction { descending, nulls_last: descending }))
            };
            let mut order = by.iter().map(each).collect::<Result<Vec<_>>>()?;
            order.extend(draft.order_by());
            let Draft { plan, names, .. } = draft;
            if self.shape() == Shape::Blink {
                return Ok(Draft { plan: plan.sort(order)?, names, order: Vec::new() });
            }
            let directions = order.iter().map(|(_, direction)| *direction).collect();
            Ok(Draft { plan: plan.with_order(names.len(), order)?, names, order: directions })
        })
    }

    /// The first rows of each key, or of all if there is none. It covers a blink table's history.
    pub fn head_by(&self, count: usize, by: &[&str]) -> Result<Self> {
        self.derive(|draft| draft.top(count, by, false))
    }

    /// As [`head_by`](Self::head_by), for the last rows.
    pub fn tail_by(&self, count: usize, by: &[&str]) -> Result<Self> {
        self.derive(|draft| draft.top(count, by, true))
    }

    /// The first rows.
    pub fn head(&self, count: usize) -> Result<Self> {
        self.head_by(count, &[])
    }

    /// The last rows.
    pub fn tail(&self, count: usize) -> Result<Self> {
        self.tail_by(count, &[])
    }

    /// The newest rows that have come. With `initialize`, those that it has now are the first.
    pub fn ring(&self, capacity: usize, initialize: bool) -> Result<Self> {
        self.check_grows("use tail")?;
        ensure!(capacity > 0, Invalid, "a ring needs room for at least one row");
        Self::combine(&[self], initialize, |mut drafts| drafts.remove(0).top(capacity, &[], true))
    }

    /// Every row of a blink table from now on, and those that it has.
    pub fn to_append_only(&self) -> Result<Self> {
        self.check_grows("listen to it for its changes")?;
        self.derive(|draft| draft.then(|plan| Ok(plan.history())))
    }

    fn check_grows(&self, instead: &str) -> Result<()> {
        let grows = self.shape() != Shape::Changing || self.graph().is_none();
        ensure!(grows, Invalid, "the table's rows can change, so it has no history; {instead}");
        Ok(())
    }

    /// The same rows as an ordinary table, so that aggregates cover only the current cycle.
    pub fn remove_blink(&self) -> Result<Self> {
        self.derive(|draft| draft.then(|plan| Ok(plan.unblink())))
    }

    /// The rows of tables with the same columns, in order of arrival. It blinks if they all do.
    pub fn merge(tables: &[&Self]) -> Result<Self> {
        let first =
            tables.first().ok_or_else(|| error!(Invalid, "there are no tables to merge"))?;
        let blink = tables.iter().all(|table| table.shape() == Shape::Blink);
        Self::combine(tables, true, |drafts| {
            let names = drafts[0].names.clone();
            let align = |(draft, table): (Draft, &&Self)| {
                let columns =
                    draft.columns(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
                let plan = draft.plan.project(columns)?;
                let same = types(&plan.schema).eq(types(first.schema().arrow()));
                let (theirs, ours) = (table.schema(), first.schema());
                let same = same && draft.names.len() == names.len();
                ensure!(same, Schema, "cannot merge ({theirs}) with ({ours}); use view first");
                Ok(if blink { plan } else { plan.unblink() })
            };
            let plans = drafts.into_iter().zip(tables).map(align).collect::<Result<_>>()?;
            Ok(Draft { plan: Plan::merge(plans), names, order: Vec::new() })
        })
    }
}
