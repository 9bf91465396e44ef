//! The most memory that training can need, worked out from the footers and the terms found so far.
//!
//! Gram matrices grow as the square of the terms, too fast to allow for every level that the
//! options permit. So a run starts with a little [`Room`], and asks for more as levels turn up.

use super::pager::PAGE_EIGHTHS;
use super::{Budget, Data, GROUP_SHARE, Needs, Partial, plan};
use crate::design::kernels::LANES;
use crate::design::triangle;
use crate::encode::{Feature, MAX_TERMS, Shrinks, Terms, most_level_bytes};
use crate::error::{Count, Error, ErrorKind, Result, counted};
use crate::event::Observer;
use crate::linalg::{Effort, Elimination, Gram, Pairs};
use crate::solver::{Footprint, MOST_SUSPECT_ENTRIES, MOST_TRIAL_GRAM_BYTES, TableUse};
use crate::spec::{FitSpec, Machine};
use crate::stats::{Dimensions, ExtraBytes, GramKind, Moments, Query, Request, RowForm, Totals};

/// The memory for each term, across the solver's vectors, the copies of the list of terms and the
/// model.
const STATE_BYTES_PER_TERM: u64 = 1536;
/// The memory for each term, in one chunk's sums and findings.
const RESULT_BYTES_PER_TERM: u64 = SUMS_BYTES_PER_TERM + 96;
const SUMS_BYTES_PER_TERM: u64 = (Totals::BYTES_PER_TERM + Moments::BYTES_PER_TERM) as u64;
/// The memory for each term in each fold: its sums, and its coefficients all along a path.
const FOLD_BYTES_PER_TERM: u64 = 1024;
/// The memory for the chunks that are shuffled together, which decides how many they are.
const SHUFFLE_BYTES: u64 = 32 << 20;
/// The memory for each term and each categorical column, in finding how the columns nest.
const NESTING_BYTES: u64 = 24;
/// `newton` may factorise in this many eighths of the limit, which by default holds any factor.
const FACTOR_EIGHTHS: u64 = 3;
/// The memory that any run with a sparse Gram matrix has for factorising it.
const STEP_FACTOR_BYTES: u64 = (Elimination::BYTES_PER_ENTRY * Effort::STEP.most_entries) as u64;
/// A hash table that is growing is given this many eighths of the limit to spare, if there is room.
const SPARE_TABLE_EIGHTHS: u64 = 2;
/// A run starts with room for this many levels.
const FIRST_LEVELS: usize = 512;

/// Returns the memory of a chunk's rows when they are kept row by row.
fn row_major_bytes(data: &Data) -> u64 {
    let dense = (1 + data.recipe.numeric_features()).next_multiple_of(LANES);
    let has_slopes = data.recipe.features.iter().any(|it| !it.is_numeric() && !it.is_partition());
    let row = 8 * dense + if has_slopes { 20 } else { 4 } * data.recipe.features.len() + 40;
    row as u64 * data.chunk_rows.min(plan::total_rows(&data.training))
}

/// Returns how many chunks are shuffled together.
pub fn shuffled_chunks(data: &Data) -> usize {
    (SHUFFLE_BYTES / row_major_bytes(data).max(1)).max(1) as usize
}

/// Returns the memory for keeping the sample from its own pass to the first step. That is 0 if the
/// sample is as quick to read again.
pub fn sample_bytes(data: &Data) -> u64 {
    let rows = data.catalog.rows.min(2 * data.chunk_rows);
    // A column that is yet to be hashed has names for most of its rows.
    let names = 8 * (data.recipe.features.len() - data.recipe.numeric_features()) as u64;
    if data.catalog.is_slow_to_reread {
        (data.row_bytes() + names) * rows * 9 / 8 + (1 << 20)
    } else {
        0
    }
}

fn chunk_rows(data: &Data) -> u64 {
    data.chunk_rows.min(data.catalog.rows)
}

