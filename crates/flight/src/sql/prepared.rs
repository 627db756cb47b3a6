//! Prepared statements. The client holds them, so one that is never closed costs nothing.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_flight::FlightData;
use arrow_flight::sql::{ActionCreatePreparedStatementResult, DoPutPreparedStatementResult};
use bytes::Bytes;
use prost::Message;
use tabletide_engine::Query;
use tabletide_model::{Result, ensure};

use crate::call::Caller;
use crate::grpc::malformed;
use crate::ipc::{Decoder, Upload, decode, schema_bytes};

/// A handle comes back twice in one message, of which many clients take at most 4 MiB.
const PARAMETER_BYTES: usize = 1 << 20;

#[derive(Message)]
struct Handle {
    #[prost(string, tag = "1")]
    text: String,
    /// The messages that bound its parameters.
    #[prost(message, repeated, tag = "2")]
    bound: Vec<FlightData>,
}

impl Handle {
    fn parameters(&self) -> Result<Vec<ArrayRef>> {
        let (mut decoder, mut row) = (Decoder::default(), None::<RecordBatch>);
        for message in &self.bound {
            if let Some(batch) = decode(&mut decoder, message.clone())?.filter(|b| b.num_rows() > 0)
            {
                let is_only = batch.num_rows() == 1 && row.replace(batch).is_none();
                ensure!(is_only, Invalid, "bind one row of parameters for each run of a query");
            }
        }
        Ok(row.map_or(Vec::new(), |row| row.columns().to_vec()))
    }
}

pub(super) async fn prepare(
    caller: &Caller,
    text: String,
) -> Result<ActionCreatePreparedStatementResult> {
    let query = caller.session.sql(&text, Vec::new()).await?;
    Ok(ActionCreatePreparedStatementResult {
        prepared_statement_handle: Handle { text, bound: Vec::new() }.encode_to_vec().into(),
        dataset_schema: schema_bytes(&query.schema())?,
        parameter_schema: schema_bytes(&query.parameters())?,
    })
}

pub(super) async fn bind(
    handle: Bytes,
    mut upload: Upload,
) -> Result<DoPutPreparedStatementResult> {
    let text = Handle::decode(handle).map_err(malformed)?.text;
    let (mut handle, mut bytes) = (Handle { text, bound: Vec::new() }, 0);
    while let Some(message) = upload.message().await? {
        bytes += size_of::<FlightData>() + message.encoded_len();
        let most = PARAMETER_BYTES >> 20;
        ensure!(bytes <= PARAMETER_BYTES, Limit, "parameters may have at most {most} MiB");
        handle.bound.push(message);
    }
    handle.parameters()?;
    let prepared_statement_handle = Some(handle.encode_to_vec().into());
    Ok(DoPutPreparedStatementResult { prepared_statement_handle })
}

pub(super) async fn query(caller: &Caller, handle: Bytes) -> Result<Query> {
    let handle = Handle::decode(handle).map_err(malformed)?;
    caller.session.sql(&handle.text, handle.parameters()?).await
}
