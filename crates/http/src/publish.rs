//! `POST /api/tables/NAME`: what `tabletide publish` does with a file, done with a request's body.

use std::iter::Peekable;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_cast::cast;
use arrow_schema::{DataType, FieldRef};
use arrow_select::concat::concat;
use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{HeaderMap, header};
use clap::Parser;
use serde_json::json;
use tabletide_engine::{Right, Session};
use tabletide_files::settings::Settings;
use tabletide_files::{Import, Input, ReadOptions};
use tabletide_model::batch::{CodeMaps, Packer, column_bytes};
use tabletide_model::{
    Ack, Batch, Code, Error, Offset, OpenWriter, Origin, Outcome, Result, Schema, Subject,
    TableInfo, ensure, error, limits, random_id,
};

use crate::caller::Caller;
use crate::refusal::{Answer, Refusal, answer};
use crate::spool::{Spooled, spool};
use crate::workers::IMPORTS;

/// A body's rows are one publish if they take no more than this.
const PUBLISH_BYTES: usize = 32 << 20;
/// What `curl` calls a body unless it is told otherwise.
const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn publish(
    caller: Result<Caller, Refusal>,
    name: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let published = async { take(caller?, name?.parse()?, kind.unwrap_or_default(), body).await };
    published.await.map_err(Refusal::not_written)
}

async fn take(caller: Caller, subject: Subject, kind: &str, body: Body) -> Answer {
    let Options { mut read, settings } = caller.options()?;
    if kind.starts_with("multipart/") {
        return Err(
            error!(Invalid, "send the file itself, as with curl --data-binary @FILE").into()
        );
    }
    read.symbols.extend(settings.filter_column.clone());
    // Before the body is read, so that it is refused at once.
    caller.session.check(Right::Publish, &subject)?;
    let table = existing(&caller.session, &subject, &settings).await?;
    let spooled = spool(body, caller.connection.server.options().silence).await?;
    let (schema, is_form) = (table.map(|table| table.definition.schema), kind == FORM);
    let is_new = schema.is_none();
    let open = move || Ok((import(&spooled, schema.as_ref(), &read, is_form)?, spooled));
    let (import, spooled) = IMPORTS.run(open).await?;
    let (notes, definition) = (import.notes().to_vec(), settings.define(import.schema().clone()));
    // By itself, so that a client that goes away does not leave a part of its rows.
    let stored = tokio::spawn(async move {
        if is_new {
            caller.session.create_table(subject.clone(), definition, true).await?;
        }
        let stored = store(&caller.session, subject.clone(), import).await;
        drop(spooled);
        stored.map(|stored| (subject, stored))
    });
    let stopped = |e| error!(Unavailable, "publishing stopped: {e}").with_outcome(Outcome::Unknown);
    let (subject, Stored { rows, offsets, duplicates }) = stored.await.map_err(stopped)??;
    let body = json!({
        "table": subject,
        "created": is_new,
        "rows": rows,
        "offsets": offsets.map(|offsets| [offsets.start, offsets.end]),
        "duplicates": duplicates,
        "notes": notes,
    });
    Ok(answer(&body))
}

async fn existing(
    session: &Session,
    subject: &Subject,
    settings: &Settings,
) -> Result<Option<TableInfo>> {
    match session.latest_table(subject).await {
        Err(error) if error.code() == Code::NoSuchTable => {
            session.check(Right::Create, subject).map(|()| None)
        }
        table => table.and_then(|table| settings.check(&table).map(|()| Some(table))),
    }
}

