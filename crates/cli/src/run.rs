//! `tabletide run`.

#[derive(clap::Args)]
pub(crate) struct Run {}

impl Run {
    pub(crate) fn run(self, _: &crate::Connection) -> anyhow::Result<()> {
        anyhow::bail!("not built yet")
    }
}
