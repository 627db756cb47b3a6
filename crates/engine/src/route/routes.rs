//! Who gets the messages to each subject. The answer is kept until a pattern that meets it changes.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;
use tabletide_model::{Subject, Tree};

use super::receiver::Role;

/// Beyond so many subjects, all are forgotten.
const ROUTES: usize = 1 << 19;

pub(super) struct Route {
    pub(super) subject: Subject,
    pub(super) is_table: bool,
    /// In five runs: links with no subscriber outside the pool; links with one; this server's
    /// clients outside the pool; those in it; and its members behind links.
    pub(super) receivers: Vec<u32>,
    /// Where each run but the first starts.
    starts: [u32; 4],
    /// Whether each of the links has been asked for its members, and waited for.
    pub(super) is_watched: bool,
    /// A hash of its pool's members.
    pub(super) pool: u64,
    pub(super) messages: u64,
    is_known: Cell<bool>,
}

#[derive(Default)]
pub(super) struct Routes {
    /// The receivers that have each pattern, and whether it puts them in pools.
    patterns: Tree<(Subject, Vec<(u32, bool)>)>,
    subjects: Tree<u32>,
    routes: Vec<Route>,
    /// Changes when routes are numbered afresh.
    pub(super) epoch: u64,
}

impl Routes {
    /// Gives a receiver a pattern, or with `None` takes it away.
    pub(super) fn set(&mut self, pattern: &Subject, receiver: u32, pooled: Option<bool>) {
        self.patterns.change(pattern, |entry| {
            let mut all = entry.take().map_or(Vec::new(), |(_, all)| all);
            all.retain(|&(other, _)| other != receiver);
            all.extend(pooled.map(|pooled| (receiver, pooled)));
            *entry = (!all.is_empty()).then(|| (pattern.clone(), all));
        });
        self.forget(pattern);
    }

    pub(super) fn forget(&self, pattern: &Subject) {
        self.subjects.meeting(pattern, |&nth| self.routes[nth as usize].is_known.set(false));
    }

    /// Each receiver with a pattern that meets `subject`, once, and whether all such are pooled.
    pub(super) fn meeting(&self, subject: &Subject) -> Vec<(u32, bool)> {
        let mut found = Vec::new();
        self.patterns.meeting(subject, |(_, all)| found.extend_from_slice(all));
        found.sort_unstable();
        found.dedup_by_key(|&mut (receiver, _)| receiver);
        found
    }

    /// Visits each pattern that meets `subject`, with each receiver that has it and its flag.
    pub(super) fn entries(&self, subject: &Subject, mut visit: impl FnMut(&Subject, u32, bool)) {
        self.patterns.meeting(subject, |(pattern, all)| {
            all.iter().for_each(|&(place, pooled)| visit(pattern, place, pooled));
        });
    }

    /// How many messages each of the first so many subjects has had.
    pub(super) fn counts(&self, most: usize) -> Vec<(Subject, u64)> {
        let used = self.routes.iter().filter(|route| route.messages > 0 && !route.is_table);
        used.take(most).map(|route| (route.subject.clone(), route.messages)).collect()
    }

    /// To be called before any routes are numbered that will be used together.
    pub(super) fn make_room(&mut self) {
        if self.routes.len() >= ROUTES {
            (self.subjects, self.routes, self.epoch) =
                (Tree::default(), Vec::new(), self.epoch + 1);
        }
    }

    pub(super) fn number(&mut self, subject: Subject) -> u32 {
        let next = self.routes.len();
        let number = self.subjects.change(&subject, |number| *number.get_or_insert(next as u32));
        if number as usize == next {
            let (receivers, is_known) = (Vec::new(), Cell::new(false));
            self.routes.push(Route {
                subject,
                is_table: false,
                receivers,
                starts: [0; 4],
                is_watched: false,
                pool: 0,
                messages: 0,
                is_known,
            });
        }
        number
    }

    /// `role` gives none for a receiver that takes no messages to the subject.
    #[inline]
    pub(super) fn get(
        &mut self,
        number: u32,
        is_table: impl FnOnce(&Subject) -> bool,
        role: impl Fn(u32, &Subject) -> Option<Role>,
    ) -> &mut Route {
        let route = &self.routes[number as usize];
        if !route.is_known.get() {
            let is_table = is_table(&route.subject);
            let found = if is_table { Vec::new() } else { self.meeting(&route.subject) };
            let route = &mut self.routes[number as usize];
            route.arrange(&found, role);
            // A table's name is looked up each time, so that a drop need not be heard of.
            (route.is_table, route.is_known) = (is_table, Cell::new(!is_table));
        }
        &mut self.routes[number as usize]
    }
}

impl Route {
    fn arrange(&mut self, found: &[(u32, bool)], role: impl Fn(u32, &Subject) -> Option<Role>) {
        let role = |place| role(place, &self.subject);
        let wants_copies = |link| {
            found.iter().any(|&(place, pooled)| !pooled && role(place) == Some(Role::Member(link)))
        };
        let rank = |&(place, pooled): &(u32, bool)| match role(place)? {
            Role::Link => Some((u8::from(wants_copies(place)), place)),
            Role::Client => Some((2 + u8::from(pooled), place)),
            Role::Member(_) => pooled.then_some((4, place)),
        };
        let mut ranked: Vec<_> = found.iter().filter_map(rank).collect();
        ranked.sort_unstable();
        self.starts =
            [1, 2, 3, 4].map(|first| ranked.partition_point(|&(rank, _)| rank < first) as u32);
        self.receivers = ranked.into_iter().map(|(_, place)| place).collect();
        self.pool = FixedState::default().hash_one(&self.receivers[self.starts[2] as usize..]);
        self.is_watched = false;
    }

    pub(super) fn links(&self) -> &[u32] {
        &self.receivers[..self.starts[1] as usize]
    }

    /// Those of its receivers that get a copy of a message, and those of which one is chosen.
    #[inline]
    pub(super) fn parts(&self, is_balanced: bool, crosses_links: bool) -> [Range<usize>; 2] {
        let [copying_links, clients, pool, members] = self.starts.map(|start| start as usize);
        match (is_balanced, crosses_links) {
            (false, true) => [0..members, 0..0],
            (false, false) => [clients..members, 0..0],
            (true, true) => [copying_links..pool, pool..self.receivers.len()],
            (true, false) => [clients..pool, 0..0],
        }
    }
}
