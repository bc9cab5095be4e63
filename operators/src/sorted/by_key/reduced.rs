//! Finishes a reduce: a run that several morsels share gets one row, in the last of them.

use crosslane_runtime::Result;
use crosslane_runtime::schedule::Finished;

use super::Method;
use super::ends::{Ends, INSIDE};
use crate::morsel::{self, Columns, RunRange};

pub(super) fn join(method: &Method, finished: Vec<Finished<RunRange>>) -> Result<Vec<Columns>> {
    let (widths, mut open_totals, mut chunks) = (method.output_widths(), method.identities(), Vec::new());
    let mut finished = finished.into_iter().peekable();
    while let Some(Finished { morsel, outputs: mut columns, .. }) = finished.next() {
        let summary = columns.remove(0);
        let (runs, all_ends) = (morsel::count(&summary)?, Ends::of(summary.as_slice()?));
        let closed_runs = runs - usize::from(finished.peek().is_some_and(|next| next.morsel.continues));
        Ends::check(&all_ends, &method.folds, INSIDE)?;
        for (column, ((fold, ends), open)) in method.folds.iter().zip(all_ends).zip(&mut open_totals).enumerate() {
            let narrow = |total| fold.narrow(total).ok_or_else(|| fold.overflow(column));
            let first = if morsel.continues { fold.combine(*open, ends.first_total) } else { ends.first_total };
            *open = if runs == 1 { first } else { ends.last_total };
            if closed_runs > 0 {
                let result = narrow(first)?;
                if morsel.continues {
                    columns[1 + column].write(0, &result[..])?;
                }
            }
            if closed_runs == runs {
                narrow(*open)?;
            }
        }
        morsel::keep_rows(&mut columns, &widths, 0..closed_runs);
        chunks.extend((closed_runs > 0).then_some(columns));
    }
    Ok(chunks)
}
