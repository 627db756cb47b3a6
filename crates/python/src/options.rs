//! Arguments, as the package hands them over, in the Rust client's terms.

use std::path::PathBuf;

use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use tabletide_client::{self as rust, Column, ColumnType, Result, Schema, Start, Stop, TlsMode};
use tabletide_model::convert::parse_duration;

use crate::wait::duration;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Options {
    project: String,
    name: Option<String>,
    user: Option<String>,
    password: Option<String>,
    tls: Option<bool>,
    tls_ca: Option<PathBuf>,
    zone: Option<String>,
    connect_timeout: Option<f64>,
    publish_timeout: Option<f64>,
    silence_timeout: Option<f64>,
}

impl From<Options> for rust::Options {
    fn from(given: Options) -> Self {
        let (default, or) = (Self::default(), |s: Option<f64>, or| s.map_or(or, |_| duration(s)));
        let mode = |on| if on { TlsMode::On } else { TlsMode::Off };
        let mode = given.tls.map_or(TlsMode::Auto, mode);
        Self {
            project: given.project,
            name: given.name.unwrap_or(default.name),
            credentials: given
                .user
                .zip(given.password)
                .map(|(user, own)| rust::Credentials::new(user, own)),
            tls: rust::Tls { mode, ca: given.tls_ca, server_name: None },
            zone: given.zone,
            connect_timeout: or(given.connect_timeout, default.connect_timeout),
            publish_timeout: or(given.publish_timeout, default.publish_timeout),
            silence_timeout: or(given.silence_timeout, default.silence_timeout),
            failover: default.failover,
        }
    }
}

#[derive(FromPyObject)]
pub(crate) enum Type {
    #[pyo3(annotation = "str")]
    Spelled(String),
    #[pyo3(annotation = "pyarrow.DataType")]
    Arrow(PyArrowType<arrow_schema::DataType>),
}

impl Type {
    pub(crate) fn column(self, name: String) -> Result<Column> {
        let column_type = match self {
            Self::Spelled(text) => text.parse(),
            Self::Arrow(arrow) => ColumnType::from_arrow(&arrow.0),
        };
        let column_type = column_type.map_err(|e| e.within(format_args!("column {name:?}")))?;
        Ok(Column::new(name, column_type))
    }
}

#[derive(FromPyObject)]
pub(crate) enum Columns {
    #[pyo3(annotation = "str")]
    Spelled(String),
    #[pyo3(annotation = "dict")]
    Named(Vec<(String, Type)>),
    #[pyo3(annotation = "pyarrow.Schema")]
    Arrow(PyArrowType<arrow_schema::Schema>),
}

