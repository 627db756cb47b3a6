//! `POST /api/sql`: a query's result, as it is computed.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use axum::body::Body;
use axum::extract::rejection::StringRejection;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use clap::Parser;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tabletide_engine::Query;
use tabletide_files::results::{convert, writable};
use tabletide_files::{Export, Format};
use tabletide_model::{Error, Result, Schema, error};

use crate::caller::Caller;
use crate::refusal::Answer;
use crate::workers::EXPORTS;

#[derive(Parser)]
struct Options {
    #[arg(long, value_enum, default_value = "csv")]
    format: Format,
}

/// What an export has written and the client has yet to be sent.
#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<u8>>>);

struct Results {
    schema: Schema,
    export: Export,
    written: Written,
}

pub(crate) async fn query(caller: Caller, text: Result<String, StringRejection>) -> Answer {
    let Options { format } = caller.options()?;
    let kind = content_type(format)?;
    let mut query = caller.session.sql(&text?, Vec::new()).await?;
    // A query that fails before its first row gets a status that says so.
    let first = query.next().await?;
    if query.schema().fields().is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let (schema, written) = (writable(&query.schema())?, Written::default());
    let export = Export::new(Box::new(written.clone()), &schema, format, false)?;
    let (start, results) = Results { schema, export, written }.write(first).await?;
    let rest = stream::try_unfold((query, results), next);
    let body = Body::from_stream(stream::iter([Ok(start)]).chain(rest));
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}

type Progress = (Query, Option<Results>);

async fn next((mut query, results): Progress) -> Result<Option<(Vec<u8>, Progress)>> {
    let Some(results) = results else { return Ok(None) };
    let (bytes, results) = results.write(query.next().await?).await?;
    Ok(Some((bytes, (query, results))))
}

impl Results {
    /// With no more rows, it completes the file and is gone.
    async fn write(mut self, rows: Option<RecordBatch>) -> Result<(Vec<u8>, Option<Self>)> {
        EXPORTS
            .run(move || {
                let Some(rows) = rows else {
                    self.export.finish().map_err(failed)?;
                    return Ok((self.written.take(), None));
                };
                self.export.write(&convert(&rows, &self.schema)?).map_err(failed)?;
                self.export.flush().map_err(failed)?;
                Ok((self.written.take(), Some(self)))
            })
            .await
    }
}

fn content_type(format: Format) -> Result<&'static str> {
    Ok(match format {
        Format::Table => "text/plain; charset=utf-8",
        Format::Csv => "text/csv; charset=utf-8",
        Format::Jsonl => "application/x-ndjson",
        Format::Arrow => "application/vnd.apache.arrow.stream",
        Format::Parquet => "application/vnd.apache.parquet",
        Format::Xlsx => {
            return Err(error!(Invalid, "a workbook cannot stream; use `tabletide sql`"));
        }
    })
}

fn failed(error: io::Error) -> Error {
    error!(Io, "cannot write the result: {error}")
}

impl Written {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
