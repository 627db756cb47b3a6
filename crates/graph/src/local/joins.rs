//! Joins of tables.

use tabletide_model::{Result, ensure, error};

use super::Table;
use super::table::Draft;
use crate::operator::join::Matching;
use crate::plan::{On, at};

impl Table {
    /// Adds columns of the one row of `right` that has the same keys, or nulls if there is none.
    ///
    /// Each of `on` is `K`, or `Left=Right`. Each of `joins` is `V` or `New=V`; with none, all the
    /// other columns are added. A blink table on the left stays one, and its rows are joined once.
    pub fn natural_join(&self, right: &Self, on: &[&str], joins: &[&str]) -> Result<Self> {
        self.join(right, on, None, joins, Matching::One)
    }

    /// As [`natural_join`](Self::natural_join), but the last of `on` is a time: `Ts`, `Left>=Right`
    /// or `Left>Right`. It takes the right row with the greatest such time, and the latest on a tie.
    pub fn aj(&self, right: &Self, on: &[&str], joins: &[&str]) -> Result<Self> {
        let (time, keys) =
            on.split_last().ok_or_else(|| error!(Invalid, "aj needs a time column"))?;
        let (left, other) = time.split_once('>').unwrap_or((time, time));
        let strict = time.contains('>') && !other.starts_with('=');
        let time = (left.trim(), other.trim_start_matches('=').trim());
        self.join(right, keys, Some(time), joins, Matching::AsOf { ahead: false, strict })
    }

    fn join(
        &self,
        right: &Self,
        on: &[&str],
        time: Option<(&str, &str)>,
        joins: &[&str],
        matching: Matching,
    ) -> Result<Self> {
        let fixed = right.graph().is_none();
        Self::combine(&[self, right], true, |mut drafts| {
            let (right, left) = (drafts.remove(1), drafts.remove(0));
            let matched: Vec<_> = on.iter().map(|text| left.renaming(text)).chain(time).collect();
            let added = added(&left, &right, &matched, joins)?;
            // The right side keeps only what is matched, and then what is added.
            let kept: Vec<_> = matched.iter().chain(&added).map(|names| names.1).collect();
            let kept = right.columns(&kept)?;
            let pair =
                |(nth, names): (usize, &(&str, &str))| Ok((at(left.position(names.0)?), at(nth)));
            let mut keys = matched.iter().enumerate().map(pair).collect::<Result<Vec<_>>>()?;
            let time = time.and_then(|_| keys.pop());
            let on = On { time, fixed, nulls_match: true, ..On::new(keys, matching) };

            let mut columns = left.named();
            let first = left.plan.width() + matched.len();
            columns.extend(added.iter().map(|names| names.0.into()).zip((first..).map(at)));
            let right = right.plan.project(kept)?.unblink();
            left.then(|plan| plan.join(right, on))?.select(columns)
        })
    }
}

/// The new name and the old of each column that a join adds.
fn added<'a>(
    left: &Draft,
    right: &'a Draft,
    matched: &[(&str, &str)],
    joins: &[&'a str],
) -> Result<Vec<(&'a str, &'a str)>> {
    let others =
        right.names.iter().map(String::as_str).filter(|&name| !matched.contains(&(name, name)));
    let texts = joins.iter().copied().chain(others.filter(|_| joins.is_empty()));
    let added: Vec<_> = texts.map(|text| right.renaming(text)).collect();
    for (name, _) in &added {
        let is_new = left.position(name).is_err();
        ensure!(
            is_new,
            Schema,
            "both tables have a column {name:?}; rename it in joins, as in New={name}"
        );
    }
    Ok(added)
}
