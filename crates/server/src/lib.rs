//! Assembles a Tabletide server: an engine, and the doors to it. It can be embedded in a program,
//! listen on a port, or both.
//!
//! ```
//! use tabletide_client::{Definition, Options};
//! use tabletide_server::{Config, Server};
//!
//! # fn main() -> tabletide_client::Result<()> {
//! let server = Server::open(Config::default())?; // In memory; `Config::at` takes a folder.
//! let client = server.client(Options::default())?;
//! client.create_table("trades", Definition::parse("sym symbol, price float64")?)?;
//! assert_eq!(client.tables()?.len(), 1);
//! # Ok(())
//! # }
//! ```

mod access;
mod answer;
mod backup;
mod check;
mod config;
mod deliver;
mod dolphindb;
mod door;
mod drain;
mod greet;
mod http;
mod login;
mod push;
mod query;
mod server;
mod share;
mod unix;
mod upstreams;

pub use access::{Access, Plain};
pub use check::check;
pub use config::{Config, Login, Remote};
pub use push::Allowed;
pub use server::{Listener, Server};
pub use tabletide_access::{Users, server_config};
pub use tabletide_cluster::NodeOptions;
use tabletide_cluster::frames as link;
pub use tabletide_engine::{Checked, Lost};
pub use tabletide_query::Limits as QueryLimits;

/// Runs the examples of the manual's page on Rust.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
