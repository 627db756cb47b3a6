//! Finds the rows whose filter column passes a subscriber's filter.
//!
//! A chunk is indexed once for all subscribers, so that one who wants a few values pays for the
//! rows that it gets and not for those that it does not.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Scalar, StringArray};
use arrow_buffer::BooleanBuffer;
use arrow_ord::cmp;
use foldhash::HashSet;
use foldhash::fast::FixedState;
use tabletide_model::batch::Cells;
use tabletide_model::convert::to_type;
use tabletide_model::{ColumnType, Definition, Filter, Result, ensure, error, limits, with_codes};

use crate::chunk::Chunk;

/// The index is used by a filter that names no more than one value for every so many rows.
const ROWS_PER_VALUE: usize = 8;

/// The rows of a chunk, chained by the low bits of their key. Links count rows from 1.
pub(crate) struct KeyIndex {
    first: Vec<u32>,
    next: Vec<u32>,
}

impl KeyIndex {
    fn new(rows: usize, key: impl Fn(usize) -> u32) -> Self {
        let mut first = vec![0; rows.next_power_of_two()];
        let mask = first.len() - 1;
        let link = |row| std::mem::replace(&mut first[key(row) as usize & mask], row as u32 + 1);
        Self { next: (0..rows).map(link).collect(), first }
    }

    /// Adds to `rows`, in order, those that have one of `keys` and pass.
    fn find(&self, keys: &[u32], passes: impl Fn(usize) -> bool, rows: &mut Vec<u32>) {
        for &key in keys {
            let mut link = self.first[key as usize & (self.first.len() - 1)];
            while let Some(row) = link.checked_sub(1) {
                if passes(row as usize) {
                    rows.push(row);
                }
                link = self.next[row as usize];
            }
        }
        rows.sort_unstable();
        rows.dedup();
    }
}

fn key(cell: &[u8]) -> u32 {
    FixedState::default().hash_one(cell) as u32
}

enum Test {
    Values(HashSet<Box<[u8]>>),
    Range(Scalar<ArrayRef>, Scalar<ArrayRef>),
    Hash { of: u32, buckets: Range<u32>, integer: bool, signed: bool },
}

impl Test {
    fn new(filter: &Filter, column_type: &ColumnType) -> Result<Self> {
        let float = matches!(column_type, ColumnType::Float32 | ColumnType::Float64);
        // Zero has two spellings in bits, of which the negative sorts first.
        let is_zero = |text: &str| float && text.trim().parse() == Ok(0.0);
        let read = |texts: Vec<&str>| {
            let to =
                if *column_type == ColumnType::Symbol { &ColumnType::String } else { column_type };
            to_type(&(Arc::new(StringArray::from(texts)) as ArrayRef), to, None)
        };
        Ok(match filter {
            Filter::Values(values) => {
                let most = limits::FILTER_VALUES;
                ensure!(values.len() <= most, Limit, "it may have at most {most} values");
                ensure!(!values.is_empty(), Invalid, "it has no values, so no row could pass");
                let zeros = ["0", "-0"].into_iter().filter(|_| values.iter().any(|v| is_zero(v)));
                let array = read(values.iter().map(String::as_str).chain(zeros).collect())?;
                let valid = (0..array.len()).filter(|&row| array.is_valid(row));
                let cells = cells(&array);
                Self::Values(valid.map(|row| cells.get(row).into()).collect())
            }
            Filter::Range(from, to) => {
                let [from, to] =
                    [from, to].map(|end| read(vec![if is_zero(end) { "-0" } else { end }]));
                let (from, to) = (Scalar::new(from?), Scalar::new(to?));
                let rises = cmp::lt(&from, &to)?.true_count() == 1;
                ensure!(rises, Invalid, "its range is empty: the first value must be the lower");
                Self::Range(from, to)
            }
            Filter::Hash { of, buckets } => {
                let valid = !buckets.is_empty() && buckets.end <= *of;
                ensure!(
                    valid,
                    Invalid,
                    "it must name some of the {of} buckets, which count from 0"
                );
                let signed = column_type.arrow().is_signed_integer();
                Self::Hash {
                    of: *of,
                    buckets: buckets.clone(),
                    integer: column_type.is_integer(),
                    signed,
                }
            }
        })
    }

