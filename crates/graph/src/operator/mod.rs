//! The operators that keep state. Each takes one cycle of its inputs and gives one of its output,
//! with work that follows the rows that changed. They know columns only by position.
//!
//! Their fields are the format of a view's checkpoint: see [`crate::view`] before changing one.

pub(crate) mod aggregate;
mod by_hash;
mod index;
pub(crate) mod join;
mod keys;
pub(crate) mod rank;
pub(crate) mod small;
pub(crate) mod top;

use datafusion::arrow::datatypes::SchemaRef;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tabletide_model::{Result, error};

use crate::rows::Delta;

/// Stands for no group, row or slot.
const NONE: u32 = u32::MAX;

/// The columns that an operator is given, and those that it gives.
pub(crate) struct Schemas {
    pub(crate) inputs: Vec<SchemaRef>,
    pub(crate) output: SchemaRef,
}

pub(crate) trait Operator: Saved + Send {
    fn step(&mut self, inputs: Vec<Delta>, schemas: &Schemas) -> Result<Delta>;

    /// About how much memory its state takes.
    fn bytes(&self) -> usize {
        0
    }

    /// Rows that came too late to count.
    fn late_rows(&self) -> u64 {
        0
    }
}

pub(crate) trait Saved {
    fn save(&self, out: &mut Vec<u8>) -> Result<()>;

    /// Reads what `save` wrote, and moves `saved` past it.
    fn load(&mut self, saved: &mut &[u8]) -> Result<()>;
}

impl<T: Serialize + DeserializeOwned> Saved for T {
    fn save(&self, out: &mut Vec<u8>) -> Result<()> {
        let saved = postcard::to_extend(self, std::mem::take(out));
        *out = saved.map_err(|e| error!(Invalid, "cannot save the view's state: {e}"))?;
        Ok(())
    }

    fn load(&mut self, saved: &mut &[u8]) -> Result<()> {
        let loaded = postcard::take_from_bytes(saved);
        (*self, *saved) = loaded.map_err(|e| error!(Damaged, "cannot read the checkpoint: {e}"))?;
        Ok(())
    }
}

/// Makes room for at least `len` items.
fn grow<T: Default>(items: &mut Vec<T>, len: usize) {
    items.resize_with(items.len().max(len), T::default);
}
