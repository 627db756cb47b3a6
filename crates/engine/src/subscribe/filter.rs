//! Finds the rows whose filter column passes a subscriber's filter.
//!
//! A chunk is indexed once for all subscribers, so that one who wants a few values pays for the
//! rows that it gets and not for those that it does not.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Scalar, StringArray};
use arrow_buffer::bit_iterator::BitIndexU32Iterator;
use arrow_buffer::{BooleanBuffer, ToByteSlice};
use arrow_ord::cmp;
use foldhash::fast::FixedState;
use foldhash::{HashSet, HashSetExt};
use tabletide_model::batch::Cells;
use tabletide_model::convert::to_type;
use tabletide_model::{ColumnType, Definition, Filter, Result, ensure, error, limits, with_codes};

use crate::chunk::Chunk;

/// The index is used by a filter that names no more than one value for every so many rows.
const ROWS_PER_VALUE: usize = 8;
/// A set of values is given spare room up to this size.
const SPARSE_VALUES: usize = 1 << 14;

/// The rows of a chunk, grouped by the low bits of their key.
pub(crate) struct KeyIndex {
    /// Where each group begins in `rows`, and where the last ends.
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl KeyIndex {
    /// With a group for each of `keys`, if there are that many rows.
    fn new(
        keys: usize,
        row_keys: impl DoubleEndedIterator<Item = u32> + ExactSizeIterator + Clone,
    ) -> Self {
        let mask = keys.min(row_keys.len()).next_power_of_two() - 1;
        let (mut starts, mut rows) = (vec![0; mask + 2], vec![0; row_keys.len()]);
        row_keys.clone().for_each(|key| starts[key as usize & mask] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        for (row, key) in row_keys.enumerate().rev() {
            let start = &mut starts[key as usize & mask];
            *start -= 1;
            rows[*start as usize] = row as u32;
        }
        Self { starts, rows }
    }

    fn groups(&self) -> usize {
        self.starts.len() - 1
    }

    /// Adds to `rows`, in order, those in the groups of `keys`. A bit for each row sorts them.
    fn find(&self, keys: &[u32], marks: &mut Vec<u64>, rows: &mut Vec<u32>) {
        let group = |&key: &u32| {
            let group = key as usize & (self.groups() - 1);
            &self.rows[self.starts[group] as usize..self.starts[group + 1] as usize]
        };
        if let [only] = keys {
            return rows.extend(group(only));
        }
        marks.clear();
        marks.resize(self.rows.len().div_ceil(64), 0);
        keys.iter().flat_map(group).for_each(|&row| marks[row as usize / 64] |= 1 << (row % 64));
        rows.extend(BitIndexU32Iterator::new(marks.to_byte_slice(), 0, self.rows.len()));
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
                // In a set that is mostly empty, a value that is not there is ruled out at once.
                let mut set = HashSet::with_capacity((8 * array.len()).min(SPARSE_VALUES));
                let cells = cells(&array);
                set.extend(valid.map(|row| cells.get(row).into()));
                Self::Values(set)
            }
            Filter::Range(from, to) => {
                let [from, to] =
                    [from, to].map(|end| read(vec![if is_zero(end) { "-0" } else { end }]));
                let (from, to) = (Scalar::new(from?), Scalar::new(to?));
                let rises = cmp::lt(&from, &to)?.true_count() == 1;
                ensure!(rises, Invalid, "its range is empty: the first value must be the lower");
                Self::Range(from, to)
            }
            Filter::Where(_) => unreachable!("a selector takes it as a condition"),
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
    marks: Vec<u64>,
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
            marks: Vec::new(),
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
            (Some(_), _) if self.keys.is_empty() => {}
            (Some(Symbols { nth, passes, .. }), _) => with_codes!(column, |codes| {
                let passes = |row: usize| passes.get(codes[row] as usize) == Some(&true);
                let symbols = chunk.batch.dictionaries().get(*nth).len();
                if few {
                    let keys = codes.iter().map(|&code| code as _);
                    let index = chunk.index.get_or_init(|| KeyIndex::new(symbols, keys));
                    // A later chunk's symbols may be known already.
                    let keys =
                        &self.keys[..self.keys.partition_point(|&key| (key as usize) < symbols)];
                    index.find(keys, &mut self.marks, rows);
                    if index.groups() < symbols {
                        rows.retain(|&row| passes(row as usize));
                    }
                } else {
                    rows.extend(BooleanBuffer::collect_bool(count, passes).set_indices_u32());
                }
            }),
            (None, Test::Values(set)) if few => {
                let cells = cells(column);
                let keys = (0..count).map(|row| key(cells.get(row)));
                chunk.index.get_or_init(|| KeyIndex::new(count, keys)).find(
                    &self.keys,
                    &mut self.marks,
                    rows,
                );
                rows.retain(|&row| set.contains(cells.get(row as usize)));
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
            passes.resize(dictionary.len(), false);
            for code in verdicts.set_indices().map(|new| known + new) {
                self.keys.push(code as u32);
                passes[code] = true;
            }
        }
        Ok(())
    }
}
