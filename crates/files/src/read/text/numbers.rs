//! Respells numbers as people write them into the plain form.

use crate::read::DecimalMark;

const SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// Writes `1.234,5` or `(1,234.5)` to `out` as `1234.5` or `-1234.5`.
pub(super) fn respell(text: &str, mark: DecimalMark, out: &mut String) -> Option<()> {
    let (mark, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (negative, text) = unsigned(text);
    if negative {
        out.push('-');
    }
    let (whole, rest) = text.split_at(text.find([mark, 'e', 'E']).unwrap_or(text.len()));
    if is_digits(whole) {
        out.push_str(whole);
    } else if ["nan", "inf", "infinity"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        out.push_str(text);
        return Some(());
    } else {
        let separator = whole.chars().find(|&c| c == other || SPACES.contains(&c))?;
        ungroup(whole, separator, out)?;
    }
    let tail = rest.strip_prefix(mark).inspect(|_| out.push('.')).unwrap_or(rest);
    out.push_str(tail);
    tail.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'e' | b'E' | b'+' | b'-')).then_some(())
}

/// Why [`respell`] gave nothing.
#[cold]
pub(super) fn why_not(text: &str) -> &'static str {
    let fits = |mark| respell(text, mark, &mut String::new()).is_some();
    match fits(DecimalMark::Point) || fits(DecimalMark::Comma) {
        true => "its decimal mark is not that of the other rows, or of --decimal-mark",
        false => "it is not a number",
    }
}

fn unsigned(text: &str) -> (bool, &str) {
    let negative = (text.strip_prefix(['-', '−']))
        .or_else(|| text.strip_suffix('-'))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    (negative.is_some(), negative.or(text.strip_prefix('+')).unwrap_or(text))
}

/// Accepts thousands, and the Indian grouping of 12,34,567.
fn ungroup(whole: &str, separator: char, out: &mut String) -> Option<()> {
    let (first, rest) = whole.split_once(separator)?;
    let mut lengths = rest.rsplit(separator).map(str::len);
    let grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && lengths.next() == Some(3)
        && (lengths.clone().all(|n| n == 3) || separator == ',' && lengths.all(|n| n == 2));
    out.extend(whole.split(separator));
    (grouped && whole.split(separator).all(is_digits)).then_some(())
}

/// Whether it is like `-12.5`, which is JSON, needs no respelling, and is too short to lose digits.
#[inline]
pub(super) fn is_plain(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = digits.split_at(digits.iter().take_while(|b| b.is_ascii_digit()).count());
    let ends_well = match rest {
        [] => true,
        [b'.', fraction @ ..] => !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit),
        _ => false,
    };
    ends_well && matches!(whole, [_] | [b'1'..=b'9', ..]) && whole.len() <= 15
}

pub(super) fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether text that could be a number is more likely a code: `007`, `+4420…`, and, unless
/// numbers are known to be grouped that way, `555 123 456` or `192.168.100.200`.
pub(super) fn is_code(text: &str, any_grouping: bool) -> bool {
    let text = text.trim_ascii();
    match text.strip_prefix('-').unwrap_or(text).as_bytes() {
        [b'0', b'0'..=b'9', ..] => true,
        [b'+', rest @ ..] => rest.len() > 7 && !rest.contains(&b'.'),
        _ if any_grouping => false,
        bytes => {
            let count = |wanted| bytes.iter().filter(|&&byte| byte == wanted).count();
            bytes.len() >= 11 && count(b',') == 0 && (count(b' ') > 1 || count(b'.') == 3)
        }
    }
}

/// Reads the commonest cell of all: up to 18 digits, with no padding.
#[inline]
pub(super) fn plain_integer(text: &[u8]) -> Option<i64> {
    let negative = *text.first()? == b'-';
    let digits = &text[usize::from(negative)..];
    if digits.len() > 18 || *digits.first()? == b'0' && text.len() > 1 {
        return None;
    }
    let add = |sum: i64, byte: &u8| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| sum * 10 + i64::from(digit))
    };
    digits.iter().try_fold(0, add).map(|value| if negative { -value } else { value })
}
