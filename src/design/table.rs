//! The weights of hashed levels. Only the slots that training rows fell in take any room.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_bytes::ByteBuf;

use super::Coded;

/// The largest table size in bits, so that a slot, or a term numbered on from the slots, fits in 32
/// bits.
pub const MOST_HASH_BITS: u32 = 30;

/// The slots in use, of 2^`bits`. Each one's *index* is the number of those before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Slots {
    bits: u32,
    /// For each group of 32 slots, a bitmap of those in use, and how many are in use before the
    /// group.
    words: Vec<[u32; 2]>,
}

impl Slots {
    pub fn new(bits: u32, used: impl Iterator<Item = usize>) -> Self {
        let mut bitmap = vec![0; (1usize << bits).div_ceil(32)];
        used.for_each(|slot| bitmap[slot / 32] |= 1 << (slot % 32));
        Self::from_bitmap(bits, bitmap.into_iter())
    }

    fn from_bitmap(bits: u32, bitmap: impl Iterator<Item = u32>) -> Self {
        let mut count = 0;
        let word = |word: u32| {
            count += word.count_ones();
            [word, count - word.count_ones()]
        };
        Self { bits, words: bitmap.map(word).collect() }
    }

    pub fn bits(&self) -> u32 {
        self.bits
    }

    pub fn count(&self) -> usize {
        self.words.last().map_or(0, |[word, before]| (before + word.count_ones()) as usize)
    }

    pub fn index(&self, slot: u32) -> Option<u32> {
        Self::within(self.words[slot as usize / 32], slot)
    }

    fn within([word, before]: [u32; 2], slot: u32) -> Option<u32> {
        let bit = 1 << (slot % 32);
        (word & bit != 0).then_some(before + (word & (bit - 1)).count_ones())
    }

    /// Returns the slots in use, in ascending order.
    pub fn used(&self) -> impl Iterator<Item = usize> {
        let words = self.words.iter().enumerate().filter(|(_, [word, _])| *word != 0);
        words.flat_map(|(at, &[word, _])| {
            (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 32 * at + bit)
        })
    }

    /// Returns a bit for each slot, lowest first, under Zstandard. Model files hold these bytes.
    pub fn compressed_bitmap(&self) -> Vec<u8> {
        let bitmap = Vec::from_iter(self.words.iter().map(|[word, _]| word.to_le_bytes()));
        zstd::bulk::compress(bitmap.as_flattened(), 1).expect("compressing to memory cannot fail")
    }

    pub fn from_compressed_bitmap(bits: u32, compressed: &[u8]) -> Result<Self, String> {
        let length = 4 * (1usize << bits.min(MOST_HASH_BITS)).div_ceil(32);
        let bitmap = zstd::bulk::decompress(compressed, length).map_err(|it| it.to_string())?;
        if bits > MOST_HASH_BITS || bitmap.len() != length {
            return Err("the hash table is of the wrong size".to_owned());
        }
        Ok(Self::from_bitmap(bits, bitmap.as_chunks().0.iter().copied().map(u32::from_le_bytes)))
    }

    /// Returns the memory that the slots of a table of this size take, in their stored forms too.
    pub fn bytes(bits: u32) -> u64 {
        (1 << bits) * 3 / 4
    }
}

impl Serialize for Slots {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.bits, ByteBuf::from(self.compressed_bitmap())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Slots {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bits, bitmap) = <(u32, ByteBuf)>::deserialize(deserializer)?;
        Self::from_compressed_bitmap(bits, &bitmap).map_err(de::Error::custom)
    }
}

/// Millions of floats. They are serialised as runs of bytes, which is quick and copies little.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Floats(pub Vec<f32>);

const FLOATS_PER_RUN: usize = 1 << 12;

impl Serialize for Floats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.chunks(FLOATS_PER_RUN).map(|values| {
            ByteBuf::from(Vec::from_iter(values.iter().map(|it| it.to_le_bytes())).into_flattened())
        }))
    }
}

impl<'de> Deserialize<'de> for Floats {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let runs = Vec::<ByteBuf>::deserialize(deserializer)?;
        let mut values = Vec::with_capacity(runs.iter().map(|run| run.len() / 4).sum());
        for run in runs {
            values.extend(run.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        }
        Ok(Self(values))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub slots: Arc<Slots>,
    /// The weight of each slot in use. A level's coefficient is its weight times its feature's
    /// scale.
    pub weights: Arc<Floats>,
}

impl Table {
    /// Adds a hashed column's effects to `eta`, and returns each level's index if its slot is in
    /// use.
    pub fn add_effects(&self, column: &Coded, scale: f64, eta: &mut [f64]) -> Vec<Option<u32>> {
        // Each load misses the cache, and in a loop that does nothing else many are under way at
        // once.
        let words =
            Vec::from_iter(column.places.iter().map(|&slot| self.slots.words[slot as usize / 32]));
        let indices = Vec::from_iter(
            words.into_iter().zip(&column.places).map(|(word, &slot)| Slots::within(word, slot)),
        );
        let weight = |at: &Option<u32>| {
            self.weights.0.get(at.unwrap_or(u32::MAX) as usize).map_or(0.0, |&it| it)
        };
        let weights = Vec::from_iter(indices.iter().map(weight));
        column
            .add_effects(&Vec::from_iter(weights.into_iter().map(|it| scale * f64::from(it))), eta);
        indices
    }

    /// Returns the weight in `slot`, if it is in use.
    pub fn weight(&self, slot: u32) -> Option<f64> {
        self.slots.index(slot).map(|at| self.weights.0[at as usize].into())
    }

    pub fn is_sound(&self) -> bool {
        self.weights.0.len() == self.slots.count() && self.weights.0.iter().all(|it| it.is_finite())
    }
}
