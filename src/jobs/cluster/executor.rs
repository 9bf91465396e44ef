//! Answering one question for one part of the rows.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};

use super::Census;
use super::messages::{Question, Returned, Task, decode, encode};
use crate::encode::{Encoded, Holdout, Part, Reads, Recipe, Tallied, Terms};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{GroupQuery, GroupSums, Summer, plan};
use crate::model::{Scored, Scorer};

use crate::source::{Access, Catalog, Cursor, Folders, Found, Frame, Host, Lake, Skipped};
use crate::spec::{InputSpec, Machine, Resources};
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
    let recipe = question.recipe();
    let batches = batches.map(|it| it.map_err(|error| Error::new(ErrorKind::Io, error)));
    let returned = match question.task {
        Task::Tally => {
            let (mut tally, recipe) = recipe.for_tally(&Tallied::default(), true);
            let add = |encoded: &Encoded| {
                tally.add(encoded);
                Ok(())
            };
            read(&recipe, name, batches, add).map(|_| Returned::Tally(tally))
        }
        Task::Score { model, fold } => {
            let (scorer, mut scored) = (Scorer::new(&model, Reads::Everything), Scored::default());
            let add = |encoded: &Encoded| {
                encoded
                    .of_fold(Some(fold), true)
                    .iter()
                    .for_each(|it| scored.add(&scorer, it, |_| {}));
                Ok(())
            };
            read(&recipe, name, batches, add).map(|_| Returned::Scored(scored.into()))
        }
        Task::Census { max_levels } => {
            let mut census = Census::new(&recipe, max_levels);
            let add = |encoded: &Encoded| {
                census.add(encoded, &recipe);
                Ok(())
            };
            read(&recipe, name, batches, add).map(|_| Returned::Census(census))
        }
        Task::Query { terms, query, groups } => {
            sum(&recipe, &terms, (&query, groups), name, batches)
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
    (query, groups): (&Query, Option<Arc<GroupQuery>>),
    name: &str,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<Returned> {
    // Nothing is thinned on a cluster, so neither the seed nor the rows' places matter.
    let mut summer = Summer::new(terms, query, 0, 0, 0);
    let (mut groups, mut waiting) =
        (groups.map(|it| (it, GroupSums::default())), Vec::<Encoded>::new());
    let chunk_rows = plan::grouped_chunk_rows(plan::batch_rows(recipe.width()), recipe.width());
    let counts = read(recipe, name, batches, |encoded| {
        let Some(encoded) = &encoded.of_fold(query.without_fold, false) else { return Ok(()) };
        if let Some((query, sums)) = &mut groups {
            waiting.push(Encoded::clone(encoded));
            if waiting.iter().map(|it| it.rows as u64).sum::<u64>() >= chunk_rows {
                sums.merge(query.sum(std::mem::take(&mut waiting))?, query)?;
            }
        }
        summer.answer.compact();
        summer.add(
            encoded,
            |binder| if binder.count() > terms.count() { Err(changed()) } else { Ok(true) },
        )
    })?;
    summer.answer.compact();
    if let Some((query, sums)) = &mut groups {
        sums.merge(query.sum(waiting)?, query)?;
    }
    Ok(Returned::Answer(Answer { counts, ..summer.answer }.into(), groups))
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
    let access = Access {
        wants: recipe.wants(&spec.filters, &[]),
        spec,
        machine,
        host: Host::default(),
        pins: Vec::new(),
    };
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
            let mut encoded = recipe.select(&piece, Holdout::None, Part::Training, &mut counts)?;
            // Each frame numbers its rows from 0, and the folds go by their numbers in the whole part.
            if let Some(folds) = recipe.folds.as_ref().filter(|it| it.by.is_none()) {
                encoded.outcomes.folds =
                    Some(folds.of_numbers(name, counts.used - encoded.rows as u64..counts.used));
            }
            if encoded.rows > 0 { take(&encoded) } else { Ok(()) }
        });
        read.map_err(|error| {
            error.row().into_iter().fold(error, |it, row| it.at_row(before + row - 1))
        })?;
    }
    Ok(counts)
}
