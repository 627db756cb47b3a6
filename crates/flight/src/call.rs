//! Sends each of Flight's methods to what answers it.

use std::sync::Arc;

use arrow_flight::{
    Criteria, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, SchemaResult, Ticket,
};
use arrow_schema::Schema;
use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, stream};
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, Request, Response};
use tabletide_engine::Session;
use tabletide_model::{Result, Subject, TableInfo, ensure, error};

use crate::get::Get;
use crate::grpc::{Answer, Replies, Requests, encoded, reply, respond};
use crate::ipc::{Upload, schema_bytes};
use crate::login::{self, Sessions};
use crate::put::{self, Put};
use crate::refusal::Refusal;
use crate::sql::{self, Rows};
use crate::ticket;

const SERVICE: &str = "/arrow.flight.protocol.FlightService/";
const ZONE_HEADER: &str = "tabletide-zone";

/// Who is calling.
pub(crate) struct Caller {
    pub(crate) session: Session,
    /// Where its times without a zone are.
    pub(crate) zone: Option<String>,
}

pub(crate) async fn answer(
    request: Request<Incoming>,
    sessions: Arc<Sessions>,
) -> Response<Answer> {
    let (head, body) = request.into_parts();
    let (session, zone) = (sessions.of(&head.headers).await, header(&head.headers, ZONE_HEADER));
    let is_handshake = head.uri.path().strip_prefix(SERVICE) == Some("Handshake");
    let bearer = session.as_ref().ok().filter(|_| is_handshake).map(login::bearer);
    let replies = async move {
        let requests = Requests::new(body);
        if is_handshake {
            // A client that could not finish its request would report that, and not the answer.
            requests.discard().await;
            return Ok(session.map(|_| stream::empty().boxed())?);
        }
        route(Caller { session: session?, zone }, head.uri.path(), requests).await
    };
    let mut response = respond(replies.try_flatten_stream().boxed());
    response.headers_mut().extend(bearer.map(|bearer| (AUTHORIZATION, bearer)));
    response
}

pub(crate) fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into())
}

async fn route(caller: Caller, path: &str, mut requests: Requests) -> Result<Replies, Refusal> {
    match path.strip_prefix(SERVICE) {
        Some("DoGet") => get(&caller, &requests.first::<Ticket>().await?.ticket).await,
        Some("DoPut") => put(&caller, requests).await,
        Some("DoAction") => sql::act(&caller, requests.first().await?).await,
        Some("ListActions") => Ok(sql::actions()),
        Some("ListFlights") => Ok(list(&caller, &requests.first().await?)?),
        Some("GetFlightInfo") => {
            Ok(reply(&describe(&caller, requests.first().await?, true).await?))
        }
        Some("GetSchema") => {
            let FlightInfo { schema, .. } =
                describe(&caller, requests.first().await?, false).await?;
            Ok(reply(&SchemaResult { schema }))
        }
        method => Err(Refusal::unsupported(method.unwrap_or(path))),
    }
}

async fn get(caller: &Caller, ticket: &Bytes) -> Result<Replies, Refusal> {
    match sql::command(ticket) {
        Some(command) => Ok(sql::rows(caller, command).await?.replies()?),
        None => Ok(Get::open(&caller.session, ticket).await?.replies()?),
    }
}

async fn put(caller: &Caller, mut requests: Requests) -> Result<Replies, Refusal> {
    // ADBC's driver does this with a source that has no batches.
    let nothing =
        || error!(Invalid, "nothing was sent, not even a name; send a batch, if only an empty one");
    let mut first: FlightData = requests.next().await?.ok_or_else(nothing)?;
    let descriptor = first.flight_descriptor.take().unwrap_or_default();
    let upload = Upload::new(first, requests);
    match sql::command(&descriptor.cmd) {
        Some(command) => sql::put(caller, command, upload).await,
        None => Ok(put::acknowledge(Put::open(caller, subject(&descriptor)?).await?, upload)),
    }
}

fn list(caller: &Caller, criteria: &Criteria) -> Result<Replies> {
    ensure!(criteria.expression.is_empty(), Invalid, "ListFlights takes no criteria");
    let tables = caller.session.status().tables.into_iter();
    Ok(stream::iter(tables.map(|table| Ok(encoded(&table_info(&table)?)))).boxed())
}

/// A command, whether Flight SQL's or JSON, is its own ticket. Clients fetch nothing of a statement
/// that has no result, so with `run` that is run at once.
async fn describe(
    caller: &Caller,
    descriptor: FlightDescriptor,
    run: bool,
) -> Result<FlightInfo, Refusal> {
    if descriptor.cmd.is_empty() {
        return Ok(table_info(&caller.session.table(&subject(&descriptor)?)?)?);
    }
    let schema = match sql::command(&descriptor.cmd) {
        Some(command) => match sql::rows(caller, command).await? {
            Rows::Query(query) if run && query.schema().fields().is_empty() => {
                sql::execute(query).await?;
                let info = info(&Schema::empty(), Bytes::new(), descriptor)?;
                return Ok(FlightInfo { endpoint: Vec::new(), ..info });
            }
            rows => rows.schema(),
        },
        None => Get::open(&caller.session, &descriptor.cmd).await?.schema(),
    };
    Ok(info(&schema, descriptor.cmd.clone(), descriptor)?)
}

fn table_info(table: &TableInfo) -> Result<FlightInfo> {
    let name = name(&table.subject);
    let descriptor = FlightDescriptor::new_path(vec![name.into()]);
    Ok(info(table.definition.schema.arrow(), ticket::whole(name), descriptor)?
        .with_total_records(table.rows.map_or(-1, |rows| rows as i64))
        .with_total_bytes(table.bytes as i64))
}

fn info(schema: &Schema, ticket: Bytes, descriptor: FlightDescriptor) -> Result<FlightInfo> {
    let endpoint = FlightEndpoint::new().with_ticket(Ticket { ticket });
    let info = FlightInfo { schema: schema_bytes(schema)?, ..FlightInfo::new() };
    Ok(info.with_descriptor(descriptor).with_endpoint(endpoint).with_ordered(true))
}

/// A table's name as listings give it.
pub(crate) fn name(subject: &Subject) -> &str {
    &subject.as_str()[1..]
}

fn subject(descriptor: &FlightDescriptor) -> Result<Subject> {
    match descriptor.path.is_empty() {
        true => Err(error!(Invalid, "give a descriptor whose path is the table's name")),
        false => descriptor.path.join("/").parse(),
    }
}
