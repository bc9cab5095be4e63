//! The options that all operators with a result of rows have.

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::Destination;

use crate::Tuning;
use crate::source::Source;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) destination: Option<Destination>,
    pub(crate) tuning: Tuning,
}

impl Options {
    /// What the caller asked for, if anything.
    pub(crate) fn placement(&self) -> Option<&Placement> {
        if let Some(Destination::Placed(placement)) = &self.destination { Some(placement) } else { None }
    }

    /// For a part of the result that takes the place of this row of the input.
    pub(crate) fn destination(&self, input: &Source, row: u64) -> Destination {
        self.destination.clone().unwrap_or_else(|| Destination::Placed(input.placement_at(row)))
    }
}

/// Gives an operator its setters for the [`Options`] in this field.
macro_rules! options {
    ($operator:ident, $($field:ident).+) => {
        impl<I: $crate::Input> $operator<'_, I> {
            /// Puts the result of `run` here, and not where its input is.
            pub fn result_memory(mut self, placement: $crate::runtime::memory::Placement) -> Self {
                self.$($field).+.destination = Some($crate::runtime::schedule::Destination::Placed(placement));
                self
            }

            /// Overrides the operator's own choices.
            pub fn tuning(mut self, tuning: $crate::Tuning) -> Self {
                self.$($field).+.tuning = tuning;
                self
            }
        }

        impl<I: $crate::Input> std::fmt::Debug for $operator<'_, I> {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let options = &self.$($field).+;
                formatter.debug_struct(stringify!($operator)).field("options", options).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use options;
