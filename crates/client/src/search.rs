//! Looks for the node of a cluster that can do what is asked.
//!
//! The server that a client was given stays its *home*: tables that are not replicated, and
//! messages, are only there. Any other node takes it as a guest, for replicated tables alone.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tabletide_model::{Code, Endpoint, Error, Outcome, Result};

use crate::link::{Backoff, Link, is_lost};
use crate::{Client, interrupt};

/// How long a call looks for a leader, if a publish may take that long.
const ELECTIONS: Duration = Duration::from_secs(10);
/// An election is soon over, so the pauses stay short.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// What the client's servers have said of their cluster.
#[derive(Default)]
pub(crate) struct Nodes(Mutex<Known>);

#[derive(Default)]
struct Known {
    home: Option<Endpoint>,
    all: Vec<Endpoint>,
}

impl Nodes {
    /// The first of `all` is the node that said so.
    pub(crate) fn learn(&self, mut all: Vec<Endpoint>, from_home: bool) {
        let mut known = self.0.lock();
        if from_home {
            known.home = all.first().cloned();
        }
        all.sort();
        known.all = all;
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !self.0.lock().all.is_empty()
    }
}

/// Where the next attempt goes, and how soon.
#[derive(Default)]
pub(crate) struct Search {
    /// `None` is the client's home.
    pub(crate) node: Option<Endpoint>,
    backoff: Backoff,
    /// The nodes take turns, whatever leaders they name in between.
    turn: usize,
    /// What a node last said, which tells more than another's silence.
    refusal: Option<Error>,
}

impl Search {
    /// One that has got as far as this link.
    pub(crate) fn at(link: &Link) -> Self {
        Self { node: link.node.clone(), ..Self::default() }
    }

    pub(crate) fn dial(&self, client: &Client) -> Result<Link> {
        client.dial_node(self.node.as_ref())
    }

    /// Moves on after a failure, and says how long to pause.
    pub(crate) fn after(&mut self, client: &Client, error: &Error) -> Duration {
        let (known, pause) = (client.0.nodes.0.lock(), self.backoff.next());
        if error.code() == Code::NotLeader {
            self.refusal = Some(error.clone());
        }
        if !client.options().failover || (known.all.is_empty() && error.leader().is_none()) {
            return pause;
        }
        let is_away = |node: &&Endpoint| Some(*node) != known.home.as_ref();
        let turns = [None].into_iter().chain(known.all.iter().filter(is_away).map(Some));
        let turns: Vec<_> = turns.collect();
        self.node = match error.leader() {
            Some(leader) => Some(leader).filter(is_away).cloned(),
            None => {
                let is_same = turns[(self.turn + 1) % turns.len()] == self.node.as_ref();
                self.turn += 1 + usize::from(is_same);
                turns[self.turn % turns.len()].cloned()
            }
        };
        // After a long search there is no hurry.
        if self.turn < 200 { pause.min(LONGEST_PAUSE) } else { pause }
    }

    /// Why it has failed, given the last error.
    pub(crate) fn explain(&self, last: Error) -> Error {
        match (&self.refusal, last.outcome()) {
            (Some(refusal), Some(outcome)) if is_lost(&last) => {
                refusal.clone().with_outcome(outcome)
            }
            (Some(refusal), None) if is_lost(&last) => refusal.clone(),
            _ => last,
        }
    }
}

/// What came of one attempt.
pub(crate) enum Tried<T> {
    /// A server took the request, so it must not be made again.
    Taken(Result<T>),
    /// It can be made again, here or at another node.
    Untaken(Error),
}

impl<T> From<Result<T>> for Tried<T> {
    fn from(answer: Result<T>) -> Self {
        match answer {
            Err(error) if error.code() == Code::NotLeader && error.outcome().is_none() => {
                Self::Untaken(error)
            }
            Err(error) if is_lost(&error) && error.outcome() == Some(Outcome::NotWritten) => {
                Self::Untaken(error)
            }
            other => Self::Taken(other),
        }
    }
}

impl Client {
    /// Makes attempts until one is taken. A server that is away is given `patience`.
    pub(crate) fn search<T>(
        &self,
        patience: Duration,
        mut attempt: impl FnMut(&Search) -> Tried<T>,
    ) -> Result<T> {
        let (began, mut search, options) = (Instant::now(), Search::default(), self.options());
        loop {
            let error = match attempt(&search) {
                Tried::Taken(result) => return result,
                Tried::Untaken(error) => error,
            };
            let pause = search.after(self, &error);
            let patience = match search.refusal {
                _ if !is_lost(&error) || (error.leader().is_some() && !options.failover) => {
                    return Err(error);
                }
                Some(_) => ELECTIONS.min(options.publish_timeout),
                None if search.turn == 0 => patience,
                None => options.connect_timeout,
            };
            // Every node is tried, even if one that has hung has used up the time.
            if began.elapsed() >= patience
                && (search.refusal.is_some() || !(1..4).contains(&search.turn))
            {
                return Err(search.explain(error));
            }
            interrupt::sleep(pause)?;
        }
    }

    /// Whether its home answers at once. A node begins by saying where the others are.
    pub(crate) fn is_home_up(&self) -> bool {
        self.dial_node(None).is_ok_and(|mut link| link.has_spoken_within(5 * LONGEST_PAUSE))
    }

    /// Gives a new link its purpose, at whichever node takes it. That must be safe to do twice.
    pub(crate) fn open<T>(&self, mut open: impl FnMut(Link) -> Result<T>) -> Result<T> {
        self.search(self.options().connect_timeout, |search| {
            match search.dial(self).map(&mut open) {
                Err(error) => Tried::Untaken(error),
                Ok(Err(error)) if self.0.nodes.is_cluster() => Tried::Untaken(error),
                Ok(opened) => Tried::Taken(opened),
            }
        })
    }
}
