//! Every column type by every way in, and the values that are refused.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::types::Int32Type;
use arrow_array::*;
use tabletide_client::{Client, Code, Column, Definition, Outcome, Storage, Value};
use tabletide_model::limits;

use crate::rig::*;

/// A column's type, its four rows as an array, and the same as values. The third is null.
type Sample = (&'static str, ArrayRef, [Value<'static>; 3]);

fn holed<T>([a, b, c]: [T; 3]) -> Vec<Option<T>> {
    vec![Some(a), Some(b), None, Some(c)]
}

macro_rules! sample {
    ($name:literal, $array:ty, $values:expr $(, $($then:tt)+)?) => {
        ($name, Arc::new(<$array>::from(holed($values))$(.$($then)+)?), $values.map(Value::from))
    };
}

fn plain() -> Vec<Sample> {
    vec![
        sample!("bool", BooleanArray, [true, false, true]),
        sample!("int8", Int8Array, [i8::MIN, -1, i8::MAX]),
        sample!("int16", Int16Array, [i16::MIN, -1, i16::MAX]),
        sample!("int32", Int32Array, [i32::MIN, -1, i32::MAX]),
        sample!("int64", Int64Array, [i64::MIN, -1, i64::MAX]),
        sample!("uint8", UInt8Array, [0, 1, u8::MAX]),
        sample!("uint16", UInt16Array, [0, 1, u16::MAX]),
        sample!("uint32", UInt32Array, [0, 1, u32::MAX]),
        sample!("uint64", UInt64Array, [0, 1, u64::MAX]),
        sample!("float32", Float32Array, [0.1, f32::NAN, f32::NEG_INFINITY]),
        sample!("float64", Float64Array, [-0.0, f64::NAN, f64::MAX]),
        sample!("string", StringArray, ["a,\"b\"\n", "", "żółw"]),
        sample!("symbol", StringArray, ["longer than seven bytes", "", "Ż"]),
        sample!("binary", BinaryArray, [&b"\0\xff"[..], b"", b"abc"]),
        sample!("date", Date32Array, [-1, 0, 20_000]),
        sample!("time(s)", Time32SecondArray, [0, 1, 86_399]),
        sample!("time", Time64NanosecondArray, [0, 1, 86_399_999_999_999_i64]),
        sample!("timestamp", TimestampNanosecondArray, [-1, 1, i64::MAX]),
        sample!("timestamp(s)", TimestampSecondArray, [-1, 0, 1_700_000_000_i64]),
        sample!(
            "timestamp(ms, Asia/Tokyo)",
            TimestampMillisecondArray,
            [-1, 0, 1_700_000_000_123_i64],
            with_timezone("Asia/Tokyo")
        ),
        sample!("duration(us)", DurationMicrosecondArray, [-5, 0, 1_i64 << 40]),
    ]
}

fn compound() -> Vec<Sample> {
    use Value::{Bytes, Int, List, Null, Text};
    let decimals = Decimal128Array::from(holed([-99_999, 1, 150])).with_precision_and_scale(5, 2);
    let uuids = holed([[0_u8; 16], [7; 16], [255; 16]]).into_iter();
    let uuids = FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16).unwrap();
    let lists = holed([vec![Some(1), None], vec![], vec![Some(3)]]);
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(lists);
    let mut nested = ListBuilder::new(ListBuilder::new(StringBuilder::new()));
    nested.extend(holed([vec![Some(vec![Some("a"), None])], vec![None], vec![Some(vec![])]]));
    let mut symbols = ListBuilder::new(StringBuilder::new());
    symbols.extend(holed([vec![Some("a")], vec![None, Some("b")], vec![]]));
    vec![
        ("decimal(5,2)", Arc::new(decimals.unwrap()), [Text("-999.99"), Text("0.01"), Text("1.5")]),
        ("uuid", Arc::new(uuids), [Bytes(&[0; 16]), Bytes(&[7; 16]), Bytes(&[255; 16])]),
        ("list<int32>", Arc::new(lists), [List(&[Int(1), Null]), List(&[]), List(&[Int(3)])]),
        (
            "list<list<string>>",
            Arc::new(nested.finish()),
            [List(&[List(&[Text("a"), Null])]), List(&[Null]), List(&[List(&[])])],
        ),
        (
            "list<symbol>",
            Arc::new(symbols.finish()),
            [List(&[Text("a")]), List(&[Null, Text("b")]), List(&[])],
        ),
    ]
}

