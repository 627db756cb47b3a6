//! Runs statements, and evaluates expressions.

use std::time::Duration;

use futures::future::BoxFuture;
use tabletide_model::{Code, Result, ensure, error};

use super::Machine;
use super::syntax::{Action, Call, Expression, Statement, at_line};
use crate::functions::{Arguments, Function, Given, Run};
use crate::value::{Object, Tuple};

/// How a statement has ended.
enum Flow {
    Value(Object),
    Break,
    Continue,
}

impl Machine {
    /// Returns the value of the last statement.
    pub(crate) async fn run_script(&mut self, script: &[Statement]) -> Result<Object> {
        match self.block(script).await? {
            Flow::Value(value) => Ok(value),
            Flow::Break | Flow::Continue => Ok(Object::Void),
        }
    }

    async fn block(&mut self, statements: &[Statement]) -> Result<Flow> {
        let mut flow = Flow::Value(Object::Void);
        for statement in statements {
            drop(flow);
            flow = self.statement(statement).await?;
            if !matches!(flow, Flow::Value(_)) {
                break;
            }
        }
        Ok(flow)
    }

    fn statement<'a>(&'a mut self, statement: &'a Statement) -> BoxFuture<'a, Result<Flow>> {
        Box::pin(async move {
            let held = self.usage.held_bytes;
            let flow = self.act(&statement.action).await;
            self.usage.held_bytes = held;
            flow.map_err(|error| at_line(error, statement.line))
        })
    }

    async fn act(&mut self, action: &Action) -> Result<Flow> {
        match action {
            Action::Evaluate(expression @ Expression::Call(call)) => {
                return self.evaluate(expression).await.map(|value| Flow::Value(call.shown(value)));
            }
            Action::Evaluate(expression) => {
                return self.evaluate(expression).await.map(Flow::Value);
            }
            Action::Block(statements) => return self.block(statements).await,
            Action::Break => return Ok(Flow::Break),
            Action::Continue => return Ok(Flow::Continue),
            Action::Assign(name, expression) => {
                let value = self.evaluate(expression).await?;
                self.set(name, value)?;
            }
            Action::If(test, then, otherwise) => {
                let holds = self.evaluate(test).await?.as_bool()?;
                if let Some(branch) = if holds { Some(then) } else { otherwise.as_ref() } {
                    return self.statement(branch).await;
                }
            }
            Action::For(name, values, body) => Box::pin(self.each(name, values, body)).await?,
            Action::Try(body, name, handler) => return self.attempt(body, name, handler).await,
        }
        Ok(Flow::Value(Object::Void))
    }

    /// A limit or a redirect is not the script's to catch.
    async fn attempt(&mut self, body: &Statement, name: &str, handler: &Statement) -> Result<Flow> {
        match self.statement(body).await {
            Err(error) if ![Code::Limit, Code::NotLeader].contains(&error.code()) => {
                let parts = vec![Object::text("SYSTEM_Operator"), Object::text(error.message())];
                self.set(name, Object::Pair(Object::tuple(parts)?.vector()?))?;
                self.statement(handler).await
            }
            ended => ended,
        }
    }

    /// Over the elements of a vector, the rows of a table, or the integers within a pair.
    async fn each(&mut self, name: &str, values: &Expression, body: &Statement) -> Result<()> {
        let values = self.evaluate(values).await?;
        let values = self.load(values).await?;
        let values = self.hold(values)?;
        let bounds = match &values {
            Object::Pair(_) => Some([values.nth(0)?.as_integer()?, values.nth(1)?.as_integer()?]),
            _ => None,
        };
        let count = bounds.map_or(values.len(), |[from, to]| to.abs_diff(from) as usize);
        for nth in 0..count {
            self.step().await?;
            let value = match bounds {
                Some([from, to]) if from <= to => Object::whole(from + nth as i64),
                Some([from, _]) => Object::whole(from - 1 - nth as i64),
                None => values.nth(nth)?,
            };
            self.set(name, value)?;
            if let Flow::Break = self.statement(body).await? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn evaluate<'a>(
        &'a mut self,
        expression: &'a Expression,
    ) -> BoxFuture<'a, Result<Object>> {
        Box::pin(async move {
            self.descend()?;
            let held = self.usage.held_bytes;
            let value = match expression {
                Expression::Literal(value) => Ok(value.clone()),
                Expression::Name(name) => self.seek(name).await,
                Expression::List(items) => self.all(items.iter()).await.and_then(Object::list),
                Expression::Tuple(items) => self.all(items.iter()).await.and_then(Object::tuple),
                Expression::Call(call) => self.call(call, Vec::new()).await,
                Expression::Partial(call) => self.partial(call).await,
                Expression::Select(select) => Box::pin(self.select(select)).await,
                Expression::All => Err(error!(Invalid, "* belongs in a query")),
            };
            (self.usage.held_bytes, self.usage.depth) = (held, self.usage.depth - 1);
            value
        })
    }

