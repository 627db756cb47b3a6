//! From DataFusion's logical plan to ours, column for column.

use std::sync::Arc;

use datafusion::common::{DFSchema, JoinType, NullEquality, ScalarValue, plan_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    self as logical, BinaryExpr, Expr, FetchType, LogicalPlan, Operator, SkipType, lit,
};
use tabletide_engine::Source;
use tabletide_model::{Error, Result, Subject, ensure, error};
use tabletide_query::explain;

use super::calls::{bars, call, order_by};
use super::machine::Scan;
use super::options::Options;
use crate::operator::join::Matching;
use crate::plan::{Call, On, OrderBy, Plan, at, bind, types};

const OTHER_TABLE: &str = "make the subquery a view, and join to that";
const WINDOWS: &str =
    "use it in a query; for a row of each key use DISTINCT ON or row_number() = 1";

pub(super) fn refused(what: &str, instead: &str) -> Error {
    error!(Sql, "a view cannot keep {what} up to date; {instead}")
}

fn bind_all<'a>(all: impl IntoIterator<Item = &'a Expr>, names: &DFSchema) -> Result<Vec<Expr>> {
    all.into_iter().map(|expression| bind(expression, names)).collect()
}

fn bind_order(order: &[logical::SortExpr], names: &DFSchema) -> Result<OrderBy> {
    order_by(order).into_iter().map(|(by, direction)| Ok((bind(&by, names)?, direction))).collect()
}

