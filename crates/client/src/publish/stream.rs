//! One writer's numbered batches, kept until they are acknowledged so that they can be sent again.

use std::collections::VecDeque;
use std::time::Instant;

use arrow_array::RecordBatch;
use tabletide_model::batch::{CodeMaps, Encoder, Packer, RowBuilder};
use tabletide_model::convert::conform;
use tabletide_model::{
    Ack, Batch, Error, Offset, OpenWriter, Origin, Outcome, Result, Subject, Value, WriterOpened,
};
use tabletide_wire::{Answer, Call, Message, Outbox, Publish};

use crate::link::{Link, unexpected};

pub(super) struct Pending {
    pub(super) batch: Batch,
    pub(super) position: Option<Vec<u8>>,
    /// Set once it has been sent: an offset that the table had reached before that.
    sent_after: Option<Offset>,
    /// Whether it was sent on a link that has since been lost.
    in_doubt: bool,
}

pub(crate) struct Stream {
    /// Its number on its link.
    number: u32,
    request: OpenWriter,
    pub(super) opened: WriterOpened,
    pub(super) packer: Packer,
    maps: CodeMaps,
    /// For rows that are published one at a time.
    row: Option<RowBuilder>,
    encoder: Encoder,
    pub(super) pending: VecDeque<Pending>,
    /// The sequence number of the first that is pending.
    sequence: u64,
    /// How many of them have been sent on the present link.
    pub(super) in_flight: usize,
}

/// Opens a writer on a link. The outer error is the link's.
pub(super) fn open(
    link: &mut Link,
    stream: u32,
    request: OpenWriter,
    deadline: Option<Instant>,
) -> Result<Result<WriterOpened>> {
    match link.call(Call::Publisher { stream, request }, deadline)? {
        Ok(Answer::Writer(opened)) => Ok(Ok(opened)),
        Ok(_) => Err(unexpected()),
        Err(error) => Ok(Err(error)),
    }
}

impl Stream {
    pub(super) fn open(
        link: &mut Link,
        number: u32,
        subject: Subject,
        name: Option<String>,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let request =
            OpenWriter { subject, writer: tabletide_model::random_id(), name, resume: None };
        let opened = open(link, number, request.clone(), deadline)??;
        Ok(Self {
            number,
            request: OpenWriter { resume: Some(opened.table), ..request },
            opened,
            packer: Packer::default(),
            maps: CodeMaps::default(),
            row: None,
            encoder: Encoder::default(),
            pending: VecDeque::new(),
            sequence: 0,
            in_flight: 0,
        })
    }

    /// Notes that the link is lost, and returns what to [`open`] as stream 0 on the next.
    pub(super) fn relink(&mut self) -> OpenWriter {
        self.pending.iter_mut().for_each(|p| p.in_doubt = p.sent_after.is_some());
        (self.number, self.in_flight, self.encoder) = (0, 0, Encoder::default());
        self.request.clone()
    }

    pub(crate) fn pack(&mut self, data: &RecordBatch, zone: Option<&str>) -> Result<Batch> {
        let schema = &self.opened.schema;
        let packed =
            conform(data, schema, zone).and_then(|c| self.packer.pack(schema, &c, &mut self.maps));
        packed.map_err(|error| error.with_outcome(Outcome::NotWritten))
    }

    pub(crate) fn pack_row(&mut self, values: &[Value], zone: Option<&str>) -> Result<Batch> {
        let row = self.row.get_or_insert_with(|| RowBuilder::new(&self.opened.schema, zone));
        row.push(values, &mut self.packer).and_then(|()| row.finish(&mut self.packer))
    }

    pub(super) fn push(&mut self, batch: Batch, position: Option<Vec<u8>>) {
        self.pending.push_back(Pending { batch, position, sent_after: None, in_doubt: false });
    }

    /// Frames all that has not been sent on the present link.
    pub(super) fn frame(&mut self, outbox: &mut Outbox, unhurried: bool) {
        for (before, pending) in self.pending.iter_mut().enumerate().skip(self.in_flight) {
            let origin = Origin {
                writer: self.request.writer,
                sequence: self.sequence + before as u64,
                unacknowledged: before as u64,
                position: pending.position.clone(),
            };
            let (head, retry_from) = (self.encoder.head(&pending.batch), pending.sent_after);
            pending.sent_after.get_or_insert(self.opened.end);
            let publish = Publish { stream: self.number, origin, retry_from, unhurried, head };
            outbox.push_rows(&Message::Publish(publish), &[Some(pending.batch.body())]);
        }
        self.in_flight = self.pending.len();
    }

    /// Takes the acknowledgement of the oldest batch in flight.
    pub(super) fn acknowledge(&mut self, ack: &Ack) -> Result<Pending> {
        self.in_flight = self.in_flight.checked_sub(1).ok_or_else(unexpected)?;
        self.sequence += 1;
        self.opened.end = ack.offsets.end;
        self.pending.pop_front().ok_or_else(unexpected)
    }

    /// Takes the refusal of the oldest batch in flight. If that was not written, nor were the rest.
    pub(super) fn refused(&mut self, refusal: &Error) {
        if refusal.outcome() == Some(Outcome::NotWritten) {
            self.pending.iter_mut().filter(|p| !p.in_doubt).for_each(|p| p.sent_after = None);
        }
    }

    /// Says in an error what became of the pending batches. If the server refused the oldest, it
    /// refuses the rest too, but it cannot speak for what an earlier link delivered.
    pub(super) fn verdict(&self, error: Error) -> Error {
        let refused = error.outcome() == Some(Outcome::NotWritten);
        let doubtful = |p: &Pending| p.in_doubt || (p.sent_after.is_some() && !refused);
        let unknown = self.pending.iter().any(doubtful);
        error.with_outcome(if unknown { Outcome::Unknown } else { Outcome::NotWritten })
    }
}
