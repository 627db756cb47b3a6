//! What a table remembers of its writers: their recent answers, so that a retry is stored once,
//! and their names and source positions. It outlives trimming, and is part of the stored format.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tabletide_model::{Ack, Offset, Origin, Outcome, Result, ensure, error, limits};

/// Beyond these, the writers that have been quiet longest are forgotten.
const WRITERS: usize = 4096;
const ANSWERS: usize = 65_536;
/// Writers' names on one table.
const NAMES: usize = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Writers {
    recent: HashMap<u64, Recent>,
    answers: usize,
    /// No forgotten writer has a row at this offset or later.
    forgotten_before: Offset,
    /// By the writer that holds the name now.
    named: HashMap<u64, Named>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Recent {
    next_sequence: u64,
    /// For the publishes just before that.
    answers: VecDeque<Ack>,
    end: Offset,
}

#[derive(Clone, Serialize, Deserialize)]
struct Named {
    name: String,
    position: Option<Vec<u8>>,
}

impl Writers {
    /// The answer that this publish has already had; an error if that cannot be known.
    pub(crate) fn earlier_answer(
        &self,
        origin: &Origin,
        retry_from: Option<Offset>,
    ) -> Result<Option<Ack>> {
        let too_late = || {
            error!(Limit, "the retry came too late to be told from a new publish")
                .with_outcome(Outcome::Unknown)
        };
        let Some(recent) = self.recent.get(&origin.writer) else {
            let may_be_forgotten = retry_from.is_some_and(|from| from < self.forgotten_before);
            return if may_be_forgotten { Err(too_late()) } else { Ok(None) };
        };
        match recent.next_sequence.checked_sub(origin.sequence) {
            None => Err(error!(Closed, "an earlier publish of this writer is not in the table")),
            Some(0) => Ok(None),
            Some(back) => {
                let answer = recent.answers.iter().nth_back(back as usize - 1);
                answer.cloned().map(Some).ok_or_else(too_late)
            }
        }
    }

    pub(crate) fn record(&mut self, origin: &Origin, ack: Ack) {
        let recent = self.recent.entry(origin.writer).or_default();
        self.answers -= recent.answers.len();
        let awaited = (origin.unacknowledged as usize).min(limits::WINDOW_BATCHES);
        recent.answers.drain(..recent.answers.len().saturating_sub(awaited));
        (recent.next_sequence, recent.end) = (origin.sequence.wrapping_add(1), ack.offsets.end);
        recent.answers.push_back(ack);
        self.answers += recent.answers.len();
        if self.recent.len() > WRITERS || self.answers > ANSWERS {
            self.forget_quietest();
        }
    }

    fn forget_quietest(&mut self) {
        let mut by_age: Vec<_> = self.recent.iter().map(|(&id, recent)| (recent.end, id)).collect();
        by_age.sort_unstable();
        for (end, writer) in &by_age[..by_age.len() / 4] {
            self.answers -= self.recent.remove(writer).map_or(0, |recent| recent.answers.len());
            self.forgotten_before = self.forgotten_before.max(*end);
        }
    }

    /// Takes back the last [`record`](Self::record) of this writer.
    pub(crate) fn retract(&mut self, origin: &Origin) {
        if let Some(recent) = self.recent.get_mut(&origin.writer) {
            recent.next_sequence = origin.sequence;
            self.answers -= usize::from(recent.answers.pop_back().is_some());
        }
    }

    /// For a memory table that a restart has emptied: only the names remain.
    pub(crate) fn forget_rows(&mut self) {
        self.named.values_mut().for_each(|named| named.position = None);
        *self = Self { named: std::mem::take(&mut self.named), ..Self::default() };
    }

    pub(crate) fn check_claim(&self, name: &str) -> Result<()> {
        let fits = self.named.len() < NAMES || self.named.values().any(|named| named.name == name);
        ensure!(fits, Limit, "a table may have at most {NAMES} writers' names");
        Ok(())
    }

    /// Gives a name, and the position stored under it, to a new writer.
    pub(crate) fn claim(&mut self, name: &str, writer: u64) {
        let taken = self.named.extract_if(|_, named| named.name == name).next();
        let position = taken.and_then(|(_, named)| named.position);
        self.named.insert(writer, Named { name: name.into(), position });
    }

    /// Shuts out the writers that hold names, and keeps their positions.
    pub(crate) fn fence_all(&mut self, random: &mut fastrand::Rng) {
        let named = std::mem::take(&mut self.named).into_values();
        self.named = named.map(|named| (random.u64(..), named)).collect();
    }

    pub(crate) fn check_holds_name(&self, writer: u64) -> Result<()> {
        let holds = self.named.contains_key(&writer);
        ensure!(holds, Fenced, "a newer writer has taken this writer's name");
        Ok(())
    }

    pub(crate) fn position(&self, writer: u64) -> Option<Vec<u8>> {
        self.named.get(&writer)?.position.clone()
    }

    pub(crate) fn position_of(&self, name: &str) -> Option<Vec<u8>> {
        self.named.values().find(|named| named.name == name)?.position.clone()
    }

    /// To be called as the rows that came with the position become safe.
    pub(crate) fn store_position(&mut self, origin: &Origin) {
        if origin.position.is_some()
            && let Some(named) = self.named.get_mut(&origin.writer)
        {
            named.position.clone_from(&origin.position);
        }
    }
}
