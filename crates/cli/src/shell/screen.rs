//! Shows what arrives, between commands and without breaking the line that is being typed.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};
use rustyline::ExternalPrinter;
use tabletide_files::escape_controls;

use crate::say;

#[derive(Default)]
pub(super) struct Screen {
    is_held: Mutex<bool>,
    released: Condvar,
    has_new_entry: AtomicBool,
    /// On a terminal, it writes above the prompt.
    printer: Mutex<Option<Box<dyn ExternalPrinter + Send>>>,
}

impl Screen {
    pub(super) fn print_with(&self, printer: impl ExternalPrinter + Send + 'static) {
        *self.printer.lock() = Some(Box::new(printer));
    }

    /// What arrives waits, so that it neither splits a command's output nor comes before it.
    pub(super) fn hold(&self) {
        *self.is_held.lock() = true;
    }

    pub(super) fn release(&self) {
        *self.is_held.lock() = false;
        self.released.notify_all();
    }

    pub(super) fn note_entry(&self) {
        self.has_new_entry.store(true, Relaxed);
    }

    /// Waits until it is not held. Returns whether a command has been entered since it last did.
    pub(super) fn wait_for_turn(&self) -> bool {
        self.released.wait_while(&mut self.is_held.lock(), |is_held| *is_held);
        self.has_new_entry.swap(false, Relaxed)
    }

    /// Shows whole lines that are safe for a terminal.
    pub(super) fn show(&self, text: &str) -> Result<()> {
        self.print(text, || io::stdout().write_all(text.as_bytes()))
    }

    /// Shows a line that is not data.
    pub(super) fn say(&self, line: &str) {
        let _ = self.print(&format!("{}\n", escape_controls(line)), || {
            say!("{line}");
            Ok(())
        });
    }

    fn print(&self, text: &str, plainly: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let (mut printer, mut is_held) = (self.printer.lock(), self.is_held.lock());
        self.released.wait_while(&mut is_held, |is_held| *is_held);
        let Some(printer) = printer.as_mut() else { return Ok(plainly()?) };
        // The printer may wait for the next prompt, which must be able to come.
        drop(is_held);
        Ok(printer.print(text.into())?)
    }
}
