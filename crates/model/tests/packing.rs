//! What packing does to numbers: it takes less room, and changes nothing.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch,
    UInt64Array,
};
use arrow_buffer::Buffer;
use fastrand::Rng;
use tabletide_model::batch::{CodeMaps, Decoder, Encoder, Packer, RowBuilder, fixed_bytes};
use tabletide_model::{Batch, Code, Schema, Value, limits};

const ROWS: usize = 1500;

/// The bytes that each value takes, once it has been seen to come back bit for bit.
fn packed_width(column: impl Array + 'static) -> usize {
    let rows = RecordBatch::try_from_iter([("x", Arc::new(column) as ArrayRef)]).unwrap();
    let schema = Schema::from_arrow(rows.schema_ref()).unwrap();
    let batch = Batch::pack(rows.columns(), Arc::default());
    batch.check(&schema).unwrap();
    let (back, given) = (&batch.unpack(&schema).unwrap()[0], rows.column(0));
    assert_eq!((fixed_bytes(back), back.nulls()), (fixed_bytes(given), given.nulls()));
    assert_eq!(batch.row_bytes() / ROWS, given.data_type().primitive_width().unwrap());
    batch.body().len() / ROWS
}

/// The same value in every row but one.
fn with_one<T: Copy>(usual: T, odd: T, at: usize) -> Vec<T> {
    (0..ROWS).map(|row| if row == at { odd } else { usual }).collect()
}

#[test]
fn integers_take_the_fewest_bytes_that_span_them() {
    let spans =
        [(0, 1), (255, 1), (256, 2), (65_535, 2), (65_536, 4), ((1 << 32) - 1, 4), (1 << 32, 8)];
    for (span, width) in spans {
        for (least, at) in [(i64::MIN, 0), (-100, 20), (i64::MAX - span, ROWS - 1)] {
            assert_eq!(packed_width(Int64Array::from(with_one(least, least + span, at))), width);
        }
    }
    assert_eq!(packed_width(Int64Array::from(with_one(i64::MIN, i64::MAX, 99))), 8);
    assert_eq!(packed_width(UInt64Array::from(with_one(u64::MAX, u64::MAX - 300, 99))), 2);
    assert_eq!(packed_width(Int32Array::from(with_one(-5, 300, 99))), 2);
    assert_eq!(packed_width(Int32Array::from(with_one(i32::MIN, i32::MAX, 99))), 4);
    assert_eq!(packed_width(Int32Array::from(with_one(Some(7), None, 99))), 1);
    assert_eq!(packed_width(Decimal128Array::from(with_one(-9, 1000, 99))), 2);
    assert_eq!(packed_width(Decimal128Array::from(with_one(1, (1 << 64) + 1, 99))), 16);
}

#[test]
fn floats_narrow_only_if_every_bit_comes_back() {
    let odd =
        [-0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.1 + 0.2, 5e-324, 1e300];
    for (odd, at) in odd.into_iter().flat_map(|odd| [0, 700, ROWS - 1].map(|at| (odd, at))) {
        assert_eq!(packed_width(Float64Array::from(with_one(19.99, odd, at))), 8, "{odd}");
        packed_width(Float64Array::from(vec![odd; ROWS]));
    }
    assert_eq!(packed_width(Float64Array::from(with_one(-3.0, 200.0, 700))), 1);
    assert_eq!(packed_width(Float64Array::from(with_one(19.99, 20.0001, 700))), 1);
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (digits, least) = (random.u8(..=8), random.i64(-1 << 40..1 << 40) >> random.u8(..40));
        let typed = |_| format!("{}e-{digits}", least + random.i64(0..6000)).parse().unwrap();
        assert!(packed_width(Float64Array::from_iter_values((0..ROWS).map(typed))) <= 2, "{seed}");
        let any = |_| f64::from_bits(random.u64(..));
        assert_eq!(packed_width(Float64Array::from_iter_values((0..ROWS).map(any))), 8);
    }
}

#[test]
fn single_rows_narrow_too() {
    let schema: Schema = "a int32, b uint32, c timestamp, d float64, e float64".parse().unwrap();
    let (mut rows, mut packer) = (RowBuilder::new(&schema, None), Packer::default());
    let (mut alone, mut each) = (RowBuilder::new(&schema, None), Vec::new());
    for n in 0..ROWS as i64 {
        let price = (n % 7 > 0).then_some(n as f64 / 100.0);
        let row: [Value; 5] = [
            (n - 700).into(),
            (4_000_000_000 + n).into(),
            (n << 20).into(),
            price.into(),
            (n as f64).sqrt().into(),
        ];
        rows.push(&row, &mut packer).unwrap();
        alone.push(&row, &mut packer).unwrap();
        each.push(alone.finish(&mut packer).unwrap().to_arrow(&schema).unwrap());
    }
    let batch = rows.finish(&mut packer).unwrap();
    assert_eq!(batch.body().len() / ROWS, 2 + 2 + 4 + 2 + 8);
    let wanted = arrow_select::concat::concat_batches(schema.arrow(), &each).unwrap();
    assert_eq!(batch.to_arrow(&schema).unwrap(), wanted);
}

#[test]
fn the_limits_count_rows_at_their_full_width() {
    let schema: Schema = "a int64, b int64".parse().unwrap();
    let zeros: ArrayRef = Arc::new(Int64Array::from_value(0, limits::BATCH_BYTES / 16 + 100));
    let batch = Batch::pack(&[zeros.clone(), zeros], Arc::default());
    let (checked, maps) = (batch.check(&schema).unwrap(), &mut CodeMaps::default());
    assert_eq!(Packer::default().repack(&checked, maps, true).unwrap_err().code(), Code::Limit);

    let mut head = Encoder::default().head(&batch);
    head.rows = limits::BATCH_ROWS as u32;
    let refusal = Decoder::default().batch(&head, batch.body().clone()).unwrap_err();
    assert_eq!(refusal.code(), Code::Limit);
}

#[test]
fn only_numbers_of_the_stated_width_may_be_narrow() {
    let batch = Batch::pack(&[Arc::new(Int64Array::from_value(7, ROWS)) as _], Arc::default());
    let body = Buffer::from(batch.body().as_slice());
    let batch = Decoder::default().batch(&Encoder::default().head(&batch), body).unwrap();
    for of in ["int32", "decimal(9, 2)", "symbol", "string", "bool", "uuid", "list<int64>"] {
        let schema: Schema = format!("x {of}").parse().unwrap();
        assert!(batch.check(&schema).is_err() && batch.unpack(&schema).is_err(), "{of}");
    }
}
