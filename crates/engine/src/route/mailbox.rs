//! The messages that wait for one subscriber's connection.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tabletide_model::{Bundle, Result, error};

/// A subscriber that is further behind is cut off. Balanced messages have a bound of their own.
const MAILBOX_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Mailbox(Mutex<State>);

#[derive(Default)]
struct State {
    bundles: VecDeque<Bundle>,
    bytes: u64,
    overflowed: bool,
}

/// The memory that keeping a bundle takes.
pub(super) fn cost(bundle: &Bundle) -> u64 {
    (size_of::<Bundle>() + 128 + bundle.batch.bytes()) as u64
}

fn counted(bundle: &Bundle) -> u64 {
    if bundle.label.lease.is_some() { 0 } else { cost(bundle) }
}

impl Mailbox {
    /// Returns whether it had room. If not, it takes nothing ever again.
    pub(super) fn put(&self, bundle: Bundle) -> bool {
        let mut state = self.0.lock();
        if state.overflowed || state.bytes > MAILBOX_BYTES {
            *state = State { overflowed: true, ..State::default() };
            return false;
        }
        state.bytes += counted(&bundle);
        state.bundles.push_back(bundle);
        true
    }

    pub(crate) fn take(&self) -> Result<Option<Bundle>> {
        let (mut state, most) = (self.0.lock(), MAILBOX_BYTES >> 20);
        if state.overflowed {
            return Err(error!(
                Limit,
                "the subscriber fell {most} MiB behind its messages, and was cut off; read them \
                 faster, or publish to a table, which a subscriber can catch up on"
            ));
        }
        Ok(state.bundles.pop_front().inspect(|bundle| state.bytes -= counted(bundle)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().bundles.is_empty()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }
}
