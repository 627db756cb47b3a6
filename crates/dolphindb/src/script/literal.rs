//! Numbers, times, durations and constants.

use tabletide_model::convert::parse_duration;
use tabletide_model::{Result, error};

use super::lex::is_in_name;
use crate::value::{Base, Object, Vector};

/// The shapes of times, the longer first. `0` is any digit, and `T` may be a space.
const TIMES: [(&str, Base); 10] = [
    ("0000.00.00T00:00:00.000000000", Base::NanoTimestamp),
    ("0000.00.00T00:00:00.000", Base::Timestamp),
    ("0000.00.00T00:00:00", Base::DateTime),
    ("0000.00.00H00", Base::DateHour),
    ("0000.00.00", Base::Date),
    ("0000.00M", Base::Month),
    ("00:00:00.000000000", Base::NanoTime),
    ("00:00:00.000", Base::Time),
    ("00:00:00", Base::Second),
    ("00:00m", Base::Minute),
];

/// What may follow a value to give its type. After `00`, each gives that type's null.
const SUFFIXES: [(&str, Base); 16] = [
    ("b", Base::Bool),
    ("c", Base::Char),
    ("h", Base::Short),
    ("i", Base::Int),
    ("l", Base::Long),
    ("f", Base::Float),
    ("F", Base::Double),
    ("d", Base::Date),
    ("M", Base::Month),
    ("t", Base::Time),
    ("m", Base::Minute),
    ("s", Base::Second),
    ("D", Base::DateTime),
    ("T", Base::Timestamp),
    ("n", Base::NanoTime),
    ("N", Base::NanoTimestamp),
];

pub(super) fn word(word: &str) -> Option<Object> {
    match word {
        "true" => Some(Object::bool(true)),
        "false" => Some(Object::bool(false)),
        "NULL" => Some(Object::Void),
        "SHARED" | "VAR" => Some(Object::text(word)),
        _ => None,
    }
}

/// The literal at the start of `text`, which is a digit, and its length.
pub(super) fn read(text: &str) -> Result<(usize, Object)> {
    let time = TIMES.iter().find(|(shape, _)| has_shape(text, shape));
    let (value, rest) = text.split_at(time.map_or_else(|| number_length(text), |t| t.0.len()));
    let suffix = &rest[..rest.len() - rest.trim_start_matches(is_in_name).len()];
    let whole = &text[..value.len() + suffix.len()];
    let named = SUFFIXES.iter().find(|known| known.0 == suffix).map(|known| known.1);
    let parse = |base| Vector::texts([value]).to(base).map(Object::Scalar);
    let object = match (time, named) {
        (Some(&(_, base)), _) if suffix.is_empty() || named == Some(base) => parse(base)?,
        (None, Some(base)) if value == "00" => Object::Scalar(Vector::nulls(base, 1)),
        (None, Some(Base::Bool)) => Object::Scalar(parse(Base::Int)?.column(Base::Bool.into())?),
        (None, Some(base)) if base.is_number() => parse(base)?,
        (None, _) if suffix.is_empty() && value.contains(['.', 'e', 'E']) => parse(Base::Double)?,
        (None, _) if suffix.is_empty() => Object::whole(parse(Base::Long)?.as_integer()?),
        (None, _) if ["ns", "us", "ms", "s", "m", "H", "d"].contains(&suffix) => {
            Object::Duration(parse_duration(&whole.to_lowercase())?)
        }
        _ => return Err(error!(Invalid, "the literal {whole:.60} is not supported")),
    };
    Ok((whole.len(), object))
}

fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| match wanted {
        b'0' => byte.is_ascii_digit(),
        b'T' => byte == b'T' || byte == b' ',
        b'H' => byte == b'T',
        _ => byte == wanted,
    };
    // A fraction of another length must not be left over as a member.
    let after = text.as_bytes().get(shape.len()..);
    let ends = after.is_some_and(|after| !matches!(after, [b'.', b'0'..=b'9', ..]));
    ends && text.bytes().zip(shape.bytes()).all(fits)
}

fn number_length(text: &str) -> usize {
    fn digits(text: &str) -> &str {
        text.trim_start_matches(|c: char| c.is_ascii_digit())
    }
    let mut rest = digits(text);
    if let Some(fraction) = rest.strip_prefix('.')
        && !fraction.starts_with(|c: char| c == '.' || c.is_alphabetic())
    {
        rest = digits(fraction);
    }
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        rest = digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent));
    }
    text.len() - rest.len()
}
