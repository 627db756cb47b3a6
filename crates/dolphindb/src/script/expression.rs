//! Reads expressions.

use tabletide_model::{Result, ensure};

use super::parse::{Parser, apply, call};
use super::syntax::{Argument, Expression, Select, deepest};
use crate::limits::check_nesting;
use crate::value::{Base, Object, Type};

/// An operator's function, and how tightly it binds.
fn operator(text: &str) -> Option<(&'static str, u8)> {
    Some(match text {
        "||" | "or" | "OR" => ("or", 1),
        "&&" | "and" | "AND" => ("and", 2),
        "==" | "=" => ("eq", COMPARISON),
        "!=" | "<>" => ("ne", COMPARISON),
        "<" => ("lt", COMPARISON),
        "<=" => ("le", COMPARISON),
        ">" => ("gt", COMPARISON),
        ">=" => ("ge", COMPARISON),
        "in" | "IN" => ("in", COMPARISON),
        "like" | "LIKE" => ("like", COMPARISON),
        "between" | "BETWEEN" => ("between", COMPARISON),
        "+" => ("add", 4),
        "-" => ("sub", 4),
        "*" => ("mul", 5),
        "/" => ("div", 5),
        "\\" => ("ratio", 5),
        "%" => ("mod", 5),
        ".." => ("seq", 6),
        ":" => ("pair", 6),
        "<-" | "join" => ("join", 6),
        "$" => ("cast", 7),
        _ => return None,
    })
}