/// A table with a column of every type, and four rows for it, both as a batch and one by one.
pub(crate) fn every_type() -> (Definition, RecordBatch, Vec<Vec<Value<'static>>>) {
    let samples: Vec<_> = plain().into_iter().chain(compound()).collect();
    let columns: Vec<_> = samples.iter().map(|s| format!("\"{0}\" {0}", s.0)).collect();
    let row = |nth: usize| samples.iter().map(|s| holed(s.2)[nth].into()).collect();
    let data = batch(samples.iter().map(|s| (s.0, s.1.clone())));
    (Definition::parse(&columns.join(",")).unwrap(), data, (0..4).map(row).collect())
}

/// Publishes every slice of the sample in each way, and returns the rows in order.
fn publish_every_way(client: &Client, table: &str) -> Vec<String> {
    let ((_, data, rows), writer) = (every_type(), client.writer(table).unwrap());
    let mut wanted = Vec::new();
    for (start, end) in (0..4).flat_map(|start| (start..=4).map(move |end| (start, end))) {
        let slice = data.slice(start, end - start);
        let (first, ack) = (wanted.len() as u64, client.publish(table, &slice).unwrap());
        assert_eq!(ack.offsets, first..first + slice.num_rows() as u64);
        writer.write(&slice).unwrap();
        rows[start..end].iter().for_each(|row| writer.write_row(row).unwrap());
        writer.flush().unwrap();
        wanted.extend([(); 3].iter().flat_map(|()| lines(&slice)));
    }
    wanted
}

#[test]
fn every_type_comes_back_live_and_from_the_log() {
    let (rig, mut wanted) = (Rig::new(), Vec::new());
    for (client, (table, storage)) in
        rig.both().iter().zip([("disk", Storage::Durable), ("ram", Storage::Memory)])
    {
        let made = client.create_table(table, every_type().0.storage(storage)).unwrap();
        let mut live = client.subscribe(table, earliest()).unwrap();
        wanted = publish_every_way(client, table);
        let found = gather(&mut live, wanted.len(), |delivery| {
            assert_eq!(&delivery.data.schema(), made.definition.schema.arrow());
            lines(&delivery.data)
        });
        assert_eq!(found, wanted);
        assert_eq!(stored(client, table), wanted);
    }
    let rig = rig.reopen();
    assert_eq!(stored(&rig.client, "disk"), wanted);
    assert_eq!(stored(&rig.client, "ram"), [""; 0]);
}

#[test]
fn every_type_can_be_added_as_a_column_and_chosen() {
    let rig = Rig::filled(2);
    let (definition, data, _) = every_type();
    let mut columns = vec![("id", ints(2..6)), ("sym", texts(["a"; 4]))];
    for (column, array) in definition.schema.columns().iter().zip(data.columns()) {
        rig.client.add_column("t", column.clone()).unwrap();
        columns.push((&column.name, array.clone()));
    }
    rig.client.publish("t", &batch(columns)).unwrap();
    let chosen = history().columns(definition.schema.columns().iter().map(|c| &c.name));
    let rows = rig.client.subscribe("t", chosen).unwrap().flat_map(|d| lines(&d.unwrap().data));
    let nulls = vec!["~"; data.num_columns()].join("|");
    assert_eq!(rows.collect::<Vec<_>>(), [vec![nulls; 2], lines(&data)].concat());
}

#[test]
fn columns_match_by_name_and_exact_casts_are_made() {
    let rig = Rig::filled(0);
    let floats = Arc::new(Float64Array::from(vec![7.0]));
    rig.client.publish("t", &batch([("sym", texts(["a"])), ("id", floats)])).unwrap();
    rig.client.publish("t", &batch([("id", texts(["8"])), ("sym", texts(["b"]))])).unwrap();
    let extra = batch([("id", ints([1])), ("sym", texts(["a"])), ("more", ints([1]))]);
    refused(rig.client.publish("t", &extra), Code::Schema, "more");
    refused(rig.client.publish("t", &batch([("id", ints([1]))])), Code::Schema, "sym");
    assert_eq!(stored(&rig.client, "t"), ["7|a", "8|b"]);
}

