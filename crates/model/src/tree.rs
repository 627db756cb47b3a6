//! Values by subject or pattern, found by any subject or pattern that meets theirs.
//!
//! Two names *meet* if some subject fits both. A search looks at each node once at most, and
//! compares two components in time proportional to the product of their lengths at worst.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::Subject;
use crate::subject::REST;

/// A map from subjects and patterns.
pub struct Tree<V> {
    value: Option<V>,
    /// By their component in lower case: those without `*`, which include `...`, and those with.
    plain: BTreeMap<Box<str>, Tree<V>>,
    starred: BTreeMap<Box<str>, Tree<V>>,
}

impl<V> Default for Tree<V> {
    fn default() -> Self {
        Self { value: None, plain: BTreeMap::new(), starred: BTreeMap::new() }
    }
}

fn with_path<T>(name: &Subject, work: impl FnOnce(&[&str]) -> T) -> T {
    work(&name.as_str()[1..].to_ascii_lowercase().split('/').collect::<Vec<_>>())
}

impl<V> Tree<V> {
    /// Whether it has no values.
    pub fn is_empty(&self) -> bool {
        self.value.is_none() && self.plain.is_empty() && self.starred.is_empty()
    }

    fn children(&mut self, component: &str) -> &mut BTreeMap<Box<str>, Self> {
        if component.contains('*') { &mut self.starred } else { &mut self.plain }
    }

    /// The value under exactly this name.
    pub fn get(&self, name: &Subject) -> Option<&V> {
        with_path(name, |path| {
            let node = path.iter().try_fold(self, |node, &component| {
                node.plain.get(component).or_else(|| node.starred.get(component))
            });
            node?.value.as_ref()
        })
    }

    /// Sets, changes or removes the value under exactly this name.
    pub fn change<T>(&mut self, name: &Subject, change: impl FnOnce(&mut Option<V>) -> T) -> T {
        with_path(name, |path| self.change_at(path, change))
    }

    fn change_at<T>(&mut self, path: &[&str], change: impl FnOnce(&mut Option<V>) -> T) -> T {
        let Some((&first, rest)) = path.split_first() else { return change(&mut self.value) };
        let children = self.children(first);
        let child = children.entry(first.into()).or_default();
        let result = child.change_at(rest, change);
        if child.is_empty() {
            children.remove(first);
        }
        result
    }

    /// Visits the value of each name that meets this one.
    pub fn meeting<'a>(&'a self, name: &Subject, mut visit: impl FnMut(&'a V)) {
        with_path(name, |path| self.search(path, &mut visit));
    }

    fn search<'a>(&'a self, path: &[&str], visit: &mut dyn FnMut(&'a V)) {
        let Some((&first, rest)) = path.split_first() else {
            return self.value.iter().for_each(visit);
        };
        if first == REST {
            return self.below(visit);
        }
        self.plain.get(REST).and_then(|any| any.value.as_ref()).map(&mut *visit);
        let mut enter = |(component, child): (&str, &'a Self)| {
            if component != REST && components_meet(component, first) {
                child.search(rest, visit);
            }
        };
        if let Some((start, _)) = first.split_once('*') {
            starting(&self.plain, start).chain(starting(&self.starred, "")).for_each(enter);
            return;
        }
        self.plain.get(first).inspect(|child| enter((first, child)));
        if !self.starred.is_empty() {
            // What comes before a component's first star must be a start of this one.
            for end in (0..=first.len()).filter(|&end| first.is_char_boundary(end)) {
                starting(&self.starred, &format!("{}*", &first[..end])).for_each(&mut enter);
            }
        }
    }

    fn below<'a>(&'a self, visit: &mut dyn FnMut(&'a V)) {
        for child in self.plain.values().chain(self.starred.values()) {
            child.value.iter().for_each(&mut *visit);
            child.below(visit);
        }
    }
}

fn starting<'a, T>(
    map: &'a BTreeMap<Box<str>, T>,
    start: &str,
) -> impl Iterator<Item = (&'a str, &'a T)> {
    let later = map.range::<str, _>((Bound::Included(start), Bound::Unbounded));
    later.map(|(key, value)| (&**key, value)).take_while(move |(key, _)| key.starts_with(start))
}

/// What comes before a component's first star, and after its last.
fn ends(component: &str) -> Option<(&str, &str)> {
    Some((component.split_once('*')?.0, component.rsplit_once('*')?.1))
}

/// Whether a component takes in this very text. Any star in the text must fall to one of its own.
fn fits(text: &str, component: &str) -> bool {
    let Some((start, end)) = ends(component) else { return text == component };
    let middle = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    let mut pieces = component[start.len()..component.len() - end.len()].split('*');
    let pass = |rest: &'_ str, piece| rest.find(piece).map(|at| at + str::len(piece));
    middle
        .and_then(|m| pieces.try_fold(m, |rest, piece| Some(&rest[pass(rest, piece)?..])))
        .is_some()
}

/// Whether some text fits both. Their case has been folded.
fn components_meet(a: &str, b: &str) -> bool {
    match (ends(a), ends(b)) {
        // The stars of each can take in all that the other has in its middle.
        (Some((a_start, a_end)), Some((b_start, b_end))) => {
            (a_start.starts_with(b_start) || b_start.starts_with(a_start))
                && (a_end.ends_with(b_end) || b_end.ends_with(a_end))
        }
        (_, None) => fits(b, a),
        (None, _) => fits(a, b),
    }
}

impl Subject {
    /// Whether every subject that fits `other` plainly fits this too. It may say no in odd cases.
    pub fn covers(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|name| name.as_str()[1..].to_ascii_lowercase());
        let (mut a, mut b) = (a.split('/'), b.split('/'));
        loop {
            match (a.next(), b.next()) {
                (Some(REST), Some(_)) | (None, None) => return true,
                (Some(a), Some(b)) if b != REST && fits(b, a) => {}
                _ => return false,
            }
        }
    }

    /// Whether some subject fits both.
    pub fn meets(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|name| name.as_str()[1..].to_ascii_lowercase());
        let (mut a, mut b) = (a.split('/'), b.split('/'));
        loop {
            match (a.next(), b.next()) {
                (Some(REST), Some(_)) | (Some(_), Some(REST)) | (None, None) => return true,
                (Some(a), Some(b)) if components_meet(a, b) => {}
                _ => return false,
            }
        }
    }
}
