//! The fit that lacks one fold, at any strength, from the other folds' sums at one point: the *anchor*.

use crate::design::{CONSTANT, Layout};
use crate::linalg::{Gram, Unwatched, add_scaled, difference, dot};
use crate::solver::hessian::{Hessian, safe_share};
use crate::solver::{ElasticNet, Objective, Problem};
use crate::stats::{Accumulator, Moments, Sums, Totals, TrialSums, same_terms};

/// A trial has failed if its objective is above the anchor's by more than this share.
const MOST_EXCESS: f64 = 1e-6;

pub struct FoldFit<'a> {
    objective: Objective,
    layout: &'a Layout,
    anchor: &'a [f64],
    /// These three are of the training rows.
    moments: Moments,
    totals: Totals,
    hessian: Hessian,
    /// The sums of the fold that is left out. The fit to all the rows has none.
    held_out: Option<(Totals, Gram)>,
    /// The terms that no training row has, or that are constant in them.
    absent: Vec<usize>,
}

/// A fit at one strength.
pub struct Solved {
    pub coef: Vec<f64>,
    /// The total loss of the rows that were left out, and their weight.
    pub held_out: (f64, f64),
    /// How far the fit is from the point at which its rows were summed, by [`FoldFit::distance`].
    pub moved: f64,
    /// How much of that loss comes from a quadratic about a trial.
    pub extrapolated: f64,
}

/// Returns the total loss of some rows after it has risen so much, and their weight.
fn loss_of(totals: &Totals, rise: f64) -> (f64, f64) {
    let loss = totals.reported.unwrap_or(totals.deviance) + rise;
    (if loss.is_nan() { f64::INFINITY } else { loss.max(0.0) }, totals.weight)
}

