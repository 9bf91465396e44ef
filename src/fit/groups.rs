//! The fit of each group under `--by`. It is Newton's method on whole passes, which all the groups of a round share.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Engine, Fit};
use crate::design::CONSTANT;
use crate::encode::{Recipe, Terms, Variable};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::exec::{GroupKey, GroupQuery, GroupSums};
use crate::infer::MOST_COVARIED_IN_A_GROUP;
use crate::linalg::Unwatched;
use crate::model::{Member, Provenance};
use crate::outcome::StopReason;
use crate::solver::stop::Rules;
use crate::solver::{Abilities, Alone, Coverage, SolverConfig};
use crate::spec::FitSpec;
use crate::stats::{Accumulator, Answer, Moments, Query, Request, RowSet};

/// A round needs at least this share of the groups' memory, as a divisor, or the rounds would be too many.
const LEAST_ROUND: u64 = 4;

#[derive(Debug, Serialize, Deserialize)]
pub struct Groups {
    /// What each group is fitted by.
    spec: FitSpec,
    /// The least hash that no round has covered, if any is left.
    next: Option<u64>,
    live: BTreeMap<GroupKey, Group>,
    fitted: Vec<Member>,
    /// Why each group that could not be fitted was not.
    pub failed: BTreeMap<String, String>,
    /// How many passes the groups have taken, and in how many rounds.
    pub passes: u64,
    pub rounds: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Group {
    terms: Arc<Terms>,
    moments: Moments,
    fit: Fit,
}

impl Groups {
    pub fn new(spec: FitSpec, are_any: bool) -> Self {
        let (live, fitted, failed) = Default::default();
        Self { spec, next: are_any.then_some(0), live, fitted, failed, passes: 0, rounds: 0 }
    }

    pub fn is_finished(&self) -> bool {
        self.next.is_none() && self.live.is_empty()
    }

    /// Returns the groups that have been fitted, in the order of their values.
    pub fn members(&self, by: &Variable) -> Vec<Member> {
        let mut all = self.fitted.clone();
        all.sort_by(|a, b| by.kind.compare(Some(&a.name), Some(&b.name)));
        all
    }
}

fn query(request: Request, is_first: bool) -> Query {
    // Sums are moved from one centre to another in the first pass, which takes a full matrix.
    let request = Request { is_full: request.is_full || is_first, ..request };
    Query {
        rows: RowSet::All,
        wants_moments: is_first,
        without_fold: None,
        will_repeat: false,
        requests: vec![request],
    }
}

impl Engine<'_> {
    fn group_setting(&self, terms: &Terms) -> SolverConfig {
        let setting = self.setting(self.fits[0], terms);
        SolverConfig {
            is_unsampled: true,
            abilities: Abilities { thinning: false, ..setting.abilities },
            ..setting
        }
    }

    /// Returns what the groups want of the next whole pass, unless they are finished.
    pub(super) fn ask_of_groups(&self, groups: &mut Groups) -> Result<Option<GroupQuery>> {
        if groups.is_finished() {
            return Ok(None);
        }
        let (recipe, share) = (&self.data.recipe, self.backend.share(RowSet::All));
        let blank = Terms::new(recipe.features.clone(), recipe.intercept, self.data.hash_bits);
        let newcomers = groups.next.filter(|_| groups.live.is_empty()).map(|first| {
            let mut fit = Fit::with_setting(groups.spec, &blank, &self.group_setting(&blank));
            (first, query(fit.request(&blank, &share), true))
        });
        let known = groups.live.iter_mut().map(|(key, Group { terms, fit, .. })| {
            (key.clone(), (terms.clone(), query(fit.request(terms, &share), false)))
        });
        let failed = groups.failed.iter().map(|it| (128 + it.0.len() + it.1.len()) as u64);
        let (all, held) = (
            self.backend.room_for_groups(),
            groups.fitted.iter().map(Member::bytes).chain(failed).sum::<u64>(),
        );
        if let Some((first, _)) = newcomers.as_ref().filter(|_| held > all - all / LEAST_ROUND) {
            // The hashes are spread evenly, so those that are covered tell how many groups there are.
            let growth = 2f64.powi(64) / (*first).max(1) as f64;
            let count = (groups.fitted.len() + groups.failed.len()) as f64 * growth;
            let wanted = (1.5 * crate::exec::GROUP_SHARE as f64 * held as f64 * growth) as u64;
            let problem = format!(
                "the memory limit is too small for the models of about {}; try --memory-limit {}MiB",
                counted(count as u64, "group"),
                wanted.div_ceil(1 << 20)
            );
            return Err(Error::new(ErrorKind::Limit, problem));
        }
        Ok(Some(GroupQuery {
            known: known.collect(),
            blank,
            newcomers,
            room: all.saturating_sub(held),
        }))
    }

