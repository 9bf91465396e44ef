//! The levels of one shrunk column, each known by the 64-bit hash that is its *key*.
//!
//! The keys are split into a fixed number of shards, and each shard numbers its own in the order that
//! they come. So shards can be filled side by side, with the same result as one after another.
//!
//! A level's *place* stays the same while more are added. Its *index* counts through the shards in turn,
//! and is for a list that is complete.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

const SHARD_BITS: u32 = 3;
const SHARDS: usize = 1 << SHARD_BITS;
/// The place or index of a level that is not in the list.
pub const ABSENT: u32 = u32::MAX;
/// The null level is stored, and hashed, as a byte that no UTF-8 text has.
pub const NULL_LEVEL: &[u8] = &[0xff];
/// This ends each stored name. No UTF-8 text has it either.
const NAME_END: u8 = 0xfe;

#[derive(Clone, Debug, Default, PartialEq)]
struct Shard {
    keys: Vec<u64>,
    /// An open-addressed table of each key's number plus 1. It is at most half full.
    buckets: Vec<u32>,
    names: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    shards: [Shard; SHARDS],
    /// Whether the levels' names have been given up, or were never known.
    is_nameless: bool,
    /// Whether some level found no room. Any level that is not in the list then shares another's place.
    pub is_shared: bool,
    /// How many times the levels occur in the rows.
    pub entries: u64,
}

/// How far a list of keys may grow.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Capacity {
    pub levels: usize,
    /// With more levels than this, their names are given up.
    pub named: usize,
}

impl Capacity {
    pub const UNLIMITED: Self = Self { levels: 1 << super::MOST_HASH_BITS, named: usize::MAX };
}

fn shard_of(key: u64) -> usize {
    (key >> (u64::BITS - SHARD_BITS)) as usize
}

impl Shard {
    fn home(&self, key: u64) -> usize {
        key as usize & self.buckets.len().wrapping_sub(1)
    }

    /// Returns the key's number, or else the empty bucket in which it belongs.
    fn search(&self, key: u64) -> Result<u32, usize> {
        let mut at = self.home(key);
        while let Some(number) = self.buckets.get(at).and_then(|it| it.checked_sub(1)) {
            if self.keys[number as usize] == key {
                return Ok(number);
            }
            at = self.home(at as u64 + 1);
        }
        Err(at)
    }

    fn push(&mut self, key: u64) -> u32 {
        self.keys.push(key);
        let first_new = match 2 * self.keys.len() > self.buckets.len() {
            true => 0,
            false => self.keys.len() - 1,
        };
        self.index_from(first_new);
        self.keys.len() as u32 - 1
    }

    /// Puts the keys from number `first` on in their buckets, which from 0 are made anew.
    fn index_from(&mut self, first: usize) {
        if first == 0 {
            self.buckets = vec![0; (2 * self.keys.len()).next_power_of_two()];
        }
        for number in first..self.keys.len() {
            let mut at = self.home(self.keys[number]);
            while self.buckets[at] != 0 {
                at = self.home(at as u64 + 1);
            }
            self.buckets[at] = number as u32 + 1;
        }
    }
}

impl Keys {
    pub fn count(&self) -> usize {
        self.shards.iter().map(|shard| shard.keys.len()).sum()
    }

    /// Returns a number that every place is below.
    pub fn places_end(&self) -> usize {
        SHARDS * self.shards.iter().map(|shard| shard.keys.len()).max().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        let of = |it: &Shard| 8 * it.keys.capacity() + 4 * it.buckets.len() + it.names.capacity();
        self.shards.iter().map(of).sum()
    }

    /// Returns each level's place and key, in the order of their indices.
    pub fn all(&self) -> impl Iterator<Item = (usize, u64)> {
        self.shards.iter().enumerate().flat_map(|(at, shard)| {
            shard.keys.iter().enumerate().map(move |(number, &key)| (number * SHARDS + at, key))
        })
    }

    /// Returns each level's name in the order of their indices, if the names are kept.
    pub fn names(&self) -> Option<impl Iterator<Item = Option<&str>>> {
        let stored =
            self.shards.iter().flat_map(|it| it.names.split_inclusive(|&it| it == NAME_END));
        (!self.is_nameless).then(|| stored.map(|name| str::from_utf8(&name[..name.len() - 1]).ok()))
    }

    /// Returns the place of each key, or [`ABSENT`].
    pub fn places(&self, keys: &[u64]) -> Vec<u32> {
        // Each load misses the cache, and in a loop that does nothing else many are under way at once.
        let first = |&key: &u64| {
            let shard = &self.shards[shard_of(key)];
            shard.buckets.get(shard.home(key)).map_or(ABSENT, |it| it.wrapping_sub(1))
        };
        let mut places = Vec::from_iter(keys.iter().map(first));
        let stored = |(&key, &number): (&u64, &u32)| {
            self.shards[shard_of(key)].keys.get(number as usize).map_or(key, |&it| it)
        };
        let stored = Vec::from_iter(keys.iter().zip(&places).map(stored));
        for ((place, &key), stored) in places.iter_mut().zip(keys).zip(stored) {
            let number = match stored == key {
                true => *place,
                false => self.shards[shard_of(key)].search(key).unwrap_or(ABSENT),
            };
            *place = if number == ABSENT { ABSENT } else { place_of(shard_of(key), number) };
        }
        places
    }

