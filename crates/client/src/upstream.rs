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
    /// The Raft group that `into` is in, or is made in. Each new leader then subscribes again,
    /// until it is unsubscribed with the group.
    pub raft_group: Option<u32>,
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
        let UpstreamOptions { action, into, start, filter, reset_offset, raft_group } = options;
        let (upstream, into) =
            (name(server, table, action.as_deref())?, into.as_deref().unwrap_or(table).parse()?);
        let request = SubscribeTable { upstream, into, start, filter, reset_offset, raft_group };
        let Answer::Topic(topic) = self.call(Call::SubscribeTable(request))? else {
            return Err(unexpected());
        };
        Ok(topic)
    }

    /// Ends that. No row is added after this has returned. Unless `remove_offset`, subscribing
    /// again goes on from where it was.
    ///
    /// If it was subscribed with a Raft group, that must be given here, and this must be the
    /// group's leader. Without it, only the present leader stops, and the next subscribes again.
    pub fn unsubscribe_table(
        &self,
        server: &str,
        table: &str,
        action: Option<&str>,
        remove_offset: bool,
        raft_group: Option<u32>,
    ) -> Result<()> {
        let upstream = name(server, table, action)?;
        let call = Call::UnsubscribeTable { upstream, remove_offset, raft_group };
        if raft_group.is_some() { self.call_at(None, call) } else { self.call(call) }.map(drop)
    }
}
