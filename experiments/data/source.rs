//! Where one relation's rows come from.

use std::sync::Arc;

use crosslane_sql::files::Selection;
use rayon::prelude::*;

use super::generate::Defaults;
use super::origin::{self, Origin};
use super::{Attribute, Batch, Listing, columns, selection, types};
use crate::config::{Common, Keys, PLACEMENT_KEYS, PlacementKeys};
use crate::failure::{Failure, Result};

/// A relation that is described and checked, but not yet loaded.
#[derive(Clone)]
pub(super) struct Source {
    /// The key that describes it, such as `left`.
    pub(super) name: &'static str,
    origin: Origin,
    /// The key's columns, and then the values.
    pub(super) attributes: Vec<Attribute>,
    key_columns: usize,
    pub(super) placement: PlacementKeys,
    pub(super) chunks: usize,
    description: String,
}

/// The `input` of an operator that makes its own rows. Among the defaults it may be another operator's source.
pub(crate) fn input_placement(keys: &Keys, common: &Common) -> Result<Option<PlacementKeys>> {
    let Some(input) = keys.table("input")? else { return Ok(None) };
    input.allow(&[PLACEMENT_KEYS], &[&origin::KEYS.concat(), &["chunks"]])?;
    let places = PLACEMENT_KEYS.iter().any(|key| input.node.get(key).is_some());
    places.then(|| PlacementKeys::parse(&input, common)).transpose()
}

impl Source {
    pub(super) fn parse(name: &'static str, keys: &Keys, common: &Common, defaults: Defaults) -> Result<Self> {
        let keys = &keys.require_table(name)?;
        let origin = Origin::parse(keys, common, defaults, || selection::parse(keys))?;
        let selection = match origin {
            Origin::Generated(_) => Selection { key: vec!["key".to_owned()], values: None },
            _ => selection::parse(keys)?,
        };
        let in_file = |failure: Failure| {
            origin
                .listing()
                .iter()
                .fold(failure, |it, file| it.with_context(format_args!("in {}", file.path.display())))
        };
        let attributes = selection::attributes(keys, &selection, &origin.columns()).map_err(in_file)?;
        let (key_columns, chunks) = (selection.key.len(), origin::parse_chunks(keys)?);
        let placement = PlacementKeys::parse(keys, common)?;
        let defaults = matches!(origin, Origin::Generated(_)).then_some(defaults);
        let description = format!("{} {defaults:?} {placement:?}", keys.node.to_json());
        Ok(Self { name, origin, attributes, key_columns, placement, chunks, description })
    }

    /// Equal for two sources that load the same data to the same place.
    pub(super) fn identity(&self) -> String {
        let types = Vec::from_iter(
            self.attributes.iter().map(|column| (column.position, column.data_type(), column.aggregated)),
        );
        format!("{} {types:?}", self.description)
    }

    pub(super) fn keys(&self) -> &[Attribute] {
        &self.attributes[..self.key_columns]
    }

    pub(super) fn values(&self) -> &[Attribute] {
        &self.attributes[self.key_columns..]
    }

    pub(super) fn values_mut(&mut self) -> &mut [Attribute] {
        &mut self.attributes[self.key_columns..]
    }

    /// Makes the value at `order[n]` its n-th.
    pub(super) fn reorder_values(&mut self, order: &[usize]) {
        let all = Vec::from_iter((0..self.key_columns).chain(order.iter().map(|value| self.key_columns + value)));
        self.attributes = all.iter().map(|&column| self.attributes[column].clone()).collect();
    }

    /// The file or the folder of parts that it reads.
    pub(super) fn listing(&self) -> Option<&Arc<Listing>> {
        self.origin.listing()
    }

    pub(super) fn estimated_rows(&self) -> u64 {
        self.origin.estimated_rows()
    }

    /// Of a row in Arrow arrays.
    pub(super) fn estimated_row_bytes(&self) -> usize {
        self.attributes.iter().map(|attribute| origin::estimated_bytes(&attribute.column)).sum()
    }

    /// Batches in the types in which the attributes are held.
    pub(super) fn read(&self) -> Result<Vec<Batch>> {
        let batches = self.origin.read(&Vec::from_iter(self.attributes.iter().map(|attribute| attribute.position)))?;
        let in_common = |batch: Batch| {
            batch
                .iter()
                .zip(&self.attributes)
                .map(|(column, to)| columns::cast(column, &types::held(to.data_type())))
                .collect()
        };
        batches.into_par_iter().map(in_common).collect::<Result<_, _>>().map_err(|error| self.refuse(error))
    }

    pub(super) fn refuse(&self, error: arrow_schema::ArrowError) -> Failure {
        Failure::BadInput(format!("in `{}`: {error}", self.name))
    }
}
