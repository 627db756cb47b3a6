//! The state of all views over durable tables, as of one cycle. It is one file, so that a view and
//! those built on it always come back in step.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tabletide_log::Store;
use tabletide_model::{Position, Result, TableId};

use super::create::sources;
use super::derived::SourceState;
use crate::catalog::Catalog;
use crate::home::Home;
use crate::table::{Pin, Table};

pub(crate) const FILE: &str = "views";

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedView {
    pub(super) view: TableId,
    /// Each table that it reads, and the next row to take in.
    pub(super) positions: Vec<(TableId, Position)>,
    /// Or why it has failed.
    pub(super) state: Result<State>,
}

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub(super) machine: ByteBuf,
    pub(super) rows: ByteBuf,
}

/// A checkpoint that has been read, and the pins that keep the rows after it.
#[derive(Default)]
pub(crate) struct Restored {
    pub(super) views: Vec<SavedView>,
    _pins: Vec<Pin>,
}

impl Restored {
    /// To be called before any log is told of a trim.
    pub(crate) fn read(store: &Store, catalog: &Catalog) -> Result<Self> {
        Ok(Self::new(store.read_beside(FILE)?.unwrap_or_default(), catalog).pin_unsaved(catalog))
    }

    /// For a view that has just been made on another node, and begins with the rows that there are.
    pub(crate) fn at_start(catalog: &Catalog, home: &Home) -> Self {
        let pin = |table: &Arc<Table>| {
            let mut retained = table.retained.lock();
            let start = retained.offsets.start;
            Pin::new(table, &mut retained, start)
        };
        Self { views: Vec::new(), _pins: catalog.of(home).iter().map(pin).collect() }
    }

    pub(crate) fn take_views(&mut self) -> Vec<SavedView> {
        std::mem::take(&mut self.views)
    }

    pub(crate) fn new(views: Vec<SavedView>, catalog: &Catalog) -> Self {
        let pin = |(id, position): &(TableId, Position)| {
            let table = catalog.get(*id).filter(|table| table.durable)?;
            Some(Pin::new(&table, &mut table.retained.lock(), position.offset))
        };
        let _pins = views.iter().flat_map(|view| &view.positions).filter_map(pin).collect();
        Self { views, _pins }
    }

    /// A follower may have stopped between a view's making and its first checkpoint.
    fn pin_unsaved(mut self, catalog: &Catalog) -> Self {
        let is_saved = |view: &Table| self.views.iter().any(|saved| saved.view == view.id);
        let mut views = catalog.all();
        views.retain(|view| view.home.group.is_some() && !is_saved(view));
        for view in views.iter().filter(|view| view.derived.iter().any(|d| !d.how.mapped)) {
            for state in sources(view) {
                let find = |state: &SourceState| catalog.beside(view, &state.subject).ok();
                let is_mapped = |table: &&Arc<Table>| table.derived.iter().any(|d| d.how.mapped);
                let read =
                    |table: &Arc<Table>| find(sources(Some(table).filter(is_mapped)?).first()?);
                let chain = std::iter::successors(find(state), read);
                let roots = chain.filter(|table| table.durable);
                self._pins.extend(roots.map(|t| Pin::new(&t, &mut t.retained.lock(), state.start)));
            }
        }
        self
    }
}

pub(super) fn write(store: &Store, views: &[SavedView]) -> Result<()> {
    store.put_beside(FILE, &views)
}
