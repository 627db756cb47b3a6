//! Turns the frames of one subscription or push into deliveries, across any number of links.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use tabletide_model::batch::Decoder;
use tabletide_model::{Error, Offset, Position, Result, Schema, Subject, Subscribed, error};
use tabletide_wire::{Frame, Message, Rows};

use super::{Delivery, Offsets, Uplink};
use crate::link::{Link, lost, unexpected};

pub(super) struct Feed {
    pub(super) subject: Arc<Subject>,
    action: Option<Arc<str>>,
    pub(super) schema: Schema,
    /// After the last row that was delivered: where to resume.
    pub(super) next: Position,
    pub(super) caught_up: bool,
    pub(super) uplink: Arc<Uplink>,
    /// Whether the server saves a position, and so wants acknowledgements.
    saved: bool,
    decoder: Decoder,
}

pub(super) fn gap(subject: &Subject, offsets: Range<Offset>) -> Error {
    let (first, last) = (offsets.start, offsets.end.saturating_sub(1));
    error!(Gap, "offsets {first} to {last} of {subject} were trimmed before they were delivered")
        .with_offsets(offsets)
}

impl Feed {
    pub(super) fn new(opened: &Subscribed, action: Option<&str>, saved: bool) -> Result<Self> {
        Ok(Self {
            subject: opened.subject.clone().into(),
            action: action.map(Into::into),
            schema: opened.schema.clone(),
            next: opened.start,
            caught_up: false,
            uplink: Uplink::new(opened.start.offset)?,
            saved,
            decoder: Decoder::default(),
        })
    }

    pub(super) fn attach(&mut self, link: &Link) {
        self.decoder = Decoder::default();
        self.uplink.attach(Some(link.socket.clone()));
    }

    /// Takes one frame from `link`. A gap is an error after which the feed goes on; its end is
    /// `Closed`.
    pub(super) fn take(
        &mut self,
        link: &Link,
        Frame { message, payload }: Frame,
    ) -> Result<Option<Delivery>> {
        match message {
            // The server cuts the link on an unsubscribe, to get ahead of the rows queued in it.
            Message::Rows(_) if link.socket.is_cut() => Err(lost("the server cut it")),
            Message::Rows(rows) => self.delivery(&rows, payload.ok_or_else(unexpected)?).map(Some),
            Message::Progress { scanned, caught_up } => {
                self.pass(scanned);
                self.caught_up = caught_up;
                Ok(None)
            }
            Message::Gap(offsets) => {
                self.next.offset = offsets.end;
                Err(gap(&self.subject, offsets))
            }
            Message::End(error) => Err(error.unwrap_or_else(|| self.ended())),
            Message::Answer(answer) => answer.map(|_| None),
            Message::Heartbeat => Ok(None),
            _ => Err(unexpected()),
        }
    }

    pub(super) fn ended(&self) -> Error {
        error!(Closed, "the subscription to {} has ended", self.subject)
    }

    fn pass(&mut self, scanned: Offset) {
        self.next.offset = scanned;
        if self.saved {
            self.uplink.pass(scanned);
        }
    }

    fn delivery(&mut self, rows: &Rows, mut payload: Buffer) -> Result<Delivery> {
        let count = rows.head.rows as usize;
        let times = rows.with_times.then(|| take_last(&mut payload, count)).transpose()?;
        let offsets = match rows.first {
            Some(first) => Offsets::Range(first..first.saturating_add(count as u64)),
            None => Offsets::Each(take_last(&mut payload, count)?),
        };
        let data = self.decoder.batch(&rows.head, payload)?.to_arrow(&self.schema)?;
        (self.next.offset, self.caught_up) = (rows.scanned, rows.caught_up);
        let receipt = self.saved.then(|| {
            let number = self.uplink.deliver(rows.scanned);
            (self.uplink.clone(), number..number + 1)
        });
        let (subject, action) = (self.subject.clone(), self.action.clone());
        Ok(Delivery { subject, action, data, offsets, times, caught_up: rows.caught_up, receipt })
    }
}

/// Cuts `count` eight-byte values off the end of a payload, which framing has aligned.
fn take_last<T: ArrowNativeType>(payload: &mut Buffer, count: usize) -> Result<ScalarBuffer<T>> {
    let rest = payload.len().checked_sub(8 * count).ok_or_else(unexpected)?;
    let values = payload.slice(rest).into();
    *payload = payload.slice_with_length(0, rest);
    Ok(values)
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.uplink.report();
        self.uplink.attach(None);
    }
}
