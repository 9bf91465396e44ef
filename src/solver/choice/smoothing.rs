//! Each spline's smoothness, by the Fellner-Schall iteration (Wood and Fasiolo, 2017) on a pass's quadratic. Its fixed
//! point has the greatest restricted likelihood of that quadratic, which is what mgcv's `bam` finds.
//!
//! The other terms are eliminated first, so the iteration is on a matrix of only the splines' terms.

use serde::{Deserialize, Serialize};

use crate::design::{Layout, Smooth, triangle};
use crate::linalg::{Cholesky, add_scaled, difference, dot};
use crate::solver::hessian::Hessian;
use crate::solver::{Problem, Quadratic};
use crate::stats::Sums;

/// A ridge is from this share of its terms' least curvature, to this many times their greatest.
const STRENGTHS: [f64; 2] = [1e-8, 1e6];
const MOST_STEPS: usize = 200;
/// The iteration ends once a step changes no spline's degrees of freedom by this much.
const LEAST_CHANGE: f64 = 1e-6;
/// A step in the same direction as the last is lengthened by this factor, up to a limit in the strength's logarithm.
const LENGTHENING: f64 = 1.5;
const LONGEST_STEP: f64 = 2.0;
/// The strengths are changed only if that changes some degrees of freedom by this share of the tolerance, and by at least this.
const SHARE_OF_TOLERANCE: f64 = 0.5;
const LEAST_WORTHWHILE: f64 = 1e-4;
/// The choice can cycle as the curvatures follow it, so it stands after this many changes.
const MOST_CHANGES: u32 = 20;

/// What is known of one fitted spline, besides its coefficients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CurveFit {
    /// The effective degrees of freedom. With classes, this is the mean for each but one.
    pub edf: f64,
    /// The lower triangle of the coefficients' posterior covariance, row by row. It is empty with classes or shrunk columns.
    pub covariance: Vec<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Smoothing {
    /// These have an entry for each spline, once there has been a choice.
    strengths: Vec<f64>,
    freedom_lost: Vec<f64>,
    pub curves: Vec<CurveFit>,
    /// How often all the rows have changed the strengths.
    changes: u32,
}

/// A quadratic in the splines' terms, with every other term at its best for them. Its vectors are by term.
struct Reduced {
    terms: Vec<usize>,
    /// The columns of the Hessian, and its diagonal before the others were eliminated.
    columns: Vec<Vec<f64>>,
    diagonal: Vec<f64>,
    coef: Vec<f64>,
    gradient: Vec<f64>,
    deviance: f64,
    other_rank: usize,
}

/// The minimum of the quadratics under some strengths. Each vector has an entry for each spline.
struct Mode {
    edf: Vec<f64>,
    /// The part of those degrees of freedom that is penalised, the number of terms, and the curve's roughness.
    bending: Vec<f64>,
    rank: Vec<f64>,
    roughness: Vec<f64>,
    dispersion: f64,
    factors: Vec<Cholesky>,
}

impl Reduced {
    fn new(
        Quadratic { coef, deviance, gradient, gram, factor }: Quadratic,
        problem: &Problem,
    ) -> Self {
        let (mut others, mut penalty) = (problem.layout.clone(), problem.penalty());
        let (dense, count) = (1 + others.numeric.len(), others.terms);
        // The lasso's zeros stay where they are, and its other terms keep their signs.
        others.pin(
            (0..count)
                .filter(|&it| penalty.terms[it].l1 > 0.0 && coef[it] == 0.0)
                .chain(problem.constants()),
        );
        let terms = Vec::from_iter(
            others.smooths.iter().flat_map(|it| it.terms()).filter(|&it| !others.is_pinned(it)),
        );
        (0..dense).filter(|&it| others.is_smoothed(it)).for_each(|it| penalty.terms[it].l2 = 0.0);
        others.pin(terms.iter().copied());
        let mut slopes = penalty.steepest(&coef, &gradient);
        let hessian = Hessian::new(gram, others, penalty.clone().scaled(factor.recip()));
        let (gram, inverse) = (hessian.gram(), hessian.inverse(problem.watch));
        let step = inverse.solve(&slopes, problem.watch).x;
        let deviance = deviance - dot(&slopes, &step) / factor;
        add_scaled(&mut slopes, -1.0, &gram.times(&step));

        let (mut columns, mut diagonal) = (vec![Vec::new(); dense], vec![0.0; dense]);
        for &term in &terms {
            let own = Vec::from_iter((0..count).map(|it| gram.get(term, it)));
            let explained = gram.times(&inverse.solve(&own, problem.watch).x);
            columns[term] = (0..dense).map(|it| factor * (own[it] - explained[it])).collect();
            columns[term][term] += penalty.terms[term].l2;
            diagonal[term] = factor * own[term] + penalty.terms[term].l2;
        }
        let (coef, gradient) = (coef[..dense].to_vec(), slopes[..dense].to_vec());
        Self { terms, columns, diagonal, coef, gradient, deviance, other_rank: inverse.rank() }
    }
}

