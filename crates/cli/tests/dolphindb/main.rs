//! The DolphinDB door, through the vendor's Rust SDK, `tabletide run` and raw bytes.

mod command;
mod following;
mod fuzz;
mod language;
mod limits;
mod protocol;
mod rig;
mod sdk;
mod tables;
