//! A right that is taken away while it is in use.

use tabletide_client::{Code, PushOptions, Receiver, Start, SubscribeOptions, UpstreamOptions};
use tabletide_testing::{PATIENCE, wait_until};

use crate::rig::*;
use crate::site::*;

#[test]
fn every_kind_of_subscription_ends_and_its_position_stays() {
    let mut site = Site::new(&[("ann", "subscribe"), ("bob", "subscribe")]).filled(&["t"]);
    query(&site.owner, "create view v as select sym, count(*) as n from t group by sym").unwrap();
    let (ann, latest) = (site.client("ann"), SubscribeOptions::default);
    let live = [
        ann.subscribe("t", latest()),
        ann.subscribe("t", latest().action("a")),
        ann.subscribe("t", latest().group("g")),
        ann.subscribe_all(&["t"], latest()),
        ann.subscribe("v", latest()),
        ann.subscribe("m/*", latest()),
    ];
    let mut other = site.client("bob").subscribe("t", latest().group("g")).unwrap();
    site.set_rules("ann", "subscribe; !subscribe /t; !subscribe /m/...");
    for subscription in live {
        refused(subscription.unwrap().collect::<Result<Vec<_>, _>>(), Code::Denied, "subscribe");
    }
    site.owner.publish("t", &numbered(2..3)).unwrap();
    expect(&mut other, 2..3);
    site.set_rules("ann", "subscribe");
    wait_until("the right to be back", || ann.table("t").is_ok());
    expect(&mut ann.subscribe("t", latest().action("a")).unwrap(), 2..3);
}

#[test]
fn a_wildcard_loses_what_is_revoked_and_keeps_the_rest() {
    let mut site = Site::new(&[("ann", "subscribe")]).filled(&["a/t", "b/t"]);
    let mut all = site.client("ann").subscribe("*/*", SubscribeOptions::default()).unwrap();
    let send = |site: &Site, subject| site.owner.send(subject, &numbered(0..1), None).unwrap();
    assert_eq!((send(&site, "a/m"), subjects(&mut all, 1)), (1, vec!["/a/m".into()]));
    site.set_rules("ann", "subscribe /b/...");
    refused(all.poll(PATIENCE), Code::Gap, "/a/t is not being followed");
    assert_eq!([send(&site, "a/m"), send(&site, "b/m")], [0, 1]);
    assert_eq!(subjects(&mut all, 1), ["/b/m"]);
    for table in ["a/t", "b/t"] {
        site.owner.publish(table, &numbered(2..3)).unwrap();
    }
    assert_eq!(subjects(&mut all, 1), ["/b/t"]);
}

#[test]
fn a_writer_and_a_sender_are_stopped() {
    let mut site = Site::new(&[("ann", "publish")]).filled(&["t"]);
    let (ann, rows) = (site.client("ann"), numbered(0..1));
    let (writer, sender) = (ann.writer("t").unwrap(), ann.sender().unwrap());
    let write = || writer.write(&rows).and_then(|()| writer.flush());
    let send = || sender.send("m", &rows, None).and_then(|()| sender.flush());
    write().and(send()).unwrap();
    site.set_rules("ann", "");
    wait_until("the revocation", || ann.table("t").is_err());
    refused(write(), Code::Denied, "publish right");
    refused(send(), Code::Denied, "publish right");
    assert_eq!(site.owner.table("t").unwrap().offsets, 0..3);
}

/// With a push of `t`, and a copy of it, that are ann's.
fn pushing() -> (Site, Receiver) {
    let site = Site::new(&[("ann", "publish,subscribe,create")]).filled(&["t"]);
    let (ann, mut receiver) = (site.client("ann"), Receiver::bind("127.0.0.1:0").unwrap());
    let push = PushOptions { start: Start::Earliest, ..PushOptions::default() };
    ann.publish_table("127.0.0.1", receiver.port(), "t", push).unwrap();
    assert_eq!(ids(&receiver.poll(PATIENCE).unwrap().unwrap()), [0, 1]);
    ann.subscribe_table("", "t", copying()).unwrap();
    wait_until("the copy", || site.owner.table("copy").unwrap().offsets.end == 2);
    (site, receiver)
}

fn copying() -> UpstreamOptions {
    UpstreamOptions { into: Some("copy".into()), start: Start::Earliest, ..Default::default() }
}

fn wait_for_both_to_end(site: &Site) {
    wait_until("the push and the follow to end", || {
        let status = site.owner.status().unwrap();
        status.subscriptions.is_empty() && !status.upstreams[0].active
    });
}

#[test]
fn a_push_and_a_follow_end_with_their_right() {
    let (mut site, _receiver) = pushing();
    site.set_rules("ann", "publish,create");
    wait_for_both_to_end(&site);
    site.owner.publish("t", &numbered(2..3)).unwrap();
    let ann = site.client("ann");
    refused(ann.subscribe_table("", "t", copying()), Code::Denied, "subscribe right");
    site.set_rules("ann", "publish,subscribe");
    wait_until("it to go on", || ann.subscribe_table("", "t", copying()).is_ok());
    wait_until("the row", || stored(&site.owner, "copy") == stored(&site.owner, "t"));
}

#[test]
fn a_push_and_a_follow_end_with_their_user() {
    let (mut site, _receiver) = pushing();
    site.remove("ann");
    wait_for_both_to_end(&site);
}

#[test]
fn a_push_and_a_follow_are_still_their_users_after_a_restart() {
    let (site, mut receiver) = pushing();
    let site = site.reopen(&[("ann", "publish,subscribe")]);
    site.owner.publish("t", &numbered(2..3)).unwrap();
    assert_eq!(ids(&receiver.poll(PATIENCE).unwrap().unwrap()), [2]);
    wait_until("the copy", || site.owner.table("copy").unwrap().offsets.end == 3);
    wait_for_both_to_end(&site.reopen(&[("ann", "publish")]));
}
