//! The kernels for Gram matrices, which are packed lower triangles: row i starts at `triangle(i)`.

use fearless_simd::{Simd, dispatch, f64x8, prelude::*};

use super::Rows;
use super::kernels::{Kernels, LANES};

/// The entries in a lower triangle of this many rows.
#[inline(always)]
pub fn triangle(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

impl Kernels {
    /// Adds Σ row·rowᵀ, over the first `width` values of each row, to a packed lower triangle.
    pub fn add_outer_products(self, rows: &[f64], stride: usize, width: usize, lower: &mut [f64]) {
        assert!(stride.is_multiple_of(LANES) && width <= stride);
        dispatch!(self.0, simd => add_outer_products(simd, rows, stride, width, lower))
    }

    /// Adds the weighted products of the rows' indicator terms. Those with each other go to `lower`.
    /// Those with the dense terms go to `cross`, which has a line of `rows.stride` for each term
    /// from `first` on.
    pub fn add_indicator_products(
        self,
        rows: &Rows,
        weights: &[f64],
        (cross, first): (&mut [f64], usize),
        lower: &mut [f64],
    ) {
        dispatch!(self.0, simd => match rows.has_values() {
            true => add_indicator_products::<_, true>(simd, rows, weights, cross, first, lower),
            false => add_indicator_products::<_, false>(simd, rows, weights, cross, first, lower),
        })
    }
}

#[inline(always)]
fn add_indicator_products<S: Simd, const VALUES: bool>(
    simd: S,
    rows: &Rows,
    weights: &[f64],
    cross: &mut [f64],
    first: usize,
    lower: &mut [f64],
) {
    let (cross, vectors) = (cross.as_chunks_mut::<LANES>().0, rows.stride / LANES);
    for (at, &weight) in weights.iter().enumerate() {
        let row = rows.get(at);
        let dense = row.dense.as_chunks::<LANES>().0;
        for (position, &term) in row.terms.iter().enumerate() {
            let weight = if VALUES { weight * row.values[position] } else { weight };
            for (sums, x) in cross[(term as usize - first) * vectors..].iter_mut().zip(dense) {
                let x = f64x8::load_array_ref(simd, x);
                x.mul_add(weight, f64x8::load_array_ref(simd, sums)).store_array(sums);
            }
            for (earlier, &other) in row.terms[..=position].iter().enumerate() {
                let entry = triangle(term.max(other) as usize) + term.min(other) as usize;
                lower[entry] += if VALUES { weight * row.values[earlier] } else { weight };
            }
        }
    }
}

/// Rows of the triangle that are summed in registers at once. With three vectors across, that
/// takes twelve of AVX2's sixteen.
const BLOCK_ROWS: usize = 4;

#[inline(always)]
fn add_outer_products<S: Simd>(
    simd: S,
    rows: &[f64],
    stride: usize,
    width: usize,
    lower: &mut [f64],
) {
    let lanes = S::f64s::LEN;
    for top in (0..width).step_by(BLOCK_ROWS) {
        let bottom = (top + BLOCK_ROWS).min(width);
        let mut left = 0;
        while left < bottom {
            let block = Block { rows, stride, top, bottom, left };
            left += match (bottom - left).div_ceil(lanes) {
                1 => block.add::<S, 1>(simd, lower),
                2 | 4 => block.add::<S, 2>(simd, lower),
                _ => block.add::<S, 3>(simd, lower),
            };
        }
    }
}

/// The part of the triangle from row `top` to `bottom`, starting at column `left`.
struct Block<'a> {
    rows: &'a [f64],
    stride: usize,
    top: usize,
    bottom: usize,
    left: usize,
}

impl Block<'_> {
    /// Adds `VECTORS` vectors of columns, and returns how many columns that was.
    #[inline(always)]
    fn add<S: Simd, const VECTORS: usize>(&self, simd: S, lower: &mut [f64]) -> usize {
        let lanes = S::f64s::LEN;
        let mut sums = [[S::f64s::splat(simd, 0.0); VECTORS]; BLOCK_ROWS];
        for row in self.rows.chunks_exact(self.stride) {
            let down = &row[self.top..][..BLOCK_ROWS];
            let across = &row[self.left..][..VECTORS * lanes];
            for v in 0..VECTORS {
                let x = S::f64s::from_slice(simd, &across[v * lanes..][..lanes]);
                for i in 0..BLOCK_ROWS {
                    sums[i][v] = x.mul_add(down[i], sums[i][v]);
                }
            }
        }
        let mut spilled = [[0.0; 3 * LANES]; BLOCK_ROWS];
        for i in 0..BLOCK_ROWS {
            for v in 0..VECTORS {
                sums[i][v].store_slice(&mut spilled[i][v * lanes..][..lanes]);
            }
        }
        for (i, sums) in (self.top..self.bottom).zip(&spilled) {
            let line = &mut lower[triangle(i)..][..=i];
            for (entry, sum) in line.iter_mut().skip(self.left).zip(&sums[..VECTORS * lanes]) {
                *entry += sum;
            }
        }
        VECTORS * lanes
    }
}
