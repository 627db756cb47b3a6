//! Tables that follow others.

use tabletide_model::limits::NAME_BYTES;
use tabletide_model::{
    Endpoint, Result, Start, Subject, SubscribeTable, UpstreamInfo, UpstreamName, ensure, error,
};

use super::publishing::{action, topic};
use super::sharing::raft_group;
use super::{Arguments, Function};
use crate::script::Machine;
use crate::value::Object;

/// The offsets of `subscribeTable` that stand for the saved position, and for the oldest row.
const SAVED: i64 = -2;
const EARLIEST: i64 = -3;

pub(super) const ALL: &[Function] = &[
    computes!("xdb", "host port? userId? password?", connection),
    computes!("close", "X", |given| match given.get("X") {
        Object::Server(_) => Ok(Object::Void),
        other => Err(other.not("what xdb gives")),
    }),
    acts!(
        "subscribeTable",
        "server? tableName actionName? offset? handler msgAsTable? batchSize? throttle? hash? reconnect? \
         filter? persistOffset? timeTrigger? handlerNeedMsgId? raftGroup? userId? password? udpMulticast?",
        subscribe
    ),
    acts!(
        "unsubscribeTable",
        "server? tableName actionName? removeOffset? raftGroup?",
        unsubscribe
    ),
    acts!("getTopicProcessedOffset", "topic", processed_offset),
    acts!("removeTopicOffset", "topic", remove_offset),
];

/// A follow outlives its caller, so it logs in as the configuration says, and not with these. They
/// pass because a server without users takes any login, and one with users says what to do.
fn check_login(given: &Arguments) -> Result<()> {
    ["userId", "password"]
        .iter()
        .try_for_each(|name| given.optional(name, Object::as_text).map(drop))
}

/// `xdb(host, port, …)` or `xdb(alias)`. Nothing is dialled until it is used.
fn connection(given: &Arguments) -> Result<Object> {
    let (host, port) = (given.text("host")?, given.get("port"));
    ensure!(host.len() <= NAME_BYTES, Limit, "a host may have at most {NAME_BYTES} bytes");
    ensure!(port.as_text().is_err(), Invalid, "the login for {host} belongs in the configuration");
    check_login(given)?;
    let Some(port) = given.optional("port", Object::as_integer)? else {
        return Ok(Object::Server(host));
    };
    let port = port.try_into().map_err(|_| error!(Invalid, "{port} is not a port"))?;
    Ok(Object::Server(Endpoint { host, port }.to_string()))
}

/// The upstream as the engine spells it.
fn upstream(machine: &Machine, given: &Arguments) -> Result<UpstreamName> {
    let server = match given.get("server") {
        Object::Server(server) => server.clone(),
        _ => given.optional("server", Object::as_text)?.unwrap_or_default(),
    };
    let is_here = server.eq_ignore_ascii_case(&machine.site.alias);
    let server = if is_here { String::new() } else { server.to_ascii_lowercase() };
    Ok(UpstreamName { server, subject: given.text("tableName")?.parse()?, action: action(given)? })
}

fn handler(value: &Object) -> Result<Subject> {
    match value {
        Object::Shared(subject) => Ok(subject.clone()),
        Object::Function("append!" | "tableInsert", first) if first.len() == 1 => {
            handler(&first[0])
        }
        _ => Err(error!(Invalid, "only a shared table is supported, or append!{{table}}")),
    }
}

fn find(machine: &Machine, is_it: impl Fn(&UpstreamName) -> bool) -> Result<Option<UpstreamInfo>> {
    Ok(machine.session()?.status().upstreams.into_iter().find(|found| is_it(&found.upstream)))
}

/// A topic as far as it is known without dialling, which leaves out another server's alias.
pub(super) fn known_topic(machine: &Machine, name: &UpstreamName) -> String {
    let site = match name.server.as_str() {
        "" => format!("{}:{}", machine.site.address, machine.site.alias),
        server => format!("{server}:"),
    };
    topic(&site, name.subject.as_str(), name.action.as_deref())
}

