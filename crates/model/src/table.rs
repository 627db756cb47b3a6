//! What a table is made with, and what can be said of it.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ColumnType, Offset, Result, Schema, Subject, ensure};

/// What a memory table keeps if it is given no bound in rows or bytes.
pub const MEMORY_TABLE_BYTES: u64 = 256 << 20;

/// Where a table's rows are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    /// On disk, synced before they are acknowledged or delivered.
    Durable,
    /// In memory, within a bound. A restart empties the table.
    Memory,
    /// Only the last publish. Each goes to the subscribers that the table has at that moment.
    Blink,
    /// A view's, which come from other tables.
    View,
    /// A client's, for as long as it shares them.
    Shared,
}

impl Storage {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        ["durable", "memory", "blink", "view", "shared"][self as usize]
    }
}

impl std::str::FromStr for Storage {
    type Err = crate::Error;

    /// One that a table can be made with.
    fn from_str(text: &str) -> Result<Self> {
        let found =
            [Self::Durable, Self::Memory, Self::Blink].into_iter().find(|s| s.name() == text);
        found.ok_or_else(|| {
            crate::error!(Invalid, "{text:?} is no storage; use durable, memory or blink")
        })
    }
}

/// How a table's rows come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// Each cycle's rows take the place of all before.
    Blink,
    /// Rows are only added.
    Append,
    /// Rows are added, replaced and removed.
    Changing,
}

/// Bounds beyond which a table's oldest rows are trimmed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// Keep exactly this many of the newest rows.
    pub rows: Option<u64>,
    /// Keep about this many bytes of the newest rows.
    pub bytes: Option<u64>,
    /// Keep rows for this long after they were committed.
    pub age: Option<Duration>,
}

/// Everything that a table is made with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Its columns.
    pub schema: Schema,
    /// Durable if not given, except on an engine that has no folder.
    pub storage: Option<Storage>,
    /// The column that subscribers' filters look at.
    pub filter_column: Option<String>,
    /// The timestamp or date column that `since` and `until` look at, in place of commit time.
    pub time_column: Option<String>,
    /// The key: of retained rows with the same values in these columns, only the first is kept.
    pub dedupe_on: Vec<String>,
    /// When rows are trimmed.
    pub retention: Retention,
    /// The Raft group that replicates it, on a cluster. Groups are numbered from 2.
    pub raft_group: Option<u32>,
}

impl From<Schema> for Definition {
    fn from(schema: Schema) -> Self {
        Self {
            schema,
            storage: None,
            filter_column: None,
            time_column: None,
            dedupe_on: Vec::new(),
            retention: Retention::default(),
            raft_group: None,
        }
    }
}

impl Definition {
    /// A table with the columns in `text`, such as `sym symbol, price float64`.
    pub fn parse(text: &str) -> Result<Self> {
        text.parse::<Schema>().map(Self::from)
    }

    /// Sets where rows are kept.
    pub fn storage(self, storage: Storage) -> Self {
        Self { storage: Some(storage), ..self }
    }

    /// Sets the filter column.
    pub fn filter_column(self, column: &str) -> Self {
        Self { filter_column: Some(column.into()), ..self }
    }

    /// Sets the time column.
    pub fn time_column(self, column: &str) -> Self {
        Self { time_column: Some(column.into()), ..self }
    }

    /// Sets the key.
    pub fn dedupe_on(self, columns: &[&str]) -> Self {
        Self { dedupe_on: columns.iter().map(|&column| column.into()).collect(), ..self }
    }

