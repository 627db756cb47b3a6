//! The server's own subscriptions, which stand in for its clients' on its links.

use tabletide_model::{Result, Subject};
use tabletide_wire::{Answer, Call};

use crate::Client;
use crate::link::unexpected;

impl Client {
    /// Has the server ask its linked servers for all that meets `subject` in `project`, so that the
    /// subscriptions that this covers cause no routing traffic. It lasts until the server stops.
    pub fn subscribe_server(&self, project: &str, subject: &str) -> Result<()> {
        self.cover(project, subject, true)
    }

    /// Ends exactly this subscription of the server's, if it has it. Clients miss nothing.
    pub fn unsubscribe_server(&self, project: &str, subject: &str) -> Result<()> {
        self.cover(project, subject, false)
    }

    /// The server's own subscriptions, by project and subject.
    pub fn server_subscriptions(&self) -> Result<Vec<(String, Subject)>> {
        let Answer::Covers(all) = self.call(Call::Covers)? else { return Err(unexpected()) };
        Ok(all)
    }

    fn cover(&self, project: &str, subject: &str, on: bool) -> Result<()> {
        let (project, pattern) = (project.into(), Subject::pattern(subject)?);
        self.call(Call::Cover { project, pattern, on }).map(drop)
    }
}
