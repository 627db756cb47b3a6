//! The Rust client against a real server, embedded and over TCP.

mod actions;
mod archive;
mod conditions;
mod dedupe;
mod handlers;
mod links;
mod model;
mod protocol;
mod pushes;
mod replay;
mod rig;
mod sql;
mod subscribing;
mod symbols;
mod types;
mod unsubscribe;
