//! Solving with a Gram matrix H, and finding the terms that add nothing to earlier ones.
//!
//! This is a Cholesky factorisation of H scaled to a unit diagonal. It takes the terms in their
//! reported order and passes over any that the earlier ones explain. Terms outside the matrix's
//! full block are divided by their diagonal, or if they are on its border by the part of that which
//! the block leaves unexplained: a partial Cholesky factorisation.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, Mat, Par};
use serde::{Deserialize, Serialize};

use super::{Gram, add_scaled, dot};
use crate::design::{CONSTANT, Layout, triangle};

/// The relative rounding error allowed for in H. Its entries are sums of up to 65,536 values
/// before they are merged, and equal values round the same way each time.
const ROUNDING: f64 = 2e-12;
/// A term with more than this share unexplained is independent, whatever the rounding.
pub const CLEARLY_INDEPENDENT: f64 = 1e-3;
/// A term on the border is taken to have at least this share unexplained.
const LEAST_ON_BORDER: f64 = 1e-6;
/// The number of vectors that are solved for at once, which makes the work a matrix product.
pub const PANEL: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cholesky {
    terms: usize,
    block: usize,
    /// Each factorised term, and 1 / √diagonal.
    pub kept: Vec<(usize, f64)>,
    /// The factor's lower triangle, row by row.
    lower: Vec<f64>,
    /// Each term outside the block, and 1 / diagonal.
    diagonal: Vec<(usize, f64)>,
    /// The factor's rows for the first terms in `diagonal`, which are those on the border.
    border: Vec<Vec<f64>>,
    pub aliased: Vec<usize>,
    /// A bound on how many times too long a step can be for ignoring the cross products.
    overlap: f64,
    /// Roughly how many times the rounding in H is magnified in its inverse.
    pub inflation: f64,
    /// Whether an aliased term involves numeric columns, and so may be only nearly collinear.
    /// Levels that differ do so by a whole row.
    pub has_uncertain_aliasing: bool,
}

/// A term that is being tested for independence of the terms kept so far.
pub struct Candidate {
    pub term: usize,
    pub scale: f64,
    /// The term's row of the factor, without the diagonal entry.
    pub row: Vec<f64>,
    pub unexplained: f64,
}

impl Cholesky {
    pub fn empty(terms: usize, block: usize) -> Self {
        Self {
            terms,
            block,
            kept: Vec::new(),
            lower: Vec::with_capacity(triangle(block)),
            diagonal: Vec::new(),
            border: Vec::new(),
            aliased: Vec::new(),
            overlap: 1.0,
            inflation: 1.0,
            has_uncertain_aliasing: false,
        }
    }

    /// Factorises H with `ridge` added to its diagonal. With `is_clipped` the border is not used:
    /// steps are to be cut short at 0 term by term, which would undo what its terms cancel among
    /// themselves.
    pub fn new(gram: &Gram, layout: &Layout, ridge: &[f64], is_clipped: bool) -> Self {
        let block = gram.block();
        let mut this = Self::empty(gram.terms(), block);
        let diagonal = |term: usize| gram.get(term, term) + ridge[term];
        let inside: Vec<usize> =
            layout.free().filter(|&it| it < block && diagonal(it) > 0.0).collect();
        for panel in inside.chunks(PANEL) {
            let scales: Vec<f64> =
                panel.iter().map(|&term| diagonal(term).sqrt().recip()).collect();
            let entry =
                |&(kept, by): &(usize, f64), at: usize| gram.get(panel[at], kept) * by * scales[at];
            let done = this.kept.len();
            let mut rows = Mat::from_fn(done, panel.len(), |i, at| entry(&this.kept[i], at));
            this.forward_panel(&mut rows);
            for (at, &term) in panel.iter().enumerate() {
                let mut row = rows.col_as_slice(at).to_vec();
                row.extend(this.kept[done..].iter().map(|kept| entry(kept, at)));
                this.forward(&mut row, done);
                let unexplained = 1.0 - dot(&row, &row);
                this.consider(Candidate { term, scale: scales[at], row, unexplained }, layout);
            }
        }
        this.aliased.extend(layout.free().filter(|&term| diagonal(term) <= 0.0));

        let outside =
            (block..gram.terms()).filter(|&it| diagonal(it) > 0.0 && !layout.is_pinned(it));
        this.diagonal = outside.map(|term| (term, diagonal(term).recip())).collect();
        if !this.diagonal.is_empty() {
            let mut flags =
                Vec::from_iter(layout.numeric.iter().filter_map(|column| column.missing));
            flags.dedup();
            let mut bordering = gram.border().count();
            if !is_clipped {
                this.factorise_border(gram);
                // The block takes out what many terms share, which leaves about this much.
                bordering = bordering.div_ceil(block.max(1));
            }
            this.overlap = (1 + layout.factors.len() + flags.len() + bordering) as f64;
        }
        this
    }

