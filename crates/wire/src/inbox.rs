//! Cuts received bytes into frames.

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use bytes::{Buf, BytesMut};
use tabletide_model::{Result, ensure, error, limits};

use crate::{Message, PREAMBLE};

/// Reads start small, so that an idle connection is cheap, and grow while they come back full.
const LEAST_READ: usize = 4 << 10;
const MOST_READ: usize = 256 << 10;

/// A message and its payload, which shares the memory that it was received into.
pub struct Frame {
    /// What is said.
    pub message: Message,
    /// Its rows, if it has any.
    pub payload: Option<Buffer>,
}

/// Cuts `count` eight-byte values off the end of a payload, which framing has aligned.
pub fn take_last<T: ArrowNativeType>(
    payload: &mut Buffer,
    count: usize,
) -> Result<ScalarBuffer<T>> {
    let rest = payload.len().checked_sub(8 * count);
    let rest = rest.ok_or_else(|| error!(Protocol, "a frame is shorter than its rows need"))?;
    let values = payload.slice(rest).into();
    *payload = payload.slice_with_length(0, rest);
    Ok(values)
}

/// Received bytes that are not yet frames.
pub struct Inbox {
    bytes: BytesMut,
    /// How many more the next frame needs.
    missing: usize,
    last_frame: usize,
    read_size: usize,
    awaits_preamble: bool,
    call_bytes: usize,
    frame_bytes: usize,
}

impl Inbox {
    /// For the end that dialled.
    pub fn dialling() -> Self {
        let (bytes, call_bytes) = (BytesMut::new(), limits::FRAME_BYTES);
        Self {
            bytes,
            missing: 0,
            last_frame: 0,
            read_size: LEAST_READ,
            awaits_preamble: false,
            call_bytes,
            frame_bytes: limits::FRAME_BYTES,
        }
    }

    /// For the end that was dialled.
    pub fn accepting() -> Self {
        Self { awaits_preamble: true, call_bytes: limits::CALL_BYTES, ..Self::dialling() }
    }

    /// Refuses frames of more than so many bytes, or with `None` goes back to the usual limit.
    pub fn limit_frames(&mut self, bytes: Option<usize>) {
        self.frame_bytes = bytes.unwrap_or(limits::FRAME_BYTES);
    }

    /// The buffer to read into, at its end.
    pub fn room(&mut self) -> &mut BytesMut {
        let spare = self.bytes.capacity() - self.bytes.len();
        if spare == 0 && self.missing > 0 {
            self.read_size = (4 * self.read_size).min(MOST_READ);
        }
        // A frame that began too near the end would have to be moved.
        let expected = self.last_frame.min(MOST_READ);
        let wanted =
            if self.missing > 0 { self.missing } else { expected.max(self.read_size / 16) };
        if spare < wanted {
            self.bytes.reserve(self.missing.max(self.read_size).max(4 * expected));
        }
        &mut self.bytes
    }

    /// The next frame, if all of it has come. After an error the connection is of no more use.
    pub fn frame(&mut self) -> Result<Option<Frame>> {
        if self.awaits_preamble && !self.take_preamble()? {
            return Ok(None);
        }
        self.missing = 0;
        let Some(start) = self.bytes.first_chunk::<9>() else { return Ok(None) };
        let length = |nth: usize| u32::from_le_bytes(start.as_chunks().0[nth]) as usize;
        let (head, total) = (8 + length(0), 8 + length(0) + length(1));
        let most = match Message::may_be_large(start[8]) {
            true => self.frame_bytes,
            false => self.call_bytes.min(self.frame_bytes),
        };
        ensure!(total <= most, Limit, "a frame of {total} bytes is over the limit of {most}");
        ensure!(head % 8 == 0 && total % 8 == 0, Protocol, "a frame's length is malformed");
        if self.bytes.len() < total {
            self.missing = total - self.bytes.len();
            return Ok(None);
        }
        let message = postcard::from_bytes(&self.bytes[8..head])
            .map_err(|error| error!(Protocol, "a frame is malformed: {error}"))?;
        self.last_frame = total;
        self.bytes.advance(head);
        let payload = (total > head).then(|| self.bytes.split_to(total - head).freeze().into());
        if total > 16 * MOST_READ {
            // Or one huge frame's memory would stay with the connection for good.
            self.bytes = BytesMut::from(&self.bytes[..]);
        }
        Ok(Some(Frame { message, payload }))
    }

    fn take_preamble(&mut self) -> Result<bool> {
        let (name, ours) = (&PREAMBLE[..7], PREAMBLE[7]);
        let known = self.bytes.iter().zip(name).all(|(got, wanted)| got == wanted);
        ensure!(known, Protocol, "this port speaks Tabletide's protocol; use its client");
        let Some(&theirs) = self.bytes.get(name.len()) else { return Ok(false) };
        ensure!(theirs == ours, Protocol, "protocol version {theirs} was offered; this is {ours}");
        self.bytes.advance(PREAMBLE.len());
        self.awaits_preamble = false;
        Ok(true)
    }
}
