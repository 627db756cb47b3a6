//! The `system` tables, which describe the project.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, DurationMillisecondArray, RecordBatch, StringArray,
    TimestampNanosecondArray, UInt64Array,
};
use datafusion::catalog::{MemTable, TableProvider};
use tabletide_engine::{Connection, Session};
use tabletide_model::{FollowerInfo, Result, Storage, SubscriptionInfo, TableInfo, error};

use crate::errors::explain;

pub(crate) const SCHEMA: &str = "system";

type Columns = Vec<(&'static str, ArrayRef)>;

pub(crate) fn table(session: &Session, name: &str) -> Result<Arc<dyn TableProvider>> {
    let columns = match name.to_ascii_lowercase().as_str() {
        "tables" => tables(&session.status().tables),
        "columns" => columns(&session.status().tables),
        "subscriptions" => subscriptions(&session.status().subscriptions),
        "patterns" => patterns(&session.status().followers),
        "connections" => connections(&session.connections()),
        _ => {
            let known = "tables, columns, subscriptions, patterns and connections";
            return Err(error!(NoSuchTable, "there is no system.{name}; system has {known}"));
        }
    };
    let nullable = columns.into_iter().map(|(name, array)| (name, array, true));
    let rows = RecordBatch::try_from_iter_with_nullable(nullable)?;
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).map_err(explain)?))
}

fn texts<'a, T, S: ToString>(rows: &'a [T], cell: impl Fn(&'a T) -> Option<S>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| cell(row).map(|c| c.to_string())).collect::<StringArray>())
}

fn numbers<T>(rows: &[T], cell: impl Fn(&T) -> Option<u64>) -> ArrayRef {
    Arc::new(rows.iter().map(cell).collect::<UInt64Array>())
}

fn tables(all: &[TableInfo]) -> Columns {
    let age = |t: &TableInfo| t.definition.retention.age.map(|age| age.as_millis() as i64);
    let key = |t: &TableInfo| Some(t.definition.dedupe_on.join(",")).filter(|key| !key.is_empty());
    vec![
        ("name", texts(all, |t| Some(&t.subject))),
        ("storage", texts(all, |t| t.definition.storage.map(Storage::name))),
        ("raft_group", numbers(all, |t| t.definition.raft_group.map(u64::from))),
        ("rows", numbers(all, |t| t.rows)),
        ("first_offset", numbers(all, |t| Some(t.offsets.start))),
        ("next_offset", numbers(all, |t| Some(t.offsets.end))),
        ("bytes", numbers(all, |t| Some(t.bytes))),
        ("filter_column", texts(all, |t| t.definition.filter_column.as_ref())),
        ("time_column", texts(all, |t| t.definition.time_column.as_ref())),
        ("dedupe_on", texts(all, key)),
        ("retain_rows", numbers(all, |t| t.definition.retention.rows)),
        ("retain_bytes", numbers(all, |t| t.definition.retention.bytes)),
        ("retain_for", Arc::new(all.iter().map(age).collect::<DurationMillisecondArray>())),
        ("view", texts(all, |t| t.view.as_ref().map(|view| &view.sql))),
        ("late_rows", numbers(all, |t| t.view.as_ref().map(|view| view.late_rows))),
        ("failure", texts(all, |t| t.failure.as_ref())),
    ]
}

fn columns(tables: &[TableInfo]) -> Columns {
    let all =
        tables.iter().flat_map(|t| (0..).zip(t.definition.schema.columns()).map(move |c| (t, c)));
    let all: &Vec<_> = &all.collect();
    vec![
        ("table_name", texts(all, |(table, _)| Some(&table.subject))),
        ("position", numbers(all, |(_, (position, _))| Some(*position))),
        ("name", texts(all, |(_, (_, column))| Some(&column.name))),
        ("type", texts(all, |(_, (_, column))| Some(&column.column_type))),
    ]
}

fn subscriptions(all: &[SubscriptionInfo]) -> Columns {
    vec![
        ("table_name", texts(all, |s| Some(&s.subject))),
        ("action", texts(all, |s| s.action.as_ref())),
        ("peer", texts(all, |s| s.peer.as_ref())),
        ("push", texts(all, |s| s.push.as_ref())),
        ("next_offset", numbers(all, |s| Some(s.offset))),
        ("lag", numbers(all, |s| Some(s.lag))),
        ("trouble", texts(all, |s| s.trouble.as_ref())),
    ]
}

fn patterns(followers: &[FollowerInfo]) -> Columns {
    let all: &Vec<_> =
        &followers.iter().flat_map(|f| f.patterns.iter().map(move |p| (f, p))).collect();
    vec![
        ("pattern", texts(all, |(_, (pattern, _))| Some(pattern))),
        (
            "load_balancing",
            Arc::new(all.iter().map(|(_, (_, on))| Some(*on)).collect::<BooleanArray>()),
        ),
        ("client", texts(all, |(follower, _)| Some(&follower.name))),
        ("peer", texts(all, |(follower, _)| Some(&follower.peer))),
        ("waiting_bytes", numbers(all, |(follower, _)| Some(follower.waiting_bytes))),
        ("unacknowledged", numbers(all, |(follower, _)| Some(follower.unacknowledged))),
    ]
}

fn connections(all: &[Connection]) -> Columns {
    let opened = TimestampNanosecondArray::from_iter_values(all.iter().map(|c| c.opened));
    vec![
        ("id", numbers(all, |c| Some(c.id))),
        ("peer", texts(all, |c| Some(&c.peer))),
        ("door", texts(all, |c| Some(c.door))),
        ("opened", Arc::new(opened.with_timezone("UTC"))),
        ("user_name", texts(all, |c| c.user.as_ref())),
    ]
}
