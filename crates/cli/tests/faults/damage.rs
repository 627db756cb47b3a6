//! Damage to acknowledged data is reported, never served, and never a reason to delete anything.

use std::ops::Range;

use tabletide_client::{Client, Code, Error, Offset, Start, SubscribeOptions};
use tabletide_log::Disk;
use tabletide_testing::{Fault, History, Keep, checked_table, row_text};

use crate::machine::{Machine, Node, create, fill};

const ROWS: u64 = 42;
const BLOCK: usize = 4096;

/// A stopped server's disk: one table, in publishes of three rows, over three segments.
struct Stored {
    machine: Machine,
    history: History,
    segments: Vec<String>,
}

impl Stored {
    fn new() -> Self {
        let machine = Machine::new(2 << 10);
        let node = machine.start_untidy();
        let history = create(&node, "t");
        for first in (0..ROWS).step_by(3) {
            fill(&history, &node, first..first + 3, 3);
            // This waits for any new segment to begin, so that the files are the same every time.
            history.trim(&node, 0).unwrap();
        }
        drop(node);
        // A start cuts off the zeros that were written ahead.
        drop(machine.start_untidy());
        let stored = Self { segments: machine.segments(), machine, history };
        assert_eq!(stored.segments.len(), 3);
        assert_eq!(stored.find(ROWS - 1).0, stored.newest());
        stored
    }

    fn newest(&self) -> &str {
        &self.segments[2]
    }

    /// The segment and the byte at which a row's text is.
    fn find(&self, row: u64) -> (&str, usize) {
        let text = row_text(0, row);
        let place = |name| {
            self.machine.disk.bytes(name).windows(text.len()).position(|at| at == text.as_bytes())
        };
        self.segments.iter().find_map(|name| Some((&**name, place(name)?))).unwrap()
    }

    fn damaged(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        let (machine, history) = (self.machine.fork(), self.history.fork());
        machine.disk.damage(name, change);
        Self { machine, history, segments: self.segments.clone() }
    }

    /// The offsets that a server reports as lost, or why it will not start. Either way the segments
    /// stay as they are, and all that is served is right.
    fn outcome(&self) -> Result<Vec<Range<Offset>>, Error> {
        let records = || {
            let bytes = self.segments.iter().map(|name| self.machine.disk.bytes(name));
            bytes.map(|bytes| bytes.get(BLOCK..).map(<[u8]>::to_vec)).collect::<Vec<_>>()
        };
        let before = records();
        let started = self.machine.try_start().inspect(Node::tidy);
        assert_eq!(self.machine.segments(), self.segments);
        assert!(records() == before, "a segment was changed");
        let node = started.inspect_err(|e| assert_eq!(e.code(), Code::Damaged, "{e}"))?;
        assert_eq!(node.table("t").unwrap().offsets, 0..ROWS);
        let lost = self.lost(&node);
        self.history.trim(&node, lost.last().map_or(0, |last| last.end)).unwrap();
        self.history.check(&node);
        Ok(lost)
    }

    /// Reads all that can be read, going on after each error from where it says.
    fn lost(&self, client: &Client) -> Vec<Range<Offset>> {
        let (mut lost, mut next) = (Vec::new(), 0);
        while let Err(error) = self.history.read(client, Start::At(next)) {
            assert_eq!(error.code(), Code::Damaged, "{error}");
            let offsets = error.offsets().unwrap();
            assert!(next <= offsets.start && offsets.start < offsets.end, "{error}");
            next = offsets.end;
            lost.push(offsets);
        }
        lost
    }

    #[track_caller]
    fn assert_loses(&self, offsets: Range<Offset>) {
        assert_eq!(self.outcome(), Ok(vec![offsets]));
    }
}

#[test]
fn a_flipped_bit_in_a_row_costs_only_its_publish_even_the_last() {
    let stored = Stored::new();
    for first in (0..ROWS).step_by(3) {
        let (segment, at) = stored.find(first + 1);
        stored.damaged(segment, |bytes| bytes[at] ^= 1).assert_loses(first..first + 3);
    }
}

