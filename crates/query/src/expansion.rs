//! Refuses a short query that DataFusion would rewrite into a vast one. It copies some operands,
//! and puts the formulas of columns into the filters on them, so each level can double the whole.

use std::collections::HashMap;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use tabletide_model::error;
use tabletide_model::limits::SQL_WORDS;

use crate::errors::carry;

/// Columns, operators and calls in all of a query's expressions, once they are written out.
const TERMS: usize = 4 * SQL_WORDS;

/// The terms in the formula of each computed column.
type Formulas = HashMap<String, usize>;

pub(crate) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    Tally::default().plan(plan).map(drop)
}

pub(crate) fn check_expression(expression: &Expr) -> Result<()> {
    Tally::default().add(expression, &Formulas::new())
}

#[derive(Default)]
struct Tally(usize);

impl Tally {
    fn add(&mut self, expression: &Expr, formulas: &Formulas) -> Result<()> {
        // A bare column costs little, and `*` stands for thousands.
        self.0 = self.0.saturating_add(terms(expression, formulas)?.saturating_sub(1));
        if self.0 <= TERMS {
            return Ok(());
        }
        Err(carry(error!(
            Limit,
            "SQL may have at most {TERMS} terms once BETWEEN, coalesce and the computed columns \
             in its conditions are written out"
        )))
    }

    fn plan(&mut self, plan: &LogicalPlan) -> Result<Formulas> {
        let (mut formulas, none) = (Formulas::new(), Formulas::new());
        for input in plan.inputs() {
            for (name, terms) in self.plan(input)? {
                let most = formulas.entry(name).or_default();
                *most = terms.max(*most);
            }
        }
        let go_on = |()| TreeNodeRecursion::Continue;
        plan.apply_subqueries(|subquery| self.plan(subquery).map(drop).map(go_on))?;
        let is_pushed_down = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let written_out = if is_pushed_down { &formulas } else { &none };
        plan.apply_expressions(|expression| self.add(expression, written_out).map(go_on))?;
        let LogicalPlan::Projection(projection) = plan else { return Ok(formulas) };
        let columns = projection.schema.fields().iter().zip(&projection.expr);
        columns.map(|(field, own)| Ok((field.name().clone(), terms(own, &formulas)?))).collect()
    }
}

fn terms(expression: &Expr, formulas: &Formulas) -> Result<usize> {
    // How many of the first operands are copied.
    let (mut sum, mut copied) = match expression {
        Expr::Column(column) => return Ok(formulas.get(&column.name).copied().unwrap_or(1)),
        Expr::Literal(..) | Expr::Placeholder(_) | Expr::Alias(_) => (0, 0),
        Expr::Between(_) => (1, 1),
        Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl") => {
            (1, call.args.len().saturating_sub(1))
        }
        _ => (1usize, 0),
    };
    expression.apply_children(|operand| {
        let times = if copied > 0 { 2 } else { 1 };
        sum = sum.saturating_add(terms(operand, formulas)?.saturating_mul(times));
        copied = copied.saturating_sub(1);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(sum)
}
