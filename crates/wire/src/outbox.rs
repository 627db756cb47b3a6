//! Frames that wait to be sent, in one vectored write and without copying their rows.

use std::collections::VecDeque;
use std::io::IoSlice;

use arrow_buffer::Buffer;

use crate::{Message, PREAMBLE};

/// A payload smaller than this is cheaper to copy than to point at.
const COPY_BYTES: usize = 1024;
/// Slices in one write. Systems allow 1,024.
const SLICES: usize = 512;

/// Bytes to send.
#[derive(Default)]
pub struct Outbox {
    /// Messages and small payloads, and how much of them has been sent.
    own: Vec<u8>,
    sent: usize,
    /// Large payloads, each with the place in `own` where it belongs.
    shared: VecDeque<(usize, Buffer)>,
}

impl Outbox {
    /// For the end that dials: it starts with the preamble.
    pub fn dialling() -> Self {
        Self { own: PREAMBLE.to_vec(), ..Self::default() }
    }

    /// Whether all has been sent.
    pub fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    /// How many bytes wait, or a few more.
    pub fn bytes(&self) -> usize {
        self.own.len() + self.shared.iter().map(|(_, part)| part.len()).sum::<usize>()
    }

    /// Adds a frame without a payload.
    pub fn push(&mut self, message: &Message) {
        self.push_rows(message, &[]);
    }

    /// Adds a frame. The length of each part of its payload is a multiple of eight.
    pub fn push_rows(&mut self, message: &Message, payload: &[Option<&Buffer>]) {
        let start = self.own.len();
        self.own.extend([0; 8]);
        postcard::to_io(message, &mut self.own).expect("encoding to memory cannot fail");
        let head = (self.own.len() - start - 8).next_multiple_of(8);
        self.own.resize(start + 8 + head, 0);
        let parts = payload.iter().flatten();
        let length: usize = parts.clone().map(|part| part.len()).sum();
        self.own[start..][..4].copy_from_slice(&(head as u32).to_le_bytes());
        self.own[start + 4..][..4].copy_from_slice(&(length as u32).to_le_bytes());
        for &part in parts {
            match part.len() < COPY_BYTES {
                true => self.own.extend_from_slice(part),
                false => self.shared.push_back((self.own.len(), part.clone())),
            }
        }
    }

    /// What to write next.
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let (mut slices, mut from) = (Vec::new(), self.sent);
        for (at, part) in self.shared.iter().take(SLICES / 2) {
            slices.extend([IoSlice::new(&self.own[from..*at]), IoSlice::new(part)]);
            from = *at;
        }
        if self.shared.len() <= SLICES / 2 {
            slices.push(IoSlice::new(&self.own[from..]));
        }
        slices
    }

    /// Notes that so many bytes were written.
    pub fn advance(&mut self, mut written: usize) {
        while let Some((at, part)) = self.shared.front_mut() {
            let own = written.min(*at - self.sent);
            let shared = (written - own).min(part.len());
            self.sent += own;
            part.advance(shared);
            written -= own + shared;
            if !part.is_empty() {
                return;
            }
            self.shared.pop_front();
        }
        self.sent += written;
        if self.sent == self.own.len() {
            self.sent = 0;
            self.own.clear();
            self.own.shrink_to(1 << 20);
        }
    }
}
