//! Names of tables, projects, actions and writers.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, ensure, limits};

/// An absolute name such as `/md/nyse/trades`. It keeps its spelling but ignores ASCII case.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Subject(String);

impl Subject {
    /// The name with its leading slash.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let relative = name.strip_prefix('/').unwrap_or(name);
        let (bytes, components) = (limits::NAME_BYTES, limits::SUBJECT_COMPONENTS);
        ensure!(relative.len() < bytes, Limit, "a subject may have at most {bytes} bytes");
        ensure!(
            relative.split('/').count() <= components,
            Limit,
            "a subject may have at most {components} components"
        );
        ensure!(!name.contains(char::is_control), Invalid, "{name:?} has a control character");
        for component in relative.split('/') {
            ensure!(!component.trim().is_empty(), Invalid, "{name:?} has an empty component");
            ensure!(
                !component.contains('*') && !component.contains("..."),
                Invalid,
                "{name:?} is a pattern; name one table, without * or ..."
            );
        }
        Ok(Self(format!("/{relative}")))
    }
}

impl TryFrom<String> for Subject {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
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
