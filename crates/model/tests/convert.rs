//! Values are kept as they are, or refused.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::*;
use arrow_cast::display::array_value_to_string;
use tabletide_model::convert::{check, conform, parse_duration, to_type};
use tabletide_model::{Code, ColumnType, Result, Schema};

fn cast(array: impl Array + 'static, to: &str, zone: Option<&str>) -> Result<ArrayRef> {
    let to: ColumnType = to.parse().unwrap();
    let cast = to_type(&(Arc::new(array) as ArrayRef), &to, zone)?;
    assert!(to == ColumnType::Symbol || *cast.data_type() == to.arrow());
    Ok(cast)
}

fn shown(array: impl Array + 'static, to: &str, zone: Option<&str>) -> Option<String> {
    match cast(array, to, zone) {
        Ok(array) => Some(array_value_to_string(&array, 0).unwrap()),
        Err(error) => {
            assert_eq!((error.code(), error.rows()), (Code::Value, Some(0..1)), "{error}");
            None
        }
    }
}

#[test]
fn text_is_read_as_the_columns_type() {
    let uuid = "00112233-4455-6677-8899-AABBCCDDEEFF";
    for (text, to, expected) in [
        ("-128", "int8", Some("-128")),
        ("128", "int8", None),
        ("1.50e2", "uint8", Some("150")),
        ("1.5", "int64", None),
        ("", "int64", None),
        ("18446744073709551615", "uint64", Some("18446744073709551615")),
        ("-12.500", "decimal(4,2)", Some("-12.50")),
        ("12.505", "decimal(5,2)", None),
        ("100", "decimal(4,2)", None),
        ("0.1", "float32", Some("0.1")),
        ("1e39", "float32", None),
        ("-inf", "float64", Some("-inf")),
        ("TRUE", "bool", Some("true")),
        ("0x00ff", "binary", Some("00ff")),
        ("cafe", "binary", None),
        (uuid, "uuid", Some("00112233445566778899aabbccddeeff")),
        ("2024-02-29", "date", Some("2024-02-29")),
        ("2023-02-29", "date", None),
        ("-0001-12-31", "date", Some("-0001-12-31")),
        ("2024-02-29T00:00:01", "date", None),
        ("13:45", "time(s)", Some("13:45:00")),
        ("13:45:00.5", "time(s)", None),
        ("24:00:00", "time", None),
        ("2024-01-31 13:45:00.000000001", "timestamp", Some("2024-01-31T13:45:00.000000001")),
        ("2024-01-31 13:45:00.0000000001", "timestamp", None),
        ("2024-01-31T13:45:00+02:00", "timestamp(s, UTC)", Some("2024-01-31T11:45:00Z")),
        ("9999-01-01", "timestamp", None),
        ("-1h30m", "duration(s)", Some("-PT5400S")),
        ("P1DT0.5S", "duration(ms)", Some("PT86400.5S")),
        ("1 day, 1:00:01", "duration", Some("PT90001S")),
        ("P1M", "duration", None),
        ("1ms", "duration(s)", None),
    ] {
        let found = shown(StringArray::from(vec![text]), to, None);
        assert_eq!(found.as_deref(), expected, "{text} as {to}");
    }
}

#[test]
fn numbers_change_type_only_when_exact() {
    let float = |value, to| shown(Float64Array::from(vec![value]), to, None);
    assert_eq!(float(3.0, "int8").unwrap(), "3");
    assert_eq!(float(f64::NAN, "float32").unwrap(), "NaN");
    assert_eq!(float(0.1, "decimal(3,2)").unwrap(), "0.10");
    for (value, to) in [(0.1, "float32"), (f64::NAN, "int64"), (2f64.powi(63), "int64")] {
        assert_eq!(float(value, to), None, "{value} as {to}");
    }
    let int = |value: i64, to| shown(Int64Array::from(vec![value]), to, None);
    assert_eq!(int(1 << 60, "float64").unwrap().parse(), Ok(2f64.powi(60)));
    assert_eq!(int(1500, "timestamp(ms)").unwrap(), "1970-01-01T00:00:01.500");
    for (value, to) in [(i64::MAX, "float64"), (-1, "uint64"), (86_400, "time(s)"), (1, "string")] {
        assert_eq!(int(value, to), None, "{value} as {to}");
    }
}

