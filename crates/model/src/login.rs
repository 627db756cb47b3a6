//! What a user logs in with.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Result, ensure, limits};

/// A password or a token. Neither its debug form nor an error in reading it shows it.
#[derive(Clone, Serialize)]
pub struct Secret(String);

impl Secret {
    /// Its text.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from).map(Self).map_err(|_| D::Error::custom("expected a string"))
    }
}

/// A user's name and password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    /// The name.
    pub user: String,
    /// The password.
    pub password: Secret,
}

impl Credentials {
    /// Bytes in a password.
    pub const PASSWORD_BYTES: usize = 1024;

    /// They are not checked.
    pub fn new(user: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self { user: user.into(), password: password.into() }
    }

    /// Refuses those that are too long to be anyone's.
    pub fn check(&self) -> Result<()> {
        let (name, password) = (limits::NAME_BYTES, Self::PASSWORD_BYTES);
        ensure!(
            self.user.len() <= name && self.password.0.len() <= password,
            Unauthenticated,
            "a user's name may have at most {name} bytes, and a password {password}"
        );
        Ok(())
    }
}
