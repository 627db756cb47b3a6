//! What a check and a restore do with the views' checkpoint, while no view runs.

use tabletide_log::Store;
use tabletide_model::{Position, Result, TableId};

use super::Derived;
use super::checkpoint::{self, FILE, Restored, SavedView};
use crate::catalog::Catalog;

impl Restored {
    /// Whether it is empty, though there are views that it should have.
    pub(crate) fn lacks_views(&self, catalog: &Catalog) -> bool {
        let is_saved = |derived: &Derived| derived.how.lasts && !derived.how.mapped;
        let tables = catalog.all();
        self.views.is_empty() && tables.iter().filter_map(|t| t.derived.as_deref()).any(is_saved)
    }

    /// Whether a view has taken in rows beyond a table's end, as in a copy of a running server.
    /// A replica may be behind its views after a crash, but gets those rows again.
    pub(crate) fn is_ahead(&self, catalog: &Catalog) -> bool {
        let is_ahead = |(id, position): &(TableId, Position)| {
            let table = catalog.get(*id).filter(|t| t.durable && t.identity == position.identity);
            table.is_some_and(|t| t.home.group.is_none() && position.offset > t.offsets().end)
        };
        self.views.iter().flat_map(|view| &view.positions).any(is_ahead)
    }
}

pub(crate) fn change_positions(store: &Store, change: impl Fn(&mut Position)) -> Result<()> {
    let Some(mut views) = store.read_beside::<Vec<SavedView>>(FILE)? else { return Ok(()) };
    views.iter_mut().flat_map(|view| &mut view.positions).for_each(|(_, at)| change(at));
    checkpoint::write(store, &views)
}
