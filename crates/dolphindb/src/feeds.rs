//! The list of DolphinDB subscribers, by which one connection can see and stop another's.
//!
//! An identity names one table among all that a process serves, and a caller only learns it from
//! its session. So one list does for every project and server.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tabletide_model::{Endpoint, Identity, Offset, Result, ensure};
use tokio::sync::{Semaphore, SemaphorePermit, SetOnce};

use crate::limits::PUSHES;

static ALL: LazyLock<Mutex<HashMap<Identity, Vec<Entry>>>> = LazyLock::new(Mutex::default);
static PLACES: Semaphore = Semaphore::const_new(PUSHES);

/// How rows reach a subscriber.
pub(crate) enum Way {
    /// On its own connection, whatever host and port it has named.
    Own(Endpoint),
    Dialled(SocketAddr),
}

pub(crate) struct Subscriber {
    pub(crate) table: Identity,
    pub(crate) address: Endpoint,
    pub(crate) action: Option<String>,
    pub(crate) way: Way,
    pub(crate) user: Option<String>,
}

pub(crate) type Entry = Arc<State>;

pub(crate) struct State {
    pub(crate) subscriber: Subscriber,
    last_sent: AtomicI64,
    pub(crate) stopped: SetOnce<()>,
    gone: SetOnce<()>,
}

impl State {
    /// The offset of the last row that was sent or passed over.
    pub(crate) fn last_sent(&self) -> i64 {
        self.last_sent.load(Ordering::Relaxed)
    }

    pub(crate) fn reach(&self, next: Offset) {
        self.last_sent.store(next as i64 - 1, Ordering::Relaxed);
    }

    /// Returns once its subscription has ended.
    pub(crate) async fn stop(&self) {
        let _ = self.stopped.set(());
        self.gone.wait().await;
    }
}

/// An entry, which is on the list until this is dropped.
pub(crate) struct Listed {
    pub(crate) entry: Entry,
    _place: Option<SemaphorePermit<'static>>,
}

impl Drop for Listed {
    fn drop(&mut self) {
        let (mut all, table) = (ALL.lock(), self.entry.subscriber.table);
        let entries = all.entry(table).or_default();
        entries.retain(|entry| !Arc::ptr_eq(entry, &self.entry));
        if entries.is_empty() {
            all.remove(&table);
        }
        let _ = self.entry.gone.set(());
    }
}

/// `None` if the table has that subscriber already.
pub(crate) fn add(subscriber: Subscriber) -> Result<Option<Listed>> {
    let is_dialled = |subscriber: &Subscriber| matches!(subscriber.way, Way::Dialled(_));
    let is_same = |other: &Entry| {
        let other = &other.subscriber;
        is_dialled(other)
            && other.address == subscriber.address
            && other.action == subscriber.action
    };
    let mut all = ALL.lock();
    if is_dialled(&subscriber)
        && all.get(&subscriber.table).is_some_and(|own| own.iter().any(is_same))
    {
        return Ok(None);
    }
    let _place = is_dialled(&subscriber).then(|| PLACES.try_acquire().ok());
    ensure!(
        !matches!(_place, Some(None)),
        Limit,
        "a server may publish to {PUSHES} listening ports"
    );
    let (last_sent, stopped, gone) = (AtomicI64::new(-1), SetOnce::new(), SetOnce::new());
    let entry = Arc::new(State { subscriber, last_sent, stopped, gone });
    all.entry(entry.subscriber.table).or_default().push(entry.clone());
    Ok(Some(Listed { entry, _place: _place.flatten() }))
}

pub(crate) fn of(table: Identity) -> Vec<Entry> {
    ALL.lock().get(&table).cloned().unwrap_or_default()
}
