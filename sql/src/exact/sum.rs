//! `sum`, computed by DataFusion's own accumulators in a type too wide to wrap.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::DataType::{self, *};
use arrow_schema::FieldRef;
use crosslane_runtime::Error;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, SetMonotonicity, Signature,
};

use crate::failure::to_datafusion;
use crate::types::cast;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Widened {
    pub(crate) stock: AggregateUDF,
    /// Whether partial sums must fit 128 bits, so that Crosslane can compute and merge them too.
    pub(super) shares_states: bool,
}

/// An accumulator whose values are cast on their way in, and whose result on its way out.
#[derive(Debug)]
struct Casting<A: ?Sized> {
    name: String,
    wide: DataType,
    result: DataType,
    /// Whether its states are cast as its result is.
    has_narrow_states: bool,
    inner: Box<A>,
}

impl Widened {
    pub(super) fn of(function: &AggregateUDF) -> Option<Self> {
        function.inner().is::<Sum>().then(|| Self { stock: function.clone(), shares_states: false })
    }

    /// The argument and the result in their wide types, if they need them.
    fn widen(&self, argument: &FieldRef, result: &FieldRef) -> Result<Option<([FieldRef; 1], FieldRef)>> {
        let wide = match *argument.data_type() {
            Int64 | UInt64 => Decimal128(28, 0),
            Decimal32(_, scale) | Decimal64(_, scale) => Decimal128(28, scale),
            // It takes 10^13 rows to overflow 128 bits with fewer digits.
            Decimal128(26.., scale) => Decimal256(60, scale),
            _ => return Ok(None),
        };
        let retyped = |field: &FieldRef, to| Arc::new(field.as_ref().clone().with_data_type(to));
        Ok(Some(([retyped(argument, wide.clone())], retyped(result, self.stock.return_type(&[wide])?))))
    }

    fn has_narrow_states(&self, wide: &DataType, is_distinct: bool) -> bool {
        self.shares_states && !is_distinct && matches!(wide, Decimal256(..))
    }

    fn create<A: ?Sized>(
        &self,
        arguments: AccumulatorArgs,
        create: impl Fn(AccumulatorArgs) -> Result<Box<A>>,
        wrap: fn(Casting<A>) -> Box<A>,
    ) -> Result<Box<A>> {
        let Some((fields, return_field)) = self.widen(&arguments.expr_fields[0], &arguments.return_field)? else {
            return create(arguments);
        };
        let (name, wide, result) =
            (arguments.name.to_owned(), fields[0].data_type().clone(), arguments.return_type().clone());
        let has_narrow_states = self.has_narrow_states(&wide, arguments.is_distinct);
        let inner = create(AccumulatorArgs { expr_fields: &fields, return_field, ..arguments })?;
        Ok(wrap(Casting { name, wide, result, has_narrow_states, inner }))
    }
}

impl AggregateUDFImpl for Widened {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        match self.widen(&arguments.input_fields[0], &arguments.return_field)? {
            Some((fields, return_field)) if !self.has_narrow_states(fields[0].data_type(), arguments.is_distinct) => {
                self.stock.state_fields(StateFieldsArgs { input_fields: &fields, return_field, ..arguments })
            }
            _ => self.stock.state_fields(arguments),
        }
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.create(arguments, |wide| self.stock.accumulator(wide), |casting| Box::new(casting))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct && arguments.return_type() == &Int64 {
            return Ok(Box::new(super::distinct_sum::DistinctSum::new(arguments.name)));
        }
        self.create(arguments, |wide| self.stock.create_sliding_accumulator(wide), |casting| Box::new(casting))
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.stock.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        self.create(arguments, |wide| self.stock.create_groups_accumulator(wide), |casting| Box::new(casting))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.stock.order_sensitivity()
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.stock.inner().set_monotonicity(data_type)
    }
}

impl<A: ?Sized> Casting<A> {
    fn widen(&self, values: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        Ok([cast(&values[0], &self.wide)?])
    }

    fn narrow(&self, results: &ArrayRef) -> Result<ArrayRef> {
        let overflow = |_| to_datafusion(Error::Overflow(format!("`{}` overflows {}", self.name, self.result)));
        cast(results, &self.result).map_err(overflow)
    }

    fn states_in(&self, states: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        Ok(if self.has_narrow_states { self.widen(states)?.into() } else { states.into() })
    }

    fn states_out(&self, states: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        Ok(if self.has_narrow_states { vec![self.narrow(&states[0])?] } else { states })
    }
}

impl Accumulator for Casting<dyn Accumulator> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&self.widen(values)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(&self.widen(values)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        if self.has_narrow_states { Ok(vec![self.evaluate()?]) } else { self.inner.state() }
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(&self.states_in(states)?)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let wide = self.inner.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.narrow(&wide)?, 0)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

impl GroupsAccumulator for Casting<dyn GroupsAccumulator> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.inner.update_batch(&self.widen(values)?, groups, filter, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.states_out(self.inner.convert_to_state(&self.widen(values)?, filter)?)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let states = self.inner.state(emit_to)?;
        self.states_out(states)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.inner.merge_batch(&self.states_in(states)?, groups, total)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let wide = self.inner.evaluate(emit_to)?;
        self.narrow(&wide)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
