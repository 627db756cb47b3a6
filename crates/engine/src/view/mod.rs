//! Tables whose rows are not published: views, which are kept up to date from other tables, and
//! tables that a client shares.
//!
//! A view that only filters and projects is computed as it is read. Any other has a *machine*, and
//! one thread, the *driver*, steps all machines in cycles, each after those that it reads.

mod at_rest;
mod checkpoint;
mod create;
mod derived;
mod driver;
mod feed;
mod inlet;
mod plan;
mod running;
mod share;
mod tap;

pub(crate) use at_rest::change_positions;
pub(crate) use checkpoint::{FILE as CHECKPOINT, Restored, SavedView};
pub(crate) use derived::{Derivation, Derived, Mapped};
pub(crate) use driver::Views;
pub use plan::{Input, Machine, Map, Planned, Planner, Source, Work};
pub use share::{PackedChange, Share};
pub(crate) use tap::{Backlog, Tap};
