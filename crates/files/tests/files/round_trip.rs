use std::io::{self, Read};
use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_schema::{DataType, Field};
use arrow_select::concat::concat;
use fastrand::Rng;
use tabletide_files::{Format, Import, Input, ReadOptions};
use tabletide_model::{Column, ColumnType, Schema, Unit, convert};

use crate::{export, open};

const TYPES: &str = "bool;int8;int16;int32;int64;uint8;uint16;uint32;uint64;float32;float64;\
    decimal(38,0);decimal(38,38);decimal(9,3);string;symbol;binary;uuid;date;time;time(s);time(ms);\
    timestamp;timestamp(s);timestamp(us, UTC);timestamp(s, Europe/Amsterdam);timestamp(ns, -03:30);\
    duration;duration(s);list<symbol>;list<float64>;list<list<uint64>>;list<timestamp(s)>;\
    list<binary>;list<decimal(5,3)>;list<bool>";
const WORDS: [&str; 20] = [
    "", " ", "NA", "null", "\\N", "\"", ",", ";", "\t", "\n", "\r", "007", "é", "\u{feff}", "\x1b",
    "\\", "{", "[", "\0", "#",
];
const NAMES: [&str; 8] = ["a", "A", " b", "c,d", "\"", "{e", "1", "é;"];

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(1..4)).map(|_| rng.choice(WORDS).unwrap()).collect()
}

/// Any size of number, and often the ends of the range.
fn number(rng: &mut Rng, low: i128, high: i128) -> i128 {
    let spread = (rng.i128(low..=high) >> rng.u32(..64)).clamp(low, high);
    rng.choice([low, high, 0, spread, spread, spread]).unwrap()
}

fn float(rng: &mut Rng) -> f64 {
    let any = Some(f64::from_bits(rng.u64(..))).filter(|float| !float.is_nan()).unwrap_or(1.234);
    rng.choice([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1.234, 1e16, any, any]).unwrap()
}

fn some<T>(rng: &mut Rng, rows: usize, value: impl Fn(&mut Rng) -> T) -> Vec<Option<T>> {
    (0..rows).map(|_| (rng.u8(..3) > 0).then(|| value(rng))).collect()
}

fn range(column_type: &ColumnType) -> (i128, i128) {
    use ColumnType::*;
    let bits = 8 * column_type.arrow().primitive_width().unwrap();
    match column_type {
        Decimal(digits, _) => (1 - 10i128.pow((*digits).into()), 10i128.pow((*digits).into()) - 1),
        Time(unit) => (0, i128::from(86_400_000_000_000 / unit.nanos()) - 1),
        // Parquet stores these as milliseconds.
        Timestamp(Unit::Second, _) => (-(1 << 53), 1 << 53),
        UInt8 | UInt16 | UInt32 | UInt64 => (0, (1 << bits) - 1),
        _ => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
    }
}

fn array(rng: &mut Rng, column_type: &ColumnType, rows: usize) -> ArrayRef {
    use ColumnType::*;
    let array: ArrayRef = match column_type {
        Bool => Arc::new(BooleanArray::from(some(rng, rows, Rng::bool))),
        Float32 | Float64 => Arc::new(Float64Array::from(some(rng, rows, float))),
        String | Symbol | Binary => Arc::new(StringArray::from(some(rng, rows, text))),
        Uuid => Arc::new(BinaryArray::from_iter(some(rng, rows, |rng| rng.u128(..).to_le_bytes()))),
        List(item) => {
            let offsets = OffsetBuffer::<i32>::from_lengths((0..rows).map(|_| rng.usize(..3)));
            let items = array(rng, item, offsets[rows] as usize);
            let field = Field::new_list_field(items.data_type().clone(), true).into();
            let nulls = NullBuffer::from_iter((0..rows).map(|_| rng.bool()));
            Arc::new(ListArray::new(field, offsets, items, Some(nulls)))
        }
        whole => {
            let (low, high) = range(whole);
            let values = Decimal128Array::from(some(rng, rows, |rng| number(rng, low, high)));
            let integers = values.clone().with_data_type(DataType::Decimal128(38, 0));
            match whole {
                Decimal(..) => Arc::new(values.with_data_type(whole.arrow())),
                UInt64 => Arc::new(integers),
                _ => convert::to_type(&cast(&integers, &DataType::Int64).unwrap(), whole, None)
                    .unwrap(),
            }
        }
    };
    cast(&array, &column_type.arrow()).unwrap()
}

