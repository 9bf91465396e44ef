//! The slots of a model in format version 1, which all its columns share. A level's slot is the low
//! bits of its key.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_bytes::ByteBuf;

use super::MOST_HASH_BITS;

/// The slots in use, of 2^`bits`. Each one's *index* is the number of those before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Bitmap {
    bits: u32,
    /// For each group of 32 slots, a bitmap of those in use, and how many are in use before the
    /// group.
    words: Vec<[u32; 2]>,
}

impl Bitmap {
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

    pub fn index(&self, key: u64) -> Option<u32> {
        let slot = key as usize & ((1 << self.bits) - 1);
        let [word, before] = self.words[slot / 32];
        let bit = 1 << (slot % 32);
        (word & bit != 0).then_some(before + (word & (bit - 1)).count_ones())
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

    /// Returns the memory that the slots take, in their stored forms too.
    pub fn bytes(&self) -> usize {
        3 * size_of_val(self.words.as_slice())
    }
}

impl Serialize for Bitmap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.bits, ByteBuf::from(self.compressed_bitmap())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bitmap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bits, bitmap) = <(u32, ByteBuf)>::deserialize(deserializer)?;
        Self::from_compressed_bitmap(bits, &bitmap).map_err(de::Error::custom)
    }
}
