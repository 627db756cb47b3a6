//! From a query's text to its plan, over snapshots of the tables that it names.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemTable, MemoryCatalogProvider,
    MemoryCatalogProviderList, MemorySchemaProvider, TableProvider,
};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SQLOptions;
use datafusion::sql::parser::Statement;
use tabletide_engine::Session;
use tabletide_model::{Result, Subject, ensure, error};

use crate::errors::explain;
use crate::parse::{self, Text};
use crate::provider::Stored;
use crate::{expansion, nesting, offsets, system};

/// The name by which tools that need a schema know the tables.
pub(crate) const SCHEMA: &str = "public";

pub(crate) struct Plan {
    pub(crate) state: SessionState,
    pub(crate) schema: SchemaRef,
    pub(crate) parameters: SchemaRef,
    /// `None` if it lacks its parameters.
    pub(crate) physical: Option<Arc<dyn ExecutionPlan>>,
}

pub(crate) async fn plan(
    state: &SessionState,
    session: &Session,
    text: Text,
    values: &[ArrayRef],
) -> Result<Plan> {
    let (with_offsets, mut statement) = (text.mentions_offsets(), text.statement()?);
    let mut state = state.clone();
    state.mark_start_execution();
    register(&mut state, session, &mut statement, with_offsets).await?;
    finish(state, statement, values).await
}

/// Over one table, `given`, which has these rows.
pub(crate) async fn plan_on(state: &SessionState, rows: RecordBatch, text: Text) -> Result<Plan> {
    let table = MemTable::try_new(rows.schema(), vec![vec![rows]]).map_err(explain)?;
    let mut state = state.clone();
    state.mark_start_execution();
    let tables = catalog(&state, vec![(Arc::new(table), "given".into())]).map_err(explain)?;
    state.register_catalog_list(tables);
    finish(state, text.statement()?, &[]).await
}

async fn finish(state: SessionState, statement: Statement, values: &[ArrayRef]) -> Result<Plan> {
    let logical = state.statement_to_plan(statement).await.map_err(explain)?;
    let reads = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
    reads.with_allow_statements(false).verify_plan(&logical).map_err(|_| parse::refused())?;
    expansion::check_plan(&logical).map_err(explain)?;

    let parameters = parameters(&logical)?;
    nesting::check_columns(&parameters).and(nesting::check_columns(logical.schema().inner()))?;
    let (wanted, given) = (parameters.fields().len(), values.len());
    if wanted > 0 && given == 0 {
        return Ok(Plan {
            state,
            schema: logical.schema().inner().clone(),
            parameters,
            physical: None,
        });
    }
    ensure!(wanted == given, Sql, "the query has {wanted} parameters, but was given {given}");
    ensure!(values.iter().all(|value| value.len() == 1), Invalid, "parameters must be one row");
    let values = values.iter().map(|value| ScalarValue::try_from_array(value, 0));
    let logical = values.collect::<Result<Vec<_>, _>>().and_then(|v| logical.with_param_values(v));
    let physical = state.create_physical_plan(&logical.map_err(explain)?).await.map_err(explain)?;
    Ok(Plan { state, schema: physical.schema(), parameters, physical: Some(physical) })
}

fn parameters(plan: &LogicalPlan) -> Result<SchemaRef> {
    let mut types = plan.get_parameter_types().map_err(explain)?;
    let count = types.len();
    let field = |name: String| {
        let found = types.remove(&name);
        let found =
            found.ok_or_else(|| error!(Sql, "number the parameters $1, $2… with no gap"))?;
        Ok(match found.unwrap_or(DataType::Null) {
            DataType::Dictionary(_, values) => Field::new(name, *values, true),
            other => Field::new(name, other, true),
        })
    };
    let fields = (1..=count).map(|nth| format!("${nth}")).map(field);
    Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?).into())
}

/// Gives `state` a catalog of exactly the tables that the statement names.
async fn register(
    state: &mut SessionState,
    session: &Session,
    statement: &mut Statement,
    with_offsets: bool,
) -> Result<()> {
    let (mut tables, mut stored) = (Vec::new(), Vec::new());
    for name in state.resolve_table_references(statement).map_err(explain)? {
        let subject = name.table().parse::<Subject>();
        let is_table = subject.as_ref().is_ok_and(|subject| session.table(subject).is_ok());
        match name.schema() {
            _ if name.catalog().is_some_and(|project| project != session.project()) => {
                return Err(error!(NoSuchTable, "{name} is not in project {}", session.project()));
            }
            Some(schema) if schema.eq_ignore_ascii_case(system::SCHEMA) => {
                tables.push((system::table(session, name.table())?, name));
            }
            None if !is_table && state.table_functions().contains_key(name.table()) => {}
            None | Some(SCHEMA) => stored.push((subject?, name)),
            Some(_) => {
                return Err(error!(
                    NoSuchTable,
                    "there is no table {name}; put a name with dots or slashes in double quotes"
                ));
            }
        }
    }
    let (subjects, names): (Vec<_>, Vec<_>) = stored.into_iter().unzip();
    let mut hidden = Vec::new();
    for (snapshot, name) in session.snapshot(&subjects).await?.into_iter().zip(names) {
        let table = Stored::new(snapshot, with_offsets);
        hidden.extend(table.has_offsets().then(|| name.table().to_owned()));
        tables.push((Arc::new(table), name));
    }
    state.register_catalog_list(catalog(state, tables).map_err(explain)?);
    offsets::hide(parse::query(statement)?, &hidden)
}

pub(crate) fn catalog(
    state: &SessionState,
    tables: Vec<(Arc<dyn TableProvider>, TableReference)>,
) -> datafusion::common::Result<Arc<dyn CatalogProviderList>> {
    let (list, usual) = (MemoryCatalogProviderList::new(), &state.config_options().catalog);
    for (table, name) in tables {
        let name = name.resolve(&usual.default_catalog, &usual.default_schema);
        let catalog = list.catalog(&name.catalog);
        let catalog: Arc<dyn CatalogProvider> =
            catalog.unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
        let schema = catalog.schema(&name.schema);
        let schema = schema.unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
        schema.deregister_table(&name.table)?;
        schema.register_table(name.table.to_string(), table)?;
        catalog.register_schema(&name.schema, schema)?;
        list.register_catalog(name.catalog.to_string(), catalog);
    }
    Ok(Arc::new(list))
}
