//! Refuses SQL that would overflow the stack, or that stands for a vast plan. Neither parsing nor
//! planning can be stopped once it has begun.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::sql::sqlparser::ast::FunctionArguments::List;
use datafusion::sql::sqlparser::ast::{Expr, Function, ObjectName, Query, Select, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tabletide_model::limits::{COLUMNS, SQL_NESTING};
use tabletide_model::{Error, Result, ensure, error};

/// Tables that a query reads, with each `WITH` query written out wherever it is used.
const READS: usize = 4096;
/// All of a table's columns, and its offsets.
const SELECTED: usize = COLUMNS + 1;
/// Their last argument is the text of an Arrow type.
const CASTS: [&str; 2] = ["arrow_cast", "arrow_try_cast"];
const TYPE_BYTES: usize = 256;
const TYPE_NESTING: usize = 32;

/// For what nests without the parser counting it: `EXPLAIN EXPLAIN …`, and `int[][]…`.
pub(crate) fn check_words(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut explains, mut brackets) = (0, 0);
    for word in tokens {
        match &word.token {
            Token::Word(word) if word.keyword == Keyword::EXPLAIN => explains += 1,
            Token::LBracket => brackets += 1,
            Token::RBracket | Token::Number(..) | Token::Whitespace(_) => {}
            _ => brackets = 0,
        }
        let fits = explains <= SQL_NESTING && brackets <= TYPE_NESTING;
        ensure!(fits, Limit, "the SQL is nested too deep");
    }
    Ok(())
}

/// Results are sent by threads whose stacks are small.
pub(crate) fn check_columns(schema: &Schema) -> Result<()> {
    let fits = schema.fields().iter().all(|field| depth(field.data_type()) <= TYPE_NESTING);
    ensure!(fits, Limit, "a column's type may be nested at most {TYPE_NESTING} deep");
    Ok(())
}

fn depth(data_type: &DataType) -> usize {
    use DataType as D;
    let of = |field: &FieldRef| 1 + depth(field.data_type());
    match data_type {
        D::List(item) | D::LargeList(item) | D::ListView(item) | D::LargeListView(item) => of(item),
        D::FixedSizeList(item, _) | D::Map(item, _) | D::RunEndEncoded(_, item) => of(item),
        D::Struct(fields) => fields.iter().map(of).max().unwrap_or(0),
        D::Union(fields, _) => fields.iter().map(|(_, field)| of(field)).max().unwrap_or(0),
        D::Dictionary(_, values) => 1 + depth(values),
        _ => 0,
    }
}

pub(crate) fn check(tree: &impl Visit) -> Result<()> {
    let mut gauge = Gauge { open: vec![Size::default()], ..Gauge::default() };
    tree.visit(&mut gauge).break_value().map_or(Ok(()), Err)
}

/// Of one query.
#[derive(Clone, Copy, Default)]
struct Size {
    /// How deep the visit is in its own expressions, and the deepest that it has been.
    at: usize,
    own: usize,
    /// How deep the queries are that it reads. A list of their lists is that much deeper.
    below: usize,
    reads: usize,
}

impl Size {
    fn add(&mut self, read: Self) {
        self.below = self.below.max(read.own + read.below);
        self.reads += read.reads.max(1);
    }

    fn check(self) -> ControlFlow<Error> {
        if self.own + self.below > SQL_NESTING {
            let advice = "use IN for a long chain of OR";
            return ControlFlow::Break(error!(
                Limit,
                "expressions may nest {SQL_NESTING} deep; {advice}"
            ));
        }
        if self.reads > READS {
            let how = "counting those of a WITH query each time that it is used";
            return ControlFlow::Break(error!(Limit, "a query may read {READS} tables, {how}"));
        }
        ControlFlow::Continue(())
    }
}

#[derive(Default)]
struct Gauge {
    /// The statement, and the queries that the visit is within.
    open: Vec<Size>,
    names: HashMap<*const Query, String>,
    /// The `WITH` queries so far. Those of one name count together.
    named: HashMap<String, Size>,
}

impl Gauge {
    fn change(&mut self, change: impl FnOnce(&mut Size)) -> ControlFlow<Error> {
        let size = self.open.last_mut().expect("the statement stays open");
        change(size);
        size.check()
    }
}

fn last_name(name: &ObjectName) -> Option<&str> {
    Some(&name.0.last()?.as_ident()?.value)
}

fn has_long_type(call: &Function) -> bool {
    let is_cast = |name: &str| CASTS.iter().any(|cast| cast.eq_ignore_ascii_case(name));
    matches!(&call.args, List(given) if last_name(&call.name).is_some_and(is_cast)
        && given.args.iter().skip(1).any(|text| text.to_string().len() > TYPE_BYTES))
}

impl Visitor for Gauge {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|own| (&raw const *own.query, own.alias.name.value.clone())));
        self.open.push(Size::default());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let size = self.open.pop().expect("it was opened");
        let Some(name) = self.names.remove(&&raw const *query) else {
            return self.change(|outer| outer.add(size));
        };
        self.named.entry(name).or_default().add(size);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if select.projection.len() > SELECTED {
            return ControlFlow::Break(error!(Limit, "a SELECT may list {SELECTED} columns"));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Error> {
        let read = last_name(name).and_then(|name| self.named.get(name)).copied();
        self.change(|size| size.add(read.unwrap_or_default()))
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.change(|size| (size.at, size.own) = (size.at + 1, size.own.max(size.at + 1)))
    }

    fn post_visit_expr(&mut self, expression: &Expr) -> ControlFlow<Error> {
        if matches!(expression, Expr::Function(call) if has_long_type(call)) {
            return ControlFlow::Break(error!(Limit, "a type may have at most {TYPE_BYTES} bytes"));
        }
        self.change(|size| size.at -= 1)
    }
}
