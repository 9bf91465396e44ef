//! Converting what an update needs to and from its stored form.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::v2::{self, Packed};
use crate::design::{Coding, Floats};
use crate::linalg::Triangle;
use crate::model::{Effect, Fitted, LearntFile, LearntInputs, LearntTable, Posterior};
use crate::stats::{
    Fitness, Flat, Moment, Moments, Noise, NullSums, Past, PastColumn, Projection, SeparatedLevel,
};
use crate::store::frozen::Thawed;

fn pack(values: &[f64]) -> Packed {
    Packed::new(values, f64::to_le_bytes)
}

/// Returns the numbers, if there are `count` and all are finite.
fn unpack(packed: Packed, count: usize) -> Thawed<Vec<f64>> {
    let values = packed.unpack(f64::from_le_bytes)?;
    check(values.len() == count && values.iter().all(|it| it.is_finite())).map(|()| values)
}

fn check(is_sound: bool) -> Thawed<()> {
    is_sound.then_some(()).ok_or_else(|| "its sums do not fit its terms".to_owned())
}

impl v2::Posterior {
    pub fn freeze(Posterior { inputs, coding, centres, names, past }: &Posterior) -> Self {
        let LearntInputs { files, tables, texts, has_loose_files } = inputs;
        let Past {
            moments,
            coef,
            deviance,
            clipped,
            gradient,
            gram,
            flat,
            separated,
            null,
            fitness,
            noise,
            columns,
        } = past;
        let files = files.iter().flat_map(|it| [it.mark, it.cut_by[0], it.cut_by[1]]);
        let of_terms = moments.terms.iter().flat_map(|it| {
            [it.weight, it.target, it.sum, it.squares, it.furthest, it.is_narrow.into()]
        });
        let flat = flat.iter().map(|Flat { term, direction, sums }| v2::Flat {
            term: *term,
            direction: pack(direction),
            with_terms: pack(&sums.with_terms),
            with_directions: pack(&sums.with_directions),
        });
        let separated = separated.iter().map(|it| {
            let means = Vec::from_iter(it.means.iter().map(|&(term, mean)| (term as u32, 0, mean)));
            v2::SeparatedLevel {
                term: it.term,
                slope: it.slope,
                means: Packed::new(&means, Triangle::to_bytes),
            }
        });
        let columns = columns.values().map(|it| v2::PosteriorColumn {
            unit: it.unit,
            gradient: Packed::new(&it.gradient.0, f32::to_le_bytes),
            information: Packed::new(&it.information.0, f32::to_le_bytes),
        });
        Self {
            files: Packed::new(&Vec::from_iter(files), u64::to_le_bytes),
            tables: tables.iter().map(|it| (it.id, it.name, it.version, it.digest)).collect(),
            texts: texts.clone(),
            has_loose_files: *has_loose_files,
            is_penalised: *coding == Coding::Full,
            centres: centres.clone(),
            names: names.clone(),
            rows: moments.rows,
            offset: moments.offset,
            moments: pack(&Vec::from_iter(of_terms)),
            coef: pack(coef),
            deviance: *deviance,
            clipped: *clipped,
            gradient: pack(gradient),
            gram: Packed::new(&gram.0, Triangle::to_bytes),
            flat: flat.collect(),
            separated: separated.collect(),
            noise: [noise.dispersion, noise.left_out],
            null: [null.0, null.1.deviance, null.1.slope, null.1.curvature],
            pearson: fitness.pearson,
            curvature: fitness.curvature,
            columns: columns.collect(),
        }
    }

