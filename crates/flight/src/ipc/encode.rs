//! Writes batches as Flight's messages, which share the columns' memory.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_data::ArrayData;
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use arrow_ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_ipc::{MessageHeader, root_as_message};
use arrow_schema::Schema;
use arrow_select::dictionary::garbage_collect_any_dictionary;
use bytes::{Buf, Bytes};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message as _;
use prost::encoding::{WireType, encode_key, encode_varint};
use tabletide_model::{Error, Result, ensure};

use crate::grpc::{Replies, encoded};
use crate::pieces::Pieces;

/// Larger batches are split, since many clients take at most 4 MiB in a message.
const SPLIT_BYTES: usize = 3 << 20;
/// No client takes more.
const MOST_BYTES: usize = 1 << 30;
/// A dictionary of so few values is always sent whole.
const SMALL_DICTIONARY: usize = 256;
/// The field of [`FlightData`] that holds the body.
const BODY_FIELD: u32 = 1000;
const ALIGNMENT: usize = 64;

/// The metadata of a message whose last row is the one before this row of the batch.
type Note<'a> = &'a dyn Fn(usize) -> String;

pub(crate) fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

/// The schema's message at once, and then those of each step.
pub(crate) fn replies(schema: Pieces, steps: BoxStream<'static, Result<Vec<Pieces>>>) -> Replies {
    let each = |step: Vec<_>| stream::iter(step).map(Ok::<_, Error>);
    each(vec![schema]).chain(steps.map_ok(each).try_flatten()).err_into().boxed()
}

/// The writing end of a stream of batches.
pub(crate) struct Encoder {
    ipc: StreamEncoder,
    /// One for each column.
    dictionaries: Vec<Sent>,
}

impl Encoder {
    /// Also returns the message that begins the stream.
    pub(crate) fn new(schema: &Schema) -> Result<(Self, Pieces)> {
        let dictionaries = schema.fields().iter().map(|_| Sent::default()).collect();
        let first = FlightData::from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
        Ok((Self { ipc: StreamEncoder::try_new(schema)?, dictionaries }, encoded(&first)))
    }

    pub(crate) fn encode(&mut self, batch: &RecordBatch, note: Note) -> Result<Vec<Pieces>> {
        let columns = self.dictionaries.iter_mut().zip(batch.columns());
        let columns = columns.map(|(sent, column)| sent.thin(column)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch = RecordBatch::try_new_with_options(batch.schema(), columns, &options)?;
        let mut out = Vec::new();
        let whole = self.part(batch, 0, &mut out)?;
        self.split(whole, note, &mut out).map(|()| out)
    }

    /// Encodes rows, and adds the dictionaries that must go before them to `out`.
    fn part(&mut self, batch: RecordBatch, start: usize, out: &mut Vec<Pieces>) -> Result<Part> {
        let mut stream = self.ipc.encode(&batch)?.into_iter().map(Bytes::from_owner).collect();
        loop {
            match Message::take(&mut stream) {
                (MessageHeader::RecordBatch, message) => return Ok(Part { batch, start, message }),
                (MessageHeader::DictionaryBatch, message) => out.push(message.flight_data("")?),
                _ => {}
            }
        }
    }

    fn split(&mut self, part: Part, note: Note, out: &mut Vec<Pieces>) -> Result<()> {
        let (rows, bytes) = (part.batch.num_rows(), part.bytes());
        if bytes > SPLIT_BYTES && rows > 1 {
            let half = rows / 2;
            let first = self.part(part.batch.slice(0, half), part.start, out)?;
            let second = self.part(part.batch.slice(half, rows - half), part.start + half, out)?;
            // The halves of a view would each carry all of its text.
            if first.bytes() + second.bytes() < bytes + bytes / 4 {
                self.split(first, note, out)?;
                return self.split(second, note, out);
            }
        }
        out.push(part.message.flight_data(&note(part.start + rows))?);
        Ok(())
    }
}

/// The rows of a batch from `start`, and their message.
struct Part {
    batch: RecordBatch,
    start: usize,
    message: Message,
}

impl Part {
    fn bytes(&self) -> usize {
        self.message.body.remaining()
    }
}

struct Message {
    header: Bytes,
    body: Pieces,
}

impl Message {
    /// Takes the first from an IPC stream, where a marker and a length go before each header.
    fn take(stream: &mut Pieces) -> (MessageHeader, Self) {
        let (_marker, len) = (stream.get_u32_le(), stream.get_u32_le());
        let header = stream.copy_to_bytes(len as usize);
        let parsed = root_as_message(&header).expect("Arrow has just written it");
        let (kind, body) = (parsed.header_type(), stream.split_to(parsed.bodyLength() as usize));
        (kind, Self { header, body })
    }

    /// Pads the header so that the body is aligned, and a client can use it where it arrives.
    fn flight_data(self, note: &str) -> Result<Pieces> {
        let Self { header, mut body } = self;
        let (len, most) = (body.remaining(), MOST_BYTES >> 20);
        ensure!(len <= MOST_BYTES, Limit, "a message of the result would have over {most} MiB");
        let (mut header, app_metadata) = (Vec::from(header), Bytes::from(note.to_owned()));
        loop {
            let (data_header, app_metadata) = (header.clone().into(), app_metadata.clone());
            let mut start =
                FlightData { data_header, app_metadata, ..FlightData::default() }.encode_to_vec();
            encode_key(BODY_FIELD, WireType::LengthDelimited, &mut start);
            encode_varint(len as u64, &mut start);
            match start.len().next_multiple_of(ALIGNMENT) - start.len() {
                0 => break body.push_front(start.into()),
                padding => header.resize(header.len() + padding, 0),
            }
        }
        Ok(body)
    }
}

/// What a client has of one column's dictionary.
///
/// A dictionary that changes is replaced, since a delta would have the client copy all of it for
/// each batch. A large one is sent whole only once as many rows have gone by as it has values;
/// until then each batch brings just the values that it uses. So the cost follows the rows.
#[derive(Default)]
struct Sent {
    whole: Option<ArrayData>,
    rows: usize,
}

impl Sent {
    fn thin(&mut self, column: &ArrayRef) -> Result<ArrayRef> {
        let Some(dictionary) = column.as_any_dictionary_opt() else { return Ok(column.clone()) };
        let values = dictionary.values().to_data();
        self.rows += column.len();
        if self.whole.as_ref().is_some_and(|whole| whole.ptr_eq(&values)) {
            return Ok(column.clone());
        }
        if values.len() > self.rows.max(SMALL_DICTIONARY) {
            self.whole = None;
            return Ok(garbage_collect_any_dictionary(dictionary)?);
        }
        (self.rows, self.whole) = (self.rows.saturating_sub(values.len()), Some(values));
        Ok(column.clone())
    }
}
