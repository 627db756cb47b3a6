//! What the console asks for. These requests change with it, and are not for other programs.

mod overview;
mod points;
mod reading;
mod rows;
mod sheet;

use std::time::Instant;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};
use axum::Router;
use axum::extract::rejection::StringRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value as Json, json};
use tabletide_files::results::{convert, writable};
use tabletide_model::Result;

use self::sheet::Sheet;
use crate::caller::Caller;
use crate::refusal::{Answer, answer};
use crate::workers::GLANCES;

pub(crate) const PATH: &str = "/api/console";
/// The rows of a result that are shown.
const RESULT_ROWS: usize = 10_000;
const RESULT_CELL_BYTES: usize = 256 << 10;

pub(crate) fn routes() -> Router {
    Router::new()
        .route("/login", post(login))
        .route("/overview", get(overview::overview))
        .route("/rows", post(rows::rows))
        .route("/points", post(points::points))
        .route("/sql", post(query))
}

/// What the page shows from now on, so that it need not keep the password.
async fn login(Caller { session, .. }: Caller) -> Response {
    answer(&json!({ "token": session.token() }))
}

/// The first rows of a query's result. A statement has none.
async fn query(caller: Caller, text: Result<String, StringRejection>) -> Answer {
    let began = Instant::now();
    let mut query = caller.session.sql(&text?, Vec::new()).await?;
    let mut next = query.next().await?;
    if query.schema().fields().is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let schema = writable(&query.schema())?;
    let (mut sheet, mut has_more) = (Sheet::new(&schema, RESULT_ROWS, RESULT_CELL_BYTES), false);
    while let Some(rows) = next {
        let (wanted, schema) = (sheet.room().min(rows.num_rows()), schema.clone());
        has_more = wanted < rows.num_rows();
        let add = move || {
            sheet.add(&convert(&rows.slice(0, wanted), &schema)?, (0..wanted).map(|row| (row, 0)));
            Ok(sheet)
        };
        sheet = GLANCES.run(add).await?;
        next = if has_more { None } else { query.next().await? };
    }
    Ok(sheet.finish(json!({ "hasMore": has_more }), began)?)
}

/// Columns as an Arrow stream. `about` goes in its metadata, with how long the answer took, by
/// which the console sets its pace.
fn arrow(columns: Vec<ArrayRef>, mut about: Json, began: Instant) -> Result<Response> {
    about["ms"] = (began.elapsed().as_secs_f64() * 1e3).into();
    let field = |(nth, column): (usize, &ArrayRef)| {
        Field::new(nth.to_string(), column.data_type().clone(), true)
    };
    let schema = Schema::new(Vec::from_iter(columns.iter().enumerate().map(field)));
    let schema = schema.with_metadata([("about".to_owned(), about.to_string())]);
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    writer.write(&RecordBatch::try_new(schema.into(), columns)?)?;
    let kind = [(header::CONTENT_TYPE, "application/vnd.apache.arrow.stream")];
    Ok((kind, writer.into_inner()?).into_response())
}