#[test]
fn a_zone_on_one_side_needs_naming() {
    let (york, utc) = (Some("America/New_York"), "timestamp(s, UTC)");
    let read = |text, to, zone| shown(StringArray::from(vec![text]), to, zone);
    assert_eq!(read("2024-07-01 12:00", utc, york).unwrap(), "2024-07-01T16:00:00Z");
    assert_eq!(read("2024-07-01 16:00Z", "timestamp", york).unwrap(), "2024-07-01T12:00:00");
    assert_eq!(read("2024-07-01 12:00", utc, None), None);
    assert_eq!(read("2024-07-01 12:00Z", "timestamp", None), None);
    assert_eq!(read("2024-11-03 01:30", utc, york), None);
    assert_eq!(read("2024-03-10 02:30", utc, york), None);
    let tokyo = TimestampMillisecondArray::from(vec![1000]).with_timezone("Asia/Tokyo");
    assert_eq!(shown(tokyo, utc, None).unwrap(), "1970-01-01T00:00:01Z");
    let day = Date32Array::from(vec![1]);
    assert_eq!(shown(day, "timestamp", None).unwrap(), "1970-01-02T00:00:00");
}

#[test]
fn only_visible_values_are_judged() {
    let rows = [Some(vec![Some(300)]), None, Some(vec![Some(1), None]), Some(vec![Some(999)])];
    let list = LargeListArray::from_iter_primitive::<Int64Type, _, _>(rows);
    let kept = cast(list.slice(1, 2), "list<int8>", None).unwrap();
    assert_eq!(array_value_to_string(&kept, 1).unwrap(), "[1, ]");
    assert_eq!(cast(list.slice(1, 3), "list<int8>", None).unwrap_err().rows(), Some(2..3));

    let values = Arc::new(StringArray::from(vec![Some("x"), Some("7"), None]));
    let coded = DictionaryArray::<Int32Type>::new(vec![1, 2].into(), values);
    assert_eq!(shown(coded.clone(), "int8", None).unwrap(), "7");
    assert!(cast(coded, "symbol", None).unwrap().is_null(1));
    assert_eq!(cast(NullArray::new(2), "uuid", None).unwrap().null_count(), 2);
}

#[test]
fn right_types_are_still_checked() {
    let decimals = Decimal128Array::from(vec![99, -100]).with_precision_and_scale(2, 0).unwrap();
    assert_eq!(check(&decimals, &ColumnType::Decimal(2, 0)).unwrap_err().rows(), Some(1..2));
    assert_eq!(shown(Time32SecondArray::from(vec![-1]), "time(s)", None), None);
}

#[test]
fn columns_match_by_name() {
    let mut columns = Vec::from("a int8, b string, c date".parse::<Schema>().unwrap());
    columns[2].added = true;
    let schema = Schema::new(columns).unwrap();
    let conformed = |names: &[&str], second| {
        let texts: ArrayRef = Arc::new(StringArray::from(vec!["1", second]));
        let data = RecordBatch::try_from_iter(names.iter().map(|name| (name, texts.clone())));
        conform(&data.unwrap(), &schema, None)
    };
    let arrays = conformed(&["b", "a"], "2").unwrap();
    assert_eq!(arrays[0].as_ref(), &Int8Array::from(vec![1, 2]));
    assert_eq!((arrays[1].as_string::<i32>().value(1), arrays[2].null_count()), ("2", 2));
    assert_eq!(
        conformed(&["b", "a"], "\x1b").unwrap_err().message(),
        r#"row 1, column "a": "\u{1b}" does not fit int8: it is not a number"#
    );
    for (names, problem) in [
        (&["a"][..], "\"b\" is missing"),
        (&["a", "b", "z"], "\"z\" is not in the table"),
        (&["a", "b", "a"], "\"a\" is repeated"),
    ] {
        let error = conformed(names, "2").unwrap_err();
        assert!(error.code() == Code::Schema && error.message().contains(problem), "{error}");
    }
}

#[test]
fn options_give_durations() {
    for (text, millis) in [("2h", 7_200_000), ("1h30m", 5_400_000), ("500ms", 500), ("0.5s", 500)] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
    }
    for text in ["", "5", "h", "-1ns", "1M", "1h30"] {
        assert_eq!(parse_duration(text).unwrap_err().code(), Code::Invalid, "{text}");
    }
}
