//! Tables, publishing and subscriptions. There are no sockets here: every door translates its
//! protocol into calls on a [`Session`], which alone checks names, rights and limits.
//!
//! A publish is checked and recoded by its caller's thread. A memory table takes it there and then.
//! A durable one queues it for the *committer*, the one thread that owns its log, which gives out
//! offsets, syncs a whole group at once, and only then lets subscribers see the rows.

mod backup;
mod catalog;
mod check;
mod chunk;
mod clock;
mod committer;
mod connections;
mod engine;
mod home;
mod janitor;
mod manage;
mod meters;
mod peer;
mod picks;
mod pool;
mod publish;
mod queue;
mod replica;
mod retained;
mod rights;
mod route;
mod session;
mod snapshot;
mod sql;
mod subscribe;
mod table;
mod time;
mod upstream;
mod view;

pub use check::{Checked, Lost};
pub use clock::{Clock, SystemClock};
pub use connections::Connection;
pub use engine::{Config, Engine};
pub use meters::{Flow, Syncs};
pub use peer::{Cargo, Incoming, Outgoing, Peer, Peers};
pub use picks::{Picks, shed_symbols};
pub use publish::{Publisher, Ticket};
pub use replica::{Cluster, Duties, Image, Replica, Replicas, Transfer};
pub use route::Sender;
pub use session::Session;
pub use snapshot::{Scan, Snapshot};
pub use sql::{Predicate, Query, Sql};
pub use subscribe::{Delivery, Event, Handle, Offsets, Push, Route, Subscription};
pub use tabletide_access::{Proof, Right, User};
pub use tabletide_model::Shape;
pub use upstream::{Upstream, UpstreamState};
pub use view::{Input, Machine, Map, PackedChange, Planned, Planner, Share, Source, Work};
