//! Who is connected.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tabletide_model::Nanos;

/// A client that has a session.
#[derive(Clone)]
pub struct Connection {
    /// Counts connections since the engine started.
    pub id: u64,
    /// The project that it sees.
    pub project: Arc<str>,
    /// Where it comes from.
    pub peer: Arc<str>,
    /// Who it has logged in as.
    pub user: Option<String>,
    /// The protocol that it speaks.
    pub door: &'static str,
    /// When it came.
    pub opened: Nanos,
}

#[derive(Clone, Default)]
pub(crate) struct Connections(Arc<Mutex<(u64, BTreeMap<u64, Connection>)>>);

/// Keeps a connection on the list.
pub(crate) struct Listed(Connections, u64);

impl Connections {
    pub(crate) fn add(&self, connection: impl FnOnce(u64) -> Connection) -> Listed {
        let (last, open) = &mut *self.0.lock();
        *last += 1;
        open.insert(*last, connection(*last));
        Listed(self.clone(), *last)
    }

    pub(crate) fn of(&self, project: &str) -> Vec<Connection> {
        self.0.lock().1.values().filter(|open| *open.project == *project).cloned().collect()
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.0.lock().1.remove(&self.1);
    }
}
