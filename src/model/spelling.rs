//! What a model's levels tell of how text is spelt.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Effect, Fitted};
use crate::encode::{Hasher, Kind, Naming};
use crate::source::{Guide, NullWords};

impl Fitted {
    /// Hands `take` each column of this `kind` and each of its levels that is known by name, with those of shrunk features if `shrunk_too`.
    pub(super) fn each_level(
        &self,
        kind: Kind,
        shrunk_too: bool,
        mut take: impl FnMut(&String, &str),
    ) {
        for (at, fitted) in self.features.iter().enumerate() {
            let feature = fitted.feature();
            let columns = Vec::from_iter(
                feature.factors().map(|it| it.value.as_column().filter(|_| it.kind == kind)),
            );
            if columns.iter().all(Option::is_none) {
                continue;
            }
            let mut take_key = |key: &str| match columns[..] {
                [Some(column)] if !feature.is_product() => take(column, key),
                _ => columns
                    .iter()
                    .zip(feature.cell(key))
                    .filter_map(|(column, level)| column.zip(level))
                    .for_each(|(column, level)| take(column, &level)),
            };
            fitted.levels().iter().for_each(|it| take_key(&it.level));
            let Some(slots) = self
                .slots()
                .filter(|_| shrunk_too && matches!(fitted.effect, Effect::Hashed { .. }))
            else {
                continue;
            };
            match slots.run(at).and_then(|it| it.keys.names()) {
                Some(names) => names.flatten().for_each(take_key),
                None if feature.is_product() => {}
                None => {
                    let has = |word: &&str| {
                        slots.find(at, &[Hasher::new(&fitted.name).hash(Some(word))])
                            != [crate::design::ABSENT]
                    };
                    NullWords::ALL.words().filter(has).for_each(take_key);
                }
            }
        }
    }

    /// Returns how to read each column's text in CSV files and folders, so that it has the levels of training.
    pub fn guides(&self) -> HashMap<String, Guide> {
        let mut guides = HashMap::<String, Guide>::new();
        let mut add = |column: &String, level: &str| {
            let (word, is_padded) =
                (NullWords::of(level.as_bytes()), level.trim().len() < level.len());
            if word.has(NullWords::ALL) || is_padded {
                let guide = guides.entry(column.clone()).or_default();
                guide.levels = guide.levels | word;
                guide.padded.extend(
                    (is_padded && self.conventions.is_some()).then(|| level.as_bytes().to_vec()),
                );
            }
        };
        let values = self
            .features
            .iter()
            .flat_map(|it| &it.variables)
            .map(|it| &it.value)
            .chain([&self.response.target]);
        let label = self
            .response
            .target
            .as_column()
            .zip(self.response.positive.as_ref().map(|it| &it.label));
        values
            .clone()
            .flat_map(|it| it.compared_texts())
            .chain(label)
            .for_each(|(column, text)| add(column, text));
        self.each_level(Kind::TextLevels, true, add);
        let Some(conventions) = &self.conventions else {
            // A model of format version 1 must read its columns as it always has.
            for column in values.flat_map(|it| it.columns()) {
                let guide = guides.entry(column.clone()).or_default();
                (guide.nulls, guide.folders_keep_types) = (NullWords::ALL, true);
            }
            return guides;
        };
        for (column, naming) in &conventions.levels {
            let Naming::Text { null_words, text_words, .. } = naming else { continue };
            let guide = guides.entry(column.clone()).or_default();
            (guide.nulls, guide.levels) =
                (NullWords::of_all(null_words), guide.levels | NullWords::of_all(text_words));
        }
        guides
    }

    /// Returns the sets of levels that differ only in letter case or in spaces, each with its column.
    pub fn lookalikes(&self) -> Vec<(String, BTreeSet<String>)> {
        let mut all = BTreeMap::<(String, String), BTreeSet<String>>::new();
        // The levels of a shrunk column are often ids, in which case does matter.
        self.each_level(Kind::TextLevels, false, |column, level| {
            let plain = String::from_iter(level.split_whitespace()).to_lowercase();
            all.entry((column.clone(), plain)).or_default().insert(level.to_owned());
        });
        all.into_iter()
            .filter(|it| it.1.len() > 1)
            .map(|((column, _), levels)| (column, levels))
            .collect()
    }
}
