//! The statistics against direct sums, and their merge against one pass.

use std::ops::Range;

use super::*;
use crate::design::Coding;
use crate::loss::{Family, Loss, Outcomes};
use crate::testing::{Example, assert_near};

const TERMS: usize = Example::TERMS;
const COEF: [f64; TERMS] = [0.3, -0.4, 0.2, 0.7, 0.0, 0.5, -0.2];
const NULL_INTERCEPT: f64 = 0.4;

fn outcomes(rows: Range<usize>) -> Outcomes {
    let each = |value: fn(usize) -> f64| Vec::from_iter(rows.clone().map(value));
    Outcomes {
        clusters: Vec::new(),
        folds: Default::default(),
        target: each(|row| (row % 4) as f64),
        weight: Some(each(|row| 0.5 + (row % 3) as f64)),
        offset: Some(each(|row| (row % 2) as f64 / 10.0)),
        labels: None,
    }
}

/// Returns a query for least squares under one coding and Poisson under the other, in one pass.
fn query() -> Query {
    let request = |family, coding| Request {
        null: Some(NULL_INTERCEPT),
        wants_fitness: true,
        ..Request::new(Loss::of(family), coding, COEF.to_vec(), GramKind::Exact)
    };
    let requests =
        vec![request(Family::Gaussian, Coding::Reference), request(Family::Poisson, Coding::Full)];
    Query {
        rows: RowSet::All,
        wants_moments: true,
        without_fold: None,
        will_repeat: false,
        requests,
    }
}

/// Returns the deviance, the slope and the curvature by the textbook's formulas.
fn textbook(request: usize, eta: f64, y: f64) -> [f64; 3] {
    let (mu, saturated) = (eta.exp(), if y > 0.0 { y * (y.ln() - eta) } else { 0.0 });
    [[(y - eta).powi(2), eta - y, 1.0], [2.0 * (saturated - y + mu), mu - y, mu]][request]
}

/// Fails unless `answer` is that of [`query`] for these rows.
fn assert_direct(answer: &Answer, rows: Range<usize>) {
    let (example, outcomes) = (Example::new(rows.clone()), outcomes(rows));
    let total = |value: &dyn Fn(usize) -> f64| {
        (0..example.a.len()).map(|row| outcomes.weight_of(row) * value(row)).sum::<f64>()
    };
    for (at, (sums, request)) in answer.sums.iter().zip(query().requests).enumerate() {
        let x = example.matrix(Example::CENTRES, request.coding);
        let of_row = |row: usize, eta: f64| {
            textbook(at, eta + outcomes.offset_of(row), outcomes.target[row])
        };
        let fitted = |row: usize| of_row(row, x[row].iter().zip(COEF).map(|(x, by)| x * by).sum());
        assert_near(sums.totals.weight, total(&|_| 1.0), 1e-12);
        assert_near(sums.totals.deviance, total(&|row| fitted(row)[0]), 1e-12);
        assert_near(sums.null.deviance, total(&|row| of_row(row, NULL_INTERCEPT)[0]), 1e-12);
        for i in 0..TERMS {
            assert_near(sums.totals.gradient[i], total(&|row| fitted(row)[1] * x[row][i]), 1e-11);
            for j in 0..TERMS {
                let entry = total(&|row| fitted(row)[2] * x[row][i] * x[row][j]);
                assert_near(sums.gram.as_ref().unwrap().get(i, j), entry, 1e-11);
            }
        }
        if !request.loss.is_least_squares() {
            assert_near(
                sums.fitness.pearson,
                total(&|row| fitted(row)[1].powi(2) / fitted(row)[2]),
                1e-12,
            );
        }
    }
    let x = example.matrix(Example::CENTRES, Coding::Reference);
    assert_eq!((answer.sums.len(), answer.moments.rows), (2, x.len() as u64));
    for (term, moment) in answer.moments.terms.iter().enumerate() {
        assert_near(moment.sum, total(&|row| x[row][term]), 1e-11);
        assert_near(moment.squares, total(&|row| x[row][term].powi(2)), 1e-11);
    }
}

#[test]
fn each_request_in_a_query_gets_the_direct_sums() {
    assert_direct(&Example::new(0..200).answer(&outcomes(0..200), &query()), 0..200);
}

#[test]
fn parts_that_number_their_levels_differently_merge_to_the_whole() {
    let mut whole = Example::new(0..90).answer(&outcomes(0..90), &query());
    // The second part has met the levels in another order.
    let (mut rest, renumber) = (Example::new(90..200), [0, 1, 2, 3, 6, 4, 5]);
    rest.levels.iter_mut().for_each(|term| {
        *term = renumber.iter().position(|&it| it == *term as usize).unwrap() as u32
    });
    let mut renumbered = query();
    renumbered
        .requests
        .iter_mut()
        .for_each(|it| it.coef = renumber.map(|term| COEF[term]).to_vec());
    whole.merge(rest.answer(&outcomes(90..200), &renumbered), &renumber);
    assert_direct(&whole, 0..200);
}

#[test]
fn a_query_and_its_answer_survive_being_serialised() {
    fn copy<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes).unwrap();
        ciborium::from_reader(bytes.as_slice()).unwrap()
    }
    assert_direct(&copy(&Example::new(0..50).answer(&outcomes(0..50), &copy(&query()))), 0..50);
}

#[test]
fn sums_of_least_squares_extrapolate_exactly() {
    let mut at_zero = query();
    at_zero.requests[0].coef.fill(0.0);
    let mut answer = Example::new(0..200).answer(&outcomes(0..200), &at_zero);
    let sums = &mut answer.sums[0];
    let moved = Movement::new(sums.gram.as_ref().unwrap(), &COEF);
    sums.extrapolate(&COEF, &moved, 0.0);
    assert_direct(&answer, 0..200);
}
