//! A sparse Cholesky factorisation. Levels are eliminated one by one while that makes little fill,
//! and what is left, the *core*, is factorised densely with the numeric terms.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::cholesky::ROUNDING;
use super::ordering::Ordering;
use super::relations::Relation;
use super::{Cholesky, Gram, Watch, dot};
use crate::design::{Layout, triangle};

/// A level with more than this share unexplained is independent, whatever the rounding.
const CLEARLY_DISTINCT: f64 = 1e-6;

/// The entries to factorise: the diagonal, the numeric block, and some or all of the rest.
pub struct Entries<'a> {
    pub gram: &'a Gram,
    pub layout: &'a Layout,
    pub ridge: &'a [f64],
    /// The only pairs of levels to keep, which must make up whole diagonal blocks. The levels'
    /// products with the numeric terms are then left out too, and no level is found aliased.
    pub blocks: Option<&'a [(u32, u32, f64)]>,
}

/// One column of the factor. Its entries are scaled as if H had a unit diagonal.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Column {
    term: usize,
    /// 1 / √diagonal.
    scale: f64,
    pivot: f64,
    /// The later terms that it touches, in the order of their elimination.
    terms: Vec<u32>,
    values: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Elimination {
    columns: Vec<Column>,
    /// Each term of the core, and 1 / √diagonal.
    core_scales: Vec<(usize, f64)>,
    pub core: Cholesky,
}

impl Entries<'_> {
    fn diagonal(&self, term: usize) -> f64 {
        self.gram.get(term, term) + self.ridge[term]
    }

    fn for_each_pair(&self, watch: &dyn Watch, mut visit: impl FnMut(usize, usize, f64)) {
        match self.blocks {
            Some(all) => all.iter().for_each(|&(a, b, it)| visit(a as usize, b as usize, it)),
            None => self.gram.for_each_pair(watch, visit),
        }
    }

    /// Returns the order of elimination, unless the factor would have over `most` entries.
    fn order(&self, free: &[usize], most: usize, watch: &dyn Watch) -> Option<Vec<usize>> {
        let pairs = self.blocks.map_or(self.gram.pair_count(), |all| Some(all.len()))?;
        if pairs > most || !watch.has_room(Ordering::BYTES_PER_PAIR * pairs) {
            return None;
        }
        let levels = Vec::from_iter(free.iter().copied().filter(|&it| it >= self.gram.dense()));
        let mut places = vec![None; self.layout.terms];
        levels.iter().enumerate().for_each(|(at, &term)| places[term] = Some(at));
        let Ordering { eliminated, entries } = Ordering::new(levels.len(), &|visit| {
            self.for_each_pair(&super::Unwatched, |a, b, _| {
                places[a].zip(places[b]).into_iter().for_each(|(a, b)| visit(a, b))
            })
        })?;
        (entries <= most && watch.has_room(Elimination::BYTES_PER_ENTRY * entries))
            .then(|| eliminated.into_iter().map(|at| levels[at]).collect())
    }
}

impl Elimination {
    /// The most memory for each entry of the factor, while it is being made.
    pub const BYTES_PER_ENTRY: usize = 24;

    /// Returns the factorisation that a dense one is by itself.
    pub fn of_core(core: Cholesky) -> Self {
        Self { columns: Vec::new(), core_scales: Vec::new(), core }
    }

