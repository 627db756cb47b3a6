//! The rows that a table has now.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use tabletide_model::{Result, RowStore, Shape};

use crate::rows::{Delta, Joiner, Rows};

/// Once so many batches have come, the small ones among them are joined into ones of so many rows.
const LOOSE_BATCHES: usize = 1024;
const JOINED_ROWS: usize = 8192;

pub(super) enum Contents {
    /// This cycle's rows, and those of the last cycle that had any.
    Blink {
        now: Arc<Delta>,
        latest: Arc<Delta>,
    },
    /// Every batch, and how many of the first have been joined.
    Append(Vec<Rows>, usize),
    Changing(RowStore),
}

impl Contents {
    pub(super) fn new(shape: Shape, schema: &SchemaRef) -> Self {
        match shape {
            Shape::Blink => Self::Blink { now: Arc::default(), latest: Arc::default() },
            Shape::Append => Self::Append(Vec::new(), 0),
            Shape::Changing => Self::Changing(RowStore::new(schema.clone())),
        }
    }

    /// Moves on by a cycle, and returns the rows that have blinked out, if any.
    pub(super) fn apply(
        &mut self,
        delta: &Arc<Delta>,
        schema: &SchemaRef,
    ) -> Result<Option<Arc<Delta>>> {
        match self {
            Self::Blink { now, latest } => {
                if !delta.is_empty() {
                    *latest = delta.clone();
                }
                return Ok(
                    Some(std::mem::replace(now, delta.clone())).filter(|gone| !gone.is_empty())
                );
            }
            Self::Append(all, joined) => {
                all.extend(delta.added.iter().cloned());
                if all.len() >= *joined + LOOSE_BATCHES {
                    let gathered =
                        Joiner::default().gather(&all[*joined..], schema, JOINED_ROWS)?;
                    all.splice(*joined.., gathered);
                    *joined = all.len();
                }
            }
            Self::Changing(store) if !delta.is_empty() => store.apply(&delta.change(schema)?)?,
            Self::Changing(_) => {}
        }
        Ok(None)
    }

    /// In order of arrival, or of id.
    pub(super) fn rows(&self) -> Result<Vec<Rows>> {
        Ok(match self {
            Self::Blink { now, .. } => now.added.clone(),
            Self::Append(all, _) => all.clone(),
            Self::Changing(store) => {
                store.all()?.into_iter().map(|(ids, rows)| Rows::new(ids, &rows)).collect()
            }
        })
    }

    /// As [`rows`](Self::rows), but a blink table gives its last cycle that had any.
    pub(super) fn latest(&self) -> Result<Vec<Rows>> {
        if let Self::Blink { latest, .. } = self { Ok(latest.added.clone()) } else { self.rows() }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Blink { now, .. } => now.added.iter().map(|rows| rows.len).sum(),
            Self::Append(all, _) => all.iter().map(|rows| rows.len).sum(),
            Self::Changing(store) => store.len(),
        }
    }
}
