//! `--cache`: answering `newton`'s requests from each file's stored sums, and reading only the files
//! for which those are absent or no longer good enough.

mod entries;
mod extrapolation;
mod keys;
mod reading;

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};

use entries::Kind;
pub use entries::{Cache, HELD_BYTES};
use extrapolation::{Entry, ErrorBound};

use super::state::{Pass, State};
use super::{Pause, Trainer};
use crate::design::NumericTerm;
use crate::encode::WarmStart;
use crate::error::{Error, Result, counted};
use crate::event::{Event, Observer};

use crate::solver::{Solver, Span};
use crate::stats::{Curvature, Request, Weighting};

/// Until a forecast has been checked, real errors are taken to be this many times the nominal.
const UNCHECKED_RATIO: f64 = 16.0;
/// However well the forecasts that were checked did, the others are not trusted beyond this.
const LEAST_RATIO: f64 = 1e-3;
/// Sums that were taken this far from a column's mean, for its spread, have lost too many digits.
const MOST_CANCELLATION: f64 = 1e6;
/// Huber's curvatures are those of the loss itself up to this share for the outliers.
const MOST_OUTLIER_SHARE: f64 = 0.01;

/// One request, as the cache sees it.
struct Question<'a> {
    cache: &'a Cache,
    request: &'a Request,
    /// The entries that give the loss and the gradient.
    main: Kind,
    /// Those that give the Gram matrix, if others do.
    gram: Option<Kind>,
    /// The separated levels, whose files need entries of another kind.
    hidden: HashSet<usize>,
    /// The files that have been read for this request, and whether for the Gram matrix.
    fresh: HashSet<(usize, bool)>,
}

/// What the entries come to as they stand.
#[derive(Default)]
struct Survey {
    pass: Pass,
    /// The files that lack a main entry, and those that lack one for the Gram matrix.
    lacking: [Vec<usize>; 2],
    doubts: Vec<(usize, ErrorBound)>,
    /// For each numeric column, Σ x² about the entries' own centres.
    squares: Vec<f64>,
}

impl<'a> Question<'a> {
    /// `None` if only the rows themselves can answer it.
    fn new(cache: &'a Cache, request: &'a Request, state: &State) -> Option<Self> {
        let loss = request.loss;
        let is_expected = match request.weighting {
            Weighting::Score => return None,
            Weighting::Observed { outlier_share } => {
                match loss.is_robust() && outlier_share > MOST_OUTLIER_SHARE {
                    true => return None,
                    false => false,
                }
            }
            Weighting::Expected => !loss.is_canonical(),
        };
        let (main, gram) = match request.curvature {
            Curvature::Precise if loss.is_least_squares() => (Kind::Precise, None),
            _ if loss.is_least_squares()
                && state.solver.span() == Span::Survey
                && cache.was_precise.get() =>
            {
                (Kind::Precise, None)
            }
            // Once is for telling which terms are aliased. More means that forecasts are too rough.
            Curvature::Precise if is_expected || cache.has_given_precise.get() => return None,
            Curvature::Precise => (Kind::Plain, Some(Kind::Precise)),
            _ => (Kind::Plain, is_expected.then_some(Kind::Expected)),
        };
        // Poisson sums can be moved all the way there and back.
        let pairs = request
            .coef
            .iter()
            .zip(state.solver.coef())
            .enumerate()
            .filter(|_| !loss.is_curvature_the_mean());
        let hidden = pairs.filter(|(_, (asked, own))| asked != own).map(|(term, _)| term).collect();
        Some(Self { cache, request, main, gram, hidden, fresh: HashSet::new() })
    }

    /// The kind of a main entry that has these terms.
    fn kind_for(&self, places: &[usize]) -> Kind {
        if places.iter().any(|term| self.hidden.contains(term)) { Kind::Hidden } else { self.main }
    }

    fn is_precise(&self) -> bool {
        self.main == Kind::Precise || self.gram == Some(Kind::Precise)
    }

    /// Least squares is summed precisely from zero, which leaves nothing to foretell.
    fn coef(&self, state: &State) -> Vec<f64> {
        match self.main {
            Kind::Precise => Vec::new(),
            _ => state.guessed().unwrap_or_else(|| self.request.coef.clone()),
        }
    }
}

