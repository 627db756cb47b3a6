//! Reading stored rows by time.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tabletide_client::{Client, Definition, ReplayOptions, SubscribeOptions};

use super::{Finding, Setup, finding, rates};
use crate::contestants::tabletide::{COLUMNS, Tabletide, batch, count};
use crate::rows::{BATCH_ROWS, Row, pool};
use crate::tally::{Tally, Totals};

/// Row `n` of a table has a time within step `n`, so two tables interleave at random.
const STEP_NS: i64 = 1_000_000;
const SEEKS: u32 = 200;
const MERGED_ROWS: u64 = 10_000_000;

fn store(client: &Client, table: &str, rows: u64) -> Result<()> {
    client.create_table(table, Definition::parse(COLUMNS)?.time_column("ts"))?;
    let (writer, mut steps) = (client.writer(table)?, 0..);
    for chunk in pool().chunks(BATCH_ROWS).cycle().take(rows as usize / BATCH_ROWS) {
        let stamp = |(row, step): (&Row, i64)| Row {
            ts: step * STEP_NS + fastrand::i64(0..STEP_NS),
            ..*row
        };
        writer.write(&batch(&chunk.iter().zip(&mut steps).map(stamp).collect::<Vec<_>>())?)?;
    }
    Ok(writer.flush().map(drop)?)
}

pub(super) fn since(setup: &Setup) -> Result<Option<Finding>> {
    let dir = setup.limits.folder()?;
    let server = Tabletide::serve(&setup.program, dir.path())?;
    let tables = [("large", 100_000_000), ("small", 1_000_000)];
    tables.iter().try_for_each(|&(table, rows)| store(&server.client, table, rows))?;
    let [large, small] = setup.medians(|| {
        Ok([seek_ms(&server.client, tables[0])?, seek_ms(&server.client, tables[1])?])
    })?;
    let measured =
        format!("{large:.2} ms at 100 M rows, {small:.2} ms at 1 M: {:.2}×", large / small);
    finding(measured, "≤ 2×", large <= 2.0 * small)
}

/// The mean time from subscribing at a random time to having the right first row.
fn seek_ms(client: &Client, (table, rows): (&str, u64)) -> Result<f64> {
    let mut seconds = 0.0;
    for _ in 0..SEEKS {
        let (offset, began) = (fastrand::u64(..rows), Instant::now());
        let mut rows =
            client.subscribe(table, SubscribeOptions::default().since(offset as i64 * STEP_NS))?;
        let first = rows.next().context("no row came")??.offsets.get(0);
        seconds += began.elapsed().as_secs_f64();
        ensure!(first == offset, "since gave offset {first} for {offset}");
    }
    Ok(seconds * 1e3 / f64::from(SEEKS))
}

pub(super) fn merge(setup: &Setup) -> Result<Option<Finding>> {
    let dir = setup.limits.folder()?;
    let server = Tabletide::serve(&setup.program, dir.path())?;
    let (client, tables) = (&server.client, ["trades", "quotes"]);
    tables.iter().try_for_each(|table| store(client, table, MERGED_ROWS))?;
    let [two, one, plain] = setup.medians(|| {
        Ok([replay(client, &tables)?, replay(client, &tables[..1])?, subscribe(client, tables[0])?])
    })?;
    let measured = format!("{} (and {:.2}× a plain subscription)", rates(two, one), two / plain);
    finding(measured, "≥ 0.25× one table", two >= 0.25 * one)
}

fn replay(client: &Client, tables: &[&str]) -> Result<f64> {
    rate(tables.len(), |tally| {
        for merged in client.replay(tables, ReplayOptions::default())? {
            merged?.parts.iter().flatten().for_each(|part| count(part, tally));
        }
        Ok(())
    })
}

fn subscribe(client: &Client, table: &str) -> Result<f64> {
    rate(1, |tally| {
        let options = SubscribeOptions::default().stop(tabletide_client::Stop::AtEnd);
        Ok(client
            .subscribe(table, options)?
            .try_for_each(|rows| rows.map(|rows| count(&rows, tally)))?)
    })
}

fn rate(tables: usize, read: impl FnOnce(&mut Tally) -> Result<()>) -> Result<f64> {
    let (mut tally, began) = (Tally::default(), Instant::now());
    read(&mut tally)?;
    let rate = tally.rows() as f64 / began.elapsed().as_secs_f64();
    tally.check(Totals::owed(&vec![MERGED_ROWS; tables], None)).map(|()| rate)
}
