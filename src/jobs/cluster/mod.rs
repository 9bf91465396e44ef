//! Training on rows that lie on other machines. Something else, such as Spark, carries the
//! questions to them and the answers back: this has the two ends, and no network.
//!
//! The driver trains as usual on a sample, but has each whole pass answered by the executors.

mod backend;
mod census;
mod executor;
mod messages;

use std::cell::OnceCell;
use std::sync::Arc;

use backend::Executors;
use census::Census;
pub use executor::answer;
pub use messages::merge;
use messages::{Question, Returned, Task, decode, encode};

use crate::encode::{Recipe, Shrinks, Tally};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Observer;
use crate::exec::Threads;
use crate::jobs::train::{self, Remote, Trained};
use crate::source::Frame;
use crate::spec::{Solver, TrainOptions, TrainSpec};

/// A callback that runs [`answer`] on every part of the rows, and returns what [`merge`] makes of
/// the answers.
pub type Ask = Arc<dyn Fn(Asking) -> std::result::Result<Vec<u8>, String> + Send + Sync>;

/// What the driver asks of the executors in one pass.
pub struct Asking {
    /// The bytes that [`answer`] is to be given.
    pub question: Vec<u8>,
    /// The columns that are needed. They are the same in every pass.
    pub columns: Vec<String>,
}

/// The way to the executors.
pub struct Route {
    ask: Ask,
    /// The tally is taken once, though the job is opened twice.
    tally: OnceCell<Tally>,
}

impl Route {
    pub fn new(ask: Ask) -> Self {
        Self { ask, tally: OnceCell::new() }
    }

    fn ask(&self, recipe: &Recipe, task: Task) -> Result<Returned> {
        let question = encode(&Question::new(recipe, task));
        let reply = (self.ask)(Asking { question, columns: recipe.columns.clone() });
        decode::<Returned>(&reply.map_err(|problem| Error::new(ErrorKind::Io, problem))?)?.checked()
    }
}

impl Remote for Route {
    fn tally(&self, recipe: &Recipe) -> Result<Tally> {
        if let Some(known) = self.tally.get() {
            return Ok(known.clone());
        }
        match self.ask(recipe, Task::Tally)? {
            Returned::Tally(tally) => Ok(self.tally.get_or_init(|| tally).clone()),
            _ => Err(no_rows()),
        }
    }
}

fn no_rows() -> Error {
    Error::data("there are no rows to train on")
}

pub struct Cluster {
    pub route: Route,
    recipe: Recipe,
    census: Census,
}

impl Cluster {
    /// Takes the census of the rows that `route` reaches.
    pub fn new(route: Route, recipe: Recipe, max_levels: usize) -> Result<Self> {
        let mut cluster = Self { route, recipe, census: Census::default() };
        if let Returned::Census(census) = cluster.ask(Task::Census { max_levels })? {
            cluster.census = census;
        }
        match cluster.census.rows {
            0 => Err(no_rows()),
            _ => Ok(cluster),
        }
    }

    pub fn backend<'a>(&'a self, driver: &'a Threads) -> Executors<'a> {
        Executors { cluster: self, driver }
    }

    fn ask(&self, task: Task) -> Result<Returned> {
        self.route.ask(&self.recipe, task)
    }
}

fn check(spec: &TrainSpec) -> Result<()> {
    let filters = &spec.input.filters.written;
    for (is_given, problem) in [
        (filters.keep.is_some(), "--where does not apply; filter the data frame"),
        (
            spec.holdout.is_some(),
            "--holdout does not apply; split the data frame, and give --validate",
        ),
        (filters.validate.is_some(), "--validate-where does not apply; give --validate"),
        (spec.cache.is_some(), "--cache needs files"),
        (spec.fit.solver() == Solver::Gd, "--solver gd does not run on a cluster"),
    ] {
        if is_given {
            return Err(Error::new(ErrorKind::Options, problem));
        }
    }
    Ok(())
}

/// Trains on all the rows that `ask` reaches. `sample` is some of them, and is the only input.
/// `frames` are any tables of validation rows.
///
/// Unless the options name a solver, it is `newton`, or `sgd` if a column proves to need hashing.
pub fn train(
    options: TrainOptions,
    mut frames: Vec<Arc<Frame>>,

    sample: Frame,
    ask: Ask,
    observer: Observer,
) -> Result<Trained> {
    let sample = Arc::new(sample);
    frames.push(sample.clone());
    let host = train::host(&options, frames);
    let solver = if !options.names_solver && options.text.is_empty() {
        Solver::Newton
    } else {
        options.solver
    };
    let spec = TrainOptions { solver, ..options.clone() }.resolve()?;
    check(&spec)?;

    // A formula's columns are shrunk as they would be on one machine, by the solver that was given.
    let as_given = options.resolve()?;
    let route = Route::new(ask);
    let data = train::open_plainly(&as_given, &host, Some(&route))?;
    let cluster = Cluster::new(route, data.recipe, spec.columns.max_levels)?;
    sample.stand_for(cluster.census.digest);
    let features = cluster.census.hashed().into_iter().map(|at| &cluster.recipe.features[at]);
    match features.into_iter().find(|it| !matches!(it.shrinks, Shrinks::Always | Shrinks::Absorbed))
    {
        None => train::run(&spec, &host, Some(&cluster), observer),
        Some(_) if data.limits.hashes => train::run(&as_given, &host, Some(&cluster), observer),
        Some(feature) => Err(data.limits.refuse(feature)),
    }
}