    /// Which values pass. What it says of nulls means nothing.
    fn apply(&self, array: &dyn Array) -> Result<BooleanBuffer> {
        let (cells, rows) = (cells(array), array.len());
        Ok(match self {
            Self::Values(set) => {
                BooleanBuffer::collect_bool(rows, |row| set.contains(cells.get(row)))
            }
            Self::Range(from, to) => {
                cmp::gt_eq(&array, from)?.values() & cmp::lt(&array, to)?.values()
            }
            &Self::Hash { of, ref buckets, integer, signed } => {
                BooleanBuffer::collect_bool(rows, |row| {
                    let cell = cells.get(row);
                    let bucket = match (integer, signed) {
                        (false, _) => crc_fast::crc32_iscsi(cell) % of,
                        (true, false) => (Cells::word(cell) % u64::from(of)) as u32,
                        (true, true) => {
                            let spare = 64 - 8 * cell.len();
                            ((Cells::word(cell) << spare) as i64 >> spare).rem_euclid(of.into())
                                as u32
                        }
                    };
                    buckets.contains(&bucket)
                })
            }
        })
    }
}

fn cells(array: &dyn Array) -> Cells<'_> {
    Cells::of(array).expect("a filter column is not Boolean or a list")
}

/// One subscriber's filter.
pub(super) struct RowFilter {
    position: usize,
    test: Test,
    /// What to look up in a chunk's index: the codes that pass, or the hashes of the values.
    keys: Vec<u32>,
    symbols: Option<Symbols>,
}

/// What the filter makes of each symbol of the present dictionary.
#[derive(Default)]
struct Symbols {
    nth: usize,
    generation: u64,
    passes: Vec<bool>,
}

impl RowFilter {
    pub(super) fn new(filter: &Filter, definition: &Definition) -> Result<Self> {
        let name = definition.filter_column.as_ref();
        let name =
            name.ok_or_else(|| error!(Invalid, "the table was made without a filter column"))?;
        let position = definition.schema.position(name)?;
        let test = Test::new(filter, &definition.schema.columns()[position].column_type)
            .map_err(|error| error.within(format_args!("the filter on {name:?}")))?;
        let nth = definition.schema.symbols().binary_search(&position).ok();
        let keys = match &test {
            Test::Values(set) => set.iter().map(|cell| key(cell)).collect(),
            _ => Vec::new(),
        };
        Ok(Self {
            position,
            test,
            keys,
            symbols: nth.map(|nth| Symbols { nth, ..Symbols::default() }),
        })
    }

    /// Fills `rows` with those that pass, in order.
    pub(super) fn find(
        &mut self,
        chunk: &Chunk,
        columns: &[ArrayRef],
        rows: &mut Vec<u32>,
    ) -> Result<()> {
        let (column, count) = (&columns[self.position], chunk.batch.rows());
        self.learn_symbols(chunk)?;
        let few = self.keys.len() * ROWS_PER_VALUE <= count;
        match (&self.symbols, &self.test) {
            (Some(Symbols { passes, .. }), _) => with_codes!(column, |codes| {
                let passes = |row: usize| passes.get(codes[row] as usize) == Some(&true);
                if few {
                    let index =
                        chunk.index.get_or_init(|| KeyIndex::new(count, |row| codes[row] as _));
                    index.find(&self.keys, passes, rows);
                } else {
                    rows.extend(BooleanBuffer::collect_bool(count, passes).set_indices_u32());
                }
            }),
            (None, Test::Values(set)) if few => {
                let cells = cells(column);
                let index =
                    chunk.index.get_or_init(|| KeyIndex::new(count, |row| key(cells.get(row))));
                index.find(&self.keys, |row| set.contains(cells.get(row)), rows);
            }
            (None, test) => rows.extend(test.apply(column)?.set_indices_u32()),
        }
        if let Some(nulls) = column.nulls() {
            rows.retain(|&row| nulls.is_valid(row as usize));
        }
        Ok(())
    }

    fn learn_symbols(&mut self, chunk: &Chunk) -> Result<()> {
        let Some(Symbols { nth, generation, passes }) = &mut self.symbols else { return Ok(()) };
        let dictionaries = chunk.batch.dictionaries();
        if std::mem::replace(generation, dictionaries.generation()) != *generation {
            passes.clear();
            self.keys.clear();
        }
        let (dictionary, known) = (dictionaries.get(*nth), passes.len());
        if dictionary.len() > known {
            let verdicts = self.test.apply(&dictionary.slice(known, dictionary.len() - known))?;
            self.keys.extend(verdicts.set_indices_u32().map(|new| known as u32 + new));
            passes.extend(&verdicts);
        }
        Ok(())
    }
}
