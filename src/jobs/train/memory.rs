//! The most memory that training can need, worked out from the footers and the terms found so far.
//!
//! Gram matrices grow as the square of the terms, too fast to allow for every level that the options
//! permit. So a run starts with a little [`Room`], and asks for more as levels turn up.

use super::Trainer;
use super::cache::HELD_BYTES;
use super::data::Data;
use super::state::State;
use super::tally::Wanted;
use crate::design::kernels::LANES;
use crate::encode::{MAX_LEVEL_BYTES, MAX_TERMS, Terms};
use crate::error::{Count, Error, ErrorKind, Result, counted};
use crate::event::{Event, Observer};
use crate::exec::{Budget, Needs, plan};
use crate::jobs::train::Run;
use crate::linalg::Gram;
use crate::solver::{self, Hashed};
use crate::spec::{Machine, Solver};
use crate::stats::{Binned, Curvature, Request, Sums};

/// For each term, across the solver's vectors, the copies of the list of terms and the model.
const STATE_BYTES_PER_TERM: u64 = 1536;
/// For each term, in one chunk's sums and findings.
const RESULT_BYTES_PER_TERM: u64 = Sums::BYTES_PER_TERM as u64 + 96;
/// Mini-batch `gd` shuffles together as many chunks as fit in this.
const SHUFFLE_BYTES: u64 = 32 << 20;
/// A run starts with room for this many levels.
const FIRST_LEVELS: usize = 512;

/// A chunk's rows, as they are given to mini-batch `gd`.
pub fn row_major_bytes(data: &Data) -> u64 {
    let dense = (1 + data.recipe.numeric_features()).next_multiple_of(LANES);
    let has_slopes = data.recipe.features.iter().any(|it| !it.is_numeric() && !it.is_partition());
    let row = 8 * dense + if has_slopes { 20 } else { 4 } * data.recipe.features.len() + 40;
    row as u64 * data.chunk_rows.min(plan::total_rows(&data.training))
}

/// How many chunks mini-batch `gd` shuffles together.
pub fn shuffled_chunks(data: &Data) -> usize {
    (SHUFFLE_BYTES / row_major_bytes(data).max(1)).max(1) as usize
}

/// The sample is kept from its own pass to the first step, unless it is as quick to read again.
pub fn sample_bytes(data: &Data) -> u64 {
    let rows = data.catalog.rows.min(2 * data.chunk_rows);
    // A column that is yet to be hashed has names for most of its rows.
    let names = 8 * (data.recipe.features.len() - data.recipe.numeric_features()) as u64;
    if data.catalog.has_parquet { (data.row_bytes() + names) * rows * 9 / 8 + (1 << 20) } else { 0 }
}

fn chunk_rows(data: &Data) -> u64 {
    data.chunk_rows.min(data.catalog.rows)
}

/// A chunk's rows, as they are given to the solver of hashed columns in epoch 1.
fn example_bytes(data: &Data) -> u64 {
    // Any column may also have a level, or an indicator of missing values, for each row.
    let columns = data.recipe.features.iter().filter(|feature| feature.items_after() == 0).count();
    chunk_rows(data) * (data.row_bytes() + 8 * columns as u64)
}

/// The most levels that a row has in `hashed` columns.
fn hashed_levels(hashed: usize, data: &Data) -> u64 {
    hashed as u64 + (data.row_bytes() - data.recipe.row_bytes()) / 8
}

/// What one chunk's result is likely to take.
pub fn usual_bytes(terms: &Terms, request: &Request, wanted: &Wanted, data: &Data) -> u64 {
    let rows = match wanted {
        Wanted::Sums => 4 * chunk_rows(data) * hashed_levels(terms.hashed().len(), data),
        Wanted::Rows(_) => row_major_bytes(data),
        Wanted::Examples => example_bytes(data) * 5 / 8,
    };
    let terms = terms.count();
    let matrices = match request.curvature {
        Curvature::None => 0,
        Curvature::Exact | Curvature::Thinned(_) => 1,
        Curvature::Precise => 2,
    };
    (Sums::BYTES_PER_TERM * terms
        + matrices * Gram::bytes(terms, request.most_full(1 + data.recipe.numeric_features())))
        as u64
        + rows
}

