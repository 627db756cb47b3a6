//! SQL for the engine, on DataFusion: queries over snapshots, and subscriptions' `where`.
//!
//! All of it runs on threads of its own, at a low priority, which start with the first query.

mod bounded;
mod errors;
mod exact;
mod offsets;
mod parse;
mod plan;
mod predicate;
mod provider;
mod queries;
mod run;
mod state;
mod system;

pub use queries::{Limits, Queries};
