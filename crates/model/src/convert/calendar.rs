//! Dates and timestamps. A date is treated as a timestamp without a zone whose step is a day.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::timezone::Tz;
use arrow_schema::DataType;
use chrono::{DateTime, Datelike, MappedLocalTime, NaiveDate, Offset, TimeZone};

use super::duration::{clock, pair, steps, ticks};
use super::number::{self, build_whole};
use super::{DAY, OUT_OF_RANGE, SECOND, Why, mismatch, quoted};
use crate::{ColumnType, Result, Unit, error};

const MALFORMED: Why = "write it as 2024-01-31, 2024-01-31T13:45:00 or 2024-01-31T13:45:00Z";
const DAYS_IN_400_YEARS: i64 = 146_097;
const DAYS_BEFORE_1970: i64 = 719_163;

/// Nanoseconds since 1970: in UTC if `zoned`, else on a wall clock.
struct Moment {
    nanos: i128,
    zoned: bool,
}

pub(super) fn convert(array: &ArrayRef, to: &ColumnType, zone: Option<&str>) -> Result<ArrayRef> {
    let zone = zone.map(parse_zone).transpose()?;
    let (step, to_zoned) = match to {
        ColumnType::Timestamp(unit, zone) => (unit.nanos(), zone.is_some()),
        _ => (DAY, false),
    };
    let count = |moment: Moment| steps(moment.on_clock(to_zoned, zone)?, step);
    let (tick, zoned) = match array.data_type() {
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            return build_whole(array, to, |row| count(Moment::parse(texts.value(row))?));
        }
        DataType::Timestamp(unit, zone) => (Unit::from(unit).nanos(), zone.is_some()),
        DataType::Date32 => (DAY, false),
        DataType::Date64 => (Unit::Milli.nanos(), false),
        found if found.is_integer() => return number::convert(array, to),
        _ => return Err(mismatch(array, to)),
    };
    let ticks = ticks(array)?;
    let nanos = |row| i128::from(ticks.value(row)) * i128::from(tick);
    build_whole(array, to, |row| count(Moment { nanos: nanos(row), zoned }))
}

fn parse_zone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| {
        error!(Invalid, "{} is not a zone; use UTC, America/New_York or +02:00", quoted(name))
    })
}

impl Moment {
    #[inline]
    fn parse(text: &str) -> Result<Self, Why> {
        let (days, rest) = date(text)?;
        let (time, rest) = match rest {
            [] => (0, rest),
            [b'T' | b't' | b' ', rest @ ..] => clock(rest, MALFORMED)?,
            _ => return Err(MALFORMED),
        };
        let time = time - if rest.is_empty() { 0 } else { offset(rest).ok_or(MALFORMED)? };
        let nanos = i128::from(days) * i128::from(DAY) + i128::from(time);
        Ok(Self { nanos, zoned: !rest.is_empty() })
    }

    /// Its nanoseconds in UTC if `zoned`, else on the wall clock of `zone`.
    #[inline]
    fn on_clock(self, zoned: bool, zone: Option<Tz>) -> Result<i128, Why> {
        match zone {
            _ if self.zoned == zoned => Ok(self.nanos),
            Some(zone) => self.shifted(zone),
            None if zoned => Err("it has no zone, so name the zone that it is in"),
            None => Err("it has a zone, so name the zone whose clock the column keeps"),
        }
    }

    fn shifted(self, zone: Tz) -> Result<i128, Why> {
        let seconds = i64::try_from(self.nanos.div_euclid(SECOND.into())).ok();
        let time = seconds.and_then(|s| DateTime::from_timestamp(s, 0)).ok_or(OUT_OF_RANGE)?;
        let shift = match self.zoned {
            true => zone.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc(),
            false => match zone.offset_from_local_datetime(&time.naive_utc()) {
                MappedLocalTime::Single(offset) => offset.fix().utc_minus_local(),
                MappedLocalTime::Ambiguous(..) => {
                    return Err("clocks in that zone showed it twice, so give its UTC offset");
                }
                MappedLocalTime::None => return Err("clocks in that zone skipped it"),
            },
        };
        Ok(self.nanos + i128::from(shift) * i128::from(SECOND))
    }
}

/// Reads `2024-01-31`, or `+12024-01-31`, as days since 1970, and returns what follows.
#[inline]
fn date(text: &str) -> Result<(i64, &[u8]), Why> {
    let (year, rest) = match text.as_bytes() {
        [b'+' | b'-', ..] => long_year(text).ok_or(MALFORMED)?,
        [a, b, c, d, rest @ ..] => {
            let (century, year) = pair(*a, *b).zip(pair(*c, *d)).ok_or(MALFORMED)?;
            (i64::from(century * 100 + year), rest)
        }
        _ => return Err(MALFORMED),
    };
    let [b'-', m0, m1, b'-', d0, d1, rest @ ..] = rest else { return Err(MALFORMED) };
    let (month, day) = pair(*m0, *m1).zip(pair(*d0, *d1)).ok_or(MALFORMED)?;
    // The calendar repeats every 400 years, which reaches the years that chrono does not.
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month, day);
    let days = i64::from(date.ok_or("there is no such date")?.num_days_from_ce());
    Ok((days + year.div_euclid(400) * DAYS_IN_400_YEARS - DAYS_BEFORE_1970, rest))
}

fn long_year(text: &str) -> Option<(i64, &[u8])> {
    let end = 1 + text[1..].find('-').filter(|digits| (4..=12).contains(digits))?;
    Some((text[..end].parse().ok()?, &text.as_bytes()[end..]))
}

/// Reads `Z`, `+02`, `+0200` or `+02:00` as nanoseconds ahead of UTC.
fn offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *text {
        [b'Z' | b'z'] => return Some(0),
        [sign, h0, h1] => (sign, pair(h0, h1)?, 0),
        [sign, h0, h1, m0, m1] | [sign, h0, h1, b':', m0, m1] => {
            (sign, pair(h0, h1)?, pair(m0, m1)?)
        }
        _ => return None,
    };
    let nanos = i64::from(hours * 3600 + minutes * 60) * SECOND;
    match (sign, hours, minutes) {
        (b'+', ..24, ..60) => Some(nanos),
        (b'-', ..24, ..60) => Some(-nanos),
        _ => None,
    }
}
