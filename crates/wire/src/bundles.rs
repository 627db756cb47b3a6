//! A stream of bundles, in which a schema or a symbol is sent only when it is new.

use arrow_buffer::Buffer;
use serde::{Deserialize, Serialize};
use tabletide_model::batch::{Decoder, Encoder, Head};
use tabletide_model::{Bundle, Label, Result, Schema, error};

use crate::{Message, Outbox};

/// All of a bundle but its body.
#[derive(Debug, Serialize, Deserialize)]
pub struct BundleHead {
    /// Unless it is that of the last.
    schema: Option<Box<Schema>>,
    head: Head,
    label: Label,
}

/// The writing end.
#[derive(Default)]
pub struct BundleEncoder {
    schema: Option<Schema>,
    encoder: Encoder,
}

impl BundleEncoder {
    /// Adds a bundle's frame.
    pub fn push(&mut self, outbox: &mut Outbox, Bundle { schema, batch, label }: &Bundle) {
        let is_new = self.schema.as_ref() != Some(schema);
        let schema = is_new.then(|| self.schema.insert(schema.clone()).clone().into());
        let head = BundleHead { schema, head: self.encoder.head(batch), label: *label };
        outbox.push_rows(&Message::Bundle(head), &[Some(batch.body())]);
    }
}

/// The reading end.
#[derive(Default)]
pub struct BundleDecoder {
    schema: Option<Schema>,
    decoder: Decoder,
}

impl BundleDecoder {
    /// Joins a head to its body.
    pub fn bundle(&mut self, head: BundleHead, body: Option<Buffer>) -> Result<Bundle> {
        let BundleHead { schema, head, label } = head;
        self.schema = schema.map(|schema| *schema).or(self.schema.take());
        let parts = self.schema.clone().zip(body);
        let (schema, body) = parts.ok_or_else(|| error!(Protocol, "a bundle is malformed"))?;
        Ok(Bundle { schema, batch: self.decoder.batch(&head, body)?, label })
    }
}
