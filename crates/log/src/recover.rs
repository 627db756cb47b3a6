//! Opens a log, telling a torn write from damage.
//!
//! Records and the segment's label say how far the segment had been synced. A fault beyond that
//! mark is a write that was never acknowledged, and is set aside. A fault below it is damage.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tabletide_model::{Result, ensure, error};

use crate::append::{Ledger, Log, begin_segment, save_checkpoint};
use crate::disk::{Disk, UNFINISHED};
use crate::record::{Kind, Loaded, Record, Stamp};
use crate::recover_entries::Entries;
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
    /// Whether it is made of [entries](crate::Entry). No loss is then accepted.
    pub is_replicated: bool,
}

impl Default for Options {
    fn default() -> Self {
        let seed = tabletide_model::random_id();
        Self { segment_bytes: 64 << 20, accept_loss: false, seed, is_replicated: false }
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
    /// Whether there was no log.
    pub is_new: bool,
}

impl Log {
    /// Opens the log on `disk`, or begins one, and replays its newest segment.
    pub fn open(
        disk: Arc<dyn Disk>,
        options: &Options,
        mut replay: impl FnMut(Replayed) -> Result<()>,
    ) -> Result<(Self, Recovery)> {
        let mut random = fastrand::Rng::with_seed(options.seed);
        let Found { newest, mut sealed, checkpoint, is_new } =
            survey(&*disk, options, &mut random)?;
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
            is_replicated: options.is_replicated,
            damaged: false.into(),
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
        let mut entries = Entries::new(opening.replay_from);
        let mut scanned = scan(loaded, &opening, synced, |record| match options.is_replicated {
            true => entries.take(record),
            false => replay_record(&store, newest, record, &mut replay),
        })?;
        let mut ledger = Ledger::default();
        if options.is_replicated {
            let is_whole = scanned.damaged.is_empty() && scanned.lost.is_none();
            ensure!(is_whole, Damaged, "records are damaged in {}", disk.path(&name));
            (ledger, scanned.end) = entries.replay(&store, newest, &mut replay)?;
        }

        let lost_records = scanned.lost.is_some();
        let recovery = Recovery { damaged: scanned.damaged, lost_records, is_new };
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
        let mut log = Self::resume(store, newest, records).map_err(failed)?;
        log.ledger = ledger;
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
    is_new: bool,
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
    let was_appended = |segment: &SegmentId| segment.generation == 0 || !options.is_replicated;
    let found = sealed.iter().copied().filter(was_appended).max();
    let Some(newest) = found.max(checkpoint.as_ref().map(|checkpoint| checkpoint.segment)) else {
        let newest = SegmentId { number: 1, generation: 0, salt: random.u32(..) };
        ensure!(sealed.is_empty(), Damaged, "segments are missing from {}", disk.path(""));
        let (checkpoint, _) = begin_segment(disk, newest, Vec::new(), |_| {}).map_err(failed)?;
        save_checkpoint(disk, &checkpoint);
        return Ok(Found { newest, sealed, checkpoint: Some(checkpoint), is_new: true });
    };
    if found != Some(newest) {
        let name = newest.to_string();
        ensure!(
            options.accept_loss && !options.is_replicated,
            Damaged,
            "{} and its rows are missing; {ADVICE}",
            disk.path(&name)
        );
        disk.put(&name, |_| Ok(())).map_err(failed)?;
    }
    // These are of a transfer that was cut short.
    for stray in sealed.iter().filter(|&&segment| segment > newest) {
        disk.remove(&stray.to_string()).and_then(|()| disk.sync()).map_err(failed)?;
    }
    sealed.retain(|&segment| segment < newest);
    let checkpoint = checkpoint.filter(|checkpoint| checkpoint.segment == newest);
    Ok(Found { newest, sealed, checkpoint, is_new: false })
}

/// The state as the segment itself has it.
fn opening(segment: SegmentId, loaded: Loaded) -> Option<Checkpoint> {
    let record = loaded.record(FIRST_RECORD).filter(|record| record.body_is_sound())?;
    matches!(record.header.kind, Kind::State).then(|| Checkpoint {
        segment,
        replay_from: record.place.end,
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
    damaged: Vec<Stamp>,
    /// The first synced bytes of which nothing is known.
    lost: Option<Range<u64>>,
}

/// Gives `take` the newest segment's records, up to any torn write. Only rows may be damaged.
fn scan<'a>(
    loaded: Loaded<'a>,
    opening: &Checkpoint,
    labelled: u64,
    mut take: impl FnMut(Record<'a>) -> Result<()>,
) -> Result<Scanned> {
    let start = opening.replay_from;
    let synced = loaded.scan(start).map(|record| record.header.synced).fold(labelled, u64::max);
    let mut scanned = Scanned { end: start, damaged: Vec::new(), lost: None };
    for record in loaded.scan(start) {
        let (follows, sound) = (record.place.start == scanned.end, record.body_is_sound());
        if (!follows && scanned.end >= synced) || (!sound && record.place.start >= synced) {
            break;
        }
        if !follows {
            scanned.lost.get_or_insert(scanned.end..record.place.start);
        }
        let end = record.place.end;
        match &record.header.kind {
            // The segment was being sealed.
            Kind::Index | Kind::State => break,
            Kind::Rows(stamp, _) => {
                scanned.damaged.extend((!sound).then(|| stamp.clone()));
                take(record)?;
            }
            _ if sound => take(record)?,
            _ => drop(scanned.lost.get_or_insert(record.place)),
        }
        scanned.end = end;
    }
    let size = loaded.bytes.len() as u64;
    if scanned.end < synced || size < start {
        scanned.lost.get_or_insert(scanned.end.min(size)..synced.max(start));
    }
    Ok(scanned)
}

fn replay_record(
    store: &Store,
    segment: SegmentId,
    Record { place, header, body }: Record,
    replay: &mut impl FnMut(Replayed) -> Result<()>,
) -> Result<()> {
    let Kind::Rows(stamp, _) = &header.kind else { return replay(Replayed::Note(body)) };
    replay(Replayed::Rows(stamp))?;
    store.show(segment, [(place, header)]);
    Ok(())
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
