//! What the unit tests share.

use std::ops::Range;

use proptest::test_runner::{Config, RngSeed};

use crate::design::kernels::Kernels;
use crate::design::{Batch, Coding, Dense, Flag, Layout, Levels, NumericTerm, Values};
use crate::loss::Outcomes;
use crate::random::{Purpose, Random};
use crate::stats::{Answer, BoundBatch, Query};

/// Returns the settings for property tests that are quick, and the same on every run.
pub fn seeded() -> Config {
    Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Made-up rows, with the numeric columns a and b and a factor. Every seventh b is missing.
///
/// The terms are the constant, a, b, the indicator of a missing b, and the factor's three levels.
pub struct Example {
    pub a: Vec<f64>,
    pub b: Vec<f64>,
    missing: Vec<u32>,
    /// The term of each row's level.
    pub levels: Vec<u32>,
}

impl Example {
    pub const TERMS: usize = 7;
    pub const CENTRES: [f64; 2] = [0.5, 3.0];

    pub fn new(rows: Range<usize>) -> Self {
        let b = |row: usize| {
            if row.is_multiple_of(7) { f64::NAN } else { 3.0 + (row as f64 * 0.7).cos() }
        };
        let b = Vec::from_iter(rows.clone().map(b));
        Self {
            a: rows.clone().map(|row| (row as f64 * 1.3).sin()).collect(),
            missing: (0..).zip(&b).filter(|it| it.1.is_nan()).map(|it| it.0).collect(),
            levels: rows.map(|row| 4 + (row % 5).min(2) as u32).collect(),
            b,
        }
    }

    pub fn batch(&self, centres: [f64; 2]) -> Batch<'_> {
        let dense = [&self.a, &self.b].into_iter().zip(centres).map(|(values, centre)| {
            let values = Values::F64(values);
            Dense::new(values, centre, Kernels::best().extent(values))
        });
        Batch {
            rows: self.a.len(),
            dense: dense.collect(),
            factors: vec![Levels { terms: self.levels.as_slice().into(), values: None }],
            flags: vec![Flag { term: 3, rows: &self.missing, columns: 1..2, zeroes: 0..0 }],
        }
    }

    /// Returns the design matrix, written out row by row.
    pub fn matrix(&self, [of_a, of_b]: [f64; 2], coding: Coding) -> Vec<[f64; Self::TERMS]> {
        let gap = if coding == Coding::Full { -of_b } else { 0.0 };
        let row = |row: usize| {
            let (mut x, b) = ([0.0; Self::TERMS], self.b[row]);
            x[..4].copy_from_slice(&[
                1.0,
                self.a[row] - of_a,
                if b.is_nan() { gap } else { b - of_b },
                b.is_nan().into(),
            ]);
            x[self.levels[row] as usize] = 1.0;
            x
        };
        (0..self.a.len()).map(row).collect()
    }

    /// Under [`Coding::Reference`], term 4 is the reference level.
    pub fn layout(coding: Coding) -> Layout {
        let numeric =
            |term: usize, missing| NumericTerm { term, centre: Self::CENTRES[term - 1], missing };
        Layout {
            terms: Self::TERMS,
            order: (0..Self::TERMS).filter(|&term| term != 4 || coding == Coding::Full).collect(),
            numeric: vec![numeric(1, None), numeric(2, Some(3))],
            factors: vec![vec![4, 5, 6]],
            nulls: Vec::new(),
            slopes: Vec::new(),
            pinned: Vec::new(),
            shrunk: Vec::new(),
            smooths: Vec::new(),
            intercept: true,
            coding,
        }
    }

    /// Answers `query` for these rows.
    pub fn answer(&self, outcomes: &Outcomes, query: &Query) -> Answer {
        let (batch, terms) = (self.batch(Self::CENTRES), Self::TERMS);
        let rows = BoundBatch { batch, coded: Vec::new(), outcomes, terms, ordinal: 0 };
        let coefs = Vec::from_iter(query.requests.iter().map(|it| it.coef.clone()));
        let mut streams =
            Vec::from_iter(coefs.iter().map(|_| Random::new(0, Purpose::Thinning, 0, 0)));
        let mut answer = Answer::default();
        answer.add(rows, query, &coefs, &mut streams);
        answer
    }
}

#[track_caller]
pub fn assert_near(got: f64, exact: f64, allowed: f64) {
    assert!((got - exact).abs() <= allowed * exact.abs().max(1.0), "{got} is not {exact}");
}
