//! Answering one query from the entries, and deciding which files must be read for it.

use std::collections::HashSet;
use std::ops::ControlFlow::Break;

use super::Cache;
use super::entries::{Entries, EntryKind};
use super::extrapolation::{CacheEntry, ErrorBound, collinear_levels};
use crate::design::NumericTerm;
use crate::encode::{Binder, Terms};
use crate::error::{Error, Result};
use crate::exec::{Caller, Partial, Reply};
use crate::solver::unit_of_distance;
use crate::stats::{Accumulator, Answer, Query, Request, RowSet, Sums, Weighting};

/// Until an extrapolation has been checked, real errors are taken to be this many times the
/// nominal.
const UNCHECKED_RATIO: f64 = 16.0;
/// The least ratio of real errors to nominal ones that is assumed, however well the checks went.
const LEAST_RATIO: f64 = 1e-3;
/// Sums have lost too many digits if their Σ x² is this many times the column's sum of squares
/// about its mean.
const MOST_CANCELLATION: f64 = 1e6;
/// For standard errors, one row may leave a column's curvature wrong by this share, which is twice its effect on them.
const MOST_CURVATURE_ERROR: f64 = 0.005;
/// The cache answers for a robust loss only once the outliers' share of curvature is at most this.
const MOST_OUTLIER_SHARE: f64 = 0.01;

/// One query, as the cache sees it.
pub struct Lookup<'a> {
    pub cache: &'a Cache<'a>,
    pub entries: &'a Entries,
    query: &'a Query,
    pub request: &'a Request,
    /// The kind of the entries that give the deviance and the gradient.
    main: EntryKind,
    /// The kind of the entries that give the Gram matrix, if that is not `main`.
    gram: Option<EntryKind>,
    /// The separated levels, whose files need entries of another kind.
    hidden: HashSet<usize>,
    /// The levels whose standard errors magnify any error in the Gram matrix, once they have been looked for.
    collinear: Option<HashSet<usize>>,
    /// The files that have been read for this query.
    pub fresh: HashSet<(usize, Role)>,
}

/// What an entry is wanted for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Main,
    Gram,
}

/// The total of the entries as they stand, with what is missing from it and its error bounds.
#[derive(Default)]
struct Stock {
    answer: Answer,
    /// The files that lack an entry.
    lacking: Vec<(usize, Role)>,
    bounds: Vec<(usize, ErrorBound)>,
    /// A file, a numeric term, and the error in its curvature that the file's furthest row may cause, if that is large.
    doubts: Vec<(usize, usize, f64)>,
    /// The files in which a collinear level has moved. In one that this run has had to read any level counts, since
    /// that is where the rare ones are.
    unsettled: Vec<usize>,
    /// For each numeric column, Σ x² about the entries' own centres.
    squares: Vec<f64>,
}

/// An entry, and where its terms are among the run's.
pub type Placed = (CacheEntry, Vec<usize>);

