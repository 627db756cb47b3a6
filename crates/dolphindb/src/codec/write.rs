//! Writes objects.

use bytes::BufMut;
use tabletide_model::Result;

use super::{Cells, form};
use crate::value::{Base, Object, Table, Vector};

/// Begins a tuple of so many objects.
pub(crate) fn write_tuple_head(count: usize, out: &mut Vec<u8>) {
    out.put_slice(&[Base::Any as u8, form::VECTOR]);
    out.put_i32_le(count as i32);
    out.put_i32_le(1);
}

pub(crate) fn write_object(object: &Object, out: &mut Vec<u8>) -> Result<()> {
    let code = |part: &Object| part.elements().map_or(Base::Any as u8, |all| all.kind.code());
    match object {
        Object::Void => out.put_slice(&[Base::Void as u8, form::SCALAR, 1]),
        Object::Scalar(one) => Cells::new(one)?.write_row(0, out)?,
        Object::Vector(all) => write_vector(all, out)?,
        Object::Pair(both) => Cells::new(both)?.write(form::PAIR, 0..2, out)?,
        Object::Set(all) => {
            out.put_slice(&[code(object), form::SET]);
            write_vector(all, out)?;
        }
        Object::Tuple(items) => {
            write_tuple_head(items.len(), out);
            items.iter().try_for_each(|item| write_object(item, out))?;
        }
        Object::Dictionary(parts) => {
            out.put_slice(&[code(&parts[1]), form::DICTIONARY]);
            parts.iter().try_for_each(|part| write_object(part, out))?;
        }
        Object::Matrix(shape, parts) => {
            let (head, values) = ([code(&parts[2]), form::MATRIX], parts[2].vector()?);
            out.put_slice(&head);
            out.put_u8(u8::from(!parts[0].is_null()) | u8::from(!parts[1].is_null()) << 1);
            let mut labels = parts[..2].iter().filter(|labels| !labels.is_null());
            labels.try_for_each(|labels| write_object(labels, out))?;
            out.put_slice(&head);
            shape.iter().for_each(|&count| out.put_i32_le(count));
            Cells::new(&values)?.write_values(0..values.len(), out)?;
        }
        Object::Table(table) => write_table(table, out)?,
        Object::Type(kind) => write_object(&Object::int(kind.code().into()), out)?,
        Object::Shared(_) | Object::Duration(_) | Object::Server(_) | Object::Function(..) => {
            write_object(&Object::text(object.to_string()), out)?;
        }
    }
    Ok(())
}

fn write_vector(vector: &Vector, out: &mut Vec<u8>) -> Result<()> {
    Cells::new(vector)?.write_vector(0..vector.len(), out)
}

fn write_table(table: &Table, out: &mut Vec<u8>) -> Result<()> {
    out.put_slice(&[Base::Void as u8, form::TABLE]);
    out.put_i32_le(table.rows() as i32);
    out.put_i32_le(table.columns.len() as i32);
    // The table's own name is empty.
    out.put_u8(0);
    Cells::new(&Vector::texts(&table.names))?.write_values(0..table.names.len(), out)?;
    table.names.iter().zip(&table.columns).try_for_each(|(name, column)| {
        write_vector(column, out).map_err(|error| error.within(format_args!("column {name}")))
    })
}
