//! Links between servers. Each pair of servers has one connection, which carries every project in
//! both directions. This crate finds the servers, keeps the connections up, and frames what the
//! engine has to say on them. It also runs the tables that [follow](following) those of other servers,
//! and a [`Node`]'s copies of Raft groups.

mod carry;
mod codec;
mod dial;
mod dialer;
pub mod following;
pub mod frames;
mod map;
mod mesh;
mod raft;
mod socket;

pub use dialer::Dialer;
pub use mesh::{Mesh, Options};
pub use raft::{Node, NodeOptions};
pub use socket::Socket;
