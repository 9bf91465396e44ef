//! The weights of hashed levels. Only the slots that training rows fell in take any room.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Coded;

/// So that a slot, or a term numbered on from the slots, fits in 32 bits.
pub const MOST_HASH_BITS: u32 = 30;

/// The slots in use, of 2^`bits`. Each one's *index* is the number of those before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Slots {
    bits: u32,
    /// Which of 32 slots are in use, and how many are before them.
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

    /// Ascending.
    pub fn used(&self) -> impl Iterator<Item = usize> {
        let words = self.words.iter().enumerate().filter(|(_, [word, _])| *word != 0);
        words.flat_map(|(at, &[word, _])| {
            (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 32 * at + bit)
        })
    }

    /// The memory that it takes, in its stored forms too.
    pub fn bytes(bits: u32) -> u64 {
        (1 << bits) * 3 / 4
    }
}

#[derive(Serialize, Deserialize)]
struct StoredSlots {
    bits: u32,
    /// A bit for each slot, lowest first, under Zstandard and Base64.
    used: String,
}

impl Serialize for Slots {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bitmap = Vec::from_iter(self.words.iter().map(|[word, _]| word.to_le_bytes()));
        let packed = zstd::bulk::compress(bitmap.as_flattened(), 1).map_err(ser::Error::custom)?;
        StoredSlots { bits: self.bits, used: STANDARD.encode(packed) }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Slots {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredSlots { bits, used } = StoredSlots::deserialize(deserializer)?;
        let length = 4 * (1usize << bits.min(MOST_HASH_BITS)).div_ceil(32);
        let packed = STANDARD.decode(used).map_err(de::Error::custom)?;
        let bitmap = zstd::bulk::decompress(&packed, length).map_err(de::Error::custom)?;
        if bits > MOST_HASH_BITS || bitmap.len() != length {
            return Err(de::Error::custom("the hash table is of the wrong size"));
        }
        Ok(Self::from_bitmap(bits, bitmap.as_chunks().0.iter().copied().map(u32::from_le_bytes)))
    }
}

/// Stored as their little-endian bytes in Base64, as a list of strings so that no whole copy is made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Floats(pub Vec<f32>);

const FLOATS_PER_STRING: usize = 3 << 10;

impl Serialize for Floats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.chunks(FLOATS_PER_STRING).map(|values| {
            STANDARD.encode(Vec::from_iter(values.iter().map(|it| it.to_le_bytes())).as_flattened())
        }))
    }
}

impl<'de> Deserialize<'de> for Floats {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let strings = Vec::<String>::deserialize(deserializer)?;
        let mut values = Vec::with_capacity(strings.iter().map(|it| it.len() * 3 / 16).sum());
        for string in strings {
            let bytes = STANDARD.decode(string).map_err(de::Error::custom)?;
            values.extend(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        }
        Ok(Self(values))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub slots: Arc<Slots>,
    /// For each slot in use. A level's coefficient is its weight times its feature's scale.
    pub weights: Arc<Floats>,
}

impl Table {
    /// Adds the effects of a hashed column, and gives each level's index if its slot is in use.
    pub fn add_effects(&self, column: &Coded, scale: f64, eta: &mut [f64]) -> Vec<Option<u32>> {
        // Each load misses the cache, and in a loop that does nothing else many are under way at once.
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

    pub fn is_sound(&self) -> bool {
        self.weights.0.len() == self.slots.count() && self.weights.0.iter().all(|it| it.is_finite())
    }
}