    /// Factorises, unless that takes over `most` entries for the levels. Also returns a relation,
    /// of the scaled terms, for each term that had to be passed over. That term comes last in it.
    pub fn new(entries: &Entries, most: usize, watch: &dyn Watch) -> Option<(Self, Vec<Relation>)> {
        let layout = entries.layout;
        let free = Vec::from_iter(layout.free().filter(|&it| entries.diagonal(it) > 0.0));
        let mut work = Work::new(entries, entries.order(&free, most, watch)?, &free, watch);
        let mut relations = Vec::new();
        for place in (0..work.eliminated).take_while(|it| it % 64 != 0 || watch.goes_on()) {
            relations.extend(work.eliminate(place, entries));
        }
        let Work { columns, order, places, scales, eliminated, schur, .. } = work;
        let scaled = |a: usize, b: usize| {
            let [a, b] = [a, b].map(|term| places[term] - eliminated);
            schur[triangle(a.max(b)) + a.min(b)]
        };
        let core_scales = Vec::from_iter(order[eliminated..].iter().map(|&it| (it, scales[it])));
        let sized = Vec::from_iter(core_scales.iter().map(|it| (it.0, entries.diagonal(it.0))));
        let mut core = Cholesky::empty(layout.terms, sized.len());
        core.factorise(&sized, |a, b| scaled(a, b) / (scales[a] * scales[b]), layout, watch);

        for &term in core.aliased.iter().take_while(|_| watch.goes_on()) {
            let mut parts = vec![0.0; layout.terms];
            core.kept.iter().for_each(|&(kept, by)| parts[kept] = -scaled(term, kept) / by);
            parts = core.solve_block(&parts);
            core.kept.iter().for_each(|&(kept, by)| parts[kept] /= by);
            relations.push(relation(&columns, parts, term));
        }
        Some((Self { columns, core_scales, core }, relations))
    }

    /// Factorises a matrix of levels alone, whose term i + 1 has `diagonal[i]`, unless that takes over `most` entries.
    /// The caller has set aside the memory.
    pub fn of_pairs(
        diagonal: &[f64],
        pairs: &[(u32, u32, f64)],
        most: usize,
        watch: &dyn Watch,
    ) -> Option<Self> {
        struct Roomy<'a>(&'a dyn Watch);
        impl Watch for Roomy<'_> {
            fn goes_on(&self) -> bool {
                self.0.goes_on()
            }

            fn has_room(&self, _: usize) -> bool {
                true
            }
        }
        let (mut zeros, layout) = (Gram::new(1, 1), Layout::of_levels(diagonal.len()));
        zeros.grow(layout.terms);
        let entries = Entries {
            gram: &zeros,
            layout: &layout,
            ridge: &[&[0.0], diagonal].concat(),
            blocks: Some(pairs),
        };
        Self::new(&entries, most, &Roomy(watch)).map(|it| it.0)
    }

    /// Returns the number of entries outside the core.
    pub fn sparse_entries(&self) -> usize {
        self.columns.iter().map(|column| 1 + column.terms.len()).sum()
    }

    /// Returns the logarithm of the determinant, over the terms that were not passed over.
    pub fn log_determinant(&self) -> f64 {
        let sparse: f64 = self.columns.iter().map(|it| (it.pivot / it.scale).ln()).sum();
        2.0 * sparse + self.core.log_determinant()
    }

    /// Returns the terms that were not passed over.
    pub fn kept(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|it| it.term).chain(self.core.kept.iter().map(|it| it.0))
    }

    /// Solves forward through the eliminated levels. Returns their part of L⁻¹·v, and leaves in `v`
    /// what the core is to be solved for.
    pub fn forward(&self, v: &mut [f64]) -> Vec<f64> {
        self.columns.iter().for_each(|column| v[column.term] *= column.scale);
        self.core_scales.iter().for_each(|&(term, scale)| v[term] *= scale);
        let solve = |column: &Column| {
            let solved = v[column.term] / column.pivot;
            if solved != 0.0 {
                column.entries().for_each(|(term, value)| v[term] -= value * solved);
            }
            solved
        };
        let solved = self.columns.iter().map(solve).collect();
        self.core_scales.iter().for_each(|&(term, scale)| v[term] /= scale);
        solved
    }

    /// Returns H⁻¹·v, given the result of [`Elimination::forward`] and the core's solution.
    pub fn backward(&self, halfway: &[f64], mut x: Vec<f64>) -> Vec<f64> {
        self.core_scales.iter().for_each(|&(term, scale)| x[term] /= scale);
        for (column, &own) in self.columns.iter().zip(halfway).rev() {
            x[column.term] = (own - column.dot(&x)) / column.pivot;
        }
        self.columns.iter().for_each(|column| x[column.term] *= column.scale);
        self.core_scales.iter().for_each(|&(term, scale)| x[term] *= scale);
        x
    }

    /// Returns H⁻¹·v, with 0 for the terms that were passed over.
    pub fn solve(&self, v: &[f64]) -> Vec<f64> {
        let mut rest = v.to_vec();
        let halfway = self.forward(&mut rest);
        self.backward(&halfway, self.core.solve(&rest))
    }
}

