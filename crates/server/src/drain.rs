//! Stopping in good order: first what has been asked is answered, then subscribers are sent the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};

/// One stage of a server's stop.
#[derive(Default)]
pub(crate) struct Stage {
    has_begun: AtomicBool,
    bell: Notify,
    /// Each hold has a receiver.
    holds: watch::Sender<()>,
}

/// The stage is not over until this is dropped.
pub(crate) struct Hold {
    stage: Arc<Stage>,
    _counted: watch::Receiver<()>,
}

#[derive(Default)]
pub(crate) struct Drain {
    /// No more connections, calls or publishes are taken.
    pub(crate) requests: Arc<Stage>,
    /// Subscribers that have had everything are let go.
    pub(crate) deliveries: Arc<Stage>,
}

impl Stage {
    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        Hold { stage: self.clone(), _counted: self.holds.subscribe() }
    }

    #[inline]
    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::SeqCst)
    }

    pub(crate) async fn begun(&self) {
        let bell = self.bell.notified();
        if !self.has_begun() {
            bell.await;
        }
    }

    async fn run(&self) {
        self.has_begun.store(true, Ordering::SeqCst);
        self.bell.notify_waiters();
        self.holds.closed().await;
    }
}

impl Hold {
    pub(crate) fn is_awaited(&self) -> bool {
        self.stage.has_begun()
    }
}

impl Drain {
    /// Returns whether both stages were over in time.
    pub(crate) async fn run(&self, patience: Duration) -> bool {
        let stages = async {
            self.requests.run().await;
            self.deliveries.run().await;
        };
        tokio::time::timeout(patience, stages).await.is_ok()
    }
}
