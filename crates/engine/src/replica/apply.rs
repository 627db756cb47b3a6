//! Applies the entries that another leader has committed.

use std::sync::Arc;

use tabletide_log::{Entry, Log};
use tabletide_model::Result;

use crate::catalog::{Note, TableState, decode};
use crate::chunk::Chunk;
use crate::committer::Committer;
use crate::table::Table;
use crate::view::{Restored, Views};

impl Committer {
    pub(super) fn apply(&mut self, entries: &[Entry]) -> Result<()> {
        for Entry { commit, .. } in entries.iter().filter(|entry| !entry.commit.is_empty()) {
            self.follow();
            let catalog = &self.shared.catalog;
            for run in commit.rows.chunk_by(|a, b| a.stamp.table == b.stamp.table) {
                let Some(table) = catalog.get(run[0].stamp.table) else { continue };
                catalog.commit_time(run[run.len() - 1].stamp.commit_time);
                let mut admission = table.admission.lock();
                run.iter().for_each(|rows| admission.replay(&rows.stamp));
                table.change(|kept| kept.push(run.iter().map(|rows| Chunk::new(rows.clone(), 0))));
            }
            for note in &commit.notes {
                self.apply_note(decode(note)?);
            }
        }
        self.roll_if(Log::is_full);
        Ok(())
    }

    fn apply_note(&mut self, note: Note) {
        let (catalog, store) = (&self.shared.catalog, self.home.store());
        match note {
            Note::Create(state) => {
                let pins =
                    state.derivation.is_some().then(|| Restored::at_start(catalog, &self.home));
                self.add_tables(vec![*state], pins.unwrap_or_default());
            }
            Note::Drop(id) => {
                catalog.apply(note);
                store.inspect(|store| store.keep_tables(|other| other != id));
            }
            _ => catalog.apply(note),
        }
    }

    /// A view can be found at once, but is read only when it has been planned.
    pub(super) fn add_tables(&self, states: Vec<TableState>, restored: Restored) {
        let mut tables: Vec<Arc<Table>> =
            states.into_iter().map(|state| self.shared.catalog.build(state)).collect();
        for table in &tables {
            table.derived.iter().for_each(|derived| derived.expect_plan());
            self.shared.list(table);
        }
        tables.retain(|table| table.derived.is_some());
        Views::take_up(&self.shared, tables, restored);
    }
}
