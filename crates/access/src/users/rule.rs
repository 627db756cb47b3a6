//! Rights, and the rules that allow or deny them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tabletide_model::{Error, Result, Subject, check_name, error};

use super::Text;

/// Something that a user may do to a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Publish rows, and send messages.
    Publish,
    /// Read rows and messages, in any way.
    Subscribe,
    /// Make tables and views, add columns, and drop views.
    Create,
    /// Trim and drop tables. A rule that allows it allows the other rights too.
    Admin,
}

impl Right {
    /// Each of them.
    pub const ALL: [Self; 4] = [Self::Publish, Self::Subscribe, Self::Create, Self::Admin];

    /// Its name in rules.
    pub fn name(self) -> &'static str {
        ["publish", "subscribe", "create", "admin"][self as usize]
    }
}

/// Some rights on some subjects, written `RIGHT[,…] [[PROJECT:]PATTERN]`. Without a project it is
/// about all projects, and without a pattern about all subjects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Text<Rule>", into = "String")]
pub struct Rule {
    rights: Vec<Right>,
    project: Option<String>,
    pattern: Subject,
}

fn rights(name: &str) -> Result<Vec<Right>> {
    let named = Right::ALL.into_iter().filter(|right| [right.name(), "all"].contains(&name));
    Some(named.collect::<Vec<_>>()).filter(|named| !named.is_empty()).ok_or_else(|| {
        error!(Invalid, "{name:?} is not a right; use publish, subscribe, create, admin or all")
    })
}

impl FromStr for Rule {
    type Err = Error;

    /// A slip must not leave a rule that denies nothing, so a pattern needs its slash.
    fn from_str(text: &str) -> Result<Self> {
        let (names, place) = text.trim().split_once(' ').unwrap_or((text.trim(), "/..."));
        let named = names.split(',').map(rights).collect::<Result<Vec<_>>>()?.concat();
        let rights = Right::ALL.into_iter().filter(|right| named.contains(right)).collect();
        let place = place.trim();
        let (project, pattern) = match place.split_once(':') {
            _ if place.starts_with('/') => (None, place),
            Some((project, pattern)) if pattern.starts_with('/') => (Some(project), pattern),
            _ => return Err(error!(Invalid, "{place:?} is not /PATTERN or PROJECT:/PATTERN")),
        };
        project.iter().try_for_each(|project| check_name("project", project, "-."))?;
        Ok(Self { rights, project: project.map(Into::into), pattern: Subject::pattern(pattern)? })
    }
}

impl From<Text<Self>> for Rule {
    fn from(text: Text<Self>) -> Self {
        text.0
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.rights.iter().map(|right| right.name()).collect();
        let names = if self.rights == Right::ALL { "all".into() } else { names.join(",") };
        let project = self.project.as_ref().map_or(String::new(), |name| format!("{name}:"));
        write!(f, "{names} {project}{}", self.pattern)
    }
}

impl Rule {
    fn is_in(&self, project: &str) -> bool {
        self.project.as_ref().is_none_or(|own| own == project)
    }
}

/// One user's. Nothing is allowed unless a rule says so, and a denial wins.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Rules {
    pub(super) allow: Vec<Rule>,
    pub(super) deny: Vec<Rule>,
}

impl Rules {
    fn allowing(&self, right: Right, project: &str) -> impl Iterator<Item = &Subject> {
        let gives = move |own: &Right| [right, Right::Admin].contains(own);
        let all = self.allow.iter().filter(move |r| r.is_in(project) && r.rights.iter().any(gives));
        all.map(|rule| &rule.pattern)
    }

    fn denying(&self, right: Right, project: &str) -> impl Iterator<Item = &Subject> {
        let all = self.deny.iter().filter(move |r| r.is_in(project) && r.rights.contains(&right));
        all.map(|rule| &rule.pattern)
    }

    /// On every subject that fits `name`.
    pub(super) fn allow_all(&self, right: Right, project: &str, name: &Subject) -> bool {
        self.allowing(right, project).any(|pattern| pattern.covers(name))
            && !self.denying(right, project).any(|pattern| pattern.meets(name))
    }

    /// On some subject that fits `name`, as far as single rules show.
    pub(super) fn allow_some(&self, right: Right, project: &str, name: &Subject) -> bool {
        self.allowing(right, project).any(|pattern| pattern.meets(name))
            && !self.denying(right, project).any(|pattern| pattern.covers(name))
    }

    /// Every right, everywhere.
    pub(super) fn allow_everything(&self) -> bool {
        let is_whole = |rule: &Rule| {
            rule.project.is_none()
                && rule.pattern == Subject::everything()
                && rule.rights.contains(&Right::Admin)
        };
        self.deny.is_empty() && self.allow.iter().any(is_whole)
    }
}
