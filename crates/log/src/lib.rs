//! The log that all durable tables share, so that any number of them cost one sync.
//!
//! It is a folder of *segments*. Records are appended to the newest, in groups that are each synced
//! once. A segment opens with the owner's whole state, so recovery replays only the newest, and is
//! sealed with an index of each table's rows in it.
//!
//! [`Log`] is the one writer. [`Store`] is the shared view of what has been committed: it makes
//! [`Reader`]s, and frees the space of trimmed rows.
//!
//! Each Raft group has a log of its own, which is Raft's log too: it is made of [`Entry`]s.

mod append;
mod check;
mod compact;
mod disk;
mod entry;
mod folder;
mod index;
mod prefixed;
mod reader;
mod record;
mod recover;
mod recover_entries;
mod segment;
mod store;
mod thin;

pub use append::{Held, Log};
pub use check::{Flaw, Untouched, Verified};
pub use disk::{BLOCK, Disk, File};
pub use entry::{Applied, Commit, Entry};
pub use folder::Folder;
pub use prefixed::Prefixed;
pub use reader::{Read, Reader};
pub use record::{Rows, Stamp};
pub use recover::{Options, Recovery, Replayed};
pub use store::Store;

/// The version of the stored format.
pub const FORMAT_VERSION: u32 = 1;
