//! Opens a log, telling a torn write from damage.
//!
//! Records and the segment's label say how far the segment had been synced. A fault beyond that
//! mark is a write that was never acknowledged, and is set aside. A fault below it is damage.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tabletide_model::{Result, ensure, error};

use crate::append::{Log, begin_segment, save_checkpoint};
use crate::disk::{Disk, UNFINISHED};
use crate::index;
use crate::record::{Kind, Loaded, Stamp};
use crate::segment::{CHECKPOINT, Checkpoint, FIRST_RECORD, Label, SegmentId, unwrap};
use crate::store::{Contents, Store};

/// How to run a log.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size at which a segment is sealed.
    pub segment_bytes: u64,
    /// Whether to open even if damage has taken records of which nothing is known.
    pub accept_loss: bool,
    /// The source of every random choice.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { segment_bytes: 64 << 20, accept_loss: false, seed: tabletide_model::random_id() }
    }
}

/// What the log's owner rebuilds itself from, in order.
pub enum Replayed<'a> {
    /// Its state as the newest segment began. It comes first, and is empty in a new log.
    State(&'a [u8]),
    /// A note that it committed.
    Note(&'a [u8]),
    /// A publish.
    Rows(&'a Stamp),
}

/// What was wrong with the newest segment.
#[derive(Debug, Default)]
pub struct Recovery {
    /// Publishes whose rows are damaged. Reading them gives an error.
    pub damaged: Vec<Stamp>,
    /// Whether unknown records were lost, and the loss accepted. Offsets may then be given out
    /// again, so the owner must take new identities and [`roll`](Log::roll) before it commits.
    pub lost_records: bool,
}

impl Log {
    /// Opens the log on `disk`, or begins one, and replays its newest segment.
    pub fn open(
        disk: Arc<dyn Disk>,
        options: &Options,
        mut replay: impl FnMut(Replayed) -> Result<()>,
    ) -> Result<(Self, Recovery)> {
        let mut random = fastrand::Rng::with_seed(options.seed);
        let Found { newest, mut sealed, checkpoint } = survey(&*disk, options, &mut random)?;
        let store = Arc::new(Store {
            disk: disk.clone(),
            segment_bytes: options.segment_bytes,
            newest: newest.number.into(),
            contents: Mutex::new(Contents {
                tables: <_>::default(),
                sealed: <_>::default(),
                generation: sealed.iter().map(|segment| segment.generation).max().unwrap_or(0),
                random,
            }),
        });
        let name = newest.to_string();
        let failed = |error| disk.error(&name, &error);
        let file = disk.open(&name, true).map_err(failed)?;
        let read = file.sync().and_then(|()| file.forget_cache()).and_then(|()| file.read_all());
        let bytes = read.map_err(failed)?;
        let label: Option<Label> = unwrap(&bytes, &disk.path(&name))?;
        let labelled = label.filter(|label| label.salt == newest.salt).map(|label| label.synced);
        let loaded = Loaded { salt: newest.salt, at: 0, bytes: &bytes };
        let restore = || opening(newest, loaded).inspect(|found| save_checkpoint(&*disk, found));
        let opening = checkpoint.or_else(restore).ok_or_else(|| {
            let path = disk.path(&name);
            error!(Damaged, "the catalog is damaged in {path} and its checkpoint; restore a backup")
        })?;

        sealed.sort_by_key(|segment| (std::cmp::Reverse(segment.generation), segment.number));
        sealed.into_iter().try_for_each(|segment| store.load(segment))?;
        replay(Replayed::State(&opening.state))?;
        let synced = labelled.unwrap_or_else(|| may_be_synced(newest, loaded));
        let scanned = scan(&store, loaded, &opening, synced, &mut replay)?;

        let recovery = Recovery { damaged: scanned.damaged, lost_records: scanned.lost.is_some() };
        if let Some(Range { start, end }) = scanned.lost {
            let path = disk.path(&name);
            let what =
                format!("acknowledged records are damaged in bytes {start} to {end} of {path}");
            ensure!(options.accept_loss, Damaged, "{what}; {ADVICE}");
            // A start that was cut short may have made the copy, and then changed the file.
            let copy = format!("{name}.damaged");
            if !disk.list().map_err(failed)?.contains(&copy) {
                disk.put(&copy, |file| file.write(0, &bytes)).map_err(failed)?;
            }
            tracing::error!("{what}; the file as it was is now beside it, named .damaged");
        } else if bytes.len() as u64 > scanned.end {
            set_aside(&*disk, &name, &bytes[scanned.end as usize..]);
            file.truncate(scanned.end).and_then(|()| file.sync()).map_err(failed)?;
        }
        let records = opening.replay_from..scanned.end;
        let mut log = Self::resume(store, newest, records, scanned.next_index).map_err(failed)?;
        log.find_reserve();
        if labelled < Some(scanned.end) && !recovery.lost_records {
            // The rows are about to be shown, so they must never again pass for a torn write.
            log.rest();
        }
        Ok((log, recovery))
    }
}

const ADVICE: &str = "restore a backup, or start once with --accept-loss to go on without them";

struct Found {
    newest: SegmentId,
    sealed: Vec<SegmentId>,
    /// If it is sound and belongs to the newest segment.
    checkpoint: Option<Checkpoint>,
}

/// Finds the segments, or makes the first.
fn survey(
    disk: &(dyn Disk + 'static),
    options: &Options,
    random: &mut fastrand::Rng,
) -> Result<Found> {
    let failed = |error| disk.error("", &error);
    // Names that a crashed run left unsynced are about to be relied on.
    let names = disk.sync().and_then(|()| disk.list()).map_err(failed)?;
    for name in &names {
        let ours = |whole: &str| {
            whole == CHECKPOINT
                || whole.split_inclusive(".seg").next().and_then(SegmentId::parse).is_some()
        };
        if name.strip_suffix(UNFINISHED).is_some_and(ours) {
            disk.remove(name).map_err(failed)?;
        }
    }
    let mut sealed: Vec<_> = names.iter().filter_map(|name| SegmentId::parse(name)).collect();
    let bytes = disk.open(CHECKPOINT, false).and_then(|file| file.read_all()).unwrap_or_default();
    let checkpoint: Option<Checkpoint> = unwrap(&bytes, &disk.path(CHECKPOINT))?;
    let found = sealed.iter().copied().max();
    let Some(newest) = found.max(checkpoint.as_ref().map(|checkpoint| checkpoint.segment)) else {
        let newest = SegmentId { number: 1, generation: 0, salt: random.u32(..) };
        let checkpoint = begin_segment(disk, newest, 0, Vec::new()).map_err(failed)?;
        save_checkpoint(disk, &checkpoint);
        return Ok(Found { newest, sealed, checkpoint: Some(checkpoint) });
    };
    if found != Some(newest) {
        let name = newest.to_string();
        ensure!(
            options.accept_loss,
            Damaged,
            "{} and its rows are missing; {ADVICE}",
            disk.path(&name)
        );
        disk.put(&name, |_| Ok(())).map_err(failed)?;
    }
    sealed.retain(|&segment| segment != newest);
    let checkpoint = checkpoint.filter(|checkpoint| checkpoint.segment == newest);
    Ok(Found { newest, sealed, checkpoint })
}

/// The state as the segment itself has it.
fn opening(segment: SegmentId, loaded: Loaded) -> Option<Checkpoint> {
    let record = loaded.record(FIRST_RECORD).filter(|record| record.body_is_sound())?;
    matches!(record.header.kind, Kind::State).then(|| Checkpoint {
        segment,
        replay_from: record.place.end,
        next_index: record.header.index,
        state: record.body.to_vec(),
    })
}

/// Stands in for a damaged label, so that nothing passes for a torn write. If the opening state has
/// gone too, even zeros may have been records.
fn may_be_synced(segment: SegmentId, loaded: Loaded) -> u64 {
    let last = opening(segment, loaded).and_then(|_| loaded.bytes.iter().rposition(|&b| b != 0));
    last.map_or(loaded.bytes.len(), |last| last + 1) as u64
}

struct Scanned {
    end: u64,
    next_index: u64,
    damaged: Vec<Stamp>,
    /// The first synced bytes of which nothing is known.
    lost: Option<Range<u64>>,
}

/// Replays and indexes the newest segment's records, up to any torn write.
fn scan(
    store: &Store,
    loaded: Loaded,
    opening: &Checkpoint,
    labelled: u64,
    replay: &mut impl FnMut(Replayed) -> Result<()>,
) -> Result<Scanned> {
    let (start, next_index) = (opening.replay_from, opening.next_index);
    let synced = loaded.scan(start).map(|record| record.header.synced).fold(labelled, u64::max);
    let mut scanned = Scanned { end: start, next_index, damaged: Vec::new(), lost: None };
    for record in loaded.scan(start) {
        let (follows, sound) = (record.place.start == scanned.end, record.body_is_sound());
        if (!follows && scanned.end >= synced) || (!sound && record.place.start >= synced) {
            break;
        }
        if !follows {
            scanned.lost.get_or_insert(scanned.end..record.place.start);
        }
        match &record.header.kind {
            Kind::Rows(stamp, head) => {
                replay(Replayed::Rows(stamp))?;
                scanned.damaged.extend((!sound).then(|| stamp.clone()));
                if let Some(head) = head {
                    let mut contents = store.contents.lock();
                    let spans = &mut contents.tables.entry(stamp.table).or_default().spans;
                    index::add(spans, opening.segment, stamp, head, record.place.clone());
                }
            }
            Kind::Note if sound => replay(Replayed::Note(record.body))?,
            Kind::Note => drop(scanned.lost.get_or_insert(record.place.clone())),
            // The segment was being sealed.
            Kind::Index | Kind::State => break,
        }
        (scanned.end, scanned.next_index) = (record.place.end, record.header.index + 1);
    }
    let size = loaded.bytes.len() as u64;
    if scanned.end < synced || size < start {
        scanned.lost.get_or_insert(scanned.end.min(size)..synced.max(start));
    }
    Ok(scanned)
}

/// Keeps the bytes of a torn write for whoever wants to look. They were never acknowledged, so a
/// full disk need not stop the start.
fn set_aside(disk: &(dyn Disk + 'static), segment: &str, bytes: &[u8]) {
    let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else { return };
    let name = format!("{segment}.torn");
    match disk.put(&name, |file| file.write(0, &bytes[..=last])) {
        Ok(()) => tracing::info!("set an unfinished write aside as {}", disk.path(&name)),
        Err(error) => tracing::warn!("{}", disk.error(&name, &error)),
    }
}
