//! Gram matrix products that involve levels and missing-value indicators. No indicator is expanded
//! into a column: each row adds only to the few entries of its own terms.

use std::borrow::Cow;

use fearless_simd::{Simd, dispatch, f64x8, prelude::*};

use super::kernels::{Kernels, LANES};
use super::{Batch, Tile, triangle};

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
    /// Adds the weighted products of the indicator terms in the rows `picks`, whose dense terms are in `tile`. Their
    /// products with each other go to `lower`, and those with the dense terms go to `cross`. The diagonal is left out
    /// unless some factor has `values`.
    pub fn add_indicator_products(
        self,
        batch: &Batch,
        (picks, weights): (&[u32], &[f64]),
        tile: &Tile,
        cross: &mut Cross,
        lower: &mut [f64],
    ) {
        let factors = Vec::from_iter(batch.factors.iter().map(|factor| factor.pick(picks)));
        let has_values = factors.iter().any(|factor| factor.values.is_some());
        let amounts: Vec<Cow<[f64]>> = factors.iter().map(|factor| factor.times(weights)).collect();
        let columns =
            Vec::from_iter(factors.iter().zip(&amounts).map(|(it, by)| (&*it.terms, &**by)));
        let (stride, mut lines) = (cross.dense.div_ceil(LANES), std::mem::take(&mut cross.rows));
        lines.resize(
            lines.len().max(picks.len().next_multiple_of(LANES) * stride),
            Aligned::default(),
        );
        let rows: &mut [[f64; LANES]] = bytemuck::cast_slice_mut(&mut lines);
        let roots = dispatch!(self.0, _ => tile.transpose(picks.len(), stride, rows));
        let levels = Vec::from_iter(factors.iter().map(|it| (&*it.terms, it.times(&roots))));
        dispatch!(self.0, simd => match stride {
            1 => cross.add_levels::<_, 1>(simd, rows, &levels),
            2 => cross.add_levels::<_, 2>(simd, rows, &levels),
            _ => cross.add_levels::<_, 0>(simd, rows, &levels),
        });

        // Each row's flags so far are a linked list, in which 0 is the end.
        let (mut heads, mut links) =
            (vec![0; if batch.flags.is_empty() { 0 } else { picks.len() }], vec![(0, 0)]);
        dispatch!(self.0, simd => for flag in &batch.flags {
            for at in places_among(picks, flag.rows) {
                cross.add(simd, flag.term, roots[at], &rows[at * stride..][..stride]);
                for (terms, amounts) in &columns {
                    lower[entry(flag.term, terms[at])] += amounts[at];
                }
                links.push((flag.term, heads[at]));
                let mut next = if has_values { links.len() as u32 - 1 } else { heads[at] };
                heads[at] = links.len() as u32 - 1;
                while next > 0 {
                    let (other, after) = links[next as usize];
                    lower[entry(flag.term, other)] += weights[at];
                    next = after;
                }
            }
        });
        cross.rows = lines;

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

/// Returns the place among `picks` of each of `rows` that is there. Both ascend.
fn places_among(picks: &[u32], rows: &[u32]) -> Vec<usize> {
    let (first, last) = (picks[0], picks[picks.len() - 1]);
    let within =
        rows[rows.partition_point(|&it| it < first)..rows.partition_point(|&it| it <= last)].iter();
    match (last - first) as usize + 1 == picks.len() {
        true => within.map(|row| (row - first) as usize).collect(),
        false => within.filter_map(|row| picks.binary_search(row).ok()).collect(),
    }
}

/// A vector aligned to one cache line. Adding to one that straddles two is several times slower.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Aligned([f64; LANES]);

// SAFETY: it is 64 bytes of floats, with no padding, and any bits are a float.
unsafe impl bytemuck::Zeroable for Aligned {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Aligned {}

/// The products of indicator terms with the dense terms, padded to whole vectors.
pub struct Cross {
    vectors: Vec<Aligned>,
    /// Scratch space for the dense terms of a tile, row by row.
    rows: Vec<Aligned>,
    /// Number of dense terms, which is also the index of the first indicator term.
    dense: usize,
}

impl Cross {
    pub fn new(dense: usize, terms: usize) -> Self {
        let vectors = terms.saturating_sub(dense) * dense.div_ceil(LANES);
        Self { vectors: vec![Aligned::default(); vectors], rows: Vec::new(), dense }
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

    /// Adds each row's dense terms, times its amount, to the products of its level in each column. A row is `STRIDE`
    /// vectors long, unless that is 0. A loop of unknown length would double the cost of so few.
    #[inline(always)]
    fn add_levels<S: Simd, const STRIDE: usize>(
        &mut self,
        simd: S,
        rows: &[[f64; LANES]],
        columns: &[(&[u32], Cow<[f64]>)],
    ) {
        let stride = if STRIDE == 0 { self.dense.div_ceil(LANES) } else { STRIDE };
        // Two columns take turns, so that an addition to a common level need not wait for the one before.
        let (pairs, last) = columns.as_chunks::<2>();
        for [(a, by_a), (b, by_b)] in pairs {
            let levels = a.iter().zip(&**by_a).zip(b.iter().zip(&**by_b));
            for (((&a, &by_a), (&b, &by_b)), row) in levels.zip(rows.chunks_exact(stride)) {
                self.add(simd, a, by_a, row);
                self.add(simd, b, by_b, row);
            }
        }
        for (terms, amounts) in last {
            for ((&term, &amount), row) in
                terms.iter().zip(&**amounts).zip(rows.chunks_exact(stride))
            {
                self.add(simd, term, amount, row);
            }
        }
    }
}
