//! How a subscription is stopped from any thread, its own handler's included.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tabletide_model::{Code, Endpoint, Release, Result, Subject, Subscribe};
use tabletide_wire::Call;

use super::Uplink;
use super::patterns::Wanted;
use crate::Client;

/// How long stopping waits for a handler that is running. That is ample for one that was about to
/// start to do so, and a slow or deadlocked one holds nobody up.
const HANDLER_GRACE: Duration = Duration::from_millis(100);

/// Ends a [`Subscription`](super::Subscription) that another thread is reading.
#[derive(Clone)]
pub struct Closer(pub(super) Arc<Control>);

impl Closer {
    /// Stops deliveries. The reader gets [`Code::Closed`], and no handler starts after this returns.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Stops deliveries, and waits until the position is saved.
    pub fn close(&self) -> Result<()> {
        self.stop();
        self.0.release()
    }
}

pub(crate) struct Control {
    pub(super) client: Client,
    pub(super) request: Subscribe,
    /// `None` for a subscription to one table.
    pub(super) wanted: Option<Mutex<Wanted>>,
    /// Held while its patterns are being changed on the server.
    pub(super) changing: Mutex<()>,
    /// The node at which it is a guest.
    pub(super) node: Mutex<Option<Endpoint>>,
    uplink: Arc<Uplink>,
    /// Set while `state` is locked.
    stopped: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The thread that is in the handler.
    handling: Option<ThreadId>,
}

impl Control {
    pub(super) fn new(
        client: Client,
        request: Subscribe,
        wanted: Option<Wanted>,
        uplink: Arc<Uplink>,
    ) -> Self {
        let (wanted, state, changed) = (wanted.map(Mutex::new), Mutex::default(), Condvar::new());
        Self {
            client,
            request,
            wanted,
            changing: Mutex::default(),
            node: Mutex::default(),
            uplink,
            stopped: false.into(),
            state,
            changed,
        }
    }

    pub(crate) fn is(&self, subject: &Subject, action: Option<&str>) -> bool {
        let named = self.wanted.as_ref().map(|wanted| wanted.lock().has(subject));
        named.unwrap_or(self.request.subject == *subject) && self.request.saved_as() == action
    }

    /// Whether it says its last word on its own link, because it has more to say than one offset.
    pub(super) fn leaves_by_link(&self) -> bool {
        self.wanted.is_some() || self.request.group.is_some()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Stops deliveries. Returns whether they had not been stopped before.
    pub(crate) fn stop(&self) -> bool {
        let mut state = self.state.lock();
        let was_running = !self.stopped.swap(true, Ordering::SeqCst);
        if self.leaves_by_link() {
            self.uplink.deafen()
        } else {
            self.uplink.attach(None)
        }
        self.changed.notify_all();
        let elsewhere = |s: &mut State| s.handling.is_some_and(|id| id != thread::current().id());
        self.changed.wait_while_for(&mut state, elsewhere, HANDLER_GRACE);
        was_running
    }

    /// Waits out a pause between attempts to reconnect, unless it is stopped.
    pub(super) fn pause(&self, pause: Duration) {
        self.changed.wait_while_for(&mut self.state.lock(), |_| !self.is_stopped(), pause);
    }

    /// Runs the handler, unless it is stopped.
    pub(super) fn handle<T>(&self, handler: impl FnOnce() -> T) -> Option<T> {
        let mut state = self.state.lock();
        if self.is_stopped() {
            return None;
        }
        state.handling = Some(thread::current().id());
        let result = parking_lot::MutexGuard::unlocked(&mut state, handler);
        state.handling = None;
        self.changed.notify_all();
        Some(result)
    }

    /// Has the server save how far the subscriber got, and free its action.
    pub(crate) fn release(&self) -> Result<()> {
        if self.leaves_by_link() {
            return self.uplink.leave();
        }
        let Subscribe { subject, action, subscriber, .. } = self.request.clone();
        let Some((action, processed)) = action.zip(self.uplink.processed()) else { return Ok(()) };
        let release = Release { subject, action, subscriber, processed };
        match self.client.call_within(Call::Release(release), Duration::ZERO) {
            Err(error) if error.code() != Code::NoSuchTable => {
                Err(error.within("the position is not saved"))
            }
            _ => Ok(()),
        }
    }
}
