//! Which terms the rows determine. The others are aliased or separated, and no step moves them.

use serde::{Deserialize, Serialize};

use super::convergence::{Convergence, NewtonStep, Verdict};
use super::damping::damping;
use super::hessian::Hessian;
use super::separation::{Separation, flat_terms};
use super::structure::Structure;
use super::suspects::Suspects;
use super::{Objective, Problem, Solution};
use crate::design::Layout;
use crate::linalg::Gram;
use crate::stats::{GramKind, Probe, Request, Sums};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identification {
    pub structure: Structure,
    /// The most entries in a sparse factor from which the aliased terms are found.
    most_entries: usize,
    pub suspects: Suspects,
    /// The suspects among the rows that are not running away, once those rows have seemed flat. A far value
    /// makes suspects of its own, so the suspects of all the rows may not serve.
    kept_suspects: Option<Suspects>,
    /// The terms that seemed flat in the last pass, if the next examines those rows' own suspects.
    seemed_flat: Option<Vec<usize>>,
    /// The layout with the aliased and separated terms pinned, once those are final.
    settled: Option<Layout>,
    separation: Separation,
    /// The terms that only the rows of separated levels tell apart, once a pass without those rows
    /// has shown them.
    pub lost: Option<Vec<usize>>,
    /// The terms that other separation touches, once the fit has converged.
    pub separated: Vec<usize>,
}

/// What came of looking for the aliased terms.
#[derive(Clone, Copy, PartialEq)]
pub enum Settling {
    /// The sums still describe the fit.
    Unchanged,
    /// The next pass leaves out the rows of separated levels.
    HidesLevels,
    /// The next pass examines terms that may be only nearly aliased. Moving the coefficients off
    /// those has changed the loss.
    HasSuspects,
}

fn omits(probe: Option<&Probe>) -> bool {
    probe.is_some_and(|it| it.omitting.is_some())
}

impl Identification {
    pub fn new(structure: Structure, most_entries: usize) -> Self {
        let (suspects, kept_suspects, seemed_flat, separation, separated) = Default::default();
        Self {
            structure,
            most_entries,
            suspects,
            kept_suspects,
            seemed_flat,
            settled: None,
            separation,
            lost: None,
            separated,
        }
    }

    /// Returns a request for the sums at `coef`.
    pub fn request(
        &self,
        objective: &Objective,
        (coef, probe): (&[f64], Option<&Probe>),
        gram: GramKind,
    ) -> Request {
        // Precise sums need no suspects to step by, but what is separated is told from the rows.
        let has_gram = match gram {
            GramKind::Exact => true,
            GramKind::Precise => self.kept_suspects.is_some() && omits(probe),
            GramKind::None | GramKind::Thinned(_) => false,
        };
        Request {
            separated: self.separation.terms().collect(),
            directions: if has_gram { self.suspects_under(probe).directions() } else { Vec::new() },
            probe: probe.cloned(),
            ..objective.request(self.separation.hide(coef), gram)
        }
    }

    /// Returns the suspects of the rows that a pass with this `probe` keeps.
    fn suspects_under(&self, probe: Option<&Probe>) -> &Suspects {
        self.kept_suspects.as_ref().filter(|_| omits(probe)).unwrap_or(&self.suspects)
    }

    /// Takes note of the sums at a point that the line search has accepted.
    pub fn observe(&mut self, sums: &Sums, convergence: &Convergence, problem: &Problem) {
        // A pass that leaves out the runaway rows has none of a separated level's.
        if convergence.omitting().is_none() {
            self.separation.observe(sums, problem);
        }
    }

    /// Returns the layout of the terms that may move.
    pub fn layout<'a>(&'a self, problem: &Problem<'a>) -> &'a Layout {
        self.settled.as_ref().unwrap_or(problem.layout)
    }

    pub fn is_settled(&self) -> bool {
        self.settled.is_some()
    }

    /// Returns the Hessian of the pass that gave `gram` and `sums` at `coef`, as `request` asked.
    pub fn hessian(
        &self,
        (gram, coef): (Gram, &[f64]),
        request: &Request,
        sums: &mut Sums,
        problem: &Problem,
    ) -> Hessian {
        let probe = request.probe.as_ref();
        let examined = self
            .suspects_under(probe)
            .examined(std::mem::take(&mut sums.projections), omits(probe));
        let mut layout = self.layout(problem).clone();
        layout.pin(problem.constants());
        let is_searching = self.lost.is_none() && !problem.objective.is_penalised();
        let damping = (!is_searching).then(|| damping(&gram, coef, sums, request, problem));
        let hessian = Hessian::new(gram, layout, problem.penalty()).examining(examined);
        match damping {
            Some(damping) => hessian.damped(damping),
            None => hessian.finding_aliased(self.most_entries),
        }
    }

