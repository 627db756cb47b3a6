//! Rows' times as nanoseconds, whatever their column's type.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray};
use tabletide_model::batch::fixed_bytes;
use tabletide_model::convert::to_type;
use tabletide_model::{ColumnType, Definition, Nanos, Result, Time, Times, Unit, error};

const DAY: Nanos = 86_400_000_000_000;

/// A table's time column.
#[derive(Clone, Copy)]
pub(crate) struct TimeColumn {
    pub(crate) position: usize,
    /// Nanoseconds in one of its steps.
    step: Nanos,
    pub(crate) has_zone: bool,
}

impl TimeColumn {
    pub(crate) fn of(definition: &Definition) -> Option<Self> {
        let position = definition.schema.position(definition.time_column.as_ref()?).ok()?;
        Some(match &definition.schema.columns()[position].column_type {
            ColumnType::Timestamp(unit, zone) => {
                Self { position, step: unit.nanos(), has_zone: zone.is_some() }
            }
            _ => Self { position, step: DAY, has_zone: false },
        })
    }

    /// Each row's time. Those beyond the reach of nanoseconds are held at its ends.
    pub(crate) fn read(self, column: &ArrayRef) -> Vec<Nanos> {
        let scale = |steps: i64| steps.saturating_mul(self.step).max(Times::NULL + 1);
        let mut times: Vec<Nanos> = match fixed_bytes(column).expect("times have a fixed width") {
            (bytes, 4) => {
                bytes.as_chunks().0.iter().map(|b| scale(i32::from_le_bytes(*b).into())).collect()
            }
            (bytes, _) => {
                bytes.as_chunks().0.iter().map(|b| scale(i64::from_le_bytes(*b))).collect()
            }
        };
        for (time, valid) in times.iter_mut().zip(column.nulls().into_iter().flatten()) {
            *time = if valid { *time } else { Times::NULL };
        }
        times
    }

    pub(crate) fn span(self, column: &ArrayRef) -> Option<Times> {
        self.read(column).into_iter().map(Times::at).reduce(Times::union)
    }
}

/// Reads `since` or `until` for a table with this time column, or for commit time.
pub(crate) fn moment(time: &Time, column: Option<TimeColumn>) -> Result<Nanos> {
    let text = match time {
        Time::Nanos(nanos) => return Ok(*nanos),
        Time::Text(text) => Arc::new(StringArray::from(vec![text.as_str()])) as ArrayRef,
    };
    let zoned = column.is_none_or(|column| column.has_zone);
    let read = |zoned: bool| {
        to_type(&text, &ColumnType::Timestamp(Unit::Nano, zoned.then(|| "UTC".into())), None)
    };
    // There is no option that names a zone here, so say how to write the time instead.
    let parsed = read(zoned).map_err(|error| match (read(!zoned), zoned) {
        (Ok(_), true) => {
            error!(Value, "the table's times have a zone, so give one, as in 2027-01-31T09:30:00Z")
        }
        (Ok(_), false) => {
            error!(Value, "the table's times have no zone, so give the time without a zone")
        }
        (Err(_), _) => error,
    })?;
    Ok(TimeColumn { position: 0, step: 1, has_zone: false }.read(&parsed)[0])
}
