//! Messages of one row, against NATS, and subjects in great numbers.

mod bus;
mod churn;
mod nats;
mod routing;
mod tables;
mod tabletide;

use anyhow::{Result, ensure};
use bus::{Bus, Route, await_route};
use nats::NatsBus;
pub(super) use routing::routing;
pub(super) use tables::tables;
use tabletide::TabletideBus;

use super::{Finding, Setup, finding, rates};
use crate::driver;
use crate::rows::{pool, symbol_name};
use crate::tally::{Tally, Totals};

const EVERY_SYMBOL: &str = "/md/*";
const POOL_MEMBERS: usize = 4;

/// The subjects of `wildcards` are in so many groups, each of which has one pattern that stays.
const GROUPS: usize = 9000;
const STABLE_CONNECTIONS: usize = 4;

#[derive(Clone, Copy)]
enum Scene {
    Subjects,
    Pool,
    Wildcards,
    Link,
}

pub(super) fn subjects(setup: &Setup) -> Result<Option<Finding>> {
    compare(setup, Scene::Subjects, 3.0, "≥ 3× NATS, ungathered")
}

pub(super) fn balanced(setup: &Setup) -> Result<Option<Finding>> {
    compare(setup, Scene::Pool, 3.0, "≥ 3× NATS, ungathered")
}

pub(super) fn wildcards(setup: &Setup) -> Result<Option<Finding>> {
    compare(setup, Scene::Wildcards, 3.0, "≥ 3× NATS, ungathered")
}

pub(super) fn link(setup: &Setup) -> Result<Option<Finding>> {
    compare(setup, Scene::Link, 2.0, "≥ 2× NATS, ungathered")
}

/// The target is judged on the default, which is a delivery for each message.
fn compare(
    setup: &Setup,
    scene: Scene,
    ratio: f64,
    target: &'static str,
) -> Result<Option<Finding>> {
    let [nats, ours, gathered] = setup.medians(|| {
        Ok([
            scene.rate::<NatsBus>(setup)?,
            scene.rate::<TabletideBus<false>>(setup)?,
            scene.rate::<TabletideBus<true>>(setup)?,
        ])
    })?;
    let measured = format!("{} (gathered {})", rates(ours, nats), rates(gathered, nats));
    finding(measured, target, ours >= ratio * nats)
}

impl Scene {
    fn rate<B: Bus>(self, setup: &Setup) -> Result<f64> {
        let (dir, linked) = (setup.limits.folder()?, matches!(self, Self::Link));
        let bus = B::start(setup, dir.path(), linked)?;
        match self {
            Self::Subjects | Self::Link => by_symbol(setup, &bus, 1),
            Self::Pool => by_symbol(setup, &bus, POOL_MEMBERS),
            Self::Wildcards => by_group(setup, &bus),
        }
    }
}

/// A subject for each symbol. More than one subscriber make a pool.
fn by_symbol<B: Bus>(setup: &Setup, bus: &B, subscribers: usize) -> Result<f64> {
    let (patterns, balanced) = ([B::spell(EVERY_SYMBOL)], subscribers > 1);
    let members = (0..subscribers).map(|_| bus.subscriber(&patterns, balanced));
    let mut members = members.collect::<Result<Vec<_>>>()?;
    await_route(bus, setup.limits.patience)?;
    let subjects = pool().iter().map(|row| format!("/md/{}", symbol_name(row.sym)));
    let route = Route::new(bus, subjects, balanced)?;
    let (sent, tallies, rate) = driver::messages(route, &mut members, setup.limits)?;
    ensure!(tallies.iter().all(|tally| tally.rows() > 0), "a member of the pool got nothing");
    tallies.iter().map(Tally::totals).sum::<Totals>().check(Totals::owed(&sent, None))?;
    Ok(rate)
}

/// A subject for each row of the pool. Each meets one pattern that stays, and a ninth of them also
/// meet one that comes and goes.
fn by_group<B: Bus>(setup: &Setup, bus: &B) -> Result<f64> {
    let subscribe = |first| {
        let groups = (first..GROUPS).step_by(STABLE_CONNECTIONS);
        let patterns: Vec<_> = groups.map(|group| B::spell(&stable_pattern(group))).collect();
        bus.subscriber(&patterns, false)
    };
    let mut stable = (0..STABLE_CONNECTIONS).map(subscribe).collect::<Result<Vec<_>>>()?;
    let changing = (0..GROUPS).map(|group| B::spell(&format!("/*/{}/*", group_name(group))));
    let subject = |index| format!("/md/{}/s{}", group_name(group_of(index)), index / GROUPS);
    let route = Route::new(bus, (0..pool().len()).map(subject), false)?;
    let (sent, tallies, rate) = churn::during(bus, &changing.collect::<Vec<_>>(), || {
        driver::messages(route, &mut stable, setup.limits)
    })?;
    for (first, tally) in tallies.iter().enumerate() {
        let is_its = |index, _: &_| group_of(index) % STABLE_CONNECTIONS == first;
        tally.check(Totals::owed_where(&sent, is_its))?;
    }
    Ok(rate)
}

/// The step is prime, so that messages in a row are for groups that are far apart.
fn group_of(index: usize) -> usize {
    index * 7919 % GROUPS
}

fn group_name(group: usize) -> String {
    format!("a{}/b{}", group / 100, group % 100)
}

fn stable_pattern(group: usize) -> String {
    let name = group_name(group);
    match group % 3 {
        0 => format!("/md/{name}/*"),
        1 => format!("/md/{name}/..."),
        _ => format!("/*/{name}/..."),
    }
}
