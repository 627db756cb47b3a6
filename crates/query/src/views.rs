//! `CREATE VIEW` and `DROP VIEW`, as queries that have no result.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ObjectName, ObjectType};
use futures::{FutureExt, StreamExt};
use tabletide_engine::{Query, Session};
use tabletide_model::{Result, Subject, ensure, error};

use crate::parse::{self, Text};

/// Like any query, it is run only once its rows are asked for.
pub(crate) fn statement(session: Session, words: Text, text: String) -> Result<Query> {
    let Statement::Statement(statement) = words.only_statement()? else {
        return Err(parse::refused());
    };
    let run = match *statement {
        ast::Statement::CreateView(view) => {
            let plain = !(view.or_replace || view.or_alter);
            ensure!(plain, Sql, "a view cannot be replaced; drop it, and create it again");
            ensure!(!view.temporary, Sql, "a view cannot be temporary");
            let (subject, exist_ok) = (subject(&view.name)?, view.if_not_exists);
            async move { session.create_view(subject, &text, exist_ok).await }.boxed()
        }
        ast::Statement::Drop {
            object_type: ObjectType::View | ObjectType::MaterializedView,
            if_exists,
            names,
            cascade,
            ..
        } => {
            ensure!(
                names.len() == 1 && !cascade,
                Sql,
                "drop one view at a time, those that read it first"
            );
            let subject = subject(&names[0])?;
            async move { session.drop_view(&subject, if_exists).await }.boxed()
        }
        _ => return Err(parse::refused()),
    };
    let none = Arc::new(Schema::empty());
    let failure = run.into_stream().filter_map(|done| async { done.err().map(Err) });
    Ok(Query::new(none.clone(), none, failure.boxed()))
}

fn subject(name: &ObjectName) -> Result<Subject> {
    let only = name.0.first().and_then(|part| part.as_ident()).filter(|_| name.0.len() == 1);
    only.ok_or_else(|| error!(Sql, "put a name with dots or slashes in double quotes: {name}"))?
        .value
        .parse()
}
