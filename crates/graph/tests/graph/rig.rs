//! Random rows, the query that judges them, and rows as text.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int32Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;
use tabletide_graph::{PublisherOptions, Table, TablePublisher, UpdateGraph, table_publisher};
use tabletide_model::Schema;

/// `n` is different in every row, and rises.
pub(crate) const COLUMNS: &str = "n int64, id int32, k symbol, s string, v int32, x float64, \
                                  d decimal(10,2), b bool, ts timestamp, l list<int32>";

pub(crate) fn schema() -> Schema {
    COLUMNS.parse().unwrap()
}

pub(crate) struct Feed {
    pub(crate) rng: Rng,
    next: i64,
}

impl Feed {
    pub(crate) fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), next: 0 }
    }

    /// Up to three batches, or none.
    pub(crate) fn cycle(&mut self) -> Vec<RecordBatch> {
        (0..self.rng.usize(..4)).map(|_| self.batch()).collect()
    }

    /// It has nulls in every column but `n` and `id`, and its times are a little out of order.
    pub(crate) fn batch(&mut self) -> RecordBatch {
        let (first, rng) = (self.next, &mut self.rng);
        self.next += rng.i64(0..9);
        let n = first..self.next;
        let mut each = |most: i32| -> Vec<Option<i32>> {
            n.clone().map(|_| (rng.u8(..8) > 0).then(|| rng.i32(0..most))).collect()
        };
        let words = ["a", "b", "", "a\0", "a long symbol"];
        let mut text = || each(5).iter().map(|v| v.map(|v| words[v as usize])).collect::<Vec<_>>();
        let (k, s) = (DictionaryArray::<Int32Type>::from_iter(text()), StringArray::from(text()));
        let float = |v: i32| match v {
            0 => f64::NAN,
            1 => f64::INFINITY,
            _ => f64::from(v - 30) / 4.0,
        };
        let cents = each(999).into_iter().map(|v| v.map(|v| i128::from(v) - 300));
        let seconds =
            n.clone().zip(each(20)).map(|(n, v)| v.map(|v| (n + i64::from(v)) * 1_000_000_000));
        let lists = each(3).into_iter().map(|v| v.map(|v| (0..v).map(Some)));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(n.clone())),
            Arc::new(Int32Array::from_iter_values(each(12).iter().map(|v| v.unwrap_or(0)))),
            Arc::new(k),
            Arc::new(s),
            Arc::new(Int32Array::from_iter(each(10).iter().map(|v| v.map(|v| v - 3)))),
            Arc::new(Float64Array::from_iter(each(60).iter().map(|v| v.map(float)))),
            Arc::new(Decimal128Array::from_iter(cents).with_precision_and_scale(10, 2).unwrap()),
            Arc::new(BooleanArray::from_iter(each(2).iter().map(|v| v.map(|v| v == 1)))),
            Arc::new(TimestampNanosecondArray::from_iter(seconds)),
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        ];
        RecordBatch::try_new(schema().arrow().clone(), columns).unwrap()
    }
}

/// Runs a query over whole tables.
pub(crate) fn query(sql: &str, tables: &[(&str, &[RecordBatch])]) -> Vec<RecordBatch> {
    let mut config = SessionConfig::new().with_target_partitions(1);
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    let context = SessionContext::new_with_config(config);
    for (name, batches) in tables {
        let rows = concat_batches(batches[0].schema_ref(), *batches).unwrap();
        context.register_batch(*name, rows).unwrap();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let run = async { context.sql(sql).await?.collect().await };
    runtime.block_on(run).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn cell(column: &ArrayRef, row: usize) -> String {
    match column.as_primitive_opt::<Float64Type>() {
        _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "null".into(),
        // Rounding depends on the order of a sum, and so may the sign of a zero.
        Some(floats) => format!("{}", (floats.value(row) * 1e6 + 0.3).floor() / 1e6 + 0.0),
        None => array_value_to_string(column, row).unwrap(),
    }
}

/// Each row as its values, with spaces between.
pub(crate) fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let line = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| cell(column, row)).collect::<Vec<_>>().join(" ")
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| line(batch, row)))
        .collect()
}

pub(crate) fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

pub(crate) fn shown(table: &Table) -> Vec<String> {
    lines(&table.to_arrow().unwrap())
}

/// Rows of text, such as `"a 1, b null"`, with the types of `columns`.
pub(crate) fn rows(columns: &str, text: &str) -> RecordBatch {
    let schema: Schema = columns.parse().unwrap();
    let column = |(nth, field): (usize, &Arc<datafusion::arrow::datatypes::Field>)| {
        let rows = text.split(',').filter(|row| !row.is_empty());
        let cells = rows.map(|row| row.split_whitespace().nth(nth).filter(|cell| *cell != "null"));
        let cells = StringArray::from_iter(cells);
        match field.data_type() {
            to @ DataType::Timestamp(..) => cast(&cast(&cells, &DataType::Int64).unwrap(), to),
            to => cast(&cells, to),
        }
    };
    let columns = schema.arrow().fields().iter().enumerate().map(column);
    RecordBatch::try_new(schema.arrow().clone(), columns.map(Result::unwrap).collect()).unwrap()
}

pub(crate) fn blink(graph: &UpdateGraph, columns: &str) -> (Table, TablePublisher) {
    let options = PublisherOptions::default().graph(graph).chunk_size(5);
    table_publisher("test", columns.parse().unwrap(), options).unwrap()
}
