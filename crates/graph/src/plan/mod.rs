//! A tree of operators. The methods of a [`Table`](crate::Table) and `CREATE VIEW` both build one.
//!
//! Columns have no names here. An expression refers to one by its position, with [`at`].

mod aggregate;
mod join;
mod project;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use tabletide_model::Result;

pub(crate) use self::aggregate::{Call, Grace};
pub(crate) use self::join::On;
use self::project::{Columns, Stateless};
pub(crate) use self::project::{at, bind};
use crate::Shape;
use crate::operator::rank::Direction;
use crate::operator::small::{Merge, Number, Sort, Unblink};
use crate::operator::top::Top;
use crate::operator::{Operator, Schemas};
use crate::rows::{Delta, Rows};

/// What orders rows, the most significant first.
pub(crate) type OrderBy = Vec<(Expr, Direction)>;

pub(crate) struct Plan {
    step: Step,
    inputs: Vec<Plan>,
    pub(crate) schema: SchemaRef,
    /// Only the rows of a changing plan have ids, or are ever removed.
    pub(crate) shape: Shape,
    /// Values in which no two rows are alike, if any are known, each with the columns that have it.
    pub(crate) key: Option<Vec<Vec<usize>>>,
}

enum Step {
    /// The nth of the deltas that a cycle is given.
    Leaf(usize),
    Stateless(Stateless),
    Operator(Box<dyn Operator>, Schemas),
}

pub(crate) fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let field = |(position, of)| Field::new(project::name(position), of, true);
    Arc::new(Schema::new(types.into_iter().enumerate().map(field).collect::<Vec<_>>()))
}

pub(crate) fn types(schema: &Schema) -> impl Iterator<Item = DataType> {
    schema.fields().iter().map(|field| field.data_type().clone())
}

impl Plan {
    /// Its first columns under these names, as a table would hold them.
    pub(crate) fn named<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<tabletide_model::Schema> {
        let fields =
            names.into_iter().zip(types(&self.schema)).map(|(name, of)| Field::new(name, of, true));
        tabletide_model::Schema::from_arrow(&Schema::new(fields.collect::<Vec<_>>()))
    }

    pub(crate) fn leaf(nth: usize, schema: &Schema, shape: Shape) -> Self {
        let schema = schema_of(types(schema));
        Self { step: Step::Leaf(nth), inputs: Vec::new(), schema, shape, key: None }
    }

    fn over(
        inputs: Vec<Self>,
        operator: impl Operator + 'static,
        schema: SchemaRef,
        shape: Shape,
    ) -> Self {
        let given = inputs.iter().map(|input| input.schema.clone()).collect();
        let schemas = Schemas { inputs: given, output: schema.clone() };
        Self { step: Step::Operator(Box::new(operator), schemas), inputs, schema, shape, key: None }
    }

    /// Adds an operator that gives some of the rows that it is given.
    fn then(self, operator: impl Operator + 'static, shape: Shape) -> Self {
        let (schema, key) = (self.schema.clone(), self.key.clone());
        Self { key, ..Self::over(vec![self], operator, schema, shape) }
    }

    pub(crate) fn width(&self) -> usize {
        self.schema.fields().len()
    }

    pub(crate) fn column_type(&self, position: usize) -> &DataType {
        self.schema.field(position).data_type()
    }

    fn retracts(&self) -> bool {
        self.shape == Shape::Changing
    }

    /// For an operator that needs ids whatever the shape.
    fn numbered(self) -> Self {
        let shape = self.shape;
        if self.retracts() { self } else { self.then(Number::default(), shape) }
    }

    /// A blink plan as one that keeps every row.
    pub(crate) fn history(self) -> Self {
        if self.shape == Shape::Blink { Self { shape: Shape::Append, ..self } } else { self }
    }

