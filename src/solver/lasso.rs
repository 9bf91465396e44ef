//! Minimising a quadratic with an L1 penalty, exactly.
//!
//! Coordinate descent (Friedman, Hastie and Tibshirani, 2010) soon finds which coefficients are 0,
//! but crawls along correlated columns. So it takes turns with a Newton step on the non-zero
//! coefficients, whose signs are held.

use super::penalty::{Penalty, soft_threshold};
use crate::design::Layout;
use crate::linalg::{Cholesky, Gram, add_scaled, dot};

const SWEEPS_A_TURN: usize = 10;
/// Real problems take a few turns. One that needs more than this goes on in the next epoch.
const MOST_TURNS: usize = 200;
/// The diagonal is raised by this share of itself, so that where columns are collinear the step
/// runs on until one of their coefficients reaches 0.
const FLATNESS: f64 = 1e-10;
/// Once the signs hold, a turn that gains less than this share of all the gain is the last.
const NEGLIGIBLE_GAIN: f64 = 1e-18;

struct Lasso<'a> {
    gram: &'a Gram,
    layout: &'a Layout,
    penalty: &'a Penalty,
    coef: Vec<f64>,
    /// The gradient of the quadratic at `coef`, without the penalty.
    gradient: Vec<f64>,
}

/// Returns the best coefficients for a loss that has this Hessian, and `gradient` at `coef`, and
/// whether they were reached.
pub fn minimise(
    gram: &Gram,
    layout: &Layout,
    penalty: &Penalty,
    coef: &[f64],
    gradient: &[f64],
) -> (Vec<f64>, bool) {
    let mut lasso =
        Lasso { gram, layout, penalty, coef: coef.to_vec(), gradient: gradient.to_vec() };
    let (mut gained, mut calm_turns, mut was_cut_short) = (0.0, 0, false);
    for _ in 0..MOST_TURNS {
        let before = lasso.signs();
        // A sweep could undo the 0 at which the last step ended, and so block every later step too.
        if !was_cut_short {
            (0..SWEEPS_A_TURN).for_each(|_| lasso.sweep());
        }
        let (swept, has_swept) = (lasso.signs(), !was_cut_short);
        let gain = lasso.newton_step();
        gained += gain;
        was_cut_short = lasso.signs() != swept;
        calm_turns =
            if has_swept && swept == before && !was_cut_short { calm_turns + 1 } else { 0 };
        if calm_turns > 2 || (calm_turns > 0 && gain <= NEGLIGIBLE_GAIN * gained) {
            return (lasso.coef, true);
        }
    }
    (lasso.coef, false)
}

impl Lasso<'_> {
    /// Returns the signs of the coefficients that have an L1 penalty.
    fn signs(&self) -> Vec<Option<bool>> {
        let penalised = self.coef.iter().zip(&self.penalty.terms).filter(|(_, net)| net.l1 > 0.0);
        penalised.map(|(&coef, _)| (coef != 0.0).then_some(coef > 0.0)).collect()
    }

    fn sweep(&mut self) {
        for term in self.layout.free() {
            let (own, coef) = (self.gram.get(term, term), self.coef[term]);
            let curvature = own + self.penalty.terms[term].l2;
            let best =
                soft_threshold(own * coef - self.gradient[term], self.penalty.terms[term].l1)
                    / curvature;
            if curvature > 0.0 && best != coef {
                self.coef[term] = best;
                for (other, gradient) in self.gradient.iter_mut().enumerate() {
                    *gradient += (best - coef) * self.gram.get(term, other);
                }
            }
        }
    }

    /// Takes a Newton step on the non-zero coefficients, and returns the fall in the objective.
    fn newton_step(&mut self) -> f64 {
        let nets = &self.penalty.terms;
        let mut active = self.layout.clone();
        active.pin((0..nets.len()).filter(|&term| nets[term].l1 > 0.0 && self.coef[term] == 0.0));
        let ridge =
            (0..nets.len()).map(|term| nets[term].l2 + FLATNESS * self.gram.get(term, term));

        let step = Cholesky::new(self.gram, &active, &Vec::from_iter(ridge), false)
            .solve(&self.penalty.steepest(&self.coef, &self.gradient));

        // `stop` gives the step length at which a coefficient would reach 0, and stay there.
        let stop = |term: usize| match self.coef[term] / step[term] {
            length if length > 0.0 && nets[term].l1 > 0.0 => length,
            _ => f64::INFINITY,
        };
        let first_stop = (0..step.len()).map(stop).fold(1.0, f64::min);
        // Up to the first stop the objective can only fall. Going further settles many signs at
        // once.
        let further = (0..12).map(|halvings| 0.5f64.powi(halvings)).filter(|&it| it > first_stop);
        let trials = further.chain([first_stop]).map(|length| {
            let change =
                |term| if stop(term) <= length { -self.coef[term] } else { -length * step[term] };
            let change: Vec<f64> = (0..step.len()).map(change).collect();
            let (mut coef, product) = (self.coef.clone(), self.gram.times(&change));
            add_scaled(&mut coef, 1.0, &change);
            let rise = dot(&self.gradient, &change) + 0.5 * dot(&change, &product);
            (-rise - self.penalty.change(&self.coef, &coef), coef, product)
        });
        let Some((gain, coef, product)) = trials.max_by(|a, b| a.0.total_cmp(&b.0)) else {
            return 0.0;
        };
        self.coef = coef;
        add_scaled(&mut self.gradient, 1.0, &product);
        gain.max(0.0)
    }
}
