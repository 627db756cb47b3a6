//! The DolphinDB door of Tabletide: a codec, and a reader for the part of the script language that
//! sets up, fills and subscribes to stream tables. Both only translate into calls on a `Session`.

mod client;
mod codec;
mod door;
mod feed;
mod feeds;
mod functions;
mod host;
mod limits;
mod login_key;
mod puts;
mod script;
mod value;

pub use client::{Client, Printed};
pub use door::{Socket, refuse, serve};
pub use host::{Host, Site, Stage};
