//! The operators on tensors. They order and compare numbers as NumPy does: the two zeros of a float are equal, and so are
//! all NaNs, which come last.

use crosslane::embed::sql::names::suggestion;
use crosslane_operators::query::{self, Aggregate, Expression, Math, Query, Table, Type, column};
use crosslane_operators::{Chunk, Column, Join, JoinKind, Merge, Relation, SetOperation, Sort, SortKey, Unique, Value};
use crosslane_runtime::Result;
use pyo3::prelude::*;

use crate::array::{Array, Place, Values};
use crate::call::{InputError, InputTypeError, call};
use crate::dlpack::DataType;
use crate::tensor::Tensor;

/// Evaluates an expression with `$name` standing for the Rust type of some [`keys`].
macro_rules! with_key {
    ($name:ident = $data_type:expr, $body:expr) => {
        with_key!($name = $data_type, $body; Int32 i32, UInt32 u32, Int64 i64, UInt64 u64, Float32 f32, Float64 f64)
    };
    ($name:ident = $data_type:expr, $body:expr; $($variant:ident $key:ty),+) => {
        match $data_type {
            $(Type::$variant => {
                type $name = $key;
                $body
            })+
            other => unreachable!("{other} is no type of keys"),
        }
    };
}

fn is_float(data_type: &Type) -> bool {
    matches!(data_type, Type::Float32 | Type::Float64)
}

fn width(data_type: &Type) -> usize {
    DataType::of(data_type).bytes()
}

/// One zero and one NaN stand for all, so that the total order of the bits is NumPy's order.
fn canonical(value: Expression, data_type: &Type) -> Expression {
    let [zero, nan] = match data_type {
        Type::Float32 => [0.0, f32::NAN].map(Expression::from),
        Type::Float64 => [0.0, f64::NAN].map(Expression::from),
        _ => return value,
    };
    let (is_nan, is_zero) = (Expression::math(Math::IsNan, [value.clone()]), value.clone().abs().equal(zero.clone()));
    Expression::case([(is_nan, nan), (is_zero, zero)], value)
}

/// A tensor's values as operators take them, for comparing with others of a type that holds them.
fn keys(tensor: &Tensor, common: &Type, place: &Place) -> Result<Values> {
    match tensor.values(place)? {
        floats if is_float(common) => place.map(floats, |value| canonical(value.cast(common.clone()), common)),
        integers => place.cast(integers, if width(common) < 4 { &Type::Int32 } else { common }),
    }
}

/// The type that holds the values of both, as far as one does.
fn common_type(left: &Tensor, right: &Tensor) -> PyResult<Type> {
    use Type::*;
    left.expect_beside(right)?;
    let types = [&left.data_type, &right.data_type];
    if is_float(types[0]) != is_float(types[1]) {
        let kind = if is_float(types[0]) { "floats" } else { "integers" };
        return Err(InputTypeError::new_err(format!(
            "`right` must hold {kind}, as `left` does, not {}",
            right.dtype()
        )));
    }
    let are_unsigned = types.map(|it| matches!(it, Boolean | UInt8 | UInt16 | UInt32 | UInt64));
    let wider = types.into_iter().max_by_key(|it| (width(it), **it != Boolean)).expect("there are two");
    let holds =
        |signed: &Type| types.iter().zip(are_unsigned).all(|(it, more)| width(it) + usize::from(more) <= width(signed));
    Ok(if are_unsigned[0] == are_unsigned[1] {
        wider.clone()
    } else {
        [Int16, Int32].into_iter().find(holds).unwrap_or(Int64)
    })
}

fn relation<K: Value>(keys: Values, values: Option<Values>) -> Result<Relation<K>> {
    let values = values.map(|values| values.bytes.cast::<K>().map(Column::new)).transpose()?;
    Ok(Chunk::new(keys.bytes.cast::<K>()?, values)?.into())
}

/// The keys of a result, or else its first values.
fn gather<K: Value>(result: Relation<K>, wants_values: bool, data_type: &Type, place: &Place) -> Result<Values> {
    let part = |chunk: Chunk<K>| {
        let (keys, mut values) = chunk.into_parts();
        let bytes = if wants_values { values.remove(0).into_bytes() } else { keys.into_bytes() };
        Table::new([("", query::Column::from_buffer(data_type.clone(), bytes)?)])
    };
    let empty = Ok(Table::empty([query::Field::new("", data_type.clone())]));
    let parts = [empty].into_iter().chain(result.into_chunks().into_iter().map(part));
    place.values(Table::concatenate(parts.collect::<Result<Vec<_>>>()?)?)
}

fn ascending<K: SortKey>(keys: Values, is_distinct: bool, place: &Place) -> Result<Relation<K>> {
    let sorted = Sort::new(&relation::<K>(keys, None)?).run(place.runtime, &place.execution)?.value;
    Ok(if is_distinct { Unique::new(&sorted).run(place.runtime, &place.execution)?.value } else { sorted })
}

