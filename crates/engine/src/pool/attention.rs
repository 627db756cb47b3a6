//! What the groups that share one connection know of it together. A member of a group on a
//! pattern takes the deliveries of all its tables in one line, so no table can judge it alone.

use std::collections::BTreeSet;
use std::time::Instant;

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Attention(Mutex<State>);

#[derive(Default)]
struct State {
    heard: Option<Instant>,
    sent: u64,
    /// The place in the line of each table's oldest delivery that is not settled.
    oldest: BTreeSet<u64>,
    bytes: u64,
}

impl Attention {
    /// Notes that the member has taken or settled something.
    pub(super) fn hear(&self, now: Instant) {
        self.0.lock().heard = Some(now);
    }

    pub(super) fn last_heard(&self) -> Option<Instant> {
        self.0.lock().heard
    }

    /// The place in the line of a delivery that is being sent.
    pub(super) fn next_place(&self) -> u64 {
        let mut state = self.0.lock();
        state.sent += 1;
        state.sent
    }

    pub(super) fn move_oldest(&self, from: Option<u64>, to: Option<u64>) {
        let oldest = &mut self.0.lock().oldest;
        from.inspect(|from| _ = oldest.remove(from));
        oldest.extend(to);
    }

    /// Whether the member was probably working on this delivery.
    pub(super) fn is_first(&self, place: u64) -> bool {
        self.0.lock().oldest.first() == Some(&place)
    }

    /// What it holds of all its tables.
    pub(super) fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }

    pub(super) fn move_bytes(&self, from: u64, to: u64) {
        let bytes = &mut self.0.lock().bytes;
        *bytes = *bytes + to - from;
    }
}
