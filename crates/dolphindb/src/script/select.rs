//! Runs `select` and `exec` as SQL.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use tabletide_engine::Query;
use tabletide_model::{ColumnType, OFFSET_COLUMN, Result, Schema, Subject, ensure};

use super::Machine;
use super::sql::{Columns, Term, check_length, quote};
use super::syntax::{Argument, Expression, Select};
use crate::limits::check_size;
use crate::value::{Object, Table, Type, Vector};

const AGGREGATES: [&str; 7] = ["count", "sum", "avg", "min", "max", "first", "last"];

/// The columns of a result, by name.
type Items = Vec<(String, Term)>;

/// For [`Columns::zoned`].
pub(super) fn zoned(schema: &Schema) -> Vec<Option<String>> {
    let plain = |column_type: &ColumnType| match column_type {
        ColumnType::Timestamp(unit, Some(_)) => Some(ColumnType::Timestamp(*unit, None)),
        _ => None,
    };
    schema.columns().iter().map(|c| Some(plain(&c.column_type)?.arrow().to_string())).collect()
}

/// As DolphinDB names a column: `price`, `count`, or `sum_qty`.
fn usual_name(value: &Expression, nth: usize) -> String {
    match value {
        Expression::Name(name) => name.clone(),
        Expression::Call(call) => match call.arguments.first().and_then(|a| a.value.name()) {
            Some(column) => format!("{}_{column}", call.name()),
            None => call.name().into(),
        },
        _ => format!("col{nth}"),
    }
}

fn has_aggregate(value: &Expression) -> bool {
    let Expression::Call(call) = value else { return false };
    AGGREGATES.contains(&call.name()) || call.arguments.iter().any(|a| has_aggregate(&a.value))
}

fn all_columns(table: &Table, columns: &Columns) -> Items {
    table.names.iter().map(|name| (name.clone(), columns.term(name))).collect()
}

/// SQL knows the columns by their numbers, so that any names will do.
fn listed(items: &Items) -> String {
    let each =
        items.iter().enumerate().map(|(nth, (_, term))| format!("{} as \"#{nth}\"", term.sql));
    each.collect::<Vec<_>>().join(", ")
}

fn with_offsets(table: &Table) -> Result<RecordBatch> {
    let offsets: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..table.rows() as u64));
    let own =
        table.names.iter().map(String::as_str).zip(table.columns.iter().map(|c| c.array.clone()));
    let more = table.find(OFFSET_COLUMN).is_none().then_some((OFFSET_COLUMN, offsets));
    Ok(RecordBatch::try_from_iter(own.chain(more))?)
}

async fn gather(mut query: Query, items: Items) -> Result<Table> {
    let mut columns = Vec::new();
    for ((name, term), field) in items.into_iter().zip(query.schema().fields()) {
        let implied =
            || ColumnType::from_arrow(field.data_type()).map(|found| Type::implied(&found));
        columns.push((name, term.kind.map_or_else(implied, Ok)?, Vec::new()));
    }
    let mut bytes = 0;
    while let Some(rows) = query.next().await? {
        for ((_, kind, parts), array) in columns.iter_mut().zip(rows.columns()) {
            let part = Vector::from_stored(*kind, array)?.plain()?;
            bytes += part.bytes();
            check_size(bytes, 1)?;
            parts.push(part);
        }
    }
    let whole =
        columns.into_iter().map(|(name, kind, parts)| Ok((name, Vector::concat(kind, &parts)?)));
    Table::new(whole.collect::<Result<Vec<_>>>()?)
}

impl Machine {
    pub(super) async fn select_all(&mut self, subject: &Subject) -> Result<Table> {
        let session = self.session()?.clone();
        let schema = session.table(subject)?.definition.schema;
        let table = Table::empty(&schema);
        let items = all_columns(&table, &Columns { table: Some(&table), zoned: zoned(&schema) });
        let text = format!("select {} from {}", listed(&items), quote(subject.as_str()));
        gather(session.sql(&text, Vec::new()).await?, items).await
    }

