//! `tabletide cluster`.

use anyhow::Result;
use clap::Subcommand;
use tabletide_client::Client;
use tabletide_model::{Endpoint, NodeId};

use crate::{say, values};

#[derive(Subcommand)]
pub(crate) enum Cluster {
    /// Make a running node a member, and wait until it has a copy of every Raft group
    Add {
        #[arg(value_name = "N=ADDR", value_parser = values::node)]
        node: (NodeId, Endpoint),
    },
    /// Take a node out, whether it is running or not
    Remove {
        #[arg(value_name = "N")]
        node: NodeId,
    },
}

impl Cluster {
    pub(crate) fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Add { node: (node, address) } => {
                client.add_node(node, &address.to_string())?;
                say!("node {node} is a member");
            }
            Self::Remove { node } => {
                client.remove_node(node)?;
                say!("node {node} is not a member, and can be stopped");
            }
        }
        Ok(())
    }
}