impl Column {
    fn entries(&self) -> impl Iterator<Item = (usize, f64)> {
        self.terms.iter().zip(&self.values).map(|(&term, &value)| (term as usize, value))
    }

    fn dot(&self, x: &[f64]) -> f64 {
        self.entries().map(|(term, value)| value * x[term]).sum()
    }
}

/// Completes a relation in which `term` has the part 1, given the `parts` of the core.
fn relation(columns: &[Column], mut parts: Vec<f64>, term: usize) -> Relation {
    parts[term] = 1.0;
    columns.iter().rev().for_each(|it| parts[it.term] = -it.dot(&parts) / it.pivot);
    parts[term] = 0.0;
    let others = parts.into_iter().enumerate().filter(|it| it.1.abs() > ROUNDING);
    others.chain([(term, 1.0)]).collect()
}

/// A left-looking elimination that is under way.
struct Work {
    /// The free terms: those to eliminate, and then the core in its reported order.
    order: Vec<usize>,
    /// Each term's place in `order`.
    places: Vec<usize>,
    scales: Vec<f64>,
    eliminated: usize,
    /// For each level that is yet to be eliminated, its products with later levels.
    products: Vec<Vec<(u32, f64)>>,
    /// For each such level, the columns that touch it next, and at which of their entries.
    waiting: Vec<Vec<(u32, u32)>>,
    columns: Vec<Column>,
    /// The core's triangle, less what the columns so far explain.
    schur: Vec<f64>,
    sums: Vec<Option<f64>>,
    /// For each level that has been eliminated, the columns that touch it.
    touching: Vec<Vec<u32>>,
    /// Zeros, in which a relation is worked out.
    parts: Vec<f64>,
}

impl Work {
    fn new(entries: &Entries, mut order: Vec<usize>, free: &[usize], watch: &dyn Watch) -> Self {
        let (terms, eliminated, dense) = (entries.layout.terms, order.len(), entries.gram.dense());
        let mut places = vec![usize::MAX; terms];
        order.iter().enumerate().for_each(|(place, &term)| places[term] = place);
        order.extend(free.iter().filter(|&&term| places[term] == usize::MAX));
        order.iter().enumerate().for_each(|(place, &term)| places[term] = place);
        let scales = Vec::from_iter((0..terms).map(|it| entries.diagonal(it).sqrt().recip()));

        let mut products = vec![Vec::new(); eliminated];
        let mut schur = vec![0.0; triangle(order.len() - eliminated)];
        let mut add = |a: usize, b: usize, entry: f64| {
            let (first, second) = (places[a].min(places[b]), places[a].max(places[b]));
            match first.checked_sub(eliminated) {
                _ if second == usize::MAX => {}
                Some(low) => {
                    schur[triangle(second - eliminated) + low] += entry * scales[a] * scales[b]
                }
                None => products[first].push((order[second] as u32, entry * scales[a] * scales[b])),
            }
        };
        entries.for_each_pair(watch, &mut add);
        for &term in &order[eliminated..] {
            add(term, term, entries.diagonal(term));
            if term < dense || entries.blocks.is_none() {
                (0..term.min(dense)).for_each(|low| add(term, low, entries.gram.get(term, low)));
            }
        }
        let (waiting, sums) = (vec![Vec::new(); eliminated], vec![None; terms]);
        let columns = Vec::with_capacity(eliminated);
        Self {
            order,
            places,
            scales,
            eliminated,
            products,
            waiting,
            columns,
            schur,
            sums,
            touching: vec![Vec::new(); eliminated],
            parts: vec![0.0; terms],
        }
    }