async fn subscribe(machine: &mut Machine, given: Arguments) -> Result<Object> {
    given.refuse(&["timeTrigger", "handlerNeedMsgId", "udpMulticast"])?;
    given.tuning(&["msgAsTable", "batchSize", "throttle", "hash", "reconnect", "persistOffset"])?;
    let (name, into) = (upstream(machine, &given)?, given.read("handler", handler)?);
    check_login(&given)?;
    let raft_group = raft_group(&given)?;
    let offset = given.optional("offset", Object::as_integer)?.unwrap_or(-1);
    let (session, host) = (machine.session()?.clone(), machine.host.clone());
    let table = name.server.is_empty().then(|| session.table(&name.subject)).transpose()?;
    let filter = machine.filter(given.get("filter"), table.as_ref().map(|t| &t.definition)).await?;
    let is_same = session.upstream(&name).is_some_and(|found| {
        found.state().filter == filter && found.state().is_highly_available == raft_group.is_some()
    });
    match find(machine, |found| *found == name)? {
        // A subscription outlives a restart here, and a set-up script must be able to run again.
        Some(found) if found.active && found.into == into && is_same => {
            return Ok(Object::text(known_topic(machine, &name)));
        }
        Some(found) if !found.active && offset != SAVED => {
            host.unsubscribe_table(&session, name.clone(), true, raft_group).await?;
        }
        _ => {}
    }
    let start = if offset == EARLIEST { Start::Earliest } else { offset.into() };
    let request = SubscribeTable {
        upstream: name.clone(),
        into,
        start,
        filter,
        reset_offset: false,
        raft_group,
    };
    let theirs = host.subscribe_table(&session, request).await?;
    let site = theirs.split('/').next().unwrap_or_default();
    // A host keeps the name that the caller gave it.
    let site = match site.rsplit_once(':').filter(|_| name.server.contains(':')) {
        Some((_, alias)) => format!("{}:{alias}", name.server),
        None if name.server.is_empty() => {
            format!("{}:{}", machine.site.address, machine.site.alias)
        }
        None => site.into(),
    };
    Ok(Object::text(topic(&site, &given.text("tableName")?, name.action.as_deref())))
}

async fn unsubscribe(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let name = upstream(machine, &given)?;
    let raft_group = raft_group(&given)?;
    let remove_offset = given.optional("removeOffset", Object::as_bool)?.unwrap_or(true);
    let (session, host) = (machine.session()?.clone(), machine.host.clone());
    host.unsubscribe_table(&session, name, remove_offset, raft_group).await.map(|()| Object::Void)
}

fn by_topic(machine: &Machine, given: &Arguments) -> Result<Option<UpstreamInfo>> {
    let wanted = given.text("topic")?.to_ascii_lowercase();
    let site = wanted.split('/').next().unwrap_or_default();
    let (address, alias) = site.rsplit_once(':').unwrap_or((site, site));
    let is_own_site = |address: &str| {
        address.ends_with(&format!(":{}", machine.site.address.port))
            && alias.eq_ignore_ascii_case(&machine.site.alias)
    };
    let is_named = |name: &UpstreamName| {
        topic(site, name.subject.as_str(), name.action.as_deref()).eq_ignore_ascii_case(&wanted)
    };
    let is_there = |name: &UpstreamName| match name.server.as_str() {
        "" => is_own_site(address),
        server => server == address || server == alias,
    };
    // A server that the operator has named may call itself something else.
    let by_other_name = || {
        find(machine, |name| {
            is_named(name) && !name.server.is_empty() && !name.server.contains(':')
        })
    };
    find(machine, |name| is_named(name) && is_there(name))?
        .map_or_else(by_other_name, |found| Ok(Some(found)))
}

async fn processed_offset(machine: &mut Machine, given: Arguments) -> Result<Object> {
    Ok(Object::long(by_topic(machine, &given)?.map_or(-1, |found| found.offset as i64 - 1)))
}

async fn remove_offset(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let Some(found) = by_topic(machine, &given)? else { return Ok(Object::Void) };
    ensure!(
        !found.active,
        SubscriptionExists,
        "{} needs its position; unsubscribe first",
        found.into
    );
    let (session, host) = (machine.session()?.clone(), machine.host.clone());
    let raft_group = session.table(&found.into)?.definition.raft_group;
    host.unsubscribe_table(&session, found.upstream, true, raft_group).await.map(|()| Object::Void)
}
