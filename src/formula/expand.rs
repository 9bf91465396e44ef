//! Expanding the right-hand side of a formula into its list of terms.

use std::collections::BTreeSet;

use super::{Fault, Node};
use crate::error::Count;

/// The most terms that crossing may give.
const MOST_TERMS: usize = 50_000;
/// Limit on the total variables in all intermediate terms, which bounds the time taken.
const MOST_WORK: usize = 4_000_000;

#[derive(Debug)]
pub struct Expansion {
    /// Each term's variables, in the order written. Terms with fewer variables come first.
    pub terms: Vec<Vec<usize>>,
    /// The terms whose effects are to be shrunk.
    pub shrunk: Vec<Vec<usize>>,
    pub absorbed: Vec<Vec<usize>>,
    pub intercept: bool,
}

/// Terms in the order of their first appearance. `a:b` and `b:a` are the same term.
#[derive(Clone, Default)]
struct TermSet {
    written: Vec<Vec<usize>>,
    sorted: BTreeSet<Vec<usize>>,
}

fn sorted(term: &[usize]) -> Vec<usize> {
    let mut sorted = term.to_vec();
    sorted.sort_unstable();
    sorted
}

impl TermSet {
    fn add(&mut self, terms: impl IntoIterator<Item = Vec<usize>>) {
        self.written.extend(terms.into_iter().filter(|term| self.sorted.insert(sorted(term))));
    }

    fn of(variables: &[usize]) -> Self {
        let mut set = Self::default();
        set.add(variables.iter().map(|&variable| vec![variable]));
        set
    }

    fn variables(&self) -> usize {
        self.written.iter().map(Vec::len).sum()
    }
}

struct Expander<'a> {
    mentioned: &'a [usize],
    others: &'a [usize],
    intercept: bool,
    shrunk: TermSet,
    work: usize,
    /// Byte offset of the latest `.` or crossing, which is blamed if there are too many terms.
    at: usize,
}

pub(super) fn expand(
    right: &Node,
    absorbed: &[Vec<usize>],
    mentioned: &[usize],
    others: &[usize],
) -> Result<Expansion, Fault> {
    let mut expander =
        Expander { mentioned, others, intercept: true, shrunk: TermSet::default(), work: 0, at: 0 };
    let TermSet { written: mut terms, sorted } = expander.terms(right, Some(true))?;
    if !sorted.is_disjoint(&expander.shrunk.sorted) {
        let problem = "a term is both shrunk and not; write either id or (1 | id)";
        return Err(Fault(expander.at, problem.to_owned()));
    }
    terms.sort_by_key(Vec::len);
    let mut effects = TermSet::default();
    effects.add(absorbed.iter().map(|term| {
        TermSet::of(&Vec::from_iter(term.iter().map(|&it| mentioned[it]))).written.concat()
    }));
    Ok(Expansion {
        terms,
        shrunk: expander.shrunk.written,
        absorbed: effects.written,
        intercept: expander.intercept,
    })
}

impl Expander<'_> {
    /// Returns the terms of `node`. `is_added` says whether the node is added to the formula or
    /// removed from it, and is `None` inside an interaction.
    fn terms(&mut self, node: &Node, is_added: Option<bool>) -> Result<TermSet, Fault> {
        match node {
            Node::Variable(mention) => Ok(TermSet::of(&[self.mentioned[*mention]])),
            Node::Others(at) => {
                self.at = *at;
                self.spend(self.others.len())?;
                Ok(TermSet::of(self.others))
            }
            Node::Intercept(is_one, at) => {
                let crossed = || Fault(*at, "1 and 0 can only be added or taken away".to_owned());
                self.intercept = *is_one == is_added.ok_or_else(crossed)?;
                Ok(TermSet::default())
            }
            Node::Shrunk { effects, groups, at } => {
                if is_added != Some(true) {
                    return Err(Fault(*at, "shrunk effects can only be added".to_owned()));
                }
                let (intercept, earlier) = (
                    std::mem::replace(&mut self.intercept, true),
                    std::mem::take(&mut self.shrunk),
                );
                let (effects, groups) =
                    (self.terms(effects, Some(true))?, self.terms(groups, None)?);
                self.at = *at;
                let (slopes, has_own) = (self.cross(&effects, &groups, false)?, self.intercept);
                if !self.shrunk.written.is_empty() || (slopes.written.is_empty() && !has_own) {
                    let problem = "before the bar go 1 and columns, as in (1 | id) or (0 + x | id)";
                    return Err(Fault(*at, problem.to_owned()));
                }
                (self.intercept, self.shrunk) = (intercept, earlier);
                self.shrunk
                    .add(groups.written.into_iter().filter(|_| has_own).chain(slopes.written));
                Ok(TermSet::default())
            }
            Node::Sum(parts) => {
                let mut all = TermSet::default();
                for (adds, part) in parts {
                    let terms = self.terms(part, is_added.map(|outer| outer == *adds))?;
                    self.spend(terms.variables())?;
                    if *adds {
                        all.add(terms.written);
                    } else {
                        self.spend(all.variables())?;
                        all.sorted.retain(|term| !terms.sorted.contains(term));
                        all.written.retain(|term| all.sorted.contains(&sorted(term)));
                    }
                }
                Ok(all)
            }
            Node::Cross { parts, keeps_margins, at } => {
                let mut all = self.terms(&parts[0], None)?;
                for part in &parts[1..] {
                    let next = self.terms(part, None)?;
                    self.at = *at;
                    all = self.cross(&all, &next, *keeps_margins)?;
                }
                Ok(all)
            }
            Node::Power { base, order, at } => {
                let base = self.terms(base, None)?;
                let mut all = base.clone();
                self.at = *at;
                for _ in 1..(*order as usize).min(base.written.len()) {
                    all = self.cross(&all, &base, true)?;
                }
                Ok(all)
            }
        }
    }

    fn cross(
        &mut self,
        left: &TermSet,
        right: &TermSet,
        keeps_margins: bool,
    ) -> Result<TermSet, Fault> {
        let mut all = TermSet::default();
        if keeps_margins {
            self.spend(left.variables() + right.variables())?;
            all.add(left.written.iter().chain(&right.written).cloned());
        }
        for first in &left.written {
            for second in &right.written {
                self.spend(first.len() * second.len())?;
                let new = second.iter().filter(|variable| !first.contains(variable));
                all.add([first.iter().chain(new).copied().collect()]);
            }
            if all.written.len() > MOST_TERMS {
                return Err(self.too_many());
            }
        }
        Ok(all)
    }

    fn spend(&mut self, work: usize) -> Result<(), Fault> {
        self.work += work;
        if self.work > MOST_WORK { Err(self.too_many()) } else { Ok(()) }
    }

    fn too_many(&self) -> Fault {
        let most = Count(MOST_TERMS as u64);
        Fault(self.at, format!("this expands to too many terms; the limit is {most}"))
    }
}
