//! The users, permissions and TLS settings of Tabletide.
//!
//! A client needs only [`Tls`]. The feature `users` adds what a server needs to tell who is calling
//! and what they may do.

mod tls;
#[cfg(feature = "users")]
mod users;

pub use rustls;
pub use tabletide_model::{Credentials, Secret};
pub use tls::{Connector, Tls, TlsMode, server_config};
#[cfg(feature = "users")]
pub use users::*;
