//! What drivers ask about the server and its tables. A project is a catalog.

use arrow_array::RecordBatch;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    Command, CommandGetSqlInfo, CommandGetTables, SqlInfo, SqlSupportedTransaction,
};

use crate::call::{Caller, name};
use crate::refusal::Refusal;

/// The schema of a project's own tables.
pub(super) const TABLES: &str = "public";
const SYSTEM: &str = "system";
const SYSTEM_TABLES: [&str; 5] = ["tables", "columns", "subscriptions", "patterns", "connections"];
const TABLE_TYPE: &str = "TABLE";
const SYSTEM_TYPE: &str = "SYSTEM TABLE";

pub(super) async fn list(caller: &Caller, command: Command) -> Result<RecordBatch, Refusal> {
    Ok(match command {
        Command::CommandGetCatalogs(command) => {
            let mut listing = command.into_builder();
            listing.append(caller.session.project());
            listing.build()?
        }
        Command::CommandGetDbSchemas(command) => {
            let mut listing = command.into_builder();
            [TABLES, SYSTEM]
                .iter()
                .for_each(|schema| listing.append(caller.session.project(), schema));
            listing.build()?
        }
        Command::CommandGetTableTypes(command) => {
            let mut listing = command.into_builder();
            [TABLE_TYPE, SYSTEM_TYPE].iter().for_each(|table_type| listing.append(table_type));
            listing.build()?
        }
        Command::CommandGetTables(command) => tables(caller, command).await?,
        Command::CommandGetSqlInfo(command) => server(command)?,
        other => return Err(super::unsupported(&other)),
    })
}

async fn tables(caller: &Caller, command: CommandGetTables) -> Result<RecordBatch, Refusal> {
    let (session, mut listing) = (&caller.session, command.into_builder());
    let project = session.project();
    for table in session.status().tables {
        let columns = table.definition.schema.arrow();
        listing.append(project, TABLES, name(&table.subject), TABLE_TYPE, columns)?;
    }
    for table in SYSTEM_TABLES {
        let query = session.sql(&format!("select * from {SYSTEM}.{table}"), Vec::new()).await?;
        listing.append(project, SYSTEM, table, SYSTEM_TYPE, &query.schema())?;
    }
    Ok(listing.build()?)
}

fn server(command: CommandGetSqlInfo) -> Result<RecordBatch, Refusal> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "Tabletide");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow_array::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerReadOnly, false);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::FlightSqlServerBulkIngestion, true);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    Ok(command.into_builder(&info.build()?).build()?)
}
