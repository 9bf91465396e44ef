//! Everything that a run has learnt. With the specification and the files, it is enough to go on
//! from.

use serde::{Deserialize, Serialize};

use super::groups::Groups;
use super::refits::Refits;
use super::{Engine, Fit};
use crate::encode::Terms;
use crate::exec::Partial;
use crate::model::{Scored, Unmet};
use crate::stats::{Accumulator, Answer, Counts, Moments, Past, RowSet};

/// A checkpoint's state is read only by a build that has its tag. The number rises with any change
/// to what a [`State`] holds or means, or to the order in which rows are read.
pub const STATE_TAG: &str = concat!(env!("CARGO_PKG_VERSION"), ", state 14");

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub facts: Facts,
    pub fits: Vec<Fit>,
    pub groups: Groups,
    /// The cross-validation that the fit under way is a part of, if that is by refits.
    pub refits: Option<Refits>,
    pub pass: Pass,
    pub validation: Validation,
}

/// What is known of the data, whatever is fitted to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Facts {
    pub terms: Terms,
    /// The moments of the first full pass, from which come means, scales and the weights of levels.
    pub moments: Option<Moments>,
    /// Whether the moments and the counts have been taken again, without the rows that a fit drops.
    pub is_recounted: bool,
    /// The row counts of the training files, from the first full pass.
    pub counts: Counts,
    /// The row counts of the files that are only for validation.
    pub validation_counts: Counts,
    /// What the validation rows have that the training rows do not.
    pub unmet: Vec<Unmet>,
    /// The total loss of the rows that were last validated on, and their weight.
    pub held_out: (f64, f64),
    /// The rows that were learnt on earlier nights. `moments` includes theirs.
    pub past: Option<Past>,
}

/// The pass over the training rows that is under way.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    /// How many of the pass's steps have ended.
    pub steps: usize,
    /// The moments of those steps' rows, if this is the first pass.
    pub moments: Moments,
    pub counts: Counts,
    /// The backend's work on the next step.
    pub partial: Partial,
    /// The whole answer for the next step, if a signal came while it was being solved for.
    pub answer: Option<Answer>,
}

/// The pass over the validation rows that is under way.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Validation {
    /// How many chunks have been scored.
    pub chunks: usize,
    /// The score so far of each model that is being validated.
    pub scores: Vec<Scored>,
    /// The row counts of the scored chunks that have no training rows.
    pub counts_apart: Counts,
}

impl Engine<'_> {
    /// Returns the state at the start of a run in which the features `hashed` are known to have
    /// too many levels.
    pub fn first_state(&self, hashed: impl IntoIterator<Item = usize>) -> State {
        self.state_with(hashed, None)
    }

    /// Returns the state at the start of a fit, which is the next of `refits` if those have begun.
    pub(super) fn state_with(
        &self,
        hashed: impl IntoIterator<Item = usize>,
        refits: Option<Refits>,
    ) -> State {
        let recipe = &self.data.recipe;
        let mut terms = Terms::new(recipe.features.clone(), recipe.intercept, self.data.hash_bits);
        hashed.into_iter().for_each(|feature| terms.hash(feature));
        let past = self.update.and_then(|it| it.earlier?.past(&mut terms, it.discount));
        let refits = refits.or_else(|| self.first_refits(!terms.hashed().is_empty()));
        let mut fits = Vec::from_iter(
            self.fits
                .iter()
                .map(|&spec| Fit::new(self.under(refits.as_ref(), spec), &terms, self, 0)),
        );
        // A hash table starts from the past itself, as it learns online.
        let start = self
            .earlier()
            .filter(|_| terms.hashed().is_empty())
            .and_then(|it| it.warm_start(&recipe.features));
        start
            .iter()
            .for_each(|it| fits.iter_mut().for_each(|fit| fit.start_from(it.clone(), false)));
        let (counts, validation_counts) = Default::default();
        let facts = Facts {
            terms,
            moments: None,
            is_recounted: false,
            counts,
            validation_counts,
            unmet: Vec::new(),
            held_out: (0.0, 0.0),
            past,
        };
        State {
            groups: Groups::new(fits[0].spec, recipe.by.is_some()),
            refits,
            facts,
            fits,
            pass: Pass::default(),
            validation: Validation::default(),
        }
    }
}

impl State {
    /// Returns the rows to read next, unless every fit has stopped.
    pub(super) fn next_rows(&self) -> Option<RowSet> {
        let for_groups = (!self.groups.is_finished()).then_some(RowSet::All);
        self.fits.iter().filter_map(|fit| fit.rows_wanted(self.pass.steps)).chain(for_groups).min()
    }

    /// Tells the backend how much memory the solvers' hash tables now need.
    pub(super) fn note_table_bytes(&mut self) {
        let partial = &mut self.pass.partial;
        partial.table_bytes = self.fits.iter().map(Fit::table_bytes).sum();
        partial.solving_bytes = self.fits.iter().map(|it| it.solver.solving_bytes()).sum();
        for sums in &partial.answer.sums {
            let (all, to_solve) = sums.absorbed.bytes_listed();
            // A list of levels is copied as it grows.
            partial.table_bytes += (2 * sums.enrolment.bytes() + all) as u64;
            partial.solving_bytes += to_solve as u64;
        }
    }

    /// Returns whether the next whole pass is to give the moments.
    pub(super) fn wants_moments(&self) -> bool {
        self.facts.moments.is_none()
            || (!self.facts.is_recounted && self.fits.iter().any(|it| it.solver.drops_rows()))
    }

    /// Returns the fold that the fit under way lacks, if it is a refit.
    pub(super) fn fold(&self) -> Option<usize> {
        self.refits.as_ref()?.fold
    }

    /// Returns how many epochs the run has taken. A refit's pass over its fold counts as one.
    pub fn epochs(&self) -> u64 {
        self.fits[0].epochs.max(self.groups.passes) + self.refits.as_ref().map_or(0, |it| it.passes)
    }

    pub fn is_finished(&self) -> bool {
        self.fold().is_none() && self.fits.iter().all(|fit| fit.stop.is_some())
    }

    /// Returns the row counts of the pass under way.
    pub fn counts_in_pass(&self) -> Counts {
        let (mut counts, partial) = (self.pass.counts, &self.pass.partial);
        if partial.bookmark.is_none() {
            counts.merge(&partial.answer.counts);
        }
        counts
    }

    /// Returns the row counts of one pass over all the files, or of as much as has been read.
    pub fn counts(&self) -> Counts {
        let mut counts =
            if self.facts.moments.is_some() { self.facts.counts } else { self.counts_in_pass() };
        counts.merge(&self.facts.validation_counts);
        counts
    }
}
