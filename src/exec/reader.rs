//! The reader stage: it feeds chunks to the workers' bounded channels, never more than memory
//! allows, and passes their results on in the plan's order.

use std::collections::BTreeMap;

use crossbeam_channel::{Receiver, Select, Sender};

use super::Budget;
use super::schedule::Scheduler;
use crate::error::Result;

/// The most chunks queued for one worker, so that it has work while this thread waits for a core.
pub const QUEUE_DEPTH: usize = 8;
/// The most chunks, per worker, by which scheduling may run ahead of the first unmerged chunk.
const WINDOW_PER_WORKER: usize = 128;

pub struct Done<T> {
    pub worker: usize,
    pub chunk: usize,
    pub bytes: u64,
    pub result: Result<T>,
}

pub struct Reader<'a, T> {
    pub schedule: Scheduler<'a>,
    pub chunks: usize,
    pub budget: Budget,
    /// Expected size of one chunk's result.
    pub usual_bytes: u64,
    pub queues: Vec<Sender<usize>>,
    pub done: Receiver<Done<T>>,
    pub ordered: Sender<Result<T>>,
}

impl<T> Reader<'_, T> {
    /// Runs until every result has been passed on, or their receiver has hung up.
    pub fn run(mut self) {
        let mut queued = vec![0; self.queues.len()];
        let mut waiting: BTreeMap<usize, Done<T>> = BTreeMap::new();
        let mut held_bytes = 0;
        let mut head = 0;
        while head < self.chunks {
            // A result that waits behind the first shows that the merge is the slower stage.
            self.feed(head, !waiting.contains_key(&(head + 1)), &mut queued, &mut held_bytes);
            let mut select = Select::new();
            let receiving = select.recv(&self.done);
            if waiting.contains_key(&head) {
                select.send(&self.ordered);
            }
            let ready = select.select();
            if ready.index() == receiving {
                let Ok(done) = ready.recv(&self.done) else { return };
                queued[done.worker] -= 1;
                held_bytes = held_bytes - self.budget.result + done.bytes;
                waiting.insert(done.chunk, done);
            } else if let Some(done) = waiting.remove(&head) {
                if ready.send(&self.ordered, done.result).is_err() {
                    return;
                }
                held_bytes -= done.bytes;
                head += 1;
            }
        }
    }

    /// Tops up the workers' queues. An unfinished chunk is charged the largest result size.
    /// A seek is worth its cost only while the merge `is_starved`.
    fn feed(&mut self, head: usize, is_starved: bool, queued: &mut [usize], held_bytes: &mut u64) {
        let fitting = (self.budget.results / self.usual_bytes.max(1)) as usize;
        let span = fitting.clamp(1, WINDOW_PER_WORKER * queued.len());
        // Near the end of a step, long queues would leave one worker to finish alone.
        let share = self.schedule.left() / (4 * queued.len());
        // An idle worker has its turn before any other is given a second chunk.
        let depths = (0..share.clamp(2, QUEUE_DEPTH)).map(|depth| (depth, false));
        for (depth, in_turn) in [(0, false), (0, is_starved)].into_iter().chain(depths.skip(1)) {
            for (worker, queued) in queued.iter_mut().enumerate().filter(|(_, has)| **has == depth)
            {
                // Always keep room for the first unmerged chunk, as nothing is freed before it.
                let kept = if self.schedule.is_given(head) { 0 } else { self.budget.result };
                let has_room = *held_bytes + self.budget.result + kept <= self.budget.results;
                let end = self.chunks.min(head + if has_room { span } else { 1 });
                let next = if in_turn { Scheduler::next_in_turn } else { Scheduler::next };
                if let Some(chunk) = next(&mut self.schedule, worker, head..end) {
                    // A worker hangs up only when the results are no longer wanted.
                    let _ = self.queues[worker].send(chunk);
                    *queued += 1;
                    *held_bytes += self.budget.result;
                }
            }
        }
    }
}
