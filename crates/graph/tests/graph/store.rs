//! The store of a changing table's rows.

use datafusion::arrow::array::{AsArray, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use tabletide_model::{Change, RowStore};

use crate::rig::{lines, rows};

const COLUMNS: &str = "k symbol, s string";

#[test]
fn memory_follows_the_live_rows() {
    let mut store = RowStore::new(rows(COLUMNS, "").schema());
    let put = |store: &mut RowStore, ids: std::ops::Range<u64>, round: u64| {
        let text: String =
            ids.clone().map(|id| format!("symbol-{round}-{id} text-{id},")).collect();
        store
            .apply(&Change { removed: vec![], ids: ids.collect(), rows: rows(COLUMNS, &text) })
            .unwrap();
    };
    put(&mut store, 0..20_000, 0);
    let full = store.bytes();
    let removed = (100..20_000).collect();
    store.apply(&Change { removed, ids: vec![], rows: rows(COLUMNS, "") }).unwrap();
    assert!(store.bytes() < full / 50, "{} of {full}", store.bytes());

    (1..500).for_each(|round| put(&mut store, 1..100, round));
    assert!(store.bytes() < 200_000, "{}", store.bytes());
    assert_eq!(lines(&[store.get(&[7, 0]).unwrap()]), ["symbol-499-7 text-7", "symbol-0-0 text-0"]);
    assert_eq!(store.len(), 100);
}

#[test]
fn endless_symbols_are_kept_as_they_are_given() {
    let mut store = RowStore::new(rows(COLUMNS, "").schema());
    let name = |id: u64| format!("{id:0>200}");
    let mut put = |ids: Vec<u64>, text: String| {
        store.apply(&Change { removed: vec![], ids, rows: rows(COLUMNS, &text) }).unwrap();
    };
    put(vec![0], "null null".into());
    for ids in Vec::from_iter(1..40_000).chunks(5000) {
        put(ids.into(), ids.iter().map(|&id| format!("{} x,", name(id))).collect());
    }
    put(vec![5, 6, 7], "same a, null b, same c".into());
    let found = store.get(&[0, 5, 6, 7, 8, 39_999]).unwrap();
    let [eighth, last] = [8, 39_999].map(|id| format!("{} x", name(id)));
    assert_eq!(
        lines(std::slice::from_ref(&found)),
        ["null null", "same a", "null b", "same c", &eighth, &last]
    );
    assert_eq!(found.column(0).as_any_dictionary().values().len(), 3, "no symbol is there twice");

    // Once a long one repeats, it is again held only once.
    let (before, long) = (store.bytes(), rows(COLUMNS, &format!("{} x", "y".repeat(40_000))));
    let repeated = take_record_batch(&long, &UInt32Array::from_value(0, 60_000)).unwrap();
    let ids = (40_000..100_000).collect();
    store.apply(&Change { removed: vec![], ids, rows: repeated }).unwrap();
    assert!(store.bytes() < 3 * before, "{} after {before}", store.bytes());
    assert_eq!(store.get(&[0, 5, 6, 7, 8, 39_999]).unwrap(), found);
    assert_eq!(store.get(&[99_999]).unwrap(), long);
}