    /// Returns the posterior of `model`, whose table has the levels and their weights.
    pub fn thaw(self, model: &Fitted) -> Thawed<Posterior> {
        let (terms, gram) =
            (1 + self.centres.len() + self.names.len(), self.gram.unpack(Triangle::from_bytes)?);
        let numeric =
            model.features.iter().filter(|it| matches!(it.effect, Effect::Numeric { .. }));
        check(
            numeric.count() == self.centres.len()
                && self.names.iter().all(|it| it.0 < model.features.len()),
        )?;
        check(gram.iter().all(|&(row, column, _)| column <= row && (row as usize) < terms))?;
        let separated =
            self.separated.into_iter().map(|v2::SeparatedLevel { term, slope, means }| {
                let means = Vec::from_iter(
                    means.unpack(Triangle::from_bytes)?.into_iter().map(|it| (it.0 as usize, it.2)),
                );
                check(term < terms && means.iter().all(|it| it.0 < terms))
                    .map(|()| SeparatedLevel { term, slope, means })
            });
        let moment = |&[weight, target, sum, squares, furthest, narrow]: &[f64; 6]| Moment {
            weight,
            target,
            sum,
            squares,
            furthest,
            is_narrow: narrow != 0.0,
        };
        let of_terms = unpack(self.moments, 6 * terms)?.as_chunks().0.iter().map(moment).collect();
        let flat = self.flat.into_iter().enumerate().map(|(at, it)| {
            let sums = Projection {
                with_terms: unpack(it.with_terms, terms)?,
                with_directions: unpack(it.with_directions, at + 1)?,
            };
            check(it.term < terms).and(unpack(it.direction, terms).map(|direction| Flat {
                term: it.term,
                direction,
                sums,
            }))
        });
        let [at, deviance, slope, curvature] = self.null;
        let past = Past {
            moments: Moments { rows: self.rows, offset: self.offset, terms: of_terms },
            coef: unpack(self.coef, terms)?,
            deviance: self.deviance,
            clipped: self.clipped,
            gradient: unpack(self.gradient, terms)?,
            gram: Triangle(gram.into()),
            flat: flat.collect::<Thawed<_>>()?,
            separated: separated.collect::<Thawed<_>>()?,
            noise: Noise { dispersion: self.noise[0], left_out: self.noise[1] },
            null: (at, NullSums { deviance, slope, curvature }),
            fitness: Fitness { pearson: self.pearson, curvature: self.curvature, likelihood: 0.0 },
            columns: thaw_columns(self.columns, model)?,
        };
        let file =
            |&[mark, keep, validate]: &[u64; 3]| LearntFile { mark, cut_by: [keep, validate] };
        let inputs = LearntInputs {
            files: self.files.unpack(u64::from_le_bytes)?.as_chunks().0.iter().map(file).collect(),
            tables: self
                .tables
                .into_iter()
                .map(|(id, name, version, digest)| LearntTable { id, name, version, digest })
                .collect(),
            texts: self.texts,
            has_loose_files: self.has_loose_files,
        };
        Ok(Posterior {
            inputs,
            coding: if self.is_penalised { Coding::Full } else { Coding::Reference },
            centres: self.centres,
            names: self.names,
            past,
        })
    }
}

fn thaw_columns(
    stored: Vec<v2::PosteriorColumn>,
    model: &Fitted,
) -> Thawed<BTreeMap<usize, PastColumn>> {
    let Some(hashed) = &model.hashed else { return Ok(BTreeMap::new()) };
    let (runs, mut columns) = (hashed.table.slots.runs().zip(&hashed.priors), BTreeMap::new());
    for (((feature, run), prior), stored) in runs.zip(stored) {
        let floats = |packed: Packed| {
            let values = packed.unpack(f32::from_le_bytes)?;
            check(values.len() == run.keys.count()).map(|()| Arc::new(Floats(values)))
        };
        let Some(&Effect::Hashed { scale }) = model.features.get(feature).map(|it| &it.effect)
        else {
            break;
        };
        let column = PastColumn {
            keys: run.keys.clone(),
            scale,
            unit: stored.unit,
            prior_rows: Some(prior.rows),
            weights: Floats(hashed.table.weights.0[run.range()].to_vec()).into(),
            gradient: floats(stored.gradient)?,
            information: floats(stored.information)?,
        };
        columns.insert(feature, column);
    }
    check(columns.len() == hashed.table.slots.runs().count()).map(|()| columns)
}
