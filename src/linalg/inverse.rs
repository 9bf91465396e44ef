//! Solving with H plus a ridge, over a layout's free terms.
//!
//! The method follows from the matrix alone, and never from the memory limit. A small matrix is
//! factorised densely. Many levels are solved for by conjugate gradients, which suits columns that
//! cross at random. If that is slow, as it is on chains of levels, or if the aliased terms are
//! wanted, the matrix is factorised sparsely, provided that the factor is small enough.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::conjugate::{self, Solved};
use super::elimination::{Elimination, Entries};
use super::relations::{Echelon, aliased_by_components};
use super::system::BlockSize;
use super::{Cholesky, Gram, System, Watch, add_scaled, dot};
use crate::design::{CONSTANT, Layout};
use crate::random::{Purpose, Random};

/// A full matrix with up to this many levels, or no more levels than numbers, is always factorised.
const FEW_LEVELS: usize = 256;
/// Conjugate gradients raise each level's diagonal by this share, in case some are aliased.
const DAMPING: f64 = 1e-11;
/// Conjugate gradients usually leave this share of the residual.
pub const RESIDUAL_SHARE: f64 = 1e-8;
/// After this many steps of conjugate gradients, a factorisation is tried instead.
const PATIENCE: usize = 400;
const MOST_STEPS: usize = 20_000;
/// A term is involved in a relation if its scaled part is more than this share of the largest.
const LEAST_INVOLVEMENT: f64 = 1e-4;

/// What an [`Inverse`] is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    /// Whether the aliased terms are wanted, and not just steps.
    pub finds_aliased: bool,
    /// The most entries that a sparse factor may have for the levels.
    pub most_entries: usize,
}

