//! A subscriber whose patterns keep changing.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::bus::{Bus, Repattern};
use crate::contestant::Subscriber;
use crate::tally::Tally;

/// It has so many patterns, and replaces as many each second.
const PATTERNS: usize = 1000;
const REST: Duration = Duration::from_millis(10);

/// Runs `work` while a subscriber moves along `patterns`, round and round.
pub(super) fn during<B: Bus, T>(
    bus: &B,
    patterns: &[String],
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (mut subscriber, done) =
        (bus.subscriber(&patterns[..PATTERNS], false)?, AtomicBool::new(false));
    thread::scope(|scope| {
        let churn = scope.spawn(|| churn(&mut subscriber, patterns, &done));
        let result = work();
        done.store(true, Relaxed);
        churn.join().map_err(|_| anyhow!("a client panicked"))?.and(result)
    })
}

/// The schedule is open loop: each change makes all the replacements that are due.
fn churn(
    subscriber: &mut (impl Subscriber + Repattern),
    patterns: &[String],
    done: &AtomicBool,
) -> Result<()> {
    let (mut tally, mut replaced, began) = (Tally::default(), 0, Instant::now());
    let some =
        |from: usize, to| (from..to).map(|nth| patterns[nth % patterns.len()].clone()).collect();
    while !done.load(Relaxed) {
        let due = (began.elapsed().as_secs_f64() * PATTERNS as f64) as usize;
        ensure!(due - replaced <= PATTERNS, "the changes of patterns fell a second behind");
        let (old, new): (Vec<_>, Vec<_>) =
            (some(replaced, due), some(replaced + PATTERNS, due + PATTERNS));
        subscriber.replace(&old, &new)?;
        replaced = due;
        let rested = Instant::now() + REST;
        while Instant::now() < rested {
            subscriber.receive(&mut tally)?;
        }
    }
    ensure!(tally.rows() > 0, "the patterns that change got no message");
    Ok(())
}
