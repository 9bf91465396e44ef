//! What a solver needs to know about the terms, without their names.

use serde::{Deserialize, Serialize};

/// How a fit turns levels and missing numbers into terms. The encoded rows are the same for both.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coding {
    /// Reference levels have no coefficient, and a missing number reads as its column's centre.
    Reference,
    /// Every level has a coefficient, and a missing number reads as 0. A penalty needs that, since
    /// it applies to the coefficients as they are reported.
    Full,
}

impl Coding {
    /// Returns the indicator `missing`, if its rows stay at their column's centre, wherever that
    /// is.
    pub fn uncentred_rows(self, missing: Option<usize>) -> Option<usize> {
        missing.filter(|_| self == Self::Reference)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NumericTerm {
    pub term: usize,
    pub centre: f64,
    /// The indicator of this column's missing values, once there has been one.
    pub missing: Option<usize>,
}

/// A feature whose levels have weights in the hash table, and no terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShrunkColumn {
    pub feature: usize,
    /// Whether a row may have any number of its levels, and not just one.
    pub is_set: bool,
    /// Whether the formula asked for it to be shrunk. It then has room for any number of levels.
    pub is_asked: bool,
    /// The combination of terms that is the sum of its levels' columns, if the model has one: the
    /// constant, or the number that the levels multiply. For a set it is the constant.
    pub margin: Vec<(usize, f64)>,
    /// The key of the one level that is no part of that sum, as its rows lack the number.
    pub outside_margin: Option<u64>,
}

/// A spline, whose functions are neighbouring numeric terms.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Smooth {
    /// The term of the first function, which is a straight line.
    pub first: usize,
    pub roughness: Vec<f64>,
    /// Half the deviance is penalised by half of this times Σ roughness·coefficient².
    pub strength: f64,
    /// How many degrees of freedom that penalty takes from the terms.
    pub freedom_lost: f64,
}

impl Smooth {
    pub fn terms(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.roughness.len()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// How many terms there are, the constant included.
    pub terms: usize,
    /// The terms that are reported, in the order of the columns. Reference levels are left out, as
    /// is the constant in a model without an intercept. Of two collinear terms, the later is
    /// aliased.
    pub order: Vec<usize>,
    pub numeric: Vec<NumericTerm>,
    /// The terms of each categorical feature, of which a row has one.
    pub factors: Vec<Vec<usize>>,
    /// The terms of the factors' missing values.
    pub nulls: Vec<usize>,
    /// The levels whose terms hold a number and not just 1, ascending.
    pub slopes: Vec<usize>,
    /// Terms that no step may move, ascending.
    pub pinned: Vec<usize>,
    pub shrunk: Vec<ShrunkColumn>,
    pub smooths: Vec<Smooth>,
    pub intercept: bool,
    pub coding: Coding,
}

impl Layout {
    /// Returns the layout of this many levels, with no intercept and no numbers.
    pub fn of_levels(count: usize) -> Self {
        let (numeric, factors, nulls, slopes, pinned, shrunk, smooths) = Default::default();
        Self {
            terms: 1 + count,
            order: (1..=count).collect(),
            numeric,
            factors,
            nulls,
            slopes,
            pinned,
            shrunk,
            smooths,
            intercept: false,
            coding: Coding::Reference,
        }
    }

    /// Returns whether the term is 1 in some rows and 0 in the rest.
    pub fn is_indicator(&self, term: usize) -> bool {
        term > self.numeric.len() && self.slopes.binary_search(&term).is_err()
    }

    /// Returns whether the term holds a column's numbers, and not just 0 or 1.
    pub fn holds_numbers(&self, term: usize) -> bool {
        term != super::CONSTANT && !self.is_indicator(term)
    }

    /// Returns the terms of each categorical feature that is not crossed with a number.
    pub fn partitions(&self) -> impl Iterator<Item = &[usize]> {
        let is_partition = |terms: &&[usize]| terms.iter().all(|&term| self.is_indicator(term));
        self.factors.iter().map(Vec::as_slice).filter(is_partition)
    }

    /// Returns whether a spline's smoothness decides the penalty on this term.
    pub fn is_smoothed(&self, term: usize) -> bool {
        self.smooths.iter().any(|it| it.first < term && term < it.terms().end)
    }

    pub fn is_pinned(&self, term: usize) -> bool {
        self.pinned.binary_search(&term).is_ok()
    }

    pub fn pin(&mut self, terms: impl IntoIterator<Item = usize>) {
        self.pinned.extend(terms);
        self.pinned.sort_unstable();
        self.pinned.dedup();
    }

    /// Returns the terms that a full Gram matrix is solved for.
    pub fn free(&self) -> impl Iterator<Item = usize> {
        self.order.iter().copied().filter(|&term| !self.is_pinned(term))
    }

    /// Returns the layout with only these `terms`, which must ascend from the constant. It has no shrunk columns or splines.
    pub fn select(&self, terms: &[usize]) -> Self {
        let place = |term: usize| terms.binary_search(&term).ok();
        let places = |all: &[usize]| Vec::from_iter(all.iter().filter_map(|&term| place(term)));
        let numeric = self.numeric.iter().filter_map(|it| {
            Some(NumericTerm { term: place(it.term)?, missing: it.missing.and_then(place), ..*it })
        });
        Self {
            terms: terms.len(),
            order: places(&self.order),
            numeric: numeric.collect(),
            factors: self.factors.iter().map(|it| places(it)).filter(|it| !it.is_empty()).collect(),
            nulls: places(&self.nulls),
            slopes: places(&self.slopes),
            pinned: places(&self.pinned),
            shrunk: Vec::new(),
            smooths: Vec::new(),
            ..*self
        }
    }

    /// Returns the indicator of the rows that `column` is not centred in.
    pub fn uncentred_rows(&self, column: &NumericTerm) -> Option<usize> {
        self.coding.uncentred_rows(column.missing)
    }
}
