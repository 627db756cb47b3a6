use std::io::Write;

use tabletide_files::{Import, Input, ReadOptions};

use crate::{rows, schema, shown};

/// Gives the pieces one at a time, and shows what each let through.
fn feed(table: &str, first: &str, pieces: &[&str]) -> Vec<String> {
    let (table, (reader, mut writer)) = (schema(table), std::io::pipe().unwrap());
    writer.write_all(first.as_bytes()).unwrap();
    let input = Input::Reader(Box::new(reader));
    let mut import = Import::open(input, Some(&table), &ReadOptions::default(), |_, _| {}).unwrap();
    assert!(import.is_live());
    let mut step = |piece: &&str| {
        writer.write_all(piece.as_bytes()).unwrap();
        import.next().unwrap().map_or_else(|e| e.message().into(), |batch| rows(&table, &[batch]))
    };
    pieces.iter().map(&mut step).collect()
}

#[test]
fn complete_rows_do_not_wait() {
    let pieces = ["\n1;x\r", "\n2;y\r\n3;\"a\n", "b\"\r\n4;z\r\nfive;z\r\n6;z\r\n", ""];
    let found = feed("n int8, s symbol", "Title\r\nn;s\r", &pieces);
    assert_eq!(found[..3], ["1,x\n", "2,y\n", "3,\"a\nb\"\n4,z\n"]);
    assert!(found[3].starts_with("line 8, column \"n\": \"five\""), "{found:?}");
    assert_eq!(feed("n int8", "{\"n\":1}\n{\"n\"", &["", ":2}\n"]), ["1\n", "2\n"]);
}

#[test]
fn a_style_is_never_guessed_or_changed() {
    let found = feed("day date", "day\n", &["1/31/2024\n", "1/2/2024\n", "31/1/2024\n"]);
    assert_eq!(found[..2], ["2024-01-31\n", "2024-01-02\n"]);
    assert!(found[2].starts_with("line 4"), "{found:?}");
    assert!(feed("day date", "day\n", &["1/2/2024\n"])[0].contains("--date-order"));
}

#[test]
fn a_pipe_without_a_table_is_read_to_its_end() {
    let input = Input::Reader(Box::new(&b"n\n1\n0.5\n"[..]));
    let import = Import::open(input, None, &ReadOptions::default(), |_, _| {}).unwrap();
    assert_eq!((import.is_live(), import.rows()), (false, Some(2)));
    assert_eq!(shown(Ok(import)), "n float64\n1.0\n0.5\n");
}
