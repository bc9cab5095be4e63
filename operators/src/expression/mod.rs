//! Expressions over the columns of a table.
//!
//! ```text
//! Expression ──bind──▶ Program ──▶ vectors on a CPU (pipeline/cpu.rs)
//!  SQL's types,         64- and   └▶ one kernel on a GPU (pipeline/cuda.rs)
//!  nulls and errors     128-bit primitives
//! ```
//!
//! Binding settles all that SQL means: types, rounding, nulls and errors. What is left for each kind of processor is a
//! list of primitives that never fail, so the two cannot differ in much.

mod bind;
mod builder;
mod display;
mod function;
mod integers;
mod look_up;
mod packing;
mod primitive;
mod program;
mod pruning;
mod scalar;
mod selectivity;
mod split;
mod tree;
mod vector;

use std::sync::Arc;

use crosslane_runtime::Result;

pub(crate) use self::bind::{Binder, Value};
pub use self::builder::{column, literal};
pub use self::function::{Function, Number};
pub(crate) use self::look_up::{Sought, table_hash};
pub(crate) use self::packing::{Direction, PackedKeys, leading_word};
pub(crate) use self::primitive::Primitive;
pub(crate) use self::program::{Call, Class, Compiled, Operation, Program, Register, Step};
pub(crate) use self::scalar::hash_words;
pub(crate) use self::selectivity::Guess;
pub(crate) use self::tree::Subquery;
pub(crate) use self::vector::{Text, Vector};
use crate::table::{Field, Table, Type};

/// Binding recurses, and this much fits the stack of any thread.
const MOST_DEPTH: usize = 256;
const MOST_NODES: usize = 1 << 20;

/// A value for each row, computed from its columns. Clones share everything.
///
/// The operators `+ - * / %` are arithmetic, and `& | !` are SQL's `AND`, `OR` and `NOT`. Wherever an expression is
/// expected, a number or a text stands for that literal.
///
/// ```
/// use crosslane_operators::query::{Expression, column};
///
/// let is_late = column("delay").greater(15) & column("carrier").like("U%");
/// let cost = Expression::case([(is_late, column("seats") * 25)], 0);
/// assert_eq!(cost.to_string(), "case when delay > 15 and carrier like 'U%' then seats * 25 else 0 end");
/// ```
#[derive(Clone, Debug)]
pub struct Expression(Arc<Node>);

#[derive(Debug)]
struct Node {
    kind: Kind,
    arguments: Vec<Expression>,
    depth: usize,
    nodes: usize,
}

#[derive(Clone, Debug)]
enum Kind {
    Column {
        name: Arc<str>,
        position: Option<usize>,
    },
    Null(Type),
    /// An integer, the digits of a decimal, the bits of a float, or a count of days or time units.
    Number(Type, i128),
    Bytes(Type, Arc<[u8]>),
    Arithmetic(Arithmetic),
    Comparison(Comparison),
    And,
    Or,
    Not,
    IsNull,
    /// Its arguments are pairs of a condition and a value, and then the value for all other rows.
    Case,
    In,
    Coalesce,
    NullIf,
    Cast(Type),
    TryCast(Type),
    Negate,
    Abs,
    Round(Rounding, i32),
    Math(Math),
    Text(TextFunction),
    DatePart(DatePart),
    DateTrunc(DatePart),
    AddInterval(Interval),
    Call(Function),
    /// A literal takes its place before it is bound to any rows.
    Subquery(Type, Subquery),
    /// It stands for an expression that passed a limit, and that was dropped.
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Distinct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rounding {
    Round,
    Floor,
    Ceil,
    Trunc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TextFunction {
    Like,
    StartsWith,
    EndsWith,
    Contains,
    Length,
    OctetLength,
    Substring,
}

/// A function of floats. `Power` and `Atan2` take two arguments, and the others one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants have SQL's names")]
pub enum Math {
    Sqrt,
    Cbrt,
    Exp,
    Ln,
    Log2,
    Log10,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Degrees,
    Radians,
    Signum,
    IsNan,
    Power,
    Atan2,
}

/// A part of a date, a time or a timestamp. Weeks are ISO's, and begin on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants without a comment have their everyday meaning")]
pub enum DatePart {
    Year,
    /// The year that the week belongs to.
    IsoYear,
    Quarter,
    Month,
    Week,
    Day,
    /// From 0 for Sunday.
    DayOfWeek,
    /// From 1 for Monday.
    IsoDayOfWeek,
    DayOfYear,
    Hour,
    Minute,
    Second,
    /// This and the next two count from the start of the minute.
    Millisecond,
    Microsecond,
    Nanosecond,
    /// The seconds since 1970, as a float.
    Epoch,
}

/// A step in the calendar. Its months are added first, then its days, and then its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub nanoseconds: i64,
}

impl Expression {
    fn new(kind: Kind, arguments: impl IntoIterator<Item = Self>) -> Self {
        let arguments = Vec::from_iter(arguments);
        let depth = 1 + arguments.iter().map(|argument| argument.0.depth).max().unwrap_or(0);
        let nodes = 1 + arguments.iter().map(|argument| argument.0.nodes).sum::<usize>();
        if depth > MOST_DEPTH || nodes > MOST_NODES {
            return Self(Arc::new(Node { kind: Kind::TooLarge, arguments: Vec::new(), depth: MOST_DEPTH, nodes: 1 }));
        }
        Self(Arc::new(Node { kind, arguments, depth, nodes }))
    }

    /// The type of its values over these columns, or the reason that it has none.
    pub fn data_type(&self, fields: &[Field]) -> Result<Type> {
        let mut program = Program::default();
        let columns = Value::of_table(&mut program, &Table::empty(fields.iter().cloned()));
        Ok(Binder::new(&mut program, fields, &columns).bind(self)?.data_type)
    }
}
