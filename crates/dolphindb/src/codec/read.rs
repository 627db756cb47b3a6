//! Reads objects.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray, DictionaryArray, Int32Array, StringArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use futures::future::BoxFuture;
use tabletide_model::{Error, Result, ensure, error};

use super::{Input, compressed, fixed, form};
use crate::limits::{OBJECT_BYTES, check_nesting};
use crate::value::{Base, Object, Table, Tuple, Type, Vector};

const COMPRESSED: u8 = 26;
/// Symbols as a dictionary and codes.
const CODED_SYMBOLS: u8 = 145;

/// Reads the objects of one request. After an error, the rest of the input cannot be made out.
pub(crate) struct Reader<'a> {
    input: &'a mut Input,
    dictionaries: HashMap<i32, Vector>,
    /// The first value that was read whole, but cannot be held. Nulls stand in for it.
    refusal: Option<Error>,
}

impl<'a> Reader<'a> {
    /// So many objects. The inner error leaves the input at their end.
    pub(crate) async fn objects(input: &'a mut Input, count: usize) -> Result<Result<Vec<Object>>> {
        let mut reader = Self::new(input);
        let objects = reader.several(count, 0).await?;
        Ok(reader.refusal.map_or(Ok(objects), Err))
    }

    fn new(input: &'a mut Input) -> Self {
        Self { input, dictionaries: HashMap::new(), refusal: None }
    }

    fn or_nulls(&mut self, vector: Result<Vector>, rows: usize) -> Vector {
        vector.unwrap_or_else(|error| {
            self.refusal.get_or_insert(error);
            Vector::nulls(Base::Void, rows)
        })
    }

    async fn several(&mut self, count: usize, depth: usize) -> Result<Vec<Object>> {
        self.input.spend(count, OBJECT_BYTES)?;
        let mut objects = Vec::new();
        for _ in 0..count {
            objects.push(self.object(depth + 1).await?);
        }
        Ok(objects)
    }

