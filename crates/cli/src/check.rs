//! `tabletide check`.

#[derive(clap::Args)]
pub(crate) struct Check {}

impl Check {
    pub(crate) fn run(self, _: &crate::Connection) -> anyhow::Result<()> {
        anyhow::bail!("not built yet")
    }
}
