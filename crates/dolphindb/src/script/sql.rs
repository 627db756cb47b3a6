//! Translates the expressions of a query into SQL. Whatever names no column is computed here.

use arrow_cast::display::array_value_to_string;
use futures::future::BoxFuture;
use tabletide_model::limits::SQL_BYTES;
use tabletide_model::{OFFSET_COLUMN, Result, ensure, error};

use super::Machine;
use super::syntax::{Call, Expression};
use crate::value::{Base, Object, Table, Type, Vector};

/// What the names in a query can stand for.
pub(super) struct Columns<'a> {
    /// `None` for a table on another server, where any name that is no variable is a column.
    pub(super) table: Option<&'a Table>,
    /// For each column, the type that it has in UTC, if it has a zone.
    pub(super) zoned: Vec<Option<String>>,
}

pub(super) struct Term {
    pub(super) sql: String,
    /// Its type, where that is known to be more than SQL's.
    pub(super) kind: Option<Type>,
    /// Whether it is a constant that is not null.
    is_value: bool,
}

impl From<String> for Term {
    fn from(sql: String) -> Self {
        Self { sql, kind: None, is_value: false }
    }
}

impl Term {
    /// SQL compares no times of day in different units.
    fn comparable(&self) -> String {
        match self.kind.is_some_and(|kind| kind.base.is_time_of_day() && kind.depth == 0) {
            true => format!("arrow_cast({}, 'Time64(ns)')", self.sql),
            false => self.sql.clone(),
        }
    }
}

pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Columns<'_> {
    pub(super) fn term(&self, name: &str) -> Term {
        let Some((table, position)) = self.table.and_then(|t| Some((t, t.find(name)?))) else {
            return quote(name).into();
        };
        let name = quote(&table.names[position]);
        let sql = match self.zoned.get(position) {
            Some(Some(plain)) => format!("arrow_cast({name}, '{plain}')"),
            _ => name,
        };
        Term { kind: Some(table.columns[position].kind), ..sql.into() }
    }
}

/// One element as SQL.
fn literal(values: &Vector, row: usize) -> Result<String> {
    let (base, text) = (values.kind.base, array_value_to_string(&values.array, row)?);
    Ok(match base {
        _ if values.is_null(row) => "null".into(),
        _ if values.kind.depth > 0 => return Err(error!(Invalid, "a query takes no array vector")),
        Base::Symbol | Base::String | Base::IpAddr => format!("'{}'", text.replace('\'', "''")),
        Base::Blob => format!("X'{text}'"),
        Base::Uuid | Base::Int128 => format!("arrow_cast(X'{text}', 'FixedSizeBinary(16)')"),
        _ if base == Base::Bool || base.is_integer() => format!("({text})"),
        _ if base.is_time_of_day() => format!("arrow_cast('{text}', 'Time64(ns)')"),
        _ => format!("arrow_cast('{text}', '{}')", values.kind.arrow()),
    })
}

fn constant(value: &Object) -> Result<Term> {
    let (Object::Scalar(_) | Object::Void) = value else { return Err(value.not("a scalar")) };
    let one = value.vector()?;
    let kind = Some(one.kind).filter(|kind| kind.base != Base::Void);
    Ok(Term { sql: literal(&one, 0)?, kind, is_value: !value.is_null() })
}

/// In DolphinDB null is the least value, and equal to itself.
fn compare(left: &Term, mark: &str, right: &Term) -> String {
    let (a, b) = (left.comparable(), right.comparable());
    let passing = match (left.is_value, right.is_value) {
        (_, true) => ["<", "<=", "<>"],
        (true, _) => [">", ">=", "<>"],
        _ => {
            return format!("coalesce({a} {mark} {b}, ({a} is not null) {mark} ({b} is not null))");
        }
    };
    format!("(({a} {mark} {b}) is {})", if passing.contains(&mark) { "not false" } else { "true" })
}

