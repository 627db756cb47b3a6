//! The `SELECT` of a `CREATE VIEW`, as a logical plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::empty::EmptyTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, CreateTableOptions, SqlOption};
use futures::FutureExt;
use tabletide_model::{Result, Subject, ensure, error};

use crate::errors::explain;
use crate::parse::Text;
use crate::{expansion, plan, state};

/// What a `CREATE VIEW` asks for.
pub struct Select {
    /// Its types agree, and its scans have only the columns that are used. Its expressions are as
    /// they were written, for [`Formula`](crate::Formula) to compile.
    pub plan: LogicalPlan,
    /// The names, in lower case, and the values in its `WITH (…)`.
    pub options: Vec<(String, String)>,
}

impl Select {
    /// `find` gives the columns of each table that `text` names.
    pub fn of_view(
        text: &str,
        mut find: impl FnMut(&Subject) -> Result<SchemaRef>,
    ) -> Result<Self> {
        let view = Text::new(text)?.view()?;
        ensure!(view.columns.is_empty(), Sql, "name a view's columns with AS, in its SELECT");
        let statement = Statement::Statement(ast::Statement::Query(view.query).into());
        let (mut state, mut tables) = (state::for_rows()?.clone(), Vec::new());
        for name in state.resolve_table_references(&statement).map_err(explain)? {
            ensure!(
                name.catalog().is_none() && name.schema().is_none_or(|s| s == plan::SCHEMA),
                NoSuchTable,
                "a view cannot read {name}; put a name with dots or slashes in double quotes"
            );
            tables.push((Arc::new(EmptyTable::new(find(&name.table().parse()?)?)) as _, name));
        }
        state.register_catalog_list(plan::catalog(&state, tables).map_err(explain)?);
        // Only the few rules that say what is meant. Each more is a way for a later DataFusion to
        // give another plan, which could not read this one's checkpoint.
        let rules = Optimizer::with_rules(vec![
            Arc::new(ReplaceDistinctWithAggregate::new()),
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(PushDownLimit::new()),
            Arc::new(PushDownFilter::new()),
            Arc::new(OptimizeProjections::new()),
        ]);
        let plan = state
            .statement_to_plan(statement)
            .now_or_never()
            .expect("the catalog is in memory")
            .and_then(|plan| {
                expansion::check_plan(&plan)?;
                Analyzer::new().execute_and_check(plan, state.config_options(), |_, _| ())
            })
            .and_then(|plan| rules.optimize(plan, &state, |_, _| ()));
        Ok(Self { plan: plan.map_err(explain)?, options: options(view.options)? })
    }
}

fn options(given: CreateTableOptions) -> Result<Vec<(String, String)>> {
    let refused = || error!(Sql, "give a view's options as in WITH (grace = '5s')");
    let option = |option| match option {
        SqlOption::KeyValue { key, value: ast::Expr::Value(value) } => {
            let text = value.value.clone().into_string().unwrap_or_else(|| value.to_string());
            Ok((key.value.to_lowercase(), text))
        }
        _ => Err(refused()),
    };
    match given {
        CreateTableOptions::None => Ok(Vec::new()),
        CreateTableOptions::With(all) => all.into_iter().map(option).collect(),
        _ => Err(refused()),
    }
}