/// The position of each row in a stable order, by all of the keys' bits or by so many low ones.
fn order(keys: Values, is_descending: bool, bits: Option<u32>, place: &Place) -> Result<Values> {
    with_key!(K = keys.data_type.clone(), {
        let input = relation::<K>(keys, None)?;
        let sort = bits.into_iter().fold(Sort::new(&input), |sort, bits| sort.bits(0..bits));
        let sorted = sort.descending(is_descending).argsort(true).run(place.runtime, &place.execution)?;
        gather(sorted.value, true, &Type::Int64, place)
    })
}

fn choose<T: Clone>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let chosen = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(name)).map(|choice| choice.1.clone());
    let hint = || suggestion(name, choices.iter().map(|choice| choice.0));
    chosen.ok_or_else(|| InputError::new_err(format!("unknown {what} `{name}`; {}", hint())))
}

/// Runs some work where a tensor is, and hands over its results.
fn beside<const N: usize>(
    py: Python,
    tensor: &Tensor,
    work: impl Fn(&Place) -> Result<[Values; N]> + Sync,
) -> PyResult<Vec<Array>> {
    call(py, |runtime, cancel| {
        let place = Place::new(runtime, tensor.gpu, cancel);
        Ok(work(&place)?.into_iter().map(|values| place.export(values)).collect::<Result<_>>()?)
    })
}

#[pyfunction]
pub(crate) fn sort(py: Python, tensor: &Bound<PyAny>, is_descending: bool) -> PyResult<Vec<Array>> {
    let tensor = &Tensor::borrow("keys", tensor)?;
    let own = &tensor.data_type;
    beside(py, tensor, |place| {
        // Floats go along as values, so that each keeps its sign.
        let (keys, floats) = (keys(tensor, own, place)?, is_float(own).then(|| tensor.values(place)).transpose()?);
        let key_type = keys.data_type.clone();
        let sorted = with_key!(K = &key_type, {
            let input = relation::<K>(keys, floats)?;
            let sorted = Sort::new(&input).descending(is_descending).run(place.runtime, &place.execution)?;
            gather(sorted.value, is_float(own), &key_type, place)?
        });
        Ok([place.cast(sorted, own)?])
    })
}

#[pyfunction]
pub(crate) fn argsort(py: Python, tensor: &Bound<PyAny>, is_descending: bool) -> PyResult<Vec<Array>> {
    let tensor = &Tensor::borrow("keys", tensor)?;
    beside(py, tensor, |place| Ok([order(keys(tensor, &tensor.data_type, place)?, is_descending, None, place)?]))
}

#[pyfunction]
pub(crate) fn unique(py: Python, tensor: &Bound<PyAny>) -> PyResult<Vec<Array>> {
    let tensor = &Tensor::borrow("keys", tensor)?;
    beside(py, tensor, |place| {
        let keys = keys(tensor, &tensor.data_type, place)?;
        let key_type = keys.data_type.clone();
        let distinct = with_key!(K = &key_type, gather(ascending::<K>(keys, true, place)?, false, &key_type, place)?);
        Ok([place.cast(distinct, &tensor.data_type)?])
    })
}

#[pyfunction]
pub(crate) fn combine(
    py: Python,
    left: &Bound<PyAny>,
    right: &Bound<PyAny>,
    operation: &str,
    is_distinct: bool,
) -> PyResult<Vec<Array>> {
    const OPERATIONS: &[(&str, SetOperation)] = &[
        ("intersection", SetOperation::Intersection),
        ("union", SetOperation::Union),
        ("difference", SetOperation::Difference),
        ("symmetric_difference", SetOperation::SymmetricDifference),
    ];
    let (left, right) = (&Tensor::borrow("left", left)?, &Tensor::borrow("right", right)?);
    let (operation, common) = (choose("operation", operation, OPERATIONS)?, &common_type(left, right)?);
    beside(py, left, |place| {
        let (left, right) = (keys(left, common, place)?, keys(right, common, place)?);
        let key_type = left.data_type.clone();
        let kept = with_key!(K = &key_type, {
            let (left, right) = (ascending::<K>(left, is_distinct, place)?, ascending(right, is_distinct, place)?);
            let kept = Merge::new(&left, &right).operation(operation).run(place.runtime, &place.execution)?;
            gather(kept.value, false, &key_type, place)?
        });
        Ok([place.cast(kept, common)?])
    })
}

