//! Skips the row groups and partitions of a file that no row of can pass a filter.

use std::collections::HashSet;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use crate::files::{File, Piece};

/// A file, with its columns as DataFusion has them.
struct Statistics<'a> {
    file: &'a File,
    schema: &'a SchemaRef,
}

pub(super) fn pieces_that_may_match(
    file: &File,
    schema: &SchemaRef,
    session: &dyn Session,
    filters: &[Expr],
) -> Vec<Piece> {
    let verdicts = || {
        let (condition, columns) =
            (unnormalize_col(conjunction(filters.to_vec())?), DFSchema::try_from(schema.clone()).ok()?);
        let predicate = PruningPredicateBuilder::new().with_file_schema(schema.clone());
        predicate
            .build(session.create_physical_expr(condition, &columns).ok()?)?
            .prune(&Statistics { file, schema })
            .ok()
    };
    let verdicts = verdicts().unwrap_or_default().into_iter().chain(std::iter::repeat(true));
    file.pieces().into_iter().zip(verdicts).filter_map(|(piece, may_match)| may_match.then_some(piece)).collect()
}

impl Statistics<'_> {
    fn bounds(&self, column: &Column) -> Option<[ArrayRef; 2]> {
        self.file.bounds(self.schema.index_of(&column.name).ok()?)
    }
}

impl PruningStatistics for Statistics<'_> {
    fn num_containers(&self) -> usize {
        self.file.pieces().len()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column).map(|[least, _]| least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column).map(|[_, greatest]| greatest)
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
