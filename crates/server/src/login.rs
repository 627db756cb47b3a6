//! The start of a native connection: who is calling, and whether another server may be a peer.

use tabletide_access::{Proof, User};
use tabletide_model::{Result, ensure};
use tabletide_wire::{Answer, Message};

use crate::access::Caller;
use crate::link::{Link, Stream};
use crate::server::Shared;

/// Bytes in a frame from a caller who has yet to log in.
const STRANGER_BYTES: usize = 16 << 10;

/// A caller who has been let in.
pub(crate) struct Visitor {
    /// `None` if it may do everything.
    pub(crate) user: Option<User>,
    has_logged_in: bool,
}

/// Takes the login, if there is one, and returns the message that says what the connection is for.
pub(crate) async fn admit(
    shared: &Shared,
    link: &mut Link<impl Stream>,
    caller: &Caller,
) -> Result<(Visitor, Message)> {
    let patience = shared.silence_timeout;
    link.reader.limit_frames(shared.has_users().then_some(STRANGER_BYTES));
    let first = link.reader.message_within(patience).await?;
    link.reader.limit_frames(None);
    let Message::Login(credentials) = first else {
        let user = shared.log_in(caller, None).await?;
        return Ok((Visitor { user, has_logged_in: false }, first));
    };
    let user = shared.log_in(caller, Some(&Proof::Password(*credentials))).await?;
    link.writer.send(&Message::Answer(Ok(Answer::Done.into()))).await?;
    Ok((Visitor { user, has_logged_in: true }, link.reader.message_within(patience).await?))
}

impl Visitor {
    fn check_peer(&self) -> Result<()> {
        ensure!(
            self.user.is_some() || !self.has_logged_in,
            Denied,
            "this server has no users, so anyone could read its peers' rows here; give it users"
        );
        self.user.as_ref().map_or(Ok(()), User::check_admin)
    }

    /// Serves another server, for a link or for Raft, for as long as its user is an admin.
    pub(crate) async fn serve_peer<S: Stream, F: Future<Output = ()>>(
        self,
        link: Link<S>,
        serve: impl FnOnce(Link<S>) -> F,
    ) {
        if let Err(refusal) = self.check_peer() {
            return link.refuse(refusal).await;
        }
        let serving = Box::pin(serve(link));
        let Some(user) = self.user else { return serving.await };
        tokio::select! {
            () = serving => {}
            why = user.demoted() => tracing::warn!("a peer has been cut off: {}", why.message()),
        }
    }
}