    /// A node of a cluster may not have heard of a new table yet.
    async fn seek(&mut self, name: &str) -> Result<Object> {
        if let Ok(found) = self.resolve(name) {
            return Ok(found);
        }
        let _ = Box::pin(self.info(name)).await;
        self.resolve(name)
    }

    async fn all(&mut self, items: std::slice::Iter<'_, Expression>) -> Result<Vec<Object>> {
        let mut values = Vec::new();
        for item in items {
            let value = self.evaluate(item).await?;
            values.push(self.hold(value)?);
        }
        Ok(values)
    }

    async fn given(&mut self, call: &Call) -> Result<Vec<Given>> {
        let mut given = Vec::new();
        for argument in &call.arguments {
            let value = self.evaluate(&argument.value).await?;
            let variable = argument.value.name().map(String::from);
            let (keyword, alias) = (argument.keyword.clone(), argument.alias.clone());
            given.push(Given { value: self.hold(value)?, keyword, alias, variable });
        }
        Ok(given)
    }

    async fn partial(&mut self, call: &Call) -> Result<Object> {
        let given = self.given(call).await?;
        ensure!(given.iter().all(|g| g.keyword.is_none()), Invalid, "f{{…}} takes no keywords");
        let values = given.into_iter().map(|given| given.value).collect();
        Ok(Object::Function(call.function.name, Tuple::new(values)?))
    }

    /// With `more` arguments after its own.
    pub(crate) async fn call(&mut self, call: &Call, more: Vec<Object>) -> Result<Object> {
        let mut given = self.given(call).await?;
        given.extend(more.into_iter().map(Given::from));
        self.apply(call.function, given).await
    }

    pub(crate) fn apply(
        &mut self,
        function: &'static Function,
        given: Vec<Given>,
    ) -> BoxFuture<'_, Result<Object>> {
        Box::pin(async move {
            if !function.is_open {
                self.session()?;
            }
            self.breathe(Duration::ZERO).await?;
            self.descend()?;
            let value = self.perform(function, given).await;
            self.usage.depth -= 1;
            value.map_err(|error| match error.code() {
                Code::NotLeader => error,
                _ => error.within(function.name),
            })
        })
    }

    async fn perform(
        &mut self,
        function: &'static Function,
        mut given: Vec<Given>,
    ) -> Result<Object> {
        match function.run {
            Run::Acts(act) => act(self, Arguments::bind(function, given)?).await,
            Run::Computes(compute) => {
                for Given { value, .. } in &mut given {
                    if let Object::Shared(_) = value {
                        let rows = self.load(std::mem::take(value)).await?;
                        *value = self.hold(rows)?;
                    }
                }
                compute(&Arguments::bind(function, given)?)
            }
        }
    }
}

impl Call {
    pub(crate) fn name(&self) -> &'static str {
        self.function.name
    }

    /// Its value as a reply. That of `append!` would be all of a table's rows.
    pub(crate) fn shown(&self, value: Object) -> Object {
        let is_table = matches!(value, Object::Table(_) | Object::Shared(_));
        if is_table && self.name() == "append!" { Object::Void } else { value }
    }

    /// Whether its own arguments call nothing.
    pub(crate) fn is_plain(&self) -> bool {
        self.depth == 1
    }
}
