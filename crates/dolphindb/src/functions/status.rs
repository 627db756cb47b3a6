//! Subscriptions, storage and Raft groups as they stand. What this server does not have is null.

use std::collections::BTreeMap;

use tabletide_access::Right;
use tabletide_model::{
    NodeInfo, RaftGroupInfo, Result, Status, Storage, TableInfo, UpstreamInfo, ensure, error,
};

use super::following::known_topic;
use super::rows::target;
use super::sharing::raft_group;
use super::{Arguments, Function};
use crate::feeds::{self, Entry};
use crate::script::Machine;
use crate::value::{Base, Object, Table, Vector};

pub(super) const ALL: &[Function] = &[
    acts!("getStreamingStat", "name?", streaming_stat),
    acts!("getPersistenceMeta", "table", persistence),
    acts!("getStreamingLeader", "raftGroup", leader),
    acts!("getStreamingRaftGroups", "", raft_groups),
    acts!("getClusterPerf", "includeMaster?", cluster),
];

fn texts<T>(rows: &[T], cell: impl Fn(&T) -> String) -> Vector {
    Vector::texts(rows.iter().map(cell))
}

fn short_name(table: &TableInfo) -> String {
    table.subject.as_str()[1..].into()
}

fn published(all: &[(&TableInfo, Entry)]) -> Result<Table> {
    Table::new([
        ("tableName", texts(all, |(table, _)| short_name(table))),
        ("subscriber", texts(all, |(_, entry)| entry.subscriber.address.to_string())),
        (
            "msgOffset",
            Vector::longs(Vec::from_iter(all.iter().map(|(_, entry)| entry.last_sent()))),
        ),
        ("actions", texts(all, |(_, entry)| entry.subscriber.action.clone().unwrap_or_default())),
    ])
}

/// A subscriber reads the log at its own pace, so none has a queue.
fn queues(first: &str, tables: BTreeMap<String, Vec<String>>) -> Result<Table> {
    Table::new([
        (first, Vector::texts(tables.keys())),
        ("queueDepthLimit", Vector::nulls(Base::Long, tables.len())),
        ("queueDepth", Vector::nulls(Base::Long, tables.len())),
        ("tables", Vector::texts(tables.values().map(|names| names.join(",")))),
    ])
}

fn workers(machine: &Machine, all: &[UpstreamInfo]) -> Result<Table> {
    Table::new([
        ("workerId", Vector::ints(Vec::from_iter(1..=all.len() as i32))),
        ("topic", texts(all, |found| known_topic(machine, &found.upstream))),
        (
            "lastMsgId",
            Vector::longs(Vec::from_iter(all.iter().map(|found| found.offset as i64 - 1))),
        ),
        ("lastErrMsg", texts(all, |found| found.trouble.clone().unwrap_or_default())),
    ])
}

async fn streaming_stat(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let session = machine.session()?;
    let Status { mut tables, mut upstreams, .. } = session.status();
    tables.retain(|table| session.may(Right::Subscribe, &table.subject));
    upstreams.retain(|found| found.active);
    let each = tables
        .iter()
        .flat_map(|table| feeds::of(table.identity).into_iter().map(move |entry| (table, entry)));
    let (all, mut clients) = (each.collect::<Vec<_>>(), BTreeMap::<_, Vec<_>>::new());
    for (table, entry) in &all {
        clients.entry(entry.subscriber.address.to_string()).or_default().push(short_name(table));
    }
    let durable = tables.iter().filter(|table| table.definition.storage == Some(Storage::Durable));
    let durable = Some(durable.map(short_name).collect::<Vec<_>>()).filter(|all| !all.is_empty());
    let own_site = format!("{}:{}", machine.site.address, machine.site.alias);
    let mut publishers: Vec<_> =
        upstreams.iter().map(|found| found.upstream.server.as_str()).collect();
    publishers.sort_unstable();
    publishers.dedup();
    let parts = [
        ("pubConns", queues("client", clients)?),
        ("pubTables", published(&all)?),
        (
            "subConns",
            Table::new([(
                "publisher",
                texts(&publishers, |&name| if name.is_empty() { &own_site } else { name }.into()),
            )])?,
        ),
        ("subWorkers", workers(machine, &upstreams)?),
        (
            "persistWorkers",
            queues("workerId", durable.map(|all| ("0".into(), all)).into_iter().collect())?,
        ),
    ];
    let mut parts = parts.into_iter().map(|(name, table)| (name, Object::from(table)));
    let Some(wanted) = given.optional("name", Object::as_text)? else {
        return Object::dictionary(parts);
    };
    let found = parts.find(|part| part.0 == wanted).map(|part| part.1);
    found.ok_or_else(|| error!(Invalid, "{wanted:.60} is not supported"))
}

