//! Text that grows at its end while snapshots share its beginning, so that adding a symbol to a
//! large dictionary costs no copy.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::StringArray;
use arrow_buffer::{Buffer, OffsetBuffer};

/// A list of strings whose snapshots take constant time.
pub(super) struct GrowingText {
    offsets: Growing,
    text: Growing,
}

impl Default for GrowingText {
    fn default() -> Self {
        Self::with_capacity(16, 64)
    }
}

impl GrowingText {
    fn with_capacity(count: usize, bytes: usize) -> Self {
        let mut offsets = Growing::with_capacity(4 * count + 4);
        offsets.extend(&0_i32.to_le_bytes());
        Self { offsets, text: Growing::with_capacity(bytes) }
    }

    /// An empty one with room for as much again.
    pub(super) fn another(&self) -> Self {
        Self::with_capacity(self.len(), self.text.len)
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len / 4 - 1
    }

    pub(super) fn bytes(&self) -> usize {
        self.offsets.len - 4 + self.text.len
    }

    #[inline]
    pub(super) fn push(&mut self, value: &str) {
        let end = i32::try_from(self.text.len + value.len()).expect("dictionaries are bounded");
        self.text.extend(value.as_bytes());
        self.offsets.extend(&end.to_le_bytes());
    }

    /// Adds every string of an array that has no nulls.
    pub(super) fn extend(&mut self, more: &StringArray) {
        let ends = more.value_offsets();
        let text = &more.value_data()[ends[0] as usize..ends[ends.len() - 1] as usize];
        let last = i32::try_from(self.text.len + text.len()).expect("dictionaries are bounded");
        let shift = last - ends[ends.len() - 1];
        let ends: Vec<_> = ends[1..].iter().map(|end| (end + shift).to_le_bytes()).collect();
        self.text.extend(text);
        self.offsets.extend(ends.as_flattened());
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &[u8] {
        let offsets = self.offsets.filled().as_chunks().0;
        let offset = |index: usize| u32::from_le_bytes(offsets[index]) as usize;
        &self.text.filled()[offset(index)..offset(index + 1)]
    }

    pub(super) fn snapshot(&self) -> StringArray {
        // SAFETY: only whole strings are added, each with its end, after a first offset of zero.
        unsafe {
            let offsets = OffsetBuffer::new_unchecked(self.offsets.snapshot().into());
            StringArray::new_unchecked(offsets, self.text.snapshot(), None)
        }
    }
}

/// Memory that is only reached through raw pointers, so that one end can be written while the
/// other is read. Its words keep offsets aligned.
struct Block(NonNull<[MaybeUninit<u64>]>);

// SAFETY: the block owns plain memory. Bytes are written once, before any snapshot covers them.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::leak`, and this is its last user.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

struct Growing {
    block: Arc<Block>,
    len: usize,
}

impl Growing {
    fn with_capacity(bytes: usize) -> Self {
        let words = Box::leak(Box::<[u64]>::new_uninit_slice(bytes.div_ceil(8)));
        Self { block: Arc::new(Block(words.into())), len: 0 }
    }

    fn start(&self) -> NonNull<u8> {
        self.block.0.cast()
    }

    fn filled(&self) -> &[u8] {
        // SAFETY: the first `len` bytes have been written, and never are again.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.len) }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let mut larger = Self::with_capacity((self.len + more).max(2 * self.len + 64));
        larger.extend(self.filled());
        *self = larger;
    }

    #[inline]
    fn extend(&mut self, bytes: &[u8]) {
        if self.len + bytes.len() > self.block.0.len() * 8 {
            self.grow(bytes.len());
        }
        // SAFETY: there is room, and no snapshot or slice reaches beyond `len`.
        unsafe {
            self.start()
                .add(self.len)
                .as_ptr()
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        self.len += bytes.len();
    }

    fn snapshot(&self) -> Buffer {
        // SAFETY: the buffer keeps the block alive, and covers only bytes that never change.
        unsafe { Buffer::from_custom_allocation(self.start(), self.len, self.block.clone()) }
    }
}
