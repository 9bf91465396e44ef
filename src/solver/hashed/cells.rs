//! What epoch 1 keeps for each slot of the hash table, and for each indicator term.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::ElasticNet;
use crate::design::{Coded, Floats, Slots};
use crate::solver::penalty::soft_threshold;

/// A level's weight before the L1 penalty shrinks it, and the curvature of its rows so far. Side by
/// side, they cost one fetch from memory. No update touches a level that its rows lack: both
/// penalties are applied when a weight is read (McMahan and others, 2013).
pub type Cell = [f32; 2];

#[derive(Clone, Debug)]
pub struct Cells {
    bits: u32,
    slots: Vec<Cell>,
    terms: Vec<Cell>,
}

pub fn weight([unshrunk, curvature]: Cell, penalty: ElasticNet) -> f64 {
    match penalty.l1 {
        0.0 => unshrunk.into(),
        l1 => soft_threshold(unshrunk.into(), l1 / (penalty.l2 + f64::from(curvature))),
    }
}

impl Cells {
    pub fn new(bits: u32) -> Self {
        let slots = vec![[0.0; 2]; 1 << bits];
        // Slots are visited at random, and with small pages nearly every visit walks the page
        // tables.
        #[cfg(target_os = "linux")]
        // SAFETY: the advice changes no contents, and is refused if the range is not mapped.
        unsafe {
            let start = slots.as_ptr().map_addr(|it| it.next_multiple_of(1 << 16));
            let length = size_of_val(slots.as_slice()).saturating_sub(1 << 16);
            libc::madvise(start.cast_mut().cast(), length, libc::MADV_HUGEPAGE);
        }
        Self { bits, slots, terms: Vec::new() }
    }

    /// Returns the memory that the cells take, with the copies that are made of the slots in use.
    pub fn bytes(bits: u32, used: u64) -> u64 {
        (8 << bits) + 16 * used
    }

    pub fn grow(&mut self, terms: usize) {
        self.terms.resize(terms.max(self.terms.len()), [0.0; 2]);
    }

    /// Returns the cells that `column`'s places refer to.
    pub fn of(&mut self, column: &Coded) -> &mut [Cell] {
        if column.is_hashed { &mut self.slots } else { &mut self.terms }
    }

    pub fn terms(&self) -> &[Cell] {
        &self.terms
    }

    /// Returns the slots that some row has fallen in, and their cells.
    pub fn used(&self) -> (Slots, impl Iterator<Item = Cell>) {
        let used = || self.slots.iter().enumerate().filter(|(_, cell)| cell[1] > 0.0);
        (Slots::new(self.bits, used().map(|(slot, _)| slot)), used().map(|(_, &cell)| cell))
    }
}

impl Serialize for Cells {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (slots, cells) = self.used();
        let mut values = Vec::with_capacity(2 * slots.count());
        values.extend(cells.flatten());
        (slots, Floats(values), Floats(self.terms.concat())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (slots, Floats(values), Floats(terms)) =
            <(Slots, Floats, Floats)>::deserialize(deserializer)?;
        let mut cells = Self { terms: terms.as_chunks().0.to_vec(), ..Self::new(slots.bits()) };
        slots.used().zip(values.as_chunks().0).for_each(|(slot, &cell)| cells.slots[slot] = cell);
        Ok(cells)
    }
}
