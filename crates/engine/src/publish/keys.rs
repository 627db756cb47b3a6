//! The keys of a table's retained rows, for `dedupe_on`.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use siphasher::sip128::{Hasher128, SipHasher13};
use tabletide_log::{Rows, Store};
use tabletide_model::batch::{Cells, Dictionaries};
use tabletide_model::{Code, Definition, Offset, Result, Times, random_id, with_codes};

use super::key_set::KeySet;
use crate::committer::stopping;
use crate::table::Table;

pub(crate) struct Keys {
    /// Each key column's position, and which symbol column it is, if it is one.
    columns: Vec<(usize, Option<usize>)>,
    sets: Sets,
}

enum Sets {
    /// One column of up to eight bytes is its own key.
    Words(KeySet<u64>),
    /// Any other key is a keyed 128-bit hash, which nobody can aim and chance will not repeat.
    Hashes(KeySet<[u64; 2]>, SipHasher13),
}

impl Keys {
    pub(super) fn new(definition: &Definition) -> Option<Self> {
        let schema = &definition.schema;
        let positions = definition.dedupe_on.iter().filter_map(|name| schema.position(name).ok());
        let columns: Vec<_> =
            positions.map(|p| (p, schema.symbols().binary_search(&p).ok())).collect();
        let width = |position: usize| schema.arrow().field(position).data_type().primitive_width();
        let sets = match columns[..] {
            [] => return None,
            [(only, _)] if width(only).is_some_and(|w| w <= 8) => Sets::Words(KeySet::default()),
            _ => Sets::Hashes(
                KeySet::default(),
                SipHasher13::new_with_keys(random_id(), random_id()),
            ),
        };
        Some(Self { columns, sets })
    }

    /// Takes in the keys of rows that will get offsets from `next` on, and says which are new.
    /// A row with a null in its key has no key, and always stays.
    pub(super) fn insert(
        &mut self,
        columns: &[ArrayRef],
        dictionaries: &Dictionaries,
        next: Offset,
        earliest: Offset,
    ) -> BooleanBuffer {
        let nulls = self.columns.iter().map(|&(position, _)| columns[position].nulls());
        let nulls = nulls.fold(None, |all, nulls| NullBuffer::union(all.as_ref(), nulls));
        let nulls = nulls.as_ref();
        match &mut self.sets {
            Sets::Words(set) => {
                set.insert(&words(&columns[self.columns[0].0]), nulls, next, earliest)
            }
            Sets::Hashes(set, hasher) => set.insert(
                &hashes(&self.columns, columns, dictionaries, hasher),
                nulls,
                next,
                earliest,
            ),
        }
    }

    /// Forgets the keys of these rows, which had offsets from `first` on.
    pub(super) fn remove(
        &mut self,
        columns: &[ArrayRef],
        dictionaries: &Dictionaries,
        first: Offset,
    ) {
        match &mut self.sets {
            Sets::Words(set) => set.remove(&words(&columns[self.columns[0].0]), first),
            Sets::Hashes(set, hasher) => {
                set.remove(&hashes(&self.columns, columns, dictionaries, hasher), first);
            }
        }
    }
}

fn words(column: &ArrayRef) -> Vec<u64> {
    match Cells::of(column) {
        Some(Cells::Fixed(bytes, 8)) => {
            bytes.as_chunks().0.iter().map(|b| u64::from_le_bytes(*b)).collect()
        }
        Some(Cells::Fixed(bytes, width)) => bytes.chunks(width).map(Cells::word).collect(),
        _ => unreachable!("the column was chosen for its fixed width"),
    }
}

fn hashes(
    key: &[(usize, Option<usize>)],
    columns: &[ArrayRef],
    dictionaries: &Dictionaries,
    hasher: &SipHasher13,
) -> Vec<[u64; 2]> {
    let mut hashers = vec![*hasher; columns[0].len()];
    for &(position, nth_symbol) in key {
        let column = &columns[position];
        let rows = hashers.iter_mut().enumerate().filter(|(row, _)| column.is_valid(*row));
        match (nth_symbol.map(|nth| dictionaries.get(nth)), Cells::of(column)) {
            (Some(text), _) => with_codes!(column, |codes| {
                rows.for_each(|(row, hasher)| text.value(codes[row] as usize).hash(hasher))
            }),
            (_, Some(cells)) => rows.for_each(|(row, hasher)| cells.get(row).hash(hasher)),
            _ => rows.for_each(|(row, h)| h.write_u8(column.as_boolean().value(row).into())),
        }
    }
    hashers.iter().map(|hasher| hasher.finish128().as_u64().into()).collect()
}

/// Reads the keys of the rows that were stored before the start, or while another node led. Only
/// the table's publishers wait.
pub(super) async fn load_keys(table: &Arc<Table>) -> Result<()> {
    let _loading = table.loading_keys.lock().await;
    let (definition, retained, loading) = (table.definition(), table.offsets(), table.clone());
    let (keys, unread, store) = {
        let admission = &mut *table.admission.lock();
        let is_behind = admission.keyed < admission.end;
        let Some((keys, store)) =
            admission.keys.as_mut().zip(table.home.store()).filter(|_| is_behind)
        else {
            return Ok(());
        };
        // If this is cancelled, the next begins again.
        let keys = std::mem::replace(keys, Keys::new(&definition).expect("it has a key"));
        (
            keys,
            std::mem::take(&mut admission.keyed).max(retained.start)..retained.end,
            store.clone(),
        )
    };
    let keys = tokio::task::spawn_blocking(move || read_keys(&store, &loading, keys, unread));
    let keys = keys.await.map_err(|_| stopping())??;
    let mut admission = table.admission.lock();
    (admission.keys, admission.keyed) = (Some(keys), retained.end);
    Ok(())
}

fn read_keys(
    store: &Arc<Store>,
    table: &Table,
    mut keys: Keys,
    mut unread: Range<Offset>,
) -> Result<Keys> {
    let (definition, earliest) = (table.definition(), table.offsets().start);
    let mut reader = store.reader(table.id, Times::ALL);
    while !unread.is_empty() {
        match reader.read(unread.clone()) {
            Ok(read) => {
                let rows =
                    read.rows.into_iter().filter(|rows| rows.stamp.offsets.start < unread.end);
                for Rows { stamp, batch, .. } in rows {
                    // A trimmed row's key may have come again, so it must not be taken in.
                    let first = stamp.offsets.start.max(unread.start);
                    let (skip, keep) = (first - stamp.offsets.start, stamp.offsets.end - first);
                    let columns = batch.unpack(&definition.schema)?;
                    let kept = columns.iter().map(|c| c.slice(skip as usize, keep as usize));
                    keys.insert(&kept.collect::<Vec<_>>(), batch.dictionaries(), first, earliest);
                }
                unread.start = read.scanned;
            }
            // Rows that are lost or have just been trimmed may be published again.
            Err(error)
                if error.code() == Code::Damaged
                    && table.home.group.is_some()
                    && store.is_damaged() =>
            {
                return Err(table.home.not_leader());
            }
            Err(error) if error.code() == Code::Damaged => {
                unread.start = error.offsets().map_or(unread.end, |lost| lost.end);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(keys)
}
