//! The JSON in which programs are shown tables and subscriptions, whichever way they ask.

use serde_json::{Value as Json, json};
use tabletide_model::{
    Definition, FollowerInfo, NodeInfo, RaftGroupInfo, Status, Subject, SubscriptionInfo,
    TableInfo, UpstreamInfo,
};

/// A project as programs are shown it.
pub fn status_json(status: &Status) -> Json {
    json!({
        "tables": status.tables.iter().map(table_json).collect::<Json>(),
        "subscriptions": status.subscriptions.iter().map(subscription_json).collect::<Json>(),
        "by_pattern": status.followers.iter().map(follower_json).collect::<Json>(),
        "upstreams": status.upstreams.iter().map(upstream_json).collect::<Json>(),
        "links": status.links,
        "raft": status.raft.iter().map(raft_json).collect::<Json>(),
    })
}

/// A table as programs are shown it.
pub fn table_json(table: &TableInfo) -> Json {
    let TableInfo { subject, definition, offsets, bytes, rows, shape, view, failure, .. } = table;
    let Definition { schema, storage, filter_column, time_column, dedupe_on, retention, .. } =
        definition;
    let columns = schema.columns().iter().map(|c| json!({ "name": c.name, "type": c.column_type }));
    json!({
        "table": subject,
        "storage": storage,
        "shape": shape,
        "rows": rows,
        "earliest_offset": offsets.start,
        "next_offset": offsets.end,
        "bytes": bytes,
        "columns": columns.collect::<Json>(),
        "filter_column": filter_column,
        "time_column": time_column,
        "dedupe_on": dedupe_on,
        "retain_rows": retention.rows,
        "retain_bytes": retention.bytes,
        "retain_seconds": retention.age.map(|age| age.as_secs_f64()),
        "raft_group": definition.raft_group,
        "view": view,
        "failure": failure,
    })
}

fn subscription_json(subscription: &SubscriptionInfo) -> Json {
    let SubscriptionInfo { subject, action, peer, push, offset, lag, trouble } = subscription;
    json!({
        "table": subject,
        "action": action,
        "connected": peer.is_some(),
        "peer": peer,
        "push_to": push.as_ref().map(ToString::to_string),
        "offset": offset,
        "lag": lag,
        "trouble": trouble,
    })
}

fn follower_json(follower: &FollowerInfo) -> Json {
    let FollowerInfo { name, peer, patterns, waiting_bytes, unacknowledged } = follower;
    let pattern = |(pattern, pooled): &(Subject, bool)| json!({ "pattern": pattern, "load_balancing": pooled });
    json!({
        "name": name,
        "peer": peer,
        "patterns": patterns.iter().map(pattern).collect::<Json>(),
        "waiting_bytes": waiting_bytes,
        "unacknowledged": unacknowledged,
    })
}

fn upstream_json(info: &UpstreamInfo) -> Json {
    let UpstreamInfo { upstream, into, active, offset, trouble } = info;
    json!({
        "server": upstream.server,
        "table": upstream.subject,
        "action": upstream.action,
        "into": into,
        "active": active,
        "offset": offset,
        "trouble": trouble,
    })
}

fn raft_json(info: &RaftGroupInfo) -> Json {
    let RaftGroupInfo { group, node, role, term, leader, nodes } = info;
    let node_json = |NodeInfo { node, address, role, lag }: &NodeInfo| json!({ "node": node, "address": address.to_string(), "role": role, "lag": lag });
    json!({
        "group": group,
        "node": node,
        "role": role,
        "term": term,
        "leader": leader,
        "nodes": nodes.iter().map(node_json).collect::<Json>(),
    })
}