    /// Hands each group its sums, and keeps the models of those that stop.
    pub(super) fn update_groups(&self, groups: &mut Groups, asked: &GroupQuery, sums: GroupSums) {
        groups.passes += 1;
        if asked.newcomers.is_some() {
            (groups.next, groups.rounds) = (sums.cut, groups.rounds + 1);
        }
        let (spec, setting, recipe, rules) =
            (groups.spec, self.group_setting(&asked.blank), &self.data.recipe, &self.rules);
        let mut live = std::mem::take(&mut groups.live);
        let parts =
            Vec::from_iter(sums.all.into_iter().map(|(key, sums)| (live.remove(&key), key, sums)));
        let stepped = self.backend.crew().map(parts, |(group, key, (terms, mut answer))| {
            let query = asked
                .known
                .get(&key)
                .map(|it| &it.1)
                .or(asked.newcomers.as_ref().map(|it| &it.1))?;
            let mut group = group.or_else(|| {
                let (mut terms, moments) = (terms?, std::mem::take(&mut answer.moments));
                terms.find_largest(&moments);
                let terms = Arc::new(terms);
                Some(Group { fit: Fit::with_setting(spec, &terms, &setting), terms, moments })
            })?;
            let outcome = group.step(&key.1, &query.requests[0], answer, recipe, rules);
            Some((key, outcome.map(|member| member.ok_or(Box::new(group)))))
        });
        for (key, outcome) in stepped.into_iter().flatten() {
            match outcome {
                Ok(Ok(member)) => groups.fitted.push(member),
                Ok(Err(group)) => _ = groups.live.insert(key, *group),
                Err(reason) => _ = groups.failed.insert(key.1, reason.to_owned()),
            }
        }
    }
}

impl Group {
    /// Takes a pass's sums. Returns the group's model if it has stopped, or fails with the reason that it has none.
    fn step(
        &mut self,
        name: &str,
        request: &Request,
        mut answer: Answer,
        recipe: &Recipe,
        rules: &Rules,
    ) -> std::result::Result<Option<Member>, &'static str> {
        const DIVERGED: &str = "the loss overflows";
        let Self { terms, moments, fit } = self;
        recipe
            .response
            .check_variety(fit.spec.objective.loss, &moments.terms[CONSTANT])
            .map_err(|_| "the target never varies")?;
        answer.grow(terms.count());
        let is_epoch = fit.span().is_in_epoch();
        fit.update(
            request,
            answer.sums.swap_remove(0),
            Coverage::Whole,
            (terms, moments),
            (&Unwatched, &Alone),
        )
        .map_err(|_| DIVERGED)?;
        if is_epoch {
            fit.end_epoch(terms, moments);
        }
        let reason = fit.stop_reason(rules);
        fit.review = None;
        match reason {
            None => Ok(None),
            Some(StopReason::NotConverged) => Err("the fit did not converge"),
            Some(_) => {
                fit.check_sound().map_err(|_| DIVERGED)?;
                let mut model =
                    fit.model(recipe, terms, moments, moments.rows, Provenance::default());
                model.covariance.take_if(|it| it.size() > MOST_COVARIED_IN_A_GROUP);
                model.is_sound().then(|| Some(Member::new(name.to_owned(), model))).ok_or(DIVERGED)
            }
        }
    }
}