pub(super) struct Lowering<'a> {
    sources: &'a [Source],
    options: Options,
    /// The options that nothing has taken up yet.
    unused: Options,
    scans: Vec<Scan>,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(sources: &'a [Source], options: Options) -> Self {
        Self { sources, options, unused: options, scans: Vec::new() }
    }

    /// What each of the plan's leaves reads.
    pub(super) fn finish(self) -> Result<Vec<Scan>> {
        let Options { grace, horizon, horizon_rows } = self.unused;
        ensure!(grace.is_none(), Sql, "grace needs a GROUP BY with a date_bin(…) in it");
        ensure!(
            horizon.is_none(),
            Sql,
            "horizon needs an ASOF JOIN; other joins take horizon_rows"
        );
        ensure!(horizon_rows.is_none(), Sql, "horizon_rows needs a join that has no horizon");
        Ok(self.scans)
    }

    pub(super) fn lower(&mut self, plan: &LogicalPlan) -> Result<Plan> {
        use LogicalPlan as P;
        // An expression with a subquery is refused anyway, but not with this advice.
        plan.apply_subqueries(|_| plan_err!(""))
            .map_err(|_| refused("a subquery in an expression", OTHER_TABLE))?;
        match plan {
            P::TableScan(scan) => self.scan(scan),
            P::SubqueryAlias(alias) => self.lower(&alias.input),
            P::Projection(select) => {
                self.lower(&select.input)?.project(bind_all(&select.expr, select.input.schema())?)
            }
            P::Filter(filter) => self.filter(filter),
            P::Aggregate(aggregate) => self.aggregate(aggregate),
            P::Join(join) => self.join(join),
            P::AsOfJoin(join) => self.as_of(join),
            P::Union(union) => self.union(union),
            P::Limit(limit) => self.limit(limit),
            P::Sort(logical::Sort { input, fetch: None, .. }) => self.lower(input),
            P::Sort(logical::Sort { input, expr, fetch: Some(count) }) => {
                self.lower(input)?.top(*count, Vec::new(), bind_order(expr, input.schema())?, false)
            }
            P::Window(_) => Err(refused("a window function", WINDOWS)),
            P::EmptyRelation(_) | P::Values(_) => {
                Err(error!(Sql, "a view reads only tables; publish its values to one"))
            }
            P::Unnest(_) => Err(refused("unnest", "use it in a query of the view")),
            _ => Err(refused("this kind of query", "run it as a query instead")),
        }
    }

    fn scan(&mut self, scan: &logical::TableScan) -> Result<Plan> {
        let subject: Subject = scan.table_name.table().parse()?;
        let source = self.sources.iter().position(|source| source.subject == subject);
        let source = source.ok_or_else(|| error!(Sql, "a view reads only tables"))?;
        let Source { definition, shape, .. } = &self.sources[source];
        let all = definition.schema.arrow();
        let columns = scan.projection.clone().unwrap_or_else(|| (0..all.fields().len()).collect());
        let plan = Plan::leaf(self.scans.len(), &all.project(&columns)?, *shape);
        self.scans.push(Scan::new(source, columns, &plan));
        Ok(plan)
    }

    fn filter(&mut self, filter: &logical::Filter) -> Result<Plan> {
        let condition = bind(&filter.predicate, filter.input.schema())?;
        let ones = split_conjunction(&condition).into_iter().filter_map(must_be_one).cloned();
        self.lower_where(&filter.input, &ones.collect::<Vec<_>>())?.filter(condition)
    }

    /// Lowers a plan of which only the rows whose columns `ones` are 1 are wanted.
    fn lower_where(&mut self, plan: &LogicalPlan, ones: &[Expr]) -> Result<Plan> {
        match plan {
            LogicalPlan::Projection(select) if !ones.is_empty() => {
                let columns = bind_all(&select.expr, select.input.schema())?;
                let below = (0..columns.len()).filter(|&nth| ones.contains(&at(nth)));
                let below: Vec<_> = below.map(|nth| columns[nth].clone()).collect();
                self.lower_where(&select.input, &below)?.project(columns)
            }
            LogicalPlan::Window(logical::Window { input, window_expr, .. })
                if let [only] = &window_expr[..]
                    && let Expr::WindowFunction(function) = only.clone().unalias()
                    && function.fun.name() == "row_number"
                    && ones.contains(&at(input.schema().fields().len())) =>
            {
                let keys = bind_all(&function.params.partition_by, input.schema())?;
                let order = bind_order(&function.params.order_by, input.schema())?;
                first_rows(self.lower(input)?, keys, order)
            }
            _ => self.lower(plan),
        }
    }

    fn aggregate(&mut self, aggregate: &logical::Aggregate) -> Result<Plan> {
        let (input, names) = (self.lower(&aggregate.input)?, aggregate.input.schema());
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(refused("ROLLUP, CUBE or GROUPING SETS", "make a view for each grouping"));
        }
        let keys = bind_all(&aggregate.group_expr, names)?;
        let calls = bind_all(&aggregate.aggr_expr, names)?.into_iter().map(call);
        let grace = self.options.grace.map(|grace| bars(&keys, grace)).transpose()?.flatten();
        self.unused.grace.take_if(|_| grace.is_some());
        input.aggregate(keys, calls.collect::<Result<_>>()?, true, grace)
    }

    fn join(&mut self, join: &logical::Join) -> Result<Plan> {
        let outer = match (join.join_type, &join.filter) {
            _ if join.on.is_empty() => {
                return Err(refused("a join with no keys", "give it ON left.key = right.key"));
            }
            (JoinType::Inner, _) => false,
            (JoinType::Left, None) => true,
            (JoinType::Left, _) => {
                return Err(refused(
                    "a LEFT JOIN on more than equal keys",
                    "use JOIN or ASOF JOIN",
                ));
            }
            _ => return Err(refused("this kind of join", "use JOIN, LEFT JOIN or ASOF JOIN")),
        };
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let on = On::new(pairs(&join.on, &join.left, &join.right)?, Matching::All);
        let joined = self.sides(&join.left, &join.right, On { outer, nulls_match, ..on })?;
        match &join.filter {
            Some(filter) => joined.filter(bind(filter, &join.schema)?),
            None => Ok(joined),
        }
    }

    fn as_of(&mut self, join: &logical::AsOfJoin) -> Result<Plan> {
        let logical::AsOfMatch { left, op, right } = &*join.match_condition;
        let ahead = matches!(op, Operator::Lt | Operator::LtEq);
        let matching = Matching::AsOf { ahead, strict: matches!(op, Operator::Lt | Operator::Gt) };
        let time = pairs(&[(left.clone(), right.clone())], &join.left, &join.right)?.pop();
        let on = On::new(pairs(&join.on, &join.left, &join.right)?, matching);
        self.sides(&join.left, &join.right, On { time, ..on })
    }

    fn sides(&mut self, left: &LogicalPlan, right: &LogicalPlan, mut on: On) -> Result<Plan> {
        let (left, right) = (self.lower(left)?, self.lower(right)?);
        if on.time.is_some() && self.options.horizon.is_some() {
            (on.horizon, self.unused.horizon) = (self.options.horizon, None);
        } else {
            (on.horizon_rows, self.unused.horizon_rows) = (self.options.horizon_rows, None);
        }
        left.join(right, on)
    }

    fn union(&mut self, union: &logical::Union) -> Result<Plan> {
        let lower = |input: &Arc<LogicalPlan>| self.lower(input)?.cast(types(union.schema.inner()));
        union.inputs.iter().map(lower).collect::<Result<_>>().map(Plan::merge)
    }

    fn limit(&mut self, limit: &logical::Limit) -> Result<Plan> {
        let skip = limit.get_skip_type().map_err(explain)?;
        match (skip, limit.get_fetch_type().map_err(explain)?) {
            (SkipType::Literal(0), FetchType::Literal(None)) => self.lower(&limit.input),
            (SkipType::Literal(0), FetchType::Literal(Some(count))) => {
                self.lower(&limit.input)?.top(count, Vec::new(), Vec::new(), false)
            }
            _ => Err(refused(
                "OFFSET, or a LIMIT that is computed,",
                "use it in a query of the view",
            )),
        }
    }
}

fn pairs(
    on: &[(Expr, Expr)],
    left: &LogicalPlan,
    right: &LogicalPlan,
) -> Result<Vec<(Expr, Expr)>> {
    on.iter().map(|(a, b)| Ok((bind(a, left.schema())?, bind(b, right.schema())?))).collect()
}

/// The first row of each key, with its `row_number()` after it.
fn first_rows(input: Plan, keys: Vec<Expr>, order: OrderBy) -> Result<Plan> {
    let (first, width) = (keys.len(), input.width());
    let pick = |nth| Call::Pick { value: at(nth), order: order.clone(), last: false, needs: None };
    let picked = input.aggregate(keys, (0..width).map(pick).collect(), false, None)?;
    picked.project((first..first + width).map(at).chain([lit(1_u64)]))
}

/// What a condition such as `r = 1` is about.
fn must_be_one(condition: &Expr) -> Option<&Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let one = matches!(uncast(right), Expr::Literal(ScalarValue::Int64(Some(1)), _));
    (one && matches!(op, Operator::Eq | Operator::LtEq)).then(|| uncast(left))
}

fn uncast(expression: &Expr) -> &Expr {
    if let Expr::Cast(cast) = expression { &cast.expr } else { expression }
}
