//! Training on rows that lie on other machines. Something else, such as Spark, carries the questions
//! to them and the answers back: this has the two ends, and no network.
//!
//! The driver trains as usual on a sample, but has each whole pass answered by the executors.

mod answer;
mod census;
mod executor;

use std::sync::Arc;

pub use answer::merge;
use answer::{Answer, Question, Task, decode, encode};
pub(crate) use census::Census;
pub use executor::answer;

use crate::encode::{Counts, Recipe, Terms};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Observer};
use crate::jobs::train::{self, Trained};
use crate::source::Frame;
use crate::spec::{Solver, TrainOptions};
use crate::stats::{Request, Sums};

/// Has [`answer`] run on every part of the rows, and gives what [`merge`] makes of the answers.
pub type Ask = Arc<dyn Fn(Asking) -> std::result::Result<Vec<u8>, String> + Send + Sync>;

/// One pass.
pub struct Asking {
    /// For [`answer`].
    pub question: Vec<u8>,
    /// The columns that are needed. They are the same in every pass.
    pub columns: Vec<String>,
    /// If given, the rows must first be dealt at random into a part for each core, or into this
    /// many if that is fewer.
    pub most_parts: Option<u64>,
}

/// What all the parts must agree on, if each is fitted alone.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub recipe: Recipe,
    /// The features that are hashed, however few levels this part has.
    pub hashed: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Cluster {
    ask: Ask,
    recipe: Recipe,
    pub census: Census,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Cluster")
    }
}

impl Cluster {
    fn ask(&self, task: Task) -> Result<Answer> {
        let most_parts = matches!(task, Task::Fit { .. }).then(|| self.census.most_parts());
        let question = encode(&Question::new(&self.recipe, task));
        let reply =
            (self.ask)(Asking { question, columns: self.recipe.columns.clone(), most_parts });
        decode::<Answer>(&reply.map_err(|problem| Error::new(ErrorKind::Io, problem))?)?.checked()
    }

    /// `terms` must be all that the rows have.
    pub fn sums(&self, terms: &Terms, request: &Request) -> Result<(Sums, Counts)> {
        match self.ask(Task::Sums { terms: terms.clone().into(), request: request.clone() })? {
            Answer::Sums(sums, counts) if counts.used == self.census.rows => Ok((*sums, counts)),
            _ => Err(executor::changed()),
        }
    }
}

fn check(options: &TrainOptions) -> Result<()> {
    options.resolve()?;
    for (is_given, problem) in [
        (options.input.filter.is_some(), "--where does not apply; filter the data frame"),
        (
            options.holdout.is_some(),
            "--holdout does not apply; split the data frame, and give --validate",
        ),
        (options.validate_where.is_some(), "--validate-where does not apply; give --validate"),
        (options.cache.is_some(), "--cache needs files"),
        (options.solver == Solver::Gd, "--solver gd does not run on a cluster"),
    ] {
        if is_given {
            return Err(Error::new(ErrorKind::Options, problem));
        }
    }
    Ok(())
}

/// Trains on all the rows that `ask` reaches. `sample` is some of them, and is the only input.
///
/// If the solver is `sgd` but `is_chosen` is not set, `newton` is used unless a column is hashed.

pub fn train(
    mut options: TrainOptions,
    mut frames: Vec<Arc<Frame>>,
    is_chosen: bool,
    sample: Frame,
    ask: Ask,
    observer: Observer,
) -> Result<Trained> {
    let sample = Arc::new(sample);
    frames.push(sample.clone());
    let run = |options: &TrainOptions| train::Run::new(options, frames.clone());
    let may_be_newton = !is_chosen && options.text.is_empty();
    check(&TrainOptions {
        solver: if may_be_newton { Solver::Newton } else { options.solver },
        ..options.clone()
    })?;
    let mut cluster = Cluster {
        ask,
        recipe: train::recipe(&run(&TrainOptions {
            std_errors: Default::default(),
            ..options.clone()
        })?)?,
        census: Census::default(),
    };
    if let Answer::Census(census) = cluster.ask(Task::Census { max_levels: options.max_levels })? {
        cluster.census = census;
    }
    if cluster.census.rows == 0 {
        return Err(Error::data("there are no rows to train on"));
    }
    sample.stand_for(cluster.census.digest);

    let hashed = cluster.census.hashed();
    match (hashed.first(), options.solver) {
        (None, _) if !is_chosen => options.solver = Solver::Newton,
        (None, _) => {}
        (Some(&at), Solver::Newton) => {
            let problem = "has more levels than --max-levels; raise that, or --exclude it (--solver sgd hashes such columns)";
            return Err(
                Error::new(ErrorKind::Limit, problem).in_column(&cluster.recipe.features[at].name)
            );
        }
        (Some(_), _) => {
            observer(Event::Note(
                "some columns are hashed, so each part is fitted alone and the fits are averaged"
                    .to_owned(),
            ));
            cluster.census.check_references(&cluster.recipe)?;
            let is_whole = |rows| rows == cluster.census.rows || options.max_steps.is_some();
            let run = run(&options)?;
            return train::publish_average(&run, observer, || {
                match cluster.ask(Task::Fit { spec: run.on_part("").into(), hashed })? {
                    Answer::Average(average) if is_whole(average.rows()) => Ok(average.finish()),
                    _ => Err(executor::changed()),
                }
            });
        }
    }
    train::carry_out(&train::Run { cluster: Some(cluster), ..run(&options)? }, observer)
}
