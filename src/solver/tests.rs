//! The solvers and their parts against known optima, on rows that are held in memory.

use super::lbfgs::{Lbfgs, Scale};
use super::line_search::LineSearch;
use super::penalty::Penalty;
use super::point::Point;
use super::vector::Vector;
use super::*;
use crate::design::Coding;
use crate::linalg::{Gram, System, Unwatched, dot};
use crate::loss::{Family, Loss, Outcomes};
use crate::stats::{Query, RowSet, Totals};
use crate::testing::{Example, assert_near};

const ROWS: usize = 400;
const FULL_BATCH: Method = Method::Gd(gd::Updates {
    batch_rows: None,
    learning_rate: None,
    schedule: gd::Schedule::Constant,
    decay: 0.0,
});

fn objective(family: Family, l1: f64, l2: f64) -> Objective {
    Objective { loss: Loss::of(family), penalty: ElasticNet { l1, l2 }, standardize: false }
}

/// Drives a solver until it has converged, and returns the coefficients of the uncentred columns.
fn solve(method: Method, objective: Objective, target: &[f64]) -> Vec<f64> {
    let abilities = Abilities {
        mini_batches: true,
        feeds_rows: true,
        precision: true,
        thinning: true,
        rows: ROWS as u64,
        keeps_sums: false,
    };
    let setting = SolverConfig {
        has_one_epoch: false,
        is_unsampled: false,
        abilities,
        hash_bits: None,
        features: 3,
        seed: 0,
        shuffle: true,
        information: None,
        sandwich: None,
        absorbs: false,
        earlier_steps: 0,
        is_summarised: false,
    };
    let (rows, layout) = (Example::new(0..ROWS), Example::layout(objective.coding()));
    let outcomes = Outcomes { target: target.to_vec(), ..Outcomes::default() };
    let share = Share {
        rows: ROWS as u64,
        rows_in_pass: ROWS as u64,
        coverage: Coverage::Whole,
        done: 1.0,
    };
    let mut solver = AnySolver::new(method, objective, &setting);
    for _ in 0..100_000 {
        let requests = vec![solver.request(&share, &layout)];
        let query = Query {
            rows: RowSet::All,
            wants_moments: true,
            without_fold: None,
            will_repeat: false,
            requests,
        };
        let mut answer = rows.answer(&outcomes, &query);
        let problem = Problem {
            objective,
            layout: &layout,
            moments: &answer.moments,
            tolerance: 1e-7,
            watch: &Unwatched,
            crew: &super::Alone,
        };
        solver.update(&query.requests[0], answer.sums.remove(0), share.coverage, &problem).unwrap();
        if solver.converged() {
            return solver.solution(&problem).coef;
        }
    }
    panic!("{method:?} did not converge on {objective:?}")
}

#[test]
fn each_solver_finds_the_coefficients_that_give_the_targets_exactly() {
    let known = [0.3, -0.4, 0.2, 0.7, 0.0, 0.5, -0.2];
    let matrix = Example::new(0..ROWS).matrix([0.0; 2], Coding::Reference);
    for family in [
        Family::Gaussian,
        Family::Binomial,
        Family::Poisson,
        Family::Gamma,
        Family::Huber { delta: 0.1 },
    ] {
        let objective = objective(family, 0.0, 0.0);
        let target =
            Vec::from_iter(matrix.iter().map(|x| objective.loss.link().mu(dot(x, &known))));
        for method in [Method::Sgd, Method::Newton] {
            solve(method, objective, &target)
                .into_iter()
                .zip(known)
                .for_each(|(got, it)| assert_near(got, it, 1e-7));
        }
    }
}

#[test]
fn each_solver_meets_the_conditions_for_the_optimum_of_an_elastic_net() {
    let (l1, l2) = (0.02, 0.1);
    let matrix = Example::new(0..ROWS).matrix([0.0; 2], Coding::Full);
    let target = Vec::from_iter(
        matrix.iter().enumerate().map(|(row, x)| (1.0 + x[1] + x[5]).round() + (row % 3) as f64),
    );
    for family in [Family::Gaussian, Family::Poisson] {
        let objective = objective(family, l1, l2);
        for method in [Method::Sgd, Method::Newton, FULL_BATCH] {
            let coef = solve(method, objective, &target);
            assert!(
                coef.contains(&0.0),
                "the test needs a coefficient that the penalty holds at 0"
            );
            for (term, &own) in coef.iter().enumerate() {
                // Under a canonical link a row's slope is its mean less its target.
                let slopes = matrix
                    .iter()
                    .zip(&target)
                    .map(|(x, y)| x[term] * (objective.loss.link().mu(dot(x, &coef)) - y));
                let slope = slopes.sum::<f64>() / ROWS as f64;
                match (term, own) {
                    (0, _) => assert_near(slope, 0.0, 1e-6),
                    (_, 0.0) => assert!(slope.abs() <= l1),
                    _ => assert_near(slope + l2 * own + l1 * own.signum(), 0.0, 1e-6),
                }
            }
        }
    }
}

