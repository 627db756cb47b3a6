//! Several tables in order of time.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, BinaryArray, TimestampNanosecondArray};
use fastrand::Rng;
use tabletide_client::{Code, Definition, Replay, ReplayOptions, Storage};
use tabletide_testing::wait_for;

use crate::rig::*;

/// A row's time, table and offset, which is also their order.
type Key = (Option<i64>, usize, u64);

/// Makes a table whose rows have these times, and so many bytes each.
fn fill(rig: &Rig, table: &str, storage: Storage, times: &[Option<i64>], width: usize) {
    let columns = Definition::parse("id int64, ts timestamp, sym symbol, pad binary").unwrap();
    rig.client.create_table(table, columns.time_column("ts").storage(storage)).unwrap();
    let (writer, pad, step) = (rig.client.writer(table).unwrap(), vec![7; width], 37);
    for (nth, times) in times.chunks(step).enumerate() {
        let ids = (nth * step) as i64..(nth * step + times.len()) as i64;
        let pads: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&pad; times.len()]));
        let times = Arc::new(TimestampNanosecondArray::from(times.to_vec()));
        let symbols = texts(ids.clone().map(|id| format!("s{}", id % 300)));
        writer
            .write(&batch([("id", ints(ids)), ("ts", times), ("sym", symbols), ("pad", pads)]))
            .unwrap();
    }
    writer.flush().unwrap();
}

/// The rows of a replay, each checked against its own offset, and the most that came at once.
fn read(replay: Replay) -> (Vec<Key>, usize) {
    let (mut keys, mut most) = (Vec::new(), 0);
    for merged in replay.map(Result::unwrap) {
        most = most.max(merged.order.len());
        let rows = merged.deliveries().flat_map(|d| lines(&d.data.project(&[0, 2]).unwrap()));
        for ((table, row), line) in merged.rows().zip(rows) {
            let part = merged.parts[table].as_ref().unwrap();
            let (time, offset) = (part.times.as_ref().unwrap()[row], part.offsets.get(row));
            assert_eq!(line, format!("{offset}|s{}", offset % 300));
            keys.push(((time != i64::MIN).then_some(time), table, offset));
        }
    }
    (keys, most)
}

