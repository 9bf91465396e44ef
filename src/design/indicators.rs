//! Gram matrix products that involve levels and missing-value indicators. No indicator is expanded
//! into a column: each row adds only to the few entries of its own terms.

use std::borrow::Cow;

use fearless_simd::{Simd, dispatch, f64x8, prelude::*};

use super::kernels::{Kernels, LANES};
use super::{Levels, Rows, triangle};

/// Columns that are scattered together. With one column at a time, each addition to a common level
/// would wait for the one before.
const TOGETHER: usize = 4;

/// Adds each row's amount to `sums` at that row's index, for every column of indices and amounts.
pub(super) fn scatter(columns: &[(&[u32], Cow<[f64]>)], sums: &mut [f64]) {
    let (groups, rest) = columns.as_chunks::<TOGETHER>();
    groups.iter().for_each(|group| scatter_group(group, sums));
    match rest {
        [] => {}
        [_] => scatter_group::<1>(&rest.as_chunks().0[0], sums),
        [_, _] => scatter_group::<2>(&rest.as_chunks().0[0], sums),
        _ => scatter_group::<3>(&rest.as_chunks().0[0], sums),
    }
}

fn scatter_group<const N: usize>(columns: &[(&[u32], Cow<[f64]>); N], sums: &mut [f64]) {
    let rows = columns[0].0.len();
    let columns = columns.each_ref().map(|(places, amounts)| (&places[..rows], &amounts[..rows]));
    for row in 0..rows {
        for (places, amounts) in columns {
            sums[places[row] as usize] += amounts[row];
        }
    }
}

/// Returns the index of the product of terms `a` and `b` in a packed lower triangle.
#[inline(always)]
fn entry(a: u32, b: u32) -> usize {
    triangle(a.max(b) as usize) + a.min(b) as usize
}

impl Kernels {
    /// Adds the weighted products of the indicator terms: the levels of `factors`, and the
    /// missing-value flags in `rows`. Their products with each other go to `lower`, and those with
    /// the dense terms go to `cross`. The diagonal is left out unless some factor has `values`.
    pub fn add_indicator_products(
        self,
        (rows, factors): (&Rows, &[Levels]),
        weights: &[f64],
        cross: &mut Cross,
        lower: &mut [f64],
    ) {
        let has_values = factors.iter().any(|factor| factor.values.is_some());
        let amounts: Vec<Cow<[f64]>> = factors.iter().map(|factor| factor.times(weights)).collect();
        let columns =
            Vec::from_iter(factors.iter().zip(&amounts).map(|(it, by)| (&*it.terms, &**by)));
        dispatch!(self.0, simd => cross.add_levels(simd, rows, &columns));
        let flagged = if rows.has_indicators() { weights } else { &[] };
        dispatch!(self.0, simd => for (at, &weight) in flagged.iter().enumerate() {
            let row = rows.get(at);
            for (position, &flag) in row.terms.iter().enumerate() {
                cross.add(simd, flag, weight, row.dense.as_chunks().0);
                for (terms, amounts) in &columns {
                    lower[entry(flag, terms[at])] += amounts[at];
                }
                for &other in &row.terms[..position + usize::from(has_values)] {
                    lower[entry(flag, other)] += weight;
                }
            }
        });

        let pairs =
            (0..factors.len()).flat_map(|a| (0..a + usize::from(has_values)).map(move |b| (a, b)));
        let mut places = [(); TOGETHER].map(|()| vec![0; weights.len()]);
        for pairs in Vec::from_iter(pairs).chunks(TOGETHER) {
            dispatch!(self.0, _ => for (places, &(a, b)) in places.iter_mut().zip(pairs) {
                for (place, (&a, &b)) in places.iter_mut().zip(columns[a].0.iter().zip(columns[b].0)) {
                    *place = entry(a, b) as u32;
                }
            });
            let columns = places
                .iter()
                .zip(pairs)
                .map(|(places, &(a, b))| (&places[..], factors[b].times(&amounts[a])));
            scatter(&Vec::from_iter(columns), lower);
        }
    }
}

/// A vector aligned to one cache line. Adding to one that straddles two is several times slower.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Aligned([f64; LANES]);

/// The products of indicator terms with the dense terms, padded to whole vectors.
pub struct Cross {
    vectors: Vec<Aligned>,
    /// Number of dense terms, which is also the index of the first indicator term.
    dense: usize,
}

impl Cross {
    pub fn new(dense: usize, terms: usize) -> Self {
        let vectors = terms.saturating_sub(dense) * dense.div_ceil(LANES);
        Self { vectors: vec![Aligned::default(); vectors], dense }
    }

    /// Returns each indicator term with its products with the dense terms.
    pub fn lines(&self) -> impl Iterator<Item = (usize, impl Iterator<Item = f64>)> {
        let lines = self.vectors.chunks(self.dense.div_ceil(LANES));
        (self.dense..).zip(lines.map(|line| line.iter().flat_map(|it| it.0).take(self.dense)))
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, term: u32, amount: f64, row: &[[f64; LANES]]) {
        let line = &mut self.vectors[(term as usize - self.dense) * row.len()..][..row.len()];
        for (Aligned(sums), x) in line.iter_mut().zip(row) {
            let x = f64x8::load_array_ref(simd, x);
            x.mul_add(amount, f64x8::load_array_ref(simd, sums)).store_array(sums);
        }
    }

    /// Adds each row's dense terms, times its amount, to the products of its level in each column.
    #[inline(always)]
    fn add_levels<S: Simd>(&mut self, simd: S, rows: &Rows, columns: &[(&[u32], &[f64])]) {
        let vectors = rows.dense.as_chunks::<LANES>().0;
        for &(terms, amounts) in columns {
            let levels = terms.iter().zip(amounts);
            // A row usually fits in one vector, and the general loop would double the cost.
            if rows.stride == LANES {
                for ((&term, &amount), row) in levels.zip(vectors) {
                    self.add(simd, term, amount, std::slice::from_ref(row));
                }
            } else {
                for ((&term, &amount), row) in levels.zip(vectors.chunks(rows.stride / LANES)) {
                    self.add(simd, term, amount, row);
                }
            }
        }
    }
}
