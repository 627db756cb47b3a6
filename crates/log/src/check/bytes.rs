//! Accounts for each byte of one segment.

use std::ops::Range;

use tabletide_model::Result;

use crate::record::{Kind, Loaded, Record};
use crate::segment::{FIRST_RECORD, Label, SegmentId, unwrap, wrap};

const NO_RECORD: &str = "no record can be read";

#[derive(Default)]
pub(super) struct Flaws {
    pub(super) found: Vec<(Range<u64>, &'static str)>,
    /// Whether something is unfinished beyond all that had been synced.
    pub(super) is_torn: bool,
}

/// What the records with sound headers say.
struct Walked {
    end: u64,
    synced: u64,
    /// Where the last begins, if it is part of an index.
    footer: Option<u64>,
}

/// The length without any zeros at the end.
fn used(bytes: &[u8]) -> u64 {
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1)
}

impl Flaws {
    pub(super) fn of(id: SegmentId, bytes: &[u8], is_newest: bool, path: &str) -> Result<Self> {
        let mut flaws = Self::default();
        let label = unwrap::<Label>(bytes, path)?.filter(|label| label.salt == id.salt);
        let block = &bytes[..bytes.len().min(FIRST_RECORD as usize)];
        let longest = wrap(&Label { salt: id.salt, synced: u64::MAX }).len() as u64;
        if label.is_none() || used(block) > longest {
            flaws.found.push((0..FIRST_RECORD, "the label is damaged"));
        }
        let walked = flaws.walk(Loaded { salt: id.salt, at: 0, bytes });
        match is_newest {
            // Without a label, nothing may pass for a torn write.
            true => flaws.end_newest(bytes, &walked, label.map_or(used(bytes), |l| l.synced)),
            false => flaws.end_sealed(bytes, &walked),
        }
        Ok(flaws)
    }

    fn walk(&mut self, loaded: Loaded) -> Walked {
        let mut walked = Walked { end: FIRST_RECORD, synced: 0, footer: None };
        for record in loaded.scan(FIRST_RECORD) {
            let Range { start, end } = record.place;
            self.found.extend((walked.end < start).then_some((walked.end..start, NO_RECORD)));
            self.found.extend(flaw(&record, loaded.bytes).map(|what| (start..end, what)));
            let footer = matches!(record.header.kind, Kind::Index).then_some(start);
            walked = Walked { end, synced: walked.synced.max(record.header.synced), footer };
        }
        walked
    }

    fn end_newest(&mut self, bytes: &[u8], walked: &Walked, labelled: u64) {
        let (end, synced) = (walked.end, walked.synced.max(labelled));
        self.found.extend((end < synced).then_some((end..synced, NO_RECORD)));
        let unsynced = self.found.extract_if(.., |(place, _)| place.start >= synced.max(1)).count();
        self.is_torn = unsynced > 0 || used(bytes) > end.max(synced);
    }

    fn end_sealed(&mut self, bytes: &[u8], &Walked { end, footer, .. }: &Walked) {
        let trailer = footer.map(u64::to_le_bytes);
        if trailer.is_none_or(|trailer| bytes.get(end as usize..) != Some(&trailer)) {
            let size = bytes.len() as u64;
            self.found.push((end.min(size)..size, "the end is damaged or cut off"));
        }
    }
}

fn flaw(record: &Record, bytes: &[u8]) -> Option<&'static str> {
    let padding = record.body.len().next_multiple_of(8) - record.body.len();
    let end = record.place.end as usize;
    if record.body_is_sound() {
        return (used(&bytes[end - padding..end]) > 0).then_some("a record's padding is damaged");
    }
    Some(match record.header.kind {
        Kind::Rows(..) => "rows are damaged",
        Kind::State => "a copy of the catalog is damaged",
        Kind::Index => "the index is damaged",
        _ => "the record of a change is damaged",
    })
}
