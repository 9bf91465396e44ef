//! Answering one question for one part of the rows.

use std::num::NonZeroUsize;

use arrow::array::{RecordBatch, RecordBatchReader};

use super::Census;
use super::messages::{Question, Returned, Task, decode, encode};
use crate::encode::{Encoded, Holdout, Part, Recipe, Terms};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Reserved, Spiller, Summer, Threads, plan};
use crate::jobs::train;
use crate::linalg::Paging;
use crate::model::Average;
use crate::source::{Access, Catalog, Cursor, Folders, Found, Frame, Host, Lake, Skipped};
use crate::spec::{InputSpec, Machine, Resources, TrainSpec};
use crate::stats::{Answer, Counts, Query};

pub fn changed() -> Error {
    Error::data(
        "the rows changed from one pass to the next; save the data frame, and train on that",
    )
}

/// Answers `question` for `batches`, which messages call `name`. It fails only if they can't be
/// read, which another try may cure: a fault in the rows is part of the answer.
pub fn answer(question: &[u8], name: &str, batches: impl RecordBatchReader) -> Result<Vec<u8>> {
    let question: Question = decode(question)?;
    let (recipe, frame) = (question.recipe(), Frame::new(name, batches.schema()));
    let batches = batches.map(|it| it.map_err(|error| Error::new(ErrorKind::Io, error)));
    let returned = match question.task {
        Task::Census { max_levels } => {
            let mut census = Census::new(&recipe, max_levels);
            let add = |encoded: &Encoded| {
                census.add(encoded, &recipe);
                Ok(())
            };
            read(&recipe, name, batches, add).map(|_| Returned::Census(census))
        }
        Task::Query { terms, query } => {
            sum(&recipe, &terms, &query, name, batches).map(Returned::Answer)
        }
        Task::Fit { spec, hashed } => {
            let spec = spec.on_part(name);
            let fitted =
                spill(frame, &spec, batches).and_then(|host| fit(&spec, &host, recipe, hashed));
            fitted.map(|it| Returned::Average(it.into()))
        }
    };
    match returned {
        Err(error) if error.kind() == ErrorKind::Io => Err(error),
        Err(error) => {
            Ok(encode(&Returned::Failed { kind: error.kind(), message: error.to_string() }))
        }
        Ok(returned) => Ok(encode(&returned)),
    }
}

fn sum(
    recipe: &Recipe,
    terms: &Terms,
    query: &Query,
    name: &str,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<Answer> {
    // Nothing is thinned on a cluster, so neither the seed nor the rows' places matter.
    let mut summer = Summer::new(terms, query, 0, 0, 0);
    let counts = read(recipe, name, batches, |encoded| {
        summer.answer.compact();
        summer.add(
            encoded,
            |binder| if binder.count() > terms.count() { Err(changed()) } else { Ok(true) },
        )
    })?;
    Ok(Answer { counts, ..summer.answer })
}

/// Writes the rows to disk, since a whole fit reads them many times.
fn spill(
    mut frame: Frame,
    spec: &TrainSpec,
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<Host> {
    frame.spill(&spec.resources)?;
    batches.try_for_each(|batch| frame.push(batch?))?;
    Ok(Host { frames: vec![frame.into()], ..Host::default() })
}

/// Fits this part alone. The features `hashed` are hashed however few levels the part has.
fn fit(spec: &TrainSpec, host: &Host, recipe: Recipe, hashed: Vec<usize>) -> Result<Average> {
    let data = train::open_plainly(spec, host, Some(recipe))?;
    // The cluster gives each task one core.
    let threads = spec.resources.threads.or(Some(NonZeroUsize::MIN));
    let machine = Machine::new(&Resources { threads, ..spec.resources.clone() });
    let threads =
        Threads::new(&data, &[spec.fit], spec.order, machine, Reserved::default(), &mut |_| {})?;
    let engine = train::engine(spec, &data, &threads, host);
    let spiller = Spiller::new(&Machine::new(&spec.resources));
    let (_paging, mut state) = (Paging::new(spiller.clone()), engine.first_state(hashed));
    engine.run(&mut state, &mut |_| {}, &mut |_| spiller.check().map(|()| false))?;
    let model = state.fits[0].best.take().expect("a fit that is never paused ends with a model");
    Ok(Average::from((model, state.facts.counts)))
}

/// Hands `take` the training rows. Each batch is a frame of its own, and is freed before the next
/// is read.
fn read(
    recipe: &Recipe,
    name: &str,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    mut take: impl FnMut(&Encoded) -> Result<()>,
) -> Result<Counts> {
    let (spec, machine) = (InputSpec::default(), Machine::new(&Resources::default()));
    let access =
        Access { wants: recipe.wants(&spec.filters, &[]), spec, machine, host: Host::default() };
    let (mut counts, batch_rows) = (Counts::default(), plan::batch_rows(recipe.width()));
    for batch in batches {
        let (batch, before) = (batch?, counts.read());
        let mut frame = Frame::new(name, batch.schema());
        frame.push(batch)?;
        let files = [Found::of_frame(frame.into())];
        let lake = Lake::open(
            &files,
            Folders::default(),
            &access,
            &mut Skipped::new(&access.spec),
            &mut |_| {},
        )?;
        let catalog =
            Catalog::open(&lake, lake.all(), &recipe.columns, batch_rows, &access, &mut |_| {})?;
        let read = Cursor::default().read(&catalog, 0..catalog.rows, |piece| {
            let encoded = recipe.select(&piece, Holdout::None, Part::Training, &mut counts)?;
            if encoded.rows > 0 { take(&encoded) } else { Ok(()) }
        });
        read.map_err(|error| {
            error.row().into_iter().fold(error, |it, row| it.at_row(before + row - 1))
        })?;
    }
    Ok(counts)
}
