//! Has a table on the server follow another.

use tabletide_model::{Filter, Result, Start, SubscribeTable, UpstreamName};
use tabletide_wire::{Answer, Call};

use crate::Client;
use crate::link::unexpected;

/// The optional arguments of [`Client::subscribe_table`].
#[derive(Clone, Debug, Default)]
pub struct UpstreamOptions {
    /// The name under which the other server saves the position, which keeps trims from passing it.
    pub action: Option<String>,
    /// The table that gets the rows, if its name is another. It is made if it is missing.
    pub into: Option<String>,
    /// Where to start. A position that was kept wins over it.
    pub start: Start,
    /// Only rows whose filter column passes.
    pub filter: Option<Filter>,
    /// Whether to start at the next new row, rather than fail, if the start has been trimmed.
    pub reset_offset: bool,
}

fn name(server: &str, table: &str, action: Option<&str>) -> Result<UpstreamName> {
    Ok(UpstreamName {
        server: server.into(),
        subject: table.parse()?,
        action: action.map(Into::into),
    })
}

impl Client {
    /// Has a table on this server follow one on `server`, and returns the topic. `server` is
    /// `HOST:PORT`, a name that this server has for one, or empty for this one.
    ///
    /// Each row arrives exactly once, through crashes and restarts of either.
    pub fn subscribe_table(
        &self,
        server: &str,
        table: &str,
        options: UpstreamOptions,
    ) -> Result<String> {
        let UpstreamOptions { action, into, start, filter, reset_offset } = options;
        let (upstream, into) =
            (name(server, table, action.as_deref())?, into.as_deref().unwrap_or(table).parse()?);
        let request = SubscribeTable { upstream, into, start, filter, reset_offset };
        let Answer::Topic(topic) = self.call(Call::SubscribeTable(request))? else {
            return Err(unexpected());
        };
        Ok(topic)
    }

    /// Ends that. No row is added after this has returned. Unless `remove_offset`, subscribing
    /// again goes on from where it was.
    pub fn unsubscribe_table(
        &self,
        server: &str,
        table: &str,
        action: Option<&str>,
        remove_offset: bool,
    ) -> Result<()> {
        self.call(Call::UnsubscribeTable { upstream: name(server, table, action)?, remove_offset })
            .map(drop)
    }
}
