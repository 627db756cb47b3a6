//! `tabletide tables` and `tabletide status`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use indicatif::HumanBytes;
use serde_json::Value as Json;
use tabletide_client::{
    Client, FollowerInfo, LinkInfo, Schema, Shape, Storage, Subject, SubscriptionInfo, TableInfo,
    UpstreamInfo, Value,
};
use tabletide_files::{Format, status_json, table_json};
use tabletide_model::batch::{Packer, RowBuilder};
use tabletide_model::{NodeInfo, RaftGroupInfo};

use crate::output::{Output, OutputOptions};
use crate::say;

/// Of one subscription, for people. Programs are shown them all.
const PATTERNS_SHOWN: usize = 8;

#[derive(Args)]
pub(crate) struct Report {
    /// For people, or for programs
    #[arg(long, value_enum, default_value = "table")]
    format: Style,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Style {
    Table,
    Json,
}

impl Report {
    pub(crate) fn tables(self, client: &Client) -> Result<()> {
        let tables = client.tables()?;
        match self.format {
            Style::Json => print_json(&tables.iter().map(table_json).collect()),
            Style::Table => print_tables(&tables),
        }
    }

    pub(crate) fn status(self, client: &Client) -> Result<()> {
        let status = client.status()?;
        if self.format == Style::Json {
            return print_json(&status_json(&status));
        }
        print_tables(&status.tables)?;
        print_subscriptions(&status.subscriptions)?;
        print_followers(&status.followers)?;
        print_upstreams(&status.upstreams)?;
        print_links(&status.links)?;
        print_raft(&status.raft)
    }
}

fn print_json(json: &Json) -> Result<()> {
    Ok(writeln!(io::stdout(), "{json:#}")?)
}

fn print_tables(tables: &[TableInfo]) -> Result<()> {
    if tables.is_empty() {
        say!("there are no tables; make one with `tabletide create` or `tabletide publish`");
        return Ok(());
    }
    let mut listing = Listing::new(
        "table string, storage string, rows uint64, earliest uint64, next uint64, size string, columns string",
    )?;
    for TableInfo { subject, definition, offsets, bytes, rows, shape, .. } in tables {
        let storage = definition.storage.unwrap_or(Storage::Durable).name();
        let group = definition.raft_group.map(|group| format!("{storage} in Raft group {group}"));
        let storage = group.as_deref().unwrap_or(storage);
        let (size, columns) = (HumanBytes(*bytes).to_string(), definition.schema.to_string());
        let [earliest, next] = [offsets.start, offsets.end]
            .map(|offset| (*shape != Shape::Changing).then_some(offset).into());
        let [table, storage, size, columns] =
            [subject.as_str(), storage, &size, &columns].map(Value::from);
        listing.add(&[table, storage, (*rows).into(), earliest, next, size, columns])?;
    }
    listing.print()?;
    print_views(tables)
}

/// The views, and any other table that has failed.
fn print_views(tables: &[TableInfo]) -> Result<()> {
    let mut listing =
        Listing::new("view string, key string, late_rows uint64, state string, sql string")?;
    for TableInfo { subject, view, failure, .. } in tables {
        if view.is_none() && failure.is_none() {
            continue;
        }
        let key = view.as_ref().map(|view| view.key.join(", ")).filter(|key| !key.is_empty());
        let state = failure.as_ref().map_or("live".into(), |why| format!("failed: {why}"));
        let sql = view.as_ref().map(|view| Vec::from_iter(view.sql.split_whitespace()).join(" "));
        let late_rows = view.as_ref().map(|view| view.late_rows).into();
        let [name, state] = [subject.as_str(), &state].map(Value::from);
        listing.add(&[name, key.as_deref().into(), late_rows, state, sql.as_deref().into()])?;
    }
    listing.print_below()
}

fn print_subscriptions(subscriptions: &[SubscriptionInfo]) -> Result<()> {
    let mut listing =
        Listing::new("table string, action string, offset uint64, lag uint64, subscriber string")?;
    for SubscriptionInfo { subject, action, peer, push, offset, lag, trouble } in subscriptions {
        let who = push.as_ref().map(|receiver| format!("push to {receiver}")).or(peer.clone());
        let trouble = trouble.as_ref().map_or(String::new(), |trouble| format!(": {trouble}"));
        let who = who.unwrap_or("not connected".into()) + &trouble;
        let (table, action) = (subject.as_str().into(), action.as_deref().into());
        listing.add(&[table, action, (*offset).into(), (*lag).into(), who.as_str().into()])?;
    }
    listing.print_below()
}

fn print_followers(followers: &[FollowerInfo]) -> Result<()> {
    let mut listing = Listing::new(
        "client string, peer string, waiting string, unacknowledged uint64, patterns string",
    )?;
    for FollowerInfo { name, peer, patterns, waiting_bytes, unacknowledged } in followers {
        let shown = |(pattern, pooled): &(Subject, bool)| {
            format!("{pattern}{}", if *pooled { "" } else { " (load balancing off)" })
        };
        let mut shown: Vec<_> = patterns.iter().take(PATTERNS_SHOWN).map(shown).collect();
        let more = patterns.len() - shown.len();
        shown.extend((more > 0).then(|| format!("and {more} more")));
        let (waiting, shown) = (HumanBytes(*waiting_bytes).to_string(), shown.join(", "));
        let [name, peer, waiting, shown] =
            [name, peer, &waiting, &shown].map(|s| s.as_str().into());
        listing.add(&[name, peer, waiting, (*unacknowledged).into(), shown])?;
    }
    listing.print_below()
}

fn print_upstreams(upstreams: &[UpstreamInfo]) -> Result<()> {
    let mut listing = Listing::new("table string, follows string, offset uint64, state string")?;
    for UpstreamInfo { upstream, into, active, offset, trouble } in upstreams {
        let state = if *active { trouble.as_deref().unwrap_or("following") } else { "stopped" };
        let upstream = upstream.to_string();
        listing.add(&[
            into.as_str().into(),
            upstream.as_str().into(),
            (*offset).into(),
            state.into(),
        ])?;
    }
    listing.print_below()
}

fn print_links(links: &[LinkInfo]) -> Result<()> {
    let mut listing = Listing::new(
        "link string, alias string, state string, routing_out uint64, routing_in uint64, \
         messages_out uint64, messages_in uint64, rows_out uint64, rows_in uint64",
    )?;
    for LinkInfo { address, alias, connected, trouble, sent, received } in links {
        let state =
            if *connected { "connected" } else { trouble.as_deref().unwrap_or("connecting") };
        let names = [address.as_str(), alias, state].map(Value::from);
        let [out, into] = [sent, received].map(|t| [t.routing_entries, t.messages, t.rows]);
        let counts = out.into_iter().zip(into).flat_map(|(out, into)| [out.into(), into.into()]);
        listing.add(&Vec::from_iter(names.into_iter().chain(counts)))?;
    }
    listing.print_below()
}

fn print_raft(groups: &[RaftGroupInfo]) -> Result<()> {
    let mut listing = Listing::new(
        "raft_group uint64, term uint64, node uint64, address string, role string, lag uint64",
    )?;
    for RaftGroupInfo { group, term, nodes, .. } in groups {
        for NodeInfo { node, address, role, lag } in nodes {
            let [group, term, node] = [u64::from(*group), *term, u64::from(*node)].map(Value::from);
            let (address, role) = (address.to_string(), role.name().into());
            listing.add(&[group, term, node, address.as_str().into(), role, (*lag).into()])?;
        }
    }
    listing.print_below()
}

/// Rows to be shown as any table's are.
struct Listing {
    schema: Schema,
    rows: RowBuilder,
    packer: Packer,
}

impl Listing {
    fn new(columns: &str) -> Result<Self> {
        let schema = columns.parse()?;
        Ok(Self { rows: RowBuilder::new(&schema, None), schema, packer: Packer::default() })
    }

    fn add(&mut self, row: &[Value]) -> Result<()> {
        Ok(self.rows.push(row, &mut self.packer)?)
    }

    /// After an empty line, if it has any rows.
    fn print_below(self) -> Result<()> {
        if self.rows.rows() == 0 {
            return Ok(());
        }
        writeln!(io::stdout())?;
        self.print()
    }

    fn print(mut self) -> Result<()> {
        let options = OutputOptions { format: Some(Format::Table), ..OutputOptions::default() };
        let mut output = Output::open(&self.schema, &options)?;
        output.write(&self.rows.finish(&mut self.packer)?.to_arrow(&self.schema)?)?;
        output.finish()
    }
}
