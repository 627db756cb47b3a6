//! The wall clock, which tests can step.

use std::time::{SystemTime, UNIX_EPOCH};

use tabletide_model::Nanos;

/// Tells the time for commits and retention. The order of rows never depends on it.
pub trait Clock: Send + Sync {
    /// The time now.
    fn now(&self) -> Nanos;
}

/// The machine's clock.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Nanos {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as Nanos)
    }
}
