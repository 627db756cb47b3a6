//! The thread that sends subscribers' heartbeats, so that a busy handler is never taken for dead.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tabletide_model::{Result, error};

use crate::subscribe::Uplink;

const TICK: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Kept {
    uplinks: Vec<Weak<Uplink>>,
    /// The process in which the thread runs. A fork's child has the memory but not the thread.
    running: Option<u32>,
}

static KEPT: Mutex<Kept> = Mutex::new(Kept { uplinks: Vec::new(), running: None });

/// Looks after an uplink until it is dropped. The thread runs only while there is one.
pub(crate) fn keep(uplink: &Arc<Uplink>) -> Result<()> {
    let mut kept = KEPT.lock();
    let process = Some(std::process::id());
    if kept.running != process {
        spawn("keeper", run)?;
        *kept = Kept { uplinks: Vec::new(), running: process };
    }
    kept.uplinks.push(Arc::downgrade(uplink));
    Ok(())
}

fn run() {
    loop {
        std::thread::sleep(TICK);
        let mut kept = KEPT.lock();
        kept.uplinks.retain(|uplink| uplink.strong_count() > 0);
        if kept.uplinks.is_empty() {
            kept.running = None;
            return;
        }
        let uplinks: Vec<_> = kept.uplinks.iter().filter_map(Weak::upgrade).collect();
        drop(kept);
        uplinks.iter().for_each(|uplink| uplink.tick());
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>> {
    let spawned = std::thread::Builder::new().name(format!("tabletide-{name}")).spawn(work);
    spawned.map_err(|e| error!(Io, "cannot start a thread: {e}"))
}