impl Columns {
    pub(crate) fn parse(self) -> Result<Schema> {
        match self {
            Self::Spelled(text) => text.parse(),
            Self::Arrow(arrow) => Schema::from_arrow(&arrow.0),
            Self::Named(named) => {
                Schema::new(named.into_iter().map(|(n, of)| of.column(n)).collect::<Result<_>>()?)
            }
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Definition {
    columns: Columns,
    storage: Option<String>,
    filter_column: Option<String>,
    time_column: Option<String>,
    dedupe_on: Vec<String>,
    retain_rows: Option<u64>,
    retain_bytes: Option<u64>,
    retain_for: Option<String>,
    raft_group: Option<u32>,
}

impl Definition {
    pub(crate) fn parse(self) -> Result<rust::Definition> {
        let schema = self.columns.parse()?;
        let storage = self.storage.as_deref().map(str::parse).transpose()?;
        let age = self.retain_for.as_deref().map(parse_duration).transpose()?;
        Ok(rust::Definition {
            schema,
            storage,
            filter_column: self.filter_column,
            time_column: self.time_column,
            dedupe_on: self.dedupe_on,
            retention: rust::Retention { rows: self.retain_rows, bytes: self.retain_bytes, age },
            raft_group: self.raft_group,
        })
    }
}

#[derive(FromPyObject)]
pub(crate) enum Time {
    #[pyo3(annotation = "int")]
    Nanos(i64),
    #[pyo3(annotation = "str")]
    Text(String),
}

impl From<Time> for rust::Time {
    fn from(time: Time) -> Self {
        match time {
            Time::Nanos(nanos) => Self::Nanos(nanos),
            Time::Text(text) => Self::Text(text),
        }
    }
}

#[derive(FromPyObject)]
enum Filter {
    Values { values: Vec<String> },
    Range { low: String, high: String },
    Hash { of: u32, first: u32, end: u32 },
}

impl From<Filter> for rust::Filter {
    fn from(filter: Filter) -> Self {
        match filter {
            Filter::Values { values } => Self::Values(values),
            Filter::Range { low, high } => Self::Range(low, high),
            Filter::Hash { of, first, end } => Self::Hash { of, buckets: first..end },
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Group {
    name: String,
    balance: Option<String>,
    ack_timeout: Option<f64>,
    max_attempts: Option<u32>,
    dead_letter: Option<String>,
}

impl Group {
    fn parse(self) -> Result<rust::Group> {
        let default = rust::Group::from(self.name.as_str());
        Ok(rust::Group {
            name: self.name,
            balance: self.balance.as_deref().map(str::parse).transpose()?,
            ack_timeout: self.ack_timeout.map_or(default.ack_timeout, |s| duration(Some(s))),
            max_attempts: self.max_attempts.unwrap_or(default.max_attempts),
            dead_letter: self.dead_letter.as_deref().map(str::parse).transpose()?,
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Subscribe {
    action: Option<String>,
    offset: Option<String>,
    stop: Option<u64>,
    follow: bool,
    since: Option<Time>,
    until: Option<Time>,
    reset_offset: bool,
    filter: Option<Filter>,
    r#where: Option<String>,
    columns: Option<Vec<String>>,
    with_times: bool,
    auto_ack: bool,
    reconnect: bool,
    conflate: bool,
    group: Option<Group>,
    load_balancing: bool,
    gather_messages: bool,
}

impl Subscribe {
    pub(crate) fn parse(self) -> Result<rust::SubscribeOptions> {
        type Options = rust::SubscribeOptions;
        fn set<T>(options: Options, given: Option<T>, set: fn(Options, T) -> Options) -> Options {
            given.into_iter().fold(options, set)
        }
        let end = if self.follow { Stop::Never } else { Stop::AtEnd };
        let start = self.offset.as_deref().map(str::parse::<Start>).transpose()?;
        let mut options = Options::default().stop(self.stop.map_or(end, Stop::At));
        options = set(options, start, Options::start);
        options = set(options, self.action.as_deref(), Options::action);
        options = set(options, self.since, Options::since);
        options = set(options, self.until, Options::until);
        options = set(options, self.filter.map(Into::into), Options::filter);
        options = set(options, self.r#where.as_deref(), Options::where_);
        options = set(options, self.columns, Options::columns);
        options = set(options, self.group.map(Group::parse).transpose()?, Options::group);
        options = if self.with_times { options.with_times() } else { options };
        Ok(options
            .reset_offset(self.reset_offset)
            .auto_ack(self.auto_ack)
            .conflate(self.conflate)
            .load_balancing(self.load_balancing)
            .gather_messages(self.gather_messages)
            .reconnect(self.reconnect))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Push {
    action: Option<String>,
    offset: String,
    filter: Option<Filter>,
    allow_exists: bool,
    reset_offset: bool,
}

impl Push {
    pub(crate) fn parse(self) -> Result<rust::PushOptions> {
        let Self { action, offset, filter, allow_exists, reset_offset } = self;
        let (start, filter) = (offset.parse()?, filter.map(Into::into));
        Ok(rust::PushOptions { action, start, filter, allow_exists, reset_offset })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Upstream {
    action: Option<String>,
    into: Option<String>,
    offset: String,
    filter: Option<Filter>,
    reset_offset: bool,
    raft_group: Option<u32>,
}

impl Upstream {
    pub(crate) fn parse(self) -> Result<rust::UpstreamOptions> {
        let Self { action, into, offset, filter, reset_offset, raft_group } = self;
        let (start, filter) = (offset.parse()?, filter.map(Into::into));
        Ok(rust::UpstreamOptions { action, into, start, filter, reset_offset, raft_group })
    }
}
