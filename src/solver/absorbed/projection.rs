//! Fitting each of a pass's sums to the absorbed effects, by conjugate gradients on the Schur complement.
//!
//! Its diagonal is the preconditioner, which suits levels that cross at random. Chains of levels need very many steps, but
//! have a small factor. So once the steps have cost as much as forming the matrix would, it is factorised.

use serde::{Deserialize, Serialize};

use crate::design::triangle;
use crate::linalg::effects::Incidence;
use crate::linalg::{Elimination, add_scaled};
use crate::solver::Problem;

/// A column is solved until its residual has this share of the column's sum of squares.
const GOAL: f64 = 1e-18;
/// One that starts under this share is not solved again.
pub const RESOLUTION: f64 = 1e-14;
const MOST_STEPS: usize = 20_000;
/// A factorisation costs at least this many steps.
const LEAST_PATIENCE: usize = 30;
/// The blocks that are solved at once take about this much memory, unless two narrow ones take more.
const BLOCK_BYTES: usize = 1 << 25;

/// What is known of the factor, from earlier passes over the same levels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Factor {
    #[default]
    Untried,
    Needed,
    TooLarge,
}

pub struct Task<'a> {
    pub incidence: &'a Incidence,
    /// For each effect, the lines of the right side, which have an entry for each column.
    pub lines: &'a [Vec<f64>],
    /// Each column's sum of squares.
    pub squares: &'a [f64],
    /// The share of its first residual that a column may keep.
    pub slack: f64,
}

#[derive(Debug)]
pub struct Projection {
    /// The solution's line for each minor.
    pub of_minors: Vec<f64>,
    /// What taking the solution from the columns takes from their Gram matrix, as a lower triangle.
    pub explained: Vec<f64>,
    pub is_whole: bool,
}

/// `W` columns that are solved side by side, as they share the reading of the cells.
struct Block<const W: usize> {
    first: usize,
    /// The solution, the residual, the direction and its product, after some padding.
    store: Vec<f64>,
    sizes: [f64; W],
    goals: [f64; W],
    is_active: [bool; W],
}

fn dots<const W: usize>(a: &[[f64; W]], b: &[[f64; W]]) -> [f64; W] {
    a.iter().zip(b).fold([0.0; W], |sum, (a, b)| std::array::from_fn(|it| sum[it] + a[it] * b[it]))
}

fn add_times<const W: usize>(sums: &mut [[f64; W]], factors: [f64; W], added: &[[f64; W]]) {
    sums.iter_mut().zip(added).for_each(|(sum, added)| {
        *sum = std::array::from_fn(|it| sum[it] + factors[it] * added[it])
    });
}

impl<const W: usize> Block<W> {
    /// The padding lets the vectors start on a cache line.
    const PADDING: usize = 8;

    fn new(first: usize, task: &Task) -> Self {
        let (width, store) =
            (task.squares.len(), vec![0.0; 4 * W * task.incidence.minors() + Self::PADDING]);
        let lanes = |line: &[f64]| {
            std::array::from_fn(|it| if first + it < width { line[first + it] } else { 0.0 })
        };
        let mut this =
            Self { first, store, sizes: [0.0; W], goals: [0.0; W], is_active: [true; W] };
        task.incidence
            .reduce(|effect, level| lanes(&task.lines[effect][level * width..]), this.vectors()[1]);
        this.turn(task.incidence, None, true);
        for (lane, squares) in lanes(task.squares).into_iter().enumerate() {
            this.goals[lane] = (GOAL * squares).max(task.slack * this.sizes[lane]);
            this.is_active[lane] = this.sizes[lane] > RESOLUTION * squares;
        }
        this
    }

    fn vectors(&mut self) -> [&mut [[f64; W]]; 4] {
        let (skipped, minors) = (
            self.store.as_ptr().align_offset(64).min(Self::PADDING),
            (self.store.len() - Self::PADDING) / (4 * W),
        );
        let mut rest = self.store[skipped..].as_chunks_mut().0;
        [(); 4].map(|()| rest.split_off_mut(..minors).unwrap_or_default())
    }

    /// Chooses the next direction, which if `is_fresh` owes nothing to the last.
    fn turn(&mut self, incidence: &Incidence, factor: Option<&Elimination>, is_fresh: bool) {
        let (before, is_active) = (self.sizes, self.is_active);
        let [_, residual, direction, solved] = self.vectors();
        for ((solved, own), diagonal) in solved.iter_mut().zip(&*residual).zip(&incidence.diagonal)
        {
            let by = if diagonal.is_normal() { diagonal.recip() } else { 0.0 };
            *solved = own.map(|it| it * by);
        }
        for (lane, factor) in
            (0..W).filter(|&it| is_active[it]).filter_map(|it| Some((it, factor?)))
        {
            let own = factor.solve(&Vec::from_iter(
                [0.0].into_iter().chain(residual.iter().map(|it| it[lane])),
            ));
            solved.iter_mut().zip(&own[1..]).for_each(|(to, it)| to[lane] = *it);
        }
        let sizes = dots(residual, solved);
        add_times(
            solved,
            std::array::from_fn(|it| {
                if is_fresh || !is_active[it] { 0.0 } else { sizes[it] / before[it] }
            }),
            direction,
        );
        direction.copy_from_slice(solved);
        self.sizes = sizes;
        self.is_active = std::array::from_fn(|it| is_active[it] && sizes[it] > self.goals[it]);
    }

