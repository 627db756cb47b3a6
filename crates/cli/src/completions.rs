//! `tabletide completions`.

#[derive(clap::Args)]
pub(crate) struct Completions {}

impl Completions {
    pub(crate) fn run(self, _: &crate::Connection) -> anyhow::Result<()> {
        anyhow::bail!("not built yet")
    }
}
