//! Ctrl-C and SIGTERM, for commands that have something to finish first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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
        let seen = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, seen.clone())?;
            flag::register(signal, seen.clone())?;
        }
        Ok(Self(seen))
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
