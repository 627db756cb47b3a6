//! Reads a client's batches, which may be malformed.

use arrow_array::RecordBatch;
use arrow_flight::FlightData;
use arrow_schema::SchemaRef;
use tabletide_files::ipc::Decoder;
use tabletide_model::{Result, error};

use crate::grpc::Requests;

/// `None` if the message is not rows.
pub(crate) fn decode(decoder: &mut Decoder, data: FlightData) -> Result<Option<RecordBatch>> {
    decoder.decode(&data.data_header, &data.data_body.into())
}

/// The messages of a `DoPut`.
pub(crate) struct Upload {
    /// The one that came with the descriptor, until it is read.
    first: Option<FlightData>,
    requests: Requests,
    decoder: Decoder,
}

impl Upload {
    pub(crate) fn new(first: FlightData, requests: Requests) -> Self {
        Self { first: Some(first), requests, decoder: Decoder::default() }
    }

    /// The next message, for a caller that does not want it decoded.
    pub(crate) async fn message(&mut self) -> Result<Option<FlightData>> {
        match self.first.take() {
            None => self.requests.next().await,
            first => Ok(first),
        }
    }

    pub(crate) async fn schema(&mut self) -> Result<SchemaRef> {
        loop {
            if let Some(schema) = self.decoder.schema() {
                return Ok(schema.clone());
            }
            let data = self.message().await?;
            decode(&mut self.decoder, data.ok_or_else(|| error!(Protocol, "no schema was sent"))?)?;
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(data) = self.message().await? {
            if let Some(batch) = decode(&mut self.decoder, data)? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// See [`Requests::discard`].
    pub(crate) async fn discard(self) {
        drop(self.decoder);
        self.requests.discard().await;
    }
}
