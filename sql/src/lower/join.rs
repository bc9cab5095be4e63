//! Joins of every kind.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use crosslane_operators::query::{Expression, JoinKind, On, Query};
use crosslane_runtime::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};

use super::expression::Lowering;
use super::{Subqueries, invalid};

/// A join of DataFusion's, apart from its inputs. Which side it builds and how it partitions are left behind.
#[derive(Clone, Debug)]
pub(crate) struct Join {
    join_type: JoinType,
    keys: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    filter: Option<JoinFilter>,
    nulls_equal: bool,
    is_null_aware: bool,
    projection: Option<Arc<[usize]>>,
    inputs: [SchemaRef; 2],
    output: SchemaRef,
}

impl Join {
    pub(crate) fn of(node: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let [left, right] = node.children()[..] else { return None };
        let cross = || Self {
            join_type: JoinType::Inner,
            keys: Vec::new(),
            filter: None,
            nulls_equal: false,
            is_null_aware: false,
            projection: None,
            inputs: [left.schema(), right.schema()],
            output: node.schema(),
        };
        if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            Some(Self {
                join_type: join.join_type,
                keys: join.on.clone(),
                filter: join.filter.clone(),
                nulls_equal: join.null_equality == NullEquality::NullEqualsNull,
                is_null_aware: join.null_aware,
                projection: join.projection.clone(),
                ..cross()
            })
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            Some(Self {
                join_type: *join.join_type(),
                filter: join.filter().cloned(),
                projection: join.projection().clone(),
                ..cross()
            })
        } else {
            node.is::<CrossJoinExec>().then(cross)
        }
    }

    /// The queries must have the columns of its inputs.
    pub(crate) fn apply(&self, mut sides: [Query; 2], subqueries: &Subqueries) -> Result<Query> {
        use JoinType::*;
        // The engine's semi, anti and mark joins give the rows of the left.
        let is_swapped = matches!(self.join_type, RightSemi | RightAnti | RightMark);
        let [left, right] = self.inputs.each_ref().map(|input| Lowering::new(input, subqueries));
        let key = |(own, other): &(_, _)| {
            let (own, other) = (left.lower(own)?, right.lower(other)?);
            Ok(if is_swapped { (other, own) } else { (own, other) })
        };
        let mut on = On::keys(self.keys.iter().map(key).collect::<Result<Vec<_>>>()?).nulls_equal(self.nulls_equal);
        if let Some(filter) = &self.filter {
            let (both, condition) = self.over_both_sides(filter, is_swapped)?;
            on = on.condition(Lowering::new(&both, subqueries).lower(&condition)?);
        }
        sides.rotate_left(is_swapped.into());
        let [left, right] = sides;
        let joined = match self.join_type {
            Inner => left.join(right, JoinKind::Inner, on),
            Left => left.join(right, JoinKind::Left, on),
            Right => left.join(right, JoinKind::Right, on),
            Full => left.join(right, JoinKind::Full, on),
            LeftSemi | RightSemi => left.join(right, JoinKind::Semi, on),
            LeftAnti if self.is_null_aware => left.not_in(right, on),
            LeftAnti | RightAnti => left.join(right, JoinKind::Anti, on),
            LeftMark | RightMark => left.mark(right, on, "mark"),
        }?;
        let Some(columns) = &self.projection else { return Ok(joined) };
        let names = self.output.fields().iter().map(|field| field.name().as_str());
        joined.project(names.zip(columns.iter()).map(|(name, &column)| (name, Expression::column_at(column, name))))
    }

    /// A filter has a schema of its own. This gives that of the two sides in the engine's order, and the filter over it.
    fn over_both_sides(&self, filter: &JoinFilter, is_swapped: bool) -> Result<(SchemaRef, PhysicalExprRef)> {
        let (first, second) = (&self.inputs[usize::from(is_swapped)], &self.inputs[usize::from(!is_swapped)]);
        let renumber = |part: PhysicalExprRef| {
            let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
            let origin = &filter.column_indices()[column.index()];
            let offset = if (origin.side == JoinSide::Right) == is_swapped { 0 } else { first.fields().len() };
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), offset + origin.index)) as PhysicalExprRef))
        };
        let both = Schema::new(Vec::from_iter(first.fields().iter().chain(second.fields()).cloned()));
        Ok((Arc::new(both), filter.expression().clone().transform_up(renumber).map_err(invalid)?.data))
    }
}
