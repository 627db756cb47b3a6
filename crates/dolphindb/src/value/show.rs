//! Values as DolphinDB spells them.

use std::fmt;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int8Type};
use arrow_cast::display::array_value_to_string;
use chrono::DateTime;

use super::{Base, Object, Vector};

fn layout(base: Base) -> &'static str {
    match base {
        Base::Date => "%Y.%m.%d",
        Base::Month => "%Y.%mM",
        Base::Time => "%H:%M:%S%.3f",
        Base::Minute => "%H:%Mm",
        Base::Second => "%H:%M:%S",
        Base::NanoTime => "%H:%M:%S%.9f",
        Base::DateHour => "%Y.%m.%dT%H",
        Base::DateTime => "%Y.%m.%dT%H:%M:%S",
        Base::Timestamp => "%Y.%m.%dT%H:%M:%S%.3f",
        _ => "%Y.%m.%dT%H:%M:%S%.9f",
    }
}

impl Vector {
    /// One element. Null is empty.
    pub(crate) fn spell(&self, row: usize) -> String {
        let (base, array) = (self.kind.base, &self.array);
        let usual = || array_value_to_string(array, row).unwrap_or_default();
        match base {
            _ if self.is_null(row) => String::new(),
            _ if self.kind.depth > 0 => usual(),
            Base::Char => match array.as_primitive::<Int8Type>().value(row) {
                code @ 32..=126 => char::from(code as u8).into(),
                code => code.to_string(),
            },
            Base::Float | Base::Double => usual().trim_end_matches(".0").into(),
            Base::Blob => String::from_utf8_lossy(array.as_binary::<i32>().value(row)).into(),
            Base::Uuid => {
                let hex = usual();
                [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
            }
            Base::Complex => {
                match array.as_list::<i32>().value(row).as_primitive::<Float64Type>().values()[..] {
                    [real, imaginary] => format!("{real}{imaginary:+}i"),
                    _ => usual(),
                }
            }
            _ if base.is_temporal() => self.spell_time(row).unwrap_or_else(usual),
            _ => usual(),
        }
    }

    fn spell_time(&self, row: usize) -> Option<String> {
        let (nanos, second) = (self.slice(row, 1).nanos().ok()?.value(0), 1_000_000_000);
        let seconds = nanos.div_euclid(second).try_into().ok()?;
        let time = DateTime::from_timestamp(seconds, nanos.rem_euclid(second) as u32)?;
        Some(time.format(layout(self.kind.base)).to_string())
    }
}

impl Object {
    /// What `typestr` gives.
    pub(crate) fn type_name(&self) -> String {
        match self {
            Self::Void => "VOID".into(),
            Self::Scalar(one) => one.kind.base.name().into(),
            Self::Vector(all) if all.kind.base == Base::String => format!("{} VECTOR", all.kind),
            Self::Vector(all) => format!("FAST {} VECTOR", all.kind),
            Self::Pair(both) => format!("{} PAIR", both.kind),
            Self::Set(all) => format!("{} SET", all.kind),
            Self::Tuple(_) => "ANY VECTOR".into(),
            Self::Dictionary(_) => "DICTIONARY".into(),
            Self::Matrix(..) => "MATRIX".into(),
            Self::Table(table) if table.stream.is_none() => "IN-MEMORY TABLE".into(),
            Self::Table(_) | Self::Shared(_) => "STREAMING TABLE".into(),
            Self::Type(_) => "TYPE".into(),
            Self::Duration(_) => "DURATION".into(),
            Self::Server(_) => "HANDLE".into(),
            Self::Function(..) => "FUNCTIONDEF".into(),
        }
    }

    /// Text is in quotes within another object.
    fn quoted(&self) -> String {
        match self {
            Self::Scalar(one) if one.kind.base.is_text() => format!("\"{self}\""),
            _ => self.to_string(),
        }
    }

    fn list_items(&self, f: &mut fmt::Formatter<'_>, between: &str) -> fmt::Result {
        (0..self.len()).try_for_each(|nth| {
            let item = self.nth(nth).map_err(|_| fmt::Error)?.quoted();
            write!(f, "{}{item}", if nth == 0 { "" } else { between })
        })
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut within = |open: &str, between, close: &str| {
            f.write_str(open)?;
            self.list_items(f, between)?;
            f.write_str(close)
        };
        match self {
            Self::Void => Ok(()),
            Self::Vector(_) => within("[", ",", "]"),
            Self::Tuple(_) => within("(", ",", ")"),
            Self::Set(_) => within("set(", ",", ")"),
            Self::Pair(_) => within("", " : ", ""),
            Self::Scalar(one) => f.write_str(&one.spell(0)),
            Self::Dictionary(parts) => (0..self.len()).try_for_each(|nth| {
                let [key, value] = [0, 1].map(|part| parts[part].nth(nth).unwrap_or_default());
                write!(f, "{}{key}->{value}", if nth == 0 { "" } else { "\n" })
            }),
            Self::Table(table) => {
                f.write_str(&table.names.join(" "))?;
                (0..table.rows()).try_for_each(|row| {
                    let cells: Vec<_> = table.columns.iter().map(|c| c.spell(row)).collect();
                    write!(f, "\n{}", cells.join(" "))
                })
            }
            Self::Matrix(_, parts) => parts[2].fmt(f),
            Self::Shared(subject) => subject.fmt(f),
            Self::Type(kind) => kind.fmt(f),
            Self::Duration(duration) => write!(f, "{duration:?}"),
            Self::Server(server) => write!(f, "Conn[{server}]"),
            Self::Function(name, _) => f.write_str(name),
        }
    }
}