/// What a budget allows for.
#[derive(Clone, Copy)]
pub struct Room {
    pub terms: usize,
    /// Whether that is with sums of twice the digits.
    is_precise: bool,
    hashing: Option<Hashing>,
    /// For the model that is to be replaced.
    existing_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Hashing {
    features: usize,
    /// The slots in use, once epoch 1 has found them.
    used: Option<usize>,
}

impl Room {
    /// Refuses at once a limit that `sgd` or `gd` could outgrow.
    pub fn first(
        options: &Run,
        data: &Data,
        machine: &Machine,
        existing_bytes: u64,
    ) -> Result<Self> {
        let least = Self { terms: 0, is_precise: false, hashing: None, existing_bytes };
        if options.fit.solver() != Solver::Newton {
            let features = data.recipe.features.iter().filter(|it| it.is_set()).count();
            let hashing = (features > 0).then_some(Hashing { features, used: None });
            Self { terms: usize::MAX, hashing, ..least }.budget(
                options,
                data,
                machine,
                &mut |_| {},
            )?;
        }
        Ok(least.with(options, 1 + data.recipe.numeric_features() + FIRST_LEVELS, false, None))
    }

    fn with(self, options: &Run, terms: usize, is_precise: bool, hashing: Option<Hashing>) -> Self {
        let is_online = hashing.is_some_and(|it| it.used.is_none());
        let stops_growing =
            is_online || (options.fit.solver() != Solver::Newton && terms >= Gram::most_full(0));
        Self { terms: if stops_growing { usize::MAX } else { terms }, is_precise, hashing, ..self }
    }

    pub fn budget(
        self,
        options: &Run,
        data: &Data,
        machine: &Machine,
        observer: Observer,
    ) -> Result<Budget> {
        let terms = self.terms.min(self.most_terms(options, data));
        let chunks = data.training.len() + data.validation.len();
        let budget = match options.fit.solver() {
            Solver::Newton if terms > Gram::MOST_TERMS => {
                let most = counted(Gram::MOST_TERMS as u64, "coefficient");
                Err(Error::new(ErrorKind::Limit, format!("--solver newton takes at most {most}")))
            }
            _ => machine.budget(&data.catalog, chunks, self.needs(options, data), observer),
        };
        budget.map_err(|error| match options.fit.solver() {
            Solver::Newton if terms > 2 * FIRST_LEVELS => error.with_postscript(&format!(
                ". newton keeps the product of every pair of coefficients, and here there are {} or more; \
                 --solver sgd needs far less",
                Count(terms as u64),
            )),
            _ if self.hashing.is_some() => error.with_postscript(", or a lower --hash-bits"),
            Solver::Sgd if data.recipe.numeric_features() < data.recipe.features.len() => {
                error.with_postscript(", unless a column proves to need hashing")
            }
            _ => error,
        })
    }

