//! The matrices against direct sums, and their factorisation against known solutions.

use super::*;
use crate::design::Coding;
use crate::testing::{Example, assert_near};

const TERMS: usize = Example::TERMS;

fn gram_of(rows: &Example, centres: [f64; 2], coding: Coding, most_full: usize) -> Gram {
    let (mut gram, mut batch) = (Gram::new(3, most_full), rows.batch(centres));
    batch.code(coding);
    gram.grow(TERMS);
    gram.add(&batch, &Vec::from_iter(0..batch.rows as u32), 1.0, None);
    gram
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..TERMS).flat_map(|i| (0..TERMS).map(move |j| (i, j)))
}

fn direct(matrix: &[[f64; TERMS]], i: usize, j: usize) -> f64 {
    matrix.iter().map(|x| x[i] * x[j]).sum()
}

#[test]
fn a_gram_matrix_is_the_sum_of_the_rows_products_under_either_coding() {
    let rows = Example::new(0..300);
    for coding in [Coding::Reference, Coding::Full] {
        let matrix = rows.matrix(Example::CENTRES, coding);
        let [full, bounded] = [TERMS, 4].map(|it| gram_of(&rows, Example::CENTRES, coding, it));
        let (mut precise, batch) = (PreciseGram::default(), rows.batch(Example::CENTRES));

        precise.grow(TERMS);
        precise.add(&batch, &rows.a, None, None);
        for (i, j) in pairs() {
            assert_near(full.get(i, j), direct(&matrix, i, j), 1e-12);
            // A sparse matrix gives its pairs of levels only in products.
            let unit = Vec::from_iter((0..TERMS).map(|term| f64::from(term == j)));
            assert_near(bounded.times(&unit)[i], direct(&matrix, i, j), 1e-12);
            // Precise sums are only for fits with no penalty.
            if coding == Coding::Reference {
                assert_near(precise.get(i, j).rounded(), direct(&matrix, i, j), 1e-12);
            }
        }
    }
}

#[test]
fn a_change_of_centre_gives_the_sums_about_the_new_centre_and_moves_no_predictor() {
    let (rows, moved) = (Example::new(0..300), [Example::CENTRES[0], -20.0]);
    for coding in [Coding::Reference, Coding::Full] {
        let layout = Example::layout(coding);
        let shift = Shift::new(&layout, &layout.numeric[1], Example::CENTRES[1], moved[1]);
        let [before, after] = [Example::CENTRES, moved].map(|it| rows.matrix(it, coding));

        let mut gram = gram_of(&rows, Example::CENTRES, coding, TERMS);
        let mut gradient = Vec::from_iter((0..TERMS).map(|term| direct(&before, term, 1)));
        let coef = [0.3, -1.0, 2.0, 0.7, 0.0, 4.0, -2.0];
        let mut moved_coef = coef;
        gram.shift(&shift);
        shift.gradient(&mut gradient);
        shift.coef(&mut moved_coef);
        pairs().for_each(|(i, j)| assert_near(gram.get(i, j), direct(&after, i, j), 1e-11));
        (0..TERMS).for_each(|term| assert_near(gradient[term], direct(&after, term, 1), 1e-11));
        before
            .iter()
            .zip(&after)
            .for_each(|(x, y)| assert_near(dot(y, &moved_coef), dot(x, &coef), 1e-13));
    }
}

#[test]
fn the_factors_solve_for_known_coefficients_and_pass_over_a_collinear_term() {
    let gram = gram_of(&Example::new(0..300), Example::CENTRES, Coding::Reference, TERMS);
    // With every level in the order, the last is the constant less the others.
    let factors = Cholesky::new(&gram, &Example::layout(Coding::Full), &[0.0; TERMS], &Unwatched);
    assert_eq!((&factors.aliased[..], factors.rank()), (&[6][..], 6));
    assert_eq!(
        Inverse::from(factors.clone()).explain(&gram, 6, &Unwatched),
        [1.0, 0.0, 0.0, 0.0, -1.0, -1.0, 0.0]
    );
    let known = [0.3, -1.0, 2.0, 0.7, 5.0, 4.0, 0.0];
    factors
        .solve(&gram.times(&known))
        .into_iter()
        .zip(known)
        .for_each(|(got, it)| assert_near(got, it, 1e-12));

    let ridged = Cholesky::new(&gram, &Example::layout(Coding::Full), &[2.0; TERMS], &Unwatched);
    let mut product = gram.times(&known);
    add_scaled(&mut product, 2.0, &known);
    ridged.solve(&product).into_iter().zip(known).for_each(|(got, it)| assert_near(got, it, 1e-12));
}

#[test]
fn double_doubles_keep_the_digits_that_doubles_lose() {
    // (2⁴⁰ + 1)(2⁴⁰ − 1) − 2⁸⁰ is −1, and in doubles 0.
    let big = (1u64 << 40) as f64;
    let [a, b] = [[big + 1.0, big], [big - 1.0, -big]].map(|it| it.map(DoubleDouble::from));
    assert_eq!(DoubleDouble::dot(&a, &b).rounded(), -1.0);
    let (two, three) = (DoubleDouble::from(2.0), DoubleDouble::from(3.0));
    assert!((two.sqrt() * two.sqrt() - two).rounded().abs() < 1e-30);
    assert!((two / three * three - two).rounded().abs() < 1e-30);
}