#[pyfunction]
pub(crate) fn join(py: Python, left: &Bound<PyAny>, right: &Bound<PyAny>, kind: &str) -> PyResult<Vec<Array>> {
    use JoinKind::*;
    const KINDS: &[(&str, JoinKind)] =
        &[("inner", Inner), ("left", Left), ("right", Right), ("full", Full), ("semi", Semi), ("anti", Anti)];
    let (left, right) = (&Tensor::borrow("left", left)?, &Tensor::borrow("right", right)?);
    let (kind, common) = (choose("kind", kind, KINDS)?, &common_type(left, right)?);
    // Equal keys have equal bits, so integers of their width can stand for any.
    let words = if width(common) == 8 { Type::Int64 } else { Type::Int32 };
    let pairs = |place: &Place| -> Result<Table> {
        with_key!(K = &words, {
            let [left, right] = [left, right].map(|side| relation::<K>(keys(side, common, place)?, None));
            let (left, right) = (left?, right?);
            let join = Join::new(&left, &right).kind(kind).positions(true).result_memory(place.placement.clone());
            Ok(Table::from(join.run(place.runtime, &place.execution)?.value))
        }; Int32 i32, Int64 i64)
    };
    let positions = |side: Table, may_be_null: bool, place: &Place| {
        if !may_be_null {
            return Ok(place.values(side)?.taken_as(Type::Int64));
        }
        let position = Expression::coalesce([Expression::column_at(0, "position").cast(Type::Int64), (-1i64).into()]);
        place.values(place.run(Query::scan(&side).project([position])?)?)
    };
    if matches!(kind, Semi | Anti) {
        return beside(py, left, |place| Ok([positions(pairs(place).map(|it| it.select([1]))?, false, place)?]));
    }
    beside(py, left, |place| {
        let [left, right] = pairs(place).map(|it| [1, 2].map(|side| it.select([side])))?;
        Ok([
            positions(left, matches!(kind, Right | Full), place)?,
            positions(right, matches!(kind, Left | Full), place)?,
        ])
    })
}

#[pyfunction]
pub(crate) fn partition(py: Python, tensor: &Bound<PyAny>, bits: i64) -> PyResult<Vec<Array>> {
    const MOST_BITS: i64 = 20;
    let tensor = &Tensor::borrow("keys", tensor)?;
    if is_float(&tensor.data_type) {
        return Err(InputTypeError::new_err(format!("`keys` must hold integers, not {}", tensor.dtype())));
    }
    if !(0..=MOST_BITS).contains(&bits) {
        return Err(InputError::new_err(format!("`bits` must be from 0 to {MOST_BITS}, not {bits}")));
    }
    beside(py, tensor, |place| {
        let partitions = || Expression::from(1u32 << bits);
        // A remainder has the sign of its dividend.
        let low_bits = ((column("key") % partitions() + partitions()) % partitions()).cast(Type::UInt32);
        let counts = Query::scan(&tensor.values(place)?.into_numbers("key")?)
            .group([("partition", low_bits)], [("rows", Aggregate::count_rows())])?;
        let (counts, mut offsets) = (place.run(counts)?, vec![0i64; (1 << bits) + 1]);
        for (partition, rows) in counts.to_vec::<u32>("partition")?.into_iter().zip(counts.to_vec::<i64>("rows")?) {
            offsets[partition.unwrap_or(0) as usize + 1] = rows.unwrap_or(0);
        }
        (1..offsets.len()).for_each(|next| offsets[next] += offsets[next - 1]);
        let bytes = place.runtime.buffer_from(&offsets, &place.placement)?.into_bytes();
        let rows = order(keys(tensor, &tensor.data_type, place)?, false, Some(bits as u32), place)?;
        Ok([rows, Values { data_type: Type::Int64, bytes }])
    })
}

#[pyfunction]
pub(crate) fn group_by(py: Python, keys: &Bound<PyAny>, values: &Bound<PyAny>, name: &str) -> PyResult<Vec<Array>> {
    type Function = fn(Expression, &Type) -> Aggregate;
    const AGGREGATES: &[(&str, Function)] = &[
        ("count", |_, _| Aggregate::count_rows()),
        // Few libraries can do much with the unsigned sum that small unsigned numbers would give.
        ("sum", |value, own| Aggregate::sum(if width(own) < 4 { value.cast(Type::Int64) } else { value })),
        ("mean", |value, _| Aggregate::avg(value)),
        ("min", |value, own| Aggregate::min(canonical(value, own))),
        ("max", |value, own| Aggregate::max(canonical(value, own))),
    ];
    let (keys, values) = (&Tensor::borrow("keys", keys)?, &Tensor::borrow("values", values)?);
    keys.expect_beside(values).and(keys.expect_as_long(values))?;
    let aggregate = choose("aggregate", name, AGGREGATES)?(column("values"), &values.data_type);
    beside(py, keys, |place| {
        let both = [keys.values(place)?.into_numbers("keys")?, values.values(place)?.into_numbers("values")?];
        let groups = Query::scan(&Table::zip(both)?)
            .group([("key", canonical(column("keys"), &keys.data_type))], [(name, aggregate.clone())])?
            .sort([column("key")])?;
        let [distinct, results] = place.run(groups).map(|groups| [0, 1].map(|at| groups.select([at])))?;
        let results = place.values(results)?;
        let is_extreme_truth = values.data_type == Type::Boolean && results.data_type == Type::UInt8;
        let results = if is_extreme_truth { results.taken_as(Type::Boolean) } else { results };
        Ok([place.values(distinct)?.taken_as(keys.data_type.clone()), results])
    })
}