fn import(
    spooled: &Spooled,
    table: Option<&Schema>,
    read: &ReadOptions,
    is_form: bool,
) -> Result<Import> {
    let file = spooled.file.try_clone().map_err(|e| error!(Io, "cannot read the body: {e}"))?;
    let import = Import::open(Input::Upload(file), table, read, |_, _| ());
    if !is_form || spooled.has_line_break {
        return import;
    }
    // Without its line breaks, a whole CSV file would pass for a header.
    let hint = "if the body had line breaks, curl -d has dropped them; use --data-binary";
    let import = import.map_err(|e| Error::new(e.code(), format!("{} ({hint})", e.message())))?;
    ensure!(import.rows() != Some(0), Invalid, "the body has no rows ({hint})");
    Ok(import)
}

#[derive(Default)]
struct Stored {
    rows: u64,
    offsets: Option<Range<Offset>>,
    duplicates: u64,
}

impl Stored {
    fn add(&mut self, Ack { offsets, duplicates }: Ack) {
        self.rows += offsets.end - offsets.start;
        self.duplicates += duplicates;
        self.offsets = Some(self.offsets.as_ref().unwrap_or(&offsets).start..offsets.end);
    }
}

async fn store(session: &Session, subject: Subject, import: Import) -> Result<Stored> {
    let (writer, mut stored) = (random_id(), Stored::default());
    let request = OpenWriter { subject, writer, name: None, resume: None };
    let (mut publisher, opened) = session.publisher(request).await?;
    let same = import.schema().columns().iter().zip(opened.schema.columns());
    let mut same = same.map(|(a, b)| (&a.name, &a.column_type) == (&b.name, &b.column_type));
    ensure!(same.all(|same| same), TableChanged, "the table was made again; send the rows again");
    publisher.share_memory(true);
    let mut batches = Batches::new(import);
    let publishing = async {
        for sequence in 0.. {
            publisher.room().await;
            let batch;
            (batch, batches) = IMPORTS.run(move || Ok((batches.next()?, batches))).await?;
            let Some(batch) = batch else { break };
            let origin = Origin { writer, sequence, unacknowledged: 0, position: None };
            stored.add(publisher.publish(batch, origin, None).await?);
        }
        Ok::<_, Error>(())
    };
    match (publishing.await, stored.rows + stored.duplicates) {
        (Ok(()), _) => Ok(stored),
        (Err(error), 0) => Err(error),
        (Err(error), taken) => Err(error
            .within(format_args!("after the first {taken} rows, which are published"))
            .with_outcome(Outcome::Unknown)),
    }
}

struct Batches {
    schema: Schema,
    parts: Peekable<Import>,
    packer: Packer,
    maps: CodeMaps,
}

impl Batches {
    fn new(import: Import) -> Self {
        let (packer, maps) = Default::default();
        Self { schema: import.schema().clone(), parts: import.peekable(), packer, maps }
    }

    fn next(&mut self) -> Result<Option<Batch>> {
        let (mut parts, mut bytes, mut rows) = (Vec::new(), 0, 0);
        let mut fits = |part: &Result<RecordBatch>| {
            let (Ok(part), is_first) = (part, rows == 0) else { return true };
            bytes += part.columns().iter().map(|column| column_bytes(column)).sum::<usize>();
            rows += part.num_rows();
            is_first || (bytes <= PUBLISH_BYTES && rows <= limits::BATCH_ROWS)
        };
        while let Some(part) = self.parts.next_if(&mut fits) {
            parts.push(part?);
        }
        if parts.is_empty() {
            return Ok(None);
        }
        // Parts may have their symbols as plain text. If all do, the packer takes that as it is.
        let column = |(nth, field): (usize, &FieldRef)| {
            let is_text = parts.iter().all(|part| *part.column(nth).data_type() == DataType::Utf8);
            let to = if is_text { &DataType::Utf8 } else { field.data_type() };
            let pieces = parts.iter().map(|part| cast(part.column(nth), to));
            let pieces = pieces.collect::<Result<Vec<_>, _>>()?;
            concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))
        };
        let columns = self.schema.arrow().fields().iter().enumerate().map(column);
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        self.packer.pack(&self.schema, &columns, &mut self.maps).map(Some)
    }
}
