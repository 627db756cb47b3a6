//! A subscription's `where`.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use tabletide_engine::{Picks, Predicate};
use tabletide_model::{Code, Result, Schema, ensure, error};

use crate::Formula;
use crate::errors::{columns, explain};
use crate::parse::Text;

struct Compiled {
    picks: Picks,
    formula: Formula,
}

/// A refusal always says which columns there are.
pub(crate) fn compile(text: &str, table: &Schema) -> Result<Box<dyn Predicate>> {
    let listed = columns(table.columns().iter().map(|column| column.name.as_str()));
    match build(text, table) {
        Ok(compiled) => Ok(Box::new(compiled)),
        Err(error) if error.code() == Code::Sql && !error.message().ends_with(&listed) => {
            Err(error!(Sql, "{}{listed}", error.message().trim_end_matches('.')))
        }
        Err(error) => Err(error),
    }
}

fn build(text: &str, table: &Schema) -> Result<Compiled> {
    let all = Picks::all(table);
    let expression = Formula::parse(text, &DFSchema::try_from(all.clone()).map_err(explain)?)?;
    // The planner itself names a call that is spelled with a synonym, such as `ifnull`.
    let is_named =
        matches!(expression, Expr::Alias(_)) && Text::new(text)?.expression()?.alias.is_some();
    ensure!(!is_named, Sql, "a condition takes no name");
    let used = expression.column_refs().into_iter().map(|column| all.index_of(&column.name));
    let picks = Picks::new(table, used.collect::<Result<Vec<_>, _>>()?)?;
    Ok(Compiled { formula: Formula::condition(expression, picks.schema())?, picks })
}

impl Predicate for Compiled {
    fn picks(&self) -> &Picks {
        &self.picks
    }

    fn test(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        self.formula.test(rows)
    }
}
