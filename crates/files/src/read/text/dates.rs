//! Respells dates and times as people write them into ISO 8601.

use std::fmt::Write;

use chrono::Month;

use super::numbers::is_digits;
use crate::read::DateOrder;

/// Writes `31/01/2024 1:45 PM` or `Jan 31, 2024` to `out` in ISO form. Unless the order `is_given`,
/// dates with points are day first and years need four digits.
pub(super) fn respell(
    text: &str,
    order: DateOrder,
    is_given: bool,
    out: &mut String,
) -> Option<()> {
    if is_iso(text) {
        out.push_str(text);
        return Some(());
    }
    let (first, rest) = part(text);
    let order = if rest.starts_with('.') && !is_given { DateOrder::Dmy } else { order };
    let (second, rest) = part(after_separator(rest)?);
    let (third, rest) = part(after_separator(rest)?);
    let (year, month, day) = match order {
        _ if first.len() == 4 && is_digits(first) => (first, second, third),
        _ if !is_digits(first) => (third, first, second),
        DateOrder::Mdy if is_digits(second) => (third, first, second),
        _ => (third, second, first),
    };
    let year = match (year.len(), year.parse::<u32>().ok()?) {
        (4, year) => year,
        (2, year) if is_given => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    let (month, day) = (month_number(month)?, small(day)?);
    write!(out, "{year:04}-{month:02}-{day:02}").ok()?;
    if rest.is_empty() {
        return Some(());
    }
    out.push('T');
    respell_time(rest.strip_prefix(['T', ' ', ','])?.trim_start(), out)
}

/// Why [`respell`] gave nothing.
#[cold]
pub(super) fn why_not(text: &str) -> &'static str {
    let fits = |is_given| {
        let mut orders = [DateOrder::Dmy, DateOrder::Mdy].into_iter();
        orders.any(|order| respell(text, order, is_given, &mut String::new()).is_some())
    };
    match (fits(false), fits(true)) {
        (true, _) => "its day and month are not in the order of the other rows, or of --date-order",
        (false, true) => "it can only be read with --date-order",
        (false, false) => "it is not a date",
    }
}

#[inline]
fn is_iso(text: &str) -> bool {
    match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _] => true,
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', rest @ ..] => {
            rest.iter().all(|byte| matches!(byte, b'0'..=b':' | b'.' | b'+' | b'-' | b'Z'))
        }
        [b'+' | b'-', ..] => true,
        _ => false,
    }
}

/// Writes `1:45:00,5 pm UTC` to `out` as `13:45:00.5Z`.
pub(super) fn respell_time(text: &str, out: &mut String) -> Option<()> {
    let (hour, rest) = text.split_once(':')?;
    let end = rest.find(|c| !matches!(c, '0'..=':' | '.' | ',')).unwrap_or(rest.len());
    let (clock, rest) = (&rest[..end], rest[end..].trim_start());
    let (hour, zone) = match (small(hour)?, rest.split_at_checked(2)) {
        (hour @ 1..=12, Some(("AM" | "am", zone))) => (hour % 12, zone),
        (hour @ 1..=12, Some(("PM" | "pm", zone))) => (hour % 12 + 12, zone),
        (hour, _) => (hour, rest),
    };
    write!(out, "{hour:02}:").ok()?;
    out.extend(clock.chars().map(|c| if c == ',' { '.' } else { c }));
    out.push_str(match zone.trim_start() {
        "UTC" | "GMT" => "Z",
        offset => offset,
    });
    Some(())
}

/// Splits off a run of digits or of letters.
fn part(text: &str) -> (&str, &str) {
    let digits = text.starts_with(|c: char| c.is_ascii_digit());
    let ends = |c: char| !c.is_ascii_alphanumeric() || c.is_ascii_digit() != digits;
    text.split_at(text.find(ends).unwrap_or(text.len()))
}

fn after_separator(text: &str) -> Option<&str> {
    let text = ["st", "nd", "rd", "th"].iter().find_map(|s| text.strip_prefix(s)).unwrap_or(text);
    Some(text.strip_prefix(['-', '/', '.', ' ', ','])?.trim_start())
}

fn small(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.len() <= 2 && is_digits(text))
}

fn month_number(text: &str) -> Option<u32> {
    let name = if text.eq_ignore_ascii_case("sept") { "sep" } else { text };
    let named = || name.parse::<Month>().ok().map(|month| month.number_from_month());
    small(text).filter(|month| (1..=12).contains(month)).or_else(named)
}
