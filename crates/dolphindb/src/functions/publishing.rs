//! Subscriptions whose rows go out in DolphinDB's protocol.

use std::net::IpAddr;

use tabletide_access::Right;
use tabletide_model::{
    Endpoint, Filter, Result, Start, Subscribe, TableInfo, check_name, ensure, error,
};

use super::sharing::find;
use super::status::fallback_sites;
use super::{Arguments, Function};
use crate::feed::Feed;
use crate::feeds::{self, Entry, Subscriber, Way};
use crate::script::{Carrier, Machine};
use crate::value::{Object, Table, Vector};

pub(super) const ALL: &[Function] = &[
    acts!("getSubscriptionTopic", "tableName actionName?", subscription_topic),
    acts!(
        "publishTable",
        "host port tableName actionName? offset? filter? allowExists? resetOffset? udpMulticast? streamingSQL?",
        publish_table
    ),
    acts!("stopPublishTable", "host port tableName actionName?", stop_publish_table),
    acts!("activeClosePublishConnection", "actionName tableName force?", close_stale),
];

pub(super) fn action(given: &Arguments) -> Result<Option<String>> {
    let action = given.optional("actionName", Object::as_text)?;
    action.iter().try_for_each(|action| check_name("action", action, "")).map(|()| action)
}

/// `SITE/TABLE/ACTION`.
pub(super) fn topic(site: &str, table: &str, action: Option<&str>) -> String {
    let parts = [site, table.trim_start_matches('/')].into_iter().chain(action);
    parts.collect::<Vec<_>>().join("/")
}

fn own_topic(machine: &Machine, given: &Arguments) -> Result<String> {
    let site = format!("{}:{}", machine.site.address, machine.site.alias);
    Ok(topic(&site, &given.text("tableName")?, action(given)?.as_deref()))
}

fn names(table: &TableInfo) -> Object {
    Object::Vector(Vector::texts(Table::empty(&table.definition.schema).names))
}

async fn subscription_topic(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let table = find(machine, &given.text("tableName")?).await?;
    // An SDK whose leader has died learns of the next one only from this call.
    if let Some(table) = table.as_ref().filter(|table| table.definition.raft_group.is_some()) {
        machine.session()?.clone().check_leads(&table.subject, None).await?;
    }
    let names = table.as_ref().map(names);
    Object::tuple(vec![Object::text(own_topic(machine, &given)?), names.unwrap_or_default()])
}

/// The host and port as the caller gave them.
fn named(given: &Arguments) -> Result<Endpoint> {
    let port = given.read("port", Object::as_integer)?;
    let port = port.try_into().map_err(|_| error!(Invalid, "{port} is not a port"))?;
    Ok(Endpoint { host: given.text("host")?.to_ascii_lowercase(), port })
}

/// To the SDKs, `localhost` is their own host.
fn receiver(named: Endpoint, caller: IpAddr) -> Endpoint {
    if named.host == "localhost" { Endpoint { host: caller.to_string(), ..named } } else { named }
}

async fn publish_table(machine: &mut Machine, given: Arguments) -> Result<Object> {
    given.refuse(&["udpMulticast", "streamingSQL"])?;
    let (table, named) = (machine.info(&given.text("tableName")?).await?, named(&given)?);
    let (session, caller) = (machine.session()?.clone(), machine.site.caller);
    session.check(Right::Subscribe, &table.subject)?;
    // Only the leader has every row that a subscriber who comes back may have seen.
    session.check_leads(&table.subject, None).await?;
    let (address, way, condition) = match std::mem::take(&mut machine.carrier) {
        Carrier::Ready(condition) => {
            let own = Endpoint { host: caller.ip().to_string(), port: caller.port() };
            (own, Way::Own(named), condition)
        }
        _ => {
            let receiver = receiver(named, caller.ip());
            let way = Way::Dialled(machine.host.resolve(&receiver).await?);
            (receiver, way, None)
        }
    };
    let user = session.user().map(|user| user.name().into());
    let subscriber =
        Subscriber { table: table.identity, address, action: action(&given)?, way, user };
    let reply = fallback_sites(machine, &table, names(&table))?;
    let mut request = Subscribe::from(table.subject.clone());
    request.start =
        given.optional("offset", Object::as_integer)?.map_or(Start::Latest, Start::from);
    request.reset_offset = given.flag("resetOffset")?;
    request.selection.filter = machine.filter(given.get("filter"), Some(&table.definition)).await?;
    if let Some(condition) = condition
        && let Some(Filter::Where(sql)) =
            machine.where_filter(&condition, Some(&table.definition)).await?
    {
        request.selection.where_ = Some(sql);
    }
    let Some(listed) = feeds::add(subscriber)? else {
        let subject = &table.subject;
        ensure!(
            given.flag("allowExists")?,
            SubscriptionExists,
            "that subscription to {subject} exists"
        );
        return Ok(reply);
    };
    let topic = own_topic(machine, &given)?;
    let feed = Feed::open(machine, request, topic, listed).await?;
    match feed.dialled() {
        Some(address) => drop(tokio::spawn(feed.push(address, machine.site.patience))),
        None => machine.carrier = Carrier::Given(feed.into()),
    }
    Ok(reply)
}

/// A table's subscriptions with the action in `given`.
fn candidates(machine: &Machine, given: &Arguments) -> Result<(TableInfo, Vec<Entry>)> {
    let (table, action) =
        (machine.session()?.table(&given.text("tableName")?.parse()?)?, action(given)?);
    machine.session()?.check(Right::Subscribe, &table.subject)?;
    let mut all = feeds::of(table.identity);
    all.retain(|found| found.subscriber.action == action);
    Ok((table, all))
}

/// Another user's subscription is for the table's admin to stop.
async fn stop(machine: &mut Machine, table: &TableInfo, entry: &Entry) -> Result<Object> {
    let session = machine.session()?;
    if session.user().map(|user| user.name()) != entry.subscriber.user.as_deref() {
        session.check(Right::Admin, &table.subject)?;
    }
    entry.stop().await;
    Ok(Object::Void)
}

async fn stop_publish_table(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let ((table, all), named, caller) =
        (candidates(machine, &given)?, named(&given)?, machine.site.caller.ip());
    let address = receiver(named.clone(), caller);
    // The Java and Rust SDKs name their host as they did before, but no port that was ever theirs.
    let is_callers = |found: &&Entry| {
        let Way::Own(before) = &found.subscriber.way else { return false };
        let is_alike = before.host == named.host && (before.port == 0) == (named.port == 0);
        is_alike && found.subscriber.address.host == caller.to_string()
    };
    let exact = all.iter().find(|found| found.subscriber.address == address);
    let found: Vec<_> =
        exact.map_or_else(|| all.iter().filter(is_callers).collect(), |exact| vec![exact]);
    match found[..] {
        [entry] => stop(machine, &table, entry).await,
        [] => {
            Err(error!(NoSuchSubscription, "{named} has no such subscription to {}", table.subject))
        }
        _ => Err(error!(Invalid, "several subscriptions fit; give a port from getStreamingStat()")),
    }
}

/// The Java SDK calls it before it subscribes again.
async fn close_stale(machine: &mut Machine, given: Arguments) -> Result<Object> {
    given.tuning(&["force"])?;
    let ((table, mut all), caller) = (candidates(machine, &given)?, machine.site.caller.ip());
    all.retain(|found| found.subscriber.address.host == caller.to_string());
    match &all[..] {
        [entry] => stop(machine, &table, entry).await,
        _ => Ok(Object::Void),
    }
}
