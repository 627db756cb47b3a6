//! Three servers under seeded network faults and restarts.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tabletide_client::{Balance, Code, Subscription};
use tabletide_testing::{PATIENCE, wait_until};

use super::net::*;
use crate::rig::*;

const STEPS: i64 = 120;

/// What one subscriber has had.
struct Seen {
    subscription: Subscription,
    ids: Vec<i64>,
    notices: usize,
}

impl Seen {
    fn new(subscription: Subscription) -> Self {
        Self { subscription, ids: Vec::new(), notices: 0 }
    }

    fn read(&mut self) {
        loop {
            match self.subscription.poll(Duration::from_millis(1)) {
                Ok(Some(delivery)) => self.ids.extend(ids(&delivery)),
                Ok(None) => return,
                Err(error) if error.code() == Code::Gap && error.message().contains("link") => {
                    self.notices += 1
                }
                Err(error) => panic!("{error}"),
            }
        }
    }
}

/// Server 0 has a table and restarts. Server 1 has another, and sends messages. Returns how many
/// of those were missed.
fn run(seed: u64, has_faults: bool) -> usize {
    let (mut random, mut net) = (fastrand::Rng::with_seed(seed), Net::idle(3));
    net.silence = Duration::from_secs(4);
    let mut net = net.chained();
    let [mut a, b, c] = net.clients();
    a.create_table("t/a", numbers()).unwrap();
    b.create_table("t/b", numbers()).unwrap();
    let mut tables: Vec<_> = [(&b, "t/a"), (&c, "t/a"), (&c, "*/a"), (&c, "t/b")]
        .map(|(at, p)| Seen::new(listen(at, p)))
        .into();
    let mut messages = Seen::new(listen(&c, "m"));
    let mut pool = [&b, &c, &c].map(|at| Seen::new(listen(at, "jobs")));
    for step in 0..STEPS {
        if step % 30 == 29 {
            tables.push(Seen::new(c.subscribe("t/a*", earliest()).unwrap()));
        }
        let proxy = random.usize(..3);
        match random.u8(..if has_faults { 40 } else { 1 }) {
            1..=3 => net.proxies[proxy].cut(),
            4..=5 => net.proxies[proxy].lose(random.bool(), random.bool()),
            6 => net.proxies[proxy].point(None),
            7..=9 => net.proxies[proxy].point(Some(net.address(proxy))),
            10 => {
                net.start(0, &[1]);
                a = net.client(0);
            }
            11 => net.mend(),
            _ => {}
        }
        a.publish("t/a", &numbered(50 * step..50 * step + 50)).unwrap();
        b.publish("t/b", &numbered(50 * step..50 * step + 50)).unwrap();
        send(&b, "m", step..step + 1);
        assert_eq!(b.send("jobs", &job(step), Some(Balance::RoundRobin)).unwrap(), 1);
        tables.iter_mut().chain(&mut pool).filter(|_| random.bool()).for_each(Seen::read);
    }
    if has_faults {
        net.mend();
    }
    wait_until("every row, job and link", || {
        tables.iter_mut().chain(&mut pool).chain([&mut messages]).for_each(Seen::read);
        send(&b, "m", STEPS..STEPS + 1);
        let jobs: BTreeSet<_> = pool.iter().flat_map(|member| &member.ids).collect();
        tables.iter().all(|seen| seen.ids.last() == Some(&(50 * STEPS - 1)))
            && jobs.len() == STEPS as usize
            && messages.ids.last() == Some(&STEPS)
    });
    for Seen { ids, notices, .. } in &tables {
        assert!(*ids == span(0..50 * STEPS) && *notices == 0, "seed {seed}: rows went astray");
    }
    messages.ids.retain(|&id| id < STEPS);
    let missed = STEPS as usize - messages.ids.len();
    assert!(messages.ids.is_sorted_by(|a, b| a < b), "seed {seed}: {:?}", messages.ids);
    assert!(missed == 0 || messages.notices > 0, "seed {seed}: {missed} were missed untold");
    if !has_faults {
        assert_eq!((messages.notices, pool.map(|member| member.ids.len())), (0, [40; 3]));
    }
    missed
}

#[test]
fn nothing_is_lost_without_faults() {
    assert_eq!(run(0, false), 0);
}

#[test]
fn rows_and_jobs_survive_faults_and_lost_messages_are_announced() {
    let missed: usize = (1..=4).map(|seed| run(seed, true)).sum();
    assert!(missed > 0, "the faults did no harm");
}

#[test]
fn a_silent_link_delays_callers_once_and_is_then_made_anew() {
    let mut net = Net::idle(2);
    net.silence = Duration::from_secs(8);
    let net = net.chained();
    let [a, b] = net.clients();
    a.create_table("t", numbers()).unwrap();
    let mut rows = listen(&b, "t");
    net.proxies.iter().for_each(|proxy| proxy.lose(true, true));
    a.publish("t", &numbered(0..3)).unwrap();
    let began = Instant::now();
    let mut all: Vec<_> = (0..20).map(|n| listen(&b, &format!("m/{n}"))).collect();
    let waited = began.elapsed();
    assert!(waited >= Duration::from_secs(3) && waited < PATIENCE / 4, "{waited:?}");
    told(&mut all[19], "was lost");
    net.mend();
    expect(&mut rows, 0..3);
    assert_eq!(send(&a, "m/19", 0..1), 1);
    expect(&mut all[19], 0..1);
}
