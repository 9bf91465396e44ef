//! The most memory that training can need, worked out from the footers and the terms found so far.
//!
//! Gram matrices grow as the square of the terms, too fast to allow for every level that the options
//! permit. So a run starts with a little [`Room`], and asks for more as levels turn up.

use super::Trainer;
use super::data::Data;
use crate::design::kernels::LANES;
use crate::encode::{MAX_LEVEL_BYTES, MAX_TERMS};
use crate::error::{Count, Error, ErrorKind, Result, counted};
use crate::event::{Event, Observer};
use crate::options::{BatchSize, Solver, TrainOptions};
use crate::pipeline::{Budget, Machine, Needs, plan};
use crate::stats::{Curvature, Gram, Request, Sums};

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
    let rows = data.catalog.rows().min(2 * data.chunk_rows);
    if data.catalog.has_parquet { data.recipe.row_bytes() * rows * 9 / 8 + (1 << 20) } else { 0 }
}

/// One chunk's sums over `terms` terms.
pub fn sums_bytes(terms: usize, request: &Request) -> u64 {
    let matrices = match request.curvature {
        Curvature::None => 0,
        Curvature::Exact | Curvature::Thinned(_) => 1,
        Curvature::Precise => 2,
    };
    (Sums::BYTES_PER_TERM * terms + matrices * Gram::bytes(terms, request.most_full)) as u64
}

/// What a budget allows for.
#[derive(Clone, Copy)]
pub struct Room {
    pub terms: usize,
    /// Whether that is with sums of twice the digits.
    is_precise: bool,
}

impl Room {
    /// Refuses at once a limit that `sgd` or `gd` could outgrow.
    pub fn first(options: &TrainOptions, data: &Data, machine: &Machine) -> Result<Self> {
        if options.solver != Solver::Newton {
            Self { terms: usize::MAX, is_precise: false }.budget(
                options,
                data,
                machine,
                &mut |_| {},
            )?;
        }
        Ok(Self::new(options, 1 + data.recipe.numeric_features() + FIRST_LEVELS, false))
    }

    fn new(options: &TrainOptions, terms: usize, is_precise: bool) -> Self {
        let stops_growing = options.solver != Solver::Newton && terms >= Gram::MAX_FULL_TERMS;
        Self { terms: if stops_growing { usize::MAX } else { terms }, is_precise }
    }

    pub fn budget(
        self,
        options: &TrainOptions,
        data: &Data,
        machine: &Machine,
        observer: Observer,
    ) -> Result<Budget> {
        let terms = self.terms.min(most_terms(options, data));
        let chunks = data.training.len() + data.validation.len();
        let budget = match options.solver {
            Solver::Newton if terms > Gram::MOST_TERMS => {
                let most = counted(Gram::MOST_TERMS as u64, "coefficient");
                Err(Error::new(ErrorKind::Limit, format!("--solver newton takes at most {most}")))
            }
            _ => machine.budget(&data.catalog, chunks, self.needs(options, data), observer),
        };
        budget.map_err(|error| match options.solver {
            Solver::Newton if terms > 2 * FIRST_LEVELS => error.with_postscript(&format!(
                ". newton keeps the product of every pair of coefficients, and here there are {} or more; \
                 --solver sgd needs far less",
                Count(terms as u64),
            )),
            _ => error,
        })
    }

    fn needs(self, options: &TrainOptions, data: &Data) -> Needs {
        let (recipe, rows) = (&data.recipe, data.catalog.rows());
        let (numeric, terms) = (recipe.numeric_features(), most_terms(options, data));
        let names =
            ((terms - 1 - numeric.min(terms - 1)) as u64 * 1024).min(MAX_LEVEL_BYTES as u64);
        let batch_rows = rows.min(data.catalog.reading.batch_rows as u64);

        // The solver's Gram matrix and its factor, and the step's. `newton` copies one more.
        let (block, held) = match options.solver {
            Solver::Newton => (self.terms.min(terms), if self.is_precise { 6 } else { 4 }),
            Solver::Sgd | Solver::Gd => (self.terms.min(terms).min(Gram::MAX_FULL_TERMS), 3),
        };
        let gram = Gram::bytes(terms, block) as u64;
        let mut fixed =
            held * gram + STATE_BYTES_PER_TERM * terms as u64 + 3 * names + sample_bytes(data);
        let mut result =
            (gram << u32::from(self.is_precise)) + RESULT_BYTES_PER_TERM * terms as u64 + names;
        if let Some(BatchSize::Rows(_)) = options.batch_size {
            fixed += row_major_bytes(data) * shuffled_chunks(data).min(data.training.len()) as u64;
            result += row_major_bytes(data);
        }
        // As converted, selected and bound; the family's values; and new levels, until they are
        // found to be too many.
        let row = 3 * recipe.row_bytes() + 96 + 128 * (recipe.features.len() - numeric) as u64;
        Needs {
            fixed,
            batch: batch_rows * row
                + Gram::scratch_bytes(1 + numeric, block) as u64
                + sample_bytes(data) / 2,
            result,
            cache: recipe.row_bytes() * rows * 9 / 8 + (1 << 20),
        }
    }
}

/// Levels are not known until they are read, so this allows for all that the options permit.
fn most_terms(options: &TrainOptions, data: &Data) -> usize {
    let (features, numeric) = (data.recipe.features.len(), data.recipe.numeric_features());
    let levels =
        (features - numeric).saturating_mul(options.max_levels.min(data.catalog.rows() as usize));
    levels.saturating_add(1 + numeric + features).min(MAX_TERMS)
}

impl Trainer<'_> {
    /// Shares out the memory again if the budget does not allow for such sums, or refuses.
    pub(super) fn make_room(
        &self,
        terms: usize,
        is_precise: bool,
        observer: Observer,
    ) -> Result<()> {
        let now = self.room.get();
        if terms <= now.terms && (now.is_precise || !is_precise) {
            return Ok(());
        }
        let is_precise = is_precise || now.is_precise;
        let plan = |terms: usize| {
            let room = Room::new(self.options, terms, is_precise);
            room.budget(self.options, &self.data, &self.machine, &mut |_| {}).map(|it| (room, it))
        };
        // Some to spare, since each new plan throws away what the workers had read ahead.
        let (room, budget) = plan(terms + terms / 8 + 16).or_else(|_| plan(terms))?;
        if budget.workers < self.pipeline.budget().workers {
            observer(Event::Note(format!(
                "with {}, the memory limit has room for {}",
                counted(terms as u64, "coefficient"),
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
