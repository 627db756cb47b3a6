//! The trades that every contestant carries.

use std::sync::LazyLock;

/// Rows in a batch.
pub const BATCH_ROWS: usize = 1000;
/// Rows in a batch that Python handles.
pub const LARGE_BATCH_ROWS: usize = 10_000;
/// Distinct values of [`Row::sym`].
pub const SYMBOLS: u16 = 1000;
/// The names that [`Row::exch`] indexes.
pub const EXCHANGES: [&str; 4] = ["XNYS", "XNAS", "BATS", "IEXG"];

const POOL_ROWS: usize = 100 * BATCH_ROWS;
const SEED: u64 = 1;

/// One trade.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Nanoseconds. Latency runs put [`crate::tally::now_ns`] here.
    pub ts: i64,
    /// A whole number of cents.
    pub price: f64,
    /// Never zero, so that every row counts in a sum.
    pub qty: i32,
    /// An index for [`symbol_name`].
    pub sym: u16,
    /// An index into [`EXCHANGES`].
    pub exch: u8,
}

/// The four-letter name of a symbol.
pub fn symbol_name(sym: u16) -> &'static str {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let letter = |n: u16| char::from(b'A' + (n % 26) as u8);
        let name = |sym| [0, sym / 676, sym / 26, sym].map(letter).iter().collect();
        (0..SYMBOLS).map(name).collect()
    });
    &NAMES[usize::from(sym)]
}

/// The rows that each publisher cycles through from the first: a whole number of batches.
pub fn pool() -> &'static [Row] {
    static POOL: LazyLock<Vec<Row>> = LazyLock::new(|| trades().take(POOL_ROWS).collect());
    &POOL
}

/// Endless rows, the same each time.
pub(crate) fn trades() -> impl Iterator<Item = Row> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut ts = 1_700_000_000_000_000_000;
    std::iter::repeat_with(move || {
        ts += random.i64(1..1_000_000);
        Row {
            ts,
            price: f64::from(random.u32(100..100_000)) / 100.0,
            qty: random.i32(1..=10_000),
            sym: random.u16(..SYMBOLS),
            exch: random.u8(..EXCHANGES.len() as u8),
        }
    })
}