/// Returns the memory of a chunk's rows when they are kept column by column.
fn example_bytes(data: &Data) -> u64 {
    // Any column may also have a level, or an indicator of missing values, for each row.
    let columns = data.recipe.features.iter().filter(|feature| feature.items_after() == 0).count();
    chunk_rows(data) * (data.row_bytes() + 8 * columns as u64)
}

/// Returns the most levels that a row has in `hashed` columns.
fn hashed_levels(hashed: usize, data: &Data) -> u64 {
    hashed as u64 + data.chunk_text().sets / (8 * chunk_rows(data).max(1))
}

/// Returns the most memory that a chunk's levels take on their way into a sparse Gram matrix.
fn unmerged_pair_bytes(data: &Data) -> u64 {
    let features = &data.recipe.features;
    let columns = features.iter().filter(|feature| feature.items_after() == 0).count();
    let has_slopes = features.iter().any(|it| !it.is_numeric() && !it.is_partition());
    Pairs::unmerged_bytes(chunk_rows(data) as usize, columns, has_slopes) as u64
}

fn dimensions(data: &Data, terms: &Terms) -> Dimensions {
    let (recipe, hashed) = (&data.recipe, terms.hashed().len());
    let has_indicator = |&at: &usize| {
        !terms.is_hashed(at) && (!recipe.features[at].is_numeric() || terms.missing(at).is_some())
    };
    Dimensions {
        rows: data.catalog.rows as usize,
        chunk_rows: chunk_rows(data) as usize,
        batch_rows: data.catalog.reading.batch_rows.min(data.catalog.rows as usize),
        terms: terms.count(),
        dense: 1 + recipe.numeric_features(),
        indicators: (0..recipe.features.len()).filter(has_indicator).count(),
        hashed,
        chunk_entries: hashed_levels(hashed, data) * chunk_rows(data),
        cluster_ways: recipe.clusters.len(),
    }
}

/// Returns the memory that one chunk's answer is likely to take.
pub fn usual_bytes(data: &Data, terms: &Terms, query: &Query) -> u64 {
    let dimensions @ Dimensions { dense, hashed, terms, .. } = dimensions(data, terms);
    let of_request = |request: &Request| {
        let rows = match request.keep {
            None => 6 * chunk_rows(data) * hashed_levels(hashed, data),
            Some(RowForm::ByRow { .. }) => row_major_bytes(data),
            Some(RowForm::ByColumn) => example_bytes(data) * 5 / 8,
        };
        let matrices = match request.gram {
            GramKind::None => 0,
            GramKind::Exact | GramKind::Thinned(_) => 1,
            GramKind::Precise => 2,
        };
        let mut gram = Gram::bytes(dense, terms, request.most_full(dense)) as u64;
        if terms > request.most_full(dense) {
            gram += unmerged_pair_bytes(data) / 2;
        }
        let working_set = 8 * triangle(request.working_set.len()) as u64;
        let (folds, trials) =
            request.folds.as_ref().map_or((1, 0), |it| (it.count as u64, it.trials.len() as u64));
        (folds + trials) * SUMS_BYTES_PER_TERM * terms as u64
            + folds * matrices * gram
            + working_set
            + rows
            + request.extra_bytes(dimensions).result
    };
    query.requests.iter().map(of_request).sum()
}

/// The memory that a job holds beside its fits.
#[derive(Clone, Copy, Default)]
pub struct Reserved {
    pub bytes: u64,
    /// The number of answers, each the size of a chunk's, that the job also holds.
    pub answers: u64,
    /// The memory of one chunk's result, in any pass that the job makes for itself.
    pub result: u64,
}

/// The memory that a sparse factorisation may take.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub bytes: u64,
}

impl Allowance {
    /// Returns the error for a factorisation that `wanted` more.
    pub fn refuse(self, wanted: u64) -> Error {
        let message = format!(
            "the memory limit is too small for the standard errors of so many crossed levels; use --solver sgd, or a --memory-limit of at least {}MiB",
            (wanted / FACTOR_EIGHTHS * 8).div_ceil(1 << 20) + 1
        );
        Error::new(ErrorKind::Limit, message)
    }
}

