//! Keeps `_offset` out of `*`. DataFusion has no hidden columns, so a query that names it is
//! given tables that have it, and each `*` over such a table is told to leave it out.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, JoinConstraint, JoinOperator, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind as Kind, Statement, TableFactor, TableWithJoins, VisitMut,
    VisitorMut, WildcardAdditionalOptions,
};
use tabletide_model::{Error, OFFSET_COLUMN, Result, error};

/// `tables` are the names, as the query spells them, of those that have been given offsets.
pub(crate) fn hide(query: &mut Statement, tables: &[String]) -> Result<()> {
    query.visit(&mut Hide(tables)).break_value().map_or(Ok(()), Err)
}

struct Hide<'a>(&'a [String]);

/// Something that a `SELECT` reads from.
struct Source {
    name: Option<Ident>,
    has_offsets: bool,
}

/// The sources of one `SELECT`, and whether any are joined on columns of the same name.
#[derive(Default)]
struct Sources {
    all: Vec<Source>,
    using: bool,
    natural: bool,
}

fn last(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

fn refuse(what: &str, remedy: &str) -> ControlFlow<Error> {
    ControlFlow::Break(error!(Sql, "{what} cannot be used with {OFFSET_COLUMN}; {remedy}"))
}

impl Hide<'_> {
    fn gather(&self, from: &TableWithJoins, sources: &mut Sources) {
        for join in &from.joins {
            use JoinOperator::*;
            if let Join(how) | Inner(how) | Left(how) | LeftOuter(how) | Right(how)
            | RightOuter(how) | FullOuter(how) = &join.join_operator
            {
                sources.using |= matches!(how, JoinConstraint::Using(_));
                sources.natural |= matches!(how, JoinConstraint::Natural);
            }
        }
        for factor in [&from.relation].into_iter().chain(from.joins.iter().map(|j| &j.relation)) {
            let (name, alias) = match factor {
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    self.gather(table_with_joins, sources);
                    continue;
                }
                TableFactor::Table { name, alias, .. } => (last(name), alias.as_ref()),
                TableFactor::Derived { alias, .. } => (None, alias.as_ref()),
                _ => (None, None),
            };
            let has_offsets = name.is_some_and(|name| self.0.contains(&name.value));
            let name = alias.map(|alias| &alias.name).or(name).cloned();
            sources.all.push(Source { name, has_offsets });
        }
    }
}

fn without_offsets(mut options: WildcardAdditionalOptions) -> WildcardAdditionalOptions {
    let mut names = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    names.retain(|name| last(name).is_none_or(|name| name.value != OFFSET_COLUMN));
    names.push(Ident::new(OFFSET_COLUMN).into());
    WildcardAdditionalOptions { opt_exclude: Some(ExcludeSelectItem::Multiple(names)), ..options }
}

impl VisitorMut for Hide<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let mut named = query.with.iter().flat_map(|with| &with.cte_tables);
        match named.any(|cte| self.0.contains(&cte.alias.name.value)) {
            true => refuse("a WITH query that has a table's name", "give it another name"),
            false => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut sources = Sources::default();
        select.from.iter().for_each(|from| self.gather(from, &mut sources));
        let with_offsets: Vec<_> = sources.all.iter().filter(|source| source.has_offsets).collect();
        if with_offsets.is_empty() {
            return ControlFlow::Continue(());
        } else if sources.natural {
            return refuse("NATURAL JOIN", "join with ON");
        }
        let has_offsets = |name: &ObjectName| {
            let name = last(name).map(|name| &name.value);
            with_offsets.iter().any(|source| source.name.as_ref().map(|n| &n.value) == name)
        };
        let qualified = |name: ObjectName, options| {
            let options = if has_offsets(&name) { without_offsets(options) } else { options };
            SelectItem::QualifiedWildcard(Kind::ObjectName(name), options)
        };
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) if sources.all.len() == 1 => {
                    select.projection.push(SelectItem::Wildcard(without_offsets(options)));
                }
                SelectItem::Wildcard(options) => {
                    for source in &sources.all {
                        let Some(name) = source.name.clone().filter(|_| !sources.using) else {
                            return refuse(
                                "* over this join",
                                "name the columns, or write TABLE.*",
                            );
                        };
                        select.projection.push(qualified(name.into(), options.clone()));
                    }
                }
                SelectItem::QualifiedWildcard(Kind::ObjectName(name), options) => {
                    select.projection.push(qualified(name, options));
                }
                other => select.projection.push(other),
            }
        }
        ControlFlow::Continue(())
    }
}
