//! Adds rows to a table.

use tabletide_model::{Result, Subject, ensure, error};

use super::{Arguments, Function, vectors};
use crate::script::Machine;
use crate::value::{Object, Table, Vector};

pub(super) const ALL: &[Function] = &[
    acts!("tableInsert", "table ...", table_insert),
    acts!("append!", "table newData", append),
    acts!("insert into", "table columns ...", insert_into),
];

/// The `table` argument, which may be a name, and the variable that it is in.
pub(super) fn target(machine: &Machine, given: &Arguments) -> Result<(Object, Option<String>)> {
    let (value, variable) = match given.get("table").as_text() {
        Ok(name) => (machine.resolve(&name)?, Some(name)),
        Err(_) => (given.get("table").clone(), given.given("table").variable.clone()),
    };
    Ok((value, variable.filter(|name| machine.variable(name).is_some())))
}

async fn table_insert(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let (table, variable) = target(machine, &given)?;
    let mut values = given.rest();
    if let [only] = &mut values[..] {
        *only = machine.load(only.clone()).await?;
    }
    let (count, _) =
        add(machine, table, variable, |table, needed| table.conform(&values, needed)).await?;
    Ok(Object::whole(count as i64))
}

async fn append(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let new = machine.load(given.get("newData").clone()).await?;
    let longer = match given.get("table") {
        Object::Vector(old) => {
            Object::Vector(Vector::concat(old.kind, &[old.clone(), new.column(old.kind)?])?)
        }
        Object::Tuple(old) => {
            vectors::join(&Object::Tuple(old.clone()), &Object::tuple(vec![new])?)?
        }
        _ => {
            let (table, variable) = target(machine, &given)?;
            let rows = |table: &Table, needed| table.conform(&[new], needed);
            return add(machine, table, variable, rows).await.map(|(_, table)| table);
        }
    };
    given.given("table").variable.iter().try_for_each(|name| machine.set(name, longer.clone()))?;
    Ok(longer)
}

/// Each further argument is a tuple with a value or a vector for each column.
async fn insert_into(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let (table, variable) = target(machine, &given)?;
    let names = given.optional("columns", Object::as_texts)?;
    let rows = |table: &Table, needed| {
        let mut parts = vec![Vec::new(); table.columns.len()];
        for values in given.rest() {
            let values = values.items()?;
            let values =
                names.as_ref().map_or(Ok(values.clone()), |n| table.arrange(n, &values))?;
            parts
                .iter_mut()
                .zip(table.conform(&values, needed)?)
                .for_each(|(all, more)| all.push(more));
        }
        table
            .types()
            .into_iter()
            .zip(parts)
            .map(|(kind, parts)| Vector::concat(kind, &parts))
            .collect()
    };
    add(machine, table, variable, rows).await.map(|_| Object::Void)
}

/// Adds the rows that `conform` makes, given the table's columns and how many must be given.
/// Returns how many were added, and the table as it then is.
async fn add(
    machine: &mut Machine,
    table: Object,
    variable: Option<String>,
    conform: impl FnOnce(&Table, usize) -> Result<Vec<Vector>>,
) -> Result<(u64, Object)> {
    let own = match &table {
        Object::Shared(subject) => return Ok((publish(machine, subject, conform).await?, table)),
        Object::Table(own) => own,
        other => return Err(other.not("a table")),
    };
    let is_keyed = own.stream.as_ref().is_some_and(|stream| !stream.key.is_empty());
    ensure!(!is_keyed, Invalid, "share a keyed stream table before adding rows to it");
    let new = conform(own, own.columns.len())?;
    let count = new[0].len() as u64;
    let both =
        own.columns.iter().zip(new).map(|(old, new)| Vector::concat(old.kind, &[old.clone(), new]));
    let longer = Table::new(own.names.iter().zip(both.collect::<Result<Vec<_>>>()?))?;
    let longer = Object::from(Table { stream: own.stream.clone(), ..longer });
    let variable = variable.ok_or_else(|| error!(Invalid, "put the table in a variable first"))?;
    machine.set(&variable, longer.clone()).map(|()| (count, longer))
}

pub(super) async fn publish(
    machine: &mut Machine,
    subject: &Subject,
    conform: impl FnOnce(&Table, usize) -> Result<Vec<Vector>>,
) -> Result<u64> {
    let session = machine.session()?.clone();
    machine.puts.publish(&session, subject, conform, machine.is_unheard).await
}
