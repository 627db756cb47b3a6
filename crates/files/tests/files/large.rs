use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use tabletide_files::{Format, ReadOptions};
use tabletide_model::Code;

use crate::{export, open, schema, shown};

const ROWS: usize = 30_000;

/// A few megabytes, with line ends inside quotes.
fn file(last: &str) -> String {
    let padding = "x".repeat(80);
    let rows: String = (0..ROWS).map(|n| format!("{n},{n},,\"{padding}\"\"\n,\"\n")).collect();
    format!("a,b,c,d\n{rows}{last}\n")
}

#[test]
fn the_last_row_has_a_say_in_the_types() {
    let found = shown(open(file("007,0.5,2024-01-31,y"), None, &ReadOptions::default()));
    assert!(found.starts_with("a string, b float64, c date, d symbol\n0,0.0,,\"xx"));
    assert!(found.ends_with("\"\"\n,\"\n007,0.5,2024-01-31,y\n"));
    assert_eq!(found.lines().count(), 2 * ROWS + 2);

    let json = "{\"a\":1}\n".repeat(200_000) + "{\"b\":true}";
    let import = open(json, None, &ReadOptions::default()).unwrap();
    assert_eq!((import.schema(), import.rows()), (&schema("a int64, b bool"), Some(200_001)));
}

#[test]
fn a_bad_last_row_refuses_the_file() {
    let table = schema("a int32, b int32, c date, d string");
    let message = shown(open(file("1,x,,y"), Some(&table), &ReadOptions::default()));
    assert!(message.starts_with(&format!("line {}, column \"b\"", 2 * ROWS + 2)), "{message}");
}

#[test]
fn rows_beyond_the_memory_bound_are_read_again() {
    let (count, padding) = (1100, "x".repeat(64 << 10));
    let text: String = (0..count).map(|n| format!("{n},\"{padding}\r\n\n,\"\r\n")).collect();
    let check = |bytes: &[u8]| {
        let batches: Vec<_> =
            open(bytes, None, &ReadOptions::default()).unwrap().flatten().collect();
        let numbers = batches.iter().flat_map(|b| b.column(0).as_primitive::<Int64Type>().values());
        assert!(numbers.copied().eq(0..count));
        assert!(batches.iter().all(|batch| batch.num_rows() * padding.len() <= 4 << 20));
        batches
    };
    let batches = check(format!("n,s\n{text}").as_bytes());
    check(&export(&schema("n int64, s string"), &batches, Format::Arrow, false));
}

#[test]
fn symbols_that_never_repeat_come_back_from_parquet_as_symbols() {
    let text: String = (0..5000).map(|n| format!("id{n},k{}\n", n % 3)).collect();
    let (columns, options) = (schema("id symbol, kind symbol"), ReadOptions::default());
    let import = open(format!("id,kind\n{text}"), Some(&columns), &options).unwrap();
    let file = export(&columns, &Vec::from_iter(import.flatten()), Format::Parquet, false);
    assert!(shown(open(file, None, &options)) == format!("{columns}\n{text}"));
}

#[test]
fn an_endless_row_is_refused() {
    for start in ["", "a\n\"", "{\"a\":1}\n"] {
        let endless = std::io::Read::chain(start.as_bytes(), std::io::repeat(b'x'));
        let input = tabletide_files::Input::Reader(Box::new(endless));
        let table = schema("a string");
        let import =
            tabletide_files::Import::open(input, Some(&table), &ReadOptions::default(), |_, _| {});
        let rows = import.and_then(Iterator::collect::<Result<Vec<_>, _>>);
        assert_eq!(rows.unwrap_err().code(), Code::Limit);
    }
}
