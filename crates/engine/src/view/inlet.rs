//! A machine's way to one of its sources.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use tabletide_model::{Change, Kind, Nanos, Offset, Result, Shape, Times, error};

use super::{Input, Tap};
use crate::Picks;
use crate::chunk::Chunk;
use crate::picks::Part;
use crate::subscribe::{Cursor, Step};
use crate::table::{Pin, Table};

/// How much of a source one cycle takes in.
const STEP_BYTES: u64 = 4 << 20;

pub(super) struct Inlet {
    /// As the view names it. Rows are read from its root.
    source: Arc<Table>,
    picks: Picks,
    way: Way,
    fetched: VecDeque<Arc<Chunk>>,
    /// The root's rows before these offsets have been fetched, and have been taken in.
    fetched_to: Offset,
    pub(super) next: Offset,
    /// Where this cycle stops.
    target: Offset,
}

enum Way {
    /// The pin is where the machine would go on from after a restart.
    Log(Box<Cursor>, Pin),
    Tap(Arc<Tap>),
}

impl Inlet {
    /// Starts at `from` for a machine that was restored, and otherwise with all the source has.
    pub(super) fn open(source: &Arc<Table>, picks: Picks, from: Option<Offset>) -> Result<Self> {
        let (root, mut fetched) = (source.root(), VecDeque::new());
        let tap = Arc::new(Tap::new(root.backlog.clone()));
        let (way, next) = if root.durable {
            let mut retained = root.retained.lock();
            let next = from.unwrap_or(retained.offsets.start);
            let pin = Pin::new(root, &mut retained, next);
            drop(retained);
            let store = root.home.store().cloned();
            let mut cursor = Cursor::new(root.clone(), store, next..next, Times::ALL, STEP_BYTES);
            cursor.pinned = true;
            cursor.columns = source.source().is_none().then(|| picks.positions().clone());
            (Way::Log(cursor.into(), pin), next)
        } else {
            // Only the driver feeds a view, so its rows cannot change between here and the tap.
            if root.has_ids() && from.is_none() {
                fetched.extend(root.contents(drop)?.0);
            }
            let mut retained = root.retained.lock();
            retained.taps.push(tap.clone());
            if root.has_history() {
                retained.tail.iter().for_each(|chunk| tap.push(chunk.clone()));
            }
            (
                Way::Tap(tap),
                if root.has_history() { retained.offsets.start } else { retained.offsets.end },
            )
        };
        Ok(Self {
            source: source.clone(),
            picks,
            way,
            fetched,
            fetched_to: next,
            next,
            target: next,
        })
    }

    pub(super) fn root(&self) -> &Arc<Table> {
        self.source.root()
    }

    /// Another view's changes are all taken in at once, so that no cycle sees a part of one.
    fn is_paced(&self) -> bool {
        self.root().derived.is_none()
    }

    /// Fetches the next rows before `target`. If there are more, returns when the last was committed.
    pub(super) async fn fetch(&mut self, target: Offset) -> Result<Option<Nanos>> {
        self.source.check_sound()?;
        self.target = target;
        let most = if self.is_paced() { STEP_BYTES } else { u64::MAX };
        if self.fetched_to < target && (self.fetched.is_empty() || !self.is_paced()) {
            let chunks = match &mut self.way {
                Way::Tap(tap) => tap.take(target, most),
                Way::Log(cursor, _) => {
                    cursor.unread.end = target;
                    let Step::Rows(chunks, ..) = cursor.step().await? else {
                        return Err(error!(Damaged, "rows of {} are missing", self.source.subject));
                    };
                    chunks
                }
            };
            self.fetched_to = chunks.last().map_or(target, |last| last.offsets.end);
            self.fetched.extend(chunks);
        }
        Ok(self.fetched.back().filter(|_| self.fetched_to < target).map(|last| last.commit_time))
    }

    /// When the next of the fetched rows was committed.
    pub(super) fn next_time(&self) -> Option<Nanos> {
        self.fetched.front().filter(|_| self.is_paced()).map(|chunk| chunk.commit_time)
    }

    /// The fetched rows that were committed by `time`.
    pub(super) fn take(&mut self, time: Nanos) -> Result<Input> {
        let all = !self.is_paced();
        let count = self.fetched.partition_point(|chunk| all || chunk.commit_time <= time);
        let chunks: Vec<_> = self.fetched.drain(..count).collect();
        let wanted = self.next..Offset::MAX;
        self.next = self
            .fetched
            .front()
            .map_or(self.fetched_to, |first| first.offsets.start.max(self.next));
        let parts = Part::of(self.source.through(chunks, &wanted)?.whole()?, &wanted);
        let has_ids = self.source.has_ids();
        let change = |run: &[Part]| {
            let ids = if has_ids { Part::offsets(run) } else { Vec::new() };
            Ok(match run[0].chunk.marks.kind {
                Kind::Remove => {
                    let rows = RecordBatch::new_empty(self.picks.schema().clone());
                    Change { removed: ids, ids: Vec::new(), rows }
                }
                _ => Change { removed: Vec::new(), ids, rows: self.picks.join(run)? },
            })
        };
        Ok(Input { reset: false, changes: Part::runs(&parts).map(change).collect::<Result<_>>()? })
    }

    pub(super) fn is_behind(&self) -> bool {
        self.next < self.target
    }

    /// Lets the log free what has been taken in.
    pub(super) fn unpin(&mut self) {
        let root = self.source.root();
        if let Way::Log(_, pin) = &mut self.way {
            let moved = Pin::new(root, &mut root.retained.lock(), self.next);
            *pin = moved;
        }
    }
}

/// How a planner is told that a table's rows come and go.
pub(super) fn shape(table: &Table) -> Shape {
    if table.has_ids() { Shape::Changing } else { table.shape() }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if let Way::Tap(tap) = &self.way {
            self.root().retained.lock().taps.retain(|other| !Arc::ptr_eq(other, tap));
        }
    }
}