/// The terms, precision and hash table that a budget allows for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Room {
    pub terms: usize,
    /// Whether the budget allows for double-double sums.
    is_precise: bool,
    /// Whether it allows for a full Gram matrix, however many terms there are.
    is_full: bool,
    /// Whether it allows for the sums of nearly collinear terms.
    has_directions: bool,
    /// The most terms in a working set.
    working_set: usize,
    /// The most folds that are summed apart, and the most trials beside them.
    folds: usize,
    trials: usize,
    has_trial_grams: bool,
    extra: ExtraBytes,
    pub table: Option<TableUse>,
    /// The part of the table's memory that is needed only between passes.
    pub solving_bytes: u64,
}

impl Room {
    /// Returns the room with no terms and no table, from which any query needs a new budget.
    pub fn emptied(self) -> Self {
        Self { terms: 0, table: None, ..self }
    }

    fn with(self, terms: usize) -> Self {
        Self { terms, ..self }
    }
}

/// Everything that a run's budget follows from, except what is found in the rows.
pub struct Memory<'a> {
    data: &'a Data,
    fits: Vec<Footprint>,
    machine: Machine,
    reserved: Reserved,
}

impl<'a> Memory<'a> {
    pub fn new(data: &'a Data, fits: &[FitSpec], machine: Machine, reserved: Reserved) -> Self {
        let fits = fits.iter().map(|fit| Footprint::of(fit.method)).collect();
        Self { data, fits, machine, reserved }
    }

    fn has_newton(&self) -> bool {
        self.fits.iter().any(|fit| fit.is_newton)
    }

    pub fn room_for_groups(&self) -> u64 {
        self.data.recipe.by.as_ref().map_or(0, |_| self.machine.memory_limit / GROUP_SHARE)
    }

    pub fn room_to_factorise(&self) -> Allowance {
        let share =
            if self.has_newton() { self.machine.memory_limit / 8 * FACTOR_EIGHTHS } else { 0 };
        Allowance { bytes: share.max(STEP_FACTOR_BYTES) }
    }

    /// Returns the room to start with. Except for `newton`, it refuses at once a limit that has no room
    /// for the largest full Gram matrix that the run could come to.
    pub fn first_room(&self) -> Result<Room> {
        let (recipe, dense) = (&self.data.recipe, 1 + self.data.recipe.numeric_features());
        if !self.has_newton() {
            let features = recipe.features.iter().filter(|it| it.is_always_hashed()).count();
            let table = (features > 0).then_some(TableUse { bytes: 0, features, is_online: true });
            let terms = Gram::most_full(dense)
                .max(dense + FIRST_LEVELS * usize::from(dense > Gram::most_full(dense)));
            self.budget(Room { table, ..Room::default() }.with(terms), &mut |_| {})?;
        }
        let most = if dense > Gram::most_full(dense) { usize::MAX } else { Gram::most_full(dense) };
        Ok(Room::default().with(most.min(dense + FIRST_LEVELS)))
    }

