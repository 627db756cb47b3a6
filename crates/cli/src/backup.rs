//! `tabletide backup`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tabletide_client::interrupt::interruptible;

use crate::check::Findings;
use crate::interrupt::Interrupt;
use crate::source::bar;
use crate::{Connection, say};

#[derive(Args)]
pub(crate) struct Backup {
    /// A new folder on this machine. To restore it, serve a copy: `tabletide serve --data COPY`
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Backup {
    pub(crate) fn run(self, server: &Connection) -> Result<()> {
        self.copy(server).context("no backup was made")?;
        let findings = Findings::of(&self.folder)?;
        findings.details().iter().for_each(|line| say!("{line}"));
        ensure!(
            !findings.has_loss(),
            "{} has all that the server could give, but data is damaged; keep earlier backups, and \
             run `tabletide check` on the server's folder",
            self.folder.display()
        );
        say!("backed up to {}: {}", self.folder.display(), findings.summary());
        Ok(())
    }

    fn copy(&self, server: &Connection) -> Result<()> {
        let (client, interrupt) = (server.client()?, Interrupt::watch()?);
        let bar = bar("copying {wide_bar} {bytes}/{total_bytes}");
        let progress = |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        };
        Ok(interruptible(&|| interrupt.has_come(), || client.backup(&self.folder, progress))?)
    }
}
