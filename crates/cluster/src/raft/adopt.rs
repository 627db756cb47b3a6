//! Decides whether a copy on the disk may go on under its id, or must begin again under a new one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tabletide_engine::{Replica, Replicas};
use tabletide_model::{CLUSTER_GROUP, Code, NodeId, Result, ensure};

use super::types::{Ballot, CopyId, new_copy};

/// What a node knows of itself. Part of the stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    node: NodeId,
    /// Those of which it has ever had a copy.
    groups: BTreeSet<u32>,
}

impl Record {
    /// Fails if the folder is another node's, or a backup.
    pub(super) fn read(replicas: &Replicas, node: NodeId) -> Result<Self> {
        if let Some(record @ Self { node: own, .. }) = replicas.node()? {
            ensure!(own == node, Invalid, "the data folder is node {own}'s, not node {node}'s");
            return Ok(record);
        }
        let stored = replicas.stored()?;
        let has_voted = |&group: &u32| {
            replicas.open(group).and_then(|copy| copy.vote::<Ballot>()).is_ok_and(|v| v.is_some())
        };
        ensure!(
            stored.is_empty() || stored.iter().any(has_voted),
            Invalid,
            "the data folder has replicated tables but no votes, as a backup does; serve it without \
             --node to read them, and start a node on an empty folder"
        );
        if !stored.is_empty() {
            // It cannot tell which groups it has had, so it gives up the id under which they began.
            replicas.discard(CLUSTER_GROUP)?;
        }
        let record = Self { node, groups: BTreeSet::new() };
        replicas.save_node(&record).map(|()| record)
    }

    /// Opens a group's copy. If it is this node's first, its id is `first`. It blocks.
    pub(super) fn adopt(
        &mut self,
        replicas: &Replicas,
        group: u32,
        first: Option<CopyId>,
    ) -> Result<(Replica, CopyId)> {
        let found = replicas.open(group).and_then(|copy| Ok((copy.vote::<Ballot>()?, copy)));
        // Until a group is in the record, no copy of it has run here.
        let id = first.filter(|_| !self.groups.contains(&group)).unwrap_or(new_copy(self.node));
        let (replica, id) = match found {
            Ok((Some(ballot), copy)) if !copy.is_new() => (copy, ballot.id),
            Ok((None, copy)) if copy.is_new() => begin(copy, id)?,
            Err(error) if error.code() != Code::Damaged => return Err(error),
            _ => {
                tracing::warn!("Raft group {group} is damaged here; copying it from the others");
                replicas.discard(group)?;
                begin(replicas.open(group)?, id)?
            }
        };
        if self.groups.insert(group) {
            replicas.save_node(self).inspect_err(|_| _ = self.groups.remove(&group))?;
        }
        Ok((replica, id))
    }
}

fn begin(replica: Replica, id: CopyId) -> Result<(Replica, CopyId)> {
    futures::executor::block_on(replica.save_vote(Ballot { id, vote: None }))?;
    Ok((replica, id))
}