    fn step(&mut self, incidence: &Incidence, factor: Option<&Elimination>) {
        let (sizes, mut is_active) = (self.sizes, self.is_active);
        let [x, residual, direction, product] = self.vectors();
        incidence.multiply(direction, product);
        let curvatures = dots(direction, product);
        let lengths = std::array::from_fn(|it| {
            // Rounding is all that is left in a direction that has no curvature.
            is_active[it] &= curvatures[it] > 0.0;
            if is_active[it] { sizes[it] / curvatures[it] } else { 0.0 }
        });
        add_times(x, lengths, direction);
        add_times(residual, lengths.map(|it| -it), product);
        self.is_active = is_active;
        self.turn(incidence, factor, false);
    }

    /// Adds one of the vectors to its columns of `lines`.
    fn add_to(&mut self, vector: usize, lines: &mut [f64], width: usize) {
        let first = self.first;
        lines
            .chunks_exact_mut(width)
            .zip(&*self.vectors()[vector])
            .for_each(|(line, own)| add_scaled(&mut line[first..], 1.0, own));
    }
}

impl Task<'_> {
    pub fn solve(&self, known: &mut Factor, problem: &Problem) -> Projection {
        match self.squares.len() > 2 && 2 * self.block_bytes(8) <= BLOCK_BYTES {
            true => self.solve_in::<8>(known, problem),
            false => self.solve_in::<2>(known, problem),
        }
    }

    fn block_bytes(&self, columns: usize) -> usize {
        32 * columns * self.incidence.minors().max(1)
    }

    fn solve_in<const W: usize>(
        &self,
        known: &mut Factor,
        &Problem { watch, crew, .. }: &Problem,
    ) -> Projection {
        let (incidence, width) = (self.incidence, self.squares.len());
        let [mut of_minors, mut sides] = [(); 2].map(|()| vec![0.0; incidence.minors() * width]);
        let (mut factor, mut is_whole) = (None, true);
        for firsts in
            Vec::from_iter((0..width).step_by(W)).chunks((BLOCK_BYTES / self.block_bytes(W)).max(2))
        {
            let mut blocks = crew.map(firsts.to_vec(), |first| Block::<W>::new(first, self));
            blocks.iter_mut().for_each(|it| it.add_to(1, &mut sides, width));
            let mut is_factored = false;
            for step in (0..MOST_STEPS).take_while(|_| watch.goes_on()) {
                let active =
                    Vec::from_iter(blocks.iter_mut().filter(|it| it.is_active.contains(&true)));
                if active.is_empty() {
                    break;
                }
                let is_due = *known == Factor::Needed
                    || (*known == Factor::Untried
                        && step >= incidence.cost_of_forming().max(LEAST_PATIENCE));
                if is_due && factor.is_none() {
                    factor = incidence.factorise(watch);
                    *known = if factor.is_some() { Factor::Needed } else { Factor::TooLarge };
                }
                let is_fresh = factor.is_some() && !std::mem::replace(&mut is_factored, true);
                crew.map(active, |block| match is_fresh {
                    true => block.turn(incidence, factor.as_ref(), true),
                    false => block.step(incidence, factor.as_ref()),
                });
            }
            for block in &mut blocks {
                is_whole &= !block.is_active.contains(&true);
                block.add_to(0, &mut of_minors, width);
                block.add_to(1, &mut sides, width);
            }
        }
        Projection { explained: self.explained(&of_minors, &sides), of_minors, is_whole }
    }

    /// `sides` is the minors' right side plus their residual. With that the result is exact however rough `x` is, and so
    /// leaves a true Gram matrix.
    fn explained(&self, x: &[f64], sides: &[f64]) -> Vec<f64> {
        let (width, (major, levels)) = (self.squares.len(), self.incidence.eliminated());
        let mut lower = vec![0.0; triangle(width)];
        let mut add = |a: &[f64], b: &[f64], by: f64| {
            (0..width)
                .for_each(|row| add_scaled(&mut lower[triangle(row)..][..=row], by * a[row], b));
        };
        for (level, by) in levels {
            let line = &self.lines[major][level * width..][..width];
            add(line, line, by);
        }
        for (x, side) in x.chunks_exact(width).zip(sides.chunks_exact(width)) {
            add(x, side, 0.5);
            add(side, x, 0.5);
        }
        lower
    }
}
