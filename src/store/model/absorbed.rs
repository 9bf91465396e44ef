//! Converting absorbed effects to and from their stored form. It has the levels' names, from which their keys follow.

use std::sync::Arc;

use super::v2::{self, Packed};
use crate::design::{Absorbed, Capacity, Keys, NULL_LEVEL, Slots};
use crate::encode::Hasher;
use crate::model::{Effect, FittedFeature};
use crate::store::frozen::Thawed;

/// This ends each name. No UTF-8 text has it.
const NAME_END: u8 = 0xfe;
/// Names are hashed and listed this many at a time.
const BATCH: usize = 4096;

impl v2::Absorbed {
    pub fn freeze(Absorbed { slots, effects, separated, within_r2 }: &Absorbed) -> Self {
        let columns = slots.runs().map(|(feature, run)| {
            let mut names = Vec::new();
            for name in run.keys.names().into_iter().flatten() {
                names.extend(name.map_or(NULL_LEVEL, str::as_bytes));
                names.push(NAME_END);
            }
            v2::AbsorbedColumn {
                feature,
                levels: Packed::new(&names, u8::to_le_bytes),
                effects: Packed::new(&effects[run.range()], f64::to_le_bytes),
            }
        });
        Self {
            within_r2: *within_r2,
            separated: Packed::new(separated, u32::to_le_bytes),
            columns: columns.collect(),
        }
    }

    pub fn thaw(self, features: &[FittedFeature]) -> Thawed<Absorbed> {
        const DAMAGED: &str = "the absorbed effects are out of order";
        let (mut runs, mut all) = (Vec::<(usize, Arc<Keys>)>::new(), Vec::new());
        for v2::AbsorbedColumn { feature, levels, effects } in self.columns {
            let is_next = |it: &&FittedFeature| {
                matches!(it.effect, Effect::Hashed { .. })
                    && runs.last().is_none_or(|last| last.0 < feature)
            };
            let (hasher, mut keys) = (
                Hasher::new(&features.get(feature).filter(is_next).ok_or(DAMAGED)?.name),
                Keys::default(),
            );
            let text = levels.unpack(u8::from_le_bytes)?;
            let mut names = text
                .split_inclusive(|&it| it == NAME_END)
                .map(|it| str::from_utf8(&it[..it.len() - 1]).ok());
            while let batch @ [_, ..] = &Vec::from_iter(names.by_ref().take(BATCH))[..] {
                keys.enrol(
                    &Vec::from_iter(batch.iter().map(|&it| hasher.hash(it))),
                    |at| Some(batch[at]),
                    Capacity::UNLIMITED,
                );
            }
            let mut effects = effects.unpack(f64::from_le_bytes)?;
            if effects.len() != keys.count() {
                return Err(DAMAGED.to_owned());
            }
            all.reserve_exact(effects.len());
            all.append(&mut effects);
            runs.push((feature, keys.into()));
        }
        Ok(Absorbed {
            slots: Slots::new(runs).into(),
            effects: all.into(),
            separated: self.separated.unpack(u32::from_le_bytes)?.into(),
            within_r2: self.within_r2,
        })
    }
}
