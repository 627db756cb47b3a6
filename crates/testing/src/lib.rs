//! What Tabletide's tests share. Its own failures are panics.

mod clock;
mod disk;
mod history;
mod process;
mod proxy;

use std::time::{Duration, Instant};

pub use clock::SteppedClock;
pub use disk::{Fault, Keep, SimulatedDisk};
pub use history::{Broken, Findings, History, Sent, Watcher, checked_table, row_text};
pub use process::ServerProcess;
pub use proxy::Proxy;

/// Far longer than anything should take, so that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until a condition holds.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
