//! Seeded choices that stay the same from one release to the next.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use twox_hash::XxHash3_64;

/// What a random stream is for. Each purpose has its own stream, so none disturbs another.
#[derive(Clone, Copy)]
pub enum Purpose {
    ChunkOrder = 1,
    RowOrder = 2,
    Thinning = 3,
    Profile = 4,
}

pub struct Random(Xoshiro256PlusPlus);

impl Random {
    /// Returns the stream for one `place` in one epoch. It is made afresh each time, so there is no
    /// state to checkpoint.
    pub fn new(seed: u64, purpose: Purpose, epoch: u64, place: u64) -> Self {
        let key = [purpose as u64, epoch, place].map(u64::to_le_bytes);
        let seed = XxHash3_64::oneshot_with_seed(seed, key.as_flattened());
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Returns a random number in `0..bound`, with a bias under `bound` / 2⁶⁴.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.0.next_u64()) * bound as u128) >> 64) as usize
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
