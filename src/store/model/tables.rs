//! Converting hash tables, and other long lists of numbers, to and from their stored forms.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::v2::Packed;
use super::{v1, v2};
use crate::design::{Bitmap, Capacity, Floats, Keys, Slots, Table};
use crate::model::FittedTable;
use crate::solver::FittedPrior;
use crate::store::frozen::{Frozen, Thawed, same_fields};

/// This many numbers make a whole number of Base64's groups, so the strings need no padding.
const NUMBERS_PER_STRING: usize = 3 << 10;

pub fn decode(text: String) -> Thawed<Vec<u8>> {
    STANDARD.decode(text).map_err(|error| error.to_string())
}

impl Packed {
    pub fn new<T: Copy, const N: usize>(values: &[T], bytes: fn(T) -> [u8; N]) -> Self {
        let encode = |values: &[T]| {
            STANDARD.encode(Vec::from_iter(values.iter().copied().map(bytes)).as_flattened())
        };
        Self(values.chunks(NUMBERS_PER_STRING).map(encode).collect())
    }

    pub fn unpack<T, const N: usize>(self, value: fn([u8; N]) -> T) -> Thawed<Vec<T>> {
        let mut values = Vec::with_capacity(self.0.iter().map(|it| it.len() * 3 / 4 / N).sum());
        for string in self.0 {
            values.extend(decode(string)?.as_chunks().0.iter().copied().map(value));
        }
        Ok(values)
    }
}

impl Frozen<Floats> for v1::Floats {
    fn freeze(Floats(values): &Floats) -> Self {
        Self(Packed::new(values, f32::to_le_bytes).0)
    }

    fn thaw(self) -> Thawed<Floats> {
        Packed(self.0).unpack(f32::from_le_bytes).map(Floats)
    }
}

impl Frozen<Arc<Floats>> for Packed {
    fn freeze(working: &Arc<Floats>) -> Self {
        Self::new(&working.0, f32::to_le_bytes)
    }

    fn thaw(self) -> Thawed<Arc<Floats>> {
        self.unpack(f32::from_le_bytes).map(|it| Floats(it).into())
    }
}

impl v1::Slots {
    pub fn thaw(self) -> Thawed<Slots> {
        Bitmap::from_compressed_bitmap(self.bits, &decode(self.used)?).map(Slots::Shared)
    }
}

/// Returns the table in the one of the two forms that can hold it.
pub fn freeze_table(table: &Table) -> (Option<v1::Table>, Option<v2::Table>) {
    if let Slots::Shared(bitmap) = &*table.slots {
        let slots =
            v1::Slots { bits: bitmap.bits(), used: STANDARD.encode(bitmap.compressed_bitmap()) };
        return (Some(v1::Table { slots, weights: Frozen::freeze(&*table.weights) }), None);
    }
    let columns = table.slots.runs().map(|(feature, run)| v2::Column {
        feature,
        is_shared: run.keys.is_shared,
        entries: run.keys.entries,
        levels: run.keys.names().map(|all| all.map(|name| name.map(str::to_owned)).collect()),
        keys: Packed::new(&Vec::from_iter(run.keys.all().map(|it| it.1)), u64::to_le_bytes),
        weights: Packed::new(&table.weights.0[run.range()], f32::to_le_bytes),
    });
    (None, Some(v2::Table(columns.collect())))
}

impl v1::Table {
    pub fn thaw(self) -> Thawed<Table> {
        Ok(Table { slots: self.slots.thaw()?.into(), weights: self.weights.thaw()?.into() })
    }
}

impl v2::Table {
    pub fn thaw(self) -> Thawed<Table> {
        let (mut features, mut all) = (Vec::new(), Vec::new());
        for v2::Column { feature, is_shared, entries, levels, keys, weights } in self.0 {
            let (stored, mut keys) = (keys.unpack(u64::from_le_bytes)?, Keys::default());
            (keys.is_shared, keys.entries) = (is_shared, entries);
            let name = |at: usize| Some(levels.as_ref()?.get(at)?.as_deref());
            keys.enrol(&stored, name, Capacity::UNLIMITED);
            let weights = weights.unpack(f32::from_le_bytes)?;
            let is_in_order = features.last().is_none_or(|&(last, _)| last < feature);
            if !is_in_order
                || weights.len() != stored.len()
                || !keys.all().map(|it| it.1).eq(stored)
            {
                return Err("the hash table is out of order".to_owned());
            }
            all.extend(weights);
            features.push((feature, Arc::new(keys)));
        }
        Ok(Table { slots: Slots::new(features).into(), weights: Floats(all).into() })
    }
}

same_fields!(v2::Prior = FittedPrior { feature, deviation, rows });

pub fn freeze_fitted(fitted: &FittedTable) -> (Option<v1::Hashed>, Option<v2::Shrunk>) {
    let &FittedTable { bits, prior_rows, ref priors, ref table } = fitted;
    let (shared, keyed) = freeze_table(table);
    (
        shared.map(|table| v1::Hashed { prior: prior_rows, table }),
        keyed.map(|table| v2::Shrunk { bits, prior_rows, priors: Frozen::freeze(priors), table }),
    )
}

impl v1::Hashed {
    pub fn thaw(self) -> Thawed<FittedTable> {
        let (bits, prior_rows) = (self.table.slots.bits, self.prior);
        Ok(FittedTable { bits, prior_rows, priors: Vec::new(), table: self.table.thaw()? })
    }
}

impl v2::Shrunk {
    pub fn thaw(self) -> Thawed<FittedTable> {
        let Self { bits, prior_rows, priors, table } = self;
        Ok(FittedTable { bits, prior_rows, priors: priors.thaw()?, table: table.thaw()? })
    }
}