fn sorted(tables: &[Vec<Option<i64>>]) -> Vec<Key> {
    let rows = tables.iter().enumerate().flat_map(|(table, times)| {
        times.iter().zip(0..).map(move |(&time, offset)| (time, table, offset))
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    rows
}

#[test]
fn the_order_is_time_then_table_then_offset() {
    for seed in 0..8 {
        println!("seed {seed}");
        let (rig, mut random) = (Rig::new(), Rng::with_seed(seed));
        let names = &["a", "b", "c", "d"][..1 + seed as usize % 4];
        let table = |&name: &&str| {
            let rows = if name == "d" { 0 } else { random.usize(1..300) };
            let mut times: Vec<_> =
                (0..rows).map(|_| Some(random.i64(-5..40)).filter(|&t| t != 9)).collect();
            random.bool().then(|| times.sort());
            fill(&rig, name, Storage::Durable, &times, 0);
            times
        };
        let all = sorted(&names.iter().map(table).collect::<Vec<_>>());
        for (since, until) in [(None, None), (Some(3), None), (None, Some(20)), (Some(-2), Some(7))]
        {
            let period = since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX);
            let within =
                |key: &Key| key.0.map_or(since.or(until).is_none(), |t| period.contains(&t));
            let options = ReplayOptions {
                since: since.map(Into::into),
                until: until.map(Into::into),
                speed: None,
            };
            let wanted: Vec<_> = all.iter().copied().filter(within).collect();
            assert_eq!(read(rig.client.replay(names, options).unwrap()).0, wanted);
        }
    }
}

/// Replays a table of about 80 MiB, more than twice what a pass keeps, beside a small one.
fn overflow(mut time: impl FnMut(i64) -> Option<i64>) {
    const ROWS: i64 = 5000;
    let (rig, large): (_, Vec<_>) = (Rig::new(), (0..ROWS).map(&mut time).collect());
    let tables = [large.iter().copied().step_by(50).collect(), large];
    fill(&rig, "small", Storage::Durable, &tables[0], 0);
    fill(&rig, "large", Storage::Memory, &tables[1], 16 << 10);
    let (keys, most) = read(rig.client.replay(&["small", "large"], <_>::default()).unwrap());
    let wanted = sorted(&tables);
    assert_eq!(keys.iter().zip(&wanted).find(|pair| pair.0 != pair.1), None);
    assert_eq!(keys.len(), wanted.len());
    assert!(most < ROWS as usize / 2, "{most} rows were held at once");
}

#[test]
fn a_large_table_in_order() {
    overflow(|row| Some(row / 100));
}

#[test]
fn a_large_table_in_reverse() {
    overflow(|row| Some(-row / 3));
}

#[test]
fn a_large_table_shuffled() {
    let mut random = Rng::with_seed(1);
    overflow(|_| Some(random.i64(0..500)).filter(|&time| time != 9));
}

#[test]
fn a_large_table_of_one_time() {
    overflow(|_| Some(5));
    overflow(|_| Some(i64::MAX));
}

#[test]
fn a_large_table_of_one_time_with_stragglers() {
    overflow(|row| Some(if row % 9 == 0 { row % 11 } else { 5 }));
}

#[test]
fn a_large_table_with_hardly_any_times() {
    overflow(|row| (row % 500 == 0).then_some(row));
}

#[test]
fn a_paced_replay_gives_no_row_early() {
    let (rig, millis) = (Rig::new(), [0, 1000, 1000, 3000]);
    let times = millis.map(|millis| Some(millis * 1_000_000));
    fill(&rig, "t", Storage::Memory, &times, 0);
    let at =
        |speed| rig.client.replay(&["t"], ReplayOptions { speed: Some(speed), ..<_>::default() });
    let (began, mut rows) = (Instant::now(), 0);
    for merged in at(10.0).unwrap() {
        rows += merged.unwrap().order.len();
        assert!(began.elapsed() >= Duration::from_millis(millis[rows - 1] as u64 / 10));
    }
    assert_eq!(rows, 4);
    for speed in [0.0, -1.0, f64::NAN] {
        refused(at(speed), Code::Invalid, "speed");
    }
}

#[test]
fn a_replay_is_of_the_tables_as_they_were_when_it_began() {
    let rig = Rig::filled(3);
    let [first, second] = [(); 2].map(|()| rig.client.replay(&["t"], <_>::default()).unwrap());
    rig.add(3..5);
    assert_eq!(first.map(|merged| merged.unwrap().order.len()).sum::<usize>(), 3);
    rig.client.drop_table("t").unwrap();
    rig.client.create_table("t", numbers()).unwrap();
    refused(second.collect::<Result<Vec<_>, _>>(), Code::TableChanged, "made again");
    refused(rig.client.replay(&[], <_>::default()), Code::Invalid, "name a table");
}

#[test]
fn a_replay_that_is_unsubscribed_fails_rather_than_leave_rows_out() {
    let rig = Rig::new();
    fill(&rig, "t", Storage::Memory, &[Some(1); 1000], 16 << 10);
    // The unsubscribe has to land while the table is being read, which may take several tries.
    let error = wait_for("a replay to be cut short", || {
        let mut replay = rig.client.replay(&["t"], <_>::default()).unwrap();
        let reading =
            thread::spawn(move || replay.try_fold(0, |n, m| m.map(|m| n + m.order.len())));
        while !reading.is_finished() && rig.client.unsubscribe_unnamed("t").is_err() {}
        reading.join().unwrap().map(|rows| assert_eq!(rows, 1000)).err()
    });
    refused::<()>(Err(error), Code::Closed, "unsubscribed");
}
