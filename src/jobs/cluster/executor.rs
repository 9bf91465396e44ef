//! Answering one question for one part of the rows.

use arrow::array::{RecordBatch, RecordBatchReader};

use super::answer::{Answer, Question, Task, decode, encode};
use super::{Assignment, Census};
use crate::encode::{Binder, Counts, Encoded, Holdout, Part, Recipe};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::plan;
use crate::filter::Filters;
use crate::model::Average;
use crate::random::{Purpose, Random};
use crate::source::{Access, Catalog, Cursor, Folders, Found, Frame, Lake, Skipped};
use crate::spec::{Machine, Resources};
use crate::stats::Sums;

pub fn changed() -> Error {
    Error::data(
        "the rows changed from one pass to the next; save the data frame, and train on that",
    )
}

/// For `batches`, which messages call `name`. It fails only if they can't be read, which another
/// try may cure: a fault in the rows is part of the answer.
pub fn answer(question: &[u8], name: &str, batches: impl RecordBatchReader) -> Result<Vec<u8>> {
    let question: Question = decode(question)?;
    let mut frame = Frame::new(name, batches.schema());
    let batches = batches.map(|it| it.map_err(|error| Error::new(ErrorKind::Io, error)));
    let recipe = question.recipe();
    let answered = match question.task {
        Task::Fit { spec, hashed } => (|| {
            frame.spill(&spec.resources)?;
            { batches }.try_for_each(|batch| frame.push(batch?))?;
            let host = crate::source::Host { frames: vec![frame.into()], ..Default::default() };
            let assignment = Some(Assignment { recipe, hashed });
            let fitted = crate::jobs::train::fit_part(crate::jobs::train::Run {
                spec: spec.on_part(name),
                host,
                cluster: None,
                assignment,
            })?;
            Ok(Answer::Average(Average::from(fitted).into()))
        })(),
        Task::Census { max_levels } => {
            let mut census = Census::new(&recipe, max_levels);
            let add = |encoded: &Encoded| {
                census.add(encoded, &recipe);
                Ok(())
            };
            read(&recipe, name, batches, add).map(|_| Answer::Census(census))
        }
        Task::Sums { ref terms, ref request } => {
            // Nothing is thinned, so nothing is drawn.
            let (mut sums, mut unused) = (Sums::default(), Random::new(0, Purpose::Thinning, 0, 0));
            let mut binder = Binder::new(terms);
            let add = |encoded: &Encoded| {
                let (batch, coded) = binder.bind(encoded);
                if binder.count() > terms.count() {
                    return Err(changed());
                }
                sums.add(
                    (&batch, &coded),
                    &encoded.outcomes,
                    terms.count(),
                    request,
                    (&mut unused, 0),
                );
                Ok(())
            };
            read(&recipe, name, batches, add).map(|counts| Answer::Sums(sums.into(), counts))
        }
    };
    match answered {
        Err(error) if error.kind() == ErrorKind::Io => Err(error),
        Err(error) => {
            Ok(encode(&Answer::Failed { kind: error.kind(), message: error.to_string() }))
        }
        Ok(answer) => Ok(encode(&answer)),
    }
}

/// Hands `take` the training rows. Each batch is a frame of its own, and goes before the next comes.
fn read(
    recipe: &Recipe,
    name: &str,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    mut take: impl FnMut(&Encoded) -> Result<()>,
) -> Result<Counts> {
    let (options, filters) = (crate::spec::InputSpec::default(), Filters::default());
    let (wants, machine) = (recipe.wants(&filters, &[]), Machine::new(&Resources::default()));
    let access = Access { spec: options.clone(), wants, machine, host: Default::default() };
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
            &mut Skipped::new(&options),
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
