//! From one type to another: without loss where rows are stored, and with it where a script asks.

use std::net::IpAddr;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, Float64Array, Int64Array, StringArray};
use arrow_schema::DataType;
use tabletide_model::convert::to_type;
use tabletide_model::{Error, Result, ensure, error};

use super::ticks::month_of;
use super::vector::strictly;
use super::{Base, DAY, Type, Vector};
use crate::limits::check_size;

/// The most bytes that the text of a number or a time takes.
const SPELLED_BYTES: usize = 48;

impl Vector {
    /// The same values as another type, or an error if one would change.
    pub(crate) fn to(&self, kind: impl Into<Type>) -> Result<Self> {
        let kind = kind.into();
        if self.kind == kind {
            return Ok(self.clone());
        }
        check_size(self.len(), kind.base.width())?;
        let (from, to) = (self.kind.base, kind.base);
        match (from, to) {
            _ if self.array.logical_null_count() == self.len() => Ok(Self::nulls(kind, self.len())),
            _ if self.kind.depth != kind.depth => Err(self.mismatch(kind)),
            _ if kind.depth > 0 => self.with_items(|items| items.to(kind.item())),
            (Base::String, Base::Symbol) => Ok(Self { kind, ..self.clone() }),
            (Base::Symbol, _) => Self { kind: Base::String.into(), ..self.plain()? }.to(kind),
            (Base::String, Base::Blob) => self.by_arrow(kind),
            (Base::String, Base::IpAddr) => self.respelled(kind, address),
            (Base::String, _) if to.is_temporal() => {
                self.respelled(from.into(), |text| Ok(iso(text, to)))?.checked(kind)
            }
            (Base::Bool, _) if to.is_number() => Self::longs(self.ticks()?).to(kind),
            (_, Base::Bool) if from.is_integer() => {
                let ticks = self.ticks()?;
                let fit = ticks.iter().flatten().all(|tick| tick == 0 || tick == 1);
                ensure!(fit, Value, "only 0 and 1 fit BOOL");
                Self::from_ticks(kind, ticks)
            }
            _ if from.is_integer() && to.is_temporal() => Self::from_ticks(kind, self.ticks()?),
            // In pandas, a time of day is a time on the first day of 1970.
            _ if from.is_temporal() && !from.is_time_of_day() && to.is_time_of_day() => {
                let nanos = self.to(Base::NanoTimestamp)?.ticks()?;
                Self::from_ticks(Base::NanoTime, nanos)?.to(kind)
            }
            _ => self.checked(kind),
        }
    }

    fn checked(&self, kind: Type) -> Result<Self> {
        let converted = Self { kind, array: to_type(&self.array, &kind.column_type()?, None)? };
        match kind.base {
            Base::Month | Base::Minute | Base::DateHour => converted.ticks().map(|_| converted),
            _ => Ok(converted),
        }
    }

    /// As a cast in a script does it: numbers are rounded, and times are cut short.
    pub(crate) fn cast(&self, kind: impl Into<Type>) -> Result<Self> {
        let kind = kind.into();
        check_size(self.len(), kind.base.width())?;
        let (from, to) = (self.kind.base, kind.base);
        match (from, to) {
            _ if self.kind == kind || self.kind.depth != kind.depth => self.to(kind),
            _ if kind.depth > 0 => self.with_items(|items| items.cast(kind.item())),
            _ if to.is_text() && from.width() > 0 => {
                check_size(self.len(), SPELLED_BYTES)?;
                Self::texts((0..self.len()).map(|row| self.spell(row))).to(kind)
            }
            _ if from.is_temporal() && to.is_temporal() => self.floored(kind),
            _ if from.is_temporal() && to.is_number() => Self::longs(self.ticks()?).cast(kind),
            (Base::Bool, _) => self.to(kind),
            _ if (from.is_float() || from.is_decimal()) && to.is_integer() => {
                let rounded: Float64Array = self.floats()?.unary(f64::round);
                Self::doubles(rounded).by_arrow(kind)
            }
            _ if from.is_number() && to.is_number() => self.by_arrow(kind),
            _ => self.to(kind),
        }
    }

    /// Of numbers: the nearest floats.
    pub(crate) fn floats(&self) -> Result<Float64Array> {
        Ok(strictly(&self.array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
    }

    fn by_arrow(&self, kind: Type) -> Result<Self> {
        Ok(Self { kind, array: strictly(&self.array, &kind.arrow())? })
    }

    fn with_items(&self, change: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let (items, ends) = self.items();
        change(items)?.grouped(ends.clone(), self.array.nulls().cloned())
    }

    fn respelled(&self, kind: Type, spell: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let texts = self.array.as_string::<i32>().iter().map(|text| text.map(&spell).transpose());
        Ok(Self::new(kind, texts.collect::<Result<StringArray>>()?))
    }

    fn floored(&self, kind: Type) -> Result<Self> {
        let (from, to) = (self.kind.base, kind.base);
        let has_no_time = matches!(from, Base::Date | Base::Month);
        if if to.is_time_of_day() { has_no_time } else { from.is_time_of_day() } {
            return Err(self.mismatch(kind));
        }
        let tick = |nanos: i128| {
            let nanos = if to.is_time_of_day() { nanos.rem_euclid(DAY.into()) } else { nanos };
            let tick = nanos.div_euclid(to.step()?.into()).try_into().ok()?;
            if to == Base::Month { month_of(tick) } else { Some(tick) }
        };
        let overflow = || error!(Value, "{kind} overflows");
        let ticks: Int64Array = self.nanos()?.try_unary(|n| tick(n).ok_or_else(overflow))?;
        Self::from_ticks(kind, ticks)
    }

    fn mismatch(&self, kind: Type) -> Error {
        error!(Value, "{} cannot be made {kind}", self.kind)
    }
}

/// One address has one spelling.
fn address(text: &str) -> Result<String> {
    let parsed = text.parse::<IpAddr>();
    parsed.map(|ip| ip.to_string()).map_err(|_| error!(Value, "{text:.60} is not an IP address"))
}

/// DolphinDB's spelling of a time as ISO 8601.
fn iso(text: &str, base: Base) -> String {
    let has_dots = !base.is_time_of_day() && text.as_bytes().get(4) == Some(&b'.');
    let text = text.trim_end_matches(['M', 'm']).replacen('.', "-", if has_dots { 2 } else { 0 });
    match (base, text.len()) {
        (Base::Month, 7) => text + "-01",
        (Base::Minute, 5) => text + ":00",
        (Base::DateHour, 13) => text + ":00:00",
        _ => text,
    }
}
