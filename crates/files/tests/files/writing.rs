use std::io::{Cursor, ErrorKind, read_to_string};
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{DictionaryArray, RecordBatch, StringArray};
use tabletide_files::{Export, Format, ReadOptions};
use tabletide_model::Schema;

use crate::{Sink, export, open, schema};

fn batches(table: &Schema, csv: &str) -> Vec<RecordBatch> {
    open(csv, Some(table), &ReadOptions::default()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_table_is_aligned() {
    let table = schema("sym symbol, price float64, took duration");
    let rows = batches(&table, "sym,price,took\n東京都,1.5,5400.5s\n\"\",-1000.25,\n");
    let expected = "sym        price  took\n------  --------  -----------\n\
                    東京都       1.5  1h30m0.500s\n\"\"      -1000.25\n";
    assert_eq!(String::from_utf8(export(&table, &rows, Format::Table, false)).unwrap(), expected);
}

#[test]
fn a_terminal_gets_no_control_characters() {
    let table = schema("\"a\u{202e}\" string, b list<string>");
    let rows = batches(&table, "a\u{202e},b\n\"\x1b[2J\r\u{9b}\",\"[\"\"\u{9b}\x7f\"\"]\"\n");
    for format in [Format::Table, Format::Csv, Format::Jsonl] {
        let text = String::from_utf8(export(&table, &rows, format, true)).unwrap();
        assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{text:?}");
        assert!(text.contains("[2J\\r"), "{text}");
    }
    for format in [Format::Arrow, Format::Parquet, Format::Xlsx] {
        assert!(Export::new(Box::new(Sink::default()), &table, format, true).is_err());
    }
}

#[test]
fn flushed_rows_can_be_read_and_a_closed_pipe_is_recognised() {
    use Format::*;
    let table = schema("n int8");
    let rows = batches(&table, "n\n42\n");
    for format in [Csv, Jsonl, Arrow] {
        let sink = Sink::default();
        let mut export = Export::new(Box::new(sink.clone()), &table, format, false).unwrap();
        export.write(&rows[0]).and_then(|()| export.flush()).unwrap();
        assert!(format.is_streaming());
        assert_eq!(
            crate::shown(open(sink.bytes(), Some(&table), &Default::default())),
            "n int8\n42\n"
        );
    }
    for format in [Table, Csv, Jsonl, Arrow, Parquet, Xlsx] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut export = Export::new(Box::new(writer), &table, format, false).unwrap();
        let written = export.write(&rows[0]).and_then(|()| export.finish());
        assert_eq!(written.unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}

#[test]
fn unused_symbols_are_not_written() {
    let table = schema("s symbol");
    let symbols = Arc::new(StringArray::from_iter_values((0..100_000).map(|n| format!("s{n}"))));
    let array = DictionaryArray::<Int32Type>::new(vec![99_999].into(), symbols);
    let rows = [RecordBatch::try_new(table.arrow().clone(), vec![Arc::new(array)]).unwrap()];
    for format in [Format::Arrow, Format::Parquet] {
        let bytes = export(&table, &rows, format, false);
        assert!(bytes.len() < 2000);
        assert_eq!(crate::shown(open(bytes, None, &ReadOptions::default())), "s symbol\ns99999\n");
    }
}

#[test]
fn a_workbook_has_no_formulas_and_no_rounding() {
    let table = schema("s string, n int64, t timestamp");
    let csv = "s,n,t\n=1+1,42,1970-01-01 12:00\nx,9007199254740993,2024-01-01 00:00:00.000000001\n";
    let bytes = export(&table, &batches(&table, csv), Format::Xlsx, false);
    let mut workbook = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
    let sheet = read_to_string(workbook.by_name("xl/worksheets/sheet1.xml").unwrap()).unwrap();
    for cell in ["<t>=1+1<", "<v>42<", "<v>25569.5<", "<t>9007199254740993<", ".000000001</t>"] {
        assert!(sheet.contains(cell), "{cell} in {sheet}");
    }
    assert!(!sheet.contains("<f>"));
}
