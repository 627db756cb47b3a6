//! Clients that each repeat a step at their own pace, and count what comes of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tabletide_client::Result;
use tabletide_testing::wait_until;

use super::say;

const SLOW: Duration = Duration::from_secs(5);

/// Dropping it stops them all, so that a test that fails can join their threads.
pub(super) struct Crew<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    members: Vec<Member<'scope>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Job {
    Publish,
    Read,
}

struct Member<'scope> {
    name: String,
    job: Job,
    state: Arc<State>,
    thread: ScopedJoinHandle<'scope, ()>,
}

#[derive(Default)]
struct State {
    rows: AtomicU64,
    /// By code: how many, and the latest.
    errors: Mutex<BTreeMap<&'static str, (u64, String)>>,
    stopped: AtomicBool,
}

impl State {
    fn note(&self, outcome: Result<usize>) {
        match outcome {
            Ok(rows) => _ = self.rows.fetch_add(rows as u64, SeqCst),
            Err(error) => {
                let mut errors = self.errors.lock();
                let tally = errors.entry(error.code().name()).or_default();
                *tally = (tally.0 + 1, error.to_string());
            }
        }
    }
}

impl<'scope, 'env> Crew<'scope, 'env> {
    pub(super) fn new(scope: &'scope Scope<'scope, 'env>) -> Self {
        Self { scope, members: Vec::new() }
    }

    /// A step returns how many rows it dealt with. It panics at what no fault can excuse.
    pub(super) fn add(
        &mut self,
        name: String,
        job: Job,
        pause_ms: u64,
        mut step: impl FnMut() -> Result<usize> + Send + 'scope,
    ) {
        let state = Arc::<State>::default();
        let own = state.clone();
        let work = move || {
            while !own.stopped.load(SeqCst) {
                own.note(step());
                thread::sleep(Duration::from_millis(pause_ms));
            }
        };
        let thread = thread::Builder::new().name(name.clone()).spawn_scoped(self.scope, work);
        self.members.push(Member { name, job, state, thread: thread.unwrap() });
    }

    /// Waits until each has dealt with more rows.
    pub(super) fn await_progress(&self) {
        let before = Vec::from_iter(self.members.iter().map(|one| one.state.rows.load(SeqCst)));
        for (Member { name, state, thread, .. }, before) in self.members.iter().zip(before) {
            let began = Instant::now();
            wait_until(name, || {
                assert!(!thread.is_finished(), "{name} has failed");
                state.rows.load(SeqCst) > before
            });
            if began.elapsed() > SLOW {
                println!("waited {:.0?} for {name}", began.elapsed());
            }
        }
    }

    pub(super) fn stop_publishers(&self) {
        let publishers = || self.members.iter().filter(|member| member.job == Job::Publish);
        publishers().for_each(|member| member.state.stopped.store(true, SeqCst));
        publishers().for_each(|member| wait_until(&member.name, || member.thread.is_finished()));
    }

    pub(super) fn report(&self) {
        for Member { name, state, .. } in &self.members {
            say(format_args!("{name}: {} rows", state.rows.load(SeqCst)));
            for (count, latest) in state.errors.lock().values() {
                say(format_args!("    {count} errors such as: {latest}"));
            }
        }
    }
}

impl Drop for Crew<'_, '_> {
    fn drop(&mut self) {
        self.members.iter().for_each(|member| member.state.stopped.store(true, SeqCst));
        thread::panicking().then(|| self.report());
    }
}
