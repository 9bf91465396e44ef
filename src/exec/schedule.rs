//! Which worker reads which chunk. This affects only the speed of a pass, never its result.

use std::ops::Range;

use super::Chunk;

/// The fewest consecutive chunks of a partition that are worth splitting, which costs a seek.
const SHORTEST_SHARED_STRETCH: usize = 4;

pub struct Scheduler<'a> {
    chunks: &'a [Chunk],
    given: Vec<bool>,
    left: usize,
    /// For each worker, the row at which its cursor will stand after the chunks given to it.
    positions: Vec<Option<u64>>,
}

impl<'a> Scheduler<'a> {
    pub fn new(chunks: &'a [Chunk], positions: Vec<Option<u64>>) -> Self {
        Self { chunks, given: vec![false; chunks.len()], left: chunks.len(), positions }
    }

    /// Returns how many chunks have not yet been given to a worker.
    pub fn left(&self) -> usize {
        self.left
    }

    pub fn is_given(&self, chunk: usize) -> bool {
        self.given[chunk]
    }

    /// Gives `worker` a chunk from `window`. It prefers the chunk that its cursor stands at, then
    /// the earliest that no cursor is heading for, then the middle of the longest stretch left.
    pub fn next(&mut self, worker: usize, window: Range<usize>) -> Option<usize> {
        let free = || window.clone().filter(|&at| !self.given[at]);
        let start = |at: usize| Some(self.chunks[at].rows.start);
        let follows = |at: usize| {
            let chunk = &self.chunks[at];
            at > window.start
                && !chunk.opens
                && !self.given[at - 1]
                && self.chunks[at - 1].rows.end == chunk.rows.start
        };
        let is_unclaimed = |&at: &usize| {
            self.chunks[at].opens || !(follows(at) || self.positions.contains(&start(at)))
        };
        let middle_of_longest = || {
            let free: Vec<usize> = free().collect();
            let longest =
                free.chunk_by(|_, &next| follows(next)).max_by_key(|stretch| stretch.len())?;
            (longest.len() >= SHORTEST_SHARED_STRETCH).then(|| longest[longest.len() / 2])
        };
        let chosen = free()
            .find(|&at| !self.chunks[at].opens && start(at) == self.positions[worker])
            .or_else(|| free().find(is_unclaimed))
            .or_else(middle_of_longest)?;
        Some(self.give(chosen, worker))
    }

    /// Gives `worker` the earliest chunk that is left in `window`, though that costs a seek. It is for a worker that would
    /// otherwise stand idle while another reads a whole partition through a window that memory keeps short.
    pub fn next_in_turn(&mut self, worker: usize, mut window: Range<usize>) -> Option<usize> {
        let is_cut_short = window.end < self.chunks.len();
        let chosen = window.find(|&at| is_cut_short && !self.given[at])?;
        Some(self.give(chosen, worker))
    }

    fn give(&mut self, chosen: usize, worker: usize) -> usize {
        self.given[chosen] = true;
        self.left -= 1;
        self.positions[worker] = Some(self.chunks[chosen].rows.end);
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::FilterOutcome;

    fn one_partition(chunks: u64) -> Vec<Chunk> {
        (0..chunks)
            .map(|at| Chunk {
                rows: at * 10..at * 10 + 10,
                opens: at == 0,
                outcome: FilterOutcome::KEPT,
            })
            .collect()
    }

    #[test]
    fn one_row_group_keeps_32_workers_busy_with_one_seek_each() {
        let chunks = one_partition(320);
        let mut schedule = Scheduler::new(&chunks, vec![None; 32]);
        let mut given = vec![Vec::new(); 32];
        for _ in 0..10 {
            for (worker, given) in given.iter_mut().enumerate() {
                given.push(schedule.next(worker, 0..320).expect("no worker is idle"));
            }
        }
        assert!(given.iter().all(|own| own.windows(2).all(|pair| pair[1] == pair[0] + 1)));
        assert_eq!(schedule.next(0, 0..320), None);
    }

    #[test]
    fn workers_take_turns_in_a_window_that_is_too_short_to_split() {
        let chunks = one_partition(20);
        let mut schedule = Scheduler::new(&chunks, vec![None; 2]);
        assert_eq!((schedule.next(0, 0..2), schedule.next(1, 0..2)), (Some(0), None));
        assert_eq!(schedule.next_in_turn(1, 0..20), None);
        assert_eq!(schedule.next_in_turn(1, 0..2), Some(1));
    }

    #[test]
    fn an_idle_worker_takes_its_turn_in_a_longer_window_that_another_has_queued() {
        let chunks = one_partition(20);
        let mut schedule = Scheduler::new(&chunks, vec![None; 2]);
        (0..7).for_each(|at| assert_eq!(schedule.next(0, 0..8), Some(at)));
        assert_eq!(schedule.next(1, 0..8), None);
        assert_eq!(schedule.next_in_turn(1, 0..8), Some(7));
    }

    #[test]
    fn a_chunk_is_left_to_the_cursor_that_stands_at_it() {
        let chunks = one_partition(4);
        let mut schedule = Scheduler::new(&chunks[1..], vec![None, Some(10)]);
        assert_eq!(schedule.next(0, 0..3), None);
        assert_eq!(schedule.next(1, 0..3), Some(0));
    }
}
