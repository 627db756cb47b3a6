//! Makes tables on the server, and drops them.

use std::time::{Duration, Instant};

use tabletide_model::{
    Code, Definition, Result, Retention, Storage, Subject, TableInfo, ensure, error,
};

use super::rows::{publish, target};
use super::{Arguments, Function};
use crate::script::Machine;
use crate::value::{Object, Stream, Table, Type};

/// DolphinDB raises a smaller `cacheSize` to this.
const LEAST_CACHE_ROWS: usize = 1000;
/// An SDK unsubscribes by closing its connection, and the news may come after its next call.
const CLOSING: Duration = Duration::from_millis(500);
const LOOK_AGAIN: Duration = Duration::from_millis(5);

pub(super) const ALL: &[Function] = &[
    acts!("share", "table sharedName", share),
    acts!(
        "enableTableShareAndPersistence",
        "table tableName asynWrite? compress? cacheSize? retentionMinutes? flushMode? preCache? \
         cachePurgeTimeColumn? cachePurgeInterval? cacheRetentionTime?",
        persist
    ),
    acts!(
        "enableTableShareAndCachePurge",
        "table tableName cacheSize? cachePurgeTimeColumn? cachePurgeInterval? cacheRetentionTime?",
        bound
    ),
    acts!(
        "haStreamTable",
        "raftGroup table tableName cacheLimit? keyColumn? retentionMinutes? preCache?",
        replicate
    ),
    acts!("setStreamTableFilterColumn", "table columnName", set_filter_column),
    acts!("getStreamTableFilterColumn", "table", filter_column),
    acts!("existsStreamTable", "tableName", exists),
    acts!("dropStreamTable", "tableName force?", drop_stream_table),
    acts!("undef", "obj objType?", undefine),
    acts!("undefAll", "", async |machine: &mut Machine, _| {
        machine.unset_all();
        Ok(Object::Void)
    }),
    acts!("defined", "names type?", defined),
    acts!("objByName", "name", async |machine: &mut Machine, given: Arguments| {
        machine.resolve(&given.text("name")?)
    }),
];

async fn share(machine: &mut Machine, given: Arguments) -> Result<Object> {
    make(machine, &given, "sharedName", |table| Ok(table.storage(Storage::Memory))).await
}

async fn persist(machine: &mut Machine, given: Arguments) -> Result<Object> {
    given.tuning(&["asynWrite", "compress", "cacheSize", "flushMode", "preCache"])?;
    purge_age(&given)?;
    make(machine, &given, "tableName", |table| durable(table, &given)).await
}

async fn bound(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let rows = given.optional("cacheSize", Object::as_integer)?.filter(|&rows| rows > 0);
    let rows = rows.map(|rows| rows.max(LEAST_CACHE_ROWS as i64) as u64);
    let retention = Retention { rows, bytes: None, age: purge_age(&given)? };
    make(machine, &given, "tableName", |table| {
        Ok(table.storage(Storage::Memory).retention(retention))
    })
    .await
}

async fn replicate(machine: &mut Machine, given: Arguments) -> Result<Object> {
    given.tuning(&["cacheLimit", "preCache"])?;
    let (raft_group, outline) = (raft_group(&given)?, machine.outline(given.get("table"))?);
    ensure!(raft_group.is_some(), Invalid, "raftGroup is missing");
    let key = given.optional("keyColumn", Object::as_texts)?;
    let key = key.map(|key| key.iter().map(|name| outline.spelling(name)).collect()).transpose()?;
    make(machine, &given, "tableName", |table| {
        let dedupe_on = key.unwrap_or(table.dedupe_on.clone());
        durable(Definition { raft_group, dedupe_on, ..table }, &given)
    })
    .await
}

pub(super) fn raft_group(given: &Arguments) -> Result<Option<u32>> {
    let group = given.optional("raftGroup", Object::as_integer)?.filter(|&group| group != -1);
    group.map(u32::try_from).transpose().map_err(|_| error!(Invalid, "there is no such raftGroup"))
}

fn durable(table: Definition, given: &Arguments) -> Result<Definition> {
    let minutes = given.optional("retentionMinutes", Object::as_count)?;
    let age = minutes.map(|minutes| Duration::from_secs((minutes as u64).saturating_mul(60)));
    Ok(table.storage(Storage::Durable).retention(Retention { age, ..Retention::default() }))
}

/// How long rows stay in memory, if that is given.
fn purge_age(given: &Arguments) -> Result<Option<Duration>> {
    let duration = |value: &Object| match value {
        Object::Duration(duration) => Ok(*duration),
        other => Err(other.not("a duration")),
    };
    let column = given.optional("cachePurgeTimeColumn", Object::as_text)?;
    let (interval, age) = (
        given.optional("cachePurgeInterval", duration)?,
        given.optional("cacheRetentionTime", duration)?,
    );
    let together = column.is_some() == age.is_some() && interval.is_some() == age.is_some();
    ensure!(
        together,
        Invalid,
        "give cachePurgeTimeColumn, cachePurgeInterval and cacheRetentionTime together"
    );
    Ok(age)
}