#[test]
fn the_lasso_of_orthogonal_columns_is_their_soft_threshold() {
    let mut diagonal = vec![0.0; 28];
    (0..7).for_each(|term| diagonal[term * (term + 3) / 2] = 2.0);
    let (gram, mut penalty) = (Gram::from_triangle(3, 7, diagonal), Penalty::none(7));
    penalty.terms.fill(ElasticNet { l1: 1.0, l2: 2.0 });
    let gradient = [-5.0, 5.0, 0.5, -1.0, 3.0, 0.0, -1.4];
    let (coef, reached) = lasso::Lasso {
        system: &System::new(gram, 7),
        layout: &Example::layout(Coding::Full),
        penalty: &penalty,
        damping: &[0.0; 7],
        origin: &[0.0; 7],
        gradient: &gradient,
        watch: &Unwatched,
    }
    .minimise();
    assert_eq!(reached, lasso::Reached::Exactly);
    coef.into_iter()
        .zip([1.0, -1.0, 0.0, 0.0, -0.5, 0.0, 0.1])
        .for_each(|(got, it)| assert_near(got, it, 1e-12));
}

/// Returns a point of ½·Σ (k + 1)·(xₖ − 1)², whose minimum is at all ones.
fn on_quadratic(coef: &Vector) -> Point {
    let slope = |at: usize| (at + 1) as f64 * (coef.get(at) - 1.0);
    let (gradient, deviance) =
        (coef.like(slope), (0..coef.len()).map(|at| slope(at) * (coef.get(at) - 1.0)).sum());
    let totals = Totals { deviance, gradient: gradient.terms, ..Totals::default() };
    Point::new(coef.clone(), &totals, gradient.slots.0.clone(), 1.0, &no_penalty(coef))
}

fn no_penalty(like: &Vector) -> Penalty {
    Penalty {
        slots: vec![(like.slots.0.len(), ElasticNet::default())],
        ..Penalty::none(like.terms.len())
    }
}

#[test]
fn lbfgs_with_exact_searches_solves_a_quadratic_in_as_many_steps_as_it_has_entries() {
    // The second start has entries in a hash table, which are 32-bit.
    for (start, allowed) in
        [(Vector::of_terms(vec![0.0; 5]), 1e-10), (Vector::new(vec![0.0; 2], vec![0.0; 3]), 1e-4)]
    {
        let (mut lbfgs, penalty, mut best) =
            (Lbfgs::new(8), no_penalty(&start), on_quadratic(&start));
        lbfgs.observe(best.clone());
        for _ in 0..start.len() {
            let way = lbfgs.direction(&best, &penalty, Vector::clone, Scale::Fixed(1.0));
            let tried = on_quadratic(&best.coef.minus(&way.uphill));
            best = lbfgs.observe_least_on_line(&tried, &penalty).unwrap().0;
            assert_near(best.deviance, on_quadratic(&best.coef).deviance, allowed);
        }
        (0..start.len()).for_each(|at| assert_near(best.coef.get(at), 1.0, allowed));
    }
}

#[test]
fn a_step_that_overshoots_a_parabola_is_cut_back_to_its_least() {
    let (mut search, penalty, loss) =
        (LineSearch::default(), Penalty::none(1), Loss::of(Family::Gaussian));
    let mut judge = |x: f64| search.judge(on_quadratic(&Vector::of_terms(vec![x])), &penalty, loss);
    assert!(judge(0.0).retry.is_none());
    assert_eq!(judge(4.0).retry, Some(0.25));
    assert_eq!(judge(f64::INFINITY).retry, Some(0.1));
    let verdict = judge(1.0);
    assert_eq!((verdict.rise, verdict.retry.is_none()), (-0.5, true));
}

#[test]
fn a_step_is_not_cut_back_for_ever_when_estimated_sums_are_out_by_more_than_their_slack() {
    for is_best_estimated in [false, true] {
        let (mut search, penalty, loss) =
            (LineSearch::default(), Penalty::none(1), Loss::of(Family::Gaussian));
        let mut judge = |x: f64, error: f64, is_estimated: bool| {
            let mut point = on_quadratic(&Vector::of_terms(vec![x]));
            (point.deviance, point.slack) =
                (point.deviance + error, if is_estimated { 1e-3 } else { 0.0 });
            search.judge(point, &penalty, loss).retry
        };
        judge(0.0, 0.0, is_best_estimated);
        assert!(judge(20.0, 5.0, !is_best_estimated).is_some());
        assert!(judge(4.0, 5.0, !is_best_estimated).is_some());
        assert!(judge(0.5, 5.0, !is_best_estimated).is_none());
    }
}
