//! A wall clock that moves only when it is told to.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use tabletide_client::Nanos;
use tabletide_engine::Clock;

/// Stands at a moment in 2020 until it is stepped.
#[derive(Default)]
pub struct SteppedClock {
    seconds: AtomicI64,
    readings: AtomicU64,
}

impl SteppedClock {
    /// Jumps forwards or backwards.
    pub fn step(&self, seconds: i64) {
        self.seconds.fetch_add(seconds, Ordering::SeqCst);
    }

    /// How often it has been read.
    pub fn readings(&self) -> u64 {
        self.readings.load(Ordering::SeqCst)
    }
}

impl Clock for SteppedClock {
    fn now(&self) -> Nanos {
        self.readings.fetch_add(1, Ordering::SeqCst);
        (1_600_000_000 + self.seconds.load(Ordering::SeqCst)) * 1_000_000_000
    }
}
