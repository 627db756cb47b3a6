//! Reads SQL, within its limits.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tabletide_model::limits::{SQL_BYTES, SQL_TOKENS, SQL_WORDS};
use tabletide_model::{OFFSET_COLUMN, Result, ensure, error};

use crate::errors::{explain, position};
use crate::nesting;

/// SQL that has been cut into words.
pub(crate) struct Text(Vec<TokenWithSpan>);

impl Text {
    pub(crate) fn new(text: &str) -> Result<Self> {
        let most = SQL_BYTES >> 20;
        ensure!(text.len() <= SQL_BYTES, Limit, "SQL may have at most {most} MiB");
        let mut tokens = tokenize(text.trim_start_matches('\u{feff}'))?;
        let unnumbered = tokens
            .iter_mut()
            .filter(|word| matches!(&word.token, Token::Placeholder(p) if p == "?"));
        (1..)
            .zip(unnumbered)
            .for_each(|(nth, word)| word.token = Token::Placeholder(format!("${nth}")));
        // Chains of operators nest without the parser recursing, and even dropping them recurses.
        let words = tokens.iter().filter(|word| {
            use Token::*;
            let value = matches!(word.token, Number(..) | SingleQuotedString(_));
            !value && !matches!(word.token, Whitespace(_) | Comma | LParen | RParen)
        });
        ensure!(
            words.count() <= SQL_WORDS,
            Limit,
            "SQL may have at most {SQL_WORDS} words and operators"
        );
        nesting::check_words(&tokens).map(|()| Self(tokens))
    }

    pub(crate) fn mentions_offsets(&self) -> bool {
        self.0.iter().any(|word| matches!(&word.token, Token::Word(w) if w.value == OFFSET_COLUMN))
    }

    /// Whether it begins as `CREATE VIEW` or `DROP VIEW` does.
    pub(crate) fn is_about_views(&self) -> bool {
        let words = self.0.iter().filter(|word| !matches!(word.token, Token::Whitespace(_)));
        let mut words =
            words.map_while(|w| if let Token::Word(w) = &w.token { Some(w.keyword) } else { None });
        matches!(words.next(), Some(Keyword::CREATE | Keyword::DROP))
            && words.take(4).any(|word| word == Keyword::VIEW)
    }

    fn parse<T>(
        self,
        parse: impl FnOnce(&mut DFParser) -> datafusion::common::Result<T>,
    ) -> Result<T> {
        let end = self.0.last().map(|last| last.span.end);
        let parsed = DFParserBuilder::new(self.0).build().and_then(|mut parser| parse(&mut parser));
        parsed.map_err(explain).map_err(|error| match end {
            Some(end) if error.message().ends_with("EOF") => {
                error.within(position(end.line, end.column))
            }
            _ => error,
        })
    }

    pub(crate) fn expression(self) -> Result<ast::ExprWithAlias> {
        let expression = self.parse(|parser| parser.parse_into_expr())?;
        nesting::check(&expression.expr).map(|()| expression)
    }

    pub(crate) fn only_statement(self) -> Result<Statement> {
        let mut statements = self.parse(|parser| parser.parse_statements())?;
        ensure!(statements.len() <= 1, Sql, "give one statement at a time");
        statements.pop_front().ok_or_else(|| error!(Sql, "there is no query"))
    }

    pub(crate) fn statement(self) -> Result<Statement> {
        let mut statement = self.only_statement()?;
        nesting::check(query(&mut statement)?).map(|()| statement)
    }

    pub(crate) fn view(self) -> Result<ast::CreateView> {
        if let Statement::Statement(statement) = self.only_statement()?
            && let ast::Statement::CreateView(view) = *statement
        {
            return nesting::check(&view).map(|()| view);
        }
        Err(error!(Sql, "a view is made with CREATE VIEW name AS SELECT …"))
    }
}

/// A token takes about a hundred bytes, however short it is, so they are counted as they are made.
fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let (mut tokens, mut count) = (Vec::new(), 0);
    let counted = |token| {
        count += 1;
        // The tokenizer has no other way to be stopped. Unlike a panic, this prints nothing.
        if count > SQL_TOKENS { resume_unwind(Box::new(())) } else { token }
    };
    let mut tokenizer = Tokenizer::new(&GenericDialect, text);
    let cut = || tokenizer.tokenize_with_location_into_buf_with_mapper(&mut tokens, counted);
    let cut = catch_unwind(AssertUnwindSafe(cut)).map_err(|_| {
        error!(Limit, "SQL may have at most {SQL_TOKENS} tokens, counting spaces and punctuation")
    })?;
    cut.map(|()| tokens).map_err(|error| explain(ParserError::from(error).into()))
}

/// The part of a statement that says what to read. Any other kind of statement is refused.
pub(crate) fn query(statement: &mut Statement) -> Result<&mut ast::Statement> {
    use ast::Statement::{ExplainTable, Query};
    match statement {
        Statement::Explain(explain) => query(&mut explain.statement),
        Statement::Statement(inner) if matches!(**inner, Query(_) | ExplainTable { .. }) => {
            Ok(inner)
        }
        _ => Err(refused()),
    }
}

pub(crate) fn refused() -> tabletide_model::Error {
    error!(
        Denied,
        "only SELECT, EXPLAIN, DESCRIBE, CREATE VIEW and DROP VIEW are run; SQL changes no rows, \
         and never touches the server's files"
    )
}
