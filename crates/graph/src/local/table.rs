//! A table as users hold it: reading it, and deriving others from it.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema as ArrowSchema;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use tabletide_model::convert::conform;
use tabletide_model::{Error, Result, Schema, Shape, error};
use tabletide_query::{Formula, STACK_BYTES, explain};

use super::UpdateGraph;
use super::node::{Layout, Node, State};
use crate::operator::rank::{Direction, Order, Ranks};
use crate::plan::{OrderBy, Plan, at, bind, types};
use crate::rows::{Joiner, Rows};

/// A table of an [`UpdateGraph`], or one that never changes. Clones are the same table.
#[derive(Clone)]
pub struct Table(pub(super) Arc<Node>);

/// A table that is being derived: its plan gives the named columns, and then one for each of `order`.
pub(super) struct Draft {
    pub(super) plan: Plan,
    pub(super) names: Vec<String>,
    pub(super) order: Vec<Direction>,
}

impl Draft {
    pub(super) fn position(&self, name: &str) -> Result<usize> {
        self.names.iter().position(|known| known == name).ok_or_else(|| {
            error!(Schema, "there is no column {name:?}; the columns are {}", self.names.join(", "))
        })
    }

    pub(super) fn columns(&self, names: &[&str]) -> Result<Vec<Expr>> {
        names.iter().map(|name| self.position(name).map(at)).collect()
    }

    pub(super) fn order_by(&self) -> OrderBy {
        (self.names.len()..).map(at).zip(self.order.iter().copied()).collect()
    }

    /// Reads SQL over its columns, with the name that it gives after `AS`, if any.
    pub(super) fn expression(&self, text: &str) -> Result<(Option<String>, Expr)> {
        let fields = self.plan.schema.fields().iter().zip(&self.names);
        let fields = fields.map(|(field, name)| field.as_ref().clone().with_name(name));
        let names = DFSchema::try_from(ArrowSchema::new(fields.collect::<Vec<_>>()));
        let names = names.map_err(explain)?;
        let expression = Formula::parse(text, &names)?;
        let name = match &expression {
            Expr::Alias(alias) => Some(alias.name.clone()),
            Expr::Column(column) => Some(column.name.clone()),
            _ => None,
        };
        Ok((name, bind(&expression, &names)?))
    }

    /// Replaces the named columns, and keeps the order.
    pub(super) fn select(self, columns: Vec<(String, Expr)>) -> Result<Self> {
        let hidden = self.order_by().into_iter().map(|(column, _)| column);
        let (names, columns): (_, Vec<_>) = columns.into_iter().unzip();
        Ok(Self {
            plan: self.plan.project(columns.into_iter().chain(hidden))?,
            names,
            order: self.order,
        })
    }

    pub(super) fn named(&self) -> Vec<(String, Expr)> {
        self.names.iter().cloned().zip((0..).map(at)).collect()
    }

    pub(super) fn then(self, step: impl FnOnce(Plan) -> Result<Plan>) -> Result<Self> {
        Ok(Self { plan: step(self.plan)?, ..self })
    }

    fn finish(self) -> Result<(Layout, Plan)> {
        let schema = self.plan.named(&self.names)?;
        let hidden: Vec<_> = types(&self.plan.schema).skip(schema.columns().len()).collect();
        let plan = self.plan.cast(types(schema.arrow()).chain(hidden))?;
        Ok((
            Layout { schema, shape: plan.shape, order: self.order, all: plan.schema.clone() },
            plan,
        ))
    }
}

impl Table {
    /// A table that never changes, with a copy of the rows.
    pub fn new(rows: &RecordBatch) -> Result<Self> {
        Self::with_schema(Schema::from_arrow(rows.schema_ref())?, rows)
    }

    /// As [`new`](Self::new), with values converted to the types of `schema`.
    pub fn with_schema(schema: Schema, rows: &RecordBatch) -> Result<Self> {
        let columns = conform(rows, &schema, None)?.into();
        let rows = Rows { ids: Vec::new(), columns, len: rows.num_rows() }.copied()?;
        let rows = Joiner::default().join(&[rows], schema.arrow())?;
        Node::fixed(schema, vec![rows]).map(Self)
    }

    /// Its columns.
    pub fn schema(&self) -> &Schema {
        &self.0.layout.schema
    }

    /// How its rows come and go.
    pub fn shape(&self) -> Shape {
        self.0.layout.shape
    }

    /// Its graph, unless it never changes.
    pub fn graph(&self) -> Option<&UpdateGraph> {
        self.0.graph.as_ref()
    }

    /// Why it has stopped for good, if it has. It keeps the rows that it had.
    pub fn failure(&self) -> Option<Error> {
        self.read(|state| state.failure.clone())
    }

    /// How many rows it has now.
    pub fn size(&self) -> usize {
        self.read(|state| state.contents.len())
    }

    /// The rows that it has now, in at least one batch.
    pub fn to_arrow(&self) -> Result<Vec<RecordBatch>> {
        self.batches(self.read(|state| state.contents.rows())?)
    }

    /// As [`to_arrow`](Self::to_arrow), but a blink table gives its last cycle that had any rows.
    pub fn latest(&self) -> Result<Vec<RecordBatch>> {
        self.batches(self.read(|state| state.contents.latest())?)
    }

    fn batches(&self, mut rows: Vec<Rows>) -> Result<Vec<RecordBatch>> {
        let Layout { schema, order, all, .. } = &self.0.layout;
        if rows.is_empty() || !order.is_empty() {
            let order: Order = (schema.columns().len()..).zip(order.iter().copied()).collect();
            let joined = Joiner::default().join(&rows, all)?;
            rows = vec![joined.take(&Ranks::new(&joined.columns, &order)?.sorted(joined.len))?];
        }
        rows.iter().map(|rows| rows.batch(schema.arrow())).collect()
    }

    /// Looks at it between one cycle's steps and the next's.
    pub(super) fn read<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        let _still = self.graph().map(UpdateGraph::nodes);
        look(&mut self.0.state())
    }

    /// Makes a table of `parents`. With `seed`, it starts from the rows that they have.
    pub(super) fn combine(
        parents: &[&Self],
        seed: bool,
        build: impl FnOnce(Vec<Draft>) -> Result<Draft> + Send,
    ) -> Result<Self> {
        let draft = |(nth, parent): (usize, &&Self)| {
            let Layout { schema, shape, order, all } = &parent.0.layout;
            let names = schema.columns().iter().map(|column| column.name.clone()).collect();
            Draft { plan: Plan::leaf(nth, all, *shape), names, order: order.clone() }
        };
        let make = || {
            let (layout, plan) =
                build(parents.iter().enumerate().map(draft).collect())?.finish()?;
            Node::derived(
                layout,
                plan,
                parents.iter().map(|parent| parent.0.clone()).collect(),
                seed,
            )
        };
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, make);
            let thread = thread.map_err(|e| error!(Io, "cannot start a thread: {e}"))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(Self)
        })
    }

    pub(super) fn derive(&self, build: impl FnOnce(Draft) -> Result<Draft> + Send) -> Result<Self> {
        Self::combine(&[self], true, |mut drafts| build(drafts.remove(0)))
    }
}
