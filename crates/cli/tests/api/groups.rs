//! Groups on tables.

use std::collections::BTreeSet;
use std::time::Duration;

use tabletide_client::{
    Balance, Client, Code, Definition, Delivery, Group, Options, Stop, SubscribeOptions,
    Subscription,
};
use tabletide_testing::{wait_for, wait_until};

use crate::messages::named;
use crate::patterns::fill;
use crate::rig::*;

const MOMENT: Duration = Duration::from_millis(100);

fn group(balance: Balance) -> Group {
    Group { balance: Some(balance), .."g".into() }
}

fn options(group: &Group) -> SubscribeOptions {
    earliest().group(group.clone()).auto_ack(false)
}

fn join(client: &Client, group: &Group) -> Subscription {
    client.subscribe("t", options(group)).unwrap()
}

fn add_each(rig: &Rig, ids: std::ops::Range<i64>) {
    ids.for_each(|id| rig.add(id..id + 1));
}

fn attempt(delivery: &Delivery) -> (Vec<i64>, u32) {
    (ids(delivery), delivery.attempt)
}

#[test]
fn members_take_turns_over_one_position() {
    let (rig, group) = (Rig::filled(0), group(Balance::RoundRobin));
    let mut members = rig.both().map(|client| join(&client, &group));
    add_each(&rig, 0..6);
    let held = members.each_mut().map(|member| [(); 3].map(|()| next(member)));
    assert_eq!(
        held.each_ref().map(|all| all.each_ref().map(|d| ids(d)[0])),
        [[0, 2, 4], [1, 3, 5]]
    );
    held.iter().flatten().filter(|d| ids(d) != [3]).for_each(Delivery::ack);
    wait_until("it stops at the one that is open", || rig.saved("g") == Some(3));
    refused(rig.client.trim("t", 4, false), Code::PositionInTheWay, "offset 3");
    let [mut first, second] = members;
    second.close().unwrap();
    let again = next(&mut first);
    assert_eq!(attempt(&again), (vec![3], 2));
    again.ack();
    first.close().unwrap();
    assert_eq!(rig.saved("g"), Some(6));
    let rig = rig.reopen();
    rig.add(6..7);
    assert_eq!(attempt(&next(&mut join(&rig.client, &group))), (vec![6], 1));
}

#[test]
fn sorted_has_a_standby_and_weighted_evens_out() {
    let (rig, sorted) = (Rig::filled(0), group(Balance::Sorted));
    let [mut standby, mut active] = ["b", "a"].map(|name| join(&named(&rig, name), &sorted));
    add_each(&rig, 0..3);
    assert_eq!(gather(&mut active, 3, ids), [0, 1, 2]);
    assert!(standby.poll(MOMENT).unwrap().is_none());
    drop(active);
    assert_eq!(gather(&mut standby, 3, ids), [0, 1, 2]);
    drop(standby);

    let weighted = group(Balance::Weighted);
    let mut busy = join(&rig.client, &weighted);
    assert_eq!(gather(&mut busy, 3, ids), [0, 1, 2]);
    let mut idle = join(&rig.client, &weighted);
    add_each(&rig, 3..6);
    assert_eq!(gather(&mut idle, 3, ids), [3, 4, 5]);
}

#[test]
fn a_key_moves_only_once_its_rows_are_acknowledged() {
    let (rig, by_key) = (Rig::filled(8), Group::from("g"));
    let mut first = join(&rig.client, &by_key);
    let held = next(&mut first);
    assert_eq!(ids(&held), span(0..8));
    let mut second = join(&rig.client, &by_key);
    rig.add(8..16);
    let kept = ids(&next(&mut first));
    assert!(kept.len() == 4 && second.poll(MOMENT).unwrap().is_none());
    held.ack();
    let moved = ids(&next(&mut second));
    let keys = |ids: &[i64]| ids.iter().map(|id| id % 4).collect::<BTreeSet<_>>();
    assert!(moved.len() == 4 && keys(&moved).is_disjoint(&keys(&kept)), "{kept:?} {moved:?}");
}

