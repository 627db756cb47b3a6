use tabletide_files::{DateOrder, DecimalMark, Epoch, ReadOptions};

use crate::{open, schema, shown};

fn inferred(text: impl AsRef<[u8]>) -> String {
    with(text, |_| {})
}

fn with(text: impl AsRef<[u8]>, set: impl FnOnce(&mut ReadOptions)) -> String {
    let mut options = ReadOptions::default();
    set(&mut options);
    shown(open(text, None, &options))
}

fn into(table: &str, text: &str) -> String {
    shown(open(text, Some(&schema(table)), &ReadOptions::default()))
}

#[track_caller]
fn assert_names(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn untidy_files_give_the_rows_of_a_clean_one() {
    let clean = "day,sym,price\n2024-01-31,é,1234.5\n2024-02-01,NA,-2\n";
    let table = "day date, sym string, price float64";
    let expected = format!("{table}\n2024-01-31,é,1234.5\n2024-02-01,NA,-2.0\n");
    for text in [
        clean.to_owned(),
        clean.trim_end().into(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",\n,,,\n  \n"),
        clean.replace(',', "\t"),
        clean.replace(',', " | "),
        format!("\u{feff}{clean}"),
        format!("Trades,,\n,,\n{clean}"),
        format!("Trades, January\n\n# by the desk\n{clean}"),
        format!("sep=;\n{}", clean.replace(',', ";")),
        "day;sym;price\n31.01.2024;é;1.234,5\n01.02.2024;NA;2-\n".into(),
        "day,sym,price\n1/31/2024,é,\"1,234.5\"\n2/1/2024,NA,(2)\n".into(),
        "day,sym,price\n31/01/2024,é,\"1\u{a0}234,5\"\n01/02/2024,NA,−2\n".into(),
        "\"day\",\"sym\",\"price\"\n\"Jan 31, 2024\",\"é\",\"1.2345E+03\"\n1-Feb-2024,NA,-2\n"
            .into(),
        r#"{"day":"2024-01-31","sym":"\u00e9","price":1234.5}
           {"price":-2,"day":"2024/02/01","sym":"NA"}"#
            .into(),
    ] {
        assert_eq!(inferred(&text), expected, "{text}");
        assert_eq!(into(table, &text), expected, "{text}");
    }
    let utf16 =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(inferred(utf16), expected);
    assert_eq!(into(table, "PRICE,Sym,day\n1234.5,é,20240131\n-2,NA,2024-02-01"), expected);
}

#[test]
fn a_type_fits_every_cell() {
    for (cells, column_type, rows) in [
        ("1 NA -3", "int64", "1 \\N -3"),
        ("007 12", "string", "007 12"),
        ("+442071234567", "string", "+442071234567"),
        ("192.168.100.200", "string", "192.168.100.200"),
        ("1 18446744073709551615", "uint64", "1 18446744073709551615"),
        ("-1 18446744073709551616", "decimal(38,0)", "-1 18446744073709551616"),
        ("0.5 9007199254740993", "string", "0.5 9007199254740993"),
        ("1 NaN 1.234", "float64", "1.0 NaN 1.234"),
        ("TRUE false", "bool", "true false"),
        ("NA NA", "symbol", "NA NA"),
        ("9:30:00 1:00PM", "time", "09:30:00 13:00:00"),
        ("2024-01-01T00:00", "timestamp", "2024-01-01T00:00:00"),
        ("9999-12-31T23:59:59", "timestamp(us)", "9999-12-31T23:59:59"),
        ("2024-01-01T02:00+02:00", "timestamp(ns, UTC)", "2024-01-01T00:00:00Z"),
    ] {
        let found = inferred(format!("v\n{}\n", cells.replace(' ', "\n")));
        assert_eq!(found, format!("v {column_type}\n{}\n", rows.replace(' ', "\n")));
    }
}

#[test]
fn json_tells_text_from_numbers() {
    let text = r#"{"a":"1","b":NaN,"c":[1,null],"d":{"x":"NaN"}}
                  {"a":"2","b":1,"e":true}"#;
    let expected = "a string, b float64, c list<int64>, d string, e bool\n\
                    1,NaN,\"[1,null]\",\"{\"\"x\"\":\"\"NaN\"\"}\",\n2,1.0,,,true\n";
    assert_eq!(inferred(text), expected);
    assert_names(&into("a int8", "{\"a\":1}\n{\"b\":1}"), &["line 2", "\"b\" is not in the table"]);
    assert_names(&inferred("{\"a\":1}\n{\"a\":1,\"a\":2}"), &["line 2", "repeated"]);
    assert_names(&inferred("[\n{\"a\":1}]"), &["line 1", "one object a line"]);
}

#[test]
fn what_is_ambiguous_names_the_option_that_settles_it() {
    let dates = "n,d\n1,05/05/2024\n2,01/02/2024\n";
    assert_names(&inferred(dates), &["line 3", "\"d\"", "01/02/2024", "--date-order"]);
    assert!(with(dates, |o| o.date_order = Some(DateOrder::Mdy)).ends_with("2,2024-01-02\n"));

    for numbers in ["k;n\nx;1.234\n", "k,n\nx,\"1,234\"\n"] {
        assert_names(&inferred(numbers), &["line 2", "\"n\"", "--decimal-mark"]);
    }
    let comma = |options: &mut ReadOptions| options.decimal_mark = Some(DecimalMark::Comma);
    assert_eq!(with("k;n\nx;1.234\n", comma), "k string, n int64\nx,1234\n");

    let times = "t\n2024-01-01 10:00Z\n2024-01-01 10:00\n";
    assert_names(&inferred(times), &["line 3", "--zone"]);
    let zoned = with(times, |options| options.zone = Some("Asia/Tokyo".into()));
    assert!(zoned.ends_with("T19:00:00+09:00\n2024-01-01T10:00:00+09:00\n"), "{zoned}");

    assert_names(&into("t timestamp", "t\n86400\n"), &["line 2", "--epoch"]);
    let counted =
        with("t\n86400\n", |o| (o.epoch, o.types) = (Some(Epoch::S), Some(schema("t date"))));
    assert_eq!(counted, "t date\n1970-01-02\n");
    assert_names(&with("t\n86400\n", |o| o.epoch = Some(Epoch::S)), &["--epoch", "--types"]);

    for skipped_or_repeated in ["t\n2024-03-10 02:30:00\n", "t\n2024-11-03 01:30:00\n"] {
        let refused = with(skipped_or_repeated, |o| o.zone = Some("America/New_York".into()));
        assert_names(&refused, &["line 2", "clocks in that zone"]);
    }
    for words in ["note: clocks in that zone go back", "1\n\"late, so name the zone\""] {
        assert!(inferred(format!("a\n{words}\n")).starts_with("a string\n"), "{words}");
    }

    assert_names(&inferred(b"a,b\n1,x\n2,\xe9\n"), &["line 3", "--encoding"]);
    assert_eq!(with(b"a\n\xe9\n", |o| o.encoding = Some("latin1".into())), "a string\né\n");

    assert_names(&inferred("x,1\ny,2\n"), &["line 1", "--no-header", "--skip-lines 0"]);
    assert_eq!(with("x,1\n", |o| o.no_header = true), "column_1 string, column_2 int64\nx,1\n");
    assert_eq!(with("x,1\ny,2\n", |o| o.skip_lines = Some(0)), "x string, 1 int64\ny,2\n");
}

#[test]
fn other_columns_settle_a_doubt() {
    assert_eq!(inferred("a;b\n1.234;0,5\n"), "a int64, b float64\n1234,0.5\n");
    assert_eq!(inferred("a,b\n01/02/2024,01/13/2024\n"), "a date, b date\n2024-01-02,2024-01-13\n");
    assert_names(&inferred("a\tb\n1.234\t0,5\n"), &["\"a\"", "--decimal-mark"]);
}

#[test]
fn what_is_wrong_names_its_place() {
    let table = "a int8, b string";
    for (text, parts) in [
        ("a,b\r\n1,\"x\r\ny\"\r\n300,z\r\n", &["line 4", "\"a\"", "300", "int8"][..]),
        ("a,b\n\x1b[2J,z\n", &["line 2", "\\u{1b}[2J"]),
        ("a,b\n1,x\n2\n", &["line 3", "expected 2 cells and found 1"]),
        ("a,b\n1,x,y\n", &["line 2", "expected 2 cells and found 3"]),
        ("a,b\n1,\"x\n2,y\n", &["line 2", "never closed"]),
        ("a,c\n1,x\n", &["line 1", "\"c\" is not in the table", "\"b\" is missing"]),
        ("PK\x03\x04", &["save the sheet as CSV"]),
        ("PAR1\x15", &["damaged"]),
    ] {
        assert_names(&into(table, text), parts);
    }
    assert_names(&into("f float64", "f\n9007199254740993\n"), &["line 2", "last digits"]);
    assert_names(&into("f float64", "f\n1.5\n\"2,5\"\n"), &["line 3", "decimal mark"]);
    assert_names(&into("d date", "d\n1/31/24\n"), &["line 2", "only be read with --date-order"]);
    assert_names(&inferred(""), &["no header"]);
    assert_names(&inferred("a,b\n"), &["create the table first"]);
    assert_names(&with("a\nx\n", |o| o.types = Some(schema("b date"))), &["--types", "\"b\""]);
}

#[test]
fn notes_tell_what_was_assumed() {
    let options = ReadOptions { symbols: vec!["a".into(), "c".into()], ..Default::default() };
    let import = open("Title\na,b,c\nx,1,1\ny,#REF!,2\n", None, &options).unwrap();
    assert_eq!(import.schema(), &schema("a symbol, b string, c int64"));
    assert_eq!((import.rows(), import.notes().len()), (Some(2), 2));
    assert_names(&import.notes().join("\n"), &["took line 2", "line 4, column \"b\": \"#REF!\""]);
    let units = open("weight\nkg\n1\n2\n", None, &ReadOptions::default()).unwrap();
    assert_names(&units.notes().join("\n"), &["line 2", "\"kg\"", "text"]);
}
