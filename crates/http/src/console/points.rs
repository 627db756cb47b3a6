//! The newest rows of a table, reduced to about as many points as a chart has pixels.
//!
//! Buckets are a power of two wide, so the console can merge one answer's with the next's.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, Float64Array, UInt8Array};
use arrow_cast::cast;
use arrow_schema::DataType;
use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;
use tabletide_files::Speller;
use tabletide_model::{Offset, Result, Unit, ensure, error};

use super::reading::{Found, Reading, Source};
use crate::caller::Caller;
use crate::refusal::Answer;

/// The most that one answer is made from. Older rows are passed over.
const ROWS: u64 = 500_000;
const BYTES: u64 = 64 << 20;
const BUCKETS: f64 = 1024.0;
const KEYS: usize = 10;
const KEY_BYTES: usize = 256;
/// Stands for any key that has no line.
const OTHER: u8 = u8::MAX;

#[derive(Deserialize)]
pub(super) struct Request {
    #[serde(flatten)]
    source: Source,
    #[serde(flatten)]
    chart: Chart,
}

#[derive(Deserialize)]
struct Chart {
    y: String,
    /// A column of times, which become milliseconds. Without one it is `at`, or else the offset.
    x: Option<String>,
    at: Option<f64>,
    key: Option<String>,
    /// The keys that have lines already.
    keys: Vec<Option<String>>,
    /// The first row that the chart has not had, and how many of the newest it wants at most.
    from: Option<Offset>,
    most: Option<u64>,
    /// The least width of a bucket, and how far before the greatest x the chart reaches.
    width: f64,
    span: Option<f64>,
}

#[derive(Clone, Copy)]
struct Point {
    x: f64,
    y: f64,
    line: u8,
}

/// The points of one line in one bucket.
#[derive(Clone, Copy)]
struct Summary {
    last: Point,
    min: f64,
    max: f64,
}

pub(super) async fn points(
    caller: Caller,
    request: Result<Json<Request>, JsonRejection>,
) -> Answer {
    let Json(Request { source, chart }) = request?;
    source.read(caller.session, |reading| chart.answer(reading)).await
}

impl Chart {
    fn answer(mut self, reading: &Reading) -> Result<Response> {
        ensure!(self.keys.len() <= KEYS, Limit, "a chart may have {KEYS} lines");
        let (retained, has_offsets) = (reading.snapshot.offsets(), reading.snapshot.has_offsets());
        let from = self.from.filter(|_| has_offsets).unwrap_or(0);
        let most = self.most.unwrap_or(ROWS).min(ROWS).min(reading.rows_in(BYTES));
        let oldest = retained.end.saturating_sub(most);
        let read = from.max(oldest).clamp(retained.start, retained.end)..retained.end;
        let names = [Some(&self.y), self.x.as_ref(), self.key.as_ref()].into_iter().flatten();
        let positions = names.map(|name| reading.schema().position(name));
        let mut points = Vec::new();
        for found in reading.scan(read.clone(), positions.collect::<Result<Vec<_>>>()?)? {
            self.gather(&found, &mut points)?;
        }
        let has_other_keys = points.iter().any(|point| point.line == OTHER);
        points.retain(|point| point.line != OTHER);
        let summaries = self.reduce(&points);
        let numbers = |of: fn(&Summary) -> f64| {
            Arc::new(Float64Array::from_iter_values(summaries.iter().map(of))) as ArrayRef
        };
        let lines = Arc::new(UInt8Array::from_iter_values(summaries.iter().map(|s| s.last.line)));
        let [x, y] = [numbers(|summary| summary.last.x), numbers(|summary| summary.last.y)];
        let [min, max] = [numbers(|summary| summary.min), numbers(|summary| summary.max)];
        let about = json!({
            "identity": reading.table.identity.0.to_string(),
            "read": [read.start, read.end],
            "isPartial": read.start > retained.start,
            "keys": self.keys,
            "hasOtherKeys": has_other_keys,
            "width": self.width,
        });
        super::arrow(vec![lines, x, y, min, max], about, reading.began)
    }

