//! Expressions over single rows: a subscription's `where`, and the columns and filters of views.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use tabletide_model::{Result, ensure, error};

use crate::errors::explain;
use crate::parse::Text;
use crate::{exact, expansion, state};

/// An expression whose answer depends on nothing but the row, ready to evaluate.
///
/// Making one recurses, so it needs a stack of [`STACK_BYTES`](crate::STACK_BYTES).
pub struct Formula {
    expression: Arc<dyn PhysicalExpr>,
    data_type: DataType,
}

impl Formula {
    /// Reads an expression over the columns of `schema`, with its name if it has `AS`.
    pub fn parse(text: &str, schema: &DFSchema) -> Result<Expr> {
        let parsed = Text::new(text)?.expression()?;
        state::for_rows()?.create_logical_expr_from_sql_expr(parsed, schema).map_err(explain)
    }

    /// Compiles an expression for batches of `schema`.
    pub fn new(expression: Expr, schema: &SchemaRef) -> Result<Self> {
        check_repeatable(&expression)?;
        let expression = physical(expression, schema, state::for_rows()?).map_err(explain)?;
        Ok(Self { data_type: expression.data_type(schema).map_err(explain)?, expression })
    }

    /// As [`new`](Self::new), for an expression that must be true or false.
    pub fn condition(expression: Expr, schema: &SchemaRef) -> Result<Self> {
        let formula = Self::new(expression, schema)?;
        let found = formula.data_type();
        ensure!(*found == DataType::Boolean, Sql, "it must be true or false, but it gives {found}");
        Ok(formula)
    }

    /// The type of its answers.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Its answer for each row.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let evaluate = || self.expression.evaluate(rows)?.into_array(rows.num_rows());
        let answers = catch_unwind(AssertUnwindSafe(evaluate));
        answers.map_err(|_| error!(Sql, "a function failed"))?.map_err(explain)
    }

    /// Which rows pass a [condition](Self::condition). Null does not.
    pub fn test(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let answers = self.evaluate(rows)?;
        let passes = answers.as_boolean().values();
        Ok(answers.nulls().map_or_else(|| passes.clone(), |known| passes & known.inner()))
    }
}

fn physical(
    expression: Expr,
    schema: &SchemaRef,
    state: &datafusion::execution::SessionState,
) -> datafusion::common::Result<Arc<dyn PhysicalExpr>> {
    expansion::check_expression(&expression)?;
    let schema = &DFSchema::try_from(schema.clone())?;
    let context = SimplifyContext::builder().with_schema(schema.clone().into()).build();
    let simplifier = ExprSimplifier::new(context);
    let coerced = simplifier.coerce(expression, schema)?;
    let exact = coerced.transform_up(|part| exact::arithmetic(part, schema))?.data;
    state.create_physical_expr(simplifier.simplify(exact)?, schema)
}

/// Refuses what could give two answers for one row, as when a subscriber resumes or a view takes
/// a row back.
fn check_repeatable(expression: &Expr) -> Result<()> {
    let mut refusal = None;
    let mut refuse = |part: &Expr| {
        refusal = match part {
            Expr::ScalarFunction(f) if f.func.signature().volatility != Volatility::Immutable => {
                Some(format!("{}() can change from one moment to the next", f.name()))
            }
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_) => {
                Some(format!("{} needs other rows", part.schema_name()))
            }
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) => {
                Some("a subquery needs other rows".into())
            }
            Expr::Placeholder(_) => Some("it has a parameter".into()),
            _ => None,
        };
        Ok(refusal.is_some())
    };
    expression.exists(&mut refuse).map_err(explain)?;
    refusal.map_or(Ok(()), |why| Err(error!(Sql, "it may depend only on the row, but {why}")))
}
