//! Sending messages: one at a time, or pipelined.

mod bundler;
mod sender;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
pub(crate) use bundler::Bundler;
pub use sender::{Sender, Sent};
use tabletide_model::{Balance, Label, Outcome, Result};
use tabletide_wire::{Answer, Message};

use crate::Client;
use crate::link::unexpected;
use crate::publish::Connection;

impl Client {
    /// Sends rows as one message to a subject or pattern that is no table's name, and returns how
    /// many subscribers got it. With `balance`, one member of the pool gets it, and so does each
    /// subscriber that is not in the pool.
    pub fn send(&self, subject: &str, data: &RecordBatch, balance: Option<Balance>) -> Result<u64> {
        self.send_labelled(subject, data, Label { balance, ..Label::default() })
    }

    /// A pipelined sender.
    pub fn sender(&self) -> Result<Sender> {
        Sender::open(self)
    }

    /// Sends a CONTROL message, and returns how many subscribers got it. Each runs the command on
    /// the subscription that it came by, if its client has [enabled](Self::enable_commands) that.
    pub fn control(&self, subject: &str, command: &str) -> Result<u64> {
        command.parse::<crate::Command>()?;
        let column: ArrayRef = Arc::new(StringArray::from(vec![command]));
        let data = RecordBatch::try_from_iter([("command", column)])?;
        self.send_labelled(subject, &data, Label { control: true, ..Label::default() })
    }

    /// Sets `enable_control_msgs`: the commands that CONTROL messages may run on this client's
    /// subscriptions. It starts empty. `_all` stands for all, and `!NAME` leaves one out.
    pub fn enable_commands(&self, commands: &[impl AsRef<str>]) -> Result<()> {
        let list: Vec<_> =
            commands.iter().map(|name| name.as_ref().trim().to_ascii_lowercase()).collect();
        crate::Command::check_enabled(&list).map(|()| *self.0.enabled_commands.lock() = list)
    }

    /// Its `enable_control_msgs`.
    pub fn enabled_commands(&self) -> Vec<String> {
        self.0.enabled_commands.lock().clone()
    }

    fn send_labelled(&self, subject: &str, data: &RecordBatch, label: Label) -> Result<u64> {
        let idle = self.idle_connection(None, |idle| idle.link.node.is_none());
        let mut connection = idle.map_or_else(|| self.dial().map(Connection::new), Ok)?;
        let link = &mut connection.link;
        let unknown = |error: tabletide_model::Error| error.with_outcome(Outcome::Unknown);
        connection.bundler.add(subject, data, label, &mut link.outbox)?;
        let Message::Answer(answer) =
            link.flush().and_then(|()| link.reply(None)).map_err(unknown)?
        else {
            return Err(unexpected());
        };
        self.put_back(connection);
        let Answer::Sent(received) = *answer? else { return Err(unexpected()) };
        Ok(received)
    }
}
