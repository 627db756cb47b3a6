//! Spells dates, times and durations, for every value that their columns can hold.

use std::io::Write;

use arrow_array::timezone::Tz;
use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};
use tabletide_model::Unit;

const SECOND: i64 = 1_000_000_000;
const DAYS_IN_400_YEARS: i64 = 146_097;

pub(super) fn date(days: i64, out: &mut Vec<u8>) {
    // The calendar repeats every 400 years, which reaches the years that chrono does not.
    let date = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_IN_400_YEARS) as i32);
    let date = date.expect("it is within 400 years of 1970");
    match i64::from(date.year()) + days.div_euclid(DAYS_IN_400_YEARS) * 400 {
        year @ 0..=9999 => {
            out.extend_from_slice([pair(year / 100), pair(year % 100)].as_flattened())
        }
        year => write!(out, "{year:+05}").expect("a vector takes any bytes"),
    }
    let ([m0, m1], [d0, d1]) = (pair(date.month().into()), pair(date.day().into()));
    out.extend_from_slice(&[b'-', m0, m1, b'-', d0, d1]);
}

pub(super) fn time(ticks: i64, unit: Unit, out: &mut Vec<u8>) {
    let (seconds, nanos) = split(ticks, unit);
    clock(seconds, nanos, out);
}

/// A wall-clock reading.
pub(crate) fn timestamp(ticks: i64, unit: Unit, out: &mut Vec<u8>) {
    let (seconds, nanos) = split(ticks, unit);
    date_and_clock(seconds, nanos, out);
}

/// An instant on the clock of `zone`, with its offset; or in UTC.
pub(super) fn instant(ticks: i64, unit: Unit, zone: Option<Tz>, out: &mut Vec<u8>) {
    let (seconds, nanos) = split(ticks, unit);
    let offset = zone.and_then(|zone| {
        let utc = DateTime::from_timestamp(seconds, 0)?.naive_utc();
        Some(i64::from(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()))
    });
    // ISO 8601 cannot spell the seconds in the offsets of old local times.
    let offset = offset.filter(|offset| offset % 60 == 0).unwrap_or(0);
    date_and_clock(seconds + offset, nanos, out);
    let ([h0, h1], [m0, m1]) = (pair(offset.abs() / 3600), pair(offset.abs() / 60 % 60));
    match offset {
        0 => out.push(b'Z'),
        _ => out.extend_from_slice(&[if offset < 0 { b'-' } else { b'+' }, h0, h1, b':', m0, m1]),
    }
}

/// As `1h30m0.5s`.
pub(super) fn duration(ticks: i64, unit: Unit, out: &mut Vec<u8>) {
    let per_second = (SECOND / unit.nanos()) as u64;
    let (seconds, rest) = (ticks.unsigned_abs() / per_second, ticks.unsigned_abs() % per_second);
    let mut digits = itoa::Buffer::new();
    out.extend((ticks < 0).then_some(b'-'));
    for (count, name) in [(seconds / 3600, b'h'), (seconds / 60 % 60, b'm')] {
        if count > 0 {
            out.extend_from_slice(digits.format(count).as_bytes());
            out.push(name);
        }
    }
    if seconds % 60 > 0 || rest > 0 || ticks == 0 {
        out.extend_from_slice(digits.format(seconds % 60).as_bytes());
        fraction(rest as i64 * unit.nanos(), out);
        out.push(b's');
    }
}

#[inline]
fn split(ticks: i64, unit: Unit) -> (i64, i64) {
    let per_second = SECOND / unit.nanos();
    (ticks.div_euclid(per_second), ticks.rem_euclid(per_second) * unit.nanos())
}

fn date_and_clock(seconds: i64, nanos: i64, out: &mut Vec<u8>) {
    date(seconds.div_euclid(86_400), out);
    out.push(b'T');
    clock(seconds.rem_euclid(86_400), nanos, out);
}

fn clock(seconds: i64, nanos: i64, out: &mut Vec<u8>) {
    let [[h0, h1], [m0, m1], [s0, s1]] =
        [seconds / 3600, seconds / 60 % 60, seconds % 60].map(pair);
    out.extend_from_slice(&[h0, h1, b':', m0, m1, b':', s0, s1]);
    fraction(nanos, out);
}

/// None, three, six or nine digits: the fewest that are exact.
fn fraction(nanos: i64, out: &mut Vec<u8>) {
    if nanos > 0 {
        let count = if nanos % 1000 > 0 {
            9
        } else if nanos % 1_000_000 > 0 {
            6
        } else {
            3
        };
        out.push(b'.');
        out.extend_from_slice(&itoa::Buffer::new().format(SECOND + nanos).as_bytes()[1..=count]);
    }
}

#[inline]
fn pair(number: i64) -> [u8; 2] {
    [b'0' + (number as u8) / 10, b'0' + (number as u8) % 10]
}
