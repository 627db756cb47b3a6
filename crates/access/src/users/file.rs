//! The users file: a TOML table for each user, with the hash of a password and some rules.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use argon2::{Argon2, PasswordHash, PasswordHasher};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use tabletide_model::{Credentials, Error, Result, Secret, ensure, error};

use super::{Rule, parse_toml};

const HEADING: &str = "# The users of a Tabletide server. `tabletide user` rewrites this file, \
                       without comments.\n\n";

/// What a users file says.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UsersFile {
    /// By name.
    pub users: BTreeMap<String, Entry>,
}

/// One user of a file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(deserialize_with = "hash")]
    pub(super) hash: String,
    /// What the user may do.
    #[serde(default)]
    pub allow: Vec<Rule>,
    /// What the user may not do, whatever is allowed.
    #[serde(default)]
    pub deny: Vec<Rule>,
}

fn hash<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let is_argon2 =
        |hash: PasswordHash| hash.algorithm.starts_with("argon2") && hash.hash.is_some();
    let hash = String::deserialize(from).ok();
    hash.filter(|hash| PasswordHash::new(hash).is_ok_and(is_argon2)).ok_or_else(|| {
        D::Error::custom("this is not an argon2 hash; set passwords with `tabletide user`")
    })
}

impl Entry {
    /// A user with no rights.
    pub fn new(password: &Secret) -> Result<Self> {
        let (length, most) = (password.reveal().len(), Credentials::PASSWORD_BYTES);
        ensure!((1..=most).contains(&length), Invalid, "a password must have 1 to {most} bytes");
        let hash = Argon2::default().hash_password(password.reveal().as_bytes());
        let hash = hash.map_err(|e| error!(Io, "cannot hash the password: {e}"))?.to_string();
        Ok(Self { hash, allow: Vec::new(), deny: Vec::new() })
    }
}

pub(super) fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|e| failed("read", path, &e))
}

fn failed(verb: &str, path: &Path, cause: &io::Error) -> Error {
    error!(Io, "cannot {verb} the users file {}: {cause}", path.display())
}

impl UsersFile {
    /// Where it is in a data folder, unless the server is told another place.
    pub const NAME: &str = "users.toml";

    /// Reads it.
    pub fn read(path: &Path) -> Result<Self> {
        parse_toml(path, &read_text(path)?)
    }

    /// Changes it at one stroke, or makes it. Only its owner can read it afterwards.
    pub fn edit(path: &Path, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let folder =
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""));
        folder.map_err(|e| failed("write", path, &e))?;
        // Whoever has made the draft has the turn, so two edits never lose each other's work.
        let draft = path.with_added_extension("new");
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft);
        let file = file.map_err(|e| match e.kind() {
            io::ErrorKind::AlreadyExists => {
                error!(Io, "another edit is under way; if none is, remove {}", draft.display())
            }
            _ => failed("write", path, &e),
        })?;
        let edit = || {
            let mut users = if path.exists() { Self::read(path)? } else { Self::default() };
            change(&mut users)?;
            users.replace(path, file, &draft).map_err(|e| failed("write", path, &e))
        };
        edit().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn replace(&self, path: &Path, mut file: File, draft: &Path) -> io::Result<()> {
        // If root edits it, the server must still be able to read it.
        let folder = std::path::absolute(path)?.with_file_name("");
        let owner = fs::metadata(path).or_else(|_| fs::metadata(&folder))?;
        let _ = fchown(&file, Some(owner.uid()), None);
        let text = toml::to_string(self).map_err(io::Error::other)?;
        file.write_all(format!("{HEADING}{text}").as_bytes()).and_then(|()| file.sync_all())?;
        fs::rename(draft, path)?;
        File::open(folder)?.sync_all()
    }
}
