//! The store of a changing table's rows.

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