    fn factorise_border(&mut self, gram: &Gram) {
        let is_free = |term: usize| self.diagonal.binary_search_by_key(&term, |it| it.0).is_ok();
        let lines = Vec::from_iter(gram.border().filter(|&(term, _)| is_free(term)));
        for panel in lines.chunks(PANEL) {
            let entry = |i: usize, at: usize| panel[at].1[self.kept[i].0] * self.kept[i].1;
            let mut rows = Mat::from_fn(self.kept.len(), panel.len(), entry);
            self.forward_panel(&mut rows);
            self.border.extend((0..panel.len()).map(|at| rows.col_as_slice(at).to_vec()));
        }
        for ((_, inverse), row) in self.diagonal.iter_mut().zip(&self.border) {
            *inverse /= (1.0 - dot(row, row) * *inverse).max(LEAST_ON_BORDER);
        }
    }

    fn consider(&mut self, candidate: Candidate, layout: &Layout) {
        // Rounding reaches the pivot through the combination that explains this term.
        let combination = self.combination(&candidate);
        if candidate.unexplained > ROUNDING * (1.0 + dot(&combination, &combination)) {
            return self.keep(candidate, &combination);
        }
        let parts = self.kept.iter().zip(combination).filter(|(_, part)| part.abs() > 1e-6);
        let mut involved = parts.map(|(&(term, _), _)| term).chain([candidate.term]);
        self.has_uncertain_aliasing |=
            involved.any(|term| term != CONSTANT && !layout.is_indicator(term));
        self.aliased.push(candidate.term);
    }

    /// Returns the combination of the scaled kept terms that comes nearest to the candidate. It is
    /// empty if the candidate is clearly independent.
    pub fn combination(&self, candidate: &Candidate) -> Vec<f64> {
        let mut combination = Vec::new();
        if candidate.unexplained < CLEARLY_INDEPENDENT {
            combination.clone_from(&candidate.row);
            self.backward(&mut combination);
        }
        combination
    }

    pub fn keep(&mut self, candidate: Candidate, combination: &[f64]) {
        let inflation = (1.0 + dot(combination, combination)) / candidate.unexplained;
        self.inflation = self.inflation.max(inflation);
        self.lower.extend(candidate.row);
        self.lower.push(candidate.unexplained.sqrt());
        self.kept.push((candidate.term, candidate.scale));
    }

    fn line(&self, i: usize) -> &[f64] {
        &self.lower[triangle(i)..][..=i]
    }

    /// Sets x ← L⁻¹·x by forward substitution. The first `done` entries of x are solved already.
    fn forward(&self, x: &mut [f64], done: usize) {
        for i in done..x.len() {
            let line = self.line(i);
            x[i] = (x[i] - dot(line, &x[..i])) / line[i];
        }
    }

    /// Sets x ← L⁻¹·x for each column x of `columns`.
    pub fn forward_panel(&self, columns: &mut Mat<f64>) {
        for top in (0..columns.nrows()).step_by(PANEL) {
            let height = PANEL.min(columns.nrows() - top);
            let entry = |j: usize, i: usize| self.line(top + i).get(j).copied().unwrap_or(0.0);
            let lines = Mat::from_fn(top + height, height, entry);
            let (left, corner) = lines.transpose().split_at_col(top);
            let (solved, rest) = columns.as_mut().split_at_row_mut(top);
            let mut next = rest.subrows_mut(0, height);
            matmul(&mut next, Accum::Add, left, &solved, -1.0, Par::Seq);
            solve_lower_triangular_in_place(corner, next, Par::Seq);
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

    /// Returns H⁻¹·v, given `x`, which is L⁻¹ times the scaled v.
    pub fn finish_solving(&self, mut x: Vec<f64>) -> Vec<f64> {
        self.backward(&mut x);
        let mut solution = vec![0.0; self.terms];
        for (&(term, scale), x) in self.kept.iter().zip(x) {
            solution[term] = x * scale;
        }
        solution
    }

    /// Returns H⁻¹·v over the full block, and 0 for every other term.
    fn solve_block(&self, v: &[f64]) -> Vec<f64> {
        self.finish_solving(self.start_solving(v))
    }

    fn start_solving(&self, v: &[f64]) -> Vec<f64> {
        let mut x: Vec<f64> = self.kept.iter().map(|&(term, scale)| v[term] * scale).collect();
        self.forward(&mut x, 0);
        x
    }

    /// Returns H⁻¹·v, with 0 for the aliased terms.
    pub fn solve(&self, v: &[f64]) -> Vec<f64> {
        let mut x = self.start_solving(v);
        let explained = self.border.iter().map(|row| dot(row, &x)).chain(std::iter::repeat(0.0));
        let outside = self.diagonal.iter().zip(explained);
        let outside =
            Vec::from_iter(outside.map(|(&(term, by), part)| (term, (v[term] - part) * by)));
        self.border.iter().zip(&outside).for_each(|(row, &(_, y))| add_scaled(&mut x, -y, row));
        let mut solution = self.finish_solving(x);
        outside.into_iter().for_each(|(term, y)| solution[term] = y);
        solution
    }

    pub fn rank(&self) -> usize {
        self.kept.len() + self.diagonal.len()
    }

    /// Returns the reported terms that are constant, or collinear with earlier ones.
    pub fn aliased(&self) -> &[usize] {
        &self.aliased
    }

    /// Returns the smallest share of a kept term that the earlier ones leave unexplained.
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

    /// Returns the combination of kept terms that equals the aliased `term`. Parts that are whole
    /// numbers but for rounding are made whole, since the caller may multiply them by a large
    /// centre.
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
