//! What `tabletide status` and `tabletide tables` print as JSON.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use tabletide_files::{status_json, table_json};

use crate::caller::Caller;
use crate::refusal::{Answer, answer};
use crate::workers::EXPORTS;

pub(crate) async fn status(Caller { session, .. }: Caller) -> Answer {
    Ok(EXPORTS.run(move || Ok(answer(&status_json(&session.status())))).await?)
}

pub(crate) async fn tables(Caller { session, .. }: Caller) -> Answer {
    let list = move || Ok(answer(&session.status().tables.iter().map(table_json).collect()));
    Ok(EXPORTS.run(list).await?)
}

pub(crate) async fn table(caller: Caller, name: Result<Path<String>, PathRejection>) -> Answer {
    Ok(answer(&table_json(&caller.session.latest_table(&name?.parse()?).await?)))
}
