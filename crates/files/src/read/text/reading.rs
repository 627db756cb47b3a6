//! The ways in which a column's cells might be read, in order of preference.

use tabletide_model::{ColumnType, Unit};

use crate::read::{DateOrder, DecimalMark, ReadOptions};

/// The convention that settles `1,234` or `01/02/2024`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Mark(DecimalMark),
    Order(DateOrder),
}

impl Style {
    pub(super) const POINT: Self = Self::Mark(DecimalMark::Point);

    pub(super) fn rival(self) -> Self {
        match self {
            Self::POINT => Self::Mark(DecimalMark::Comma),
            Self::Mark(_) => Self::POINT,
            Self::Order(DateOrder::Dmy) => Self::Order(DateOrder::Mdy),
            Self::Order(_) => Self::Order(DateOrder::Dmy),
        }
    }

    /// What to tell a user whose cell could be read either way.
    pub(super) fn question(self) -> &'static str {
        match self {
            Self::Mark(_) => {
                "may have a fraction or thousands; give --decimal-mark point or --decimal-mark comma"
            }
            Self::Order(_) => {
                "may have the day or the month first; give --date-order dmy or --date-order mdy"
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The table or the user gave the type.
    Given,
    /// The type is being tried, so cells must look like it and not merely fit it.
    Guessed,
    /// The column has shown no value yet, and is text unless it does.
    Blank,
}

/// One way to read a column.
#[derive(Clone)]
pub(super) struct Reading {
    pub(super) column_type: ColumnType,
    pub(super) origin: Origin,
    pub(super) style: Option<Style>,
    /// Whether the rival style has been ruled out by the user or by another column.
    pub(super) is_settled: bool,
}

/// The readings of a column whose type is known.
pub(super) fn given(column_type: &ColumnType, options: &ReadOptions) -> Vec<Reading> {
    styled(column_type, Origin::Given, options).collect()
}

/// The readings of a new column. The last one, text, takes every cell.
pub(super) fn guesses(json: bool, options: &ReadOptions) -> Vec<Reading> {
    use ColumnType::*;
    let mut types = vec![Int64, UInt64, Decimal(38, 0), Float64, Bool, Date];
    let zones = match &options.zone {
        Some(zone) => vec![Some(zone.as_str().into())],
        None => vec![None, Some("UTC".into())],
    };
    for zone in zones {
        // Nanoseconds end in 2262, and 9999-12-31 is a common way to say "never".
        types.extend([Unit::Nano, Unit::Micro].map(|unit| Timestamp(unit, zone.clone())));
    }
    types.extend([Time(Unit::Nano), Uuid]);
    if json {
        let items =
            [Int64, UInt64, Float64, Bool, String, List(Int64.into()), List(Float64.into())];
        types.extend(items.map(|item| List(item.into())));
    }
    let mut guesses: Vec<_> =
        types.iter().flat_map(|t| styled(t, Origin::Guessed, options)).collect();
    // 1.234 is a float with a point before it is an integer with thousands.
    let numbers = guesses.iter().take_while(|r| matches!(r.style, Some(Style::Mark(_)))).count();
    guesses[..numbers].sort_by_key(|reading| reading.style != Some(Style::POINT));
    let text = |origin| styled(&String, origin, options);
    text(Origin::Blank).chain(guesses).chain(text(Origin::Given)).collect()
}

fn styled(
    column_type: &ColumnType,
    origin: Origin,
    options: &ReadOptions,
) -> impl Iterator<Item = Reading> {
    use ColumnType::*;
    let is_number =
        column_type.is_integer() || matches!(column_type, Float32 | Float64 | Decimal(..));
    let (chosen, usual) = match column_type {
        Date | Timestamp(..) => {
            (options.date_order.map(Style::Order), Some(Style::Order(DateOrder::Dmy)))
        }
        _ if is_number => (options.decimal_mark.map(Style::Mark), Some(Style::POINT)),
        _ => (None, None),
    };
    let rival = usual.filter(|_| chosen.is_none()).map(|usual| Some(usual.rival()));
    [chosen.or(usual)].into_iter().chain(rival).map(move |style| Reading {
        column_type: column_type.clone(),
        origin,
        style,
        is_settled: chosen.is_some(),
    })
}