#[test]
fn a_flipped_bit_anywhere_is_harmless_or_reported() {
    let stored = Stored::new();
    let (mut refusals, mut losses) = (0, 0);
    for segment in &stored.segments {
        let first = BLOCK + stored.machine.disk.random() as usize % 19;
        for at in (first..stored.machine.disk.bytes(segment).len()).step_by(19) {
            println!("byte {at} of {segment}");
            match stored.damaged(segment, |bytes| bytes[at] ^= 1 << (at % 8)).outcome() {
                Ok(lost) => losses += lost.len(),
                Err(_) if segment == stored.newest() => refusals += 1,
                Err(error) => panic!("damage to a sealed segment stopped the start: {error}"),
            }
        }
    }
    assert!(refusals > 0 && losses > 0);
}

#[test]
fn a_damaged_label_index_checkpoint_or_catalog_costs_nothing() {
    let stored = Stored::new();
    let assert_whole = |damaged: Stored| assert_eq!(damaged.outcome(), Ok(Vec::new()));
    for name in stored.segments.iter().map(|name| &**name).chain(["checkpoint"]) {
        (0..26).step_by(5).for_each(|at| assert_whole(stored.damaged(name, |b| b[at] ^= 1)));
    }
    for back in (1..130).step_by(7) {
        assert_whole(
            stored.damaged(&stored.segments[0], |b| *b.iter_mut().nth_back(back).unwrap() ^= 1),
        );
    }
    assert_whole(stored.damaged("checkpoint", Vec::clear));
    assert_whole(stored.damaged(stored.newest(), |bytes| bytes[BLOCK + 40] ^= 1));
}

#[test]
fn a_damaged_checkpoint_is_made_good_so_that_there_are_two_catalogs_again() {
    let stored = Stored::new().damaged("checkpoint", Vec::clear);
    drop(stored.machine.start());
    let damaged = stored.damaged(stored.newest(), |bytes| bytes[BLOCK + 40] ^= 1);
    assert_eq!(damaged.outcome(), Ok(Vec::new()));
}

#[test]
fn with_both_catalogs_damaged_it_refuses_to_start_and_deletes_nothing() {
    let stored = Stored::new().damaged("checkpoint", Vec::clear);
    let error = stored.damaged(stored.newest(), |b| b[BLOCK + 40] ^= 1).outcome().unwrap_err();
    assert!(error.message().contains("catalog"), "{error}");
}

#[test]
fn a_truncated_newest_segment_is_not_taken_for_a_torn_write() {
    let stored = Stored::new();
    let size = stored.machine.disk.bytes(stored.newest()).len();
    for cut in (BLOCK..size).step_by(8).chain([0, 100, size - 1]) {
        let error = stored.damaged(stored.newest(), |b| b.truncate(cut)).outcome().unwrap_err();
        assert!(error.message().contains(stored.newest()), "{error}");
    }
}

#[test]
fn damage_that_takes_the_label_too_is_not_taken_for_a_torn_write() {
    let stored = Stored::new();
    let (newest, last_row) = stored.find(ROWS - 1);
    assert_eq!(stored.damaged(newest, |b| b.fill(0)).outcome().unwrap_err().code(), Code::Damaged);
    let flipped =
        stored.damaged(newest, |bytes| [0, last_row].iter().for_each(|&at| bytes[at] ^= 1));
    flipped.assert_loses(ROWS - 3..ROWS);
}

#[test]
fn a_truncated_sealed_segment_loses_only_what_was_cut_and_is_kept() {
    let stored = Stored::new();
    let (segment, at) = stored.find(22);
    assert_eq!(segment, stored.segments[1]);
    stored.damaged(segment, |bytes| bytes.truncate(at)).assert_loses(21..30);
    stored.damaged(segment, |bytes| bytes.truncate(stored.find(16).1)).assert_loses(15..30);
}

#[test]
fn a_segment_whose_index_and_first_record_are_damaged_is_kept() {
    let stored = Stored::new();
    let (segment, at) = stored.find(15);
    let damaged = stored.damaged(segment, |bytes| {
        bytes[BLOCK..at].fill(0);
        bytes.pop();
    });
    damaged.assert_loses(15..30);
    // Once its rows have been trimmed, nothing is missing, and it can go.
    damaged.machine.start().tidy();
    assert!(!damaged.machine.segments().iter().any(|name| name == segment));
}

