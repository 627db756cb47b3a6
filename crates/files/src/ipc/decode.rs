//! Reads a client's batches, which may be malformed.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::{DictionaryBatch, MetadataVersion, root_as_message};
use arrow_schema::SchemaRef;
use tabletide_model::{Result, ensure, limits};

use super::bounds::{check_declared, check_field, check_spelled};
use super::malformed;

/// The reading end of a stream of messages.
#[derive(Default)]
pub struct Decoder {
    schema: Option<SchemaRef>,
    dictionaries: HashMap<i64, ArrayRef>,
    /// The memory that each of them keeps.
    dictionary_bytes: HashMap<i64, usize>,
}

impl Decoder {
    /// The columns, once they have come.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    /// `None` if the message is not rows. After an error the decoder is of no more use.
    pub fn decode(&mut self, header: &[u8], body: &Buffer) -> Result<Option<RecordBatch>> {
        if header.is_empty() {
            return Ok(None);
        }
        // Arrow's reader panics on some malformed messages.
        catch_unwind(AssertUnwindSafe(|| self.read(header, body)))
            .unwrap_or_else(|_| Err(malformed("its buffers do not fit its schema")))
    }

    fn read(&mut self, header: &[u8], body: &Buffer) -> Result<Option<RecordBatch>> {
        let message = root_as_message(header).map_err(malformed)?;
        let Some(schema) = self.schema.clone() else {
            let schema = message.header_as_schema();
            self.learn(schema.ok_or_else(|| malformed("the schema must come first"))?)?;
            return Ok(None);
        };
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            return self.add(dictionary, body, &schema, message.version()).map(|()| None);
        }
        let batch = message.header_as_record_batch();
        let batch = batch.ok_or_else(|| malformed("it is neither rows nor a dictionary"))?;
        check_declared(batch, body)?;
        let data =
            read_record_batch(body, batch, schema, &self.dictionaries, None, &message.version())
                .map_err(malformed)?;
        check_spelled(data.columns()).map(|()| Some(data))
    }

    pub(super) fn learn(&mut self, schema: arrow_ipc::Schema) -> Result<()> {
        let (columns, most) = (schema.fields().map_or(0, |fields| fields.len()), limits::COLUMNS);
        ensure!(columns <= most, Limit, "a batch may have at most {most} columns");
        let same_order = schema.endianness().equals_to_target_endianness();
        ensure!(same_order, Invalid, "the batches are big-endian; send them little-endian");
        let schema = try_fb_to_schema(schema).map_err(malformed)?;
        schema.fields().iter().try_for_each(|field| check_field(field))?;
        self.schema = Some(schema.into());
        Ok(())
    }

    fn add(
        &mut self,
        dictionary: DictionaryBatch,
        body: &Buffer,
        schema: &SchemaRef,
        version: MetadataVersion,
    ) -> Result<()> {
        let values = dictionary.data().ok_or_else(|| malformed("a dictionary has no values"))?;
        let bytes = check_declared(values, body)?.max(body.len());
        let held = self.dictionary_bytes.entry(dictionary.id()).or_default();
        *held = bytes + if dictionary.isDelta() { *held } else { 0 };
        let (all, most) = (self.dictionary_bytes.values().sum::<usize>(), limits::DICTIONARY_BYTES);
        ensure!(all <= most, Limit, "dictionaries may have at most {} MiB", most >> 20);
        read_dictionary(body, dictionary, schema, &mut self.dictionaries, &version)
            .map_err(malformed)
    }
}
