//! Looks into expressions, and rewrites them.

use std::any::Any;
use std::sync::Arc;

use crosslane_runtime::Result;

use super::{Expression, Function, Kind};
use crate::table::{self, Column, Field, Type};

/// A query of one value, whose own type lies above this module.
pub(crate) type Subquery = Arc<dyn Any + Send + Sync>;

impl Expression {
    pub(crate) fn subquery(data_type: Type, query: Subquery) -> Self {
        Self::new(Kind::Subquery(data_type, query), [])
    }

    /// The literal for the first row of a plain column on the host.
    pub(crate) fn first_value(data_type: Type, column: &Column) -> Self {
        let kind = match data_type {
            _ if !column.is_valid(0) => Kind::Null(data_type),
            _ if data_type.is_text_or_bytes() => Kind::Bytes(data_type, column.byte_strings()(0).into()),
            _ => Kind::Number(data_type, column.numbers()(0)),
        };
        Self::new(kind, [])
    }

    /// Itself and all that it is made of.
    fn parts(&self) -> impl Iterator<Item = &Self> {
        let mut unseen = vec![self];
        std::iter::from_fn(move || unseen.pop().inspect(|part| unseen.extend(part.0.arguments.iter().rev())))
    }

    /// Puts what `replace` gives in the place of a part. Where it gives nothing, it is asked about the part's arguments.
    pub(crate) fn rewritten(&self, replace: &mut dyn FnMut(&Self) -> Result<Option<Self>>) -> Result<Self> {
        if let Some(replacement) = replace(self)? {
            return Ok(replacement);
        }
        let arguments =
            self.0.arguments.iter().map(|argument| argument.rewritten(replace)).collect::<Result<Vec<_>>>()?;
        let is_same = arguments.iter().zip(&self.0.arguments).all(|(new, old)| Arc::ptr_eq(&new.0, &old.0));
        Ok(if is_same { self.clone() } else { Self::new(self.0.kind.clone(), arguments) })
    }

    pub(crate) fn as_subquery(&self) -> Option<&Subquery> {
        if let Kind::Subquery(_, query) = &self.0.kind { Some(query) } else { None }
    }

    pub(crate) fn subqueries(&self) -> impl Iterator<Item = &Subquery> {
        self.parts().filter_map(Self::as_subquery)
    }

    /// Its position, if it is just one of these columns.
    pub(crate) fn as_column(&self, fields: &[Field]) -> Option<usize> {
        let Kind::Column { name, position } = &self.0.kind else { return None };
        position.or_else(|| table::find(fields, name).ok())
    }

    /// The same, but it may also be cast to a type of integers that holds all of its own.
    pub(crate) fn as_widened_column(&self, fields: &[Field]) -> Option<usize> {
        let Kind::Cast(to) = &self.0.kind else { return self.as_column(fields) };
        let is_held = |from: &Type| from.is_integer() && to.is_integer() && to.bounds().contains(from.bounds());
        self.0.arguments[0].as_column(fields).filter(|&column| is_held(&fields[column].data_type))
    }

    /// Whether it is a literal that is not null.
    pub(crate) fn is_number(&self) -> bool {
        matches!(self.0.kind, Kind::Number(..))
    }

    /// The positions of the columns that it reads.
    pub(crate) fn columns<'a>(&'a self, fields: &'a [Field]) -> impl Iterator<Item = usize> {
        self.parts().filter_map(|part| part.as_column(fields))
    }

    /// The same expression for rows that have these columns at other positions.
    pub(crate) fn moved(&self, fields: &[Field], position_of: impl Fn(usize) -> usize) -> Self {
        let mut replace =
            |part: &Self| Ok(part.as_column(fields).map(|old| Self::column_at(position_of(old), &part.name())));
        self.rewritten(&mut replace).expect("moving a column cannot fail")
    }

    /// Whether it calls a function of the caller's, which may be slow or give another value each time.
    pub(crate) fn has_call(&self) -> bool {
        self.functions().next().is_some()
    }

    /// The names of the functions that it calls and that have no code for a GPU.
    pub(crate) fn cpu_functions(&self) -> Vec<&str> {
        self.functions().filter(|function| function.cuda().is_none()).map(Function::name).collect()
    }

    fn functions(&self) -> impl Iterator<Item = &Function> {
        self.parts().filter_map(|part| if let Kind::Call(function) = &part.0.kind { Some(function) } else { None })
    }

    /// The conditions that must all hold for it to hold.
    pub(crate) fn conjuncts(&self) -> Vec<&Self> {
        match self.0.kind {
            Kind::And => self.0.arguments.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// What to call a column that holds it.
    pub(crate) fn name(&self) -> Arc<str> {
        if let Kind::Column { name, .. } = &self.0.kind { name.clone() } else { self.to_string().into() }
    }
}
