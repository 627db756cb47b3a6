//! Flight SQL: queries, listings and ingestion.

mod catalog;
mod ingest;
mod prepared;

use arrow_array::RecordBatch;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, Any, Command, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{Action, ActionType, PutResult};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use futures::{StreamExt, stream};
use prost::Message;
use tabletide_engine::Query;
use tabletide_model::{Error, Result};

use crate::call::Caller;
use crate::grpc::{Replies, encoded, malformed, reply};
use crate::ipc::{self, Encoder, Upload};
use crate::refusal::Refusal;

const TYPE_PREFIX: &str = "type.googleapis.com/arrow.flight.protocol.sql.";
const PREPARE: &str = "CreatePreparedStatement";
const CLOSE: &str = "ClosePreparedStatement";

/// The Flight SQL command in a descriptor or a ticket, if that is what it holds.
pub(crate) fn command(bytes: &Bytes) -> Option<Command> {
    let any = Any::decode(bytes.clone()).ok().filter(|any| any.type_url.starts_with(TYPE_PREFIX));
    any?.try_into().ok()
}

fn unsupported(command: &Command) -> Refusal {
    Refusal::unsupported(command.type_url().trim_start_matches(TYPE_PREFIX))
}

/// What a command answers with.
pub(crate) enum Rows {
    /// Planned, but not yet run.
    Query(Query),
    Listing(RecordBatch),
}

pub(crate) async fn rows(caller: &Caller, command: Command) -> Result<Rows, Refusal> {
    Ok(match command {
        Command::CommandStatementQuery(statement) => {
            Rows::Query(caller.session.sql(&statement.query, Vec::new()).await?)
        }
        Command::CommandPreparedStatementQuery(statement) => {
            Rows::Query(prepared::query(caller, statement.prepared_statement_handle).await?)
        }
        other => Rows::Listing(catalog::list(caller, other).await?),
    })
}

impl Rows {
    pub(crate) fn schema(&self) -> SchemaRef {
        match self {
            Self::Query(query) => query.schema(),
            Self::Listing(batch) => batch.schema(),
        }
    }

    pub(crate) fn replies(self) -> Result<Replies> {
        let (mut encoder, schema) = Encoder::new(&self.schema())?;
        let batches = match self {
            Self::Listing(batch) => stream::iter([Ok(batch)]).boxed(),
            Self::Query(query) => stream::try_unfold(query, |mut query| async move {
                Ok::<_, Error>(query.next().await?.map(|batch| (batch, query)))
            })
            .boxed(),
        };
        let steps = batches.map(move |batch| encoder.encode(&batch?, &|_| String::new()));
        Ok(ipc::replies(schema, steps.boxed()))
    }
}

/// Runs a statement whose result nobody wants.
pub(crate) async fn execute(mut query: Query) -> Result<()> {
    while query.next().await?.is_some() {}
    Ok(())
}

pub(crate) async fn put(
    caller: &Caller,
    command: Command,
    upload: Upload,
) -> Result<Replies, Refusal> {
    let result = |metadata: Vec<u8>| Ok(reply(&PutResult { app_metadata: metadata.into() }));
    match command {
        Command::CommandPreparedStatementQuery(statement) => {
            let handle = statement.prepared_statement_handle;
            result(prepared::bind(handle, upload).await?.encode_to_vec())
        }
        Command::CommandStatementIngest(command) => {
            let record_count = ingest::ingest(caller, command, upload).await?;
            result(DoPutUpdateResult { record_count }.encode_to_vec())
        }
        Command::CommandStatementUpdate(statement) => {
            execute(caller.session.sql(&statement.query, Vec::new()).await?).await?;
            result(DoPutUpdateResult { record_count: 0 }.encode_to_vec())
        }
        Command::CommandPreparedStatementUpdate(statement) => {
            execute(prepared::query(caller, statement.prepared_statement_handle).await?).await?;
            result(DoPutUpdateResult { record_count: 0 }.encode_to_vec())
        }
        other => Err(unsupported(&other)),
    }
}

pub(crate) fn actions() -> Replies {
    let actions = [(PREPARE, "Prepares a query"), (CLOSE, "Closes a prepared query")];
    let action = |(name, description): (&str, &str)| {
        Ok(encoded(&ActionType { r#type: name.into(), description: description.into() }))
    };
    stream::iter(actions.map(action)).boxed()
}

pub(crate) async fn act(caller: &Caller, action: Action) -> Result<Replies, Refusal> {
    match action.r#type.as_str() {
        PREPARE => {
            let any = Any::decode(action.body).map_err(malformed)?;
            let request: Option<ActionCreatePreparedStatementRequest> = any.unpack()?;
            let request = request.ok_or_else(|| malformed("it is not a query to prepare"))?;
            let prepared = prepared::prepare(caller, request.query).await?;
            Ok(reply(&arrow_flight::Result::new(prepared.as_any().encode_to_vec())))
        }
        CLOSE => Ok(stream::empty().boxed()),
        other => Err(Refusal::unsupported(format_args!("the action {other:?}"))),
    }
}
