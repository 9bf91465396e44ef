//! The named coefficients beside a hash table, and how near they are to their optimum.
//!
//! With the table's weights held, the terms have a Newton step of their own, to which the usual
//! test of convergence applies. Where that step leads also moves as the weights do. If it moves
//! much, as when a column is constant within each level, the weights are not done until it has stopped.

use serde::{Deserialize, Serialize};

use super::Units;
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Effort, Gram, Inverse, System, add_scaled, difference, dot};
use crate::solver::convergence::{Convergence, MAX_ETA_CHANGE, NewtonStep, Verdict, moves};
use crate::solver::descent::RUNAWAY_STRIDE;
use crate::solver::hessian::{Hessian, Step};
use crate::solver::identification::{Identification, Settling};
use crate::solver::lbfgs::Direction;
use crate::solver::point::Point;
use crate::solver::start::USUAL_EXTENT;
use crate::solver::structure::Structure;
use crate::solver::{Objective, Problem, Solution};
use crate::stats::{GramKind, Request, Sums};

/// Terms that move by less than this share of the weights' own step are not tied to the weights.
const LOOSE_TIE: f64 = 0.2;
/// Under an L1 penalty, L-BFGS raises each term's curvature by this share.
const SLACK: f64 = 1e-3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Named {
    pub identification: Identification,
    pub convergence: Convergence,
    gathered: Option<Gathered>,
    /// The terms' Newton step from the best point, its decrement, and its length in standard errors.
    pub change: Vec<f64>,
    pub decrement: f64,
    distance: f64,
    /// The point to which that step leads.
    aim: Vec<f64>,
    /// The most standard errors by which a term has moved there, with the last step of the weights.
    following: f64,
    /// The most standard errors by which a term is short of there, and was before the last step.
    lagging: [f64; 2],

    /// The gain, in the table's units, from a step of one standard error.
    unit_gain: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Gathered {
    hessian: Hessian,
    /// The terms' coefficients and the deviance, in the table's units, where it was summed.
    coef: Vec<f64>,
    deviance: f64,
    /// Whether it lacks the runaway rows.
    is_partial: bool,
}

impl Named {
    /// Begins with the terms that epoch 1 took for `aliased`.
    pub fn new(aliased: Vec<usize>) -> Self {
        let structure = Structure::with_aliased(aliased);
        Self {
            identification: Identification::new(structure, Effort::STEP.most_entries),
            convergence: Convergence::default(),
            gathered: None,
            change: Vec::new(),
            decrement: 0.0,
            distance: 0.0,
            aim: Vec::new(),
            following: 0.0,
            lagging: [0.0; 2],
            unit_gain: 0.0,
        }
    }

    pub fn request(&self, objective: &Objective, coef: &[f64], wants_gram: bool) -> Request {
        let is_partial = self.gathered.as_ref().is_none_or(|it| it.is_partial);
        let wants_gram = wants_gram || is_partial || self.convergence.omitting().is_some();
        let gram = if wants_gram { GramKind::Exact } else { GramKind::None };
        self.identification.request(objective, (coef, self.convergence.probe()), gram)
    }

    pub fn gram(&self) -> Option<&Gram> {
        Some(self.gathered.as_ref()?.hessian.gram())
    }

    /// Takes the Hessian out of `sums`, which were taken at `coef`, if they have one.
    pub fn hessian(
        &self,
        coef: &[f64],
        request: &Request,
        sums: &mut Sums,
        problem: &Problem,
    ) -> Option<Hessian> {
        Some(self.identification.hessian((sums.gram.take()?, coef), request, sums, problem))
    }

    /// Finds the aliased and separated terms, unless they are known, and moves `coef` off them.
    /// Returns whether the rows must be summed again.
    pub fn settle(&mut self, hessian: &Hessian, coef: &mut [f64], problem: &Problem) -> bool {
        !self.identification.is_settled()
            && self.identification.settle(hessian, coef, (true, true), problem)
                != Settling::Unchanged
    }

    /// Takes the terms' Hessian, as it was summed at `point`.
    pub fn renew(&mut self, hessian: Hessian, point: &Point) {
        let (coef, is_partial) = (point.coef.terms.clone(), self.convergence.omitting().is_some());
        self.gathered = Some(Gathered { hessian, coef, deviance: point.deviance, is_partial });
    }

    pub fn repenalise(&mut self, problem: &Problem) {
        self.gathered = self
            .gathered
            .take()
            .map(|it| Gathered { hessian: it.hessian.with_penalty(problem.penalty()), ..it });
        self.convergence.reopen();
    }

    /// Finds the terms' step from a new best point.
    pub fn update(&mut self, best: &Point, sums: &Sums, units: &Units, problem: &Problem) {
        let Some(Gathered { hessian, .. }) = &self.gathered else { return };
        let (coef, nets) = (&best.coef.terms, &hessian.penalty().terms);
        let of_loss =
            |term: usize| units.loss * best.gradient.terms[term] - nets[term].l2 * coef[term];
        let Step { change, decrement, is_whole, .. } =
            hessian.step(coef, &Vec::from_iter((0..coef.len()).map(of_loss)), problem.watch);
        self.identification.observe(sums, &self.convergence, problem);
        self.identification.find_lost(hessian, &change, problem);
        // The weights are 32-bit, so even a perfect fit keeps that much of the targets' spread.
        let unit = problem.unit_of_distance(sums, 0.0, 0).max(f64::from(f32::EPSILON) * units.loss);
        self.distance = if is_whole { (decrement / unit).sqrt() } else { f64::INFINITY };

        let unit = unit.max(units.loss * units.least_dispersion(problem));
        self.unit_gain = 0.5 * unit / units.loss;
        let mut aim = coef.clone();
        add_scaled(&mut aim, 1.0, &change);
        self.following = if self.aim.is_empty() {
            0.0
        } else {
            (largest_form(hessian.gram(), difference(&aim, &self.aim)) / unit).sqrt()
        };
        self.lagging =
            [(largest_form(hessian.gram(), change.clone()) / unit).sqrt(), self.lagging[0]];
        (self.aim, self.change, self.decrement) = (aim, change, decrement);
    }

    /// Returns whether the terms have all but stopped following the weights, whose last step had this `gain`.
    pub fn has_followed(&self, (gain, remaining): (f64, f64), problem: &Problem) -> bool {
        // Each step leaves about this share of the distance.
        let share = (remaining / (remaining + gain.max(0.0))).sqrt();
        self.following * (share / (1.0 - share)).min(1.0) < problem.tolerance
            || self.following < LOOSE_TIE * (gain / self.unit_gain).sqrt()
    }

    /// Returns whether the terms are near their optimum, though the weights can stand in for some so well as to
    /// raise their variance by this `inflation`. A step then goes only that many times less far than it should.
    pub fn is_near_when_tied(&self, inflation: f64, problem: &Problem) -> bool {
        (self.following + self.lagging[0] + self.lagging[1]) * inflation.sqrt() < problem.tolerance
    }

    /// Tests the best point. Only once the weights `are_done` can it have converged.
    pub fn judge(
        &mut self,
        (best, are_done): (&Point, bool),
        sums: &Sums,
        units: &Units,
        problem: &Problem,
    ) -> Verdict {
        let Some(gathered) = &self.gathered else { return Verdict::Step };
        let error = gathered.error(best, &self.aim, units, problem);
        let estimate = NewtonStep { change: &self.change, distance: self.distance, error };
        let is_final = are_done && !self.has_drifted(&best.coef.terms, true, problem);
        self.convergence.set_finds_separation(is_final && problem.objective.can_separate());
        if !is_final {
            let verdict = self.convergence.judge(&estimate, sums, problem);
            return if verdict.is_converged() { Verdict::Step } else { verdict };
        }
        let at = (&gathered.hessian, &estimate);
        self.identification.judge(&mut self.convergence, at, sums, problem)
    }

    /// Takes note of the terms' next step, along which the objective first falls at the rate `descent`.
    pub fn expect(&mut self, step: Vec<f64>, descent: f64, problem: &Problem) {
        if moves(&step, &[], problem).by_one_term > RUNAWAY_STRIDE {
            self.convergence.note_stride(&step);
        }
        self.convergence.expect(step, descent, self.distance, problem);
    }

    /// Returns whether the Hessian may hold curvature that some rows have lost by `coef`. The test
    /// of convergence `is_strict`, and allows for the terms' moves adding up.
    pub fn has_drifted(&self, coef: &[f64], is_strict: bool, problem: &Problem) -> bool {
        let moved = |it: &Gathered| {
            let moves = moves(&difference(coef, &it.coef), &[], problem);
            if is_strict { moves.by_all } else { moves.by_one_term }
        };
        self.gathered.as_ref().is_none_or(|it| moved(it) > MAX_ETA_CHANGE)
    }

    /// Calls `with` on the inverse that preconditions the terms at `best`.
    pub fn with_inverse<T>(
        &self,
        best: &Point,
        units: &Units,
        problem: &Problem,
        with: impl FnOnce(&Inverse) -> T,
    ) -> Option<T> {
        let hessian = &self.gathered.as_ref()?.hessian;
        let (nets, mut layout) = (&hessian.penalty().terms, hessian.layout().clone());
        if !hessian.penalty().has_l1() {
            return Some(with(hessian.inverse(problem.watch)));
        }
        let Point { coef, gradient, .. } = best;
        let stays = |&at: &usize| {
            coef.terms[at] == 0.0 && units.loss * gradient.terms[at].abs() < nets[at].l1
        };
        layout.pin(Vec::from_iter((0..layout.terms).filter(stays)));
        let mut ridge = slack(hessian);
        add_scaled(&mut ridge, 1.0, &hessian.penalty().ridge());
        let system = System::new(hessian.gram().clone(), layout.terms);
        Some(with(&Inverse::new(&system, &layout, &ridge, Effort::STEP, problem.watch)))
    }

    /// Returns where the terms go from `coef`, for this `length` of an L-BFGS step that would take
    /// some through 0. Clipping those alone would undo what collinear terms cancel among themselves,
    /// so the step is projected in the Hessian's metric.
    pub fn projected(
        &self,
        coef: &[f64],
        way: &Direction,
        length: f64,
        problem: &Problem,
    ) -> Option<Vec<f64>> {
        let hessian = &self.gathered.as_ref()?.hessian;
        let (nets, gram, steepest) =
            (&hessian.penalty().terms, hessian.gram(), &way.steepest.terms);
        let change = Vec::from_iter(way.uphill.terms.iter().map(|it| -length * it));
        let is_clipped =
            |it: usize| nets[it].clip(coef[it], change[it], steepest[it]) != change[it];
        if gram.has_border() || !(0..coef.len()).any(is_clipped) {
            return None;
        }
        let slack = slack(hessian);
        // With this gradient, the model's minimum is the whole step if no sign changes.
        let gradient = gram.times(&change).into_iter().enumerate().map(|(term, product)| {
            let side = if coef[term] == 0.0 { -steepest[term] } else { coef[term] };
            let of_l1 = if side == 0.0 { 0.0 } else { nets[term].l1.copysign(side) };
            -product
                - slack[term] * change[term]
                - nets[term].l2 * (coef[term] + change[term])
                - of_l1
        });
        let gradient = Vec::from_iter(gradient);
        let mut aim = hessian.clone().damped(slack).step(coef, &gradient, problem.watch).change;
        add_scaled(&mut aim, 1.0, coef);
        Some(aim)
    }

    pub fn is_free(&self, term: usize) -> bool {
        self.gathered.as_ref().is_some_and(|it| !it.hessian.layout().is_pinned(term))
    }

    pub fn solution(&self, coef: &[f64], layout: &Layout) -> Solution {
        self.identification.solution(coef, layout)
    }
}

impl Gathered {
    /// Returns the share of the distance that a step from `best` to `aim` may leave.
    fn error(&self, best: &Point, aim: &[f64], units: &Units, problem: &Problem) -> f64 {
        let (hessian, loss) = (&self.hessian, problem.objective.loss);
        if loss.is_least_squares() {
            return hessian.step_error(problem.watch);
        }
        if !loss.has_exponential_curvature() {
            return 1.0;
        }
        // The fall in the deviance since tells how far the rows have moved.
        let fall = units.loss * (self.deviance - best.deviance).abs();
        let overall = (fall / hessian.gram().get(CONSTANT, CONSTANT)).sqrt();
        let most = moves(&difference(aim, &self.coef), &[], problem).by_one_term;
        let drift = most.max(USUAL_EXTENT * overall).exp_m1();
        (hessian.step_error(problem.watch) + hessian.most_damping() + drift).min(1.0)
    }
}

/// Returns the largest square of a term's part in `change`, in the metric of `gram`. That takes the
/// other terms as known, but for the constant, so the standard errors err low. If the terms together
/// move the rows less, as nearly collinear ones do, it returns the square of that.
fn largest_form(gram: &Gram, change: Vec<f64>) -> f64 {
    let rows = gram.get(CONSTANT, CONSTANT);
    let about_mean = |it: usize| gram.get(it, it) - gram.get(it, CONSTANT).powi(2) / rows;

    let apart = (0..change.len()).map(|it| change[it].powi(2) * about_mean(it)).fold(0.0, f64::max);
    let product = gram.times(&change);
    apart.min((dot(&change, &product) - product[CONSTANT].powi(2) / rows).max(0.0))
}

/// Returns what is added to each term's curvature. An L1 penalty shares an effect among collinear
/// terms, so none may be passed over.
fn slack(hessian: &Hessian) -> Vec<f64> {
    let nets = hessian.penalty().terms.iter().enumerate();
    nets.map(|(at, net)| if net.l1 > 0.0 { SLACK * hessian.gram().get(at, at) } else { 0.0 })
        .collect()
}
