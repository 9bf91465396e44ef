//! The products of the constant and numeric terms with each other, for a Gram matrix.
//!
//! Gram matrices are packed lower triangles: row i starts at `triangle(i)`. Each entry is a dot
//! product of two columns, so nothing is transposed.

use std::borrow::Cow;

use fearless_simd::{Simd, dispatch, f64x8, prelude::*};

use super::kernels::{Kernels, LANES, centred};
use super::{Batch, Values};

/// Returns the number of entries in a lower triangle with `rows` rows.
#[inline(always)]
pub fn triangle(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

/// Columns in a panel. The products of two panels are accumulated in registers.
const PANEL: usize = 4;

/// `LANES` rows of each column of a panel.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slab([[f64; LANES]; PANEL]);

/// Scratch space for some rows of a batch: widened, centred, weighted and laid out panel by panel.
#[derive(Default)]
pub struct Tile(Vec<Slab>);

impl Tile {
    /// Copies the tile's `rows` rows into `lines`, each of which is `stride` vectors long. Returns the root of each row's
    /// weight, by which they have been multiplied.
    #[inline(always)]
    pub(super) fn transpose(
        &self,
        rows: usize,
        stride: usize,
        lines: &mut [[f64; LANES]],
    ) -> Vec<f64> {
        let (length, panels) = (rows.div_ceil(LANES), stride * LANES / PANEL);
        let lines = lines.as_flattened_mut().as_chunks_mut::<PANEL>().0;
        for (panel, slabs) in self.0.chunks_exact(length).enumerate() {
            for (Slab(columns), lines) in slabs.iter().zip(lines.chunks_exact_mut(LANES * panels)) {
                for (lane, line) in lines.chunks_exact_mut(panels).take(LANES).enumerate() {
                    line[panel] =
                        [columns[0][lane], columns[1][lane], columns[2][lane], columns[3][lane]];
                }
            }
        }
        self.0[..length].iter().flat_map(|it| it.0[0]).take(rows).collect()
    }

    /// Returns how many rows to take at once: enough to repay summing the SIMD lanes, and few
    /// enough to stay in cache.
    pub fn rows(width: usize) -> usize {
        1 << ((1 << 15) / width).clamp(256, 1024).ilog2()
    }
}

impl Kernels {
    /// Adds Σ weight·x·xᵀ over the rows `picks`, which must ascend. Each term is multiplied only
    /// with the first `block` terms, so `lower` holds a triangle followed by a rectangle.
    pub fn add_outer_products(
        self,
        batch: &Batch,
        (picks, weights): (&[u32], &[f64]),
        block: usize,
        Tile(slabs): &mut Tile,
        lower: &mut [f64],
    ) {
        let (length, width) = (picks.len().div_ceil(LANES), 1 + batch.dense.len());
        slabs.resize(length * width.div_ceil(PANEL), Slab::default());
        let mut gaps = vec![0.0; batch.dense.len()];
        batch
            .flags
            .iter()
            .flat_map(|flag| flag.zeroes.clone())
            .for_each(|at| gaps[at] = -batch.dense[at].centre);
        // Square roots of the weights. The padding after the last row has weight 0.
        let mut roots = vec![[0.0; LANES]; length];
        dispatch!(self.0, simd => {
            for (root, weight) in roots.as_flattened_mut().iter_mut().zip(weights) {
                *root = weight.sqrt();
            }
            for (slab, roots) in slabs.iter_mut().zip(&roots) {
                slab.0[0] = *roots;
            }
            for ((term, column), &gap) in (1..width).zip(&batch.dense).zip(&gaps) {
                let slabs = &mut slabs[term / PANEL * length..][..length];
                let (centre, stride) = (column.centre, column.stride);
                let copy = Packing { picks, roots: &roots, centre, stride, gap, place: term % PANEL };
                match column.values {
                    Values::F32(values) => copy.run(simd, values, slabs),
                    Values::F64(values) => copy.run(simd, values, slabs),
                }
            }
            multiply(simd, slabs, length, (width, block), lower);
        })
    }
}

/// The parameters for copying one column into its panel.
struct Packing<'a> {
    picks: &'a [u32],
    roots: &'a [[f64; LANES]],
    centre: f64,
    stride: usize,
    /// The centred value that stands in for a null.
    gap: f64,
    place: usize,
}

impl Packing<'_> {
    #[inline(always)]
    fn run<S: Simd, T: Copy + Into<f64>>(&self, simd: S, values: &[T], slabs: &mut [Slab]) {
        let Some(&first) = self.picks.first() else { return };
        let (first, count) = (first as usize, self.picks.len());
        let is_run = self.stride == 1 && self.picks[count - 1] as usize + 1 == first + count;
        // Gather the rows in a loop of their own, so that many loads are in flight at once.
        let picked: Cow<[T]> = match is_run {
            true => values[first..][..count].into(),
            false => self.picks.iter().map(|&row| values[row as usize * self.stride]).collect(),
        };
        let (whole, rest) = picked.as_chunks::<LANES>();
        let mut last = [picked[count - rest.len().max(1)]; LANES];
        last[..rest.len()].copy_from_slice(rest);
        for (at, (slab, roots)) in slabs.iter_mut().zip(self.roots).enumerate() {
            let x = centred::<S, T, false>(simd, whole.get(at).unwrap_or(&last), self.centre);
            let x = x.is_nan().select(f64x8::splat(simd, self.gap), x);
            (x * f64x8::load_array_ref(simd, roots)).store_array(&mut slab.0[self.place]);
        }
    }
}

#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    slabs: &[Slab],
    length: usize,
    (width, block): (usize, usize),
    lower: &mut [f64],
) {
    for top in (0..width).step_by(PANEL) {
        let down = &slabs[top / PANEL * length..][..length];
        for left in (0..block.min(top + 1)).step_by(PANEL) {
            let across = &slabs[left / PANEL * length..][..length];
            let mut sums = [[0.0; PANEL]; PANEL];
            // Only AVX-512 has the registers for sixteen sums at its full width.
            if S::f64s::LEN == LANES {
                products::<S, 0, PANEL>(simd, down, across, &mut sums);
            } else {
                products::<S, 0, 2>(simd, down, across, &mut sums);
                products::<S, 2, 2>(simd, down, across, &mut sums);
            }
            for (i, sums) in (top..width).zip(sums) {
                let start = triangle(i.min(block)) + i.saturating_sub(block) * block;
                for (entry, sum) in lower[start..][left..block.min(i + 1)].iter_mut().zip(sums) {
                    *entry += sum;
                }
            }
        }
    }
}

/// Stores in `totals` the dot products of each column of `down` with `COUNT` columns of `across`,
/// starting at column `FROM`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
fn products<S: Simd, const FROM: usize, const COUNT: usize>(
    simd: S,
    down: &[Slab],
    across: &[Slab],
    totals: &mut [[f64; PANEL]; PANEL],
) {
    let lanes = S::f64s::LEN;
    let mut sums = [[S::f64s::splat(simd, 0.0); COUNT]; PANEL];
    for (down, across) in down.iter().zip(across) {
        for part in 0..LANES / lanes {
            for j in 0..COUNT {
                let x = S::f64s::from_slice(simd, &across.0[FROM + j][part * lanes..][..lanes]);
                for i in 0..PANEL {
                    let y = S::f64s::from_slice(simd, &down.0[i][part * lanes..][..lanes]);
                    sums[i][j] = x.mul_add(y, sums[i][j]);
                }
            }
        }
    }
    for i in 0..PANEL {
        for j in 0..COUNT {
            totals[i][FROM + j] = sums[i][j].reduce_sum();
        }
    }
}
