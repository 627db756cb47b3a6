//! Replay into pyarrow by Arrow Flight, against pyarrow's own server.

use std::fs::File;

use anyhow::Result;

use super::{Finding, Setup, finding, rates};
use crate::contestants::tabletide::{Tabletide, batch};
use crate::process::{ServerProcess, free_address};
use crate::rows::{LARGE_BATCH_ROWS, pool};
use crate::script;
use crate::tally::Totals;

const HISTORY_ROWS: u64 = 10_000_000;

pub(super) fn replay(setup: &Setup) -> Result<Option<Finding>> {
    let count = HISTORY_ROWS.min(setup.limits.stored_rows) as usize / LARGE_BATCH_ROWS;
    let batches = || pool().chunks(LARGE_BATCH_ROWS).cycle().take(count).map(batch);
    let (our_dir, their_dir) = (setup.limits.folder()?, setup.limits.folder()?);
    let ours = Tabletide::serve(&setup.program, our_dir.path())?;
    ours.store(batches())?;

    let (address, file) = (free_address()?, their_dir.path().join("trades.arrows"));
    script::write_stream(File::create(&file)?, batches())?;
    let mut command = script::command("flight_server.py", &[&address.to_string(), &file]);
    let theirs = ServerProcess::start(&mut command, address, their_dir.path())?;

    let owed = Totals::owed(&[(count * LARGE_BATCH_ROWS) as u64], None);
    let rate = |server: &ServerProcess| {
        let address = server.address().to_string();
        let [rows, qty, seconds] =
            script::run("flight_replay.py", &[&address, &setup.seconds()], [])?;
        Totals::printed(rows, qty).check(owed).map(|()| rows / seconds)
    };
    let [ours, theirs] = setup.medians(|| Ok([rate(&ours.process)?, rate(&theirs)?]))?;
    finding(rates(ours, theirs), "≥ 1× pyarrow's server", ours >= theirs)
}