impl Effort {
    /// The effort of a step. Its factor is no larger than a full matrix.
    pub const STEP: Self = Self { finds_aliased: false, most_entries: 1 << 21 };
    /// The most entries in a factor from which standard errors are to come.
    pub const MOST_FOR_INFERENCE: usize = 1 << 24;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inverse {
    /// The factors of the matrix, or with `iteration` those of its preconditioner.
    factors: Elimination,
    iteration: Option<Box<Iteration>>,
    /// The free terms that are constant, or collinear with others.
    aliased: Vec<usize>,
    /// The aliased terms that involve numeric columns, and so may be only nearly collinear.
    suspects: Vec<usize>,
    /// Directions that the factors pass over, but that the rows tell apart. Each adds its outer
    /// product to the inverse.
    pub rescued: Vec<Vec<f64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Iteration {
    gram: Gram,
    layout: Layout,
    /// The ridge, with the damping.
    ridge: Vec<f64>,
    most_entries: usize,
    #[serde(skip)]
    exact: OnceLock<Option<Elimination>>,
}

impl From<Cholesky> for Inverse {
    fn from(core: Cholesky) -> Self {
        let (aliased, suspects) = (core.aliased.clone(), core.suspects.clone());
        Self { aliased, suspects, ..Self::of(Elimination::of_core(core)) }
    }
}

impl Inverse {
    fn of(factors: Elimination) -> Self {
        let (aliased, suspects, rescued) = Default::default();
        Self { factors, iteration: None, aliased, suspects, rescued }
    }

    pub fn new(
        system: &System,
        layout: &Layout,
        ridge: &[f64],
        effort: Effort,
        watch: &dyn Watch,
    ) -> Self {
        let gram = &system.gram;
        let is_small = !has_many_levels(gram, layout) || effort.finds_aliased;
        if gram.has_border() || (gram.is_full() && is_small) {
            return Cholesky::new(gram, layout, ridge, watch).into();
        }
        let mut aliased =
            Vec::from_iter(layout.free().filter(|&it| gram.get(it, it) + ridge[it] <= 0.0));
        let mut layout = layout.clone();
        layout.pin(aliased.iter().copied());
        if layout.free().all(|term| ridge[term] == 0.0 || layout.is_smoothed(term)) {
            aliased.extend(aliased_by_components(gram, &layout, watch));
            layout.pin(aliased.iter().copied());
        }
        let mut this = if effort.finds_aliased {
            Self::factorised(gram, &layout, ridge, effort, watch)
                .unwrap_or_else(|| Self::iterated_and_probed(system, layout, ridge, watch))
        } else {
            Self::iterated(system, layout, ridge, effort.most_entries, watch)
        };
        this.aliased.extend(aliased);
        this
    }

    /// Factorises sparsely. The order of elimination decides which terms that passes over, so if
    /// they are not the last of their relations it factorises again without those that are.
    fn factorised(
        gram: &Gram,
        layout: &Layout,
        ridge: &[f64],
        effort: Effort,
        watch: &dyn Watch,
    ) -> Option<Self> {
        let (mut layout, mut aliased, mut suspects) = (layout.clone(), Vec::new(), Vec::new());
        for is_last in [false, true] {
            let entries = Entries { gram, layout: &layout, ridge, blocks: None };
            let (factors, relations) = Elimination::new(&entries, effort.most_entries, watch)?;
            let (mut echelon, mut is_as_found) = (Echelon::new(&layout), true);
            for relation in relations.iter().take_while(|_| watch.goes_on()) {
                let passed_over = relation.last().map(|it| it.0);
                let chosen = if is_last { passed_over } else { echelon.add(relation) };
                is_as_found &= chosen == passed_over;
                aliased.extend(chosen);
                if involved(relation).any(|term| layout.holds_numbers(term)) {
                    suspects.extend(chosen);
                }
            }
            if is_as_found {
                return Some(Self { aliased, suspects, ..Self::of(factors) });
            }
            layout.pin(aliased.iter().copied());
        }
        None
    }

    fn iterated(
        system: &System,
        layout: Layout,
        ridge: &[f64],
        most_entries: usize,
        watch: &dyn Watch,
    ) -> Self {
        let (gram, mut ridge) = (system.gram.clone(), ridge.to_vec());
        for (term, ridge) in ridge.iter_mut().enumerate().skip(gram.dense()) {
            *ridge = ridge.max(DAMPING * gram.get(term, term));
        }
        let factorise = |blocks: &[(u32, u32, f64)], most: usize| {
            let entries =
                Entries { gram: &gram, layout: &layout, ridge: &ridge, blocks: Some(blocks) };
            Elimination::new(&entries, most, watch).map(|it| it.0)
        };
        let of_size =
            |size| factorise(&system.blocks(size, &layout, watch)?, Effort::STEP.most_entries / 2);
        let factors = [BlockSize::Columns, BlockSize::Families]
            .into_iter()
            .find_map(of_size)
            .or_else(|| factorise(&[], usize::MAX))
            .unwrap_or_else(|| Elimination::of_core(Cholesky::empty(layout.terms, 0)));
        let (aliased, suspects) = (factors.core.aliased.clone(), factors.core.suspects.clone());
        let iteration = Iteration { gram, layout, ridge, most_entries, exact: OnceLock::new() };
        Self { iteration: Some(iteration.into()), aliased, suspects, ..Self::of(factors) }
    }

    /// Finds the numeric terms that levels explain, with no factorisation. They are those that
    /// have a part in [`Inverse::unseen`], and are taken out one by one from the last.
    fn iterated_and_probed(
        system: &System,
        mut layout: Layout,
        ridge: &[f64],
        watch: &dyn Watch,
    ) -> Self {
        let mut explained = Vec::new();
        loop {
            let mut this = Self::iterated(system, layout.clone(), ridge, 0, watch);
            layout.pin(this.aliased.iter().copied());
            let is_numeric = |term: &usize| (1..system.gram.dense()).contains(term);
            let unseen = layout.free().any(|it| is_numeric(&it)).then(|| {
                this.unseen(
                    (&system.gram, ridge),
                    random_vector(&layout, |it| system.gram.get(it, it).sqrt()),
                    watch,
                )
            });
            let is_unseen = |term: &usize| {
                let size = system.gram.get(*term, *term).sqrt();
                unseen.as_ref().is_some_and(|it| (it[*term] * size).abs() > LEAST_INVOLVEMENT)
            };
            explained.append(&mut this.aliased);
            match layout.free().filter(is_numeric).filter(is_unseen).last() {
                Some(term) if watch.goes_on() => {
                    explained.push(term);
                    layout.pin([term]);
                }
                _ => return Self { aliased: explained.clone(), suspects: explained, ..this },
            }
        }
    }

    /// Returns the part of `v` that is lost when it is multiplied by H and its ridge and solved for again, which
    /// is a direction in which H is flat.
    pub fn unseen(
        &self,
        (gram, ridge): (&Gram, &[f64]),
        mut v: Vec<f64>,
        watch: &dyn Watch,
    ) -> Vec<f64> {
        // The second round takes out what rounding and the damping left of the first.
        for _ in 0..2 {
            let mut product = gram.times(&v);
            product.iter_mut().zip(v.iter().zip(ridge)).for_each(|(sum, (x, by))| *sum += x * by);
            let seen = self.solve_kept(&product, RESIDUAL_SHARE, watch).x;
            add_scaled(&mut v, -1.0, &seen);
        }
        v
    }

    /// Returns H⁻¹·v, with 0 for the aliased terms.
    pub fn solve(&self, v: &[f64], watch: &dyn Watch) -> Solved {
        self.solve_roughly(v, RESIDUAL_SHARE, watch)
    }

    /// Works like [`Inverse::solve`], but may leave this `share` of the residual.
    pub fn solve_roughly(&self, v: &[f64], share: f64, watch: &dyn Watch) -> Solved {
        let mut solved = self.solve_kept(v, share, watch);
        self.rescued.iter().for_each(|way| add_scaled(&mut solved.x, dot(way, v), way));
        solved
    }

    fn solve_kept(&self, v: &[f64], share: f64, watch: &dyn Watch) -> Solved {
        let Some(iteration) = &self.iteration else {
            return Solved { x: self.factors.solve(v), is_whole: true };
        };
        let Iteration { gram, layout, ridge, most_entries, exact } = &**iteration;
        let times = |x: &[f64]| {
            let mut product = gram.times(x);
            product.iter_mut().zip(x.iter().zip(ridge)).for_each(|(sum, (x, by))| *sum += x * by);
            product
        };
        let iterate = |factors: &Elimination, steps: usize| {
            conjugate::solve(times, |it| factors.solve(it), v, (share, steps), watch)
        };
        let solved = iterate(&self.factors, if *most_entries > 0 { PATIENCE } else { MOST_STEPS });
        if solved.is_whole || *most_entries == 0 {
            return solved;
        }
        let entries = Entries { gram, layout, ridge, blocks: None };
        let exact = exact.get_or_init(|| Some(Elimination::new(&entries, *most_entries, watch)?.0));
        iterate(exact.as_ref().unwrap_or(&self.factors), MOST_STEPS)
    }

    /// Returns the factors of the matrix itself, unless it is solved by iteration.
    pub fn exact(&self) -> Option<&Elimination> {
        self.iteration.is_none().then_some(&self.factors)
    }

    /// Returns the dense part of the factors, which has the numeric terms.
    pub fn core(&self) -> &Cholesky {
        &self.factors.core
    }

    pub fn kept(&self) -> impl Iterator<Item = usize> {
        self.factors.kept()
    }

    pub fn rank(&self) -> usize {
        self.factors.kept().count() - self.core().kept.len()
            + self.core().rank()
            + self.rescued.len()
    }

    pub fn aliased(&self) -> &[usize] {
        &self.aliased
    }

    pub fn suspects(&self) -> &[usize] {
        &self.suspects
    }

    /// Moves the coefficients of aliased terms and reference levels onto the terms that explain
    /// them. No prediction changes.
    pub fn fold(&self, gram: &Gram, coef: &mut [f64], watch: &dyn Watch) {
        let mut moved = coef.to_vec();
        if gram.has_border() {
            moved[gram.block()..].fill(0.0);
        }
        self.kept().for_each(|term| moved[term] = 0.0);
        if moved.iter().any(|&x| x != 0.0) {
            let received = self.projection(gram, &moved, watch);
            for ((coef, moved), received) in coef.iter_mut().zip(moved).zip(received) {
                *coef = *coef - moved + received;
            }
        }
    }

    /// Returns the combination of kept terms that comes nearest to the combination `v`.
    fn projection(&self, gram: &Gram, v: &[f64], watch: &dyn Watch) -> Vec<f64> {
        if gram.has_border() {
            return self.core().solve_block(&gram.times(v));
        }
        let mut x = self.solve_kept(&gram.times(v), RESIDUAL_SHARE, watch).x;
        if self.iteration.is_some() {
            // A second solve makes up the digits that conjugate gradients left.
            let rest = super::difference(v, &x);
            add_scaled(&mut x, 1.0, &self.solve_kept(&gram.times(&rest), RESIDUAL_SHARE, watch).x);
        }
        x
    }

    /// Returns the combination of kept terms that equals the aliased `term`. Parts that are whole
    /// numbers but for rounding are made whole, since the caller may multiply them by a large
    /// centre.
    pub fn explain(&self, gram: &Gram, term: usize, watch: &dyn Watch) -> Vec<f64> {
        let mut unit = vec![0.0; gram.terms()];
        unit[term] = 1.0;
        let (mut parts, rows) = (self.projection(gram, &unit, watch), gram.get(CONSTANT, CONSTANT));
        for kept in self.kept() {
            let whole = parts[kept].round();
            if (parts[kept] - whole).abs() < 1e-9 * (rows / gram.get(kept, kept)).sqrt() {
                parts[kept] = whole;
            }
        }
        parts
    }
}

/// Returns whether the free levels are too many for a dense factorisation to be quick.
pub fn has_many_levels(gram: &Gram, layout: &Layout) -> bool {
    layout.free().filter(|&term| term >= gram.dense()).count() > FEW_LEVELS.max(gram.dense())
}

/// Returns a vector in which each free term has a random part of about 1, once times its `scale`.
pub fn random_vector(layout: &Layout, scale: impl Fn(usize) -> f64) -> Vec<f64> {
    const STEPS: usize = 1 << 20;
    let (mut v, mut random) = (vec![0.0; layout.terms], Random::new(0, Purpose::Thinning, 0, 0));
    for term in layout.free().filter(|&term| scale(term).is_normal()) {
        v[term] = (1.0 + random.below(STEPS) as f64 / STEPS as f64) / scale(term);
    }
    v
}

/// Returns the terms that have a real part in a relation of scaled terms.
fn involved(relation: &[(usize, f64)]) -> impl Iterator<Item = usize> {
    let largest = relation.iter().fold(0.0, |most: f64, it| most.max(it.1.abs()));
    relation.iter().filter(move |it| it.1.abs() > LEAST_INVOLVEMENT * largest).map(|it| it.0)
}