impl<'a> Lookup<'a> {
    /// Starts a lookup, or returns `None` if only the rows themselves can answer the query. The
    /// entries are of one fit, so the query must have one request.
    pub fn new(cache: &'a Cache, query: &'a Query) -> Option<Self> {
        let (RowSet::All, [request]) = (query.rows, query.requests.as_slice()) else { return None };
        // Every field is named, so that a new statistic must be declined here or extrapolated.
        let &Request {
            loss,
            weighting,
            is_for_gram_only,
            is_at_means,
            table: None,
            keep: None,
            probe: None,
            earlier_loss: None,
            classes: None,
            absorbed: None,
            wants_clusters: false,
            ref directions,
            ref working_set,
            // Only least squares chooses its penalty from a cache, and that has no trials.
            folds: _,
            enrols: _,
            coding: _,
            coef: _,
            warm_start: _,
            separated: _,
            gram: _,
            is_full: _,
            null: _,
            wants_fitness: _,
        } = request
        else {
            return None;
        };
        if !directions.is_empty() || !working_set.is_empty() {
            return None;
        }
        let entries = &cache.entries;
        let is_expected = match weighting {
            Weighting::Score => return None,
            Weighting::Observed { outlier_share }
                if loss.is_robust() && outlier_share > MOST_OUTLIER_SHARE =>
            {
                return None;
            }
            Weighting::Observed { .. } => false,
            Weighting::Expected => !loss.is_canonical(),
        };
        let is_like_last_run = is_for_gram_only && entries.was_precise.get();
        let (main, gram) = match request.is_precise() {
            _ if is_at_means => (EntryKind::Plain, None),
            is_precise if loss.is_least_squares() && (is_precise || is_like_last_run) => {
                (EntryKind::Precise, None)
            }
            // One precise answer tells which terms are aliased. A request for more means that
            // extrapolation is too rough.
            true if is_expected || entries.has_given_precise.get() => return None,
            true => (EntryKind::Plain, Some(EntryKind::Precise)),
            false => (EntryKind::Plain, is_expected.then_some(EntryKind::Expected)),
        };
        // If the curvature is the mean, a level's sums can be moved all the way there and back.
        let hidden = request
            .separated
            .iter()
            .copied()
            .filter(|_| !loss.is_curvature_the_mean() || is_at_means)
            .collect();
        Some(Self {
            cache,
            entries,
            query,
            request,
            main,
            gram,
            hidden,
            collinear: None,
            fresh: HashSet::new(),
        })
    }

    pub fn answer(mut self, caller: &mut dyn Caller) -> Result<Reply> {
        let entries = self.entries;
        entries.null.set(self.request.null.unwrap_or(entries.null.get()));
        let main = |files: Vec<usize>| Vec::from_iter(files.into_iter().map(|it| (it, Role::Main)));
        let mut due = Vec::new();
        // Each round reads a file, and another run that shares the cache can undo few of them.
        for _ in 0..4 * entries.files.len() + 4 {
            for role in [Role::Main, Role::Gram] {
                let files = due.iter().filter_map(|&(file, its)| (its == role).then_some(file));
                if let Break(reply) = self.read_files(files.collect(), role, caller)? {
                    return Ok(reply);
                }
            }
            let stock = self.take_stock(caller)?;
            let (terms, partial) = caller.work();
            if self.collinear.is_none() && self.wants_errors() && stock.lacking.is_empty() {
                let layout = terms.layout(self.request.coding);
                let found =
                    stock.answer.sums[0].gram.as_ref().map(|it| collinear_levels(it, &layout));
                if !self.collinear.insert(found.unwrap_or_default()).is_empty() {
                    due.clear();
                    continue;
                }
            }
            due = if self.has_lost_digits(&stock, terms) {
                entries.forget_all();
                if self.query.wants_moments {
                    *terms = Terms::new(terms.features.clone(), terms.intercept, terms.hash_bits);
                }
                main(Vec::from_iter(0..entries.files.len()))
            } else if stock.lacking.is_empty() {
                main(self.stale_files(&stock, terms))
            } else {
                stock.lacking.clone()
            };
            if due.is_empty() {
                entries.has_given_precise.update(|it| it || self.request.is_precise());
                *partial = Partial::default();
                return Ok(Reply::Answered(stock.answer));
            }
        }
        let problem = "its files change as soon as they are written";
        Err(Error::io(&self.cache.spec.folder, "keep a cache there", problem))
    }

    /// Returns whether the answer may give standard errors that move with the coefficients.
    fn wants_errors(&self) -> bool {
        let request = self.request;
        request.wants_fitness && !request.is_at_means && request.loss.has_exponential_curvature()
    }

    pub fn kind_for_role(&self, role: Role) -> EntryKind {
        self.gram.filter(|_| role == Role::Gram).unwrap_or(self.main)
    }

    /// Returns the kind of a main entry that has these terms.
    pub fn kind_for_terms(&self, places: &[usize]) -> EntryKind {
        if places.iter().any(|term| self.hidden.contains(term)) {
            self.kind_for_separated()
        } else {
            self.main
        }
    }

