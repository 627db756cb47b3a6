//! Finds each call its session, by the project and the authorization in its headers.

use futures::future::BoxFuture;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use parking_lot::Mutex;
use tabletide_engine::{Proof, Session};
use tabletide_model::Result;

use crate::call::header;

const PROJECT_HEADER: &str = "tabletide-project";

type Open = dyn Fn(String, Option<Proof>) -> BoxFuture<'static, Result<Session>> + Send + Sync;

/// One connection's.
pub(crate) struct Sessions {
    open: Box<Open>,
    /// Calls share a session, so that the connection is listed once, and between calls too. A proxy
    /// may put several users' calls on one connection, so only calls with the same proof do.
    latest: Mutex<Option<(Option<String>, Session)>>,
}

impl Sessions {
    pub(crate) fn new(open: Box<Open>) -> Self {
        Self { open, latest: Mutex::default() }
    }

    pub(crate) async fn of(&self, headers: &HeaderMap) -> Result<Session> {
        let project = header(headers, PROJECT_HEADER).unwrap_or_else(|| "default".into());
        let shown = header(headers, AUTHORIZATION.as_str());
        let latest = self.latest.lock().clone();
        if let Some((proof, session)) = latest
            && (&proof, session.project()) == (&shown, &project)
            && session.check_current().is_ok()
        {
            return Ok(session);
        }
        let proof = shown.as_deref().map(Proof::from_header).transpose()?;
        let session = (self.open)(project, proof).await?;
        *self.latest.lock() = Some((shown, session.clone()));
        Ok(session)
    }
}

/// What answers a handshake. Clients need one even from a server that has no users.
pub(crate) fn bearer(session: &Session) -> HeaderValue {
    let token = session.token().unwrap_or_else(|| "none".into());
    let value = HeaderValue::try_from(format!("Bearer {}", token.reveal()));
    let mut value = value.expect("a token is base64");
    value.set_sensitive(true);
    value
}
