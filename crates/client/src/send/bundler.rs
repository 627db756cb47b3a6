//! Packs one connection's messages into bundles.

use std::sync::Arc;

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow_schema::SchemaRef;
use tabletide_model::batch::{CodeMaps, Packer, RowBuilder};
use tabletide_model::convert::conform;
use tabletide_model::{Balance, Bundle, Label, Result, Schema, Subject, Value, ensure};
use tabletide_wire::{BundleEncoder, Outbox};

#[derive(Default)]
pub(crate) struct Bundler {
    packer: Packer,
    maps: CodeMaps,
    pub(super) encoder: BundleEncoder,
    /// The last batch's schema, as it was given, as columns, and with the subject's column.
    schemas: Option<(SchemaRef, Schema, Schema)>,
    gathered: Option<Gathered>,
    subject: String,
}

/// Messages of one row that are alike.
struct Gathered {
    columns: Schema,
    schema: Schema,
    balance: Option<Balance>,
    rows: RowBuilder,
}

/// Gives a subject its leading slash in `room`, if it lacks that.
#[inline]
fn absolute<'a>(subject: &'a str, room: &'a mut String) -> &'a str {
    if subject.starts_with('/') {
        return subject;
    }
    room.clear();
    room.extend(["/", subject]);
    room
}

impl Bundler {
    /// Frames one message.
    pub(crate) fn add(
        &mut self,
        subject: &str,
        data: &RecordBatch,
        label: Label,
        outbox: &mut Outbox,
    ) -> Result<()> {
        Subject::check(subject)?;
        let subject = absolute(subject, &mut self.subject);
        ensure!(data.num_rows() > 0, Invalid, "a message needs at least one row");
        let (given, columns, schema) =
            match self.schemas.take().filter(|known| known.0 == *data.schema_ref()) {
                Some(known) => known,
                None => {
                    let columns = Schema::from_arrow(data.schema_ref())?;
                    (data.schema(), columns.clone(), Bundle::schema_for(&columns)?)
                }
            };
        let (keys, name) =
            (Int32Array::from_value(0, data.num_rows()), StringArray::from(vec![subject]));
        let mut arrays: Vec<ArrayRef> = vec![Arc::new(DictionaryArray::new(keys, Arc::new(name)))];
        arrays.extend(conform(data, &columns, None)?);
        let batch = self.packer.pack(&schema, &arrays, &mut self.maps)?;
        self.schemas = Some((given, columns, schema.clone()));
        self.encoder.push(outbox, &Bundle { schema, batch, label });
        Ok(())
    }

    /// Whether a message of one row can join those that are gathered.
    #[inline]
    pub(super) fn takes(&self, columns: &Schema, balance: Option<Balance>) -> bool {
        self.gathered
            .as_ref()
            .is_some_and(|rows| rows.balance == balance && rows.columns == *columns)
    }

    /// Starts to gather another kind of message. The last kind must have been sealed.
    pub(super) fn begin(
        &mut self,
        columns: &Schema,
        balance: Option<Balance>,
        zone: Option<&str>,
    ) -> Result<()> {
        let schema = Bundle::schema_for(columns)?;
        let rows = RowBuilder::new(&schema, zone);
        self.gathered = Some(Gathered { columns: columns.clone(), schema, balance, rows });
        Ok(())
    }

    /// Gathers a message that it [takes](Self::takes).
    #[inline]
    pub(super) fn add_row(&mut self, subject: &str, row: &[Value]) -> Result<()> {
        let Gathered { columns, rows, .. } = self.gathered.as_mut().expect("it has begun");
        let given = row.len();
        ensure!(
            given == columns.columns().len(),
            Schema,
            "the row has {given} values, for {columns}"
        );
        let first = (absolute(subject, &mut self.subject), || Subject::check(subject));
        rows.push_after(first, row, &mut self.packer)
    }

    /// The size of what is gathered.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.gathered.as_ref().map_or(0, |gathered| gathered.rows.bytes())
    }

    /// Frames what is gathered, and returns how many messages that was.
    pub(super) fn seal(&mut self, outbox: &mut Outbox) -> Result<usize> {
        let Some(Gathered { schema, balance, rows, .. }) =
            self.gathered.as_mut().filter(|g| g.rows.rows() > 0)
        else {
            return Ok(0);
        };
        let label = Label { each_row: true, balance: *balance, ..Label::default() };
        let bundle =
            Bundle { schema: schema.clone(), batch: rows.finish(&mut self.packer)?, label };
        self.encoder.push(outbox, &bundle);
        Ok(bundle.messages())
    }
}
