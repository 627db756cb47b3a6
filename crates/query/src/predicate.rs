//! A subscription's `where`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use tabletide_engine::{Picks, Predicate};
use tabletide_model::{Code, Result, Schema, ensure, error};

use crate::errors::{columns, explain};
use crate::exact;
use crate::parse::Text;

struct Compiled {
    picks: Picks,
    expression: Arc<dyn PhysicalExpr>,
}

/// A refusal always says which columns there are.
pub(crate) fn compile(
    state: &SessionState,
    text: &str,
    table: &Schema,
) -> Result<Box<dyn Predicate>> {
    let listed = columns(table.columns().iter().map(|column| column.name.as_str()));
    match build(state, text, table) {
        Ok(compiled) => Ok(Box::new(compiled)),
        Err(error) if error.code() == Code::Sql && !error.message().ends_with(&listed) => {
            Err(error!(Sql, "{}{listed}", error.message().trim_end_matches('.')))
        }
        Err(error) => Err(error),
    }
}

fn qualified(schema: &SchemaRef) -> Result<DFSchema> {
    DFSchema::try_from(schema.clone()).map_err(explain)
}

fn build(state: &SessionState, text: &str, table: &Schema) -> Result<Compiled> {
    let (parsed, all) = (Text::new(text)?.expression()?, Picks::all(table));
    ensure!(parsed.alias.is_none(), Sql, "a condition takes no name");
    let expression = state.create_logical_expr_from_sql_expr(parsed, &qualified(&all)?);
    let expression = expression.map_err(explain)?;
    check_repeatable(&expression)?;
    let used = expression.column_refs().into_iter().map(|column| all.index_of(&column.name));
    let picks = Picks::new(table, used.collect::<Result<Vec<_>, _>>()?)?;
    let schema = qualified(picks.schema())?;
    let found = expression.get_type(&schema).map_err(explain)?;
    ensure!(found == DataType::Boolean, Sql, "it must be true or false, but it gives {found}");
    let expression = physical(state, expression, &schema).map_err(explain)?;
    Ok(Compiled { picks, expression })
}

/// An expression over single rows, ready to evaluate.
fn physical(
    state: &SessionState,
    expression: Expr,
    schema: &DFSchema,
) -> datafusion::common::Result<Arc<dyn PhysicalExpr>> {
    let context = SimplifyContext::builder().with_schema(schema.clone().into()).build();
    let simplifier = ExprSimplifier::new(context);
    let coerced = simplifier.coerce(expression, schema)?;
    let exact = coerced.transform_up(|part| exact::arithmetic(part, schema))?.data;
    state.create_physical_expr(simplifier.simplify(exact)?, schema)
}

/// A subscriber that resumes, or shares its verdicts, must get the same answer for the same row.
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

impl Predicate for Compiled {
    fn picks(&self) -> &Picks {
        &self.picks
    }

    fn test(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let evaluate = || self.expression.evaluate(rows)?.into_array(rows.num_rows());
        let answers = catch_unwind(AssertUnwindSafe(evaluate));
        let answers = answers.map_err(|_| error!(Sql, "a function failed"))?.map_err(explain)?;
        let passes = answers.as_boolean().values();
        Ok(answers.nulls().map_or_else(|| passes.clone(), |known| passes & known.inner()))
    }
}
