//! The sort-merge join. Both sides are put in order, and each probe row seeks its word among the build side's. Neighbours
//! seek alike, so that is read in sequence. Its phases are `survey`, those of a sort, and `probe`.

mod cpu;
mod gpu;
mod survey;

use crosslane_runtime::{Result, require};

#[cfg(test)]
pub(super) use self::gpu::instance;
pub(super) use self::survey::Survey;
use super::build::{Copies, Finder, Lookup};
use super::{EquiJoin, Side};
use crate::expression::{Primitive, Program, Register};
use crate::order::Natural;
use crate::pipeline::{Context, Flow, Stored};
use crate::table::{Bounds, Bytes};
use crate::{ValueType, sort};

/// The words of a build side. The first row of a run is its representative.
pub(super) struct SortedWords {
    words: Bytes,
    width: usize,
    has_repeats: bool,
}

fn survey(context: &Context, rows: &Stored) -> Result<Survey> {
    let order = Natural::of(if rows.widths()[0] == 4 { ValueType::U32 } else { ValueType::U64 });
    Survey::of(context, &rows.source(0), order)
}

/// Sorts a side's rows, unless a survey finds them in order. In that case it gives the survey too.
pub(super) fn sort(join: &EquiJoin, side: Side, context: &Context, rows: Stored) -> Result<(Stored, Option<Survey>)> {
    let survey = (rows.rows() > 0).then(|| survey(context, &rows)).transpose()?;
    if survey.is_none_or(Survey::is_sorted) {
        return Ok((rows, survey));
    }
    require!(!join.method.is_sorted[side as usize], "the {} side was declared sorted, and is not", side.name());
    Ok((sort::by_word(context, rows, 0)?, None))
}

impl SortedWords {
    /// Puts the rows in order, and in one chunk.
    pub(super) fn new(join: &EquiJoin, context: &Context, rows: &mut Stored) -> Result<Self> {
        let (sorted, known) = sort(join, join.build, context, rows.clone())?;
        *rows = sorted.contiguous(context)?;
        let survey = known.map_or_else(|| survey(context, rows), Ok)?;
        let words = rows.pieces(0).next().expect("there are rows").clone();
        Ok(Self { words, width: rows.widths()[0], has_repeats: !survey.rises_strictly() })
    }

    fn rows(&self) -> i128 {
        (self.words.len() / self.width) as i128
    }

    /// The first row whose word is not below this one.
    fn seek(&self, program: &mut Program, word: Register) -> Register {
        let arguments = [program.memory(self.words.clone()), word];
        program.apply(
            if self.width == 4 { Primitive::Seek32 } else { Primitive::Seek },
            &arguments,
            Bounds::new(0, self.rows()),
        )
    }

    fn word_at(&self, program: &mut Program, row: Register) -> Register {
        let arguments = [program.memory(self.words.clone()), row];
        program.apply(if self.width == 4 { Primitive::LookUp32 } else { Primitive::LookUp }, &arguments, Bounds::U64)
    }
}

impl Finder for SortedWords {
    fn has_repeats(&self) -> bool {
        self.has_repeats
    }

    fn look_up(&self, Flow { program, .. }: &mut Flow, word: Register) -> Lookup {
        let (first, last) = (self.seek(program, word), program.literal(self.rows() - 1));
        let row = program.min(first, last);
        let own = self.word_at(program, row);
        Lookup { found: program.equal(own, word), row }
    }

    fn copies(&self) -> &dyn Copies {
        self
    }
}

impl Copies for SortedWords {
    fn count(&self, program: &mut Program, representative: Register) -> Register {
        let word = self.word_at(program, representative);
        // This wraps to 0 only after the greatest word of all, whose run ends the rows.
        let next = program.apply(Primitive::Add, &[word, Register::ONE], Bounds::U64);
        let (has_next, end, rows) = (program.is_not_zero(next), self.seek(program, next), program.literal(self.rows()));
        let end = program.select(has_next, end, rows);
        let count = program.subtract(end, representative);
        program.assume(count, Bounds::new(1, self.rows()))
    }

    fn member(&self, program: &mut Program, representative: Register, rank: Register) -> Register {
        let row = program.add(representative, rank);
        program.assume(row, Bounds::new(0, self.rows() - 1))
    }
}
