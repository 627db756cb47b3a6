//! Reads statements.

use tabletide_model::{Error, Result, ensure, error};

use super::lex::{Token, tokens};
use super::syntax::{Action, Argument, Call, Expression, Statement, at_line, deepest};
use crate::functions;
use crate::limits::check_nesting;
use crate::value::{Object, Vector};

const UNSUPPORTED: [&str; 16] = [
    "def", "defg", "do", "while", "return", "throw", "use", "module", "update", "delete", "create",
    "alter", "drop", "class", "timer", "assert",
];

/// The JavaScript SDK defines this before it calls `invoke`, which is built in here.
const INVOKE: &str = "def invoke (func, args_json) {";

pub(super) struct Parser<'a> {
    pub(super) source: &'a str,
    pub(super) tokens: Vec<Token<'a>>,
    pub(super) next: usize,
    /// Within brackets, a new line ends nothing.
    pub(super) brackets: usize,
    /// In a `where`, `=` compares.
    pub(super) in_condition: bool,
    depth: usize,
    loops: usize,
}

pub(crate) fn parse_script(source: &str) -> Result<Vec<Statement>> {
    if source.starts_with(INVOKE) && source.matches('}').eq(["}"]) && source.ends_with("}\n") {
        return Ok(Vec::new());
    }
    let mut parser = Parser::new(source)?;
    parser.statements("").map_err(|error| at_line(error, parser.peek().line))
}

/// What a request calls: `name` or `name{arguments}`.
pub(crate) fn parse_function(source: &str) -> Result<Call> {
    let mut parser = Parser::new(source)?;
    let call = match parser.tokens.len() {
        2 => call(parser.take().text, Vec::new())?,
        _ => match parser.expression()? {
            Expression::Partial(call) => call,
            _ => return Err(error!(Invalid, "{source:.60} is not a function")),
        },
    };
    parser.expect("").map(|()| call)
}

pub(super) fn call(name: &str, arguments: Vec<Argument>) -> Result<Call> {
    let depth = 1 + deepest(arguments.iter().map(|argument| &argument.value));
    check_nesting(depth)?;
    Ok(Call { function: functions::find(name)?, arguments, depth })
}

pub(super) fn apply(
    name: &str,
    values: impl IntoIterator<Item = Expression>,
) -> Result<Expression> {
    call(name, values.into_iter().map(Argument::from).collect()).map(Expression::Call)
}

impl<'a> Parser<'a> {
    pub(super) fn new(source: &'a str) -> Result<Self> {
        let tokens = tokens(source)?;
        Ok(Self { source, tokens, next: 0, brackets: 0, in_condition: false, depth: 0, loops: 0 })
    }

