//! Handing rows to the solvers that learn from them directly, in the plan's order.

use super::state::State;
use super::tally::Kept;
use super::{Trainer, memory};
use crate::design::Rows;
use crate::error::Result;
use crate::loss::Outcomes;
use crate::random::{Purpose, Random};
use crate::solver::gd::Row;
use crate::solver::{Solver, Span};

impl Trainer<'_> {
    /// Whether the chunks merged so far make up what the solver takes at once. Until then the state
    /// is not whole.
    pub(super) fn is_due(&self, state: &State, end: usize) -> bool {
        let pass = &state.pass;
        pass.merged == end
            || match state.solver.span() {
                Span::MiniBatches => {
                    pass.merged.is_multiple_of(memory::shuffled_chunks(&self.data))
                }
                // The sample has a chunk from each half of the order.
                Span::Online => pass.merged > usize::from(self.options.order.shuffle),
                _ => true,
            }
    }

    pub(super) fn feed(&self, state: &mut State, kept: Kept) -> Result<()> {
        let max_steps = self
            .rules
            .max_steps
            .unwrap_or(u64::MAX)
            .saturating_sub(state.inherited.map_or(0, |it| it.1));
        let resumed = state.guess.as_ref().filter(|_| state.inherited.is_some()).map(|it| {
            crate::solver::Coefficients {
                terms: state.guessed().unwrap_or_default(),
                table: it.table.clone(),
                scales: it.features.iter().map(|it| it.scale).collect(),
            }
        });
        let (span, pass) = (state.solver.span(), &mut state.pass);
        match &mut state.solver {
            Solver::Gd(gd) if span == Span::MiniBatches => {
                let rows = self.shuffled(&kept.rows, state.epochs, pass.merged);
                gd.feed(rows, max_steps, &state.layout, &mut pass.as_read)?;
            }
            Solver::Hashed(hashed) if span == Span::Online => {
                if state.layout.terms != state.terms.count() {
                    state.layout = state.terms.layout();
                }
                pass.moments.grow(state.layout.terms);
                let problem = self.problem(&state.layout, &pass.moments);
                hashed.feed(
                    kept.examples,
                    max_steps,
                    resumed.as_ref(),
                    &problem,
                    &mut pass.as_read,
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// The rows of a few chunks, shuffled together.
    fn shuffled<'b>(
        &self,
        batches: &'b [(Rows, Outcomes)],
        epoch: u64,
        place: usize,
    ) -> impl Iterator<Item = Row<'b>> + use<'b> {
        let mut places: Vec<(u32, u32)> = ((0..).zip(batches))
            .flat_map(|(batch, (rows, _))| (0..rows.len() as u32).map(move |row| (batch, row)))
            .collect();
        if self.options.order.shuffle {
            Random::new(self.options.order.seed, Purpose::RowOrder, epoch, place as u64)
                .shuffle(&mut places);
        }
        places.into_iter().map(|(batch, row)| {
            let ((rows, outcomes), row) = (&batches[batch as usize], row as usize);
            let (weight, offset) = (outcomes.weight_of(row), outcomes.offset_of(row));
            Row { x: rows.get(row), target: outcomes.target[row], weight, offset }
        })
    }
}