#[test]
fn compaction_leaves_alone_a_segment_with_rows_that_it_cannot_read() {
    for index_is_damaged in [false, true] {
        let machine = Machine::new(32 << 10);
        let (node, history) = machine.start_at_rest(checked_table());
        let bulk = create(&node, "bulk");
        fill(&history, &node, 3..6, 3);
        // A start begins the dictionaries again, so that the last rows need none before them.
        drop(node);
        let node = machine.start_untidy();
        fill(&history, &node, 6..9, 3);
        bulk.publish(&node, 1, 0..400).and_then(|_| node.drop_table("bulk")).unwrap();
        drop(node);
        let stored = Stored { segments: machine.segments(), machine, history };
        let (segment, at) = stored.find(3);
        let damaged = stored.damaged(segment, |bytes| {
            bytes[at - 120..at].fill(0);
            bytes.truncate(bytes.len() - usize::from(index_is_damaged));
        });
        let node = damaged.machine.start();
        node.tidy();
        assert_eq!(damaged.lost(&node), vec![3..6]);
        assert_eq!(damaged.machine.segments()[0], segment);
    }
}

#[test]
fn a_write_that_went_to_the_wrong_place_is_not_served() {
    let stored = Stored::new();
    let [(segment, first), (_, second), (_, third)] = [15, 18, 21].map(|row| stored.find(row));
    let within = stored.damaged(segment, |bytes| bytes.copy_within(second..third, first));
    assert_eq!(within.outcome().unwrap()[0].start, 15);
    let other = stored.machine.disk.bytes(&stored.segments[0]);
    stored.damaged(segment, |bytes| *bytes = other.clone()).assert_loses(15..30);
    stored.damaged(stored.newest(), |bytes| *bytes = other).outcome().unwrap_err();
}

#[test]
fn an_unreadable_sector_is_an_error_for_its_readers_alone() {
    let stored = Stored::new();
    let (segment, at) = stored.find(16);
    stored.machine.disk.make_unreadable(segment, at..at + 1);
    let node = stored.machine.start();
    let error = stored.history.read(&node, Start::Earliest).unwrap_err();
    assert!(error.code() == Code::Io && error.message().contains(segment), "{error}");
    fill(&stored.history, &node, ROWS..ROWS + 3, 3);
    assert_eq!(stored.history.read(&node, Start::At(30)), Ok(30..ROWS + 3));
    stored.machine.disk.make_unreadable(segment, 0..0);
    stored.history.check(&node);
}

#[test]
fn a_missing_segment_is_reported() {
    let mut stored = Stored::new();
    stored.machine.disk.remove(&stored.segments.remove(1)).unwrap();
    stored.damaged("checkpoint", |_| {}).assert_loses(15..30);
    stored.machine.disk.remove(&stored.segments.remove(1)).unwrap();
    assert!(stored.outcome().unwrap_err().message().contains("missing"));
}

#[test]
fn accepting_a_loss_keeps_the_evidence_and_tells_subscribers_that_offsets_have_changed() {
    let stored = Stored::new();
    let node = stored.machine.start_untidy();
    let action = || SubscribeOptions::default().action("late");
    node.subscribe("t", action()).unwrap().close().unwrap();
    fill(&stored.history, &node, ROWS..ROWS + 9, 3);
    drop(node);
    let stored = Stored { segments: stored.machine.segments(), ..stored };
    let (segment, at) = stored.find(ROWS + 8);
    let Stored { machine, history, .. } = stored.damaged(segment, |bytes| bytes.truncate(at));
    let evidence = machine.disk.bytes(segment);
    assert!(machine.try_start().err().unwrap().message().contains("--accept-loss"));

    // Wherever the start that accepts it is cut short, the next one finishes the job.
    let accept = |machine: &Machine| machine.start_with(|c| c.engine.log.accept_loss = true);
    for operation in 0.. {
        println!("crash at operation {operation}");
        let (machine, history) = (machine.fork(), history.fork());
        machine.disk.fail_after(operation, Fault::Crash);
        drop(accept(&machine));
        let escaped = machine.disk.call_off();
        machine.disk.cut_power(Keep::Random);
        let node = machine.try_start().or_else(|_| accept(&machine)).unwrap();
        let node = machine.reboot(node);
        assert!(machine.disk.bytes(&format!("{segment}.damaged")) == evidence);
        assert_eq!(node.subscribe("t", action()).err().unwrap().code(), Code::TableChanged);
        assert_eq!(history.publish(&node, 0, ROWS + 6..ROWS + 9).unwrap().offsets.start, ROWS + 6);
        history.check(&node);
        if escaped {
            break;
        }
    }
}
