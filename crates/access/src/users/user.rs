//! A user who has logged in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use ring::hmac::Tag;
use tabletide_model::{Error, Result, Subject, ensure, error};
use tokio::sync::watch;

use super::Right;
use super::rule::Rules;

/// Cheap to clone. Its rules follow the users file. Once the user is removed or has a new password,
/// it may do nothing ever again.
#[derive(Clone)]
pub struct User(pub(super) Arc<Account>);

pub(super) struct Account {
    name: String,
    pub(super) hash: String,
    /// A keyed digest of the password, once that has been verified.
    pub(super) verified: Mutex<Option<Tag>>,
    /// `None` once it is retired.
    pub(super) rules: watch::Sender<Option<Rules>>,
    version: AtomicU64,
}

impl PartialEq for User {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl User {
    pub(super) fn new(name: String, hash: String, rules: Rules) -> Self {
        let (verified, rules) = (Mutex::default(), watch::Sender::new(Some(rules)));
        Self(Arc::new(Account { name, hash, verified, rules, version: 1.into() }))
    }

    pub(super) fn set_rules(&self, rules: Option<Rules>) {
        self.0.rules.send_if_modified(|own| {
            let differ = *own != rules;
            *own = rules;
            self.0.version.fetch_add(differ.into(), Ordering::SeqCst);
            differ
        });
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Changes with its rules, and is never 0. Read it before asking what it is to vouch for.
    pub fn version(&self) -> u64 {
        self.0.version.load(Ordering::SeqCst)
    }

    fn ask(&self, question: impl FnOnce(&Rules) -> bool) -> bool {
        self.0.rules.borrow().as_ref().is_some_and(question)
    }

    /// Whether it has the right on this subject, or on all that fit this pattern.
    pub fn may(&self, right: Right, project: &str, name: &Subject) -> bool {
        self.ask(|rules| rules.allow_all(right, project, name))
    }

    /// Whether it has the right on this subject, or may well have it on some that fit this pattern.
    pub fn may_some(&self, right: Right, project: &str, name: &Subject) -> bool {
        self.ask(|rules| rules.allow_some(right, project, name))
    }

    /// Whether it may do everything in every project, as another server or a backup must.
    pub fn is_admin(&self) -> bool {
        self.ask(Rules::allow_everything)
    }

    /// Fails unless it [is an admin](Self::is_admin).
    pub fn check_admin(&self) -> Result<()> {
        self.check_current()?;
        let name = self.name();
        ensure!(
            self.is_admin(),
            Denied,
            "user {name} is not an admin of the whole server; that needs the rule \"admin\", and \
             none that denies"
        );
        Ok(())
    }

    /// Waits until it is not an admin, and says so.
    pub async fn demoted(&self) -> Error {
        self.until(|| self.check_admin()).await
    }

    pub(super) async fn until(&self, check: impl Fn() -> Result<()>) -> Error {
        let mut rules = self.0.rules.subscribe();
        loop {
            if let Err(error) = check() {
                return error;
            }
            rules.changed().await.expect("the account holds the sender");
        }
    }

    /// Fails once the user has been removed, or given a new password.
    pub fn check_current(&self) -> Result<()> {
        let name = self.name();
        ensure!(
            self.ask(|_| true),
            Unauthenticated,
            "user {name} has been removed or given a new password; log in again"
        );
        Ok(())
    }

    /// The error for a right that it lacks. It does not say whether there is such a table.
    pub fn refusal(&self, right: Right, project: &str, name: &Subject) -> Error {
        let (user, right) = (self.name(), right.name());
        self.check_current().err().unwrap_or_else(|| {
            error!(
                Denied,
                "user {user} lacks the {right} right on {name} in project {project}; ask an admin \
                 for it"
            )
        })
    }
}
