//! `tabletide user`.

#[derive(clap::Args)]
pub(crate) struct User {}

impl User {
    pub(crate) fn run(self, _: &crate::Connection) -> anyhow::Result<()> {
        anyhow::bail!("not built yet")
    }
}