impl<'a> FoldFit<'a> {
    /// Returns the fit to the `training` folds, unless they have no Gram matrix.
    pub fn new<'s>(
        training: impl Iterator<Item = (&'s Sums, &'s Moments)>,
        held_out: Option<&Sums>,
        anchor: &'a [f64],
        problem: &Problem<'a>,
    ) -> Option<Self> {
        let (mut totals, mut gram, mut moments) =
            (Totals::default(), None::<Gram>, Moments::default());
        let terms = same_terms(anchor.len());
        for (sums, own) in training {
            totals.merge(sums.totals.clone(), &terms);
            gram.merge(sums.gram.clone(), &terms);
            moments.merge(own.clone(), &terms);
        }
        let (own, layout) = (Problem { moments: &moments, ..*problem }, problem.layout);
        let mut absent = own.constants();
        absent.extend(
            (1 + layout.numeric.len()..layout.terms).filter(|&it| moments.terms[it].weight == 0.0),
        );
        let held_out = held_out.and_then(|it| Some((it.totals.clone(), it.gram.clone()?)));
        Some(Self {
            objective: problem.objective,
            layout,
            anchor,
            hessian: own.hessian(gram?),
            moments,
            totals,
            held_out,
            absent,
        })
    }

    fn problem(&self, penalty: ElasticNet) -> Problem<'_> {
        let objective = Objective { penalty, ..self.objective };
        Problem {
            objective,
            layout: self.layout,
            moments: &self.moments,
            tolerance: 0.0,
            watch: &Unwatched,
            crew: &crate::solver::Alone,
        }
    }

    fn gradient_at(&self, coef: &[f64]) -> Vec<f64> {
        let mut gradient = self.hessian.gram().times(&difference(coef, self.anchor));
        add_scaled(&mut gradient, 1.0, &self.totals.gradient);
        gradient
    }

    /// Returns the strongest and the weakest L1 penalty that are worth trying, and the same for an L2 penalty. Under
    /// the strongest no term is left. Under the weakest, even the term with the least information is all but free.
    pub fn ranges(&self) -> [[f64; 2]; 2] {
        let (gram, mut null) = (self.hessian.gram(), vec![0.0; self.anchor.len()]);
        let per_row =
            if self.layout.intercept { gram.get(CONSTANT, CONSTANT).recip() } else { 0.0 };
        null[CONSTANT] -= self.gradient_at(&null)[CONSTANT] * per_row;
        let (gradient, unit) =
            (self.gradient_at(&null), self.problem(ElasticNet { l1: 1.0, l2: 1.0 }));
        let dispersion = self.totals.deviance / self.moments.rows as f64;
        let mut ranges = [[0.0, f64::MAX]; 2];
        for (term, net) in unit.penalty().terms.into_iter().enumerate().filter(|it| it.1.l1 > 0.0) {
            let information = gram.get(term, term) - gram.get(term, CONSTANT).powi(2) * per_row;
            if information > 0.0 {
                let lasso = [
                    gradient[term].abs() / net.l1,
                    0.05 * (dispersion * information).sqrt() / net.l1,
                ];
                for (range, own) in ranges
                    .iter_mut()
                    .zip([lasso, [100.0, 0.01].map(|it| it * information / net.l2)])
                {
                    *range = [range[0].max(own[0]), range[1].min(own[1])];
                }
            }
        }
        ranges
    }

    /// Returns the root mean square of what `change` does to the rows, in spans over which their mean curvature holds.
    pub fn distance(&self, change: &[f64]) -> f64 {
        self.distance_under(None, change)
    }

    /// Does the same under a trial's own Gram matrices, if it has any.
    fn distance_under(&self, own: Option<(&Gram, &Gram)>, change: &[f64]) -> f64 {
        let (held_out, training) = own
            .map_or((self.held_out.as_ref().map(|it| &it.1), self.hessian.gram()), |it| {
                (Some(it.0), it.1)
            });
        let grams = || held_out.into_iter().chain([training]);
        let squares: f64 = grams().map(|it| dot(change, &it.times(change))).sum();
        let span =
            self.objective.loss.mean_curvature_span(self.totals.deviance / self.totals.weight);
        (squares.abs() / grams().map(|it| it.get(CONSTANT, CONSTANT)).sum::<f64>()).sqrt() / span
    }

    /// Returns `coef` without the terms that training never saw.
    fn cleared(&self, coef: &[f64]) -> Vec<f64> {
        let mut coef = coef.to_vec();
        self.absent.iter().for_each(|&term| coef[term] = 0.0);
        coef
    }

    /// Gives what training never saw its column's mean effect, as `predict` does.
    fn fill_in(&self, mut coef: Vec<f64>) -> Vec<f64> {
        let (moments, weight) = (&self.moments.terms, self.moments.weight());
        for terms in self.layout.partitions() {
            let mean = terms.iter().map(|&it| coef[it] * moments[it].weight).sum::<f64>() / weight;
            terms.iter().filter(|&&it| moments[it].weight == 0.0).for_each(|&it| coef[it] = mean);
        }
        for column in &self.layout.numeric {
            if let Some(missing) = column.missing.filter(|&it| moments[it].weight == 0.0) {
                coef[missing] +=
                    coef[column.term] * (column.centre + moments[column.term].sum / weight);
            }
        }
        coef
    }

    /// Returns what `change` adds to the loss of the rows that are left out, from where they had these sums.
    fn rise(&self, (totals, gram): (&Totals, &Gram), change: &[f64]) -> f64 {
        self.objective.loss.reported_per_deviance()
            * (2.0 * dot(&totals.gradient, change) + dot(change, &gram.times(change)))
    }

    /// Returns the fit by the quadratic at the anchor. The search starts `from` that of a nearby strength.
    pub fn solve(&mut self, penalty: ElasticNet, from: Option<&[f64]>) -> Solved {
        let mut coef = from.map_or_else(|| vec![0.0; self.anchor.len()], |it| self.cleared(it));
        // The Hessian keeps what it learns of its pattern from one strength to the next.
        self.hessian = self.hessian.clone().with_penalty(self.problem(penalty).penalty());
        let step = self.hessian.step(&coef, &self.gradient_at(&coef), &Unwatched);
        self.hessian.forget_inverse();
        add_scaled(&mut coef, 1.0, &step.change);
        let coef = self.fill_in(coef);
        let change = difference(&coef, self.anchor);
        let held_out = self.held_out.as_ref().map_or((0.0, 0.0), |(totals, gram)| {
            loss_of(totals, self.rise((totals, gram), &change))
        });
        Solved {
            held_out,
            moved: self.distance(&change),
            extrapolated: 0.0,
            coef: self.held_back(coef, self.anchor),
        }
    }

    /// Returns the fit after a step from `tried`, whose own gradient has been summed. If that has proved worse than the
    /// anchor, it goes halfway back.
    pub fn refine(
        &self,
        penalty: ElasticNet,
        tried: &[f64],
        TrialSums { training, held_out, curvature }: &TrialSums,
    ) -> Solved {
        let (problem, mut coef) = (self.problem(penalty), self.cleared(tried));
        let objective =
            training.totals.deviance + 2.0 * problem.penalty().change(self.anchor, &coef);
        let factor = curvature / self.hessian.gram().get(CONSTANT, CONSTANT);
        let is_sound = training.is_finite()
            && factor.is_normal()
            && objective <= self.totals.deviance * (1.0 + MOST_EXCESS);
        let Some((_, at_anchor)) = self.held_out.as_ref().filter(|_| is_sound) else {
            let coef = tried.iter().zip(self.anchor).map(|(a, b)| 0.5 * (a + b)).collect();
            return Solved {
                coef,
                held_out: loss_of(&held_out.totals, 0.0),
                moved: f64::INFINITY,
                extrapolated: 0.0,
            };
        };
        // Without a Gram matrix of its own, the trial has the anchor's at its own mean curvature.
        let (hessian, factor) = match training.gram.clone() {
            Some(gram) => (problem.hessian(gram), 1.0),
            None => (
                self.hessian.clone().with_penalty(problem.penalty().scaled(factor.recip())),
                factor,
            ),
        };
        let step = hessian.step(
            &coef,
            &Vec::from_iter(training.totals.gradient.iter().map(|it| it / factor)),
            &Unwatched,
        );
        add_scaled(&mut coef, 1.0, &step.change);
        let coef = self.fill_in(coef);
        let change = difference(&coef, tried);
        let extrapolated =
            self.rise((&held_out.totals, held_out.gram.as_ref().unwrap_or(at_anchor)), &change);
        let moved =
            self.distance_under(held_out.gram.as_ref().zip(training.gram.as_ref()), &change);
        Solved {
            coef: self.held_back(coef, tried),
            held_out: loss_of(&held_out.totals, extrapolated),
            moved,
            extrapolated,
        }
    }

    /// Shortens each level's move from `origin` to what is safe to try. A move towards 0 is safe.
    fn held_back(&self, mut coef: Vec<f64>, origin: &[f64]) -> Vec<f64> {
        let has_limit = self.objective.loss.has_exponential_curvature();
        for (term, own) in
            coef.iter_mut().enumerate().filter(|it| has_limit && self.layout.is_indicator(it.0))
        {
            if own.abs() > origin[term].abs() {
                *own =
                    origin[term] + (*own - origin[term]) * safe_share((*own - origin[term]).abs());
            }
        }
        coef
    }
}
