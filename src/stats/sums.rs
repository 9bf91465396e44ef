//! The list of the statistics that a [`Request`](super::Request) can ask for.

use serde::{Deserialize, Serialize};

use super::enrolment::Enrolment;
use super::evaluated::Evaluated;
use super::table::TableSums;
use super::working_set::WorkingGram;
use super::{AbsorbedSums, ClusterScores};
use super::{
    Accumulator, ClassCounts, ClassSums, Fitness, FoldSums, NullSums, ProbeSums, Projections,
    Statistic, Totals,
};
use crate::linalg::{Gram, PreciseGram, Shift};
use crate::loss::ShapeSums;

/// Declares [`Sums`] with these fields, and passes each operation on to every one of them.
macro_rules! statistics {
    ($($name:ident: $kind:ty),+ $(,)?) => {
        /// The answer to one request. A statistic that was not asked for stays empty.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub struct Sums {
            $(#[serde(default)] pub $name: $kind),+
        }

        impl Accumulator for Sums {
            fn merge(&mut self, other: Self, renumber: &[usize]) {
                $(self.$name.merge(other.$name, renumber);)+
            }

            fn grow(&mut self, terms: usize) {
                $(self.$name.grow(terms);)+
            }

            fn bytes(&self) -> usize {
                0 $(+ self.$name.bytes())+
            }
        }

        impl Statistic for Sums {
            fn add(&mut self, rows: &Evaluated) {
                $(self.$name.add(rows);)+
            }
        }
    };
}

statistics! {
totals: Totals,
table: TableSums,
enrolment: Enrolment,
gram: Option<Gram>,
precise: Option<PreciseGram>,
working_set: WorkingGram,
null: NullSums,
fitness: Fitness,
probe: ProbeSums,
projections: Projections,
shape: Option<ShapeSums>,
class_counts: ClassCounts,
classes: ClassSums,
folds: FoldSums, absorbed: AbsorbedSums, clusters: ClusterScores, }

impl Sums {
    pub fn is_finite(&self) -> bool {
        self.totals.is_finite()
    }

    /// Returns the sums of only these terms, numbered in this order.
    pub fn select(&self, terms: &[usize]) -> Self {
        let gradient = terms.iter().map(|&term| self.totals.gradient[term]).collect();
        Self {
            totals: Totals { gradient, ..self.totals },

            gram: self.gram.as_ref().map(|gram| gram.select(terms)),
            precise: self.precise.as_ref().map(|gram| gram.select(terms)),
            null: self.null,
            fitness: self.fitness,
            shape: self.shape,
            folds: FoldSums {
                folds: self
                    .folds
                    .folds
                    .iter()
                    .map(|it| (it.0.select(terms), it.1.select(terms)))
                    .collect(),
                trials: Vec::new(),
            },
            ..Self::default()
        }
    }

    /// Measures a numeric term from another centre. `missing` is the indicator of its missing values.
    pub fn shift(&mut self, shift: &Shift, missing: Option<usize>) {
        // Only sums that are kept for later runs are shifted, and those have no probe or projections.
        let Self {
            totals,
            gram,
            precise,
            working_set: _,
            table: _,
            enrolment: _,
            null: _,
            fitness: _,
            probe: _,
            projections: _,
            shape: _,
            class_counts: _,
            classes: _,
            absorbed: _,
            clusters: _,
            folds,
        } = self;
        shift.gradient(&mut totals.gradient);
        gram.iter_mut().for_each(|gram| gram.shift(shift));
        precise.iter_mut().for_each(|gram| gram.shift(shift));
        for (sums, moments) in &mut folds.folds {
            sums.shift(shift, missing);
            moments.shift(shift, missing);
        }
    }
}
