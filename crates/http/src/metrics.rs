//! `GET /metrics`: what the user may see of every project, for Prometheus.

use std::collections::BTreeMap;
use std::fmt;

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tabletide_engine::{Session, Syncs};
use tabletide_model::{LinkInfo, RaftGroupInfo, Role, SubscriptionInfo, TableInfo, error};

use crate::caller::Caller;
use crate::refusal::Answer;
use crate::workers::EXPORTS;

const KIND: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The series of one metric. Those beyond are counted in `series_left_out`.
const SERIES: usize = 10_000;

/// A name, whether it only grows, and what it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Metric(&'static str, Kind, &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Counter,
    /// Of several values with the same labels, it shows the largest.
    Largest,
    Gauge,
}

use Kind::{Counter, Gauge, Largest};

const ROWS_IN: Metric = Metric("published_rows", Counter, "Rows that a table has taken in.");
const BYTES_IN: Metric = Metric("published_bytes", Counter, "The size of those rows.");
const ROWS: Metric = Metric("table_rows", Gauge, "Rows that a table retains.");
const BYTES: Metric = Metric("table_bytes", Gauge, "The size of those rows.");
const FAILED: Metric = Metric("table_failed", Gauge, "Whether a table or view has failed.");
const LATE: Metric = Metric("view_late_rows", Counter, "Rows that came too late for a view.");
const MESSAGES: Metric = Metric("messages", Counter, "Messages sent to a subject.");
const WAITING: Metric =
    Metric("waiting_bytes", Gauge, "Messages that subscribers have yet to get.");
const SUBSCRIBERS: Metric = Metric("subscribers", Gauge, "Connected subscribers.");
const LAG: Metric =
    Metric("lag_rows", Largest, "Rows that the slowest subscriber has yet to take.");
const CONNECTIONS: Metric = Metric("connections", Gauge, "Clients that are connected.");
const FOLLOWING: Metric = Metric("following", Gauge, "Whether a table is following its upstream.");
const LINKED: Metric = Metric("link_connected", Gauge, "Whether a link is up.");
const LINK_ROWS: Metric = Metric("link_rows", Counter, "Rows that have crossed a link.");
const LINK_MESSAGES: Metric =
    Metric("link_messages", Counter, "Messages that have crossed a link.");
const TERM: Metric = Metric("raft_term", Gauge, "A group's term.");
const IS_LEADER: Metric = Metric("raft_is_leader", Gauge, "Whether this node leads a group.");
const HAS_LEADER: Metric = Metric("raft_has_leader", Gauge, "Whether any node leads a group.");
const NODE_UP: Metric = Metric("raft_node_up", Gauge, "Whether a node answers and is undamaged.");
const NODE_LAG: Metric = Metric("raft_lag_commits", Gauge, "Commits that a node is behind.");
const MEMORY: Metric = Metric("resident_memory_bytes", Gauge, "The memory that the process uses.");
const LEFT_OUT: Metric = Metric("series_left_out", Gauge, "Series beyond the limit of a metric.");

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
struct Readings {
    series: BTreeMap<Metric, BTreeMap<Labels, u64>>,
    left_out: u64,
    syncs: Option<Syncs>,
}

pub(crate) async fn metrics(Caller { session, .. }: Caller) -> Answer {
    let read = move || {
        let mut readings = Readings { syncs: session.syncs(), ..Readings::default() };
        session.projects()?.iter().for_each(|project| readings.project(project));
        readings.server(&session);
        let (mut registry, mut body) = (Registry::with_prefix("tabletide"), String::new());
        registry.register_collector(Box::new(readings));
        text::encode(&mut body, &registry).map_err(|e| error!(Io, "cannot write metrics: {e}"))?;
        Ok(body)
    };
    Ok(([(header::CONTENT_TYPE, KIND)], EXPORTS.run(read).await?).into_response())
}

/// It is known only where there is a `/proc`, and told only to an admin.
pub(crate) fn resident_bytes(session: &Session) -> Option<u64> {
    session.check_admin().ok()?;
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}

