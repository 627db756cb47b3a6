//! The rows that the grid has room for.

use std::time::Duration;

use arrow_ord::sort::{SortOptions, sort_to_indices};
use arrow_select::concat::concat;
use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;
use tabletide_model::{Offset, Result, Shape};

use super::reading::{Found, Reading, Source};
use super::sheet::Sheet;
use crate::caller::Caller;
use crate::refusal::Answer;

const ROWS: usize = 1000;
const CELL_BYTES: usize = 4096;
/// A search stops after this long, and says how far it got.
const SEARCH_TIME: Duration = Duration::from_millis(50);
/// A search reads ever longer stretches, from the first of these up to the second.
const FIRST_STRETCH_ROWS: u64 = 4096;
const STRETCH_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
pub(super) struct Request {
    #[serde(flatten)]
    source: Source,
    #[serde(flatten)]
    wanted: Wanted,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    limit: usize,
    /// Of a table with a history: the offsets to search, and whether from the oldest.
    from: Option<Offset>,
    before: Option<Offset>,
    forward: bool,
    /// Of any other: the rows to pass over, and their order if it is not newest first.
    skip: usize,
    sort: Option<String>,
    descending: bool,
}

pub(super) async fn rows(caller: Caller, request: Result<Json<Request>, JsonRejection>) -> Answer {
    let Json(Request { source, wanted }) = request?;
    let answer = move |reading: &Reading| {
        let sheet = Sheet::new(reading.schema(), wanted.limit.min(ROWS), CELL_BYTES);
        match reading.snapshot.has_offsets() && reading.table.shape == Shape::Append {
            true => history(reading, &wanted, sheet),
            false => present(reading, &wanted, sheet),
        }
    };
    source.read(caller.session, answer).await
}

/// The first rows that pass, in the order of the search.
fn history(reading: &Reading, wanted: &Wanted, mut sheet: Sheet) -> Result<Response> {
    let (retained, forward) = (reading.snapshot.offsets(), wanted.forward);
    let end = wanted.before.unwrap_or(Offset::MAX).clamp(retained.start, retained.end);
    let mut unread = wanted.from.unwrap_or(0).clamp(retained.start, end)..end;
    let (whole, longest) = (unread.clone(), reading.rows_in(STRETCH_BYTES));
    let mut length = if reading.is_filtered() { FIRST_STRETCH_ROWS } else { sheet.room() as u64 };
    while !unread.is_empty() {
        length = length.min(longest).min(unread.end - unread.start);
        let start = if forward { unread.start } else { unread.end - length };
        let mut found = reading.scan(start..start + length, 0..reading.schema().columns().len())?;
        if !forward {
            found.reverse();
        }
        for (rows, offsets) in &found {
            let each = offsets.iter().copied().enumerate();
            if forward { sheet.add(rows, each) } else { sheet.add(rows, each.rev()) }
        }
        let last = sheet.last_offset().filter(|_| sheet.room() == 0);
        match forward {
            true => unread.start = last.map_or(start + length, |last| last + 1),
            false => unread.end = last.unwrap_or(start),
        }
        if last.is_some() || reading.began.elapsed() > SEARCH_TIME {
            break;
        }
        length *= 4;
    }
    let about = json!({
        "identity": reading.table.identity.0.to_string(),
        "retained": [retained.start, retained.end],
        "searched": if forward { [whole.start, unread.start] } else { [unread.end, whole.end] },
    });
    sheet.finish(about, reading.began)
}

/// Some of the rows of a table that has only those of the moment.
fn present(reading: &Reading, wanted: &Wanted, mut sheet: Sheet) -> Result<Response> {
    let found = reading.scan(reading.snapshot.offsets(), 0..reading.schema().columns().len())?;
    let starts = found
        .iter()
        .scan(0, |start, (rows, _)| Some(std::mem::replace(start, *start + rows.num_rows())));
    let (starts, total) = (Vec::from_iter(starts), found.iter().map(|f| f.0.num_rows()).sum());
    let most = wanted.skip.saturating_add(sheet.room()).min(total);
    let order: Box<dyn Iterator<Item = usize>> = match &wanted.sort {
        Some(name) if total > 0 => {
            Box::new(sorted(&found, reading.schema().position(name)?, wanted.descending, most)?)
        }
        _ => Box::new((0..total).rev()),
    };
    for nth in order.take(most).skip(wanted.skip) {
        let batch = starts.partition_point(|&start| start <= nth) - 1;
        let ((rows, offsets), row) = (&found[batch], nth - starts[batch]);
        sheet.add(rows, [(row, offsets[row])].into_iter());
    }
    sheet.finish(json!({ "total": total }), reading.began)
}

fn sorted(
    found: &[Found],
    position: usize,
    descending: bool,
    most: usize,
) -> Result<impl Iterator<Item = usize> + use<>> {
    let column = concat(&Vec::from_iter(found.iter().map(|f| f.0.column(position).as_ref())))?;
    let options = SortOptions { descending, nulls_first: false };
    let order = sort_to_indices(&column, Some(options), Some(most))?;
    Ok(order.values().to_vec().into_iter().map(|nth| nth as usize))
}
