//! Durations and times of day, and the ticks that every time type counts.

use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::DataType;

use super::number::{self, Exact, build_whole, signed};
use super::{DAY, OUT_OF_RANGE, SECOND, Why, mismatch, quoted};
use crate::{ColumnType, Result, Unit, error};

const NOT_A_DURATION: Why = "write a duration as 90s, 1h30m, 500ms or 7d";
const NOT_A_TIME: Why = "write a time as 13:45:00";
const TOO_FINE: Why = "its fraction of a second would be rounded";

/// Reads an option such as `2h`, `90s`, `1h30m`, `500ms` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = duration_nanos(text.trim()).and_then(|nanos| {
        let second = i128::from(SECOND);
        let seconds = u64::try_from(nanos.div_euclid(second)).map_err(|_| OUT_OF_RANGE)?;
        Ok(Duration::new(seconds, (nanos % second) as u32))
    });
    duration.map_err(|why| error!(Invalid, "{} is not a duration: {why}", quoted(text)))
}

/// Converts to a time or duration that counts `unit`.
pub(super) fn convert(array: &ArrayRef, to: &ColumnType, unit: Unit) -> Result<ArrayRef> {
    use {ColumnType as C, DataType as D};
    match (array.data_type(), to) {
        (D::Utf8, _) => {
            let read = if matches!(to, C::Time(_)) { time_nanos } else { duration_nanos };
            let texts = array.as_string::<i32>();
            build_whole(array, to, |row| steps(read(texts.value(row))?, unit.nanos()))
        }
        (D::Time32(from) | D::Time64(from), C::Time(_)) | (D::Duration(from), C::Duration(_)) => {
            let (ticks, tick) = (ticks(array)?, i128::from(Unit::from(from).nanos()));
            build_whole(array, to, |row| steps(i128::from(ticks.value(row)) * tick, unit.nanos()))
        }
        (found, _) if found.is_integer() => number::convert(array, to),
        _ => Err(mismatch(array, to)),
    }
}

/// The stored counts of any time type.
pub(super) fn ticks(array: &ArrayRef) -> Result<Int64Array> {
    Ok(arrow_cast::cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// Counts whole steps of `step` nanoseconds.
#[inline]
pub(super) fn steps(nanos: i128, step: i64) -> Result<i128, Why> {
    let count = match i64::try_from(nanos) {
        _ if step == 1 => return Ok(nanos),
        Ok(narrow) => i128::from(narrow / step),
        Err(_) => nanos / i128::from(step),
    };
    match count * i128::from(step) == nanos {
        true => Ok(count),
        false if step == DAY => Err("it is not at midnight"),
        false => Err(TOO_FINE),
    }
}

fn time_nanos(text: &str) -> Result<i128, Why> {
    match clock(text.as_bytes(), NOT_A_TIME)? {
        (nanos, []) => Ok(nanos.into()),
        _ => Err(NOT_A_TIME),
    }
}

/// Reads `13:45`, `13:45:00` or `13:45:00.5` as nanoseconds, and returns what follows.
#[inline]
pub(super) fn clock(text: &[u8], malformed: Why) -> Result<(i64, &[u8]), Why> {
    let [h0, h1, b':', m0, m1, rest @ ..] = text else { return Err(malformed) };
    let (seconds, (fraction, rest)) = match rest {
        [b':', s0, s1, b'.', rest @ ..] => (pair(*s0, *s1), fraction(rest, malformed)?),
        [b':', s0, s1, rest @ ..] => (pair(*s0, *s1), (0, rest)),
        _ => (Some(0), (0, rest)),
    };
    match (pair(*h0, *h1), pair(*m0, *m1), seconds) {
        (Some(h @ ..24), Some(m @ ..60), Some(s @ ..60)) => {
            Ok((i64::from(h * 3600 + m * 60 + s) * SECOND + fraction, rest))
        }
        (Some(_), Some(_), Some(_)) => Err("there is no such time of day"),
        _ => Err(malformed),
    }
}

/// Reads two digits.
#[inline]
pub(super) fn pair(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens * 10 + ones))
}

fn fraction(text: &[u8], malformed: Why) -> Result<(i64, &[u8]), Why> {
    let (digits, rest) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
    let (kept, beyond) = digits.split_at(digits.len().min(9));
    let count = kept.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    match digits {
        [] => Err(malformed),
        _ if beyond.iter().any(|&digit| digit != b'0') => Err(TOO_FINE),
        _ => Ok((count * 10i64.pow(9 - kept.len() as u32), rest)),
    }
}

/// Reads `-1h30m`, `1.5 seconds`, ISO's `P1DT2H`, `36:00:00` or `2 days 01:00:00`.
fn duration_nanos(text: &str) -> Result<i128, Why> {
    let (sign, text) = signed(text);
    // Before ISO's T, an M counts months, which have no fixed length.
    let nanos = match text.strip_prefix('P').map(|iso| iso.split_once('T').unwrap_or((iso, ""))) {
        Some((days, _)) if days.contains('M') => Err("months have no fixed length"),
        Some((days, time)) => sum_of_parts(&format!("{days}{time}").to_ascii_lowercase()),
        // Writers disagree on whether the sign of `-1 day, 23:00:00` covers the clock.
        None if sign < 0 && text.contains(':') && text.contains('d') => Err(NOT_A_DURATION),
        None if text == "0" => Ok(0),
        None => sum_of_parts(text),
    };
    Ok(sign * nanos?)
}

fn sum_of_parts(mut text: &str) -> Result<i128, Why> {
    let mut sum = 0i128;
    loop {
        let (count, rest) = split_while(text, |c| c.is_ascii_digit() || c == '.');
        let (name, rest) = split_while(rest.trim_start(), char::is_alphabetic);
        let (unit, extra, rest) = match name {
            "" if rest.len() >= 6 => (3600 * SECOND, time_nanos(&format!("00{rest}")), ""),
            _ => (unit_nanos(name).ok_or(NOT_A_DURATION)?, Ok(0), rest),
        };
        let count = Exact::parse(count).map_err(|_| NOT_A_DURATION)?;
        let digits = count.digits.checked_mul(unit.into()).ok_or(OUT_OF_RANGE)?;
        let part = Exact { digits, ..count }.scaled(0)?;
        let extra = extra.map_err(|_| NOT_A_DURATION)?;
        sum = sum.checked_add(part).and_then(|sum| sum.checked_add(extra)).ok_or(OUT_OF_RANGE)?;
        text = rest.trim_start_matches([' ', ',']);
        if text.is_empty() {
            return Ok(sum);
        }
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

fn unit_nanos(name: &str) -> Option<i64> {
    Some(match name {
        "ns" => 1,
        "us" | "µs" => 1_000,
        "ms" => 1_000_000,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600 * SECOND,
        "d" | "day" | "days" => DAY,
        "w" | "week" | "weeks" => 7 * DAY,
        _ => return None,
    })
}
