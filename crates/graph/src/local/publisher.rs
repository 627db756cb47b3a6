//! Blink tables that a program adds rows to.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use tabletide_model::convert::{conform, needs_nothing};
use tabletide_model::{Error, Result, Schema, Shape, ensure};

use super::node::Node;
use super::port::{OnFlush, OnShutdown, Port};
use super::queue::Item;
use super::tray::Tray;
use super::{Table, UpdateGraph};
use crate::rows::Rows;

/// An add of fewer rows is copied.
const FEW_ROWS: usize = 1024;

/// The optional parameters of [`table_publisher`].
pub struct PublisherOptions {
    on_flush: Option<OnFlush>,
    on_shutdown: Option<OnShutdown>,
    graph: Option<UpdateGraph>,
    chunk_size: usize,
}

impl Default for PublisherOptions {
    fn default() -> Self {
        Self { on_flush: None, on_shutdown: None, graph: None, chunk_size: 2048 }
    }
}

impl PublisherOptions {
    /// Called at the start of each cycle, which has the rows that it adds. An error fails the table.
    pub fn on_flush(
        self,
        callback: impl Fn(&TablePublisher) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { on_flush: Some(Arc::new(callback)), ..self }
    }

    /// Called once, when the table fails or is released, or the publisher is closed.
    pub fn on_shutdown(self, callback: impl FnOnce() + Send + 'static) -> Self {
        Self { on_shutdown: Some(Box::new(callback)), ..self }
    }

    /// The graph that the table belongs to, in place of the process's default one.
    pub fn graph(self, graph: &UpdateGraph) -> Self {
        Self { graph: Some(graph.clone()), ..self }
    }

    /// Smaller adds are joined into batches of so many rows. It changes nothing but speed.
    pub fn chunk_size(self, rows: usize) -> Self {
        Self { chunk_size: rows, ..self }
    }
}

/// Makes a blink table, and the publisher that adds its rows.
pub fn table_publisher(
    name: &str,
    schema: Schema,
    options: PublisherOptions,
) -> Result<(Table, TablePublisher)> {
    let PublisherOptions { on_flush, on_shutdown, graph, chunk_size } = options;
    ensure!(chunk_size > 0, Invalid, "chunk_size must be at least one row");
    let graph = graph.map_or_else(UpdateGraph::default_graph, Ok)?;
    let tray = Tray::new(&schema, chunk_size);
    let port = Port::new(name, schema, graph, tray, (on_flush, on_shutdown));
    Ok((
        Table(Node::source(port.clone(), Shape::Blink, chunk_size, Vec::new())?),
        TablePublisher(port),
    ))
}

/// Adds rows to a blink table, from any thread. It does not keep the table from being released.
#[derive(Clone)]
pub struct TablePublisher(pub(super) Arc<Port>);

/// Rows that have been checked for one publisher.
pub struct Prepared {
    source: u64,
    rows: Vec<Rows>,
    bytes: usize,
}

impl Prepared {
    /// For rows in memory that its owner may change, as NumPy's is.
    pub fn copied(self) -> Result<Self> {
        Ok(Self { rows: self.rows.into_iter().map(Rows::copied).collect::<Result<_>>()?, ..self })
    }
}

impl TablePublisher {
    /// The table's name, which is only a label.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The table's columns.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// Queues rows, which all come in one cycle. They need every column of the table, in any order,
    /// and others are ignored. It waits if cycles have fallen behind.
    pub fn add(&self, rows: &RecordBatch) -> Result<()> {
        match self.offer_few(rows)? {
            true => Ok(()),
            false => self.add_prepared(&self.prepare(std::slice::from_ref(rows))?),
        }
    }

    /// Queues a copy of rows if they are few and that needs no wait, and says whether it did.
    pub fn offer_few(&self, rows: &RecordBatch) -> Result<bool> {
        if !(1..FEW_ROWS).contains(&rows.num_rows()) {
            Ok(false)
        } else if needs_nothing(rows, self.schema()) {
            self.0.copy(rows.columns())
        } else {
            self.0.copy(&self.columns(rows)?)
        }
    }

    /// As [`add`](Self::add), for the rows that a table has now.
    pub fn add_table(&self, table: &Table) -> Result<()> {
        self.add_prepared(&self.prepare(&table.to_arrow()?)?)
    }

    /// Does all the checking of an add, of one or more batches.
    pub fn prepare(&self, batches: &[RecordBatch]) -> Result<Prepared> {
        let mut rows = Vec::with_capacity(batches.len());
        for batch in batches {
            let (columns, len) = (self.recode(self.columns(batch)?)?.into(), batch.num_rows());
            rows.extend((len > 0).then_some(Rows { ids: Vec::new(), columns, len }));
        }
        Ok(Prepared { source: self.0.id, bytes: rows.iter().map(Rows::bytes).sum(), rows })
    }

    fn columns(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let (schema, fields) = (self.schema(), batch.schema_ref().fields());
        let names = schema.columns().iter().map(|column| &column.name);
        if names.clone().eq(fields.iter().map(|field| field.name())) {
            return conform(batch, schema, None);
        }
        let is_wanted = |&nth: &usize| names.clone().any(|name| name == fields[nth].name());
        conform(
            &batch.project(&(0..fields.len()).filter(is_wanted).collect::<Vec<_>>())?,
            schema,
            None,
        )
    }

    /// Gives all adds one dictionary, so that operators need not look their symbols up again.
    /// If another thread is using it, that is left to the cycle.
    fn recode(&self, mut columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        if let Some(mut joiner) = self.0.joiner.try_lock() {
            for &position in self.schema().symbols() {
                columns[position] = joiner.symbols(position, vec![&columns[position]])?;
            }
        }
        Ok(columns)
    }

    /// Queues rows as [`add`](Self::add) does. They can be added any number of times.
    pub fn add_prepared(&self, rows: &Prepared) -> Result<()> {
        self.send(rows, true).map(drop)
    }

    /// Queues rows if that needs no wait, and says whether it did.
    pub fn offer(&self, rows: &Prepared) -> Result<bool> {
        self.send(rows, false)
    }

    fn send(&self, prepared: &Prepared, wait: bool) -> Result<bool> {
        ensure!(
            self.has_prepared(prepared),
            Invalid,
            "the rows were prepared by another publisher"
        );
        let items = prepared.rows.iter().cloned().map(Item::Rows);
        self.0.send(items, prepared.bytes, self.0.graph.is_manual(), wait)
    }

    /// Whether it was this publisher that prepared them.
    pub fn has_prepared(&self, rows: &Prepared) -> bool {
        rows.source == self.0.id
    }

    /// Whether it still takes rows.
    pub fn is_alive(&self) -> bool {
        self.0.is_alive()
    }

    /// Fails the table and all that are derived from it, after the rows that have been added.
    pub fn publish_failure(&self, failure: Error) {
        self.0.fail(failure);
    }

    /// Ends the rows without a failure. Those that have been added still come.
    pub fn close(&self) {
        self.0.close("its publisher has been closed");
    }
}
