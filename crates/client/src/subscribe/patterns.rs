//! The patterns of a live subscription, which any thread may change.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use tabletide_model::{Code, Identity, Place, Repattern, Result, Subject, error};
use tabletide_wire::{Answer, Call};

use super::Control;
use crate::interrupt;
use crate::link::{Backoff, unexpected};

/// What a subscription by pattern must ask for when it connects again.
#[derive(Default)]
pub(super) struct Wanted {
    /// Each pattern, and whether it is in the pool.
    pub(super) patterns: HashMap<Subject, bool>,
    /// Where it began in each table, in case its link is lost before it is told of the table.
    pub(super) starts: HashMap<Identity, Place>,
}

impl Wanted {
    pub(super) fn has(&self, pattern: &Subject) -> bool {
        self.patterns.contains_key(pattern)
    }

    pub(super) fn begin(&mut self, places: Vec<Place>) {
        self.starts.extend(places.into_iter().map(|place| (place.position.identity, place)));
    }
}

/// Changes and lists the patterns of a subscription.
#[derive(Clone)]
pub struct Patterns(pub(super) Arc<Control>);

pub(super) fn parse(patterns: &[impl AsRef<str>]) -> Result<Vec<Subject>> {
    patterns.iter().map(|pattern| Subject::pattern(pattern.as_ref())).collect()
}

impl Patterns {
    /// Adds all the patterns or none. What is sent or published after this returns is delivered.
    /// A pattern that it has already only gets the new `load_balancing`.
    pub fn add(&self, patterns: &[impl AsRef<str>], load_balancing: bool) -> Result<()> {
        let add = parse(patterns)?.into_iter().map(|pattern| (pattern, load_balancing));
        self.change(add.collect(), Vec::new())
    }

    /// Removes exactly these patterns, if it has them. What is on its way still arrives.
    pub fn remove(&self, patterns: &[impl AsRef<str>]) -> Result<()> {
        self.change(Vec::new(), parse(patterns)?)
    }

    /// Its patterns in order of name, each with whether it is in the pool.
    pub fn list(&self) -> Vec<(Subject, bool)> {
        let one = || vec![(self.0.request.subject.clone(), true)];
        let mut all =
            self.wanted().map_or_else(|_| one(), |w| Vec::from_iter(w.lock().patterns.clone()));
        all.sort_by_cached_key(|(pattern, _)| pattern.as_str().to_ascii_lowercase());
        all
    }

    fn wanted(&self) -> Result<&Mutex<Wanted>> {
        self.0.wanted.as_ref().ok_or_else(|| {
            let table = &self.0.request.subject;
            error!(Invalid, "this subscription is to the table {table}; to change subjects, subscribe to a list of them")
        })
    }

    fn change(&self, add: Vec<(Subject, bool)>, remove: Vec<Subject>) -> Result<()> {
        let Control { client, request, .. } = &*self.0;
        let (wanted, began, mut backoff) = (self.wanted()?, Instant::now(), Backoff::default());
        let change = Repattern { subscriber: request.subscriber, add, remove };
        loop {
            // Its reader waits for this before it connects again, and so asks for the right ones.
            let changing = self.0.changing.lock();
            let node = self.0.node.lock().clone();
            match client.call_at(node.as_ref(), Call::Repattern(change.clone())) {
                Ok(Answer::Places(places, _)) => {
                    let mut wanted = wanted.lock();
                    wanted.begin(places);
                    wanted.patterns.extend(change.add);
                    change.remove.iter().for_each(|pattern| _ = wanted.patterns.remove(pattern));
                    return Ok(());
                }
                Ok(_) => return Err(unexpected()),
                Err(error)
                    if error.code() == Code::NoSuchSubscription
                        && !self.0.is_stopped()
                        && began.elapsed() < client.options().connect_timeout => {}
                Err(error) => return Err(error),
            }
            drop(changing);
            interrupt::sleep(backoff.next())?;
        }
    }
}
