//! A right that work which goes on must keep having.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tabletide_model::{Error, Result, Subject};

use super::{Right, User};

/// Cheap to clone, and to check while the user's rules stay as they are. The default one, for work
/// that is no user's, is never revoked.
#[derive(Clone, Default)]
pub struct Permit(Option<Arc<Terms>>);

struct Terms {
    user: User,
    right: Right,
    project: String,
    subject: Subject,
    sources: Vec<Subject>,
    /// The version of the user's rules that last gave it.
    granted: AtomicU64,
}

impl User {
    /// For a right on a subject, and on the `sources` that its rows come from. A refusal names
    /// only the subject.
    pub fn permit(
        &self,
        right: Right,
        project: &str,
        subject: &Subject,
        sources: Vec<Subject>,
    ) -> Result<Permit> {
        let (user, project, subject) = (self.clone(), project.into(), subject.clone());
        let terms = Terms { user, right, project, subject, sources, granted: 0.into() };
        terms.check().map(|()| Permit(Some(terms.into())))
    }
}

impl Terms {
    fn check(&self) -> Result<()> {
        let Self { user, right, project, subject, sources, granted } = self;
        let version = user.version();
        if version == granted.load(Ordering::Relaxed) {
            return Ok(());
        }
        let refusal = || user.refusal(*right, project, subject);
        if !user.may(*right, project, subject) {
            return Err(refusal());
        }
        if !sources.iter().all(|source| user.may(*right, project, source)) {
            return Err(refusal().within("its rows come from a table that the user may not read"));
        }
        granted.store(version, Ordering::Relaxed);
        Ok(())
    }
}

impl Permit {
    /// Fails if the right has been revoked.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.0.as_deref().map_or(Ok(()), Terms::check)
    }

    /// Waits until the right is revoked, and says so.
    pub async fn revoked(&self) -> Error {
        match &self.0 {
            Some(terms) => terms.user.until(|| terms.check()).await,
            None => std::future::pending().await,
        }
    }
}