impl Readings {
    fn add(&mut self, metric: Metric, labels: &[(&'static str, &str)], value: impl Into<u64>) {
        let labels = Labels::from_iter(labels.iter().map(|&(name, value)| (name, value.into())));
        let series = self.series.entry(metric).or_default();
        if series.len() >= SERIES && !series.contains_key(&labels) {
            self.left_out += 1;
            return;
        }
        let (all, value) = (series.entry(labels).or_default(), value.into());
        *all = if metric.1 == Largest { value.max(*all) } else { value + *all };
    }

    fn project(&mut self, session: &Session) {
        let (status, project) = (session.status(), ("project", session.project()));
        status.tables.iter().for_each(|table| self.table(session, table));
        for SubscriptionInfo { subject, action, peer, lag, .. } in &status.subscriptions {
            let action = ("action", action.as_deref().unwrap_or_default());
            let labels = [project, ("table", subject.as_str()), action];
            self.add(LAG, &labels, *lag);
            self.add(SUBSCRIBERS, &labels, peer.is_some());
        }
        for (subject, count) in session.messages() {
            self.add(MESSAGES, &[project, ("subject", subject.as_str())], count);
        }
        self.add(
            WAITING,
            &[project],
            status.followers.iter().map(|f| f.waiting_bytes).sum::<u64>(),
        );
        for info in &status.upstreams {
            let upstream = info.upstream.to_string();
            let labels = [project, ("table", info.into.as_str()), ("upstream", &upstream)];
            self.add(FOLLOWING, &labels, info.active && info.trouble.is_none());
        }
        for connection in session.connections() {
            self.add(CONNECTIONS, &[project, ("door", connection.door)], true);
        }
    }

    fn table(&mut self, session: &Session, table: &TableInfo) {
        let labels = [("project", session.project()), ("table", table.subject.as_str())];
        if let Some(flow) = session.flow(&table.subject) {
            self.add(ROWS_IN, &labels, flow.rows);
            self.add(BYTES_IN, &labels, flow.bytes);
        }
        table.rows.into_iter().for_each(|rows| self.add(ROWS, &labels, rows));
        table.view.iter().for_each(|view| self.add(LATE, &labels, view.late_rows));
        self.add(BYTES, &labels, table.bytes);
        self.add(FAILED, &labels, table.failure.is_some());
    }

    fn server(&mut self, session: &Session) {
        let status = session.status();
        status.links.iter().for_each(|link| self.link(link));
        status.raft.iter().for_each(|group| self.raft(group));
        resident_bytes(session).into_iter().for_each(|bytes| self.add(MEMORY, &[], bytes));
        self.add(LEFT_OUT, &[], self.left_out);
    }

    fn link(&mut self, LinkInfo { address, alias, connected, sent, received, .. }: &LinkInfo) {
        let link = ("link", if address.is_empty() { alias } else { address }.as_str());
        self.add(LINKED, &[link], *connected);
        for (direction, traffic) in [("sent", sent), ("received", received)] {
            self.add(LINK_ROWS, &[link, ("direction", direction)], traffic.rows);
            self.add(LINK_MESSAGES, &[link, ("direction", direction)], traffic.messages);
        }
    }

    fn raft(&mut self, RaftGroupInfo { group, role, term, leader, nodes, .. }: &RaftGroupInfo) {
        let group = ("group", &*group.to_string());
        self.add(TERM, &[group], *term);
        self.add(IS_LEADER, &[group], *role == Role::Leader);
        self.add(HAS_LEADER, &[group], leader.is_some());
        for node in nodes {
            let labels = [group, ("node", &node.node.to_string())];
            self.add(NODE_UP, &labels, !matches!(node.role, Role::Unreachable | Role::Damaged));
            node.lag.into_iter().for_each(|lag| self.add(NODE_LAG, &labels, lag));
        }
    }
}

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (&Metric(name, kind, help), series) in &self.series {
            let metric_type = if kind == Counter { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(name, help, None, metric_type)?;
            for (labels, value) in series {
                let mut one = family.encode_family(labels)?;
                match kind {
                    Counter => one.encode_counter::<NoLabelSet, _, u64>(value, None)?,
                    _ => one.encode_gauge(value)?,
                }
            }
        }
        let Some(syncs) = self.syncs else { return Ok(()) };
        let help = "The time to write and sync a commit group.";
        let mut all =
            encoder.encode_descriptor("sync_seconds", help, None, MetricType::Histogram)?;
        all.encode_histogram::<NoLabelSet>(syncs.seconds, syncs.count(), &syncs.buckets(), None)
    }
}