    pub(super) fn ahead(&self, by: usize) -> &Token<'a> {
        &self.tokens[(self.next + by).min(self.tokens.len() - 1)]
    }

    pub(super) fn peek(&self) -> &Token<'a> {
        self.ahead(0)
    }

    pub(super) fn take(&mut self) -> &Token<'a> {
        let taken = self.next;
        self.next = (taken + 1).min(self.tokens.len() - 1);
        &self.tokens[taken]
    }

    /// Takes a mark or a word, if it comes next.
    pub(super) fn eat(&mut self, text: &str) -> bool {
        self.peek().text.eq_ignore_ascii_case(text).then(|| self.take()).is_some()
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        let wanted = if text.is_empty() { "the end" } else { text };
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    pub(super) fn unexpected(&self, wanted: &str) -> Error {
        match self.peek().text {
            "" => error!(Invalid, "expected {wanted}, but the script ends"),
            found => error!(Invalid, "{found:.60} is not supported here; expected {wanted}"),
        }
    }

    pub(super) fn name(&mut self) -> Result<String> {
        if self.peek().is_name() {
            Ok(self.take().text.into())
        } else {
            Err(self.unexpected("a name"))
        }
    }

    /// A name, which may also be written as a string.
    pub(super) fn label(&mut self) -> Result<String> {
        match self.peek().literal.as_ref().map(Object::as_text) {
            Some(text) => text.inspect(|_| self.next += 1),
            None => self.name(),
        }
    }

    /// Whether the next token can be more of the same statement.
    pub(super) fn goes_on(&self) -> bool {
        self.brackets > 0 || !self.peek().starts_line
    }

    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        check_nesting(self.depth)?;
        read(self).inspect(|_| self.depth -= 1)
    }

    fn statements(&mut self, end: &str) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        while !self.eat(end) {
            if self.eat(";") || (self.ahead(1).text != "=" && self.eat("go")) {
                continue;
            }
            statements.push(*self.statement()?);
            let is_over = [";", "}", ""].contains(&self.peek().text) || !self.goes_on();
            if !is_over && ![";", "}"].contains(&self.tokens[self.next - 1].text) {
                return Err(self.unexpected("the end of the statement"));
            }
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Box<Statement>> {
        let line = self.peek().line;
        self.nested(Self::action).map(|action| Statement { line, action }.into())
    }

    fn action(&mut self) -> Result<Action> {
        let (first, second) = (self.peek().text, self.ahead(1).text);
        if self.peek().is_name() && ["=", "+=", "-="].contains(&second) {
            return self.assignment();
        }
        ensure!(!UNSUPPORTED.contains(&first), Invalid, "{first} is not supported");
        let read = match first {
            "{" => |parser: &mut Self| parser.statements("}").map(Action::Block),
            "if" => Self::condition,
            "for" => Self::for_loop,
            "try" => Self::attempt,
            "break" if self.loops > 0 => |_: &mut Self| Ok(Action::Break),
            "continue" if self.loops > 0 => |_: &mut Self| Ok(Action::Continue),
            "share" if !self.is_share_call() => Self::share,
            "undef" if second == "all" => |parser: &mut Self| {
                parser.expect("all").and(apply("undefAll", [])).map(Action::Evaluate)
            },
            _ if first.eq_ignore_ascii_case("insert") => Self::insert,
            _ => return self.expression().map(Action::Evaluate),
        };
        self.take();
        read(self)
    }

    fn assignment(&mut self) -> Result<Action> {
        let (name, mark) = (self.name()?, self.take().text);
        let value = match (mark, self.expression()?) {
            ("+=", more) => apply("add", [Expression::Name(name.clone()), more])?,
            ("-=", less) => apply("sub", [Expression::Name(name.clone()), less])?,
            (_, value) => value,
        };
        Ok(Action::Assign(name, value))
    }

    fn condition(&mut self) -> Result<Action> {
        self.expect("(")?;
        let (test, then) = (self.bracketed(")", Self::expression)?, self.statement()?);
        if self.peek().text == ";" && self.ahead(1).text == "else" {
            self.take();
        }
        let otherwise = self.eat("else").then(|| self.statement()).transpose()?;
        Ok(Action::If(test, then, otherwise))
    }

    fn for_loop(&mut self) -> Result<Action> {
        self.expect("(")?;
        let name = self.name()?;
        self.expect("in")?;
        let values = self.bracketed(")", Self::expression)?;
        self.loops += 1;
        let body = self.statement()?;
        self.loops -= 1;
        Ok(Action::For(name, values, body))
    }

    fn attempt(&mut self) -> Result<Action> {
        let body = self.statement()?;
        self.expect("catch")?;
        self.expect("(")?;
        let name = self.bracketed(")", Self::name)?;
        Ok(Action::Try(body, name, self.statement()?))
    }

    /// Tells `share(t, "name")` from `share (t) as name`.
    fn is_share_call(&self) -> bool {
        let mut open = 0;
        let closes = |token: &Token| {
            open += i32::from(token.text == "(") - i32::from(token.text == ")");
            open == 0
        };
        let end = self.tokens[self.next + 1..].iter().position(closes);
        self.ahead(1).text == "(" && end.is_none_or(|end| self.ahead(end + 2).text != "as")
    }

    fn share(&mut self) -> Result<Action> {
        let table = self.expression()?;
        self.expect("as")?;
        let name = Expression::Literal(Object::text(self.label()?));
        apply("share", [table, name]).map(Action::Evaluate)
    }

    fn insert(&mut self) -> Result<Action> {
        self.expect("into")?;
        let table = Expression::Name(self.name()?);
        let names = self.eat("(").then(|| self.separated(")", Self::label)).transpose()?;
        let names = names.map_or(Object::Void, |names| Object::Vector(Vector::texts(names)));
        let mut arguments = vec![table, Expression::Literal(names)];
        self.expect("values")?;
        loop {
            self.expect("(")?;
            arguments.push(Expression::Tuple(self.separated(")", Self::expression)?));
            if !self.eat(",") {
                return apply("insert into", arguments).map(Action::Evaluate);
            }
        }
    }
}
