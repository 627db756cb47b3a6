//! Tabletide's messages, through its Rust client.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use tabletide_client::{Balance, Client, Schema, SubscribeOptions, Subscription};

use super::bus::{Bus, Repattern, Sender};
use crate::checks::Setup;
use crate::contestant::{POLL, Subscriber};
use crate::contestants::tabletide::{COLUMNS, Tabletide, count, values};
use crate::rows::{BATCH_ROWS, Row};
use crate::tally::Tally;

/// The senders' server is the first, and the subscribers' the last.
pub(super) struct TabletideBus<const GATHER: bool>(Vec<Tabletide>);

impl<const GATHER: bool> TabletideBus<GATHER> {
    /// A client of the subscribers' server.
    pub(super) fn far_client(&self) -> &Client {
        &self.0[self.0.len() - 1].client
    }
}

impl<const GATHER: bool> Bus for TabletideBus<GATHER> {
    type Sender = RowSender;
    type Subscriber = Inbox;

    fn start(setup: &Setup, dir: &Path, linked: bool) -> Result<Self> {
        let mut servers = vec![Tabletide::serve(&setup.program, dir)?];
        if linked {
            let (first, dir) = (servers[0].process.address().to_string(), dir.join("other"));
            fs::create_dir(&dir)?;
            let options = ["--alias", "node2", "--link", &first];
            servers.push(Tabletide::serve_with(Command::new(&setup.program), &options, &dir)?);
        }
        Ok(Self(servers))
    }

    fn spell(subject: &str) -> String {
        subject.into()
    }

    fn sender(&self, balanced: bool) -> Result<RowSender> {
        let (sender, balance) =
            (self.0[0].client.sender()?, balanced.then_some(Balance::RoundRobin));
        Ok(RowSender { sender, schema: COLUMNS.parse()?, balance })
    }

    /// Every subscriber is in the pool, and the sender says whether to use it.
    fn subscriber(&self, patterns: &[String], _: bool) -> Result<Inbox> {
        let options = SubscribeOptions::default().gather_messages(GATHER);
        Ok(Inbox(self.far_client().subscribe_all(patterns, options)?))
    }
}

pub(super) struct RowSender {
    sender: tabletide_client::Sender,
    schema: Schema,
    balance: Option<Balance>,
}

impl Sender for RowSender {
    #[inline]
    fn send(&mut self, subject: &str, row: &Row) -> Result<()> {
        Ok(self.sender.send_row(subject, &self.schema, &values(row), self.balance)?)
    }

    /// A sender sends by itself.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        Ok(self.sender.flush().map(drop)?)
    }
}

pub(super) struct Inbox(Subscription);

impl Subscriber for Inbox {
    /// Takes many messages, as the peer's client does, so that the driver's clock costs little.
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        let (enough, mut timeout) = (tally.rows() + BATCH_ROWS as u64, POLL);
        while tally.rows() < enough
            && let Some(delivery) = self.0.poll(timeout)?
        {
            count(&delivery, tally);
            timeout = Duration::ZERO;
        }
        Ok(())
    }
}

impl Repattern for Inbox {
    fn replace(&mut self, old: &[String], new: &[String]) -> Result<()> {
        self.0.patterns().remove(old)?;
        Ok(self.0.patterns().add(new, true)?)
    }
}