async fn persistence(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let Object::Shared(subject) = target(machine, &given)?.0 else {
        return Err(error!(Invalid, "it takes a shared table"));
    };
    let TableInfo { definition, offsets, .. } = machine.info(subject.as_str()).await?;
    ensure!(definition.storage == Some(Storage::Durable), Invalid, "{subject} is not persisted");
    let minutes = definition.retention.age.map(|age| (age.as_secs() / 60) as i64);
    Object::dictionary([
        ("totalSize", Object::long(offsets.end as i64)),
        ("sizeOnDisk", Object::long((offsets.end - offsets.start) as i64)),
        ("diskOffset", Object::long(offsets.start as i64)),
        ("sizeInMemory", Object::long(None)),
        ("memoryOffset", Object::long(None)),
        ("asynWrite", Object::bool(false)),
        ("compress", Object::bool(false)),
        ("retentionMinutes", Object::long(minutes)),
        ("raftGroup", Object::whole(definition.raft_group.map_or(-1, i64::from))),
    ])
}

fn group(machine: &Machine, number: Option<u32>) -> Result<Option<RaftGroupInfo>> {
    let Some(number) = number else { return Ok(None) };
    let found = machine.session()?.status().raft.into_iter().find(|found| found.group == number);
    found.map(Some).ok_or_else(|| error!(Invalid, "there is no Raft group {number}"))
}

fn leader_of(group: &RaftGroupInfo) -> Option<&NodeInfo> {
    group.nodes.iter().find(|node| Some(node.node) == group.leader)
}

/// A node knows only its own alias, and calls the others by their numbers.
fn alias(machine: &Machine, group: &RaftGroupInfo, node: &NodeInfo) -> String {
    if node.node == group.node { machine.site.alias.clone() } else { format!("node{}", node.node) }
}

fn sites(machine: &Machine, group: &RaftGroupInfo) -> Vec<String> {
    group
        .nodes
        .iter()
        .map(|node| format!("{}:{}", node.address, alias(machine, group, node)))
        .collect()
}

/// For a replicated table, the SDKs want its columns' names with the nodes to fall back on.
pub(super) fn fallback_sites(
    machine: &Machine,
    table: &TableInfo,
    names: Object,
) -> Result<Object> {
    match group(machine, table.definition.raft_group)? {
        Some(group) => {
            Object::tuple(vec![names, Object::Vector(Vector::texts(sites(machine, &group)))])
        }
        None => Ok(names),
    }
}

async fn leader(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let group = group(machine, raft_group(&given)?)?
        .ok_or_else(|| error!(Invalid, "raftGroup is missing"))?;
    let leader = leader_of(&group).ok_or_else(|| error!(NotLeader, "the group has no leader"))?;
    Ok(Object::text(alias(machine, &group, leader)))
}

async fn raft_groups(machine: &mut Machine, _: Arguments) -> Result<Object> {
    let mut all = machine.session()?.status().raft;
    all.retain(|group| group.group != tabletide_model::CLUSTER_GROUP);
    let table = Table::new([
        ("id", Vector::ints(Vec::from_iter(all.iter().map(|group| group.group as i32)))),
        ("sites", texts(&all, |group| sites(machine, group).join(","))),
    ]);
    table.map(Object::from)
}

/// The SDKs choose the data node with the least load, and the first if all are alike.
async fn cluster(machine: &mut Machine, given: Arguments) -> Result<Object> {
    given.tuning(&["includeMaster"])?;
    let nodes = match machine.session()?.status().raft.first() {
        Some(group) => {
            let answers = |node: &NodeInfo| node.role != tabletide_model::Role::Unreachable;
            group
                .nodes
                .iter()
                .map(|n| (n.address.clone(), alias(machine, group, n), answers(n)))
                .collect()
        }
        None => vec![(machine.site.address.clone(), machine.site.alias.clone(), true)],
    };
    let same = |value: i32| Vector::ints(vec![value; nodes.len()]);
    let table = Table::new([
        ("host", texts(&nodes, |node| node.0.host.clone())),
        ("port", Vector::ints(Vec::from_iter(nodes.iter().map(|node| i32::from(node.0.port))))),
        ("site", texts(&nodes, |node| format!("{}:{}", node.0, node.1))),
        ("mode", same(0)),
        ("state", Vector::ints(Vec::from_iter(nodes.iter().map(|node| i32::from(node.2))))),
        ("maxConnections", same(i32::MAX)),
        ("connectionNum", same(0)),
        ("workerNum", same(0)),
        ("executorNum", same(0)),
        ("name", texts(&nodes, |node| node.1.clone())),
        ("publicName", texts(&nodes, |node| node.0.host.clone())),
    ]);
    table.map(Object::from)
}
