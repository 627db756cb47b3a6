//! What each right allows, and every way of reading without one.

use tabletide_client::{
    Balance, Client, Code, Column, Group, Options, PushOptions, Receiver, Shape, SubscribeOptions,
    UpstreamOptions,
};
use tabletide_testing::wait_until;

use crate::rig::*;
use crate::site::*;

const NOT_SECRETS: &str = "subscribe; !subscribe /secret/...";

/// The names of what a client can do to `/t`, and to new names beside it.
fn abilities(client: &Client) -> String {
    let (rows, receiver) = (numbered(0..1), Receiver::bind("127.0.0.1:0").unwrap());
    let column: Column = numbers().schema.columns()[0].clone();
    let push = client.publish_table("127.0.0.1", receiver.port(), "t", PushOptions::default());
    let tried = [
        ("describe", client.table("t").map(drop)),
        ("publish", client.publish("t", &rows).map(drop)),
        ("send", client.send("m", &rows, None).map(drop)),
        ("control", client.control("m", "subscribe /x").map(drop)),
        ("subscribe", client.subscribe("t", earliest().action("a")).map(drop)),
        ("unsubscribe", client.unsubscribe("t", Some("a"), true)),
        ("listen", client.subscribe("m", SubscribeOptions::default()).map(drop)),
        ("query", query(client, "select * from t").map(drop)),
        ("push", push.map(drop)),
        ("create", client.create_table("new", numbers()).map(drop)),
        ("alter", client.add_column("t", Column { name: "more".into(), ..column }).map(drop)),
        ("view", query(client, "create view v as select id from t").map(drop)),
        ("unview", query(client, "drop view if exists v").map(drop)),
        ("share", client.share("s", numbers(), Shape::Append).map(drop)),
        ("trim", client.trim("t", 1, true).map(drop)),
        ("drop", client.drop_table("t")),
        ("cover", client.subscribe_server("default", "x")),
    ];
    let is_able = |(name, result): &(&str, tabletide_client::Result<()>)| {
        result.as_ref().inspect_err(|e| assert_eq!(e.code(), Code::Denied, "{name}: {e}")).is_ok()
    };
    tried.into_iter().filter(is_able).map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_right_allows_its_own_work_and_no_other() {
    let (writes, reads) = ("publish send control", "subscribe unsubscribe listen query push");
    let all = format!("describe {writes} {reads} create alter view unview share");
    for (rules, wanted) in [
        ("", String::new()),
        ("admin other:/...", String::new()),
        ("admin; !all", String::new()),
        ("publish", format!("describe {writes}")),
        ("subscribe", format!("describe {reads}")),
        ("create", "describe create alter unview".into()),
        ("publish,subscribe,create", all.clone()),
        ("admin; !admin /t", all.clone()),
        ("admin default:/...", format!("{all} trim drop")),
        ("admin", format!("{all} trim drop cover")),
    ] {
        let site = Site::new(&[("ann", rules)]).filled(&["t"]);
        assert_eq!(abilities(&site.client("ann")), wanted, "{rules}");
    }
}

#[test]
fn a_rule_is_about_its_project_and_its_pattern_in_any_case() {
    let site = Site::new(&[("ann", "create lab:/md/*; !create /MD/Secret*")]);
    let options = |project: &str| Options {
        project: project.into(),
        credentials: credentials("ann"),
        ..Options::default()
    };
    let [lab, other] = ["lab", "Lab"].map(|project| site.connect(options(project)).unwrap());
    lab.create_table("MD/a", numbers()).unwrap();
    refused(other.create_table("md/a", numbers()), Code::Denied, "create right on /md/a");
    for name in ["md", "md/a/b", "md/secrets", "mdx/a"] {
        refused(lab.create_table(name, numbers()), Code::Denied, "in project lab");
    }
}

#[test]
fn a_refusal_does_not_say_what_exists() {
    let site = Site::new(&[("ann", "admin /open/...")]).filled(&["here"]);
    let ann = site.client("ann");
    let errors = |name: &str| {
        let all = [
            ann.table(name).err(),
            ann.subscribe(name, earliest()).err(),
            ann.subscribe_all(&[name], earliest()).err(),
            ann.publish(name, &numbered(0..1)).err(),
            ann.send(name, &numbered(0..1), None).err(),
            ann.ensure_table(name, numbers()).err(),
            ann.drop_table(name).err(),
            ann.unsubscribe(name, Some("a"), true).err(),
            query(&ann, &format!("select * from {name}")).err(),
            query(&ann, &format!("drop view if exists {name}")).err(),
            query(&ann, &format!("create view \"open/v\" as select * from {name}")).err(),
        ];
        all.map(|error| error.unwrap().to_string().replace(name, "NAME"))
    };
    assert_eq!(errors("here"), errors("gone"));
}

#[test]
fn a_wildcard_brings_only_what_may_be_read() {
    let site = Site::new(&[("ann", NOT_SECRETS), ("bob", "subscribe /open/a")]);
    let site = site.filled(&["secret/a", "open/a"]);
    let (ann, bob) = (site.client("ann"), site.client("bob"));
    let [mut anns, mut bobs] = [&ann, &bob].map(|own| own.subscribe("*/*", earliest()).unwrap());
    assert_eq!(subjects(&mut anns, 1), ["/open/a"]);
    let site = site.filled(&["secret/b", "open/b"]);
    assert_eq!(subjects(&mut anns, 1), ["/open/b"]);
    for (subject, balance, copies) in [
        ("secret/m", None, 0),
        ("secret/*", None, 0),
        ("secret/m", Some(Balance::RoundRobin), 0),
        ("open/m", None, 1),
    ] {
        assert_eq!(site.owner.send(subject, &numbered(0..1), balance).unwrap(), copies);
    }
    assert_eq!(subjects(&mut anns, 1), ["/open/m"]);
    site.owner.publish("open/a", &numbered(2..3)).unwrap();
    assert_eq!(gather(&mut bobs, 3, ids), [0, 1, 2]);
    refused(ann.subscribe("secret/*", earliest()), Code::Denied, "subscribe right");
    refused(anns.patterns().add(&["secret/a"], true), Code::Denied, "subscribe right");
    let mut member = ann.subscribe("*/a", earliest().group("g")).unwrap();
    assert_eq!(subjects(&mut member, 1), ["/open/a"]);
    assert!(
        site.owner
            .status()
            .unwrap()
            .subscriptions
            .iter()
            .all(|s| !s.subject.as_str().contains("secret"))
    );
}

#[test]
fn a_message_to_a_pattern_needs_the_right_on_all_of_it() {
    let site = Site::new(&[("ann", "publish /md/...; !publish /md/secret")]);
    let (ann, rows) = (site.client("ann"), numbered(0..1));
    ann.send("md/x*", &rows, None).unwrap();
    for subject in ["md/*", "md/...", "*/x", "md/secret"] {
        refused(ann.send(subject, &rows, None), Code::Denied, "publish right");
    }
}

#[test]
fn a_view_needs_the_right_on_all_that_it_is_made_from() {
    let site =
        Site::new(&[("ann", "create,subscribe; !all /secret/...")]).filled(&["secret/a", "open"]);
    for view in [
        "near as select * from \"secret/a\"",
        "far as select sym, count(*) as n from near group by sym",
        "fine as select id from open",
    ] {
        query(&site.owner, &format!("create view {view}")).unwrap();
    }
    let ann = site.client("ann");
    for view in ["near", "far"] {
        for error in [
            ann.subscribe(view, earliest()).err(),
            ann.subscribe_all(&[view], earliest()).err(),
            ann.table(view).err(),
            query(&ann, &format!("select * from open where id in (select 1 from {view})")).err(),
            query(&ann, &format!("create view mine as select * from {view}")).err(),
            query(&ann, &format!("drop view {view}")).err(),
        ] {
            let error = error.unwrap();
            assert!(error.code() == Code::Denied && !error.message().contains("secret"), "{error}");
        }
    }
    assert_eq!(names(&ann), ["/fine", "/open"]);
    let all = ann.subscribe("*", history().start(tabletide_client::Start::Earliest)).unwrap();
    let mut seen: Vec<_> = all.map(|delivery| delivery.unwrap().subject.to_string()).collect();
    seen.sort();
    assert_eq!(seen, ["/fine", "/open"]);
}

#[test]
fn dead_letters_are_as_private_as_their_table() {
    let site = Site::new(&[("ann", NOT_SECRETS), ("bob", "subscribe /secret/a")]);
    let site = site.filled(&["secret/a"]);
    let (ann, bob) = (site.client("ann"), site.client("bob"));
    let group = Group { max_attempts: 1, ..Group::from("g") };
    let elsewhere = Group { dead_letter: "open".parse().ok(), ..group.clone() };
    refused(bob.subscribe("secret/a", earliest().group(elsewhere)), Code::Denied, "publish right");
    let mut member = bob.subscribe("secret/a", earliest().group(group)).unwrap();
    next(&mut member).nack();
    wait_until("the dead letters", || site.owner.table("_dead/g/secret/a").is_ok());
    refused(ann.subscribe("_dead/g/secret/a", earliest()), Code::Denied, "may not read");
    assert!(names(&ann).is_empty());
}

#[test]
fn status_and_the_system_tables_show_a_user_only_their_own() {
    let site = Site::new(&[("ann", NOT_SECRETS), ("root", "admin")]).filled(&["secret/a", "open"]);
    let (ann, root) = (site.client("ann"), site.client("root"));
    let _live = [
        root.subscribe("secret/a", earliest().action("secret")).unwrap(),
        root.subscribe("secret/*", earliest()).unwrap(),
        ann.subscribe("op*", earliest()).unwrap(),
    ];
    let copy = UpstreamOptions { into: Some("secret/copy".into()), ..UpstreamOptions::default() };
    root.subscribe_table("", "secret/a", copy).unwrap();
    let all = |client: &Client| {
        let system = ["tables", "columns", "subscriptions", "patterns", "connections"];
        let rows =
            system.map(|name| query(client, &format!("select * from system.{name}")).unwrap());
        format!("{rows:?} {:?}", client.status().unwrap())
    };
    let (theirs, whole) = (all(&ann), all(&root));
    for words in ["secret", "root"] {
        assert!(whole.contains(words) && !theirs.contains(words), "{theirs}");
    }
    assert!(["/open", "/op*", "|ann"].iter().all(|words| theirs.contains(words)), "{theirs}");
}

#[test]
fn only_its_user_or_an_admin_ends_a_push_a_follow_or_a_pattern() {
    let rules = "publish,subscribe,create";
    let site = Site::new(&[("ann", rules), ("bob", rules), ("root", "admin")]).filled(&["t"]);
    let [ann, bob, root] = ["ann", "bob", "root"].map(|name| site.client(name));
    let receiver = Receiver::bind("127.0.0.1:0").unwrap();
    let copy = UpstreamOptions { into: Some("copy".into()), ..UpstreamOptions::default() };
    for ender in [&ann, &root] {
        ann.publish_table("127.0.0.1", receiver.port(), "t", PushOptions::default()).unwrap();
        ann.subscribe_table("", "t", copy.clone()).unwrap();
        let _live = ann.subscribe("m/*", SubscribeOptions::default()).unwrap();
        let end = |client: &Client| {
            let all = [
                client.stop_publish_table("127.0.0.1", receiver.port(), "t", None),
                client.unsubscribe_table("", "t", None, true, None),
                client.unsubscribe_unnamed("m/*"),
            ];
            all.map(|ended| ended.err().map(|error| error.code()))
        };
        assert_eq!(end(&bob), [Code::Denied, Code::Denied, Code::NoSuchSubscription].map(Some));
        assert_eq!(end(ender), [None; 3]);
    }
}

#[test]
fn an_action_or_a_group_is_its_users_also_after_a_restart() {
    let users = [("ann", "subscribe"), ("bob", "subscribe"), ("root", "admin /t")];
    let site = Site::new(&users).filled(&["t"]);
    let uses = |name: &str| [earliest().action(name), earliest().group(Group::from(name))];
    let ([action, _], [_, group]) = (uses("action"), uses("group"));
    drop(site.owner.subscribe("t", earliest().action("owner")).unwrap());
    let refuses_bob = |site: &Site| {
        let bob = site.client("bob");
        for (subject, name) in
            ["t", "*"].iter().flat_map(|s| ["action", "group", "owner"].map(|n| (s, n)))
        {
            refused(bob.unsubscribe(subject, Some(name), true), Code::Denied, "another user's");
            let [taken, joined] = uses(name).map(|options| bob.subscribe(subject, options));
            refused(taken, Code::Denied, "another user's");
            assert_eq!(
                joined.err().map(|error| error.code()),
                (name != "group").then_some(Code::Denied)
            );
        }
    };
    let ann = site.client("ann");
    let live = [&action, &group].map(|options| ann.subscribe("t", options.clone()).unwrap());
    refuses_bob(&site);
    drop(live);

    let site = site.reopen(&users);
    refuses_bob(&site);
    let [ann, root] = ["ann", "root"].map(|name| site.client(name));
    root.subscribe("t", action).unwrap().close().unwrap();
    ann.unsubscribe("t", Some("action"), true).unwrap();
    root.unsubscribe("t", Some("group"), true).unwrap();
}

#[test]
fn only_an_admin_ends_other_users_subscriptions_without_an_action() {
    let users = [("ann", "subscribe"), ("bob", "subscribe"), ("root", "admin /t")];
    let site = Site::new(&users).filled(&["t"]);
    let [ann, bob, root] = ["ann", "bob", "root"].map(|name| site.client(name));
    let [mut hers, mut his] = [&ann, &bob].map(|user| user.subscribe("t", <_>::default()).unwrap());
    bob.unsubscribe_unnamed("t").unwrap();
    assert!(his.next().is_none());
    refused(bob.unsubscribe_unnamed("t"), Code::NoSuchSubscription, "no subscription");
    site.owner.publish("t", &numbered(2..3)).unwrap();
    expect(&mut hers, 2..3);
    root.unsubscribe_unnamed("t").unwrap();
    assert!(hers.next().is_none());
}
