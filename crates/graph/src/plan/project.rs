//! Filters and projections, which treat a removed row just as they treated it when it came.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, cast};
use tabletide_engine::shed_symbols;
use tabletide_model::{ColumnType, Result, ensure};
use tabletide_query::{Formula, explain};

use super::{OrderBy, Plan, Step, schema_of, types};
use crate::operator::rank::Order;
use crate::rows::{Rows, batch};

pub(super) fn name(position: usize) -> String {
    format!("#{position}")
}

/// The column at a position.
pub(crate) fn at(position: usize) -> Expr {
    Expr::Column(Column::new_unqualified(name(position)))
}

fn position(column: &Column) -> Option<usize> {
    column.name.strip_prefix('#')?.parse().ok()
}

/// Has an expression over `names` refer to its columns by position.
pub(crate) fn bind(expression: &Expr, names: &DFSchema) -> Result<Expr> {
    let bound = expression.clone().transform_up(|part| match part {
        Expr::Column(column) => names.index_of_column(&column).map(at).map(Transformed::yes),
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    });
    Ok(bound.map_err(explain)?.data)
}

pub(super) enum Stateless {
    Filter(Computed),
    Project(Vec<Source>),
}

pub(super) enum Source {
    Column(usize),
    Computed(Computed),
}

/// A formula, and the columns that it reads.
pub(super) struct Computed {
    formula: Formula,
    uses: Vec<usize>,
    schema: SchemaRef,
}

impl Computed {
    fn new(
        expression: Expr,
        input: &SchemaRef,
        compile: fn(Expr, &SchemaRef) -> Result<Formula>,
    ) -> Result<Self> {
        let mut uses: Vec<_> = expression.column_refs().into_iter().filter_map(position).collect();
        uses.sort_unstable();
        let schema = input.project(&uses)?.into();
        Ok(Self { formula: compile(expression, &schema)?, uses, schema })
    }

    fn arguments(&self, rows: &Rows) -> Result<RecordBatch> {
        let columns = rows.pick(&self.uses).into_iter().map(|c| shed_symbols(c, 4 * rows.len));
        batch(&self.schema, columns.collect::<Result<_>>()?, rows.len)
    }
}

impl Source {
    fn new(expression: Expr, input: &SchemaRef) -> Result<Self> {
        match &expression {
            Expr::Column(column) if let Some(position) = position(column) => {
                Ok(Self::Column(position))
            }
            _ => Computed::new(expression, input, Formula::new).map(Self::Computed),
        }
    }

    fn data_type(&self, input: &SchemaRef) -> DataType {
        match self {
            Self::Column(position) => input.field(*position).data_type().clone(),
            Self::Computed(computed) => computed.formula.data_type().clone(),
        }
    }

    fn evaluate(&self, rows: &Rows) -> Result<ArrayRef> {
        match self {
            Self::Column(position) => Ok(rows.columns[*position].clone()),
            Self::Computed(computed) => computed.formula.evaluate(&computed.arguments(rows)?),
        }
    }
}

impl Stateless {
    pub(super) fn apply(&self, rows: Rows) -> Result<Rows> {
        match self {
            Self::Filter(test) => {
                let passes = test.formula.test(&test.arguments(&rows)?)?;
                rows.filter(passes)
            }
            Self::Project(sources) => {
                let columns = sources.iter().map(|source| source.evaluate(&rows));
                Ok(Rows { columns: columns.collect::<Result<_>>()?, ..rows })
            }
        }
    }
}

impl Plan {
    pub(crate) fn filter(self, condition: Expr) -> Result<Self> {
        let test = Computed::new(condition, &self.schema, Formula::condition)?;
        let (schema, shape, key) = (self.schema.clone(), self.shape, self.key.clone());
        Ok(Self {
            step: Step::Stateless(Stateless::Filter(test)),
            inputs: vec![self],
            schema,
            shape,
            key,
        })
    }

    pub(crate) fn project(self, expressions: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let expressions: Vec<_> = expressions.into_iter().collect();
        if expressions.iter().cloned().eq((0..self.width()).map(at)) {
            return Ok(self);
        }
        let find = |columns: &Vec<usize>| {
            let keeps = |&nth: &usize| columns.iter().any(|&column| expressions[nth] == at(column));
            Some((0..expressions.len()).filter(keeps).collect())
                .filter(|kept: &Vec<_>| !kept.is_empty())
        };
        let key = self.key.as_ref().and_then(|key| key.iter().map(find).collect());
        let sources = expressions.into_iter().map(|each| Source::new(each, &self.schema));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let schema = schema_of(sources.iter().map(|source| source.data_type(&self.schema)));
        let (step, shape) = (Step::Stateless(Stateless::Project(sources)), self.shape);
        Ok(Self { step, inputs: vec![self], schema, shape, key })
    }

    /// Gives each column the type at its position in `to`.
    pub(crate) fn cast(self, to: impl Iterator<Item = DataType>) -> Result<Self> {
        let each = types(&self.schema).zip(to).enumerate();
        let each: Vec<_> = each.map(|(nth, (from, to))| as_type(at(nth), &from, to)).collect();
        // A column whose type only changes its form still tells rows apart.
        let key = self.key.clone();
        Ok(Self { key, ..self.project(each)? })
    }

    /// Refuses columns that no table could hold, and so no operator can keep.
    pub(super) fn storable(self) -> Result<Self> {
        types(&self.schema).try_for_each(|of| ColumnType::from_arrow(&of).map(drop))?;
        Ok(self)
    }
}

pub(super) fn as_type(expression: Expr, from: &DataType, to: DataType) -> Expr {
    if *from == to { expression } else { cast(expression, to) }
}

/// The projection that an operator needs before it, in which each expression comes once.
pub(super) struct Columns {
    input: SchemaRef,
    expressions: Vec<Expr>,
}

impl Columns {
    pub(super) fn none(plan: &Plan) -> Self {
        Self { input: plan.schema.clone(), expressions: Vec::new() }
    }

    pub(super) fn all(plan: &Plan) -> Self {
        Self { expressions: (0..plan.width()).map(at).collect(), ..Self::none(plan) }
    }

    pub(super) fn type_of(&self, expression: &Expr) -> Result<DataType> {
        Ok(Source::new(expression.clone(), &self.input)?.data_type(&self.input))
    }

    pub(super) fn add(&mut self, expression: Expr) -> usize {
        self.expressions.iter().position(|known| *known == expression).unwrap_or_else(|| {
            self.expressions.push(expression);
            self.expressions.len() - 1
        })
    }

    /// The expression with a type that a table could hold, and that type.
    pub(super) fn plain(&self, expression: Expr) -> Result<(Expr, DataType)> {
        let found = self.type_of(&expression)?;
        let plain = ColumnType::from_arrow(&found)?.arrow();
        Ok((as_type(expression, &found, plain.clone()), plain))
    }

    /// Adds an expression by which rows are told apart or ordered.
    pub(super) fn comparable(&mut self, expression: Expr) -> Result<usize> {
        let (expression, of) = self.plain(expression)?;
        let is_list = matches!(of, DataType::List(_));
        ensure!(!is_list, Sql, "a list cannot be a key or give an order; use one of its items");
        Ok(self.add(expression))
    }

    pub(super) fn order(&mut self, order: OrderBy) -> Result<Order> {
        order.into_iter().map(|(by, direction)| Ok((self.comparable(by)?, direction))).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.expressions.len()
    }

    pub(super) fn get(&self, position: usize) -> &Expr {
        &self.expressions[position]
    }

    pub(super) fn finish(self) -> Vec<Expr> {
        self.expressions
    }
}
