//! Small changes to valid input, of the kinds that break parsers.

use std::ops::Range;

use fastrand::Rng;

use crate::fuzzer::Case;

const NUMBERS: &str = "0 1 -1 00 127 128 255 256 4097 65536 2147483647 2147483648 -2147483648 \
    4294967295 4294967296 9223372036854775807 -9223372036854775808 9223372036854775808 \
    18446744073709551615 18446744073709551616 170141183460469231731687303715884105727 \
    99999999999999999999999999999999999999 1e38 1e308 1e999 1e-999 1e32767 0.1 0.0000000001 NaN inf";
const MARKS: [&str; 36] = [
    "\"", "'", "\\", "\n", "\r", "\t", " ", "\0", ",", ";", "|", ":", "/", "*", "...", ".", "-",
    "+", "(", ")", "[", "]", "{", "}", "<", "=", "%", "?", "null", "é", "İ", "\u{a0}", "\u{feff}",
    "🌊", "\\u0000", "\\N",
];
const EDGES: [u64; 12] =
    [0, 1, 8, 0x7f, 0xff, 0xffff, 1 << 24, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, !0 >> 1, !0];

/// One of the samples, with up to four changes. The others supply pieces.
pub(crate) fn mutate(samples: &[Case], random: &mut Rng) -> Case {
    let mut case = random.choice(samples).unwrap().clone();
    for _ in 0..[1, 1, 1, 2, 2, 4][random.usize(..6)] {
        let other = &random.choice(samples).unwrap().parts;
        let other = random.choice(other).unwrap();
        let filled = Vec::from_iter(case.parts.iter_mut().filter(|part| !part.is_empty()));
        let Some(part) = random.choice(filled) else { break };
        let is_text = !part.contains(&0) && str::from_utf8(part).is_ok();
        match random.u8(..20) {
            0 => part.clone_from(other),
            1 => part.truncate(random.usize(..part.len())),
            2.. if is_text && random.u8(..8) > 0 => change_words(part, other, random),
            _ => change_bytes(part, random),
        }
    }
    case
}

/// Each run of digits or of letters, and each other byte.
fn words(text: &[u8]) -> Vec<Range<usize>> {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic() || *byte > 127);
    let runs = text.chunk_by(|a, b| class(a) == class(b) && class(a) != (false, false));
    runs.scan(0, |at, run| Some(std::mem::replace(at, *at + run.len())..*at)).collect()
}

/// A few words in a row.
fn phrase(text: &[u8], random: &mut Rng) -> Range<usize> {
    let words = words(text);
    let Some(first) = random.choice(0..words.len()) else { return 0..0 };
    let more = [0, 0, 0, 1, 2, 6][random.usize(..6)];
    words[first].start..words[(first + more).min(words.len() - 1)].end
}

fn change_words(text: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let (place, mark) = (phrase(text, random), random.choice(MARKS).unwrap());
    let (place, new) = match random.u8(..9) {
        0..3 => {
            let numbers = words(text).into_iter().filter(|word| text[word.start].is_ascii_digit());
            let number = random.choice(Vec::from_iter(NUMBERS.split(' '))).unwrap();
            (random.choice(Vec::from_iter(numbers)).unwrap_or(place), number.into())
        }
        3 => (place, Vec::new()),
        4 => (place, mark.into()),
        5 => (place.end..place.end, mark.into()),
        6 => (place.clone(), text[place].repeat([2, 2, 3, 40, 300][random.usize(..5)])),
        _ => (place, other[phrase(other, random)].into()),
    };
    text.splice(place, new);
    text.truncate(64 << 10);
}

fn change_bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    // Sizes and offsets are mostly near the start or the end.
    let near = random.usize(..bytes.len().min(64));
    let anywhere = random.usize(..bytes.len());
    let at = [near, bytes.len() - 1 - near, anywhere, anywhere, anywhere][random.usize(..5)];
    let edge = random.choice(EDGES).unwrap();
    match random.u8(..12) {
        0 | 1 => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes[at] = random.u8(..),
        3 | 4 => bytes[at] = bytes[at].wrapping_add_signed(random.i8(-2..=2)),
        5..8 => {
            let width = 1 << random.u8(..4);
            let place = bytes[at / width * width..].iter_mut().take(width);
            place.zip(edge.to_le_bytes()).for_each(|(old, new)| *old = new);
        }
        // As postcard, Protocol Buffers and Thrift write a number.
        8 | 9 => drop(bytes.splice(at..=at, postcard::to_stdvec(&edge).unwrap())),
        10 => drop(bytes.drain(at..(at + random.usize(1..9)).min(bytes.len()))),
        _ => bytes.insert(at, random.u8(..)),
    }
}
