//! The work that a group shares out.

use std::sync::Arc;

use tabletide_model::Offset;

use super::slots::Slots;
use crate::chunk::Chunk;
use crate::subscribe::Form;

/// Rows of one publish that go to a member together.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) chunk: Arc<Chunk>,
    pub(super) form: Arc<Form>,
    pub(super) rows: Arc<[u32]>,
    /// By key, the slot of each row of the chunk, and those of these rows.
    pub(super) keys: Option<Arc<[u8]>>,
    pub(super) slots: Slots,
    pub(super) attempt: u32,
    pub(super) failures: u32,
}

impl Piece {
    pub(super) fn new(
        chunk: Arc<Chunk>,
        form: Arc<Form>,
        rows: &[u32],
        keys: Option<Arc<[u8]>>,
    ) -> Self {
        let (slots, attempt, failures) = (Slots::default(), 1, 0);
        Self { chunk, form, rows: Arc::default(), keys, slots, attempt, failures }.with(rows.into())
    }

    fn with(&self, rows: Arc<[u32]>) -> Self {
        let slots = self.keys.iter().flat_map(|keys| rows.iter().map(|&row| keys[row as usize]));
        Self { slots: slots.collect(), rows, ..self.clone() }
    }

    /// Its rows that are in `slots`, if it has any.
    pub(super) fn only(&self, slots: Slots) -> Option<Self> {
        let keys = self.keys.as_ref().filter(|_| !(self.slots & slots).is_empty())?;
        let rows = self.rows.iter().copied().filter(|&row| slots.has(keys[row as usize]));
        Some(if (self.slots & !slots).is_empty() {
            self.clone()
        } else {
            self.with(rows.collect())
        })
    }

    pub(super) fn first(&self) -> Offset {
        self.chunk.offset(self.rows[0] as usize)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.chunk.bytes * self.rows.len() as u64 / self.chunk.batch.rows() as u64
    }
}
