//! Joins in the builder.

use crosslane_runtime::{Error, Result, require};

use super::{Aggregate, Expression, JoinKind, Node, Query, Type};
use crate::join::{EquiJoin, Kind};

/// Which pairs of rows match in a join. By default all do, which makes a cross join.
///
/// ```
/// use crosslane_operators::query::{Column, JoinKind, On, Query, Table, column};
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
///
/// let flights = Table::new([("plane", Column::new(["N1", "N2", "N1"])), ("booked", Column::new([90, 80, 120]))])?;
/// let planes = Table::new([("tail", Column::new(["N1", "N2"])), ("seats", Column::new([100, 150]))])?;
/// let on = On::keys([(column("plane"), column("tail"))]).condition(column("booked").greater(column("seats")));
/// let overbooked = Query::scan(&flights).join(Query::scan(&planes), JoinKind::Semi, on)?;
/// assert_eq!(overbooked.run(&Runtime::new()?, &Execution::default())?.value.to_vec("booked")?, [Some(120)]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct On {
    keys: Vec<[Expression; 2]>,
    condition: Option<Expression>,
    nulls_equal: bool,
}

impl On {
    /// Pairs of values that must be equal, of which the first is over the left's columns and the second over the right's.
    /// A null equals nothing. The two zeros of a float are equal, and so are all of its NaNs.
    pub fn keys(keys: impl IntoIterator<Item = (Expression, Expression)>) -> Self {
        Self { keys: keys.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Adds a condition over the left's columns, followed by the right's. Where both have a column of some name,
    /// [`Expression::column_at`] tells them apart.
    pub fn condition(self, condition: Expression) -> Self {
        Self { condition: Some(Expression::all(self.condition.into_iter().chain([condition]))), ..self }
    }

    /// Whether a null in a key equals a null, as under SQL's `IS NOT DISTINCT FROM`.
    pub fn nulls_equal(self, nulls_equal: bool) -> Self {
        Self { nulls_equal, ..self }
    }
}

impl Query {
    /// Joins it with another query. The rows come in no order. They have its columns, and then the right's unless the
    /// join is semi or anti.
    ///
    /// Inner joins that follow each other are put in the order that their tables' statistics suggest.
    pub fn join(self, right: Self, kind: JoinKind, on: On) -> Result<Self> {
        self.joined(right, kind.into(), on)
    }

    /// Adds a column of this name, which says whether each row has a match in another query. It is never null.
    pub fn mark(self, right: Self, on: On, name: &str) -> Result<Self> {
        self.joined(right, Kind::Mark(name.into()), on)
    }

    /// The null-aware anti join of SQL's `NOT IN`, on one key. A row is dropped if its key equals that of a right row
    /// that meets the condition, and also if either of those keys is null.
    pub fn not_in(self, right: Self, on: On) -> Result<Self> {
        let [[left_key, right_key]] = &on.keys[..] else {
            return Err(Error::Invalid(format!("`NOT IN` takes one key, and not {}", on.keys.len())));
        };
        require!(!on.nulls_equal, "in `NOT IN`, a null equals nothing");
        let with_keys = |keys| On { keys, condition: on.condition.clone(), nulls_equal: false };
        // Without a condition, the right's counts tell all that a null depends on.
        if on.condition.is_none() {
            let count = |aggregate| right.clone().aggregate([("count", aggregate)])?.scalar();
            let (rows, keys) = (count(Aggregate::count_rows())?, count(Aggregate::count(right_key.clone()))?);
            let is_known = rows.clone().equal(0) | (rows.equal(keys) & !left_key.clone().is_null());
            return self.filter(is_known)?.joined(right, Kind::Anti, on);
        }
        self.joined(right.clone().filter(right_key.clone().is_null())?, Kind::Anti, with_keys(Vec::new()))?
            .joined(right.clone(), Kind::Anti, with_keys(vec![[left_key.clone().is_null(), true.into()]]))?
            .joined(right, Kind::Anti, on)
    }

    fn joined(self, right: Self, kind: Kind, On { keys, condition, nulls_equal }: On) -> Result<Self> {
        let in_common = |[left_key, right_key]: [Expression; 2]| {
            let types = [left_key.data_type(self.fields())?, right_key.data_type(right.fields())?];
            let common = Expression::coalesce(types.clone().map(Expression::null)).data_type(&[]).map_err(|_| {
                let [left, right] = &types;
                Error::Invalid(format!(
                    "`{left_key}` is {left} and `{right_key}` is {right}, which cannot be keys of a join"
                ))
            })?;
            let convert = |key: Expression, own: &Type| if *own == common { key } else { key.cast(common.clone()) };
            Ok([convert(left_key, &types[0]), convert(right_key, &types[1])])
        };
        let keys = keys.into_iter().map(in_common).collect::<Result<_>>()?;
        if let Some(condition) = &condition {
            let both = super::Table::empty(self.fields().iter().chain(right.fields()).cloned());
            Self::scan(&both).dry_run().filter(condition)?;
        }
        let join = EquiJoin { nulls_equal, ..EquiJoin::new(kind, keys, condition) };
        let inputs = [self.node.clone(), right.node];
        Ok(self.with_root(Node::join(join, inputs)))
    }
}