    /// Returns a room that allows for `query` with these terms, and its budget, or `None` if the
    /// room `now` already does.
    pub fn widen(
        &self,
        now: Room,
        terms: &Terms,
        query: &Query,
        &Partial { table_bytes, solving_bytes, .. }: &Partial,
    ) -> Result<Option<(Room, Budget)>> {
        let (features, is_online) = (
            terms.hashed().len(),
            query
                .requests
                .iter()
                .all(|it| it.table.is_none() && it.classes.is_none() && it.absorbed.is_none()),
        );
        let table = |bytes: u64| (features > 0).then_some(TableUse { bytes, features, is_online });
        let has_room = |it: &TableUse| it.bytes >= table_bytes && table(it.bytes) == now.table;
        let any = |wants: fn(&Request) -> bool| query.requests.iter().any(wants);
        let folds = || query.requests.iter().flat_map(|it| &it.folds);
        let wanted = Room {
            terms: now.terms,
            is_precise: now.is_precise || query.is_precise(),
            is_full: now.is_full || any(|it| it.is_full),
            has_directions: now.has_directions || any(|it| !it.directions.is_empty()),
            working_set: query
                .requests
                .iter()
                .map(|it| it.working_set.len())
                .fold(now.working_set, usize::max),
            folds: folds().map(|it| it.count).fold(now.folds, usize::max),
            trials: folds().map(|it| it.trials.len()).fold(now.trials, usize::max),
            has_trial_grams: now.has_trial_grams || folds().any(|it| it.has_trial_grams),
            extra: query
                .requests
                .iter()
                .map(|it| it.extra_bytes(dimensions(self.data, terms)))
                .fold(now.extra, ExtraBytes::max),
            table: now.table.filter(has_room).or(table(table_bytes)),
            solving_bytes: now.solving_bytes,
        };
        let count =
            terms.count() + query.requests.iter().map(Request::slots_in_gram).max().unwrap_or(0);
        if count <= now.terms && wanted == now {
            return Ok(None);
        }
        let wanted = Room { solving_bytes: if features > 0 { solving_bytes } else { 0 }, ..wanted };
        let plan = |room: Room| self.budget(room, &mut |_| {}).map(|budget| (room, budget));
        // While levels still turn up, allow for some to spare, since each new plan throws away what the
        // workers read ahead.
        let is_growing =
            is_online || any(|it| it.absorbed.as_ref().is_some_and(|it| it.lists_levels()));
        let spare = |bytes: u64| Room {
            table: table(table_bytes + bytes * u64::from(is_growing)),
            ..wanted
        };
        let ample = self.machine.memory_limit / 8 * SPARE_TABLE_EIGHTHS;
        let roomy = if query.wants_moments { count + count / 8 + 16 } else { count };
        // Room to spare is not worth a thread.
        let planned = [table_bytes / 8, ample / 4, ample]
            .into_iter()
            .filter_map(|bytes| plan(spare(bytes).with(roomy)).ok());
        let planned =
            planned.max_by_key(|it| it.1.workers).map_or_else(|| plan(wanted.with(count)), Ok);
        planned.map(Some).map_err(|error| {
            match terms.widest().filter(|_| terms.count() > terms.centres.len() + 2 * FIRST_LEVELS && table_bytes < STATE_BYTES_PER_TERM * count as u64) {
                Some((name, shrunk)) => error.with_postscript(&format!(
                    ". Column {name:?} has the most levels; written as {shrunk} in a --formula, it is shrunk and needs far less"
                )),
                None => error,
            }
        })
    }

    pub fn budget(&self, room: Room, observer: Observer) -> Result<Budget> {
        let (data, terms) = (self.data, room.terms.min(self.most_terms()));
        let chunks = data.training.len() + data.validation.len();
        let budget = if room.is_full && terms > Gram::MOST_TERMS {
            let most = counted(Gram::MOST_TERMS as u64, "coefficient");
            Err(Error::new(ErrorKind::Limit, format!("a full Gram matrix takes at most {most}")))
        } else {
            self.machine.budget(&data.catalog, chunks, self.needs(room), observer)
        };
        budget.map_err(|error| error.with_postscript(&self.advice(room, terms)))
    }

    /// Returns the advice to add to the error for a memory limit that is too small.
    fn advice(&self, room: Room, terms: usize) -> String {
        let recipe = &self.data.recipe;
        if room.folds > 2 {
            ", or fewer --folds".to_owned()
        } else if room.is_full && terms > 2 * FIRST_LEVELS {
            format!(
                ". This fit keeps the product of every pair of coefficients, and here there are {} \
                 or more; --solver sgd without --l1 needs far less",
                Count(terms as u64),
            )
        } else if terms > Gram::most_full(1 + recipe.numeric_features()) + FIRST_LEVELS
            && room.table.is_none()
        {
            format!(". Here there are {} coefficients or more", Count(terms as u64))
        } else if recipe.features.iter().any(|it| it.shrinks == Shrinks::Absorbed) {
            ". Each absorbed level takes 16 bytes for each coefficient, so absorb any other column that has many levels".to_owned()
        } else if room.table.is_some() {
            ", or a lower --hash-bits".to_owned()
        } else if self.data.limits.hashes && recipe.numeric_features() < recipe.features.len() {
            ", unless a column proves to need hashing".to_owned()
        } else {
            String::new()
        }
    }

