//! Views: tables that are kept up to date from others.

mod plan;

pub use plan::{Input, Machine, Map, Planned, Planner, Source, Work};
