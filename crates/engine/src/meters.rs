//! Counts what passes through the engine. Rows are counted a publish at a time, under a lock that
//! is held anyway.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use tabletide_model::{Result, Subject};

use crate::Session;

/// The subjects of one project whose messages are told apart.
const SUBJECTS: usize = 1000;
/// The bounds of [`Syncs::buckets`], in seconds.
const SYNC_SECONDS: [f64; 12] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, f64::INFINITY];

/// What a table has taken in since the engine started. A keyed view counts the rows that changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    /// Rows.
    pub rows: u64,
    /// Their size. A keyed view's is not counted.
    pub bytes: u64,
}

/// How long the log has taken to write and sync its commit groups.
#[derive(Clone, Copy, Debug, Default)]
pub struct Syncs {
    /// For all of them.
    pub seconds: f64,
    counts: [u64; SYNC_SECONDS.len()],
}

impl Syncs {
    /// How many there have been.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Bounds in seconds, each with how many took longer than the bound before and at most this.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        SYNC_SECONDS.into_iter().zip(self.counts).collect()
    }
}

#[derive(Default)]
pub(crate) struct SyncMeter(Mutex<Syncs>);

impl SyncMeter {
    pub(crate) fn time<T>(&self, commit: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let committed = commit();
        let (seconds, mut syncs) = (began.elapsed().as_secs_f64(), self.0.lock());
        syncs.seconds += seconds;
        syncs.counts[SYNC_SECONDS.partition_point(|&bound| bound < seconds)] += 1;
        committed
    }
}

impl Session {
    /// What a table has taken in. There is nothing to say of a view that is computed as it is read.
    pub fn flow(&self, subject: &Subject) -> Option<Flow> {
        let table = self.find_to_see(subject).ok().filter(|table| table.source().is_none())?;
        Some(table.retained.lock().flow)
    }

    /// How many messages have been sent to each of the project's first thousand subjects. The
    /// counts start again once the project has had no client.
    pub fn messages(&self) -> Vec<(Subject, u64)> {
        let mut counts = self.router.counts(SUBJECTS);
        counts.retain(|(subject, _)| self.may_hear(subject));
        counts
    }

    /// How long the commits of all projects have taken, which only an admin may know.
    pub fn syncs(&self) -> Option<Syncs> {
        self.check_admin().ok().map(|()| *self.shared.syncs.0.lock())
    }

    /// Its user's sessions in this project, and in each other where the user can see a table, in
    /// order. They are not listed as connections.
    pub fn projects(&self) -> Result<Vec<Self>> {
        let tables = self.shared.catalog.all();
        let mut by_project = BTreeMap::from([(self.project(), Vec::new())]);
        tables.iter().for_each(|table| by_project.entry(&table.project).or_default().push(table));
        let mut sessions = Vec::new();
        for (project, tables) in by_project {
            let there = Self::new(self.shared.clone(), self.user.clone(), project, &self.peer, "")?;
            if project == self.project() || tables.iter().any(|table| there.may_see(table)) {
                sessions.push(there.unlisted());
            }
        }
        Ok(sessions)
    }
}
