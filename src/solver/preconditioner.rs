//! Solving with a Gram matrix H, and finding the terms that add nothing to earlier ones.
//!
//! This is a Cholesky factorisation of H scaled to a unit diagonal. It takes the terms in their
//! reported order and passes over any that the earlier ones explain. Terms outside the matrix's
//! full block are divided by their diagonal.

use crate::design::kernels::Kernels;
use crate::design::{CONSTANT, Layout};
use crate::stats::Gram;

/// The relative rounding error allowed for in H. Its entries are sums of up to 65,536 values
/// before they are merged, and equal values round the same way each time.
const ROUNDING: f64 = 2e-12;
/// A term with more than this share unexplained is independent, whatever the rounding.
const CLEARLY_INDEPENDENT: f64 = 1e-3;

#[derive(Clone, Debug)]
pub struct Preconditioner {
    terms: usize,
    block: usize,
    /// Each factorised term, and 1 / √diagonal.
    kept: Vec<(usize, f64)>,
    /// The factor's lower triangle, row by row.
    lower: Vec<f64>,
    /// Each term outside the block, and 1 / diagonal.
    diagonal: Vec<(usize, f64)>,
    aliased: Vec<usize>,
    /// A bound on how many times too long a step can be for ignoring the cross products.
    overlap: f64,
}

impl Preconditioner {
    pub fn new(gram: &Gram, layout: &Layout) -> Self {
        let block = gram.block();
        let mut this = Self {
            terms: gram.terms(),
            block,
            kept: Vec::new(),
            lower: Vec::with_capacity(block * (block + 1) / 2),
            diagonal: Vec::new(),
            aliased: Vec::new(),
            overlap: 1.0,
        };
        for &term in &layout.order {
            if gram.get(term, term) <= 0.0 || (term < block && !this.try_to_keep(gram, term)) {
                this.aliased.push(term);
            }
        }
        if !gram.is_full() {
            let outside = (block..gram.terms()).filter(|&term| gram.get(term, term) > 0.0);
            this.diagonal = outside.map(|term| (term, 1.0 / gram.get(term, term))).collect();
            let lone = layout.numeric.iter().flat_map(|column| [Some(column.term), column.missing]);
            let lone = lone.flatten().filter(|&term| term >= block).count();
            this.overlap = (1 + layout.factors + lone) as f64;
        }
        this
    }

    fn try_to_keep(&mut self, gram: &Gram, term: usize) -> bool {
        let kernels = Kernels::best();
        let scale = gram.get(term, term).sqrt().recip();
        let mut row: Vec<f64> =
            self.kept.iter().map(|&(kept, by)| gram.get(term, kept) * by * scale).collect();
        self.forward(&mut row);
        let unexplained = 1.0 - kernels.dot(&row, &row);
        if unexplained < CLEARLY_INDEPENDENT {
            // Rounding reaches the pivot through the combination that explains this term.
            let mut combination = row.clone();
            self.backward(&mut combination);
            if unexplained <= ROUNDING * (1.0 + kernels.dot(&combination, &combination)) {
                return false;
            }
        }
        self.lower.extend(row);
        self.lower.push(unexplained.sqrt());
        self.kept.push((term, scale));
        true
    }

    fn line(&self, i: usize) -> &[f64] {
        &self.lower[i * (i + 1) / 2..][..=i]
    }

    fn forward(&self, x: &mut [f64]) {
        let kernels = Kernels::best();
        for i in 0..x.len() {
            let line = self.line(i);
            x[i] = (x[i] - kernels.dot(line, &x[..i])) / line[i];
        }
    }

    fn backward(&self, x: &mut [f64]) {
        for i in (0..x.len()).rev() {
            let line = self.line(i);
            x[i] /= line[i];
            let (earlier, solved) = x.split_at_mut(i);
            earlier.iter_mut().zip(line).for_each(|(x, entry)| *x -= entry * solved[0]);
        }
    }

    /// H⁻¹·v over the full block, and 0 for every other term.
    pub fn solve_block(&self, v: &[f64]) -> Vec<f64> {
        let mut x: Vec<f64> = self.kept.iter().map(|&(term, scale)| v[term] * scale).collect();
        self.forward(&mut x);
        self.backward(&mut x);
        let mut solution = vec![0.0; self.terms];
        for (&(term, scale), x) in self.kept.iter().zip(x) {
            solution[term] = x * scale;
        }
        solution
    }

    /// H⁻¹·v, and 0 for the aliased terms.
    pub fn solve(&self, v: &[f64]) -> Vec<f64> {
        let mut solution = self.solve_block(v);
        for &(term, inverse) in &self.diagonal {
            solution[term] = v[term] * inverse;
        }
        solution
    }

    pub fn rank(&self) -> usize {
        self.kept.len() + self.diagonal.len()
    }

    /// The reported terms that are constant, or collinear with earlier ones.
    pub fn aliased(&self) -> &[usize] {
        &self.aliased
    }

    /// The smallest share of a kept term that the earlier ones leave unexplained.
    pub fn least_unexplained(&self) -> f64 {
        (0..self.kept.len()).map(|i| self.line(i)[i].powi(2)).fold(1.0, f64::min)
    }

    pub fn overlap(&self) -> f64 {
        self.overlap
    }

    /// Moves the coefficients of aliased terms and reference levels onto the terms that explain
    /// them. No prediction changes.
    pub fn fold(&self, gram: &Gram, coef: &mut [f64]) {
        let mut moved = coef.to_vec();
        moved[self.block..].fill(0.0);
        self.kept.iter().for_each(|&(term, _)| moved[term] = 0.0);
        if moved.iter().any(|&x| x != 0.0) {
            let received = self.solve_block(&gram.times(&moved));
            for ((coef, moved), received) in coef.iter_mut().zip(moved).zip(received) {
                *coef = *coef - moved + received;
            }
        }
    }

    /// The combination of kept terms that equals the aliased `term`. Parts that are whole numbers
    /// but for rounding are made so, since the caller may multiply them by a large centre.
    pub fn explain(&self, gram: &Gram, term: usize) -> Vec<f64> {
        let column: Vec<f64> = (0..self.terms).map(|other| gram.get(term, other)).collect();
        let mut parts = self.solve_block(&column);
        let rows = gram.get(CONSTANT, CONSTANT);
        for &(kept, scale) in &self.kept {
            let whole = parts[kept].round();
            if (parts[kept] - whole).abs() < 1e-9 * scale * rows.sqrt() {
                parts[kept] = whole;
            }
        }
        parts
    }
}
