//! A disk in memory that forgets what was not synced, and fails, fills, stalls and rots on demand.

mod contents;
mod operations;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::io::Errno;

pub use contents::Keep;
use contents::{Contents, Inode};

/// What goes wrong at one of a disk's operations.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Nothing more reaches the disk, as if the process had died.
    Crash,
    /// That operation fails.
    Once(Errno),
    /// Every operation fails until the disk is healed.
    Lasting(Errno),
}

/// Clones share one disk, which outlives the servers that use it.
#[derive(Clone)]
pub struct SimulatedDisk {
    state: Arc<Mutex<State>>,
    resumed: Arc<Condvar>,
}

#[derive(Clone)]
struct State {
    contents: Contents,
    random: Rng,
    capacity: usize,
    /// A fault, and how many operations pass before it.
    planned: Option<(Fault, u64)>,
    lasting: Option<Fault>,
    ignores_syncs: bool,
    stalled: bool,
    waiting_syncs: usize,
}

impl State {
    /// Counts an operation, and fails it if that is due.
    fn operate(&mut self) -> io::Result<()> {
        let due = self.planned.take_if(|(_, before)| *before == 0).map(|(fault, _)| fault);
        self.planned.iter_mut().for_each(|(_, before)| *before -= 1);
        let fault = self.lasting.or(due);
        self.lasting = fault.filter(|fault| !matches!(fault, Fault::Once(_)));
        match fault {
            None => Ok(()),
            Some(Fault::Crash) => Err(Errno::IO.into()),
            Some(Fault::Once(errno) | Fault::Lasting(errno)) => Err(errno.into()),
        }
    }

    fn has_crashed(&self) -> bool {
        matches!(self.lasting, Some(Fault::Crash))
    }

    fn inode(&mut self, name: &str) -> &mut Inode {
        &mut self.contents.inodes[self.contents.names[name]]
    }
}

impl SimulatedDisk {
    /// An empty disk whose random choices follow from `seed`.
    pub fn new(seed: u64) -> Self {
        Self::holding(State {
            contents: Contents::default(),
            random: Rng::with_seed(seed),
            capacity: usize::MAX,
            planned: None,
            lasting: None,
            ignores_syncs: false,
            stalled: false,
            waiting_syncs: 0,
        })
    }

    fn holding(state: State) -> Self {
        Self { state: Arc::new(Mutex::new(state)), resumed: Arc::default() }
    }

    /// Another disk that is as this one is now.
    pub fn fork(&self) -> Self {
        Self::holding(self.state.lock().clone())
    }

    /// The next number from its seed.
    pub fn random(&self) -> u64 {
        self.state.lock().random.u64(..)
    }

    fn begin(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        state.operate().map(|()| state)
    }

    /// Begins an operation that changes nothing. A fault that lasts may as well wait for the next
    /// that does, so only [`Fault::Once`] counts it.
    fn begin_reading(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        if state.lasting.is_some() || matches!(state.planned, Some((Fault::Once(_), _))) {
            state.operate()?;
        }
        Ok(state)
    }

    fn await_sync(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.waiting_syncs += 1;
        // A test that fails while syncs are stalled must still be able to stop its server.
        self.resumed.wait_while_for(&mut state, |state| state.stalled, crate::PATIENCE);
        state.stalled = false;
        state.waiting_syncs -= 1;
        state
    }

    /// Plans a fault for when so many more operations have passed.
    pub fn fail_after(&self, operations: u64, fault: Fault) {
        self.state.lock().planned = Some((fault, operations));
    }

    /// Calls off a planned fault, and says whether there was still one to come.
    pub fn call_off(&self) -> bool {
        self.state.lock().planned.take().is_some()
    }

    /// Whether a [`Fault::Crash`] has come.
    pub fn has_crashed(&self) -> bool {
        self.state.lock().has_crashed()
    }

    /// Ends a crash or a lasting fault. The cache stays as it is.
    pub fn heal(&self) {
        self.state.lock().lasting = None;
    }

    /// Loses the cache, and comes back healed. Its server must have been dropped.
    pub fn cut_power(&self, keep: Keep) {
        let state = &mut *self.state.lock();
        state.contents.cut_power(keep, &mut state.random);
        state.lasting = None;
    }

    /// From now on, syncs succeed and do nothing.
    pub fn ignore_syncs(&self) {
        self.state.lock().ignores_syncs = true;
    }

    /// Makes syncs wait, or lets them go on.
    pub fn stall_syncs(&self, stalled: bool) {
        self.state.lock().stalled = stalled;
        self.resumed.notify_all();
    }

    /// Whether a stalled sync is waiting.
    pub fn is_awaited(&self) -> bool {
        self.state.lock().waiting_syncs > 0
    }

    /// Sets how many bytes its files may hold.
    pub fn set_capacity(&self, bytes: usize) {
        self.state.lock().capacity = bytes;
    }

    /// How many bytes its files hold.
    pub fn used(&self) -> usize {
        self.state.lock().contents.used()
    }

    /// The names of its files, in order.
    pub fn names(&self) -> Vec<String> {
        self.state.lock().contents.names.keys().cloned().collect()
    }

    /// A file's bytes.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        self.state.lock().inode(name).cached.clone()
    }

    /// Changes a file's stored bytes behind the server's back: flips, zeroes, moves or cuts them.
    pub fn damage(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.state.lock();
        let inode = state.inode(name);
        change(&mut inode.cached);
        inode.stored = inode.cached.clone();
    }

    /// Makes reads that touch these bytes of a file fail, in place of any earlier such range.
    pub fn make_unreadable(&self, name: &str, bytes: Range<usize>) {
        self.state.lock().inode(name).unreadable = bytes;
    }
}
