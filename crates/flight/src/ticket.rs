//! The JSON that asks for a table's rows, and the JSON that says where to resume.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tabletide_model::{
    Filter, Identity, OFFSET_COLUMN, Position, Result, Selection, Start, Stop, Subject, Subscribe,
    error,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub(crate) struct Ticket {
    table: Subject,
    offset: Option<Value>,
    identity: Option<String>,
    follow: Option<bool>,
    filter: Option<Vec<Value>>,
    #[serde(rename = "where")]
    where_: Option<String>,
    columns: Option<Vec<String>>,
}

/// The ticket for all of a table's retained rows.
pub(crate) fn whole(table: &str) -> Bytes {
    json!({ "table": table }).to_string().into()
}

/// The keys to put in a ticket to go on from `position`. The identity is text, since a number so
/// large would not survive every JSON library.
pub(crate) fn resume(Position { identity, offset }: Position) -> String {
    format!(r#"{{"offset":{offset},"identity":"{:016x}"}}"#, identity.0)
}

impl Ticket {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|e| {
            error!(Invalid, r#"the ticket is not valid: {e}; give JSON like {{"table": "trades"}}"#)
        })
    }

    /// Takes `_offset` out of the columns, and says where it was.
    pub(crate) fn take_offset_column(&mut self) -> Option<usize> {
        let columns = self.columns.as_mut()?;
        let position = columns.iter().position(|name| name == OFFSET_COLUMN)?;
        columns.remove(position);
        Some(position)
    }

    pub(crate) fn table(&self) -> &Subject {
        &self.table
    }

    pub(crate) fn into_request(self) -> Result<Subscribe> {
        let (usual, stop) = match self.follow {
            Some(true) => (Start::Latest, Stop::Never),
            _ => (Start::Earliest, Stop::AtEnd),
        };
        let start = self.offset.map_or(Ok(usual), |offset| text("offset", offset)?.parse())?;
        let values = |values: Vec<_>| values.into_iter().map(|v| text("filter", v)).collect();
        let filter = self.filter.map(values).transpose().map(|values| values.map(Filter::Values));
        Ok(Subscribe {
            start,
            stop,
            selection: Selection {
                filter: filter?,
                where_: self.where_,
                columns: self.columns,
                ..Selection::default()
            },
            resume: self.identity.map(|identity| position(&identity, start)).transpose()?,
            ..self.table.into()
        })
    }
}

fn text(key: &str, value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        other => Err(error!(Invalid, "the ticket's {key} takes text or numbers, not {other}")),
    }
}

fn position(identity: &str, start: Start) -> Result<Position> {
    match (u64::from_str_radix(identity, 16), start) {
        (Ok(identity), Start::At(offset)) => Ok(Position { identity: Identity(identity), offset }),
        _ => Err(error!(Invalid, "give the identity and the offset that a batch's metadata gave")),
    }
}