/// Shares the `table` argument. A table that was made in the same way is kept, with its rows.
async fn make(
    machine: &mut Machine,
    given: &Arguments,
    parameter: &str,
    define: impl FnOnce(Definition) -> Result<Definition>,
) -> Result<Object> {
    let (name, (table, variable)) = (given.text(parameter)?, target(machine, given)?);
    let Object::Table(table) = table else {
        return Err(error!(Invalid, "it takes a table that is not shared yet"));
    };
    let is_free = matches!(machine.variable(&name), None | Some(Object::Void | Object::Shared(_)));
    ensure!(
        is_free || variable.as_ref() == Some(&name),
        Invalid,
        "a variable is called {name}; undef it"
    );
    let (subject, session): (Subject, _) = (name.parse()?, machine.session()?.clone());
    let Stream { key, filter_column } = table.stream.clone().unwrap_or_default();
    let mut definition = define(Definition { dedupe_on: key, ..table.schema()?.into() })?;
    definition.filter_column = match session.latest_table(&subject).await {
        Ok(found) => check_kept(&found, &table).map(|()| found.definition.filter_column)?,
        Err(_) => filter_column.clone(),
    };
    session.create_table(subject.clone(), definition, true).await?;
    if let Some(column) = filter_column {
        session.set_filter_column(&subject, &column).await?;
    }
    if table.rows() > 0 {
        publish(machine, &subject, |columns, needed| {
            columns.conform(&[Object::Table(table)], needed)
        })
        .await?;
    }
    machine.unset(&name);
    variable.iter().try_for_each(|name| machine.set(name, Object::Shared(subject.clone())))?;
    Ok(Object::Void)
}

/// What the engine does not compare: the declared types, and that no rows would be doubled.
fn check_kept(found: &TableInfo, wanted: &Table) -> Result<()> {
    let (subject, columns) = (&found.subject, found.definition.schema.columns());
    if let Some((column, _)) =
        columns.iter().zip(wanted.types()).find(|(c, kind)| Type::of(c) != *kind)
    {
        let (name, kind) = (&column.name, Type::of(column));
        return Err(error!(
            TableExists,
            "table {subject} exists, and its {name} is {kind}; drop it first"
        ));
    }
    let are_apart = found.offsets.is_empty() || wanted.rows() == 0;
    ensure!(are_apart, TableExists, "table {subject} exists and has rows; drop it first");
    Ok(())
}

async fn set_filter_column(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let (table, variable) = target(machine, &given)?;
    let outline = machine.outline(&table)?;
    let column = outline.spelling(&given.text("columnName")?)?;
    match (table, variable, outline.stream.clone()) {
        (Object::Shared(subject), ..) => {
            machine.session()?.clone().set_filter_column(&subject, &column).await?;
        }
        (_, Some(variable), stream) => {
            let stream = Some(Stream { filter_column: Some(column), ..stream.unwrap_or_default() });
            machine.set(&variable, Table { stream, ..Table::clone(&outline) }.into())?;
        }
        _ => return Err(error!(Invalid, "put the table in a variable first")),
    }
    Ok(Object::Void)
}

async fn filter_column(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let column = match target(machine, &given)?.0 {
        Object::Shared(subject) => machine.session()?.table(&subject)?.definition.filter_column,
        own => machine.outline(&own)?.stream.clone().and_then(|stream| stream.filter_column),
    };
    Ok(Object::text(column.unwrap_or_default()))
}

/// `None` if there is no such table.
pub(super) async fn find(machine: &mut Machine, name: &str) -> Result<Option<TableInfo>> {
    match machine.info(name).await {
        Err(error) if error.code() == Code::NoSuchTable => Ok(None),
        found => found.map(Some),
    }
}

async fn exists(machine: &mut Machine, given: Arguments) -> Result<Object> {
    find(machine, &given.text("tableName")?).await.map(|found| Object::bool(found.is_some()))
}

/// Whether a `SHARED` or `VAR` argument is the first.
fn is_shared(given: &Arguments, parameter: &str) -> Result<bool> {
    match given.optional(parameter, Object::as_text)?.as_deref() {
        Some("SHARED") => Ok(true),
        Some("VAR") | None => Ok(false),
        Some(other) => Err(error!(Invalid, "{other:.60} is not supported; give VAR or SHARED")),
    }
}

async fn defined(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let name = given.text("names")?;
    Ok(Object::bool(match is_shared(&given, "type")? {
        true => find(machine, &name).await?.is_some(),
        false => machine.variable(&name).is_some(),
    }))
}

/// As in DolphinDB, it deletes nothing from the disk.
async fn undefine(machine: &mut Machine, given: Arguments) -> Result<Object> {
    for name in given.read("obj", Object::as_texts)? {
        if !is_shared(&given, "objType")? {
            machine.unset(&name);
        } else if let Some(found) = find(machine, &name).await?
            && found.definition.storage == Some(Storage::Memory)
        {
            drop_table(machine, &found.subject).await?;
        }
    }
    Ok(Object::Void)
}

async fn drop_stream_table(machine: &mut Machine, given: Arguments) -> Result<Object> {
    given.tuning(&["force"])?;
    drop_table(machine, &given.text("tableName")?.parse()?).await.map(|()| Object::Void)
}

async fn drop_table(machine: &mut Machine, subject: &Subject) -> Result<()> {
    let (session, began) = (machine.session()?.clone(), Instant::now());
    let subscriber = || {
        let mut all = session.status().subscriptions.into_iter().filter(|s| s.subject == *subject);
        all.find_map(|found| found.push.map(|receiver| receiver.to_string()).or(found.peer))
    };
    while let Some(peer) = subscriber() {
        ensure!(
            began.elapsed() < CLOSING,
            SubscriptionExists,
            "{peer} subscribes to {subject}; stop that first"
        );
        machine.breathe(LOOK_AGAIN).await?;
    }
    machine.puts.close().await;
    session.drop_table(subject).await.map(drop)
}
