//! What clients' subscriptions cost a link, with and without one of the server's that covers them.

use anyhow::{Result, ensure};

use super::bus::{Bus, await_message};
use super::tabletide::TabletideBus;
use crate::checks::{Finding, Setup, finding};

const CONNECTIONS: usize = 100;
const PATTERNS_EACH: usize = 100;
const PROBE: &str = "/probe";

pub(in crate::checks) fn routing(setup: &Setup) -> Result<Option<Finding>> {
    let (covered, bare) = (entries(setup, true)?, entries(setup, false)?);
    finding(format!("{covered} (and {bare} without the server's wildcard)"), "1", covered == 1)
}

fn entries(setup: &Setup, covered: bool) -> Result<u64> {
    let (dir, patience) = (setup.limits.folder()?, setup.limits.patience);
    let bus = TabletideBus::<false>::start(setup, dir.path(), true)?;
    let (client, mut sender) = (bus.far_client(), bus.sender(false)?);
    let sent = || {
        let links = client.status()?.links;
        ensure!(links.len() == 1, "the server has {} links", links.len());
        Ok(links[0].sent.routing_entries)
    };
    // The link is up before counting starts, and this subscription stays until it has ended.
    let mut probe = bus.subscriber(&[PROBE.into()], false)?;
    await_message(&mut sender, PROBE, &mut probe, patience)?;
    let before = sent()?;

    if covered {
        client.subscribe_server(&client.options().project, "/md/...")?;
    }
    let subject = |connection, nth| format!("/md/c{connection}/s{nth}");
    let subscribe = |connection| {
        let subjects: Vec<_> = (0..PATTERNS_EACH).map(|nth| subject(connection, nth)).collect();
        bus.subscriber(&subjects, false)
    };
    let mut subscribers = (0..CONNECTIONS).map(subscribe).collect::<Result<Vec<_>>>()?;
    for (connection, subscriber) in subscribers.iter_mut().enumerate() {
        await_message(&mut sender, &subject(connection, PATTERNS_EACH - 1), subscriber, patience)?;
    }
    Ok(sent()? - before)
}
