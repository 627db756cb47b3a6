//! The Rust client against a real server, embedded and over TCP.

mod actions;
mod archive;
mod conditions;
mod dedupe;
mod groups;
mod handlers;
mod links;
mod mesh;
mod messages;
mod model;
mod patterns;
mod protocol;
mod pushes;
mod replay;
mod rig;
mod sql;
mod subscribing;
mod symbols;
mod types;
mod unsubscribe;
mod views;