const COMPARISON: u8 = 3;
const PREFIX: u8 = 8;

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        self.above(0)
    }

    /// An expression whose operators bind more tightly than `level`.
    fn above(&mut self, level: u8) -> Result<Expression> {
        let mut left = self.nested(Self::prefixed)?;
        while let Some((name, binds)) = operator(self.peek().text)
            && binds > level
            && self.goes_on()
            && (self.in_condition || self.peek().text != "=")
        {
            self.take();
            let mut right = self.nested(|parser| parser.above(binds))?;
            if name == "between" && !is_pair(&right) && self.eat("and") {
                right = apply("pair", [right, self.nested(|parser| parser.above(binds))?])?;
            }
            left = apply(name, [left, right])?;
        }
        Ok(left)
    }

    fn prefixed(&mut self) -> Result<Expression> {
        let (name, level) = match self.peek().text {
            _ if self.is_negative_number() => return self.suffixed(),
            "-" => ("neg", PREFIX),
            "!" => ("not", PREFIX),
            "not" | "NOT" if self.ahead(1).text != "(" => ("not", COMPARISON - 1),
            _ => return self.suffixed(),
        };
        self.take();
        apply(name, [self.above(level)?])
    }

    fn suffixed(&mut self) -> Result<Expression> {
        let mut value = self.primary()?;
        loop {
            value = if self.peek().text == "[" && !self.peek().follows_space {
                self.take();
                apply("at", [value, self.bracketed("]", Self::expression)?])?
            } else if self.eat(".") {
                self.member(value)?
            } else {
                return Ok(value);
            };
        }
    }

    /// `value.name`, or `value.name(…)`, which is `name(value, …)`.
    fn member(&mut self, value: Expression) -> Result<Expression> {
        let name = self.name()?;
        if !(self.goes_on() && self.eat("(")) {
            return apply("at", [value, Expression::Literal(Object::text(name))]);
        }
        let mut arguments = vec![value.into()];
        call(&name, Vec::new())?;
        arguments.extend(self.separated(")", Self::argument)?);
        call(&name, arguments).map(Expression::Call)
    }

    fn primary(&mut self) -> Result<Expression> {
        if self.peek().literal.is_some() || self.is_negative_number() {
            self.literals()
        } else if self.eat("[") {
            self.separated("]", Self::expression).map(Expression::List)
        } else if self.eat("(") {
            let mut items = self.separated(")", Self::expression)?;
            Ok(if items.len() == 1 { items.remove(0) } else { Expression::Tuple(items) })
        } else if self.peek().is_name() {
            self.named()
        } else {
            Err(self.unexpected("a value"))
        }
    }

    fn is_negative_number(&self) -> bool {
        let is_number = |one: &crate::value::Vector| one.kind.base.is_number();
        let value = self.ahead(1).literal.as_ref().and_then(Object::elements);
        self.peek().text == "-" && !self.ahead(1).follows_space && value.is_some_and(is_number)
    }

    /// Literals with spaces between them are a vector.
    fn literals(&mut self) -> Result<Expression> {
        let mut values = Vec::new();
        loop {
            let is_negative = self.eat("-");
            let value = self.take().literal.clone().unwrap_or_default();
            values.push(if is_negative { crate::functions::negate(&value)? } else { value });
            let is_literal = self.peek().literal.is_some() || self.is_negative_number();
            if !(is_literal && self.peek().follows_space && self.goes_on()) {
                let value =
                    if values.len() == 1 { values.remove(0) } else { Object::list(values)? };
                return Ok(Expression::Literal(value));
            }
        }
    }

    fn named(&mut self) -> Result<Expression> {
        let (start, name) = (self.peek().span.start, self.name()?);
        if let Some(base) = Base::named(&name) {
            return self.data_type(base.into());
        }
        match (name.to_ascii_lowercase().as_str(), self.peek().text) {
            (word @ ("select" | "exec"), _) => self.select(word == "exec"),
            // A filter is read again when its table is known.
            (_, "->") => {
                self.take();
                self.expression()?;
                let text = &self.source[start..self.tokens[self.next - 1].span.end];
                Ok(Expression::Literal(Object::text(text)))
            }
            (_, open @ ("(" | "{")) if self.goes_on() => {
                // An unknown name is reported before its arguments, and at its own line.
                call(&name, Vec::new())?;
                self.take();
                match open {
                    "(" => call(&name, self.separated(")", Self::argument)?).map(Expression::Call),
                    _ => call(&name, self.separated("}", Self::argument)?).map(Expression::Partial),
                }
            }
            _ => Ok(Expression::Name(name)),
        }
    }

    fn data_type(&mut self, mut kind: Type) -> Result<Expression> {
        if kind.base.is_decimal() && self.eat("(") {
            let scale = self.take().literal.clone().unwrap_or_default();
            kind = kind.scaled(scale.as_integer()?)?;
            self.expect(")")?;
        }
        if self.goes_on() && self.eat("[") {
            self.expect("]")?;
            kind = kind.list()?;
        }
        Ok(Expression::Literal(Object::Type(kind)))
    }

    fn argument(&mut self) -> Result<Argument> {
        if [",", ")", "}"].contains(&self.peek().text) {
            return Ok(Expression::Literal(Object::Void).into());
        }
        let has_keyword = !self.in_condition && self.ahead(1).text == "=";
        let keyword = has_keyword.then(|| self.name()).transpose()?;
        self.next += usize::from(has_keyword);
        let value = if self.eat("*") { Expression::All } else { self.expression()? };
        Ok(Argument { keyword, value, alias: self.eat("as").then(|| self.label()).transpose()? })
    }

    /// Reads on from an opening bracket to the end of its closing one.
    pub(super) fn bracketed<T>(
        &mut self,
        close: &str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.brackets += 1;
        let inside = read(self)?;
        self.brackets -= 1;
        self.expect(close).map(|()| inside)
    }

    pub(super) fn separated<T>(
        &mut self,
        close: &str,
        read: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.eat(close) { Ok(Vec::new()) } else { self.bracketed(close, |p| p.several(read)) }
    }

    /// One or more, with commas between them.
    fn several<T>(&mut self, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = vec![read(self)?];
        while self.eat(",") {
            all.push(read(self)?);
        }
        Ok(all)
    }

    pub(super) fn conditions(&mut self) -> Result<Vec<Expression>> {
        let before = std::mem::replace(&mut self.in_condition, true);
        self.several(Self::expression).inspect(|_| self.in_condition = before)
    }

    /// Whether a clause with this word comes next, and not a statement that sets such a variable.
    fn clause(&mut self, word: &str) -> bool {
        self.ahead(1).text != "=" && self.eat(word)
    }

    fn select(&mut self, is_exec: bool) -> Result<Expression> {
        let mut select = Select { is_exec, ..Select::default() };
        if self.peek().text.eq_ignore_ascii_case("top") && self.ahead(1).literal.is_some() {
            self.take();
            select.limit = self.take().literal.clone().map(Expression::Literal);
        }
        select.items = self.several(Self::argument)?;
        self.expect("from")?;
        select.from = Some(self.nested(Self::suffixed)?);
        if self.clause("where") {
            select.conditions = self.conditions()?;
        }
        if self.clause("group") {
            self.expect("by")?;
            select.groups = self.several(Self::argument)?;
        }
        if self.clause("order") {
            self.expect("by")?;
            select.order =
                self.several(|p| Ok((p.expression()?, !p.eat("asc") && p.eat("desc"))))?;
        }
        if select.limit.is_none() && self.clause("limit") {
            let mut counts = self.several(Self::expression)?;
            ensure!(counts.len() <= 2, Invalid, "limit takes one count or two");
            (select.limit, select.skip) = (counts.pop(), counts.pop());
        }
        finish(select)
    }
}

fn is_pair(expression: &Expression) -> bool {
    matches!(expression, Expression::Call(call) if call.function.name == "pair")
}

fn finish(mut select: Select) -> Result<Expression> {
    let Select { items, from, conditions, groups, order, skip, limit, .. } = &select;
    let named = items.iter().chain(groups);
    ensure!(named.clone().all(|i| i.keyword.is_none()), Invalid, "name a column with as, not =");
    let parts = named.map(|item| &item.value).chain(order.iter().map(|by| &by.0));
    select.depth = 1 + deepest(parts.chain(from).chain(conditions).chain(skip).chain(limit));
    check_nesting(select.depth).map(|()| Expression::Select(select.into()))
}
