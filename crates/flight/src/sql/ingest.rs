//! Bulk ingestion: `DoPut`, after making the table if that is asked for.

use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use futures::TryStreamExt;
use tabletide_model::{Definition, Schema, Subject, ensure};

use super::catalog::TABLES;
use crate::call::Caller;
use crate::ipc::Upload;
use crate::put::Put;
use crate::refusal::Refusal;

/// Returns how many rows were stored.
pub(super) async fn ingest(
    caller: &Caller,
    command: CommandStatementIngest,
    mut upload: Upload,
) -> Result<i64, Refusal> {
    check(caller, &command)?;
    let (session, subject) = (&caller.session, command.table.parse::<Subject>()?);
    let options = command.table_definition_options.unwrap_or_default();
    let exists = session.table(&subject).is_ok();
    let makes = match exists {
        true => options.if_exists() != TableExistsOption::Append,
        false => options.if_not_exist() == TableNotExistOption::Create,
    };
    if makes {
        let definition = Definition::from(Schema::from_arrow(&*upload.schema().await?)?);
        if exists && options.if_exists() == TableExistsOption::Replace {
            session.drop_table(&subject).await?;
        }
        let exist_ok = options.if_exists() == TableExistsOption::Append;
        session.create_table(subject.clone(), definition, exist_ok).await?;
    }
    let acks = Put::open(caller, subject).await?.start(upload);
    let add = async |rows, (_, ack): (_, tabletide_model::Ack)| {
        Ok(rows + (ack.offsets.end - ack.offsets.start) as i64)
    };
    Ok(acks.try_fold(0, add).await?)
}

fn check(caller: &Caller, command: &CommandStatementIngest) -> Result<(), Refusal> {
    if command.temporary || command.transaction_id.is_some() || !command.options.is_empty() {
        return Err(Refusal::unsupported("temporary tables, transactions or options to ingest"));
    }
    let is = |given: &Option<String>, only: &str| {
        given.as_deref().is_none_or(|given| given.is_empty() || given == only)
    };
    let project = caller.session.project();
    let is_here = is(&command.catalog, project) && is(&command.schema, TABLES);
    ensure!(is_here, Invalid, "tables are in catalog {project:?} and schema {TABLES:?}");
    Ok(())
}
