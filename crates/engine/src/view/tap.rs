//! How a view reads a table that has no log: it is given each chunk, and publishers wait for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tabletide_model::Offset;
use tokio::sync::Notify;

use crate::chunk::Chunk;

/// A table's publishers wait while its views have this much to read.
const BACKLOG_BYTES: u64 = 32 << 20;

/// What is in all the taps of one table.
#[derive(Default)]
pub(crate) struct Backlog {
    bytes: AtomicU64,
    drained: Notify,
}

impl Backlog {
    pub(crate) async fn room(&self) {
        while self.bytes.load(Ordering::SeqCst) >= BACKLOG_BYTES {
            let drained = self.drained.notified();
            if self.bytes.load(Ordering::SeqCst) >= BACKLOG_BYTES {
                drained.await;
            }
        }
    }
}

pub(crate) struct Tap {
    chunks: Mutex<VecDeque<Arc<Chunk>>>,
    backlog: Arc<Backlog>,
}

impl Tap {
    pub(super) fn new(backlog: Arc<Backlog>) -> Self {
        Self { chunks: Mutex::default(), backlog }
    }

    pub(crate) fn push(&self, chunk: Arc<Chunk>) {
        self.backlog.bytes.fetch_add(chunk.bytes, Ordering::SeqCst);
        self.chunks.lock().push_back(chunk);
    }

    /// The oldest chunks before offset `end`, up to about `most` bytes.
    pub(super) fn take(&self, end: Offset, most: u64) -> Vec<Arc<Chunk>> {
        let (mut chunks, mut taken, mut bytes) = (self.chunks.lock(), Vec::new(), 0);
        while let Some(chunk) =
            chunks.pop_front_if(|chunk| bytes < most && chunk.offsets.end <= end)
        {
            bytes += chunk.bytes;
            taken.push(chunk);
        }
        if self.backlog.bytes.fetch_sub(bytes, Ordering::SeqCst) >= BACKLOG_BYTES {
            self.backlog.drained.notify_waiters();
        }
        taken
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.take(Offset::MAX, u64::MAX);
    }
}
