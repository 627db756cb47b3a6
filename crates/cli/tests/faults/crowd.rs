//! Publishers and subscribers of every kind, who keep going while faults come.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use tabletide_client::{Client, Start, Writer};
use tabletide_testing::{History, wait_until};

/// Clients that each repeat a step until they are stopped.
#[derive(Default)]
pub(crate) struct Crowd {
    steps: [AtomicU64; 6],
    stopped: AtomicBool,
}

/// Stops a crowd even if the test fails, so that its threads can be joined.
struct Stopper<'a>(&'a Crowd);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::SeqCst);
    }
}

impl Crowd {
    fn repeat(&self, member: usize, mut step: impl FnMut(u64)) {
        while !self.stopped.load(Ordering::SeqCst) {
            step(self.steps[member].load(Ordering::SeqCst));
            self.steps[member].fetch_add(1, Ordering::SeqCst);
        }
    }

    /// Waits until each has begun and finished a step.
    pub(crate) fn await_progress(&self) {
        let steps = || self.steps.each_ref().map(|steps| steps.load(Ordering::SeqCst));
        let before = steps();
        wait_until("progress", || steps().iter().zip(before).all(|(&now, then)| now > then + 1));
    }
}

fn write_batches(history: &History, writer: &Writer, rows: Range<u64>) {
    for first in rows.clone().step_by(4) {
        writer.write(&history.send(2, first..first + 4).data).unwrap();
    }
    writer.flush().unwrap();
    history.acknowledge(2, rows.end);
}

fn write_rows(history: &History, writer: &Writer, rows: Range<u64>) {
    for row in rows.clone() {
        let data = history.send(3, row..row + 1).data;
        let id = data["id"].as_primitive::<UInt64Type>().value(0);
        let text = |column| data[column].as_string::<i32>().value(0).into();
        writer.write_row(&[id.into(), text("sym"), text("text")]).unwrap();
    }
    writer.flush().unwrap();
    history.acknowledge(3, rows.end);
}

/// Runs `faults` while a crowd uses an empty table.
pub(crate) fn among_crowd(client: &Client, history: &History, faults: impl FnOnce(&Crowd)) {
    let (table, crowd) = (history.table(), &Crowd::default());
    let writers = [(); 2].map(|()| client.writer(table).unwrap());
    let mut rows = client.subscribe(table, Start::Earliest.into()).unwrap();
    let mut watcher = history.watch(0);
    thread::scope(|scope| {
        let _stopper = Stopper(crowd);
        for writer in 0..2 {
            let publish = move |n| _ = history.publish(client, writer, 3 * n..3 * n + 3).unwrap();
            scope.spawn(move || crowd.repeat(writer as usize, publish));
        }
        scope.spawn(|| {
            crowd.repeat(2, |n| write_batches(history, &writers[0], 40 * n..40 * n + 40))
        });
        scope.spawn(|| crowd.repeat(3, |n| write_rows(history, &writers[1], 20 * n..20 * n + 20)));
        scope.spawn(|| crowd.repeat(4, |_| drop(history.consume(client))));
        scope.spawn(|| {
            crowd.repeat(5, |_| {
                let delivery = rows.poll(Duration::from_millis(50)).transpose();
                delivery.into_iter().for_each(|delivery| _ = watcher.take(delivery).unwrap());
            });
        });
        faults(crowd);
        crowd.await_progress();
    });
    let end = client.table(table).unwrap().offsets.end;
    crate::peers::follow(&mut rows, &mut watcher, end);
}
