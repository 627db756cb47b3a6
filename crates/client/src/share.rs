//! A table of the caller's own, which others can subscribe to and query through the server.

use std::time::Instant;

use arrow_buffer::Buffer;
use tabletide_model::batch::{CodeMaps, Encoder, Packer};
use tabletide_model::{Batch, Change, Definition, Error, Result, Schema, Shape, ensure};
use tabletide_wire::{Cycle, Frame, Message};

use crate::Client;
use crate::link::{Link, unexpected};

/// Ids in one frame.
const REMOVED_IDS: usize = 1 << 20;

/// A shared table. It lasts as long as its connection, and dropping it is like [`close`](Self::close).
pub struct Share {
    link: Link,
    schema: Schema,
    shape: Shape,
    packer: Packer,
    maps: CodeMaps,
    encoder: Encoder,
    closed: bool,
}

impl Client {
    /// Lists a table whose cycles the caller will give. Of a definition, the columns, the filter
    /// column and the time column count.
    pub fn share(
        &self,
        table: &str,
        definition: impl Into<Definition>,
        shape: Shape,
    ) -> Result<Share> {
        let (definition, (packer, maps, encoder)) = (definition.into(), Default::default());
        let schema = definition.schema.clone();
        let mut share =
            Share { link: self.dial()?, schema, shape, packer, maps, encoder, closed: true };
        share.ask(&Message::Share((table.parse()?, definition, shape).into()))?;
        share.closed = false;
        Ok(share)
    }
}

impl Share {
    /// Sends one cycle, without waiting for an answer. Only a changing table's needs ids.
    pub fn cycle(&mut self, change: &Change) -> Result<()> {
        self.send(change, true)
    }

    /// Sends some of a large cycle. Nobody sees it until [`cycle`](Self::cycle) has sent more rows.
    pub fn part(&mut self, change: &Change) -> Result<()> {
        self.send(change, false)
    }

    fn send(&mut self, change: &Change, ends_cycle: bool) -> Result<()> {
        let with_ids = self.shape == Shape::Changing;
        let fits = !with_ids || change.ids.len() == change.rows.num_rows();
        ensure!(fits, Invalid, "each row of a changing table needs an id");
        let batches = self.packer.pack_all(&self.schema, &change.rows, &mut self.maps)?;
        let removed = change.removed.chunks(REMOVED_IDS).filter(|_| with_ids);
        let removals = removed.map(|removed| (Batch::empty(&self.schema), removed));
        let mut parts =
            removals.chain(batches.into_iter().map(|batch| (batch, &[][..]))).peekable();
        let mut ids = &change.ids[..];
        while let Some((batch, removed)) = parts.next() {
            let own =
                ids.split_off(..batch.rows()).filter(|_| with_ids).map(Buffer::from_slice_ref);
            let (head, last) = (self.encoder.head(&batch), ends_cycle && parts.peek().is_none());
            let cycle =
                Message::Cycle(Cycle { head, with_ids, removed: removed.len() as u32, last });
            let removed = Buffer::from_slice_ref(removed);
            self.link.outbox.push_rows(&cycle, &[Some(batch.body()), own.as_ref(), Some(&removed)]);
        }
        // The server may have said why it stopped reading.
        self.link.flush().map_err(|error| match self.link.receive(Some(Instant::now())) {
            Ok(Some(Frame { message: Message::End(Some(reason)), .. })) => reason,
            _ => error,
        })
    }

    /// Waits until the server has taken in every cycle so far.
    pub fn flush(&mut self) -> Result<()> {
        self.ask(&Message::Hurry)
    }

    /// Ends its subscriptions, present and future, with this message.
    pub fn fail(&mut self, message: &str) -> Result<()> {
        self.link
            .outbox
            .push(&Message::End(Some(Error::new(tabletide_model::Code::Failed, message))));
        self.flush()
    }

    /// Removes the table. Its subscriptions end, after the rows that they have yet to get.
    pub fn close(mut self) -> Result<()> {
        self.closed = true;
        self.ask(&Message::End(None))
    }

    fn ask(&mut self, message: &Message) -> Result<()> {
        self.link.outbox.push(message);
        self.link.flush()?;
        let Message::Answer(answer) = self.link.reply(None)? else { return Err(unexpected()) };
        answer.map(drop)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if !self.closed {
            let _ = self.ask(&Message::End(None));
        }
    }
}
