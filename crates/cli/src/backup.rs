//! `tabletide backup`.

#[derive(clap::Args)]
pub(crate) struct Backup {}

impl Backup {
    pub(crate) fn run(self, _: &crate::Connection) -> anyhow::Result<()> {
        anyhow::bail!("not built yet")
    }
}