#[test]
fn a_value_that_would_change_is_refused_with_its_row_and_column() {
    let rig = Rig::new();
    let naive = Arc::new(TimestampSecondArray::from(vec![None, Some(1)]));
    let cases: [(&str, ArrayRef); 7] = [
        ("int8", ints([1, 128])),
        ("uint64", ints([1, -1])),
        ("float64", ints([1, (1 << 53) + 1])),
        ("int64", Arc::new(Float64Array::from(vec![1.0, 1.5]))),
        ("decimal(4,1)", texts(["1.5", "1.55"])),
        ("date", texts(["2024-02-29", "2023-02-29"])),
        ("timestamp(s, UTC)", naive),
    ];
    for (nth, (to, values)) in cases.into_iter().enumerate() {
        let table = format!("t{nth}");
        rig.client.create_table(&table, Definition::parse(&format!("v {to}")).unwrap()).unwrap();
        let error =
            refused(rig.client.publish(&table, &batch([("v", values)])), Code::Value, "\"v\"");
        assert_eq!(
            (error.rows(), error.outcome()),
            (Some(1..2), Some(Outcome::NotWritten)),
            "{to}"
        );
        assert!(error.message().contains("row 1"), "{error}");
        assert_eq!(rig.client.table(&table).unwrap().offsets, 0..0);
    }
}

#[test]
fn a_refusal_leaves_the_writer_usable() {
    let (rig, (definition, data, rows)) = (Rig::new(), every_type());
    rig.client.create_table("t", definition).unwrap();
    let writer = rig.client.writer("t").unwrap();
    for (row, wrong) in rows.iter().zip(rows.iter().rev()) {
        let mut wrong = wrong.clone();
        *wrong.last_mut().unwrap() = Value::Bool(true);
        let error = writer.write_row(&wrong).unwrap_err();
        assert!(error.message().contains("list<symbol>"), "{error}");
        refused(writer.write_row(&row[1..]), Code::Schema, "values");
        writer.write_row(row).unwrap();
        refused(writer.write(&numbered(0..1)), Code::Schema, "");
    }
    assert_eq!(writer.flush().unwrap().offsets, Some(0..4));
    assert_eq!(stored(&rig.client, "t"), lines(&data));
}

#[test]
fn what_passes_a_limit_is_refused() {
    let rig = Rig::new();
    let (client, one) = (&rig.client, || Definition::parse("v binary").unwrap());
    client.create_table("t", one()).unwrap();
    let (huge, writer) = (vec![0; limits::BATCH_BYTES + 1], client.writer("t").unwrap());
    let data = batch([("v", Arc::new(BinaryArray::from_vec(vec![&huge])) as ArrayRef)]);
    refused(client.publish("t", &data), Code::Limit, "split it");
    refused(writer.write(&data), Code::Limit, "split it");
    refused(writer.write_row(&[Value::Bytes(&huge)]), Code::Limit, "MiB");
    writer.write_row(&[Value::Bytes(b"a")]).unwrap();
    assert_eq!(writer.flush().unwrap().offsets, Some(0..1));

    let columns: Vec<_> = (0..=limits::COLUMNS).map(|nth| format!("c{nth} bool")).collect();
    refused(Definition::parse(&columns.join(",")), Code::Limit, "columns");
    client.create_table("wide", Definition::parse(&columns[1..].join(",")).unwrap()).unwrap();
    refused(client.add_column("wide", "c0 bool".parse().unwrap()), Code::Limit, "columns");
    refused("v bool[][][][][]".parse::<Column>(), Code::Limit, "nested");
    refused(client.create_table(&"n".repeat(255), one()), Code::Limit, "bytes");
    refused(client.create_table(&"/n".repeat(33), one()), Code::Limit, "components");
}