    /// Finds the aliased terms from `hessian` and moves `coef` off them. If `for_good`, it pins them
    /// and the separated levels. If it `examines` suspects, it first has them summed.
    pub fn settle(
        &mut self,
        hessian: &Hessian,
        coef: &mut [f64],
        (for_good, examines): (bool, bool),
        problem: &Problem,
    ) -> Settling {
        self.structure = Structure::find(hessian, coef, problem);
        self.refine_suspects(hessian, problem);
        if examines && (self.suspect(hessian, problem) || hessian.is_unsure(problem.watch)) {
            return Settling::HasSuspects;
        }
        if for_good {
            self.suspects.keep(&hessian.findings(problem.watch).rescued);
            let layout = self.settled.insert(problem.layout.clone());
            self.separation = Separation::find(problem);
            layout.pin(self.structure.aliased.iter().copied().chain(self.separation.terms()));
            self.lost = self.separation.terms().next().is_none().then(Vec::new);
        }
        self.separation.terms().next().map_or(Settling::Unchanged, |_| Settling::HidesLevels)
    }

    /// Adds the terms that `hessian` finds nearly collinear to those that the next pass examines,
    /// and returns whether there were any.
    pub fn suspect(&mut self, hessian: &Hessian, problem: &Problem) -> bool {
        let layout = self.settled.as_ref().unwrap_or(problem.layout);
        problem.objective.penalty.l1 == 0.0 && self.suspects.add(hessian, layout, problem)
    }

    fn refine_suspects(&mut self, hessian: &Hessian, problem: &Problem) {
        for suspects in
            self.kept_suspects.iter_mut().chain([&mut self.suspects]).filter(|it| !it.is_empty())
        {
            suspects.refine(hessian.findings(problem.watch));
        }
    }

    /// Pins what the first Hessian without the separated levels' rows can no longer tell apart. A
    /// separated reference level, for one, leaves its column collinear with the constant.
    pub fn find_lost(&mut self, hessian: &Hessian, change: &[f64], problem: &Problem) {
        if let Some(layout) = self.settled.as_mut().filter(|_| self.lost.is_none()) {
            self.lost = Some(flat_terms(hessian, Some(change), &self.structure, problem));
            layout.pin(hessian.inverse(problem.watch).aliased().iter().copied());
        }
    }

    /// Applies the test of convergence, and finds the separated terms of a fit that passes it.
    pub fn judge(
        &mut self,
        convergence: &mut Convergence,
        (hessian, estimate): (&Hessian, &NewtonStep),
        sums: &Sums,
        problem: &Problem,
    ) -> Verdict {
        let (hessian, seemed_flat) = (&*hessian.reexamined(problem.watch), self.seemed_flat.take());
        self.refine_suspects(hessian, problem);
        let flat =
            |it: &Self, change: &[f64]| flat_terms(hessian, Some(change), &it.structure, problem);
        if seemed_flat
            .as_ref()
            .zip(convergence.omitting())
            .is_some_and(|(was, change)| *was != flat(self, change))
        {
            convergence.reopen();
        }
        // As the rows' curvatures change, a term can become nearly collinear, and the distance then leaves it out.
        let seems_near =
            self.is_settled() && convergence.omitting().is_none() && estimate.distance < 1.0;
        if hessian.is_unsure(problem.watch) || seems_near && self.suspect(hessian, problem) {
            self.seemed_flat = seemed_flat;
            return Verdict::SumAgain;
        }
        let verdict = convergence.judge(estimate, sums, problem);
        if verdict.is_converged() && !self.is_settled() {
            return Verdict::Step;
        }
        if let Some(change) = convergence.omitting()
            && verdict.is_converged()
            && problem.objective.can_separate()
        {
            let flat = flat(self, change);
            if !flat.is_empty() && seemed_flat.is_none() && self.suspect_kept_rows(hessian, problem)
            {
                self.seemed_flat = Some(flat);
                return Verdict::SumAgain;
            }
            self.separated = flat;
            if self.separated.is_empty() {
                return convergence.tighten(estimate, sums, problem).unwrap_or(verdict);
            }
        }
        verdict
    }

    /// Finds the suspects of a `hessian` that lacks the runaway rows. Returns whether another pass could tell
    /// more than the one that gave it.
    fn suspect_kept_rows(&mut self, hessian: &Hessian, problem: &Problem) -> bool {
        let plain =
            Hessian::new(hessian.gram().clone(), self.layout(problem).clone(), problem.penalty());
        let mut found = Suspects::without_runaways();
        let has_any =
            found.add(&plain.finding_aliased(self.most_entries), self.layout(problem), problem);
        let earlier = self.kept_suspects.replace(found);
        has_any || !earlier.as_ref().unwrap_or(&self.suspects).is_empty()
    }

    /// Returns the terms that separation leaves with no standard errors, in ascending order.
    pub fn undetermined(&self) -> Vec<usize> {
        let mut all = Vec::from_iter(self.lost.iter().flatten().chain(&self.separated).copied());
        all.sort_unstable();
        all
    }

    pub fn solution(&self, coef: &[f64], layout: &Layout) -> Solution {
        Solution { separated: self.separated.clone(), ..self.structure.solution(coef, layout) }
    }
}
