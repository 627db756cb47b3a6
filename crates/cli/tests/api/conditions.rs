//! A subscription's `where`.

use tabletide_client::{Code, Filter, Start, SubscribeOptions};

use crate::rig::*;

type Test = fn(i64) -> bool;

#[test]
fn where_picks_rows_from_history_and_live() {
    let rig = Rig::filled(20_000);
    let options = earliest().where_("id % 5000 = 1 AND sym IN ('S1', 'S2')").columns(["id"]);
    let mut both = rig.both().map(|client| client.subscribe("t", options.clone()).unwrap());
    (20_000..20_003).for_each(|id| rig.add(id..id + 1));
    for subscription in &mut both {
        let found = gather(subscription, 5, |d| d.offsets.iter().zip(ids(d)).collect());
        assert_eq!(found, [1, 5001, 10_001, 15_001, 20_001].map(|id| (id as u64, id)));
    }
}

#[test]
fn where_agrees_with_a_plain_test_of_each_row() {
    let (rig, mut random) = (Rig::filled(0), fastrand::Rng::with_seed(7));
    let mut end = 0;
    for _ in 0..60 {
        let rows = [1, 2, 70, 9000][random.usize(..4)];
        rig.add(end..end + rows);
        end += rows;
    }
    let cases: [(&str, Test); 5] = [
        ("id % 3 = 0", |id| id % 3 == 0),
        ("sym like '%2' or _offset < 9", |id| id % 4 == 2 || id < 9),
        ("nullif(id % 5, 0) <> 1", |id| id % 5 > 1),
        ("true", |_| true),
        ("1 > 2", |_| false),
    ];
    for (text, passes) in cases.into_iter().cycle().take(10) {
        let (from, filtered) = (random.i64(0..end), random.bool());
        let options = history().start(from).where_(text);
        let options = if filtered { options.filter(Filter::values(["S2"])) } else { options };
        let found = rig.client.subscribe("t", options).unwrap().flat_map(|d| ids(&d.unwrap()));
        let wanted = (from..end).filter(|&id| passes(id) && (!filtered || id % 4 == 2));
        assert!(found.eq(wanted), "{text} from {from}");
    }
}

#[test]
fn a_bad_expression_is_refused_with_its_position_and_the_columns() {
    let rig = Rig::filled(1);
    for (text, words) in [
        ("id > 1 and Sym = 'a'", "at character 12: there is no column \"Sym\""),
        ("id >", "at character 5"),
        ("id > 1; drop table t", "Column: 7"),
        ("id + 1", "true or false"),
        ("nosuch(id)", "nosuch"),
        ("random() > 0.5", "random() can change"),
        ("now() > '2027-01-01'", "now() can change"),
        ("sum(id) > 1", "other rows"),
        ("id = 'many'", "many"),
        ("", "expression"),
    ] {
        let options = SubscribeOptions::default().where_(text).action("a");
        let error = refused(rig.client.subscribe("t", options), Code::Sql, words);
        assert!(error.message().ends_with("the columns are id, sym"), "{error}");
    }
    assert!(rig.subscriptions().is_empty());
}

#[test]
fn a_failing_row_ends_only_the_subscriptions_that_reach_it() {
    let rig = Rig::filled(0);
    let subscribe = |options: SubscribeOptions| {
        rig.client.subscribe("t", options.where_("100 / (id - 6) <> 0")).unwrap()
    };
    let mut failing = subscribe(earliest().action("a"));
    let mut filtered = subscribe(earliest().filter(Filter::values(["S1"])));
    let mut plain = rig.client.subscribe("t", earliest()).unwrap();
    rig.add(0..10);
    expect(&mut failing, 0..6);
    let error = refused(failing.next().unwrap(), Code::Sql, "offset 6: division by zero");
    assert_eq!(error.offsets(), Some(6..7));
    failing.close().unwrap();
    assert_eq!(rig.saved("a"), Some(6));
    assert_eq!(gather(&mut filtered, 3, ids), [1, 5, 9]);
    expect(&mut plain, 0..10);
    expect(&mut subscribe(Start::At(7).into()), 7..10);
}

#[test]
fn the_longest_chain_allowed_works() {
    let rig = Rig::filled(600);
    let chain: Vec<_> = (0..500).map(|id| format!("id * 1 = {}", id + 100)).collect();
    let mut subscription =
        rig.client.subscribe("t", earliest().where_(chain.join(" or "))).unwrap();
    expect(&mut subscription, 100..600);
}
