//! A server's users, kept in step with their file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tabletide_model::Result;
use tokio::sync::watch;

use super::file::read_text;
use super::login::Gate;
use super::rule::Rules;
use super::{Entry, User, UsersFile, parse_toml};

/// How long the file must stay as it is, so that half of what an editor is writing revokes nothing.
const SETTLING: Duration = Duration::from_millis(100);

/// Who may connect to a server.
pub struct Users {
    path: PathBuf,
    /// What the last look at the file gave.
    seen: Mutex<Result<String>>,
    by_name: RwLock<HashMap<String, User>>,
    changes: watch::Sender<()>,
    pub(super) gate: Gate,
}

impl Users {
    /// Reads a users file.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let text = read_text(path)?;
        let (file, (by_name, changes)) = (parse_toml(path, &text)?, Default::default());
        let (path, seen) = (path.into(), Mutex::new(Ok(text)));
        let users = Self { path, seen, by_name, changes, gate: Gate::new()? };
        users.take(file);
        Ok(users.into())
    }

    /// The user with this name, for work that they began earlier. It checks no password.
    pub fn named(&self, name: &str) -> Option<User> {
        self.by_name.read().get(name).cloned()
    }

    /// Is marked after each change to the file has been taken in.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Takes in any change to the file. A faulty one is logged, and changes nothing. It blocks.
    pub fn refresh(&self) {
        let (mut seen, text) = (self.seen.lock(), read_text(&self.path));
        if text == *seen {
            return;
        }
        std::thread::sleep(SETTLING);
        if text != read_text(&self.path) {
            return;
        }
        seen.clone_from(&text);
        match text.and_then(|text| parse_toml::<UsersFile>(&self.path, &text)) {
            Ok(file) => {
                tracing::info!(users = file.users.len(), "the users file has changed");
                self.take(file);
            }
            Err(error) => tracing::error!("the users stay as they were: {}", error.message()),
        }
    }

    fn take(&self, file: UsersFile) {
        let mut by_name = self.by_name.write();
        let mut before = std::mem::take(&mut *by_name);
        for (name, Entry { hash, allow, deny }) in file.users {
            let rules = Rules { allow, deny };
            let user = match before.get(&name).is_some_and(|user| user.0.hash == hash) {
                true => before.remove(&name).expect("it was just found"),
                false => User::new(name.clone(), hash, rules.clone()),
            };
            user.set_rules(Some(rules));
            by_name.insert(name, user);
        }
        before.values().for_each(|user| user.set_rules(None));
        self.changes.send_replace(());
    }
}