    fn kind_for_separated(&self) -> EntryKind {
        if self.request.is_at_means { EntryKind::AtMeans } else { EntryKind::Hidden }
    }

    /// Returns the coefficients at which the sums are wanted.
    pub fn coef(&self, terms: &Terms) -> Vec<f64> {
        // Least squares is summed precisely from zero, which leaves nothing to extrapolate.
        if self.main == EntryKind::Precise {
            Vec::new()
        } else {
            Binder::new(terms).coef(self.request)
        }
    }

    fn entry(&self, file: usize, kind: EntryKind, terms: &mut Terms) -> Result<Option<Placed>> {
        let Some(entry) = self.entries.get(file, kind) else { return Ok(None) };
        let places = entry.portion.enrol(terms, self.cache.threads.data.limits)?;
        Ok(Some((entry, places)))
    }

    pub fn main_entry(&self, file: usize, terms: &mut Terms) -> Result<Option<Placed>> {
        let hidden = Some(self.kind_for_separated()).filter(|_| !self.hidden.is_empty());
        for kind in hidden.into_iter().chain([self.main]) {
            let entry = self.entry(file, kind, terms)?;
            if entry.as_ref().is_some_and(|(_, places)| self.kind_for_terms(places) == kind) {
                return Ok(entry);
            }
        }
        Ok(None)
    }

    /// Moves an entry to the run's centres and to the request's coefficients.
    pub fn bring_up_to_date(&self, (entry, places): &mut Placed, terms: &Terms) -> ErrorBound {
        entry.portion.recentre(terms, self.request.coding);
        entry.extrapolate(
            &self.coef(terms),
            self.entries.null.get(),
            places,
            terms,
            self.request.loss,
        )
    }

    /// Returns a file's entry for the Gram matrix, if it has one that holds at the coefficients.
    fn gram_entry(
        &self,
        file: usize,
        kind: EntryKind,
        terms: &mut Terms,
    ) -> Result<Option<Placed>> {
        let Some((mut entry, places)) = self.entry(file, kind, terms)? else { return Ok(None) };
        let rate = match kind {
            EntryKind::Expected => self.request.loss.information_rate(),
            _ => f64::from(self.request.loss.has_exponential_curvature()),
        };
        entry.portion.recentre(terms, self.request.coding);
        let holds = entry.follow(&self.coef(terms), &places, terms, rate);
        Ok((holds || self.fresh.contains(&(file, Role::Gram))).then_some((entry, places)))
    }

    fn take_stock(&self, caller: &mut dyn Caller) -> Result<Stock> {
        let threads = self.cache.threads;
        let mut stock = Stock {
            squares: vec![0.0; threads.data.recipe.numeric_features()],
            ..Stock::default()
        };
        stock.answer.make_room_for(1);
        let largest = self.query_for(self.kind_for_role(Role::Gram));
        for file in 0..self.entries.files.len() {
            let Some(mut placed) = self.main_entry(file, caller.work().0)? else {
                stock.lacking.push((file, Role::Main));
                continue;
            };
            threads.make_room(&largest, caller)?;
            let (terms, moments) = (caller.work().0, &placed.0.portion.moments.terms[1..]);
            stock.squares.iter_mut().zip(moments).for_each(|(all, it)| *all += it.squares);

            let is_for_errors = self.wants_errors() && !self.fresh.contains(&(file, Role::Main));
            if is_for_errors {
                // This is in the entry's own centres, where its furthest values are known best.
                let errors = placed.0.curvature_errors(
                    &self.coef(terms),
                    self.request.loss,
                    MOST_CURVATURE_ERROR,
                );
                stock.doubts.extend(errors.into_iter().map(|(term, error)| (file, term, error)));
            }
            let bound = self.bring_up_to_date(&mut placed, terms);
            if !self.fresh.contains(&(file, Role::Main)) {
                stock.bounds.push((file, bound));
            }
            let (mut entry, places) = placed;
            let was_read = self.entries.read.borrow().contains(&file);
            let counts =
                |term| was_read || self.collinear.as_ref().is_some_and(|it| it.contains(&term));
            if is_for_errors
                && entry.moved_levels(&self.coef(terms), &places, terms).into_iter().any(counts)
            {
                stock.unsettled.push(file);
            }
            if let Some(kind) = self.gram {
                entry.portion.sums.gram = None;
                match self.gram_entry(file, kind, terms)? {
                    Some((other, places)) => {
                        let Sums { gram, precise, .. } = other.portion.sums;
                        stock.answer.sums[0]
                            .merge(Sums { gram, precise, ..Sums::default() }, &places);
                    }
                    None => stock.lacking.push((file, Role::Gram)),
                }
            }
            stock.answer.merge(entry.portion.into_answer(), &places);
        }
        stock.answer.grow(caller.work().0.count());
        let sums = &mut stock.answer.sums[0];
        if let Some(precise) = sums.precise.as_mut().filter(|_| self.gram.is_some()) {
            precise.gradient = sums.totals.gradient.iter().map(|&sum| sum.into()).collect();
        }
        if let Some(precise) = sums.precise.take_if(|_| !self.request.is_precise()) {
            sums.gram = Some(precise.rounded());
        }
        Ok(stock)
    }

