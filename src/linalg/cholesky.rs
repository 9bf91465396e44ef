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

use super::low_rank::{Line, LowRank};
use super::{Gram, Watch, add_scaled, dot};
use crate::design::{Layout, triangle};

/// The relative rounding error allowed for in H. Its entries are sums of up to 65,536 values
/// before they are merged, and equal values round the same way each time.
pub const ROUNDING: f64 = 2e-12;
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
    /// With a border, each collinear term of the block, its diagonal and its row of the factor. An L1
    /// penalty may prefer it to the terms that explain it.
    collinear: Vec<(usize, f64, Vec<f64>)>,
    pub aliased: Vec<usize>,
    /// A bound on how many times too long a step can be for ignoring the cross products.
    overlap: f64,
    /// Roughly how many times the rounding in H is magnified in its inverse.
    pub inflation: f64,
    /// The aliased terms that involve numeric columns, and so may be only nearly collinear. Levels
    /// that differ do so by a whole row.
    pub suspects: Vec<usize>,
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
            collinear: Vec::new(),
            aliased: Vec::new(),
            overlap: 1.0,
            inflation: 1.0,
            suspects: Vec::new(),
        }
    }

    /// Returns the logarithm of the block's determinant.
    pub fn log_determinant(&self) -> f64 {
        let pivots =
            self.kept.iter().enumerate().map(|(at, it)| self.lower[triangle(at) + at] / it.1);
        2.0 * pivots.map(f64::ln).sum::<f64>()
    }

    /// Factorises the matrix whose entries are given by `entry`, over `terms` in their order. Each
    /// comes with the size against which what is left of its diagonal is judged.
    pub fn factorise(
        &mut self,
        terms: &[(usize, f64)],
        entry: impl Fn(usize, usize) -> f64,
        layout: &Layout,
        watch: &dyn Watch,
    ) {
        for panel in terms.chunks(PANEL).take_while(|_| watch.goes_on()) {
            let panel = Vec::from_iter(panel.iter().map(|&(it, size)| (it, size.sqrt().recip())));
            let scaled = |a: (usize, f64), b: (usize, f64)| entry(a.0, b.0) * a.1 * b.1;
            let done = self.kept.len();
            let mut rows = Mat::from_fn(done, panel.len(), |i, at| scaled(panel[at], self.kept[i]));
            self.forward_panel(&mut rows);
            for (at, &(term, scale)) in panel.iter().enumerate() {
                let mut row = rows.col_as_slice(at).to_vec();
                row.extend(self.kept[done..].iter().map(|&kept| scaled(panel[at], kept)));
                self.forward(&mut row, done);
                let unexplained = scaled(panel[at], panel[at]) - dot(&row, &row);
                self.consider(Candidate { term, scale, row, unexplained }, layout);
            }
        }
    }

    /// Returns aᵀH⁻¹a for each of these sparse vectors a. H must be full.
    pub fn variances(&self, vectors: &[Vec<(usize, f64)>]) -> Vec<f64> {
        let mut places = vec![None; self.terms];
        self.kept.iter().enumerate().for_each(|(at, &(term, by))| places[term] = Some((at, by)));
        let of_panel = |panel: &[Vec<(usize, f64)>]| {
            let mut columns = Mat::zeros(self.kept.len(), panel.len());
            for (column, parts) in panel.iter().enumerate() {
                for ((at, by), part) in
                    parts.iter().filter_map(|&(term, part)| Some((places[term]?, part)))
                {
                    columns[(at, column)] += by * part;
                }
            }
            self.forward_panel(&mut columns);
            Vec::from_iter(
                (0..panel.len()).map(|it| dot(columns.col_as_slice(it), columns.col_as_slice(it))),
            )
        };
        vectors.chunks(PANEL).flat_map(of_panel).collect()
    }

    /// Factorises a full or bordered H, with `ridge` added to its diagonal.
    pub fn new(gram: &Gram, layout: &Layout, ridge: &[f64], watch: &dyn Watch) -> Self {
        let block = gram.block();
        let mut this = Self::empty(gram.terms(), block);
        let entry = |a: usize, b: usize| gram.get(a, b) + if a == b { ridge[a] } else { 0.0 };
        let diagonal = |term: usize| entry(term, term);
        let inside = layout.free().filter(|&it| it < block && diagonal(it) > 0.0);
        this.factorise(&Vec::from_iter(inside.map(|it| (it, diagonal(it)))), entry, layout, watch);
        if gram.has_border() {
            let row = |term: usize| {
                this.start_solving(&Vec::from_iter((0..block).map(|it| entry(term, it))))
            };
            this.collinear = this.aliased.iter().map(|&it| (it, diagonal(it), row(it))).collect();
        }
        this.aliased.extend(layout.free().filter(|&term| diagonal(term) <= 0.0));

        let outside =
            (block..gram.terms()).filter(|&it| diagonal(it) > 0.0 && !layout.is_pinned(it));
        this.diagonal = outside.map(|term| (term, diagonal(term).recip())).collect();
        if !this.diagonal.is_empty() {
            let mut flags =
                Vec::from_iter(layout.numeric.iter().filter_map(|column| column.missing));
            flags.dedup();
            this.factorise_border(gram);
            // The block takes out what many terms share, which leaves about this much.
            let bordering = gram.border().count().div_ceil(block.max(1));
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
        if involved.any(|term| layout.holds_numbers(term)) {
            self.suspects.push(candidate.term);
        }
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
    pub fn solve_block(&self, v: &[f64]) -> Vec<f64> {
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

    /// Returns the matrix that these factors stand for, which for a bordered H is not H itself.
    pub fn low_rank(&self) -> LowRank<'_> {
        let inside = self.kept.iter().enumerate().map(|(at, &(term, scale))| Line {
            term,
            diagonal: 0.0,
            entries: self.line(at),
            scale: scale.recip(),
        });
        let outside = self.diagonal.iter().enumerate().map(|(at, &(term, inverse))| {
            let entries = self.border.get(at).map_or(&[][..], Vec::as_slice);
            Line { term, diagonal: inverse.recip(), entries, scale: 1.0 }
        });
        let collinear = self.collinear.iter().map(|(term, own, entries)| Line {
            term: *term,
            diagonal: LEAST_ON_BORDER * own,
            entries,
            scale: 1.0,
        });
        LowRank { lines: inside.chain(collinear).chain(outside).collect(), rank: self.kept.len() }
    }

    pub fn rank(&self) -> usize {
        self.kept.len() + self.diagonal.len()
    }

    /// Returns the smallest share of a kept term that the earlier ones leave unexplained.
    pub fn least_unexplained(&self) -> f64 {
        (0..self.kept.len()).map(|i| self.line(i)[i].powi(2)).fold(1.0, f64::min)
    }

    pub fn overlap(&self) -> f64 {
        self.overlap
    }
}
