//! The columns of a folder, whose parts may each have other columns and types.

use std::collections::HashMap;
use std::path::Path;

use arrow_array::ArrayRef;
use arrow_schema::Field;

use super::{Column, Part};
use crate::names::{Names, fold};
use crate::types;

/// Where a part has one of the folder's columns.
#[derive(Clone)]
pub(super) enum Origin {
    /// At this position among its own.
    Stored(usize),
    /// In its path, as this one value.
    Folder(ArrayRef),
    Missing,
}

impl Origin {
    pub(super) fn stored(&self) -> Option<usize> {
        if let &Self::Stored(position) = self { Some(position) } else { None }
    }
}

#[derive(Default)]
struct Union<'a> {
    /// Each with the first part that has it.
    columns: Vec<(Column, &'a Path)>,
    by_fold: HashMap<String, Vec<usize>>,
}

/// All columns in the order in which they first appear, and for each part where it has them. What a part stores wins
/// over what its path says.
pub(super) fn unite(parts: &[Part], partitions: Vec<(String, ArrayRef)>) -> (Vec<Column>, Vec<Vec<Origin>>) {
    let (mut union, mut origins) = (Union::default(), vec![Vec::new(); parts.len()]);
    for (part, origins) in parts.iter().zip(&mut origins) {
        let names = Names::from_iter(part.columns.iter().map(|column| column.field.name().as_str()));
        for (position, column) in part.columns.iter().enumerate() {
            let has_namesake = names.alike(column.field.name()).len() > 1;
            union.add(column, &part.path, has_namesake, Origin::Stored(position), origins);
        }
    }
    for (name, values) in partitions {
        let column = Column::from(Field::new(&name, values.data_type().clone(), true));
        for (index, (part, origins)) in parts.iter().zip(&mut origins).enumerate() {
            let mut alike = union.by_fold.get(&fold(&name)).into_iter().flatten();
            if !alike.any(|&at| origins.get(at).is_some_and(|origin| origin.stored().is_some())) {
                union.add(&column, &part.path, false, Origin::Folder(values.slice(index, 1)), origins);
            }
        }
    }
    let mut columns = Vec::from_iter(union.columns.into_iter().map(|(column, _)| column));
    for origins in &mut origins {
        origins.resize(columns.len(), Origin::Missing);
        let unstored = columns.iter_mut().zip(origins).filter(|(_, origin)| origin.stored().is_none());
        unstored.for_each(|(column, _)| column.field.set_nullable(true));
    }
    (columns, origins)
}

impl<'a> Union<'a> {
    /// Letter case tells columns apart only where it does so within one part.
    fn add(&mut self, column: &Column, path: &'a Path, has_namesake: bool, origin: Origin, origins: &mut Vec<Origin>) {
        let alike = self.by_fold.entry(fold(column.field.name())).or_default();
        let free =
            || alike.iter().copied().filter(|&at| origins.get(at).is_none_or(|own| matches!(own, Origin::Missing)));
        let exact = free().find(|&at| self.columns[at].0.field.name() == column.field.name());
        let at = exact.or_else(|| free().next().filter(|_| !has_namesake)).unwrap_or(self.columns.len());
        match self.columns.get_mut(at) {
            Some((united, first)) => widen(united, first, column, path),
            None => {
                alike.push(at);
                self.columns.push((column.clone(), path));
            }
        }
        origins.resize(origins.len().max(at + 1), Origin::Missing);
        origins[at] = origin;
    }
}

fn widen(united: &mut Column, first: &Path, column: &Column, path: &Path) {
    let conflict = format_args!("in {} {column}, and in {} {united}", path.display(), first.display());
    let common = types::common(united.field.data_type(), column.field.data_type()).ok_or_else(|| conflict.to_string());
    united.refusal = united.refusal.take().or(column.refusal.clone()).or(common.clone().err());
    common.into_iter().for_each(|common| united.field.set_data_type(common));
    united.field.set_nullable(united.field.is_nullable() || column.field.is_nullable());
    united.unwritable_type = united.unwritable_type.take().or(column.unwritable_type.clone());
}
