//! Makes a connection's own tables, and describes any.

use tabletide_model::{Result, ensure};

use super::{Arguments, Function};
use crate::limits::check_size;
use crate::script::Machine;
use crate::value::{Base, Object, Stream, Table, Vector};

pub(super) const ALL: &[Function] = &[
    computes!("table", "...", |given| make(given).map(Object::from)),
    computes!("streamTable", "...", |given| stream(given, Vec::new())),
    computes!("keyedStreamTable", "keyColumn ...", |given| {
        stream(given, given.read("keyColumn", Object::as_texts)?)
    }),
    acts!("schema", "table", schema),
    acts!("columnNames", "table", column_names),
    acts!("size", "X", size),
    acts!("rows", "X", size),
    acts!("typestr", "X", async |_, given: Arguments| Ok(Object::text(given.get("X").type_name()))),
    acts!("getStreamTableTimestamp", "streamTable", stamped_column),
];

fn make(given: &Arguments) -> Result<Table> {
    match &given.rest()[..] {
        [sizes @ Object::Pair(_), names, types] => {
            declared(sizes.nth(1)?.as_count()?, names, types)
        }
        [Object::Table(table)] => Ok(Table { stream: None, ..Table::clone(table) }),
        values => {
            let each = given.more.iter().enumerate();
            let names = each.map(|(nth, column)| {
                column.alias.clone().or(column.variable.clone()).unwrap_or(format!("col{nth}"))
            });
            Table::of(names.collect(), values)
        }
    }
}

/// `table(capacity:size, names, types)`.
fn declared(rows: usize, names: &Object, types: &Object) -> Result<Table> {
    Table::check_width(names.len())?;
    ensure!(names.len() == types.len(), Invalid, "give one type for each column");
    check_size(rows, names.len() * Base::Uuid.width())?;
    let column = |(name, kind): (String, Object)| {
        let blank = kind.as_type().and_then(Vector::blank).map_err(|e| e.within(&name))?;
        Ok((name, blank.cycle(rows)?))
    };
    Table::new(
        names
            .as_texts()?
            .into_iter()
            .zip(types.items()?)
            .map(column)
            .collect::<Result<Vec<_>>>()?,
    )
}

fn stream(given: &Arguments, key: Vec<String>) -> Result<Object> {
    let table = make(given)?;
    table.schema()?;
    let key = key.iter().map(|name| table.spelling(name)).collect::<Result<_>>()?;
    Ok(Table { stream: Some(Stream { key, filter_column: None }), ..table }.into())
}

async fn schema(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let table = machine.outline(given.get("table"))?;
    let types = table.types();
    let codes: Vec<_> = types.iter().map(|kind| i32::from(kind.code())).collect();
    let scales: Vec<_> =
        types.iter().map(|t| t.base.is_decimal().then_some(i32::from(t.scale))).collect();
    let columns = Table::new([
        ("name", Vector::texts(&table.names)),
        ("typeString", Vector::texts(types.iter().map(ToString::to_string))),
        ("typeInt", Vector::ints(codes)),
        ("extra", Vector::ints(scales)),
        ("comment", Vector::nulls(Base::String, types.len())),
    ])?;
    Object::dictionary([("colDefs", columns.into())])
}

async fn column_names(machine: &mut Machine, given: Arguments) -> Result<Object> {
    Ok(Object::Vector(Vector::texts(&machine.outline(given.get("table"))?.names)))
}

async fn size(machine: &mut Machine, given: Arguments) -> Result<Object> {
    if let Object::Shared(subject) = given.get("X")
        && let Some(rows) = machine.info(subject.as_str()).await?.rows
    {
        return Ok(Object::whole(rows as i64));
    }
    Ok(Object::whole(machine.load(given.get("X").clone()).await?.len() as i64))
}

/// The writers ask which column the server fills in with the time. None is.
async fn stamped_column(machine: &mut Machine, given: Arguments) -> Result<Object> {
    machine.outline(given.get("streamTable")).map(|_| Object::text(""))
}
