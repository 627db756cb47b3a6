//! A subscription's filter, in each of the forms that DolphinDB has.

use arrow_cast::display::array_value_to_string;
use tabletide_model::limits::FILTER_VALUES;
use tabletide_model::{Definition, Filter, Result, ensure, error};

use super::Machine;
use super::parse::Parser;
use super::select::zoned;
use super::sql::Columns;
use super::syntax::{Argument, Expression, Select};
use crate::value::{Base, Object, Table, Type, Vector};

const FORM: &str = "a function filter must be of the form msg -> select * from msg where …";

/// Those of `msg -> select * from msg where …`, or conditions by themselves.
fn conditions(text: &str) -> Result<Vec<Expression>> {
    let mut parser = Parser::new(text)?;
    if parser.ahead(1).text != "->" {
        let conditions = parser.conditions()?;
        return parser.expect("").map(|()| conditions);
    }
    let name = parser.name()?;
    parser.take();
    let Expression::Select(select) = parser.expression()? else {
        return Err(error!(Invalid, "{FORM}"));
    };
    parser.expect("")?;
    let Select { is_exec, items, from, conditions, groups, order, limit, .. } = *select;
    let is_all = matches!(items[..], [Argument { value: Expression::All, alias: None, .. }]);
    let is_plain = !is_exec && groups.is_empty() && order.is_empty() && limit.is_none();
    ensure!(is_all && is_plain && from.is_some_and(|t| t.name() == Some(&name)), Invalid, "{FORM}");
    Ok(conditions)
}

/// The values as the engine reads them. Null passes no filter, and is left out.
fn texts(values: &Vector, table: Option<&Definition>) -> Result<Vec<String>> {
    ensure!(values.len() <= FILTER_VALUES, Limit, "it may have at most {FILTER_VALUES} values");
    ensure!(values.kind.base != Base::Bool, Invalid, "it cannot be Boolean");
    let column = table.and_then(|table| {
        Some(&table.schema.columns()[table.schema.position(table.filter_column.as_ref()?).ok()?])
    });
    let (kind, array) = match column {
        Some(column) => {
            (Type::of(column), values.to(Type::of(column))?.stored(&column.column_type)?)
        }
        None => (values.kind, values.array.clone()),
    };
    let prefix = if kind.base == Base::Blob { "0x" } else { "" };
    let valid = (0..values.len()).filter(|&row| !values.is_null(row));
    valid.map(|row| Ok(format!("{prefix}{}", array_value_to_string(&array, row)?))).collect()
}

/// `(n, i)` or `(n, i:j)`.
fn hash(of: &Object, buckets: &Object) -> Result<Filter> {
    let number = |value: Object| {
        u32::try_from(value.as_integer()?).map_err(|_| error!(Invalid, "{value} is no bucket"))
    };
    let first = number(buckets.nth(0)?)?;
    let end = match buckets {
        Object::Pair(_) => number(buckets.nth(1)?)?,
        _ => first.saturating_add(1),
    };
    Ok(Filter::Hash { of: number(of.clone())?, buckets: first..end })
}

impl Machine {
    /// `table` is missing if it is on another server.
    pub(crate) async fn filter(
        &mut self,
        given: &Object,
        table: Option<&Definition>,
    ) -> Result<Option<Filter>> {
        let filter = match given {
            Object::Void => return Ok(None),
            Object::Scalar(one) if one.kind.base.is_text() => {
                let text = one.spell(0);
                ensure!(text.contains("->"), Invalid, "{FORM}; give values in a vector");
                return self.where_filter(&text, table).await;
            }
            Object::Pair(ends) => match &texts(ends, table)?[..] {
                [from, to] => Ok(Filter::range(from, to)),
                _ => Err(error!(Invalid, "the ends of a range cannot be null")),
            },
            Object::Vector(values) => texts(values, table).map(Filter::Values),
            Object::Tuple(parts) => match &parts[..] {
                [of, buckets @ (Object::Scalar(_) | Object::Pair(_))] => hash(of, buckets),
                _ => Err(error!(Invalid, "a hash filter is (n, i) or (n, i:j)")),
            },
            other => Err(other.not("a vector, a pair, a tuple or a lambda")),
        };
        filter.map(Some).map_err(|error| error.within("the filter"))
    }

    /// From a lambda, or from conditions by themselves.
    pub(crate) async fn where_filter(
        &mut self,
        text: &str,
        table: Option<&Definition>,
    ) -> Result<Option<Filter>> {
        let (conditions, schema) = (conditions(text)?, table.map(|table| &table.schema));
        let table = schema.map(Table::empty);
        let columns =
            Columns { table: table.as_ref(), zoned: schema.map(zoned).unwrap_or_default() };
        let sql = self.condition(&columns, &conditions).await?;
        Ok((!sql.is_empty()).then_some(Filter::Where(sql)))
    }
}
