//! Who gets the messages to each subject. The answer is kept until a pattern that meets it changes.

use std::cell::Cell;

use tabletide_model::{Subject, Tree};

/// Beyond so many subjects, all are forgotten.
const ROUTES: usize = 1 << 19;

pub(super) struct Route {
    pub(super) subject: Subject,
    pub(super) is_table: bool,
    /// Receivers: first those that get every message, and from `pool` on those of the pool.
    pub(super) receivers: Vec<u32>,
    pub(super) pool: usize,
    pub(super) turn: usize,
    is_known: Cell<bool>,
}

#[derive(Default)]
pub(super) struct Routes {
    /// The receivers that have each pattern, and whether it puts them in pools.
    patterns: Tree<Vec<(u32, bool)>>,
    subjects: Tree<u32>,
    routes: Vec<Route>,
    /// Changes when routes are numbered afresh.
    pub(super) epoch: u64,
}

impl Routes {
    /// Gives a receiver a pattern, or with `None` takes it away.
    pub(super) fn set(&mut self, pattern: &Subject, receiver: u32, pooled: Option<bool>) {
        self.patterns.change(pattern, |entry| {
            let mut all = entry.take().unwrap_or_default();
            all.retain(|&(other, _)| other != receiver);
            all.extend(pooled.map(|pooled| (receiver, pooled)));
            *entry = Some(all).filter(|all| !all.is_empty());
        });
        self.forget(pattern);
    }

    pub(super) fn forget(&self, pattern: &Subject) {
        self.subjects.meeting(pattern, |&nth| self.routes[nth as usize].is_known.set(false));
    }

    /// Each receiver with a pattern that meets `subject`, once, and whether all such are pooled.
    pub(super) fn meeting(&self, subject: &Subject) -> Vec<(u32, bool)> {
        let mut found = Vec::new();
        self.patterns.meeting(subject, |all| found.extend_from_slice(all));
        found.sort_unstable();
        found.dedup_by_key(|&mut (receiver, _)| receiver);
        found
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
            // Each starts its round elsewhere, or a message to each of many would go to one member.
            let (receivers, is_known) = (Vec::new(), Cell::new(false));
            self.routes.push(Route {
                subject,
                is_table: false,
                receivers,
                pool: 0,
                turn: next,
                is_known,
            });
        }
        number
    }

    #[inline]
    pub(super) fn get(
        &mut self,
        number: u32,
        is_table: impl FnOnce(&Subject) -> bool,
        takes_messages: impl Fn(u32) -> bool,
    ) -> &mut Route {
        let route = &self.routes[number as usize];
        if !route.is_known.get() {
            let is_table = is_table(&route.subject);
            let mut found = self.meeting(&route.subject);
            found.retain(|&(receiver, _)| !is_table && takes_messages(receiver));
            found.sort_by_key(|&(_, pooled)| pooled);
            let route = &mut self.routes[number as usize];
            route.pool = found.partition_point(|&(_, pooled)| !pooled);
            route.receivers = found.into_iter().map(|(receiver, _)| receiver).collect();
            // A table's name is looked up each time, so that a drop need not be heard of.
            (route.is_table, route.is_known) = (is_table, Cell::new(!is_table));
        }
        &mut self.routes[number as usize]
    }
}
