//! Parsers of short text. What one accepts must come back the same from its own spelling.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::str::FromStr;

use arrow_array::RecordBatch;
use tabletide_access::{Proof, Rule, TlsMode, UsersFile, parse_toml};
use tabletide_client::{Balance, Command, Endpoint, Schema, Start, Storage, Subject};
use tabletide_files::Format;
use tabletide_model::convert::{parse_duration, to_type};
use tabletide_server::Allowed;

use crate::fuzzer::{Case, Target};
use crate::rig::texts;
use crate::stock::{read, validate, written};

fn round_trip<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(text: &str) -> bool {
    text.parse::<T>()
        .map(|value| assert_eq!(value.to_string().parse::<T>().unwrap(), value))
        .is_ok()
}

pub(crate) fn subjects() -> Target {
    let samples = [["/md/nyse/trades", "md/..."], ["md/*/t*s", "MD/n*e*/*"], ["a b/żółw", "*/ż*"]];
    Target::new(samples.map(|pair| Case::new("", pair)), |case| {
        let [Ok(a), Ok(b)] = [0, 1].map(|nth| Subject::pattern(&case.text(nth))) else {
            return false;
        };
        assert_eq!(Subject::pattern(a.as_str()).unwrap(), a);
        assert_eq!(round_trip::<Subject>(&case.text(0)), !a.is_pattern());
        assert!(a.covers(&a) && Subject::everything().covers(&a));
        assert_eq!(a.meets(&b), b.meets(&a));
        assert!(if a.is_pattern() {
            a.meets(&b) >= b.covers(&a)
        } else {
            a.meets(&b) == b.covers(&a)
        });
        true
    })
}

pub(crate) fn schemas() -> Target {
    let samples = [
        include_str!("../stored/types.columns"),
        "\"unit \"\"price\"\", (net)\" decimal(12, 2), żółw INT8[][]",
        "at timestamp(us, +02:00), all list<timestamp(s, America/New_York)>",
    ];
    Target::of_text(&samples, round_trip::<Schema>)
}

#[test]
fn an_address_needs_a_host() {
    assert!([":80", "[]:80"].iter().all(|address| address.parse::<Endpoint>().is_err()));
}

#[test]
fn a_size_does_not_wrap_around() {
    let sizes = ["184467440737095516155", "18446744073709551615.5 GiB"];
    assert!(sizes.iter().all(|size| tabletide_files::settings::bytes(size).is_err()));
}

pub(crate) fn settings() -> Target {
    let samples = [
        "earliest",
        "-1",
        "127.0.0.1:8848",
        "[::1]:80",
        "round-robin",
        "durable",
        "auto",
        "1h30m",
        "P1DT2.5S",
        "2 days, 01:00:00.5",
        "1.5 GiB",
    ];
    Target::of_text(&samples, |text| {
        let is_duration = parse_duration(text).inspect(|duration| {
            assert_eq!(parse_duration(&format!("{}ns", duration.as_nanos())).unwrap(), *duration);
        });
        is_duration.is_ok()
            | round_trip::<Endpoint>(text)
            | round_trip::<Balance>(text)
            | text.parse::<Start>().is_ok()
            | text.parse::<Storage>().is_ok()
            | text.parse::<TlsMode>().is_ok()
            | (text.parse::<Allowed>().is_ok() && text.contains(':'))
            | tabletide_files::settings::bytes(text).is_ok()
    })
}

/// Text as a value of each type, which must then survive CSV and JSON Lines.
pub(crate) fn values() -> Target {
    let samples = [
        ("bool", "true"),
        ("int8", "-12"),
        ("int64", "1.25e2"),
        ("uint64", "18446744073709551615"),
        ("float32", "0.1"),
        ("float64", "-1.5e300"),
        ("decimal(38,2)", "-12.50"),
        ("decimal(38,38)", "0.5e-3"),
        ("string", "a,\"b\" 1"),
        ("symbol", "TIDE"),
        ("binary", "0x00ff"),
        ("uuid", "00000000-0000-0000-0000-0000000000a1"),
        ("date", "+12024-02-29"),
        ("time", "13:45:00.5"),
        ("time(s)", "13:45"),
        ("timestamp", "2262-04-11T23:47:16.854775807"),
        ("timestamp(s)", "-0001-01-31 13:45:00"),
        ("timestamp(s, UTC)", "+262142-12-31T13:45:00"),
        ("timestamp(ms, Asia/Tokyo)", "1887-03-10T02:30:00.123-05:00"),
        ("duration", "-1h30m0.5s"),
        ("duration(s)", "P2DT3H"),
        ("duration(ms)", "2 days 01:00:00"),
    ];
    Target::new(samples.map(|(kind, text)| Case::new(kind, [text])), |case| {
        let schema: Schema = format!("v {}", case.kind).parse().unwrap();
        let to = &schema.columns()[0].column_type;
        let Ok(array) = to_type(&texts([case.text(0)]), to, Some("America/New_York")) else {
            return false;
        };
        check_round_trip(&schema, &[RecordBatch::try_from_iter([("v", array)]).unwrap()]);
        true
    })
}

/// Rows that have been written as text are read again, and must then be written the same.
pub(crate) fn check_round_trip(schema: &Schema, batches: &[RecordBatch]) {
    batches.iter().for_each(validate);
    let spelled =
        |batches: &[_]| String::from_utf8(written(schema, batches, Format::Jsonl)).unwrap();
    for format in [Format::Csv, Format::Jsonl].into_iter().filter(|_| !batches.is_empty()) {
        let file = written(schema, batches, format);
        let back = read(&file, schema).unwrap_or_else(|e| panic!("{e}: {}", file.escape_ascii()));
        assert_eq!(spelled(&back), spelled(batches), "{format:?}");
    }
}

pub(crate) fn rules() -> Target {
    let samples =
        ["admin", "publish,subscribe /md/...", "all desk-1:/a b/*", "Basic YW5uOjEy", "Bearer a.1"];
    Target::of_text(&samples, |text| round_trip::<Rule>(text) | Proof::from_header(text).is_ok())
}

pub(crate) fn users_files() -> Target {
    let sample = "[ann]\nhash = \"$argon2id$v=19$m=19456,t=2,p=1$c29tZXNhbHRzb21lc2FsdA$\
        AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\"\n# żółw\nallow = [\"admin\", \"publish /md/*\"]\n\
        deny = [\"create desk:/...\"]\n";
    Target::of_text(&[sample], |text| {
        parse_toml::<UsersFile>(Path::new("users.toml"), text).is_ok()
    })
}

pub(crate) fn control_commands() -> Target {
    let samples = ["subscribe -load_balancing_off md/... 'a b'", "UNSUBSCRIBE \"x/1\" # why"];
    Target::of_text(&samples, |text| text.parse::<Command>().is_ok())
}