    fn object(&mut self, depth: usize) -> BoxFuture<'_, Result<Object>> {
        Box::pin(async move {
            check_nesting(depth)?;
            let [code, form] = self.input.bytes().await?;
            match form {
                form::SCALAR => self.scalar(code).await,
                form::VECTOR => self.vector(code, depth).await,
                form::PAIR => {
                    let both = self.vector(code, depth).await?.vector()?;
                    ensure!(both.len() == 2, Protocol, "a pair has {} elements", both.len());
                    Ok(Object::Pair(both))
                }
                form::SET => self.object(depth + 1).await?.vector().map(Object::Set),
                form::MATRIX => self.matrix(depth).await,
                form::DICTIONARY => {
                    let parts = self.several(2, depth).await?;
                    let fit = parts.iter().all(is_vector) && parts[0].len() == parts[1].len();
                    ensure!(fit, Protocol, "a dictionary's keys and values do not match");
                    Tuple::new(parts).map(Object::Dictionary)
                }
                form::TABLE => self.table(depth).await,
                _ => Err(error!(Protocol, "data form {form} is not supported")),
            }
        })
    }

    /// The type with this code. A decimal's scale comes next.
    async fn kind(&mut self, code: u8) -> Result<Type> {
        match kind(code)? {
            kind if kind.base.is_decimal() => kind.scaled(self.input.int().await?.into()),
            kind => Ok(kind),
        }
    }

    async fn scalar(&mut self, code: u8) -> Result<Object> {
        let kind = self.kind(code).await?;
        ensure!(kind.depth == 0, Protocol, "a scalar cannot be {kind}");
        let one = self.values(kind, 1).await?;
        Ok(if kind.base == Base::Void { Object::Void } else { Object::Scalar(one) })
    }

    async fn vector(&mut self, code: u8, depth: usize) -> Result<Object> {
        let (rows, _columns) = (self.input.count().await?, self.input.int().await?);
        self.elements(code, rows, depth).await
    }

    async fn elements(&mut self, code: u8, rows: usize, depth: usize) -> Result<Object> {
        Ok(Object::Vector(match code {
            CODED_SYMBOLS => self.symbols(rows).await?,
            COMPRESSED => Box::pin(self.compressed(rows)).await?,
            _ if code == Base::Any as u8 => return Object::tuple(self.several(rows, depth).await?),
            _ => {
                let kind = self.kind(code).await?;
                self.values(kind, rows).await?
            }
        }))
    }

    async fn values(&mut self, kind: Type, rows: usize) -> Result<Vector> {
        let vector = match kind.base {
            _ if kind.depth > 0 => return Box::pin(self.lists(kind, rows)).await,
            Base::Any => return Err(error!(Protocol, "only a plain vector can be ANY")),
            Base::Symbol | Base::String => {
                let (bytes, ends) = self.input.strings(rows).await?;
                let (ends, nulls) = spans(ends);
                let texts = StringArray::try_new(ends, bytes.into(), nulls);
                let unfit = |_| error!(Value, "a string is not UTF-8; send it as a BLOB");
                texts.map(|texts| Vector::new(kind, texts)).map_err(unfit)
            }
            Base::Blob => {
                let (mut bytes, mut ends) = (Vec::new(), vec![0]);
                for _ in 0..rows {
                    let length = self.input.count().await?;
                    bytes.extend_from_slice(&self.input.take(length, 1).await?);
                    ends.push(bytes.len() as i32);
                }
                let (ends, nulls) = spans(ends);
                Ok(Vector::new(kind, BinaryArray::new(ends, bytes.into(), nulls)))
            }
            base => fixed::decode(kind, &self.input.take(rows, base.width()).await?),
        };
        Ok(self.or_nulls(vector, rows))
    }

    /// An array vector comes in blocks, each with its rows' lengths and then their elements.
    async fn lists(&mut self, kind: Type, rows: usize) -> Result<Vector> {
        self.input.spend(rows, size_of::<usize>())?;
        let (mut lengths, mut bytes) = (Vec::new(), Vec::new());
        while lengths.len() < rows {
            let [low, high, width, _] = self.input.bytes().await?;
            let (count, before) = (usize::from(u16::from_le_bytes([low, high])), lengths.len());
            let fits = matches!(width, 1 | 2 | 4) && count <= rows - before;
            ensure!(fits, Protocol, "a block of an array vector is malformed");
            let length = |cell: &[u8]| cell.iter().rfold(0, |all, &b| all << 8 | usize::from(b));
            let cells = self.input.take(count, width.into()).await?;
            lengths.extend(cells.chunks(width.into()).map(length));
            let items = lengths[before..].iter().sum();
            bytes.extend_from_slice(&self.input.take(items, kind.base.width()).await?);
        }
        let items = fixed::decode(kind.item(), &bytes);
        let lists =
            items.and_then(|items| items.grouped(OffsetBuffer::from_lengths(lengths), None));
        Ok(self.or_nulls(lists, rows))
    }

    async fn symbols(&mut self, rows: usize) -> Result<Vector> {
        let (id, count) = (self.input.int().await?, self.input.count().await?);
        if count > 0 || !self.dictionaries.contains_key(&id) {
            let entries = self.values(Base::String.into(), count).await?;
            self.dictionaries.insert(id, entries.to(Base::String)?);
        }
        let codes = self.input.take(rows, size_of::<i32>()).await?;
        let codes = ScalarBuffer::<i32>::from(Buffer::from(&codes[..]));
        let entries = self.dictionaries[&id].array.as_string::<i32>();
        let (texts, ends) = (entries.values().clone(), entries.offsets().clone());
        let length = |code: i32| ends[code as usize + 1] - ends[code as usize];
        let greatest = codes.iter().fold(0, |greatest, &code| greatest.max(code as u32));
        let known = rows == 0 || (greatest as usize) < entries.len();
        ensure!(known, Protocol, "a symbol's code is not in its dictionary");
        self.input.spend(codes.iter().map(|&code| length(code) as usize).sum(), 1)?;
        let nulls = NullBuffer::from(BooleanBuffer::collect_bool(rows, |r| length(codes[r]) > 0));
        let codes = Int32Array::new(codes, Some(nulls).filter(|nulls| nulls.null_count() > 0));
        let texts = Arc::new(StringArray::try_new(ends, texts, None)?);
        Ok(Vector::new(Base::Symbol, DictionaryArray::try_new(codes, texts)?))
    }

    async fn compressed(&mut self, size: usize) -> Result<Vector> {
        let packed = self.input.take(size, 1).await?;
        let (kind, rows, bytes) = compressed::unpack(&packed, self.input)?;
        let mut input = Input::over(bytes, self.input.left());
        let before = input.left();
        let mut reader = Reader::new(&mut input);
        let vector = reader.values(kind, rows).await?;
        self.refusal = self.refusal.take().or(reader.refusal);
        ensure!(input.is_empty(), Protocol, "a compressed column has more than its rows");
        self.input.spend(before - input.left(), 1).map(|()| vector)
    }

    async fn table(&mut self, depth: usize) -> Result<Object> {
        let (rows, width) = (self.input.count().await?, self.input.count().await?);
        self.input.spend(width, OBJECT_BYTES)?;
        let _name = self.input.until(0).await?;
        let mut names = Vec::new();
        for _ in 0..width {
            names.push(self.input.until(0).await?);
        }
        let mut columns = Vec::new();
        for (name, column) in names.into_iter().zip(self.several(width, depth).await?) {
            let fits = is_vector(&column) && column.len() == rows;
            ensure!(fits, Protocol, "column {name} does not have the table's {rows} rows");
            let vector = column.elements().cloned().map_or_else(|| column.vector(), Ok);
            let vector = vector.map_err(|error| error.within(format_args!("column {name}")));
            columns.push((name, self.or_nulls(vector, rows)));
        }
        Ok(Table::new(columns).map(Object::from).unwrap_or_else(|error| {
            self.refusal.get_or_insert(error);
            Object::Void
        }))
    }

    async fn matrix(&mut self, depth: usize) -> Result<Object> {
        let ([labelled], mut parts) = (self.input.bytes().await?, Vec::new());
        for bit in [1, 2] {
            let has_labels = labelled & bit != 0;
            parts.push(if has_labels { self.object(depth + 1).await? } else { Object::Void });
        }
        let [code, _form] = self.input.bytes().await?;
        let (rows, columns) = (self.input.count().await?, self.input.count().await?);
        let values = self.elements(code, rows * columns, depth).await?;
        let fits =
            values.elements().is_some_and(|v| v.kind.depth == 0 && v.len() == rows * columns);
        ensure!(fits, Protocol, "a matrix is malformed");
        parts.push(values);
        Ok(Object::Matrix([rows as i32, columns as i32], Tuple::new(parts)?))
    }
}

pub(super) fn kind(code: u8) -> Result<Type> {
    Type::from_code(code).ok_or_else(|| error!(Protocol, "data type {code} is not supported"))
}

fn is_vector(object: &Object) -> bool {
    matches!(object, Object::Vector(_) | Object::Tuple(_))
}

/// An empty string or blob is null.
fn spans(ends: Vec<i32>) -> (OffsetBuffer<i32>, Option<NullBuffer>) {
    let valid = BooleanBuffer::collect_bool(ends.len() - 1, |row| ends[row] < ends[row + 1]);
    let nulls = Some(NullBuffer::from(valid)).filter(|nulls| nulls.null_count() > 0);
    (OffsetBuffer::new(ends.into()), nulls)
}
