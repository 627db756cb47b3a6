//! What a server asks its peers for: its own subscriptions, and its clients' that those do not cover.

use tabletide_model::{Subject, Tree, Word};

#[derive(Default)]
pub(super) struct Wants {
    /// Its clients' patterns, and how many subscriptions have each.
    counts: Tree<(Subject, usize)>,
    covers: Tree<Subject>,
    cover_count: usize,
}

impl Wants {
    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.covers.is_empty()
    }

    pub(super) fn cover_count(&self) -> usize {
        self.cover_count
    }

    pub(super) fn meets(&self, subject: &Subject) -> bool {
        let mut found = false;
        self.counts.meeting(subject, |_| found = true);
        self.covers.meeting(subject, |_| found = true);
        found
    }

    pub(super) fn covers(&self) -> Vec<Subject> {
        let mut all = Vec::new();
        self.covers.meeting(&Subject::everything(), |cover| all.push(cover.clone()));
        all
    }

    /// All that it asks for.
    pub(super) fn asked(&self) -> Vec<Subject> {
        let mut all = self.covers();
        self.counts.meeting(&Subject::everything(), |(pattern, _)| {
            all.extend((!self.is_covered(pattern)).then(|| pattern.clone()));
        });
        all
    }

    fn is_covered(&self, pattern: &Subject) -> bool {
        let mut is_covered = false;
        self.covers.meeting(pattern, |cover| is_covered |= cover.covers(pattern));
        is_covered
    }

    fn is_asked(&self, pattern: &Subject) -> bool {
        self.covers.get(pattern).is_some()
            || (self.counts.get(pattern).is_some() && !self.is_covered(pattern))
    }

    /// Counts a subscription in or out. Returns whether peers must hear of it.
    pub(super) fn count(&mut self, pattern: &Subject, on: bool) -> bool {
        let is_edge = self.counts.change(pattern, |entry| {
            let before = entry.take().map_or(0, |(_, count)| count);
            let after = if on { before + 1 } else { before - 1 };
            *entry = (after > 0).then(|| (pattern.clone(), after));
            before.min(after) == 0
        });
        is_edge && !self.is_covered(pattern)
    }

    /// Returns what to tell peers. They hear of gains first, so that nothing goes unwanted between.
    pub(super) fn cover(&mut self, cover: &Subject, on: bool) -> Vec<Word> {
        let mut touched = vec![cover.clone()];
        self.counts.meeting(cover, |(own, _)| touched.extend((own != cover).then(|| own.clone())));
        let before: Vec<_> = touched.iter().map(|pattern| self.is_asked(pattern)).collect();
        let had =
            self.covers.change(cover, |own| std::mem::replace(own, on.then(|| cover.clone())));
        self.cover_count = self.cover_count + usize::from(on) - usize::from(had.is_some());
        let mut changed: Vec<_> = touched.into_iter().zip(before).collect();
        changed.retain(|(pattern, before)| self.is_asked(pattern) != *before);
        changed.sort_by_key(|&(_, before)| before);
        changed.into_iter().map(|(pattern, before)| word(pattern, !before)).collect()
    }
}

pub(super) fn word(pattern: Subject, is_wanted: bool) -> Word {
    if is_wanted { Word::Want(vec![pattern]) } else { Word::Unwant(vec![pattern]) }
}
