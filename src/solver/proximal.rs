//! A step under an L1 penalty when H is bordered: proximal quasi-Newton (Lee, Sun and Saunders, 2014).
//!
//! Clipping an L-BFGS step at 0 would undo what correlated columns cancel among themselves. So the
//! penalty is instead added to the quadratic model, which coordinate descent then minimises. The model's
//! matrix is the bordered H, with the BFGS corrections of the past steps.

use super::hessian::Step;
use super::lbfgs::Lbfgs;
use super::penalty::{Penalty, soft_threshold};
use super::point::Point;
use crate::linalg::{LowRank, Watch, add_scaled, difference, dot};
use crate::random::{Purpose, Random};

/// The search ends once a sweep over every term adds less than this share to the gain.
const NEGLIGIBLE_GAIN: f64 = 1e-5;
/// Between two sweeps over every term there are this many over those that are not 0.
const ACTIVE_SWEEPS: usize = 7;
const MOST_SWEEPS: usize = 400;

/// The matrix `scale`·`base` + Σ sign·w·wᵀ.
struct Model<'a> {
    base: LowRank<'a>,
    scale: f64,
    corrections: Vec<(f64, Vec<f64>)>,
}

impl<'a> Model<'a> {
    /// Until a step has measured it, the curvature is taken to be `at_first` times that of `base`.
    fn new(base: LowRank<'a>, at_first: f64, lbfgs: &Lbfgs) -> Self {
        let measure =
            |(step, turn): (&[f64], &[f64])| dot(step, turn) / dot(step, &base.times(step));
        let measured = Vec::from_iter(lbfgs.pairs().map(measure).filter(|it| it.is_normal()));
        // The last step's curvature is often too low for the next, and an overshoot costs an epoch.
        let scale =
            measured.last().map(|last| (last * measured.iter().fold(0.0, |a, &b| b.max(a))).sqrt());
        let mut this = Self { base, scale: scale.unwrap_or(at_first), corrections: Vec::new() };
        for (step, turn) in lbfgs.pairs() {
            let expected = this.times(step);
            let roots = [dot(step, &expected), dot(step, turn)].map(f64::sqrt);
            if roots.iter().all(|it| it.is_normal()) {
                this.corrections.push((-1.0, expected.iter().map(|it| it / roots[0]).collect()));
                this.corrections.push((1.0, turn.iter().map(|it| it / roots[1]).collect()));
            }
        }
        this
    }

    fn times(&self, v: &[f64]) -> Vec<f64> {
        let mut product = Vec::from_iter(self.base.times(v).iter().map(|it| self.scale * it));
        for (sign, w) in &self.corrections {
            add_scaled(&mut product, sign * dot(w, v), w);
        }
        product
    }
}

/// Returns the step from `point` to the minimum of the model with the penalty.
pub fn step(
    point: &Point,
    penalty: &Penalty,
    (base, at_first): (LowRank, f64),
    lbfgs: &Lbfgs,
    watch: &dyn Watch,
) -> Step {
    let Model { base, scale, corrections } = Model::new(base, at_first, lbfgs);
    let own = Vec::from_iter(base.lines.iter().map(|line| {
        let added: f64 = corrections.iter().map(|(sign, w)| sign * w[line.term].powi(2)).sum();
        scale * line.own() + added
    }));
    let (origin, mut coef) = (&point.coef.terms, point.coef.terms.clone());
    // These are the change's products with the columns of the base, and with the corrections.
    let (mut shared, mut along) = (vec![0.0; base.rank], vec![0.0; corrections.len()]);
    let mut order = Vec::from_iter((0..own.len()).filter(|&at| own[at] > 0.0));
    let (mut random, mut gain) = (Random::new(0, Purpose::Thinning, 0, 0), 0.0);
    for sweep in (0..MOST_SWEEPS).take_while(|_| watch.goes_on()) {
        // A fixed order is slow where all the columns share a factor.
        random.shuffle(&mut order);
        let (is_whole, before) = (sweep % (1 + ACTIVE_SWEEPS) == 0, gain);
        for &at in &order {
            let (line, term) = (&base.lines[at], base.lines[at].term);
            if !is_whole && coef[term] == 0.0 {
                continue;
            }
            let added: f64 =
                corrections.iter().zip(&along).map(|((sign, w), it)| sign * w[term] * it).sum();
            let slope = point.gradient.terms[term]
                + scale * line.product(&shared, coef[term] - origin[term])
                + added;
            let l1 = penalty.terms[term].l1;
            let best = soft_threshold(coef[term] - slope / own[at], l1 / own[at]);
            let (change, was) = (best - coef[term], std::mem::replace(&mut coef[term], best));
            if change != 0.0 {
                gain -= change * (slope + 0.5 * own[at] * change) + l1 * (best.abs() - was.abs());
                line.add_to(&mut shared, change);
                along.iter_mut().zip(&corrections).for_each(|(it, (_, w))| *it += change * w[term]);
            }
        }
        if is_whole && gain - before <= NEGLIGIBLE_GAIN * gain {
            break;
        }
    }
    let change = difference(&coef, origin);
    Step { change, decrement: 2.0 * gain.max(0.0), is_whole: true, is_rough: false }
}
