//! Deliveries on their way out, whose columns may differ from one to the next.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray, UInt64Array};
use arrow_schema::SchemaRef;
use tabletide_client::{Column, ColumnType, Delivery, OFFSET_COLUMN, Offsets, Schema};
use tabletide_files::{Export, Format};
use tabletide_model::error;

use crate::output::{OutputOptions, Sink};

/// A column that says something of a row, and comes before the row's own.
#[derive(Clone, Copy)]
enum Label {
    Subject,
    Kind,
    Offset,
    Id,
}

impl Label {
    fn column(self) -> Column {
        match self {
            Self::Subject => Column::new("_subject", ColumnType::Symbol),
            Self::Kind => Column::new("_kind", ColumnType::Symbol),
            Self::Offset => Column::new(OFFSET_COLUMN, ColumnType::UInt64),
            Self::Id => Column::new("_id", ColumnType::UInt64),
        }
    }

    fn of(self, delivery: &Delivery) -> ArrayRef {
        let rows = delivery.rows();
        let each = |text: &str| -> ArrayRef {
            let text = Arc::new(StringArray::from(vec![text]));
            Arc::new(DictionaryArray::new(Int32Array::from_value(0, rows), text))
        };
        match (self, &delivery.offsets, &delivery.ids) {
            (Self::Subject, ..) => {
                delivery.subjects.clone().unwrap_or_else(|| each(delivery.subject.as_str()))
            }
            (Self::Kind, ..) => each(delivery.kind.name()),
            (_, _, Some(ids)) => Arc::new(UInt64Array::new(ids.clone(), None)),
            (_, Offsets::None, _) => Arc::new(UInt64Array::new_null(rows)),
            (_, offsets, _) => Arc::new(UInt64Array::from_iter_values(offsets.iter())),
        }
    }
}

/// How the deliveries of one kind are written.
struct Layout {
    given: SchemaRef,
    has_ids: bool,
    labels: Vec<Label>,
    schema: Schema,
}

pub(crate) struct Deliveries {
    sink: Sink,
    format: Format,
    with_subjects: bool,
    with_offsets: bool,
    layout: Option<Layout>,
    open: Option<(Export, Schema)>,
}

impl Deliveries {
    pub(crate) fn new(sink: Sink, options: &OutputOptions, with_subjects: bool) -> Self {
        let (format, with_offsets) = (options.format(), options.with_offsets);
        Self { sink, format, with_subjects, with_offsets, layout: None, open: None }
    }

    /// Begins the output with these columns, unless it has begun.
    pub(crate) fn begin(&mut self, columns: &Schema, has_ids: bool) -> Result<()> {
        if self.open.is_none() {
            let layout = self.lay_out(columns, has_ids)?;
            self.start(&layout.schema)?;
            self.layout = Some(layout);
        }
        Ok(())
    }

    fn lay_out(&self, own: &Schema, has_ids: bool) -> tabletide_client::Result<Layout> {
        let place = self.with_offsets.then_some(if has_ids { Label::Id } else { Label::Offset });
        let labels =
            [self.with_subjects.then_some(Label::Subject), has_ids.then_some(Label::Kind), place];
        let labels: Vec<_> = labels.into_iter().flatten().collect();
        let mut columns: Vec<_> = labels.iter().map(|label| label.column()).collect();
        for column in own.columns() {
            // What was written out may have been published again, labels and all.
            let mut name = column.name.clone();
            if columns[..labels.len()].iter().any(|label| label.name == name) {
                let mut others = (1..).map(|nth| format!("{name}_{nth}"));
                name =
                    others.find(|name| own.position(name).is_err()).expect("numbers are endless");
            }
            columns.push(Column { name, ..column.clone() });
        }
        Ok(Layout { given: own.arrow().clone(), has_ids, labels, schema: Schema::new(columns)? })
    }

    fn start(&mut self, schema: &Schema) -> Result<()> {
        if let Some((last, _)) = self.open.take() {
            last.finish()?;
            if self.format == Format::Table {
                writeln!(self.sink.open()?.0)?;
            }
        }
        self.open = Some((self.sink.export(schema, self.format)?, schema.clone()));
        Ok(())
    }

    /// Writes its first `rows`. The outer error is the output's. The inner one refuses rows that the
    /// format cannot hold beside those before, and the output can still be finished.
    pub(crate) fn write(
        &mut self,
        delivery: &Delivery,
        rows: usize,
    ) -> Result<tabletide_client::Result<()>> {
        if rows == 0 {
            return Ok(Ok(()));
        }
        let (given, has_ids) = (delivery.data.schema_ref(), delivery.ids.is_some());
        let layout = match self.layout.take().filter(|l| l.given == *given && l.has_ids == has_ids)
        {
            Some(layout) => layout,
            None => match Schema::from_arrow(given).and_then(|own| self.lay_out(&own, has_ids)) {
                Ok(layout) => layout,
                Err(error) => return Ok(Err(error.within(&delivery.subject))),
            },
        };
        let labels = layout.labels.iter().map(|label| label.of(delivery));
        let arrays = labels.chain(delivery.data.columns().iter().cloned()).collect();
        let labelled = RecordBatch::try_new(layout.schema.arrow().clone(), arrays)?.slice(0, rows);
        let mut fitted = self.open.as_ref().and_then(|(_, to)| fit(&labelled, to));
        match (&self.open, self.format) {
            _ if fitted.is_some() => {}
            (None, _) | (_, Format::Table | Format::Jsonl) => self.start(&layout.schema)?,
            (Some((_, before)), _) => {
                return Ok(Err(error!(
                    Schema,
                    "{} has other columns ({}) than the rows before ({before}); use --format jsonl or table",
                    delivery.subject,
                    layout.schema
                )));
            }
        }
        let (export, _) = self.open.as_mut().expect("it has been started");
        export.write(fitted.get_or_insert(labelled))?;
        self.layout = Some(layout);
        Ok(Ok(()))
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        Ok(self.open.iter_mut().try_for_each(|(export, _)| export.flush())?)
    }

    pub(crate) fn finish(self) -> Result<()> {
        Ok(self.open.into_iter().try_for_each(|(export, _)| export.finish())?)
    }
}

/// The rows with the columns of `to`, if they differ only in order, or as symbols do from text.
fn fit(rows: &RecordBatch, to: &Schema) -> Option<RecordBatch> {
    if rows.schema_ref() == to.arrow() {
        return Some(rows.clone());
    }
    let text = [ColumnType::String, ColumnType::Symbol].map(|column_type| column_type.arrow());
    let array = |column: &Column| {
        let (array, wanted) = (rows.column_by_name(&column.name)?, column.column_type.arrow());
        let found = array.data_type();
        let is_alike = *found == wanted || (text.contains(found) && text.contains(&wanted));
        is_alike.then(|| arrow_cast::cast(array, &wanted).ok())?
    };
    let arrays: Vec<_> = to.columns().iter().map(array).collect::<Option<_>>()?;
    (arrays.len() == rows.num_columns())
        .then(|| RecordBatch::try_new(to.arrow().clone(), arrays).ok())?
}