    /// Sets when rows are trimmed.
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention, ..self }
    }

    /// Sets the Raft group that replicates it.
    pub fn raft_group(self, group: u32) -> Self {
        Self { raft_group: Some(group), ..self }
    }

    /// Checks that the named columns exist and suit their jobs.
    pub fn check(&self) -> Result<()> {
        use ColumnType::{Bool, Date, List, Timestamp};
        let type_of =
            |name| self.schema.position(name).map(|p| &self.schema.columns()[p].column_type);
        if let Some(name) = &self.filter_column {
            let found = type_of(name)?;
            let suits = !matches!(found, Bool | List(_));
            ensure!(suits, Invalid, "{name:?} is {found}, which a filter column cannot be");
        }
        if let Some(name) = &self.time_column {
            let found = type_of(name)?;
            let suits = matches!(found, Timestamp(..) | Date);
            ensure!(suits, Invalid, "{name:?} is {found}; a time column is a timestamp or a date");
        }
        for (nth, name) in self.dedupe_on.iter().enumerate() {
            let found = type_of(name)?;
            ensure!(
                !matches!(found, List(_)),
                Invalid,
                "{name:?} is a list, which a key cannot be"
            );
            ensure!(!self.dedupe_on[..nth].contains(name), Invalid, "the key names {name:?} twice");
        }
        let keeps_rows = self.retention != Retention::default() || !self.dedupe_on.is_empty();
        ensure!(
            !(keeps_rows && self.storage == Some(Storage::Blink)),
            Invalid,
            "a blink table keeps no rows, so it takes no retention and no key"
        );
        let is_volatile = matches!(self.storage, Some(Storage::Memory | Storage::Blink));
        let suits = self.raft_group.is_none() || !is_volatile;
        ensure!(suits, Invalid, "only a durable table can be in a Raft group");
        let Retention { rows, bytes, age } = self.retention;
        let keeps = rows != Some(0) && bytes != Some(0) && age != Some(Duration::ZERO);
        ensure!(keeps, Invalid, "a retention of 0 would keep nothing; leave it out to keep all");
        Ok(())
    }
}

/// Tells one table from every other, even of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableId(pub u64);

/// Tells one numbering of rows from every other. A memory table gets a new one at each restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity(pub u64);

impl Identity {
    /// Stands for messages, where a table's would be.
    pub const MESSAGES: Self = Self(0);
}

/// A table as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableInfo {
    /// Its name.
    pub subject: Subject,
    /// What it was made with, and the columns added since.
    pub definition: Definition,
    /// What its offsets belong to.
    pub identity: Identity,
    /// From its earliest retained row up to the next new one.
    pub offsets: Range<Offset>,
    /// The approximate size of its retained rows.
    pub bytes: u64,
    /// How many rows it has. That is not known of a view that is computed as it is read.
    pub rows: Option<u64>,
    /// How its rows come and go.
    pub shape: Shape,
    /// What more there is to say of a view.
    pub view: Option<ViewInfo>,
    /// Why it has stopped changing, if it has failed.
    pub failure: Option<String>,
}

impl TableInfo {
    /// Refuses a table whose rows have no lasting offsets. `done` says what cannot be done to it.
    pub fn check_history(&self, done: &str) -> Result<()> {
        let (subject, keeps_rows) = (&self.subject, self.view.is_some() && self.rows.is_some());
        ensure!(
            self.shape == Shape::Append && !keeps_rows,
            Invalid,
            "{subject} has no offsets to resume from, so it cannot be {done}; query it, or subscribe"
        );
        Ok(())
    }
}

/// A view as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewInfo {
    /// The statement that made it.
    pub sql: String,
    /// The columns that tell its rows apart, if there are any.
    pub key: Vec<String>,
    /// How many rows came too late to count.
    pub late_rows: u64,
}

/// The server's word that a publish is in the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// The offsets that its rows were given.
    pub offsets: Range<Offset>,
    /// How many of its rows were dropped because their key was already there.
    pub duplicates: u64,
}

/// A request to begin publishing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenWriter {
    /// The table.
    pub subject: Subject,
    /// A random number that the writer chose.
    pub writer: u64,
    /// A name that only one writer of the table has at a time.
    pub name: Option<String>,
    /// For a writer that comes back, the table that it had.
    pub resume: Option<TableId>,
}

impl OpenWriter {
    /// Checks a writer's name.
    pub fn check_name(name: &str) -> Result<()> {
        crate::check_name("writer", name, "-./:")
    }
}

/// Checks a source position, given whether its writer has a name.
pub fn check_position(position: &[u8], named: bool) -> Result<()> {
    let most = crate::limits::POSITION_BYTES;
    ensure!(named, Invalid, "only a writer with a name can store a position");
    ensure!(position.len() <= most, Limit, "a position may have at most {most} bytes");
    Ok(())
}

/// What a writer needs to know of its table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriterOpened {
    /// Which table it is.
    pub table: TableId,
    /// Its columns.
    pub schema: Schema,
    /// The offset of its next new row.
    pub end: Offset,
    /// The last source position that was stored under the writer's name.
    pub position: Option<Vec<u8>>,
}

/// Which publish of which writer a batch is, so that a retry is stored once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// A random number that the writer chose.
    pub writer: u64,
    /// The writer's count of its publishes, from 0.
    pub sequence: u64,
    /// How many publishes before this one still awaited their acknowledgement.
    pub unacknowledged: u64,
    /// Where the writer has got to in its own source.
    pub position: Option<Vec<u8>>,
}