    fn needs(&self, room: Room) -> Needs {
        let (data, recipe, reserved) = (self.data, &self.data.recipe, self.reserved);
        let (numeric, terms) = (recipe.numeric_features(), room.terms.min(self.most_terms()));
        let names = ((terms - 1 - numeric.min(terms - 1)) as u64 * 1024)
            .min(most_level_bytes(terms) as u64);
        let mut all = Needs { fixed: 3 * names, result: names, ..Needs::default() };
        for fit in self.fits.iter().map(|&fit| self.needs_of_fit(fit, room)) {
            (all.fixed, all.result) = (all.fixed + fit.fixed, all.result + fit.result);
            all.batch = all.batch.max(fit.batch);
            (all.eighths, all.most_shared) =
                (all.eighths.max(fit.eighths), all.most_shared + fit.most_shared);
        }
        if recipe.by.is_some() {
            // A chunk's rows are held as they came and joined, and one group may have them all.
            all.batch += 2 * (data.row_bytes() + 4) * chunk_rows(data) + 64 * chunk_rows(data);
            all.fixed += self.room_for_groups();
            all.result += self.room_for_groups() / GROUP_SHARE;
        }
        (all.fixed, all.result) = (all.fixed + room.extra.fixed, all.result + room.extra.result);
        (all.batch, all.most_shared) =
            (all.batch + room.extra.batch, all.most_shared + room.extra.pages);
        all.eighths = all.eighths.max(PAGE_EIGHTHS * u64::from(room.extra.pages > 0));
        // A row is held as it is converted, selected and bound, with its loss, and with any new
        // levels until those are found to be too many.
        let row = 3 * recipe.row_bytes() + 96 + 128 * (recipe.features.len() - numeric) as u64;
        let batch_rows = data.catalog.rows.min(data.catalog.reading.batch_rows as u64);
        Needs {
            fixed: all.fixed + sample_bytes(data) + reserved.bytes + reserved.answers * all.result,
            batch: all.batch
                + batch_rows * row
                + recipe.text_bytes(&data.catalog, |it| it.batch, batch_rows).at_work()
                + sample_bytes(data) / 2,
            between: room.table.map_or(0, |it| it.bytes.min(room.solving_bytes)),
            result: all.result.max(reserved.result),
            cache: data.row_bytes() * data.catalog.rows * 9 / 8 + (1 << 20),
            ..all
        }
    }