fn combine(name: &str, terms: &[Term]) -> Result<Term> {
    let marked = |marks: &[(&str, &'static str)]| marks.iter().find(|m| m.0 == name).map(|m| m.1);
    let comparison =
        marked(&[("eq", "="), ("ne", "<>"), ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")]);
    let infix = marked(&[("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"), ("mod", "%")]);
    let is_time = |term: &Term| term.kind.is_some_and(|kind| kind.base.is_temporal());
    ensure!(
        infix.is_none() || !terms.iter().any(is_time),
        Invalid,
        "{name} of a column of times is not supported"
    );
    let typed = |sql: String, kind| Ok(Term { kind, ..sql.into() });
    let sql = match (name, terms, comparison, infix) {
        (_, [a, b], Some(mark), _) => compare(a, mark, b),
        (_, [a, b], _, Some(mark)) => format!("({} {mark} {})", a.sql, b.sql),
        ("and" | "or", [a, b], ..) => format!("({} {name} {})", a.sql, b.sql),
        ("like", [a, b], ..) => format!("(({} like {}) is true)", a.sql, like(b)?),
        ("ratio", [a, b], ..) => format!("(cast({} as double) / nullif({}, 0))", a.sql, b.sql),
        ("not", [a], ..) => format!("(not {})", a.sql),
        ("neg", [a], ..) => format!("(- {})", a.sql),
        ("isNull", [a], ..) => format!("({} is null)", a.sql),
        ("isValid", [a], ..) => format!("({} is not null)", a.sql),
        ("count" | "sum" | "avg" | "abs", [a], ..) => format!("{name}({})", a.sql),
        ("min" | "max", [a], ..) => return typed(format!("{name}({})", a.sql), a.kind),
        ("first" | "last", [a], ..) => {
            return typed(format!("{name}_value({} order by {OFFSET_COLUMN})", a.sql), a.kind);
        }
        ("date", [a], ..) => {
            return typed(format!("cast({} as date)", a.sql), Some(Base::Date.into()));
        }
        _ => return Err(error!(Invalid, "{name} of a column is not supported")),
    };
    Ok(sql.into())
}

/// DolphinDB's `?` is SQL's `_`.
fn like(pattern: &Term) -> Result<String> {
    ensure!(pattern.is_value, Invalid, "the pattern of like must be a string");
    Ok(pattern.sql.replace('\\', "\\\\").replace('_', "\\_").replace('?', "_"))
}

impl Machine {
    fn reads_columns(&self, columns: &Columns, expression: &Expression) -> bool {
        match expression {
            Expression::All => true,
            Expression::Name(name) => match columns.table {
                Some(table) => table.find(name).is_some(),
                None => self.variable(name).is_none(),
            },
            Expression::Call(call) => {
                call.arguments.iter().any(|a| self.reads_columns(columns, &a.value))
            }
            _ => false,
        }
    }

    pub(super) fn term<'a>(
        &'a mut self,
        columns: &'a Columns<'a>,
        expression: &'a Expression,
    ) -> BoxFuture<'a, Result<Term>> {
        Box::pin(async move {
            let term = match expression {
                _ if !self.reads_columns(columns, expression) => {
                    constant(&self.evaluate(expression).await?)
                }
                Expression::Name(name) => Ok(columns.term(name)),
                Expression::Call(call) => {
                    self.descend()?;
                    let term = self.called(columns, call).await;
                    self.usage.depth -= 1;
                    term
                }
                _ => Ok(String::from("*").into()),
            }?;
            check_length(term.sql.len()).map(|()| term)
        })
    }

    async fn called(&mut self, columns: &Columns<'_>, call: &Call) -> Result<Term> {
        let (name, arguments) = (call.name(), &call.arguments);
        let is_plain = arguments.len() <= 2 && arguments.iter().all(|a| a.keyword.is_none());
        ensure!(is_plain, Invalid, "{name} of a column is not supported");
        if let ("in" | "between", [tested, values]) = (name, &arguments[..]) {
            let tested = self.term(columns, &tested.value).await?;
            let values = self.evaluate(&values.value).await?;
            return if name == "in" { among(&tested, &values) } else { between(&tested, &values) };
        }
        let mut terms = Vec::new();
        for argument in arguments {
            terms.push(self.term(columns, &argument.value).await?);
        }
        combine(name, &terms)
    }

    /// All of these conditions as one.
    pub(super) async fn condition(
        &mut self,
        columns: &Columns<'_>,
        all: &[Expression],
    ) -> Result<String> {
        let mut sql = String::new();
        for condition in all {
            sql += if sql.is_empty() { "" } else { " and " };
            sql += &self.term(columns, condition).await?.sql;
            check_length(sql.len())?;
        }
        Ok(sql)
    }
}

pub(super) fn check_length(bytes: usize) -> Result<()> {
    ensure!(bytes <= SQL_BYTES, Limit, "a query may have at most {} MiB", SQL_BYTES >> 20);
    Ok(())
}

fn among(tested: &Term, values: &Object) -> Result<Term> {
    let (values, tested, mut list) = (values.vector()?, tested.comparable(), String::new());
    for row in (0..values.len()).filter(|&row| !values.is_null(row)) {
        list += if list.is_empty() { "" } else { ", " };
        list += &literal(&values, row)?;
        check_length(list.len())?;
    }
    let has_null = values.array.logical_null_count() > 0;
    Ok(Term::from(match list.is_empty() {
        true => format!("({has_null} and {tested} is null)"),
        false => {
            format!("(({tested} in ({list})) is {})", if has_null { "not false" } else { "true" })
        }
    }))
}

fn between(tested: &Term, ends: &Object) -> Result<Term> {
    let Object::Pair(_) = ends else { return Err(ends.not("a pair")) };
    let (low, high) = (constant(&ends.nth(0)?)?, constant(&ends.nth(1)?)?);
    Ok(format!("({} and {})", compare(tested, ">=", &low), compare(tested, "<=", &high)).into())
}