    /// A blink plan as one whose rows are removed after their cycle.
    pub(crate) fn unblink(self) -> Self {
        match self.shape {
            Shape::Blink => self.numbered().then(Unblink::default(), Shape::Changing),
            _ => self,
        }
    }

    /// Sorts the rows within each cycle.
    pub(crate) fn sort(self, order: OrderBy) -> Result<Self> {
        let (width, shape, mut columns) = (self.width(), self.shape, Columns::all(&self));
        let order = columns.order(order)?;
        self.project(columns.finish())?.then(Sort(order), shape).project((0..width).map(at))
    }

    /// The first `width` columns, and then one for each of `order`.
    pub(crate) fn with_order(self, width: usize, order: OrderBy) -> Result<Self> {
        Columns::none(&self).order(order.clone())?;
        self.project((0..width).map(at).chain(order.into_iter().map(|(by, _)| by)))
    }

    /// The first or `last` rows of each key. Rows that `order` leaves equal go by arrival.
    pub(crate) fn top(
        self,
        count: usize,
        by: Vec<Expr>,
        order: OrderBy,
        last: bool,
    ) -> Result<Self> {
        let (width, mut columns) = (self.width(), Columns::all(&self));
        let by = by.into_iter().map(|key| columns.comparable(key)).collect::<Result<_>>()?;
        let top = Top::new(count, by, columns.order(order)?, last, self.retracts());
        let input = self.project(columns.finish())?.storable()?.numbered();
        input.then(top, Shape::Changing).project((0..width).map(at))
    }

    /// The rows of plans whose columns have the same types. Beside others, a blink plan keeps its rows.
    pub(crate) fn merge(all: Vec<Self>) -> Self {
        let changing = all.iter().any(Self::retracts);
        let blink = all.iter().all(|plan| plan.shape == Shape::Blink);
        let shape = if blink {
            Shape::Blink
        } else if changing {
            Shape::Changing
        } else {
            Shape::Append
        };
        let schema = all[0].schema.clone();
        Self::over(all, Merge::new(changing), schema, shape)
    }

    /// Runs one cycle.
    pub(crate) fn step(&mut self, leaves: &[&Delta]) -> Result<Delta> {
        let inputs = self.inputs.iter_mut().map(|input| input.step(leaves));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        let delta = match &mut self.step {
            Step::Leaf(nth) => leaves[*nth].clone(),
            Step::Stateless(step) => inputs.remove(0).map(|rows| step.apply(rows))?,
            Step::Operator(operator, schemas) => operator.step(inputs, schemas)?,
        };
        Ok(delta.tidy())
    }

    /// Whether it only filters and projects one leaf.
    pub(crate) fn is_stateless(&self) -> bool {
        !matches!(self.step, Step::Operator(..)) && self.inputs.iter().all(Self::is_stateless)
    }

    /// Visits every operator, always in the same order.
    pub(crate) fn operators(
        &mut self,
        visit: &mut impl FnMut(&mut dyn Operator) -> Result<()>,
    ) -> Result<()> {
        self.inputs.iter_mut().try_for_each(|input| input.operators(visit))?;
        match &mut self.step {
            Step::Operator(operator, _) => visit(&mut **operator),
            _ => Ok(()),
        }
    }

    /// Adds up something about every operator.
    pub(crate) fn sum(&self, of: fn(&dyn Operator) -> u64) -> u64 {
        let own = if let Step::Operator(operator, _) = &self.step { of(&**operator) } else { 0 };
        own + self.inputs.iter().map(|input| input.sum(of)).sum::<u64>()
    }

    /// The steps of a plan that [is stateless](Self::is_stateless), as a function.
    pub(crate) fn into_function(mut self) -> impl Fn(Rows) -> Result<Rows> + Send + Sync {
        let mut steps = Vec::new();
        while let Step::Stateless(step) = self.step {
            steps.push(step);
            self = self.inputs.remove(0);
        }
        move |rows| steps.iter().rev().try_fold(rows, |rows, step| step.apply(rows))
    }
}
