//! What an aggregate must hold, worked out plainly.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::DataType;

use super::is_near;
use crate::rows::{EXCHANGES, Row, symbol_name};

/// A row, with its key and how many times it was added.
pub(super) type Added<'a> = (&'a str, &'a Row, u64);

/// What cycling through `rows` has added, in the order in which each was last added.
pub(super) fn published<'a>(rows: &'a [Row], sent: u64) -> impl Iterator<Item = Added<'a>> {
    let size = rows.len() as u64;
    (sent.saturating_sub(size)..sent).map(move |nth| {
        let row = &rows[(nth % size) as usize];
        (symbol_name(row.sym), row, nth / size + 1)
    })
}

/// Each is by symbol.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    /// The sum of `qty`, and the mean, least and greatest `price`.
    AggBy,
    LastBy,
}

#[derive(Debug)]
struct Group {
    rows: u64,
    qty: i64,
    price: f64,
    min: f64,
    max: f64,
    last: Row,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::AggBy => "agg_by",
            Self::LastBy => "last_by",
        }
    }

    pub(super) fn check<'a>(
        self,
        result: &[RecordBatch],
        added: impl Iterator<Item = Added<'a>>,
    ) -> Result<()> {
        let mut groups = group(added);
        for batch in result {
            let keys = column(batch, "sym", DataType::Utf8)?;
            for (nth, key) in keys.as_string::<i32>().iter().enumerate() {
                let group = key.and_then(|key| groups.remove(key));
                let group = group.with_context(|| format!("{self:?} has an extra row {key:?}"))?;
                let row = batch.slice(nth, 1);
                ensure!(self.agrees(&row, &group)?, "{self:?} is wrong for {key:?}: {group:?}");
            }
        }
        ensure!(groups.is_empty(), "{self:?} lacks {} keys", groups.len());
        Ok(())
    }

    fn agrees(self, row: &RecordBatch, group: &Group) -> Result<bool> {
        let int = |name| {
            column(row, name, DataType::Int64).map(|one| one.as_primitive::<Int64Type>().value(0))
        };
        let float = |name| {
            let one = column(row, name, DataType::Float64);
            one.map(|one| one.as_primitive::<Float64Type>().value(0))
        };
        let Group { rows, qty, price, min, max, last } = *group;
        Ok(match self {
            Self::AggBy => {
                (int("Sum")?, float("Min")?, float("Max")?) == (qty, min, max)
                    && is_near(float("Avg")?, price / rows as f64)
            }
            Self::LastBy => {
                let exchange = column(row, "exch", DataType::Utf8)?;
                (int("ts")?, float("price")?, int("qty")?) == (last.ts, last.price, last.qty.into())
                    && exchange.as_string::<i32>().value(0) == EXCHANGES[usize::from(last.exch)]
            }
        })
    }
}

fn group<'a>(added: impl Iterator<Item = Added<'a>>) -> HashMap<&'a str, Group> {
    let mut groups = HashMap::new();
    for (key, &last, times) in added {
        let (min, max) = (last.price, last.price);
        let group =
            groups.entry(key).or_insert(Group { rows: 0, qty: 0, price: 0.0, min, max, last });
        group.rows += times;
        group.qty += times as i64 * i64::from(last.qty);
        group.price += times as f64 * last.price;
        (group.min, group.max, group.last) = (group.min.min(min), group.max.max(max), last);
    }
    groups
}

fn column(batch: &RecordBatch, name: &str, to: DataType) -> Result<ArrayRef> {
    let column = batch.column_by_name(name).with_context(|| format!("no column {name}"))?;
    ensure!(column.null_count() == 0, "{name} has a null");
    Ok(arrow_cast::cast(column, &to)?)
}
