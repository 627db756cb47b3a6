//! The update graph and views, mostly against a full recomputation by DataFusion.

mod cycles;
mod operations;
mod rig;
mod store;
mod views;
