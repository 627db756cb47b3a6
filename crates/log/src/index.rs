//! Where in a segment each table's rows are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tabletide_model::batch::{Encoder, Head};
use tabletide_model::{Batch, Nanos, Offset, TableId, Times};

use crate::record::{Kind, Loaded, Staged, Stamp};
use crate::segment::{FIRST_RECORD, SegmentId};

/// An extent takes in records up to this length, which is what a seek may read in vain.
const EXTENT_BYTES: u64 = 256 << 10;
/// It may pass over this much of other records, which costs less than another read.
const EXTENT_HOLE_BYTES: u64 = 4 << 10;
/// Its commits lie this close, which is how late retention by age can be.
const EXTENT_NANOS: Nanos = 1_000_000_000;

const RUN_BYTES: usize = 4 << 20;

/// What is known of some of a table's rows without reading them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) offsets: Range<Offset>,
    pub(crate) bytes: u64,
    pub(crate) times: Times,
    pub(crate) commits: Times,
}

impl Summary {
    fn extend(&mut self, later: &Self) {
        self.offsets.end = later.offsets.end;
        self.bytes += later.bytes;
        self.times = self.times.union(later.times);
        self.commits = self.commits.union(later.commits);
    }

    pub(crate) fn rows(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    /// The bytes of the rows from `earliest` on, supposing that all rows are alike.
    pub(crate) fn bytes_from(&self, earliest: Offset) -> u64 {
        let rows = self.offsets.end.saturating_sub(earliest).min(self.rows());
        (u128::from(self.bytes) * u128::from(rows)).div_ceil(self.rows().into()) as u64
    }
}

/// Records of one table that lie close together and are read together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) summary: Summary,
    pub(crate) place: Range<u64>,
    /// A *run* is the extents that share dictionaries. Reading has to begin at the start of one.
    pub(crate) starts_run: bool,
    /// Whether it changes the dictionaries. If not, a reader that wants none of it can pass it by.
    pub(crate) has_symbols: bool,
}

/// The run that a table is writing.
#[derive(Default)]
pub(crate) struct Run {
    encoder: Encoder,
    bytes: usize,
}

impl Run {
    /// A seek reads from the start of a run, so one ends after a few megabytes, unless writing the
    /// dictionaries again would be a large part of each.
    pub(crate) fn head(&mut self, batch: &Batch) -> Head {
        if self.bytes >= RUN_BYTES && self.bytes >= 16 * batch.dictionaries().bytes() {
            *self = Self::default();
        }
        // Reading a record costs as much as a kilobyte of rows does.
        self.bytes += batch.body().len() + 1024;
        self.encoder.head(batch)
    }
}

/// The start of the run that holds the extent at `nth`.
pub(crate) fn run_start(extents: &[Extent], nth: usize) -> usize {
    extents[..=nth].iter().rposition(|extent| extent.starts_run).unwrap_or(0)
}

/// The first extent that has `offset` or a later one.
pub(crate) fn find(extents: &[Extent], offset: Offset) -> usize {
    extents.partition_point(|extent| extent.summary.offsets.end <= offset)
}

#[derive(Clone)]
pub(crate) enum Extents {
    InMemory(Arc<Vec<Extent>>),
    /// The place of a record in the segment's index.
    Stored(Range<u64>),
}

/// One table's rows in one segment.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) segment: SegmentId,
    pub(crate) summary: Summary,
    pub(crate) extents: Extents,
}

/// Indexes a record that follows all of its table's `spans`.
pub(crate) fn add(
    spans: &mut Vec<Span>,
    segment: SegmentId,
    stamp: &Stamp,
    head: &Head,
    place: Range<u64>,
) {
    let summary = Summary {
        offsets: stamp.offsets.clone(),
        bytes: place.end - place.start,
        times: stamp.times(),
        commits: Times::at(stamp.commit_time),
    };
    let has_symbols = head.stands_alone || head.adds_symbols();
    let next = Extent { summary, place, starts_run: head.stands_alone, has_symbols };
    match spans.last_mut() {
        Some(Span { segment: same, summary, extents: Extents::InMemory(extents) })
            if *same == segment =>
        {
            let follows = summary.offsets.end == stamp.offsets.start;
            if !follows && !head.stands_alone {
                // Its symbols were in a record that damage has taken.
                return;
            }
            summary.extend(&next.summary);
            let extents = Arc::make_mut(extents);
            let restarts = head.stands_alone && head.adds_symbols();
            match extents.last_mut().filter(|last| follows && !restarts && last.takes(&next)) {
                Some(last) => {
                    last.summary.extend(&next.summary);
                    last.place.end = next.place.end;
                    last.has_symbols |= has_symbols;
                }
                None => extents.push(next),
            }
        }
        _ if head.stands_alone => spans.push(Span {
            segment,
            summary: next.summary.clone(),
            extents: Extents::InMemory(vec![next].into()),
        }),
        _ => {}
    }
}

impl Extent {
    fn takes(&self, next: &Self) -> bool {
        next.place.start - self.place.end <= EXTENT_HOLE_BYTES
            && next.place.end - self.place.start <= EXTENT_BYTES
            && next.summary.commits.last.saturating_sub(self.summary.commits.first) <= EXTENT_NANOS
    }
}

/// The spans of one segment.
pub(crate) type Spans = Vec<(TableId, Span)>;

/// Works out a segment's index from its records.
pub(crate) fn rebuild(segment: SegmentId, bytes: &[u8]) -> Spans {
    let mut tables = BTreeMap::<TableId, Vec<Span>>::new();
    for record in (Loaded { salt: segment.salt, at: 0, bytes }).scan(FIRST_RECORD) {
        if let Kind::Rows(stamp, Some(head)) = &record.header.kind {
            add(tables.entry(stamp.table).or_default(), segment, stamp, head, record.place);
        }
    }
    tables.into_iter().filter_map(|(table, mut spans)| Some((table, spans.pop()?))).collect()
}

/// The last record of a sealed segment. Eight more bytes give its place.
pub(crate) type Footer = Vec<(TableId, Summary, Range<u64>)>;

/// Adds a segment's index to its end, and points the spans at it.
pub(crate) fn seal(staged: &mut Staged, spans: &mut Spans) {
    let mut footer = Footer::new();
    for (table, span) in spans {
        if let Extents::InMemory(extents) = &span.extents {
            let place = staged.push_index(extents);
            footer.push((*table, span.summary.clone(), place.clone()));
            span.extents = Extents::Stored(place);
        }
    }
    let place = staged.push_index(&footer);
    staged.bytes.extend(place.start.to_le_bytes());
}
