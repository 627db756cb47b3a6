//! How a subscription is stopped from any thread, its own handler's included.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tabletide_model::{Code, Release, Result, Subject, Subscribe};
use tabletide_wire::Call;

use super::Uplink;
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
    uplink: Arc<Uplink>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stopped: bool,
    /// The thread that is in the handler.
    handling: Option<ThreadId>,
}

impl Control {
    pub(super) fn new(client: Client, request: Subscribe, uplink: Arc<Uplink>) -> Self {
        Self { client, request, uplink, state: Mutex::default(), changed: Condvar::new() }
    }

    pub(crate) fn is(&self, subject: &Subject, action: Option<&str>) -> bool {
        self.request.subject == *subject && self.request.action.as_deref() == action
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    /// Stops deliveries. Returns whether they had not been stopped before.
    pub(crate) fn stop(&self) -> bool {
        let mut state = self.state.lock();
        let was_running = !std::mem::replace(&mut state.stopped, true);
        self.uplink.attach(None);
        self.changed.notify_all();
        let elsewhere = |s: &mut State| s.handling.is_some_and(|id| id != thread::current().id());
        self.changed.wait_while_for(&mut state, elsewhere, HANDLER_GRACE);
        was_running
    }

    /// Waits out a pause between attempts to reconnect, unless it is stopped.
    pub(super) fn pause(&self, pause: Duration) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| !state.stopped, pause);
    }

    /// Runs the handler, unless it is stopped.
    pub(super) fn handle<T>(&self, handler: impl FnOnce() -> T) -> Option<T> {
        let mut state = self.state.lock();
        if state.stopped {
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
        let Subscribe { subject, action: Some(action), subscriber, .. } = self.request.clone()
        else {
            return Ok(());
        };
        let release = Release { subject, action, subscriber, processed: self.uplink.processed() };
        match self.client.call_over(Call::Release(release), Client::dial_once) {
            Err(error) if error.code() != Code::NoSuchTable => {
                Err(error.within("the position is not saved"))
            }
            _ => Ok(()),
        }
    }
}
