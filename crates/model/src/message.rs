//! Messages: rows that are sent to a subject with no table, and are not stored.

use serde::{Deserialize, Serialize};

use crate::{Balance, Batch, Column, ColumnType, Lease, Result, Schema};

/// The subject to which a server sends its clock each second.
pub const TIME_SUBJECT: &str = "/_time";

/// One message, or many of one row each. They travel as a batch whose first column is the subject.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// The subject's column, and then the messages' own.
    pub schema: Schema,
    /// The rows.
    pub batch: Batch,
    /// How they are to be taken.
    pub label: Label,
}

/// What holds for every message of a bundle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Whether each row is a message.
    pub each_row: bool,
    /// Whether each row is a command for the receivers.
    pub control: bool,
    /// How one member of the pool is chosen. Without it, every subscriber gets them.
    pub balance: Option<Balance>,
    /// Given to the member that was chosen.
    pub lease: Option<Lease>,
    /// Which member that is, if it is at the other end of a link.
    pub member: Option<u64>,
}

impl Bundle {
    /// The schema of a bundle whose messages have these columns.
    pub fn schema_for(columns: &Schema) -> Result<Schema> {
        let subject = Column::new("*subject", ColumnType::Symbol);
        Schema::new([subject].into_iter().chain(columns.columns().iter().cloned()).collect())
    }

    /// How many messages it has.
    pub fn messages(&self) -> usize {
        if self.label.each_row { self.batch.rows() } else { 1 }
    }
}