#[test]
fn by_key_nothing_overtakes_a_retry() {
    let rig = Rig::filled(0);
    [0, 4, 8].into_iter().for_each(|id| rig.add(id..id + 1));
    let mut member = rig.client.subscribe("t", earliest().group("g").columns(["id"])).unwrap();
    next(&mut member).nack();
    assert_eq!(
        gather(&mut member, 3, |d| vec![attempt(d)]),
        [(vec![0], 2), (vec![4], 1), (vec![8], 1)]
    );
}

#[test]
fn what_a_hung_member_holds_goes_to_another() {
    for balance in [Balance::RoundRobin, Balance::Sorted, Balance::Key] {
        let (rig, group) = (Rig::filled(0), Group { ack_timeout: 3 * MOMENT, ..group(balance) });
        let mut hung = join(&named(&rig, "a"), &group);
        add_each(&rig, 0..4);
        let late = next(&mut hung);
        let mut other = rig.client.subscribe("t", options(&group).auto_ack(true));
        let other = other.as_mut().unwrap();
        let mut all = gather(other, 4, ids);
        all.sort_unstable();
        assert_eq!(all, span(0..4));
        late.ack();
        wait_until("all are done", || {
            other.poll(Duration::ZERO).is_ok() && rig.saved("g") == Some(4)
        });
    }
}

#[test]
fn rows_that_keep_failing_go_to_the_dead_letter_table() {
    let (rig, group) = (Rig::new(), Group { max_attempts: 3, ..group(Balance::RoundRobin) });
    (0..3).for_each(|id| fill(&rig.client, "jobs/a", id..id + 1));
    let mut member = rig.client.subscribe("...", options(&group).auto_ack(true)).unwrap();
    let seen = gather(&mut member, 5, |delivery| {
        (ids(delivery) == [1]).then(|| delivery.nack());
        vec![(ids(delivery)[0], delivery.attempt)]
    });
    assert_eq!(seen, [(0, 1), (1, 1), (2, 1), (1, 2), (1, 3)]);
    wait_until("it is done with", || {
        member.poll(MOMENT).unwrap().is_none() && rig.saved("g") == Some(3)
    });
    assert_eq!(stored(&rig.client, "_dead/g/jobs/a"), ["1|1|S1"]);
}

#[test]
fn a_row_that_kills_its_members_goes_there_too() {
    let rig = Rig::filled(1);
    let dead_letter = Some("poison".parse().unwrap());
    let group = Group { max_attempts: 2, dead_letter, ..group(Balance::RoundRobin) };
    let (proxy, behind) = rig.proxied(Options::default());
    for attempt in 1..=2 {
        let mut member = behind.subscribe("t", options(&group).reconnect(false)).unwrap();
        assert_eq!(next(&mut member).attempt, attempt);
        proxy.cut();
        wait_until("it has gone", || rig.subscriptions()[0].peer.is_none());
    }
    let mut member = join(&rig.client, &group);
    rig.add(1..2);
    assert_eq!(
        (ids(&next(&mut member)), stored(&rig.client, "poison")),
        (vec![1], vec!["0|0|S0".into()])
    );
}

#[test]
fn rows_that_wait_behind_other_tables_do_not_time_out() {
    let (rig, group) =
        (Rig::new(), Group { ack_timeout: 10 * MOMENT, ..group(Balance::RoundRobin) });
    (0..20).for_each(|id| fill(&rig.client, &format!("jobs/{id}"), id..id + 1));
    let mut member = rig.client.subscribe("jobs/*", options(&group).auto_ack(true)).unwrap();
    let attempts = gather(&mut member, 20, |delivery| {
        // The work, which in all takes longer than the timeout.
        std::thread::sleep(MOMENT);
        vec![delivery.attempt]
    });
    assert_eq!(attempts, [1; 20]);
}

