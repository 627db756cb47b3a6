//! An update graph in this process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{DictionaryArray, RecordBatch};
use tabletide_graph::{
    Agg, Function, GraphOptions, PublisherOptions, Table, TablePublisher, UpdateGraph,
    table_publisher,
};

use super::recompute::{Operation, published};
use crate::checks::{Finding, Setup, finding};
use crate::contestants::tabletide::{COLUMNS, TABLE, batch};
use crate::driver::quantile;
use crate::rows::{BATCH_ROWS, SYMBOLS, pool, symbol_name};

/// The larger table of [`cycle`].
const HISTORY_ROWS: u64 = 10_000_000;
const KEYS: usize = 100_000;
const TIMED_CYCLES: usize = 200;

fn blink(graph: &UpdateGraph) -> Result<(Table, TablePublisher)> {
    Ok(table_publisher(TABLE, COLUMNS.parse()?, PublisherOptions::default().graph(graph))?)
}

fn derive(table: &Table, operation: Operation) -> Result<Table> {
    use Function::{Avg, Max, Min, Sum};
    let aggs = [(Sum, "Sum=qty"), (Avg, "Avg=price"), (Min, "Min=price"), (Max, "Max=price")];
    let aggs = aggs.map(|(function, column)| Agg::Of(function, vec![column.into()]));
    Ok(match operation {
        Operation::AggBy => table.agg_by(&aggs, &["sym"], false),
        Operation::LastBy => table.last_by(&["sym"]),
    }?)
}

fn batches(rows: usize) -> Result<Vec<RecordBatch>> {
    pool().chunks(rows).map(batch).collect()
}

/// Every add checks its batch anew.
pub(super) fn rate(operation: Operation, rows_an_add: usize, duration: Duration) -> Result<f64> {
    let graph = UpdateGraph::new(GraphOptions::default())?;
    let (table, publisher) = blink(&graph)?;
    let (derived, count) = (derive(&table, operation)?, table.count_by("N", &[])?);
    let (batches, mut sent, began) = (batches(rows_an_add)?, 0, Instant::now());
    while began.elapsed() < duration {
        batches.iter().try_for_each(|batch| publisher.add(batch))?;
        sent += pool().len() as u64;
    }
    graph.step()?;
    let rate = sent as f64 / began.elapsed().as_secs_f64();
    let first = |batch: &RecordBatch| batch.column(0).as_primitive::<Int64Type>().value(0);
    let counted: i64 = count.to_arrow()?.iter().map(first).sum();
    ensure!(counted == sent as i64, "the table counted {counted} rows of {sent}");
    operation.check(&derived.to_arrow()?, published(pool(), sent)).map(|()| rate)
}

pub(in crate::checks) fn cycle(setup: &Setup) -> Result<Option<Finding>> {
    let history = HISTORY_ROWS.min(setup.limits.stored_rows);
    let [large, small] =
        setup.medians(|| Ok([cycle_us(history, KEYS)?, cycle_us(history / 10, KEYS / 10)?]))?;
    let (millions, ratio) = (history as f64 / 1e6, large / small);
    let measured = format!(
        "{large:.0} µs at {millions} M rows and {KEYS} keys, {small:.0} µs at a tenth: {ratio:.2}×"
    );
    finding(measured, "≤ 1.5×", ratio <= 1.5)
}

/// The median time to add a batch and run its cycle, through both operations on the blink table
/// and on its append-only copy.
fn cycle_us(history: u64, keys: usize) -> Result<f64> {
    let graph = UpdateGraph::manual();
    let (table, publisher) = blink(&graph)?;
    let mut derived = Vec::new();
    for source in [&table, &table.to_append_only()?] {
        for operation in [Operation::AggBy, Operation::LastBy] {
            derived.push((operation, derive(source, operation)?));
        }
    }
    let keys = key_names(keys);
    publisher.add(&row_for_each(&keys)?)?;

    let (batches, cycles) = (batches(BATCH_ROWS)?, history as usize / BATCH_ROWS + TIMED_CYCLES);
    let mut micros = Vec::new();
    for batch in batches.iter().cycle().take(cycles) {
        let began = Instant::now();
        publisher.add(batch)?;
        graph.step()?;
        micros.push(began.elapsed().as_secs_f64() * 1e6);
    }
    for (operation, table) in derived {
        let first = keys.iter().zip(pool()).map(|(key, row)| (key.as_str(), row, 1));
        let added = first.chain(published(pool(), (cycles * BATCH_ROWS) as u64));
        operation.check(&table.to_arrow()?, added)?;
    }
    Ok(quantile(&mut micros[cycles - TIMED_CYCLES..], 0.5))
}

/// The symbols of the trades are spread evenly among them, so that they share no cache lines.
fn key_names(keys: usize) -> Vec<String> {
    let stride = keys / usize::from(SYMBOLS);
    let name = |nth: usize| match nth % stride {
        0 => symbol_name((nth / stride) as u16).into(),
        _ => format!("K{nth}"),
    };
    (0..keys).map(name).collect()
}

fn row_for_each(keys: &[String]) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch(&pool()[..keys.len()])?.into_parts();
    columns[1] = Arc::new(DictionaryArray::<Int32Type>::from_iter(keys.iter().map(String::as_str)));
    Ok(RecordBatch::try_new(schema, columns)?)
}