    /// Returns the place that a level with no room of its own shares.
    fn shared_place(&self, key: u64) -> u32 {
        let shards = (0..SHARDS).map(|step| (shard_of(key) + step) % SHARDS);
        let mut places = shards.filter_map(|at| {
            Some(place_of(at, key.checked_rem(self.shards[at].keys.len() as u64)? as u32))
        });
        places.next().unwrap_or(ABSENT)
    }

    /// Returns `first` plus the index of each key's level, or [`ABSENT`].
    pub fn indices(&self, keys: &[u64], first: usize) -> Vec<u32> {
        let mut end = first as u32;
        let starts = self.shards.each_ref().map(|shard| {
            end += shard.keys.len() as u32;
            end - shard.keys.len() as u32
        });
        let mut all = self.places(keys);
        for (found, &key) in all.iter_mut().zip(keys) {
            if *found == ABSENT && self.is_shared {
                *found = self.shared_place(key);
            }
            if *found != ABSENT {
                *found = starts[*found as usize % SHARDS] + (*found >> SHARD_BITS);
            }
        }
        all
    }

    /// Adds the keys that are new while there is room, and returns the place of each key. `name` gives
    /// the name of each by its position in `keys`, or `None` if that is not known.
    pub fn enrol<'a>(
        &mut self,
        keys: &[u64],
        name: impl Fn(usize) -> Option<Option<&'a str>>,
        capacity: Capacity,
    ) -> Vec<u32> {
        let (mut places, mut count) = (self.places(keys), self.count());
        for (at, (place, &key)) in places.iter_mut().zip(keys).enumerate() {
            if *place != ABSENT {
                continue;
            }
            let shard = &mut self.shards[shard_of(key)];
            *place = match shard.search(key) {
                Ok(number) => place_of(shard_of(key), number),
                Err(_) if count >= capacity.levels.max(1) => {
                    self.is_shared = true;
                    self.shared_place(key)
                }
                Err(_) => {
                    match name(at).filter(|_| !self.is_nameless) {
                        Some(name) => {
                            shard.names.extend(name.map_or(NULL_LEVEL, str::as_bytes));
                            shard.names.push(NAME_END);
                        }
                        None => self.is_nameless = true,
                    }
                    count += 1;
                    place_of(shard_of(key), shard.push(key))
                }
            };
        }
        self.is_nameless |= self.is_shared || count > capacity.named;
        self.shards.iter_mut().filter(|_| self.is_nameless).for_each(|it| it.names = Vec::new());
        places
    }

    /// Adds the levels of `other`.
    pub fn merge(&mut self, other: &Self, capacity: Capacity) {
        let (keys, names) = (Vec::from_iter(other.all().map(|it| it.1)), other.names());
        let names = names.map(Vec::from_iter);
        (self.is_shared, self.entries) =
            (self.is_shared || other.is_shared, self.entries + other.entries);
        self.enrol(&keys, |at| Some(names.as_ref()?[at]), capacity);
    }
}

fn place_of(shard: usize, number: u32) -> u32 {
    number << SHARD_BITS | shard as u32
}

impl Serialize for Shard {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let keys = Vec::from_iter(self.keys.iter().map(|key| key.to_le_bytes()));
        (Bytes::new(keys.as_flattened()), Bytes::new(&self.names)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Shard {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (keys, names) = <(ByteBuf, ByteBuf)>::deserialize(deserializer)?;
        let keys = Vec::from_iter(keys.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let mut shard = Self { keys, buckets: Vec::new(), names: names.into_vec() };
        if !shard.keys.is_empty() {
            shard.index_from(0);
        }
        Ok(shard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(count: u64) -> Vec<u64> {
        (1..=count).map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
    }

    #[test]
    fn each_level_has_its_own_index_and_name_until_there_is_no_room() {
        let (all, mut list) = (keys(1001), Keys::default());
        let capacity = Capacity { levels: 1000, named: 1000 };
        let names = Vec::from_iter(all.iter().map(|key| (*key != all[5]).then(|| key.to_string())));
        let places = list.enrol(&all[..300], |at| Some(names[at].as_deref()), capacity);
        assert_eq!(
            list.enrol(&all[..1000], |at| Some(names[at].as_deref()), capacity)[..300],
            places
        );
        let (indices, listed) = (list.indices(&all, 0), Vec::from_iter(list.names().unwrap()));
        (0..1000).for_each(|at| assert_eq!(listed[indices[at] as usize], names[at].as_deref()));
        assert_eq!(indices[1000], ABSENT);

        let shared = list.enrol(&all[1000..], |_| Some(None), capacity)[0] as usize;
        let index = list.all().position(|(place, _)| place == shared).unwrap();
        assert_eq!((list.indices(&all, 0)[1000], list.count()), (index as u32, 1000));
        assert!(list.is_shared && list.names().is_none());
    }
}
