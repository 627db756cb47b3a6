//! Ctrl-C and SIGTERM, for commands that have something to finish first.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The longest that a command waits before it looks for an interrupt.
pub(crate) const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// A first signal asks the command to finish. A second ends it at once.
    pub(crate) fn watch() -> Result<Self> {
        Self::watch_for(&[SIGINT, SIGTERM])
    }

    /// A process has one watch, so the commands of a shell share the shell's.
    pub(crate) fn watch_for(signals: &[c_int]) -> Result<Self> {
        static WATCH: OnceLock<Interrupt> = OnceLock::new();
        if let Some(watch) = WATCH.get() {
            return Ok(watch.clone());
        }
        let seen = Arc::new(AtomicBool::new(false));
        for &signal in signals {
            flag::register_conditional_default(signal, seen.clone())?;
            flag::register(signal, seen.clone())?;
        }
        Ok(WATCH.get_or_init(|| Self(seen)).clone())
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The next signal is a first one again.
    pub(crate) fn clear(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}