impl Trainer<'_> {
    /// Makes the whole pass, if there is a cache and it can. Breaks if `pause` asks to.
    pub(super) fn answer_from_cache(
        &self,
        state: &mut State,
        request: &Request,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let Some(cache) = &self.cache else { return Ok(Continue(())) };
        let Some(mut question) = Question::new(cache, request, state) else {
            return Ok(Continue(()));
        };
        cache.null.set(request.null.unwrap_or(cache.null.get()));
        let mut due = [Vec::new(), Vec::new()];
        // Each round reads a file, and another run that shares the cache can undo few of them.
        for _ in 0..4 * cache.files.len() + 4 {
            for (files, for_gram) in due.iter().zip([false, true]) {
                if self
                    .read_files(files, for_gram, &mut question, state, observer, pause)?
                    .is_break()
                {
                    return Ok(Break(()));
                }
            }
            let survey = self.survey(&question, state, observer)?;
            if self.has_lost_digits(cache, &survey, state) {
                cache.forget_all();
                if state.moments.is_none() {
                    state.terms = State::new(self.options, &self.data).terms;
                }
                due = [Vec::from_iter(0..cache.files.len()), Vec::new()];
            } else if survey.lacking.iter().any(|files| !files.is_empty()) {
                due = survey.lacking;
            } else {
                due = [self.stale_files(cache, &survey, state), Vec::new()];
                if due[0].is_empty() {
                    cache.has_given_precise.update(|it| {
                        it || (question.is_precise()
                            && matches!(request.curvature, Curvature::Precise))
                    });
                    state.pass = Pass { merged: self.data.training.len(), ..survey.pass };
                    return Ok(Continue(()));
                }
            }
        }
        let folder = self.options.cache.clone().map(|it| it.folder).unwrap_or_default();
        Err(Error::io(
            &folder,
            "keep a cache there",
            "its files change as soon as they are written",
        ))
    }

    /// A file's entry of this kind, and where its terms are among the run's.
    fn entry(
        &self,
        cache: &Cache,
        (file, kind): (usize, Kind),
        state: &mut State,
    ) -> Result<Option<(Entry, Vec<usize>)>> {
        let Some(entry) = cache.get(file, kind) else { return Ok(None) };
        let places = entry.portion.enrol(&mut state.terms, self.limits())?;
        Ok(Some((entry, places)))
    }

    fn main_entry(
        &self,
        question: &Question,
        file: usize,
        state: &mut State,
    ) -> Result<Option<(Entry, Vec<usize>)>> {
        let hidden = Some(Kind::Hidden).filter(|_| !question.hidden.is_empty());
        for kind in hidden.into_iter().chain([question.main]) {
            let entry = self.entry(question.cache, (file, kind), state)?;
            if entry.as_ref().is_some_and(|(_, places)| question.kind_for(places) == kind) {
                return Ok(entry);
            }
        }
        Ok(None)
    }

    fn survey(&self, question: &Question, state: &mut State, observer: Observer) -> Result<Survey> {
        let (cache, loss) = (question.cache, self.options.fit.objective.loss);
        let numeric = self.data.recipe.numeric_features();
        let mut survey = Survey { squares: vec![0.0; numeric], ..Survey::default() };
        for file in 0..cache.files.len() {
            let Some((mut entry, places)) = self.main_entry(question, file, state)? else {
                survey.lacking[0].push(file);
                continue;
            };
            self.make_room(state, question.is_precise(), observer)?;
            let moments = &entry.portion.sums.moments.terms[1..];
            survey.squares.iter_mut().zip(moments).for_each(|(all, it)| *all += it.squares);
            entry.portion.recentre(&state.terms);
            let coef = question.coef(state);
            let doubt = entry.extrapolate(&coef, cache.null.get(), &places, &state.terms, loss);
            if !question.fresh.contains(&(file, false)) {
                survey.doubts.push((file, doubt));
            }

            let (pass, sums) = (&mut survey.pass, &mut entry.portion.sums);
            if let Some(kind) = question.gram {
                sums.gram = None;
                let rate = match kind {
                    Kind::Expected => loss.information_rate(),
                    _ => f64::from(loss.has_exponential_curvature()),
                };
                let mut other = self.entry(cache, (file, kind), state)?;
                other.take_if(|(other, places)| {
                    other.portion.recentre(&state.terms);
                    !other.follow(&coef, places, &state.terms, rate)
                        && !question.fresh.contains(&(file, true))
                });
                match other {
                    Some((other, places)) => pass.step.merge_matrices(&other.portion.sums, &places),
                    None => survey.lacking[1].push(file),
                }
            }
            pass.step.merge(sums, &places);
            pass.as_read.merge_gradient(sums, &places);
            pass.moments.merge(&sums.moments, &places);
            pass.counts.merge(&entry.portion.counts);
        }
        let step = &mut survey.pass.step;
        step.grow(state.terms.count());
        if let Some(precise) = step.precise.as_mut().filter(|_| question.gram.is_some()) {
            precise.gradient = step.gradient.iter().map(|&sum| sum.into()).collect();
        }
        if !matches!(question.request.curvature, Curvature::Precise)
            && let Some(precise) = step.precise.take()
        {
            step.gram = Some(precise.rounded());
        }
        Ok(survey)
    }

    /// As happens once a column has left the values that it had when the entries were made.
    fn has_lost_digits(&self, cache: &Cache, survey: &Survey, state: &State) -> bool {
        let moments = &survey.pass.moments;
        let is_lost = |(&squares, column): (&f64, &NumericTerm)| {
            let present = moments.weight()
                - column.missing.and_then(|it| moments.terms.get(it)).map_or(0.0, |it| it.weight);
            let own = moments.terms[column.term];
            squares > MOST_CANCELLATION * (own.squares - own.sum * own.sum / present).max(0.0)
        };
        self.options.columns.intercept
            && moments.rows > 0
            && survey.lacking[0].is_empty()
            && cache.read.borrow().len() < cache.files.len()
            && survey.squares.iter().zip(&state.terms.layout().numeric).any(is_lost)
    }

    /// The fewest files to read again for the fit to be within the tolerance.
    fn stale_files(&self, cache: &Cache, survey: &Survey, state: &State) -> Vec<usize> {
        let Pass { step, moments, .. } = &survey.pass;
        let tolerance = self.options.cache.as_ref().map_or(0.0, |it| it.tolerance);
        let unit = self.problem(&state.layout, moments).unit_of_distance(step, 0.0, 0);
        let allowed = if unit.is_finite() { tolerance * tolerance * unit } else { 0.0 };
        let mut checks = cache.checks.borrow_mut();
        let ratio =
            checks.ratio(state.terms.layout()).map_or(UNCHECKED_RATIO, |it| it.max(LEAST_RATIO));

        let beyond = |ratio: f64| {
            let mut errors =
                Vec::from_iter(survey.doubts.iter().map(|it| (it.0, it.1.error(ratio))));
            errors.sort_by(|a, b| a.1.total_cmp(&b.1));
            let mut total = 0.0;
            let is_allowed = move |(_, error): &(usize, f64)| {
                total += error;
                total <= allowed
            };
            Vec::from_iter(errors.into_iter().skip_while(is_allowed).map(|it| it.0))
        };
        let mut stale = beyond(ratio);
        // Each file that is read shows better how good the others are, so they go a few at a time.
        let most = beyond(LEAST_RATIO).len().max(checks.count / 2 + 1);
        stale.drain(..stale.len().saturating_sub(most));
        stale.sort_unstable();
        stale
    }

    /// Leaves the cache ready for the next run.
    pub(super) fn close_cache(&self, state: &State, observer: Observer) -> Result<()> {
        let (Some(cache), Solver::Newton(newton)) = (&self.cache, &state.solver) else {
            return Ok(());
        };
        let damaged = cache.damaged.borrow().len() as u64;
        if damaged > 0 {
            let files = counted(damaged, "file");
            observer(Event::Warning(format!(
                "the cache's entries for {files} were damaged, and have been made again"
            )));
        }
        cache.close(newton.is_at_rest().then(|| {
            WarmStart::new(
                &state.terms,
                state.terms.zero_gaps,
                crate::solver::Coefficients::of_terms(newton.coef().to_vec()),
            )
        }))
    }
}