#[test]
fn a_member_that_dies_fails_one_delivery_of_all_its_tables() {
    let (rig, group) = (Rig::new(), Group { max_attempts: 1, ..group(Balance::RoundRobin) });
    (0..5).for_each(|id| fill(&rig.client, &format!("jobs/{id}"), id..id + 1));
    let (proxy, behind) = rig.proxied(Options::default());
    let mut member = behind.subscribe("jobs/*", options(&group).reconnect(false)).unwrap();
    let first = gather(&mut member, 5, ids)[0];
    proxy.cut();
    let mut member = rig.client.subscribe("jobs/*", options(&group)).unwrap();
    let others: BTreeSet<_> = gather(&mut member, 4, ids).into_iter().collect();
    assert_eq!(others, (0..5).filter(|&id| id != first).collect());
}

#[test]
fn a_group_is_refused_ended_and_bounded_as_it_should_be() {
    let (rig, by_key) = (Rig::filled(3), Group::from("g"));
    let (client, mut member) = (&rig.client, join(&rig.client, &by_key));
    refused(
        client.subscribe("t", options(&group(Balance::Sorted))),
        Code::SubscriptionExists,
        "other settings",
    );
    refused(
        client.subscribe("t", options(&by_key).where_("id > 0")),
        Code::SubscriptionExists,
        "selection",
    );
    refused(client.subscribe("t", earliest().action("g")), Code::SubscriptionExists, "a group");
    refused(
        client.subscribe("t", options(&by_key).action("a")),
        Code::Invalid,
        "leave out the action",
    );
    refused(member.seek(0), Code::Invalid, "not in a group");
    client.create_table("plain", Definition::parse("id int64").unwrap()).unwrap();
    refused(
        client.subscribe("plain", options(&group(Balance::Key))),
        Code::Invalid,
        "no filter column",
    );
    rig.embedded().unsubscribe("t", Some("g"), true).unwrap();
    assert!(member.all(|delivery| delivery.is_ok()) && rig.saved("g").is_none());
    let bounded = client.subscribe("t", earliest().group("g").stop(Stop::AtEnd)).unwrap();
    assert_eq!(bounded.flat_map(|d| ids(&d.unwrap())).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(rig.saved("g"), Some(3));
}

#[test]
fn no_row_is_lost_and_keys_keep_their_order_whatever_happens() {
    for (seed, balance) in
        (0..).zip([Balance::Key, Balance::Key, Balance::RoundRobin, Balance::Weighted])
    {
        let (mut rig, mut random) = (Rig::filled(0), fastrand::Rng::with_seed(seed));
        let group = Group { max_attempts: 1000, ..group(balance) };
        let (proxy, client) = rig.proxied(Options::default());
        let mut members = [(); 3].map(|()| join(&client, &group));
        let (mut done, mut end) = (BTreeSet::new(), 0);
        let mut work = |member: &mut Subscription, random: &mut fastrand::Rng| {
            let delivery = member.poll(Duration::from_millis(1)).unwrap()?;
            if random.u8(..10) == 0 {
                delivery.nack();
                return None;
            }
            for id in ids(&delivery) {
                let in_order = id < 4 || done.contains(&(id - 4));
                assert!(in_order || balance != Balance::Key, "seed {seed}: {id} came too soon");
                done.insert(id);
            }
            delivery.ack();
            Some(done.len() as i64)
        };
        let mut most = 0;
        for _ in 0..400 {
            match random.u8(..100) {
                0 => rig = rig.reopen_behind(&proxy),
                1..3 => proxy.cut(),
                3..6 => members[random.usize(..3)] = join(&client, &group),
                6..35 => {
                    let rows = random.i64(1..12);
                    rig.add(end..end + rows);
                    end += rows;
                }
                _ => {
                    most = most.max(work(&mut members[random.usize(..3)], &mut random).unwrap_or(0))
                }
            }
        }
        wait_for("all are done", || {
            let counts = members.iter_mut().filter_map(|member| work(member, &mut random));
            most = counts.fold(most, i64::max);
            (most == end && rig.saved("g") == Some(end as u64)).then_some(())
        });
    }
}
