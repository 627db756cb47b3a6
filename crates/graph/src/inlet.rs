//! Where rows from outside enter a plan.

use datafusion::arrow::datatypes::SchemaRef;
use tabletide_model::{Change, Result, RowStore};

use crate::Shape;
use crate::rows::{Delta, Joiner, Rows};

/// Turns what a source says into the [`Delta`] of one cycle.
pub(crate) struct Inlet {
    schema: SchemaRef,
    /// A changing source does not repeat its old values, so they are kept here.
    pub(crate) current: Option<RowStore>,
    joiner: Joiner,
    /// Smaller batches are joined, since each costs every operator a fixed time.
    chunk_rows: usize,
}

impl Inlet {
    pub(crate) fn new(schema: SchemaRef, shape: Shape, chunk_rows: usize) -> Self {
        let current = (shape == Shape::Changing).then(|| RowStore::new(schema.clone()));
        Self { schema, current, joiner: Joiner::default(), chunk_rows }
    }

    /// New rows of a source whose rows never change.
    pub(crate) fn append(&mut self, rows: &[Rows]) -> Result<Delta> {
        self.joiner.gather(rows, &self.schema, self.chunk_rows).map(Delta::adding)
    }

    /// Several changes as one. With `reset`, they start from no rows.
    pub(crate) fn apply(&mut self, reset: bool, changes: &[Change]) -> Result<Delta> {
        let Some(current) = &mut self.current else {
            let rows = changes.iter().map(|change| Rows::new(Vec::new(), &change.rows));
            return self.append(&rows.collect::<Vec<_>>());
        };
        let mut ids = if reset { current.ids() } else { Vec::new() };
        ids.extend(changes.iter().flat_map(|change| change.removed.iter().chain(&change.ids)));
        ids.sort_unstable();
        ids.dedup();
        let present = |store: &RowStore| -> Result<Vec<Rows>> {
            let ids: Vec<_> = ids.iter().copied().filter(|&id| store.contains(id)).collect();
            let rows = store.get(&ids)?;
            Ok(vec![Rows::new(ids, &rows)])
        };
        let removed = present(current)?;
        if reset {
            *current = RowStore::new(self.schema.clone());
        }
        changes.iter().try_for_each(|change| current.apply(change))?;
        Ok(Delta { removed, added: present(current)? }.tidy())
    }
}
