//! Making the entries of some files from their rows.

use std::ops::ControlFlow::{self, Break, Continue};

use super::Question;
use super::entries::Kind;
use super::extrapolation::Entry;
use crate::encode::{Adopted, Portion};
use crate::error::Result;
use crate::event::{Event, Observer, Progress, Stage};
use crate::exec::{Chunk, plan};
use crate::jobs::train::state::{State, Unfinished};
use crate::jobs::train::tally::{Tally, Wanted};
use crate::jobs::train::{Pause, Trainer, memory};
use crate::solver::LEAST_OUTLIER_SHARE;
use crate::stats::{Curvature, Request, Sums, Weighting};

impl Trainer<'_> {
    /// Makes their main entries, or those `for_gram`. Breaks if `pause` asks to.
    pub(super) fn read_files(
        &self,
        files: &[usize],
        for_gram: bool,
        question: &mut Question,
        state: &mut State,
        observer: Observer,
        pause: Pause,
    ) -> Result<ControlFlow<()>> {
        let (cache, asked) = (question.cache, question.request);
        let kind = question.gram.filter(|_| for_gram).unwrap_or(question.main);
        // An entry has all that any later request may want.
        let request = Request {
            curvature: if kind == Kind::Precise { Curvature::Precise } else { Curvature::Exact },
            weighting: match kind {
                Kind::Expected => Weighting::Expected,
                _ => Weighting::Observed { outlier_share: LEAST_OUTLIER_SHARE },
            },
            coef: question.coef(state),
            wants_moments: true,
            null: Some(cache.null.get()),
            dispersion: asked.dispersion.or(Some(1.0)),
            ..asked.clone()
        };
        let chunks_of = |file: usize| &self.data.training[cache.files[file].chunks.clone()];
        let mut left = files.to_vec();
        left.sort_by_key(|&file| cache.name(file, kind) != state.pass.unfinished.name);
        let total_rows = files.iter().map(|&file| plan::total_rows(chunks_of(file))).sum();
        let (stage, mut rows, mut done) = (Stage::Epoch(state.epochs + 1), 0, 0);

        while let Some(&first) = left.get(done) {
            if state.pass.unfinished.name != cache.name(first, kind) {
                state.pass.unfinished = Unfinished::default();
            }
            let chunks = left[done..].iter().flat_map(|&file| chunks_of(file));
            let chunks = Vec::from_iter(chunks.skip(state.pass.unfinished.merged).cloned());
            self.make_room(state, kind == Kind::Precise, observer)?;
            let usual_bytes =
                memory::usual_bytes(&state.terms, &request, &Wanted::Sums, &self.data);
            let (mut task, mut paused) = (self.task(state, &request, Wanted::Sums), false);
            task.guess.take_if(|_| question.main == Kind::Precise);
            let merge = |chunk: &Chunk, tally: Tally| {
                let renumber = match state.terms.adopt(&tally.findings, task.limits)? {
                    Adopted::Terms(renumber) if state.terms.count() <= task.room => renumber,
                    _ => return Ok(Break(())),
                };
                let (file, unfinished) = (left[done], &mut state.pass.unfinished);
                unfinished.name = cache.name(file, kind);
                unfinished.sums.merge(&tally.sums, &renumber);
                unfinished.sums.moments.merge(&tally.sums.moments, &renumber);
                unfinished.counts.merge(&tally.counts);
                unfinished.merged += 1;
                if unfinished.merged == chunks_of(file).len() {
                    self.finish_file(file, for_gram, question, state)?;
                    done += 1;
                }
                rows += chunk.len();
                observer(Event::Progress(Progress { stage, rows, total_rows, loss: None }));
                paused = pause(state)?;
                Ok(if paused { Break(()) } else { Continue(()) })
            };
            self.pipeline.run(
                &chunks,
                usual_bytes,
                |chunk, cursor| task.tally(chunk, cursor),
                merge,
            )?;
            if paused {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    fn finish_file(
        &self,
        file: usize,
        for_gram: bool,
        question: &mut Question,
        state: &mut State,
    ) -> Result<()> {
        let Unfinished { mut sums, counts, .. } = std::mem::take(&mut state.pass.unfinished);
        let (cache, coef) = (question.cache, question.coef(state));
        sums.grow(state.terms.count());
        if !for_gram && !cache.read.borrow().contains(&file) {
            self.check_forecast(file, &sums, question, state)?;
        }
        let portion = Portion::new(&state.terms, &coef, sums, counts);
        let kind = match question.gram.filter(|_| for_gram) {
            Some(kind) => kind,
            None => question.kind_for(&portion.enrol(&mut state.terms, self.limits())?),
        };
        question.fresh.insert((file, for_gram));
        cache.put(file, kind, &Entry { portion, null: cache.null.get() })
    }

    /// Compares what the file's old entry extrapolated, if it has one, with its `real` sums.
    fn check_forecast(
        &self,
        file: usize,
        real: &Sums,
        question: &Question,
        state: &mut State,
    ) -> Result<()> {
        if let Some((mut entry, places)) = self.main_entry(question, file, state)? {
            entry.portion.recentre(&state.terms);
            let (coef, null) = (question.coef(state), question.cache.null.get());
            let doubt = entry.extrapolate(
                &coef,
                null,
                &places,
                &state.terms,
                self.options.fit.objective.loss,
            );
            question.cache.checks.borrow_mut().add((&entry.portion.sums, doubt), &places, real);
        }
        Ok(())
    }
}
