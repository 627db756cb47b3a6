//! SQL for the engine, on DataFusion: queries over snapshots, subscriptions' `where`, and the
//! plans and expressions that views are made from.
//!
//! Queries run on threads of its own, at a lower priority, which start with the first query.

mod bounded;
mod by_symbol;
mod errors;
mod exact;
mod expansion;
mod formula;
mod nesting;
mod offsets;
mod parse;
mod plan;
mod predicate;
mod provider;
mod queries;
mod run;
mod select;
mod state;
mod system;
mod views;

pub use errors::explain;
pub use formula::Formula;
pub use queries::{Limits, Queries, STACK_BYTES};
pub use select::Select;
