//! Makes integer overflow an error. Left to itself, DataFusion wraps around.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Operator::{Divide, Minus, Modulo, Multiply, Plus};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
    lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;

/// Runs after types have been coerced.
#[derive(Debug)]
pub(crate) struct Exact;

impl AnalyzerRule for Exact {
    fn name(&self) -> &str {
        "exact"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

fn rewrite(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (inputs, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let (before, mut widened) = (plan.schema().clone(), false);
    let mut part = |part: Expr| {
        let part = widen_sum(part, &inputs)?;
        widened |= part.transformed;
        part.transform_data(|part| arithmetic(part, &inputs))
    };
    let rewritten = plan.map_expressions(|expression| {
        let name = names.save(&expression);
        Ok(expression.transform_up(&mut part)?.update_data(|new| name.restore(new)))
    })?;
    if !widened {
        return Ok(rewritten);
    }
    let wide = rewritten.data.recompute_schema()?;
    let narrow = before.iter().zip(wide.schema().iter()).map(|((qualifier, field), now)| {
        let (to, column) = (field.data_type().clone(), Expr::from(now));
        match now.1.data_type() == &to {
            true => column,
            false => cast_through_integer(column, &to, &to)
                .alias_qualified(qualifier.cloned(), field.name()),
        }
    });
    let narrow = Projection::try_new(narrow.collect(), Arc::new(wide.clone()))?;
    Ok(Transformed::yes(LogicalPlan::Projection(narrow)))
}

/// Durations and decimals meet only through integers.
fn cast_through_integer(value: Expr, narrow: &DataType, to: &DataType) -> Expr {
    let is_duration = matches!(narrow, DataType::Duration(_));
    cast(if is_duration { cast(value, DataType::Int64) } else { value }, to.clone())
}

/// Has a sum that could overflow add up a wider type. Casting it back then checks it.
fn widen_sum(mut expression: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let argument = match &mut expression {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.first_mut(),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(f) if f.name() == "sum" => {
                call.params.args.first_mut()
            }
            _ => None,
        },
        _ => None,
    };
    let Some(argument) = argument else { return Ok(Transformed::no(expression)) };
    let narrow = argument.get_type(inputs)?;
    // It takes over four billion values of 32 bits to overflow 64.
    let is_small = |inner: &Expr| {
        inner.get_type(inputs).is_ok_and(|t| t.is_integer() && t.primitive_width() < Some(8))
    };
    let wide = match narrow {
        _ if matches!(argument, Expr::Cast(cast) if is_small(&cast.expr)) => None,
        DataType::Int64 | DataType::UInt64 | DataType::Duration(_) => {
            Some(DataType::Decimal128(20, 0))
        }
        DataType::Decimal128(digits @ 28.., scale) => Some(DataType::Decimal256(digits, scale)),
        _ => None,
    };
    let Some(wide) = wide else { return Ok(Transformed::no(expression)) };
    *argument = cast_through_integer(std::mem::take(argument), &narrow, &wide);
    Ok(Transformed::yes(expression))
}

/// Replaces one operation on integers, whose operands have been coerced, with a checked one.
pub(crate) fn arithmetic(expression: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let integer = |operand: &Expr| operand.get_type(inputs).ok().filter(DataType::is_integer);
    Ok(match expression {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if (matches!(op, Plus | Minus | Multiply)
                || matches!(op, Divide | Modulo) && Checked::of(&left).is_some())
                && integer(&left).is_some_and(|left| Some(left) == integer(&right)) =>
        {
            Transformed::yes(Checked::call(*left, op, *right))
        }
        Expr::Negative(operand) if let Some(found) = integer(&operand) => {
            Transformed::yes(Checked::call(lit(ScalarValue::new_zero(&found)?), Minus, *operand))
        }
        other => Transformed::no(other),
    })
}

/// A chain of operations, from left to right. As nested calls, it would take cubic time to plan.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    /// What joins each operand after the first to those before it.
    operators: Vec<Operator>,
    name: String,
    signature: Signature,
}

impl Checked {
    fn of(expression: &Expr) -> Option<&Self> {
        let Expr::ScalarFunction(call) = expression else { return None };
        call.func.inner().downcast_ref()
    }

    fn call(left: Expr, operator: Operator, right: Expr) -> Expr {
        let mut operators = Self::of(&left).map_or(Vec::new(), |chain| chain.operators.clone());
        let mut operands = match left {
            Expr::ScalarFunction(chain) if !operators.is_empty() => chain.args,
            first => vec![first],
        };
        operators.push(operator);
        operands.push(right);
        // Calls that differ must differ in their text too.
        let name =
            format!("checked{}", String::from_iter(operators.iter().map(Operator::to_string)));
        let signature = Signature::any(operands.len(), Volatility::Immutable);
        ScalarUDF::from(Self { operators, name, signature }).call(operands)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = call.arg_fields.iter().any(|operand| operand.is_nullable());
        Ok(Field::new(self.name(), call.arg_fields[0].data_type().clone(), nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut steps = self.operators.iter().zip(&call.args[1..]);
        steps.try_fold(call.args[0].clone(), |left, (operator, right)| {
            let kernel = match operator {
                Plus => numeric::add,
                Minus => numeric::sub,
                Multiply => numeric::mul,
                Divide => numeric::div,
                _ => numeric::rem,
            };
            apply(&left, right, kernel)
        })
    }
}