    fn gather(&mut self, (rows, offsets): &Found, points: &mut Vec<Point>) -> Result<()> {
        let column = |name: &String| rows.column_by_name(name).expect("it was picked");
        let y = column(&self.y);
        ensure!(y.data_type().is_numeric(), Invalid, "{:?} is not a column of numbers", self.y);
        let y = cast(y, &DataType::Float64)?;
        let x = match &self.x {
            Some(name) => milliseconds(column(name))?,
            None => offsets.iter().map(|&offset| self.at.unwrap_or(offset as f64)).collect(),
        };
        let lines = match self.key.as_ref().map(column) {
            Some(keys) => self.lines(keys),
            None => vec![self.line(None); rows.num_rows()],
        };
        let each = x.iter().zip(y.as_primitive::<Float64Type>()).zip(lines);
        let each = each.filter_map(|((x, y), line)| Some(Point { x: x?, y: y?, line }));
        points.extend(each.filter(|point| point.y.is_finite()));
        Ok(())
    }

    /// The line of each row. A symbol is spelled once.
    fn lines(&mut self, keys: &ArrayRef) -> Vec<u8> {
        let (speller, mut scratch) = (Speller::new(keys), Vec::new());
        let mut line =
            |row| self.line((!speller.is_null(row)).then(|| speller.text(row, &mut scratch)));
        let Some(symbols) = keys.as_dictionary_opt::<Int32Type>() else {
            return (0..keys.len()).map(line).collect();
        };
        let mut known = vec![None; symbols.values().len()];
        let by_code = |(row, code): (usize, Option<i32>)| match code {
            Some(code) => *known[code as usize].get_or_insert_with(|| line(row)),
            None => line(row),
        };
        symbols.keys().iter().enumerate().map(by_code).collect()
    }

    fn line(&mut self, key: Option<&str>) -> u8 {
        if let Some(line) = self.keys.iter().position(|known| known.as_deref() == key) {
            return line as u8;
        } else if self.keys.len() == KEYS || key.is_some_and(|key| key.len() > KEY_BYTES) {
            return OTHER;
        }
        self.keys.push(key.map(Into::into));
        self.keys.len() as u8 - 1
    }

    /// Widens the buckets until the points need few enough.
    fn reduce(&mut self, points: &[Point]) -> Vec<Summary> {
        let Some(first) = points.first() else { return Vec::new() };
        let widen = |(min, max): (f64, f64), point: &Point| (point.x.min(min), point.x.max(max));
        let (least, greatest) = points.iter().fold((first.x, first.x), widen);
        let least = self.span.map_or(least, |span| least.max(greatest - span.abs()));
        let needed = self.width.max((greatest - least) / BUCKETS).max(f64::EPSILON);
        self.width = needed.log2().ceil().exp2();
        let start = (least / self.width).floor();
        let mut buckets = vec![[None::<Summary>; KEYS]; BUCKETS as usize + 2];
        for &point in points.iter().filter(|point| point.x >= least) {
            let nth = ((point.x / self.width).floor() - start).min(BUCKETS + 1.0) as usize;
            let alone = Summary { last: point, min: point.y, max: point.y };
            let summary = buckets[nth][usize::from(point.line)].get_or_insert(alone);
            (summary.min, summary.max) = (summary.min.min(point.y), summary.max.max(point.y));
            if point.x >= summary.last.x {
                summary.last = point;
            }
        }
        buckets.into_iter().flatten().flatten().collect()
    }
}

fn milliseconds(times: &ArrayRef) -> Result<Float64Array> {
    let each = match times.data_type() {
        DataType::Date32 => 86_400_000.0,
        DataType::Timestamp(unit, _) => Unit::from(unit).nanos() as f64 / 1e6,
        other => {
            return Err(error!(Invalid, "a chart runs along timestamps or dates, not {other}"));
        }
    };
    let ticks = cast(times, &DataType::Int64)?;
    Ok(ticks.as_primitive::<Int64Type>().unary(|ticks| ticks as f64 * each))
}