struct Search<'a> {
    parts: Vec<Reduced>,
    /// The dispersion, unless it is to come from the deviance.
    dispersion: Option<f64>,
    problem: &'a Problem<'a>,
}

impl Search<'_> {
    fn mode(&self, strengths: &[f64]) -> Mode {
        let (layout, dense) = (self.problem.layout, 1 + self.problem.layout.numeric.len());
        let (mut owners, mut roughness) = (vec![0; dense], vec![0.0; dense]);
        for (at, smooth) in layout.smooths.iter().enumerate() {
            owners[smooth.terms()].fill(at);
            roughness[smooth.terms()].copy_from_slice(&smooth.roughness);
        }
        let (ridge, zeros) = (
            |term: usize| strengths[owners[term]] * roughness[term],
            || vec![0.0; strengths.len()],
        );
        let mut mode = Mode {
            edf: zeros(),
            bending: zeros(),
            rank: zeros(),
            roughness: zeros(),
            dispersion: 0.0,
            factors: Vec::new(),
        };
        // One class's curve follows from those of the others.
        let share = (self.parts.len() - 1).max(1) as f64 / self.parts.len() as f64;
        for part in &self.parts {
            let sized = part
                .terms
                .iter()
                .map(|&it| (it, part.diagonal[it] + ridge(it)))
                .filter(|it| it.1 > 0.0);
            let entry =
                |a: usize, b: usize| part.columns[a][b] + if a == b { ridge(a) } else { 0.0 };
            let mut factors = Cholesky::empty(dense, part.terms.len());
            factors.factorise(&Vec::from_iter(sized), entry, layout, self.problem.watch);
            let step = factors.solve_block(&Vec::from_iter(
                (0..dense).map(|it| part.gradient[it] + ridge(it) * part.coef[it]),
            ));
            let coef = difference(&part.coef, &step);
            let variances =
                factors.variances(&Vec::from_iter(factors.kept.iter().map(|it| vec![(it.0, 1.0)])));
            let mut deviance = part.deviance;
            for (&(term, _), variance) in factors.kept.iter().zip(variances) {
                let (at, freedom) = (owners[term], share * (1.0 - ridge(term) * variance).max(0.0));
                (mode.edf[at], mode.rank[at]) = (mode.edf[at] + freedom, mode.rank[at] + share);
                mode.bending[at] += if roughness[term] > 0.0 { freedom } else { 0.0 };
                mode.roughness[at] += roughness[term] * coef[term] * coef[term];
                deviance +=
                    step[term] * (dot(&part.columns[term], &step) - 2.0 * part.gradient[term]);
            }
            let freedom = self.problem.moments.rows as f64
                - part.other_rank as f64
                - mode.edf.iter().sum::<f64>();
            mode.dispersion = self
                .dispersion
                .unwrap_or(deviance.max(f64::EPSILON * part.deviance.abs()) / freedom.max(1.0));
            mode.factors.push(factors);
        }
        mode
    }

    /// Returns the least and the greatest logarithm that each strength may have.
    fn bounds(&self) -> Vec<[f64; 2]> {
        let of = |smooth: &Smooth| {
            let curvature =
                |term: usize| self.parts.iter().map(|it| it.diagonal[term]).fold(0.0, f64::max);
            let ratios = smooth
                .terms()
                .zip(&smooth.roughness)
                .map(|(term, own)| curvature(term) / own)
                .filter(|it| it.is_normal());
            let ends = [ratios.clone().reduce(f64::min), ratios.reduce(f64::max)];
            [0, 1].map(|end| (STRENGTHS[end] * ends[end].unwrap_or(1.0)).ln())
        };
        self.problem.layout.smooths.iter().map(of).collect()
    }

    /// Returns the best strengths. The search always starts in one place, so that they follow from the sums alone.
    fn best(&self) -> Vec<f64> {
        let bounds = self.bounds();
        let mut logs = Vec::from_iter(bounds.iter().map(|it| it[0] - STRENGTHS[0].ln()));
        let (mut steps, mut edf) = (vec![(0.0, 1.0); logs.len()], vec![f64::MAX; logs.len()]);
        let strengths = |logs: &[f64]| Vec::from_iter(logs.iter().map(|it| it.exp()));
        for _ in (0..MOST_STEPS).take_while(|_| self.problem.watch.goes_on()) {
            let mode = self.mode(&strengths(&logs));
            if most_change(&std::mem::replace(&mut edf, mode.edf.clone()), &mode.edf) < LEAST_CHANGE
            {
                break;
            }
            for (at, (last, length)) in steps.iter_mut().enumerate() {
                let wanted = (mode.dispersion * mode.bending[at] / mode.roughness[at]).ln();
                // A curve with no bend left is as smooth as it can be.
                let step = if wanted.is_nan() || mode.bending[at] == 0.0 {
                    LONGEST_STEP
                } else {
                    wanted - logs[at]
                };
                *length = if step * std::mem::replace(last, step) > 0.0 {
                    *length * LENGTHENING
                } else {
                    1.0
                };
                logs[at] = (logs[at] + (*length * step).clamp(-LONGEST_STEP, LONGEST_STEP))
                    .clamp(bounds[at][0], bounds[at][1]);
            }
        }
        strengths(&logs)
    }
}