    /// Returns whether the entries have lost digits, as they do once a column has moved far from
    /// the values that it had when they were made.
    fn has_lost_digits(&self, stock: &Stock, terms: &Terms) -> bool {
        let moments = &stock.answer.moments;
        let is_lost = |(&squares, column): (&f64, &NumericTerm)| {
            let present =
                moments.weight() - column.missing.map_or(0.0, |it| moments.terms[it].weight);
            let own = moments.terms[column.term];
            squares > MOST_CANCELLATION * (own.squares - own.sum * own.sum / present).max(0.0)
        };
        terms.intercept
            && moments.rows > 0
            && stock.lacking.iter().all(|&(_, role)| role == Role::Gram)
            && self.entries.read.borrow().len() < self.entries.files.len()
            && stock.squares.iter().zip(&terms.layout(self.request.coding).numeric).any(is_lost)
    }

    /// Returns the fewest files to read again for the fit to be within the tolerance, and its standard errors within 1%.
    fn stale_files(&self, stock: &Stock, terms: &Terms) -> Vec<usize> {
        let Answer { moments, sums, .. } = &stock.answer;
        let unit = unit_of_distance(self.request.loss, &sums[0].totals, moments, 0.0, 0);
        let allowed = if unit.is_finite() { self.cache.spec.tolerance.powi(2) * unit } else { 0.0 };
        let mut checks = self.entries.checks.borrow_mut();
        let ratio = checks.ratio(terms.layout(self.request.coding));

        let beyond = |ratio: f64| {
            let mut errors = Vec::from_iter(
                stock.bounds.iter().map(|&(file, bound)| (file, bound.error(ratio))),
            );
            errors.sort_by(|a, b| a.1.total_cmp(&b.1));
            let mut total = 0.0;
            let is_allowed = move |(_, error): &(usize, f64)| {
                total += error;
                total <= allowed
            };
            Vec::from_iter(errors.into_iter().skip_while(is_allowed).map(|(file, _)| file))
        };
        let mut stale = beyond(ratio.map_or(UNCHECKED_RATIO, |it| it.max(LEAST_RATIO)));
        // Each file that is read shows better how good the others are, so read a few at a time.
        let most = beyond(LEAST_RATIO).len().max(checks.count / 2 + 1);
        stale.drain(..stale.len().saturating_sub(most));
        let curvature = |term| sums[0].gram.as_ref().map_or(f64::INFINITY, |it| it.get(term, term));
        stale.extend(
            stock
                .doubts
                .iter()
                .filter(|&&(_, term, error)| error > MOST_CURVATURE_ERROR * curvature(term))
                .map(|it| it.0),
        );
        stale.extend(&stock.unsettled);
        stale.sort_unstable();
        stale.dedup();
        stale
    }
}