    fn needs(self, options: &Run, data: &Data) -> Needs {
        let (recipe, rows) = (&data.recipe, data.catalog.rows);
        let (numeric, terms) = (recipe.numeric_features(), self.most_terms(options, data));
        let names =
            ((terms - 1 - numeric.min(terms - 1)) as u64 * 1024).min(MAX_LEVEL_BYTES as u64);
        let batch_rows = rows.min(data.catalog.reading.batch_rows as u64);

        let most_full = Gram::most_full(1 + numeric);
        let keeps_gram = self.hashing.is_some() && options.fit.objective.l1 > 0.0;
        // The solver's Gram matrix and its factor, and the step's. `newton` copies one more.
        let (block, held) = match options.fit.solver() {
            Solver::Newton => (self.terms.min(terms), if self.is_precise { 6 } else { 4 }),
            _ if self.hashing.is_some_and(|it| it.used.is_none()) => {
                ((1 + numeric).min(most_full), 7)
            }
            Solver::Sgd | Solver::Gd => {
                (self.terms.min(terms).min(most_full), 3 + u64::from(keeps_gram))
            }
        };
        let gram = Gram::bytes(terms, block) as u64;
        let mut fixed =
            held * gram + STATE_BYTES_PER_TERM * terms as u64 + 3 * names + sample_bytes(data);
        let mut result =
            (gram << u32::from(self.is_precise)) + RESULT_BYTES_PER_TERM * terms as u64 + names;
        fixed += self.existing_bytes;
        if options.cache.is_some() {
            // The sum of the entries, one as it was stored and as it is moved, and the checks.
            fixed += HELD_BYTES as u64 + 6 * result;
        }
        if options.outputs.report.is_some() {
            (fixed, result) = (fixed + 2 * Binned::BYTES, result.max(2 * Binned::BYTES));
        }
        if let solver::Method::Gd(solver::gd::Updates { batch_rows: Some(_), .. }) =
            options.fit.method
        {
            fixed += row_major_bytes(data) * shuffled_chunks(data).min(data.training.len()) as u64;
            result += row_major_bytes(data);
        }
        if let Some(Hashing { features, used }) = self.hashing {
            let levels = hashed_levels(features, data);
            let most = used
                .map_or(levels.saturating_mul(rows).min(1 << options.columns.hash_bits), |it| {
                    it as u64
                });
            fixed += Hashed::bytes(options.columns.hash_bits, most, used.is_none());
            match used {
                // The sample's two chunks are held as they came, and as they are shuffled.
                None => {
                    (fixed, result) =
                        (fixed + 5 * example_bytes(data), result + example_bytes(data))
                }
                Some(_) => result += 12 * levels * chunk_rows(data),
            }
        }
        // As converted, selected and bound; the family's values; and new levels, until they are
        // found to be too many.
        let row = 3 * data.row_bytes() + 96 + 128 * (recipe.features.len() - numeric) as u64;
        Needs {
            fixed,
            batch: batch_rows * row
                + Gram::scratch_bytes(1 + numeric, block) as u64
                + sample_bytes(data) / 2,
            result,
            cache: data.row_bytes() * rows * 9 / 8 + (1 << 20),
        }
    }

    /// Levels are not known until they are read, so this allows for all that the options permit.
    fn most_terms(self, options: &Run, data: &Data) -> usize {
        let (features, numeric) = (data.recipe.features.len(), data.recipe.numeric_features());
        let factors = features - numeric - self.hashing.map_or(0, |it| it.features);
        let levels =
            factors.saturating_mul(options.columns.max_levels.min(data.catalog.rows as usize));
        levels.saturating_add(1 + numeric + features).min(MAX_TERMS)
    }
}

impl Trainer<'_> {
    /// Shares out the memory again if the budget does not allow for such sums, or refuses.
    pub(super) fn make_room(
        &self,
        state: &State,
        is_precise: bool,
        observer: Observer,
    ) -> Result<()> {
        let (now, terms) = (self.room.get(), state.terms.count());
        let hashing = match &state.solver {
            solver::Solver::Hashed(it) => {
                Some(Hashing { features: state.terms.hashed().len(), used: it.used() })
            }
            _ => None,
        };
        if terms <= now.terms && hashing == now.hashing && (now.is_precise || !is_precise) {
            return Ok(());
        }
        let is_precise = is_precise || now.is_precise;
        let plan = |terms: usize| {
            let room = now.with(self.options, terms, is_precise, hashing);
            room.budget(self.options, &self.data, &self.machine, &mut |_| {}).map(|it| (room, it))
        };
        // Some to spare, since each new plan throws away what the workers had read ahead.
        let (room, budget) = plan(terms + terms / 8 + 16).or_else(|_| plan(terms))?;
        if budget.workers < self.pipeline.budget().workers {
            observer(Event::Note(format!(
                "with {}{}, the memory limit has room for {}",
                counted(terms as u64, "coefficient"),
                if hashing.is_some() { " and a hash table" } else { "" },
                counted(budget.workers as u64, "thread"),
            )));
        }
        if budget.cache == 0 {
            self.data.clear_cache();
        }
        self.pipeline.narrow(budget);
        self.room.set(room);
        Ok(())
    }
}
