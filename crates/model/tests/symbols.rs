//! Symbols keep their text through packers, encoders and decoders, however much they repeat.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, StringArray};
use arrow_cast::cast;
use arrow_schema::DataType;
use fastrand::Rng;
use tabletide_model::batch::{CodeMaps, Decoder, Encoder, Packer};
use tabletide_model::{Batch, Schema};

fn schema() -> Schema {
    "s symbol".parse().unwrap()
}

fn pack(packer: &mut Packer, names: impl IntoIterator<Item = impl AsRef<str>>) -> Batch {
    let given: ArrayRef = Arc::new(StringArray::from_iter_values(Vec::from_iter(names)));
    packer.pack(&schema(), &[given], &mut CodeMaps::default()).unwrap()
}

/// Its rows' text, once its dictionary has been seen to have no symbol twice.
fn spelled(batch: &Batch) -> StringArray {
    let dictionary = batch.dictionaries().get(0);
    assert_eq!(HashSet::<_>::from_iter(dictionary).len(), dictionary.len());
    let rows = batch.to_arrow(&schema()).unwrap();
    cast(rows.column(0), &DataType::Utf8).unwrap().as_string().clone()
}

#[test]
fn any_mix_of_repeats_and_nulls_reaches_a_subscriber_through_a_table() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let distinct = [50, 20_000, 200_000, u32::MAX][seed as usize % 4];
        let (null_share, is_shared) = ([0.0, 0.01, 0.9][seed as usize % 3], random.bool());
        let [mut publisher, mut table]: [(Packer, CodeMaps); 2] = Default::default();
        let mut hops: [(Encoder, Decoder); 2] = Default::default();
        let mut carry = |nth: usize, batch: &Batch| {
            let (encoder, decoder) = &mut hops[nth];
            decoder.batch(&encoder.head(batch), batch.body().clone()).unwrap()
        };
        for _ in 0..4 {
            let name = |n: u32| format!("{n}{}", "é".repeat([0, 4, 126, 127, 200][n as usize % 5]));
            let rows = [5000, 7000, 9][random.usize(..3)];
            let each =
                (0..=rows).map(|_| (random.f64() >= null_share).then(|| random.u32(..distinct)));
            let text = StringArray::from_iter(each.map(|n| n.map(name))).slice(1, rows);
            let codes = Int32Array::new((0..rows as i32).collect(), text.nulls().cloned());
            let values = StringArray::from_iter_values(text.iter().map(Option::unwrap_or_default));
            let given: ArrayRef = match random.bool() {
                true => Arc::new(text.clone()),
                false => Arc::new(DictionaryArray::new(codes, Arc::new(values))),
            };
            let sent = publisher.0.pack(&schema(), &[given], &mut publisher.1).unwrap();
            let came = carry(0, &sent);
            let stored = table.0.repack(&came.check(&schema()).unwrap(), &mut table.1, is_shared);
            assert!(
                spelled(&sent) == text && spelled(&carry(1, &stored.unwrap())) == text,
                "{seed}"
            );
            [&mut publisher.0, &mut table.0]
                .into_iter()
                .filter(|_| random.u8(..3) == 0)
                .for_each(Packer::restart);
        }
    }
}

#[test]
fn dictionaries_that_are_sent_again_keep_their_generation_only_if_each_code_does() {
    let (mut packer, mut decoder) = (Packer::default(), Decoder::default());
    let mut generation = |batch: Batch| {
        let came = decoder.batch(&Encoder::default().head(&batch), batch.body().clone()).unwrap();
        assert_eq!(spelled(&came), spelled(&batch));
        came.dictionaries().generation()
    };
    let first = generation(pack(&mut packer, ["a", "bc"]));
    assert_eq!(generation(pack(&mut packer, ["bc"])), first);
    assert_eq!(generation(pack(&mut packer, ["d", "a"])), first);
    let others = [&["ab", "c", "d"][..], &["ab", "c"], &["ab", "d", "c"]];
    let others = others.map(|names| generation(pack(&mut Packer::default(), names)));
    assert_eq!(HashSet::<_>::from_iter(others.into_iter().chain([first])).len(), 4);
}

#[test]
fn symbols_that_never_repeat_get_small_dictionaries_and_those_that_do_keep_theirs() {
    let last_dictionary = |distinct: usize| {
        let mut packer = Packer::default();
        let (mut encoder, mut decoder, mut held) = (Encoder::default(), Decoder::default(), 0);
        for first in (0..100_000).step_by(500) {
            let names = (first..first + 500).map(|n| format!("é{:0100}", n % distinct));
            let sent = pack(&mut packer, names.clone());
            let came = decoder.batch(&encoder.head(&sent), sent.body().clone()).unwrap();
            let symbols =
                cast(came.to_arrow(&schema()).unwrap().column(0), &DataType::Utf8).unwrap();
            assert_eq!(symbols.as_string::<i32>(), &StringArray::from_iter_values(names));
            held = came.dictionaries().symbols();
        }
        held
    };
    assert!(last_dictionary(usize::MAX) < 4000);
    assert_eq!(last_dictionary(50_000), 50_000);
}
