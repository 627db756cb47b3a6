//! Plans joins.

use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use tabletide_model::{Result, Unit, ensure, error};

use super::project::{Columns, as_type};
use super::{Plan, at, schema_of, types};
use crate::Shape;
use crate::operator::join::{Horizon, Join, Matching, Rules};
use crate::rows::is_symbol;

/// How two plans are joined. Each pair has an expression over the left, and one over the right.
pub(crate) struct On {
    pub(crate) keys: Vec<(Expr, Expr)>,
    pub(crate) time: Option<(Expr, Expr)>,
    pub(crate) matching: Matching,
    pub(crate) outer: bool,
    pub(crate) nulls_match: bool,
    /// Whether the right side has all its rows in the first cycle.
    pub(crate) fixed: bool,
    /// How long, or for how many more rows, a left row can be revised.
    pub(crate) horizon: Option<Duration>,
    pub(crate) horizon_rows: Option<u64>,
}

impl On {
    pub(crate) fn new(keys: Vec<(Expr, Expr)>, matching: Matching) -> Self {
        let (horizon, horizon_rows) = (None, None);
        Self {
            keys,
            time: None,
            matching,
            outer: true,
            nulls_match: false,
            fixed: false,
            horizon,
            horizon_rows,
        }
    }

    fn horizon(&self, time: Option<&DataType>) -> Result<Option<Horizon>> {
        let (Some(span), Some(time)) = (self.horizon, time) else {
            return Ok(self.horizon_rows.map(Horizon::Rows));
        };
        let (DataType::Timestamp(unit, _), Matching::AsOf { ahead: false, .. }) =
            (time, self.matching)
        else {
            return Err(error!(
                Sql,
                "horizon needs timestamps matched with >= or >; use horizon_rows"
            ));
        };
        let ticks = span.as_nanos().div_ceil(Unit::from(unit).nanos() as u128);
        Ok(Some(Horizon::Time(ticks.min(i64::MAX as u128) as u64)))
    }
}

/// Adds an expression to each side, with types that give equal values equal bytes.
fn pair(sides: &mut [Columns; 2], (left, right): (Expr, Expr)) -> Result<[usize; 2]> {
    let ((left, a), (right, b)) = (sides[0].plain(left)?, sides[1].plain(right)?);
    let is_text = |of: &DataType| *of == DataType::Utf8 || is_symbol(of);
    if is_text(&a) && is_text(&b) {
        return Ok([sides[0].add(left), sides[1].add(right)]);
    }
    let both = comparison_coercion(&a, &b).filter(|_| is_text(&a) == is_text(&b));
    let both =
        both.ok_or_else(|| error!(Sql, "{a} cannot be matched with {b}; cast one of them"))?;
    let (left, right) = (as_type(left, &a, both.clone()), as_type(right, &b, both));
    Ok([sides[0].comparable(left)?, sides[1].comparable(right)?])
}

impl Plan {
    /// The columns of both. A blink row on the left is joined once. Those on the right are kept.
    pub(crate) fn join(self, right: Self, mut on: On) -> Result<Self> {
        let mut sides = [Columns::all(&self), Columns::all(&right)];
        let keys = on.keys.iter().map(|keys| pair(&mut sides, keys.clone()));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let keys = [0, 1].map(|side| keys.iter().map(|pair| pair[side]).collect::<Vec<_>>());
        let times = on.time.clone().map(|times| pair(&mut sides, times)).transpose()?;
        let is_matched =
            |columns: &Vec<usize>| columns.iter().any(|column| keys[1].contains(column));
        let unique = right.key.as_ref().is_some_and(|key| key.iter().all(is_matched));
        if unique && on.matching == Matching::All {
            on.matching = Matching::One;
        }
        let key = match (on.matching, &self.key, &right.key) {
            (Matching::All, Some(left), Some(right)) => {
                let moved = |part: &Vec<usize>| part.iter().map(|nth| nth + self.width()).collect();
                Some(left.iter().cloned().chain(right.iter().map(moved)).collect())
            }
            (Matching::All, ..) => None,
            _ => self.key.clone(),
        };
        let (widths, [wanted_left, wanted_right]) = ([self.width(), right.width()], sides);
        let (left, right) =
            (self.project(wanted_left.finish())?, right.project(wanted_right.finish())?);
        let kept = (0..widths[0]).chain((0..widths[1]).map(|nth| nth + left.width()));
        let kept: Vec<_> = kept.map(at).collect();
        Ok(Self { key, ..left.join_columns(right, &on, keys, times)?.project(kept)? })
    }

    fn join_columns(
        self,
        right: Self,
        on: &On,
        keys: [Vec<usize>; 2],
        times: Option<[usize; 2]>,
    ) -> Result<Self> {
        let revises = self.shape != Shape::Blink && !on.fixed;
        let horizon = on.horizon(times.map(|times| self.column_type(times[0])))?;
        let endless = [!self.retracts(), !right.retracts()];
        ensure!(
            horizon.is_none() || endless[0],
            Sql,
            "a horizon needs a left side whose rows never change; leave it out"
        );
        let shape = if revises { Shape::Changing } else { self.shape };
        let On { matching, outer, nulls_match, .. } = *on;
        let join = Join::new(
            Rules { matching, outer, nulls_match, revises, keys, times },
            horizon,
            endless,
        );
        let schema = schema_of(types(&self.schema).chain(types(&right.schema)));
        let left = if revises { self.storable()?.numbered() } else { self };
        Ok(Self::over(vec![left, right.storable()?.numbered()], join, schema, shape))
    }
}