    fn needs_of_fit(&self, fit: Footprint, room: Room) -> Needs {
        let (data, terms) = (self.data, self.most_terms());
        let dense = 1 + data.recipe.numeric_features();
        let most_full = if room.is_full { usize::MAX } else { Gram::most_full(dense) };
        let in_gram = match room.table {
            Some(table) if table.is_online && !data.recipe.response.loss.has_classes() => dense,
            _ => room.terms.min(terms),
        };
        let terms = in_gram.max(terms.min(room.terms));
        let block = in_gram.min(most_full);
        let (gram, matrices) = (
            Gram::bytes(dense, block, most_full) as u64,
            Footprint::matrices(room.is_precise, room.table),
        );
        let mut needs = Needs {
            fixed: matrices * gram,
            result: gram << u32::from(room.is_precise),
            batch: Gram::scratch_bytes(dense, block) as u64,
            ..Needs::default()
        };
        if in_gram > most_full {
            // The full matrices are given up for sparse ones.
            let gram = Gram::bytes(dense, in_gram, most_full) as u64;
            needs.result = needs.result.max(gram + unmerged_pair_bytes(data));
            needs.fixed = (matrices + 1) * gram;
            if dense <= most_full {
                let all_pairs = triangle(in_gram - dense) as u64;
                needs.fixed += Pairs::SCRATCH_BYTES as u64 + STEP_FACTOR_BYTES;
                needs.eighths = PAGE_EIGHTHS + if fit.is_newton { FACTOR_EIGHTHS } else { 0 };
                // Pairs are held three times over: in the last matrix, in runs, and as those merge.
                needs.most_shared = all_pairs * (3 * 16 + Elimination::BYTES_PER_ENTRY as u64);
            }
        }
        if room.folds > 0 {
            // Each fold has its own matrix, that of the other folds, and a factor. A chunk's rows are shared among them.
            let (folds, trials, is_sparse) =
                (room.folds as u64, room.trials as u64, in_gram > most_full);
            let gram = gram.max(Gram::bytes(dense, in_gram, most_full) as u64);
            needs.fixed += folds
                * (3 * gram
                    + FOLD_BYTES_PER_TERM * terms as u64
                    + u64::from(is_sparse) * Pairs::SCRATCH_BYTES as u64);
            let of_trials = 2
                * trials
                * (Totals::BYTES_PER_TERM as u64 * terms as u64
                    + u64::from(room.has_trial_grams) * gram.min(MOST_TRIAL_GRAM_BYTES));
            needs.fixed += 2 * of_trials;
            needs.result +=
                (folds - 1) * gram + folds * SUMS_BYTES_PER_TERM * terms as u64 + of_trials;
            needs.most_shared *= 2 * folds;
        }
        let columns = (data.recipe.features.len() + 1 - dense) as u64;
        needs.fixed +=
            STATE_BYTES_PER_TERM * terms as u64 + NESTING_BYTES * columns * in_gram as u64;
        needs.result += RESULT_BYTES_PER_TERM * terms as u64;
        if room.has_directions {
            // The solver, the request and each worker have the directions, or sums of their size.
            let entries = 8 * MOST_SUSPECT_ENTRIES.min(terms * terms) as u64;
            (needs.fixed, needs.result) = (needs.fixed + 8 * entries, needs.result + 2 * entries);
            needs.batch +=
                8 * (entries / 8 / terms as u64) * data.catalog.reading.batch_rows as u64;
        }
        if room.working_set > 0 {
            let (gram, size) = (8 * triangle(room.working_set + 1) as u64, room.working_set);
            // The step's sums are factorised, and nothing of them is kept.
            (needs.fixed, needs.result) = (needs.fixed + gram, needs.result + gram);
            let batch_rows = data.catalog.rows.min(data.catalog.reading.batch_rows as u64);
            let numbers = size.saturating_sub(terms - dense).max(size / 2);
            needs.batch += 8 * size as u64 * batch_rows + Gram::scratch_bytes(numbers, size) as u64;
        }
        if fit.shuffles_rows {
            needs.fixed +=
                row_major_bytes(data) * shuffled_chunks(data).min(data.training.len()) as u64;
            needs.result += row_major_bytes(data);
        }
        if let Some(table) = room.table {
            let levels = hashed_levels(table.features, data);
            needs.fixed += table.bytes;
            if table.is_online {
                // The sample's two chunks are held as they came, and as they are shuffled.
                needs.fixed += (2 * data.training.len().min(2) as u64 + 1) * example_bytes(data);
                needs.result += example_bytes(data);
            } else {
                needs.result += 16 * levels * chunk_rows(data);
                needs.batch +=
                    8 * levels * data.catalog.rows.min(data.catalog.reading.batch_rows as u64);
            }
        }
        needs
    }

    /// Returns the most terms that the options permit, since levels are not known until they are
    /// read.
    fn most_terms(&self) -> usize {
        let data = self.data;
        let (features, numeric) = (data.recipe.features.len(), data.recipe.numeric_features());
        let is_unlimited = |it: &&Feature| it.shrinks != Shrinks::PastLimit && !it.is_numeric();
        let (unlimited, rows) =
            (data.recipe.features.iter().filter(is_unlimited).count(), data.catalog.rows as usize);
        let factors = features - numeric - unlimited;
        let limited = factors.saturating_mul(data.limits.levels.min(rows));
        let levels = limited.saturating_add(unlimited.saturating_mul(rows));
        levels.saturating_add(1 + numeric + features).min(MAX_TERMS)
    }
}
