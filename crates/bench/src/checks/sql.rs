//! Queries over a durable table, against DuckDB over the same rows in Parquet.

use anyhow::Result;

use super::{Finding, Setup, finding};
use crate::contestants::tabletide::{Tabletide, batch};
use crate::rows::{LARGE_BATCH_ROWS, trades};
use crate::script;
use crate::tally::Totals;

/// What the queries of `queries.py` group by.
const QUERIES: [&str; 3] = ["symbol", "exchange", "minute"];

pub(super) fn group_by(setup: &Setup) -> Result<Option<Finding>> {
    let count = setup.limits.stored_rows as usize / LARGE_BATCH_ROWS;
    // Rows that repeated would flatter any format that compresses.
    let batches = || {
        let mut rows = trades();
        (0..count).map(move |_| batch(&rows.by_ref().take(LARGE_BATCH_ROWS).collect::<Vec<_>>()))
    };
    let dir = setup.limits.folder()?;
    let server = Tabletide::serve(&setup.program, dir.path())?;
    server.store(batches())?;
    let [] = script::run("write_parquet.py", &[&dir.path()], batches())?;

    let owed = Totals::of(trades().take(count * LARGE_BATCH_ROWS));
    let address = server.process.address().to_string();
    let seconds = setup.medians(|| {
        let printed: [_; 2 + 2 * QUERIES.len()] =
            script::run("queries.py", &[&address, &dir.path()], [])?;
        let [rows, qty, seconds @ ..] = printed;
        Totals::printed(rows, qty).check(owed).map(|()| seconds)
    })?;
    let pairs = seconds.as_chunks().0;
    let describe = |(name, [ours, theirs]): (_, &[f64; 2])| {
        let (ratio, ours, theirs) = (ours / theirs, ours * 1e3, theirs * 1e3);
        format!("by {name} {ours:.0} ms against {theirs:.0} ms: {ratio:.2}×")
    };
    let each: Vec<_> = QUERIES.into_iter().zip(pairs).map(describe).collect();
    let measured = format!("{} M rows; {}", owed.rows as f64 / 1e6, each.join("; "));
    finding(measured, "≤ 1× DuckDB, each", pairs.iter().all(|[ours, theirs]| ours <= theirs))
}
