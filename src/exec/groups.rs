//! Summing each group's rows apart, in the pass that sums them all.
//!
//! A group has terms and centres of its own, as it would if its rows were the only ones. Groups are ordered by the
//! hashes of their names. Those that a pass has no memory for are cut off from the end of that order, and wait for a
//! later *round*. No group's sums depend on which others are summed with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::Summer;
use crate::design::triangle;
use crate::encode::{Encoded, Limits, Portion, Terms};
use crate::error::{Error, ErrorKind, Result};
use crate::stats::{Accumulator, Answer, Query};

/// The groups may take this share of the memory limit, as a divisor. One chunk's sums take that share of it again.
pub const GROUP_SHARE: u64 = 4;
/// A group's centres are chosen from this many of its values in each chunk.
const CENTRE_SAMPLE: usize = 9;

/// The hash of a group's name, and the name.
pub type GroupKey = (u64, String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupQuery {
    /// The terms of a group that has had no rows.
    pub blank: Terms,
    /// The groups whose first pass is behind them, with their terms.
    pub known: BTreeMap<GroupKey, (Arc<Terms>, Query)>,
    /// In the first pass of a round, the least hash that is wanted and what to sum for each such group.
    pub newcomers: Option<(u64, Query)>,
    /// The memory for the round's groups.
    pub room: u64,
}

/// The sums of the groups so far.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GroupSums {
    /// The least hash that there has been no room for.
    pub cut: Option<u64>,
    /// Each group's answer, and in its first pass its terms.
    pub all: BTreeMap<GroupKey, (Option<Terms>, Answer)>,
    /// The memory that the newcomers will take to fit.
    cost: u64,
}

/// The sums of the groups in some rows.
#[derive(Default)]
pub struct GroupParts {
    cut: Option<u64>,
    known: Vec<(GroupKey, Answer)>,
    newcomers: Vec<(GroupKey, Portion)>,
}

impl GroupQuery {
    /// Returns the most memory that it takes to fit a group that has this many terms.
    fn cost(&self, terms: usize) -> u64 {
        (8192 + 768 * self.blank.features.len() + 768 * terms + 64 * triangle(terms)) as u64
    }

    /// Sums the groups of `batches`.
    pub fn sum(&self, batches: Vec<Encoded>) -> Result<GroupParts> {
        let (mut parts, mut cost) = (GroupParts::default(), 0);
        if batches.is_empty() {
            return Ok(parts);
        }
        let encoded = Encoded::concat(batches);
        let keyed = |(name, rows): (Option<&str>, _)| {
            Some(((XxHash3_64::oneshot(name?.as_bytes()), name?.to_owned()), rows))
        };
        let is_wanted = |(key, _): &(GroupKey, Vec<u32>)| {
            self.known.contains_key(key) || self.newcomers.as_ref().is_some_and(|it| it.0 <= key.0)
        };
        let mut groups = Vec::from_iter(encoded.groups().filter_map(keyed).filter(is_wanted));
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let (keys, rows): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        for (key, rows) in keys.into_iter().zip(encoded.of_groups(&rows)) {
            if let Some((terms, query)) = self.known.get(&key) {
                let mut summer = Summer::new(terms, query, 0, 0, 0);
                summer.add(&rows, |binder| match binder.count() > terms.count() {
                    true => Err(Error::data("the rows changed from one pass to the next")),
                    false => Ok(true),
                })?;
                parts.known.push((key, summer.answer));
            } else if let Some((_, query)) = &self.newcomers {
                let mut summer = Summer::new(&self.blank, query, 0, 0, 0);
                summer.binder.centre_sample = CENTRE_SAMPLE;
                summer.add(&rows, |binder| {
                    cost += self.cost(binder.count());
                    Ok(cost <= self.room)
                })?;
                if cost > self.room {
                    parts.cut = Some(key.0);
                    break;
                }
                parts
                    .newcomers
                    .push((key, Portion::of_new_terms(&summer.binder.findings, summer.answer)));
            }
        }
        Ok(parts)
    }
}

impl GroupParts {
    pub fn bytes(&self) -> usize {
        let known = self.known.iter().map(|it| it.1.bytes());
        known.chain(self.newcomers.iter().map(|it| it.1.bytes())).map(|it| it + 2048).sum()
    }
}

impl From<GroupSums> for GroupParts {
    fn from(sums: GroupSums) -> Self {
        let mut parts = Self { cut: sums.cut, ..Self::default() };
        for (key, (terms, answer)) in sums.all {
            match terms {
                Some(terms) => parts.newcomers.push((key, Portion::new(&terms, &[], answer))),
                None => parts.known.push((key, answer)),
            }
        }
        parts
    }
}

impl GroupSums {
    pub fn merge(&mut self, parts: GroupParts, query: &GroupQuery) -> Result<()> {
        for (key, answer) in parts.known {
            self.all.entry(key).or_default().1.merge_alike(answer);
        }
        let Some((_, asked)) = &query.newcomers else { return Ok(()) };
        self.cut = self.cut.into_iter().chain(parts.cut).min();
        self.make_room(query);
        for (key, mut portion) in parts.newcomers {
            if self.cut.is_some_and(|cut| cut <= key.0) {
                break;
            }
            let (terms, answer) = self.all.entry(key).or_default();
            self.cost -= terms.as_ref().map_or(0, |it| query.cost(it.count()));
            let terms = terms.get_or_insert_with(|| query.blank.clone());
            let renumber = portion.enrol(terms, Limits::NONE)?;
            portion.recentre(terms, asked.requests[0].coding);
            answer.merge(portion.into_answer(), &renumber);
            self.cost += query.cost(terms.count());
            self.make_room(query);
        }
        match self.all.is_empty() && self.cut.is_some() {
            true => Err(Error::new(
                ErrorKind::Limit,
                "the memory limit is too small to fit one group; raise --memory-limit, or use fewer levels",
            )),
            false => Ok(()),
        }
    }

    /// Drops the groups that are past the cut, which it moves back until the rest have room.
    fn make_room(&mut self, query: &GroupQuery) {
        while let Some(last) = self
            .all
            .last_entry()
            .filter(|it| self.cost > query.room || self.cut.is_some_and(|cut| cut <= it.key().0))
        {
            let ((hash, _), (terms, _)) = last.remove_entry();
            self.cost -= terms.map_or(0, |it| query.cost(it.count()));
            self.cut = Some(self.cut.map_or(hash, |cut| cut.min(hash)));
        }
    }
}