/// Whole columns, with symbols as text.
fn columns(batches: &[RecordBatch]) -> Vec<ArrayRef> {
    let plain = |array: &ArrayRef| match array.data_type() {
        DataType::Dictionary(..) => cast(array, &DataType::Utf8).unwrap(),
        _ => array.clone(),
    };
    let column = |position| {
        let parts: Vec<_> = batches.iter().map(|batch| plain(batch.column(position))).collect();
        concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
    };
    (0..batches[0].num_columns()).map(column).collect()
}

/// A pipe that gives a few bytes at a time.
struct Drip(io::Cursor<Vec<u8>>, Rng);

impl Read for Drip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(self.1.u64(1..20)).read(buffer)
    }
}

fn sample(rng: &mut Rng) -> (Schema, Vec<RecordBatch>) {
    let (types, mut names) = (TYPES.split(';').collect::<Vec<_>>(), NAMES);
    rng.shuffle(&mut names);
    let columns = names[..rng.usize(1..5)].iter();
    let columns =
        columns.map(|name| Column::new(*name, rng.choice(&types).unwrap().parse().unwrap()));
    let schema = Schema::new(columns.collect()).unwrap();
    let batch = |_| {
        let rows = rng.usize(2..12);
        let arrays = schema.columns().iter().map(|column| array(rng, &column.column_type, rows));
        RecordBatch::try_new(schema.arrow().clone(), arrays.collect()).unwrap().slice(1, rows - 1)
    };
    let batches = (0..3).map(batch).collect();
    (schema, batches)
}

#[test]
fn what_is_written_is_read_back() {
    let options = ReadOptions::default();
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let (schema, batches) = sample(&mut rng);
        for format in [Format::Csv, Format::Jsonl, Format::Arrow, Format::Parquet] {
            let bytes = export(&schema, &batches, format, false);
            let table = matches!(format, Format::Csv | Format::Jsonl).then_some(&schema);
            let pipe = Input::Reader(Box::new(Drip(io::Cursor::new(bytes.clone()), rng.fork())));
            let piped = Import::open(pipe, Some(&schema), &options, |_, _| {});
            for import in [open(&bytes, table, &options), piped] {
                let case = format!("seed {seed}, {format:?}, {schema}");
                let import = import.expect(&case);
                assert_eq!(import.schema(), &schema, "{case}");
                let read = import.collect::<Result<Vec<_>, _>>().expect(&case);
                assert_eq!(columns(&read), columns(&batches), "{case}");
            }
        }
    }
}

#[test]
fn no_rows_are_read_back_as_no_rows() {
    let schema = crate::schema("a int8, b symbol");
    for format in [Format::Csv, Format::Jsonl, Format::Arrow, Format::Parquet] {
        let bytes = export(&schema, &[], format, false);
        assert_eq!(open(bytes, Some(&schema), &ReadOptions::default()).unwrap().count(), 0);
    }
}

#[test]
fn mangled_text_is_read_or_refused() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let (schema, batches) = sample(&mut rng);
        let format = rng.choice([Format::Csv, Format::Jsonl]).unwrap();
        let mut bytes = export(&schema, &batches, format, false);
        let at = rng.usize(..bytes.len());
        bytes.splice(at..=at, text(&mut rng).into_bytes());
        match open(bytes, rng.bool().then_some(&schema), &ReadOptions::default()) {
            Ok(import) => {
                let promised = import.rows();
                assert_eq!(Some(import.map(|b| b.unwrap().num_rows() as u64).sum()), promised);
            }
            Err(error) => assert!(!error.message().contains(char::is_control), "{seed}: {error:?}"),
        }
    }
}