fn most_change(from: &[f64], to: &[f64]) -> f64 {
    difference(to, from).into_iter().fold(0.0, |most, it| most.max(it.abs()))
}

/// Returns the factor by which the variance of a row's slope exceeds its curvature, unless the deviance is to tell.
fn dispersion(sums: &Sums, problem: &Problem) -> Option<f64> {
    let (loss, totals) = (problem.objective.loss, &sums.totals);
    let mean = match loss.is_robust() {
        _ if loss.is_least_squares() => return None,
        _ if loss.has_unit_dispersion() => return Some(1.0),
        true => totals.clipped / totals.curvature,
        false => sums.fitness.pearson / totals.weight,
    };
    let found = mean * problem.moments.weight()
        / problem
            .residual_freedom(problem.layout.order.len())
            .max(0.5 * problem.moments.rows as f64);
    Some(found).filter(|it| it.is_normal())
}

impl Smoothing {
    pub fn has_seen_all(&self) -> bool {
        self.changes > 0
    }

    pub fn apply(&self, layout: &mut Layout) {
        for (smooth, (&strength, &lost)) in
            layout.smooths.iter_mut().zip(self.strengths.iter().zip(&self.freedom_lost))
        {
            (smooth.strength, smooth.freedom_lost) = (strength, lost);
        }
    }

    /// Chooses the strengths from the `quadratics` of `sums`, and returns whether they have changed.
    pub fn choose(
        &mut self,
        quadratics: Vec<Quadratic>,
        sums: &Sums,
        is_sample: bool,
        problem: &Problem,
    ) -> bool {
        let parts = Vec::from_iter(quadratics.into_iter().map(|it| Reduced::new(it, problem)));
        let search = Search { parts, dispersion: dispersion(sums, problem), problem };
        let strengths =
            if self.changes < MOST_CHANGES { search.best() } else { self.strengths.clone() };
        let best = search.mode(&strengths);
        if !best.edf.iter().chain(&strengths).chain([&best.dispersion]).all(|it| it.is_finite()) {
            return false;
        }
        let worthwhile = (SHARE_OF_TOLERANCE * problem.tolerance).max(LEAST_WORTHWHILE);
        let kept = self
            .has_seen_all()
            .then(|| search.mode(&self.strengths))
            .filter(|it| most_change(&it.edf, &best.edf) < worthwhile);
        let has_changed = kept.is_none();
        if has_changed {
            (self.strengths, self.changes) = (strengths, self.changes + u32::from(!is_sample));
        }
        let mode = kept.unwrap_or(best);
        self.freedom_lost = difference(&mode.rank, &mode.edf);
        let curve = |(smooth, edf): (&Smooth, &f64)| {
            let mut covariance = Vec::with_capacity(triangle(smooth.roughness.len()));
            for term in smooth
                .terms()
                .filter(|_| mode.factors.len() == 1 && problem.layout.shrunk.is_empty())
            {
                let unit = Vec::from_iter(
                    (0..=problem.layout.numeric.len())
                        .map(|it| mode.dispersion * f64::from(it == term)),
                );
                covariance.extend(&mode.factors[0].solve_block(&unit)[smooth.first..=term]);
            }
            CurveFit { edf: edf / (mode.factors.len() - 1).max(1) as f64, covariance }
        };
        self.curves = problem.layout.smooths.iter().zip(&mode.edf).map(curve).collect();
        has_changed
    }
}
