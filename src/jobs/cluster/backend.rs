//! The backend that has each whole pass answered by the executors.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::messages::{Returned, Task};
use super::{Cluster, executor};
use crate::error::Result;
use crate::exec::{Allowance, Backend, Caller, Reply, Threads, Validated, ValidationRequest};

use crate::solver::{Abilities, Share};
use crate::stats::{Query, RowSet};

pub struct Executors<'a> {
    pub cluster: &'a Cluster,
    /// The driver's own threads, which have the sample and the validation rows.
    pub driver: &'a Threads<'a>,
}

impl Backend for Executors<'_> {
    fn abilities(&self) -> Abilities {
        // Moving the rows costs more than their products do, so thinning would gain nothing.
        Abilities {
            mini_batches: false,
            feeds_rows: false,
            precision: true,
            thinning: false,
            rows: self.cluster.census.rows,
            keeps_sums: false,
        }
    }

    fn room_for_groups(&self) -> u64 {
        self.driver.room_for_groups()
    }

    fn room_to_factorise(&self) -> Allowance {
        self.driver.room_to_factorise()
    }

    fn share(&self, rows: RowSet) -> Share {
        let (share, all) = (self.driver.share(rows), self.cluster.census.rows);
        if rows == RowSet::Sample { share } else { Share { rows: all, rows_in_pass: all, ..share } }
    }

    fn answer(&self, query: &Query, caller: &mut dyn Caller) -> Result<Reply> {
        let census = &self.cluster.census;
        let hashed = BTreeSet::from_iter(census.hashed());
        if !hashed.is_subset(caller.work().0.hashed()) {
            return Ok(Reply::Outgrown(hashed));
        }
        if query.rows == RowSet::Sample {
            return self.driver.answer(query, caller);
        }
        census.complete(caller.work().0, self.driver.data.limits)?;
        self.driver.make_room(query, caller)?;
        let terms = caller.work().0.clone().into();
        let groups = caller.work().1.groups.as_ref().map(|it| it.0.clone());
        match self.cluster.ask(Task::Query { terms, query: query.clone(), groups })? {
            Returned::Answer(answer, groups) if answer.counts.used == census.rows => {
                caller.work().1.groups = groups;
                Ok(Reply::Answered(*answer))
            }
            _ => Err(executor::changed()),
        }
    }

    fn validate(
        &self,
        asked: ValidationRequest,
        done: usize,
        take: &mut dyn FnMut(Validated) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Some((fold, model)) = asked.fold else {
            return self.driver.validate(asked, done, take);
        };
        if done == 0
            && let Returned::Scored(scored) =
                self.cluster.ask(Task::Score { model: model.clone().into(), fold })?
        {
            let _ = take(Validated {
                scores: vec![*scored],
                is_apart: false,
                total_rows: self.cluster.census.rows,
            })?;
        }
        Ok(())
    }
}
