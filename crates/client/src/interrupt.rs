//! How a program ends the client's waits early, as it must for Ctrl-C.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tabletide_model::{Result, ensure};

/// The longest that a wait goes without a [`check`].
pub(crate) const SLICE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Watch {
    should_stop: &'static dyn Fn() -> bool,
    next: Instant,
    stopped: bool,
}

thread_local!(static WATCH: Cell<Option<Watch>> = const { Cell::new(None) });

/// Puts back the watch of an enclosing call, even on a panic.
struct Restore(Option<Watch>);

impl Drop for Restore {
    fn drop(&mut self) {
        WATCH.set(self.0);
    }
}

/// Runs `work`. While it waits in the client, `should_stop` is asked some twenty times a second, on
/// this thread and with no lock of the client held. Once that says yes, every wait in `work` fails
/// with [`Code::Interrupted`](crate::Code::Interrupted).
///
/// Writers, subscriptions, receivers and replays can be used again afterwards, and lose nothing.
/// The error of an interrupted publish says whether its rows may have been written.
pub fn interruptible<T>(should_stop: &dyn Fn() -> bool, work: impl FnOnce() -> T) -> T {
    // SAFETY: only this thread sees the reference, and `Restore` removes it before this returns.
    let should_stop: &'static dyn Fn() -> bool = unsafe { std::mem::transmute(should_stop) };
    let watch = Watch { should_stop, next: Instant::now() + SLICE / 2, stopped: false };
    let _restore = Restore(WATCH.replace(Some(watch)));
    work()
}

/// Fails if this thread's wait should end.
pub fn check() -> Result<()> {
    let Some(mut watch) = WATCH.get() else { return Ok(()) };
    if !watch.stopped && Instant::now() >= watch.next {
        watch.stopped = (watch.should_stop)();
        watch.next = Instant::now() + SLICE / 2;
        WATCH.set(Some(watch));
    }
    ensure!(!watch.stopped, Interrupted, "the call was interrupted");
    Ok(())
}

pub(crate) fn sleep(pause: Duration) -> Result<()> {
    let began = Instant::now();
    while let Some(left) = pause.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
        std::thread::sleep(left.min(SLICE));
        check()?;
    }
    Ok(())
}
