//! Names of tables, projects, actions and writers.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, ensure, limits};

/// The last component of a pattern that stands for one or more.
pub(crate) const REST: &str = "...";

/// An absolute name such as `/md/nyse/trades`. It keeps its spelling but ignores ASCII case.
///
/// Parsing gives the name of one table. Only [`pattern`](Self::pattern) allows wildcards.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Subject(String);

impl Subject {
    /// A name that may have `*` within any component, and `...` as its last.
    pub fn pattern(name: &str) -> Result<Self> {
        Self::check(name)?;
        Ok(Self(if name.starts_with('/') { name.into() } else { format!("/{name}") }))
    }

    /// The pattern that meets every subject.
    pub fn everything() -> Self {
        Self(format!("/{REST}"))
    }

    /// Checks that `name` is a subject or a pattern.
    pub fn check(name: &str) -> Result<()> {
        let relative = name.strip_prefix('/').unwrap_or(name);
        let (bytes, components) = (limits::NAME_BYTES, limits::SUBJECT_COMPONENTS);
        ensure!(relative.len() < bytes, Limit, "a subject may have at most {bytes} bytes");
        let count = relative.split('/').count();
        ensure!(count <= components, Limit, "a subject may have at most {components} components");
        ensure!(!name.contains(char::is_control), Invalid, "{name:?} has a control character");
        for (nth, component) in relative.split('/').enumerate() {
            ensure!(!component.trim().is_empty(), Invalid, "{name:?} has an empty component");
            let placed = !component.contains(REST) || (component == REST && nth + 1 == count);
            ensure!(placed, Invalid, "{name:?} has {REST} other than as its whole last component");
        }
        Ok(())
    }

    /// The name with its leading slash.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What lies between its slashes.
    pub fn components(&self) -> std::str::Split<'_, char> {
        self.0[1..].split('/')
    }

    /// Whether it has a wildcard.
    pub fn is_pattern(&self) -> bool {
        self.0.contains('*') || self.0.ends_with(REST)
    }

    /// Refuses a pattern.
    pub fn check_one(&self) -> Result<()> {
        let name = &self.0;
        ensure!(
            !self.is_pattern(),
            Invalid,
            "{name:?} is a pattern; name one table, without * or ..."
        );
        Ok(())
    }
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let subject = Self::pattern(name)?;
        subject.check_one().map(|()| subject)
    }
}

impl TryFrom<String> for Subject {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::pattern(&name)
    }
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Hash for Subject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.bytes().for_each(|byte| state.write_u8(byte.to_ascii_lowercase()));
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A client's name may have any characters.
pub fn check_client_name(name: &str) -> Result<()> {
    let most = limits::NAME_BYTES;
    ensure!(name.len() <= most, Limit, "a client's name may have at most {most} bytes");
    Ok(())
}

/// Checks that `name` has only ASCII letters, digits, underscores and the characters in `also`.
/// `what` says in the error what it names.
pub fn check_name(what: &str, name: &str, also: &str) -> Result<()> {
    let most = limits::NAME_BYTES;
    ensure!(name.len() <= most, Limit, "{what} names may have at most {most} bytes");
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || also.contains(c);
    let or_any = if also.is_empty() { String::new() } else { format!(", or any of {also}") };
    ensure!(
        !name.is_empty() && name.chars().all(allowed),
        Invalid,
        "{name:?} is not a valid {what} name; use letters, digits and underscores{or_any}"
    );
    Ok(())
}
