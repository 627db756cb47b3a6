//! DataFusion's errors, in the product's words.

use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use tabletide_model::{Error, OFFSET_COLUMN, error};

/// Columns that an error lists.
const LISTED: usize = 200;

/// Carries one of our errors through DataFusion.
pub(crate) fn carry(error: Error) -> DataFusionError {
    DataFusionError::External(error.into())
}

/// One of DataFusion's errors, in the product's words.
pub fn explain(error: DataFusionError) -> Error {
    let found = describe(error.find_root());
    match error.iter().find_map(DataFusionError::diagnostic).and_then(|found| found.span) {
        Some(span) => found.within(position(span.start.line, span.start.column)),
        None => found,
    }
}

pub(crate) fn position(line: u64, column: u64) -> String {
    match line {
        0 | 1 => format!("at character {column}"),
        _ => format!("at line {line}, character {column}"),
    }
}

fn describe(error: &DataFusionError) -> Error {
    use DataFusionError as E;
    match error {
        E::Collection(errors) if !errors.is_empty() => describe(errors[0].find_root()),
        E::External(ours) if let Some(ours) = ours.downcast_ref::<Error>() => ours.clone(),
        E::ResourcesExhausted(_) => error!(
            Limit,
            "the query needs more memory than the server allows; select fewer rows or groups, or \
             raise --query-memory"
        ),
        E::SQL(error, _) => match &**error {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                let hint = text
                    .contains("found: /")
                    .then_some("; quote a name that has slashes, as in \"md/trades\"");
                error!(Sql, "{}{}", text.replace("sql parser error: ", ""), hint.unwrap_or(""))
            }
            ParserError::RecursionLimitExceeded => error!(Limit, "the SQL is nested too deep"),
        },
        E::SchemaError(error, _) => match &**error {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let names = valid_fields.iter().map(|column| column.name.as_str());
                error!(Sql, "there is no column {:?}{}", field.flat_name(), columns(names))
            }
            other => error!(Sql, "{other}"),
        },
        E::ArrowError(error, _) => match &**error {
            ArrowError::DivideByZero => error!(Sql, "division by zero"),
            other => error!(Sql, "{other}"),
        },
        other => error!(Sql, "{}", other.message().trim().replace(['\n', '\t'], " ")),
    }
}

/// The end of a message that says which columns exist.
pub(crate) fn columns<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut seen = std::collections::HashSet::new();
    let mut names: Vec<_> = names.filter(|&n| n != OFFSET_COLUMN && seen.insert(n)).collect();
    if names.len() > LISTED {
        names.splice(LISTED.., ["…"]);
    }
    if names.is_empty() { String::new() } else { format!("; the columns are {}", names.join(", ")) }
}