    /// Eliminates the level at `place`, or returns the relation that makes it redundant.
    fn eliminate(&mut self, place: usize, entries: &Entries) -> Option<Relation> {
        let (term, mut touched, mut unexplained) = (self.order[place], Vec::new(), 1.0);
        let mut add = |other: usize, value: f64| {
            *self.sums[other].get_or_insert_with(|| {
                touched.push(other as u32);
                0.0
            }) += value;
        };
        for (other, value) in std::mem::take(&mut self.products[place]) {
            add(other as usize, value);
        }
        let dense = if entries.blocks.is_none() { entries.gram.dense() } else { 0 };
        for other in (0..dense).filter(|&it| self.places[it] != usize::MAX) {
            add(other, entries.gram.get(term, other) * self.scales[term] * self.scales[other]);
        }
        let earlier = std::mem::take(&mut self.waiting[place]);
        for &(column, at) in &earlier {
            let (column, at) = (&self.columns[column as usize], at as usize);
            let own = column.values[at];
            unexplained -= own * own;
            let later = column.terms[at + 1..].iter().zip(&column.values[at + 1..]);
            later.for_each(|(&other, value)| add(other as usize, -own * value));
        }
        self.touching[place] = earlier.iter().map(|it| it.0).collect();
        earlier.into_iter().for_each(|(column, at)| self.wait(column, at + 1));
        touched.sort_unstable_by_key(|&other| self.places[other as usize]);
        let mut values =
            Vec::from_iter(touched.iter().filter_map(|&it| self.sums[it as usize].take()));

        if unexplained < CLEARLY_DISTINCT && entries.blocks.is_none() {
            let found = self.relation(place);
            let parts = Vec::from_iter(found.iter().map(|it| it.1));
            // Rounding reaches the pivot through the combination that explains this level.
            if unexplained <= ROUNDING * dot(&parts, &parts) {
                return Some(found);
            }
        }
        let pivot = unexplained.max(ROUNDING).sqrt();
        values.iter_mut().for_each(|value| *value /= pivot);
        let column = Column { term, scale: self.scales[term], pivot, terms: touched, values };
        self.update_core(&column);
        self.columns.push(column);
        self.wait(self.columns.len() as u32 - 1, 0);
        None
    }

    /// Returns the relation that comes nearest to the level at `place`. Only the columns that lead to it
    /// have a part.
    fn relation(&mut self, place: usize) -> Relation {
        let (term, mut found) = (self.order[place], Vec::new());
        let mut due = BTreeSet::from_iter(self.touching[place].iter().copied());
        self.parts[term] = 1.0;
        while let Some(column) = due.pop_last().map(|it| &self.columns[it as usize]) {
            self.parts[column.term] = -column.dot(&self.parts) / column.pivot;
            found.push((column.term, self.parts[column.term]));
            due.extend(&self.touching[self.places[column.term]]);
        }
        found.push((term, 1.0));
        found.iter().for_each(|it| self.parts[it.0] = 0.0);
        found.retain(|it| it.1.abs() > ROUNDING);
        found
    }

    /// Lists a column under the level that its entry `at` touches, if that is to be eliminated.
    fn wait(&mut self, column: u32, at: u32) {
        let next = self.columns[column as usize].terms.get(at as usize);
        if let Some(list) = next.and_then(|&it| self.waiting.get_mut(self.places[it as usize])) {
            list.push((column, at));
        }
    }

    fn update_core(&mut self, column: &Column) {
        let in_core =
            |(term, value)| Some((usize::checked_sub(self.places[term], self.eliminated)?, value));
        let entries = Vec::from_iter(column.entries().filter_map(in_core));
        for (end, &(high, own)) in entries.iter().enumerate() {
            let line = &mut self.schur[triangle(high)..][..=high];
            entries[..=end].iter().for_each(|&(low, value)| line[low] -= own * value);
        }
    }
}