    pub(super) async fn select(&mut self, select: &Select) -> Result<Object> {
        let source = self.evaluate(select.from.as_ref().expect("a query has one")).await?;
        let (source, session) = (self.hold(source)?, self.session()?.clone());
        let table = self.outline(&source)?;
        let (from, zoned) = match &source {
            Object::Shared(name) => (name.as_str(), zoned(&session.table(name)?.definition.schema)),
            _ => ("given", Vec::new()),
        };
        let columns = Columns { table: Some(&table), zoned };
        let (text, items) = self.translate(select, &columns, &quote(from)).await?;
        let query = match &source {
            Object::Shared(_) => session.sql(&text, Vec::new()).await?,
            _ => session.sql_on(with_offsets(&table)?, &text).await?,
        };
        let mut result = gather(query, items).await?;
        if !select.is_exec || result.columns.len() > 1 {
            return Ok(result.into());
        }
        let column = Object::Vector(result.columns.remove(0));
        let is_one = has_aggregate(&select.items[0].value) && column.len() == 1;
        if is_one { column.nth(0) } else { Ok(column) }
    }

    async fn translate(
        &mut self,
        select: &Select,
        columns: &Columns<'_>,
        from: &str,
    ) -> Result<(String, Items)> {
        let keys = self.items(columns, &select.groups).await?;
        let mut items = self.items(columns, &select.items).await?;
        let mut order = Vec::new();
        let key_list: Vec<_> = keys.iter().map(|(_, key)| key.sql.clone()).collect();
        items.retain(|(_, item)| !key_list.contains(&item.sql));
        items.splice(..0, keys);
        for (by, is_falling) in &select.order {
            let named = items.iter().find(|(name, _)| Some(name.as_str()) == by.name());
            let by = match named {
                Some((_, item)) => item.sql.clone(),
                None => self.term(columns, by).await?.sql,
            };
            order.push(by + if *is_falling { " desc nulls last" } else { " nulls first" });
            check_length(order.iter().map(String::len).sum())?;
        }
        let is_summary =
            !key_list.is_empty() || select.items.iter().any(|i| has_aggregate(&i.value));
        // Rows that tie keep the order of their keys, or else of the table.
        order.extend(key_list.iter().map(|key| format!("{key} nulls first")));
        order.extend((!is_summary && !order.is_empty()).then(|| OFFSET_COLUMN.into()));
        let clauses = [
            (" where ", self.condition(columns, &select.conditions).await?),
            (" group by ", key_list.join(", ")),
            (" order by ", order.join(", ")),
            (" limit ", self.count(&select.limit).await?),
            (" offset ", self.count(&select.skip).await?),
        ];
        let mut text = format!("select {} from {from}", listed(&items));
        text.extend(clauses.iter().filter(|c| !c.1.is_empty()).flat_map(|c| [c.0, &c.1]));
        Ok((text, items))
    }

    async fn items(&mut self, columns: &Columns<'_>, given: &[Argument]) -> Result<Items> {
        let mut items = Items::new();
        for (nth, Argument { value, alias, .. }) in given.iter().enumerate() {
            if let (Expression::All, Some(table)) = (value, columns.table) {
                ensure!(alias.is_none(), Invalid, "* takes no name");
                items.extend(all_columns(table, columns));
            } else {
                let name = alias.clone().unwrap_or_else(|| usual_name(value, nth));
                items.push((name, self.term(columns, value).await?));
            }
            Table::check_width(items.len())?;
            check_length(items.iter().map(|(_, item)| item.sql.len()).sum())?;
        }
        Ok(items)
    }

    async fn count(&mut self, count: &Option<Expression>) -> Result<String> {
        let Some(count) = count else { return Ok(String::new()) };
        Ok(self.evaluate(count).await?.as_count().map_err(|e| e.within("limit"))?.to_string())
    }
}
