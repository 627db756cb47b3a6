//! Bytes that stay in the buffers they came from until one vectored write sends them.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

#[derive(Default)]
pub(crate) struct Pieces {
    /// None is empty.
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl Pieces {
    pub(crate) fn push_front(&mut self, piece: Bytes) {
        self.len += piece.len();
        if !piece.is_empty() {
            self.pieces.push_front(piece);
        }
    }

    /// Takes the first `len` bytes away.
    pub(crate) fn split_to(&mut self, mut len: usize) -> Self {
        std::iter::from_fn(|| {
            let piece = (len > 0).then(|| self.take_piece(len))?;
            len -= piece.len();
            Some(piece)
        })
        .collect()
    }

    fn take_piece(&mut self, most: usize) -> Bytes {
        let first = self.pieces.front_mut().expect("no more is taken than remains");
        let piece = first.split_to(most.min(first.len()));
        if first.is_empty() {
            self.pieces.pop_front();
        }
        self.len -= piece.len();
        piece
    }
}

impl FromIterator<Bytes> for Pieces {
    fn from_iter<I: IntoIterator<Item = Bytes>>(pieces: I) -> Self {
        let pieces: VecDeque<_> = pieces.into_iter().filter(|piece| !piece.is_empty()).collect();
        Self { len: pieces.iter().map(Bytes::len).sum(), pieces }
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(&self.pieces).for_each(|(slice, piece)| *slice = IoSlice::new(piece));
        slices.len().min(self.pieces.len())
    }

    fn advance(&mut self, mut len: usize) {
        while len > 0 {
            len -= self.take_piece(len).len();
        }
    }
}
