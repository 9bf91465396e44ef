//! The absorbed levels as the solver holds them, and how they move.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::design::{Absorbed, Capacity, Keys, Slots};
use crate::linalg::effects::{EVENTLESS, Incidence, Split, is_kept};
use crate::linalg::{add_scaled, dot};
use crate::solver::ADDED_EVENTS;
use crate::stats::EffectLevels;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Effects {
    pub all: Arc<Vec<EffectLevels>>,
    pub splits: Arc<Vec<Split>>,
    /// The length of a level's line.
    pub width: usize,
    /// Each level's last step, if a line search may take some of it back.
    steps: Arc<Vec<Vec<f64>>>,
    /// The mean of each effect over the rows that are kept. A level that is dropped has that effect.
    pub means: Vec<f64>,
    /// For each effect, the events that each level with none would expect at that mean.
    expected: Arc<Vec<Vec<(u32, f64)>>>,
}

/// A change to the effects. They are too large to copy, so it waits until nothing else holds them.
#[derive(Clone, Debug)]
pub enum Change {
    /// Adds this share of the last step again.
    Along(f64),
    Projected {
        incidence: Arc<Incidence>,
        lines: Arc<Vec<Vec<f64>>>,
        of_minors: Arc<Vec<f64>>,
        /// The Newton step of the terms, whose length is that of the lines, and the share of it that is taken.
        step: Vec<f64>,
        share: f64,
        is_final: bool,
    },
}

impl Effects {
    /// `rows` and `splits` are what pruning found.
    pub fn new(keys: Vec<Keys>, (rows, splits): (Vec<Vec<u32>>, Vec<Split>)) -> Self {
        let of = |(keys, rows): (Keys, Vec<u32>)| EffectLevels {
            keys: keys.into(),
            lines: vec![0.0; rows.len()],
            rows,
        };
        Self {
            means: vec![0.0; keys.len()],
            all: Vec::from_iter(keys.into_iter().zip(rows).map(of)).into(),
            width: 1,
            splits: splits.into(),
            ..Self::default()
        }
    }

    pub fn sizes(&self) -> Vec<usize> {
        self.all.iter().map(|it| it.rows.len()).collect()
    }

    /// Returns how many levels of each effect are kept.
    pub fn kept(&self) -> Vec<usize> {
        self.all.iter().map(|it| it.rows.iter().filter(|&&rows| is_kept(rows)).count()).collect()
    }

    /// Fits the effect that has the most levels by itself, from each level's total target and total exposure.
    pub fn start_from_rates(&mut self, totals: &[Vec<f64>]) {
        let major = (0..totals.len()).rev().max_by_key(|&it| totals[it].len()).unwrap_or(0);
        for (effect, [target, exposure]) in
            Arc::make_mut(&mut self.all)[major].lines.iter_mut().zip(totals[major].as_chunks().0)
        {
            *effect = Some((target / exposure).ln()).filter(|it| it.is_finite()).unwrap_or(0.0);
        }
        self.find_means();
    }

    /// Keeps the events that the levels with none expect, given their total slopes in `lines`.
    pub fn note_expected(&mut self, lines: &[Vec<f64>], width: usize, slope_per_event: f64) {
        let of = |(effect, lines): (&EffectLevels, &Vec<f64>)| {
            let eventless = (0..).zip(&effect.rows).filter(|it| *it.1 == EVENTLESS);
            eventless
                .map(|(place, _)| (place, lines[place as usize * width] / slope_per_event))
                .collect()
        };
        self.expected = Arc::new(self.all.iter().zip(lines).map(of).collect());
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Along(share) => self.step(share),
            Change::Projected { incidence, lines, of_minors, step, share, is_final } => {
                self.resize(step.len());
                self.add_projection(&incidence, &lines, &of_minors, &step);
                self.step(share);
                self.steps = if is_final { Arc::default() } else { self.steps.clone() };
            }
        }
        self.find_means();
    }

    fn step(&mut self, share: f64) {
        for (effect, steps) in Arc::make_mut(&mut self.all).iter_mut().zip(&*self.steps) {
            effect
                .lines
                .iter_mut()
                .step_by(self.width)
                .zip(steps)
                .for_each(|(it, step)| *it += share * step);
        }
    }

    /// Changes the length of the lines where they lie.
    pub fn resize(&mut self, width: usize) {
        let before = std::mem::replace(&mut self.width, width);
        for EffectLevels { rows, lines, .. } in
            Arc::make_mut(&mut self.all).iter_mut().filter(|_| width != before)
        {
            if width < before {
                (0..rows.len())
                    .for_each(|it| lines.copy_within(it * before..it * before + width, it * width));
            }
            lines.reserve_exact((rows.len() * width).saturating_sub(lines.len()));
            lines.resize(rows.len() * width, 0.0);
            lines.shrink_to_fit();
            for level in (0..rows.len()).rev().filter(|_| width > before) {
                lines.copy_within(level * before..(level + 1) * before, level * width);
                lines[level * width..][before..width].fill(0.0);
            }
        }
    }

    /// Adds the solution for the sums `lines` to the terms' effects, and works out each level's part of the Newton step.
    fn add_projection(
        &mut self,
        incidence: &Incidence,
        lines: &[Vec<f64>],
        of_minors: &[f64],
        step: &[f64],
    ) {
        let (width, sizes) = (self.width, self.sizes());
        self.steps = Arc::default();
        let (all, mut steps) = (
            Arc::make_mut(&mut self.all),
            Vec::from_iter(sizes.into_iter().map(|it| vec![0.0; it])),
        );
        let mut add = |effect: usize, level: usize, by: f64, line: &[f64]| {
            steps[effect][level] -= by * line[0];
            add_scaled(&mut all[effect].lines[level * width..][1..width], by, &line[1..]);
        };
        let (major, levels) = incidence.eliminated();
        levels.for_each(|(level, by)| add(major, level, by, &lines[major][level * width..]));
        if of_minors.iter().any(|&it| it != 0.0) {
            incidence
                .each_minor()
                .for_each(|(at, effect, level)| add(effect, level, 1.0, &of_minors[at * width..]));
            incidence.for_each_mean(of_minors, width, |level, mean| add(major, level, -1.0, mean));
        }
        for (effect, steps) in all.iter().zip(&mut steps) {
            steps
                .iter_mut()
                .zip(effect.lines.chunks_exact(width))
                .for_each(|(own, line)| *own -= dot(&line[1..], &step[1..]));
        }
        self.steps = steps.into();
    }

    fn find_means(&mut self) {
        for (EffectLevels { rows, lines, .. }, mean) in
            Arc::make_mut(&mut self.all).iter_mut().zip(&mut self.means)
        {
            let kept =
                rows.iter().zip(lines.iter().step_by(self.width)).filter(|it| is_kept(*it.0));
            let (sum, all) = kept.fold((0.0, 0.0), |(sum, all), (&rows, it)| {
                (sum + f64::from(rows) * it, all + f64::from(rows))
            });
            *mean = sum / f64::max(all, 1.0);
            rows.iter()
                .zip(lines.iter_mut().step_by(self.width))
                .filter(|it| !is_kept(*it.0))
                .for_each(|it| *it.1 = *mean);
        }
    }

    /// Returns the effects of these `features`, less their means. A singleton's level is left out.
    pub fn fitted(
        &self,
        features: impl Iterator<Item = usize>,
        within_r2: Option<f64>,
    ) -> Absorbed {
        let (mut effects, mut separated) =
            (Vec::with_capacity(self.all.iter().map(|it| it.keys.count()).sum()), Vec::new());
        let of = |(at, EffectLevels { keys, rows, lines }): (usize, &EffectLevels)| {
            let expected = |place: usize| {
                let all = self.expected.get(at)?;
                all.binary_search_by_key(&place, |it| it.0 as usize)
                    .ok()
                    // Rows that another effect fits perfectly may have had events.
                    .map(|it| all[it].1.max(0.0))
                    .filter(|it| it.is_finite())
            };
            for (place, _) in keys.all().filter(|it| rows[it.0] > 0) {
                separated.extend((rows[place] == EVENTLESS).then_some(effects.len() as u32));
                effects.push(
                    lines[place * self.width]
                        - self.means[at]
                        - (expected(place).unwrap_or(0.0) / ADDED_EVENTS).ln_1p(),
                );
            }
            if keys.all().all(|it| rows[it.0] > 0) {
                return keys.clone();
            }
            let mut kept = Keys::default();
            for ((_, key), name) in
                keys.all().zip(keys.names().into_iter().flatten()).filter(|it| rows[it.0.0] > 0)
            {
                kept.enrol(&[key], |_| Some(name), Capacity::UNLIMITED);
            }
            kept.into()
        };
        let slots = Slots::new(features.zip(self.all.iter().enumerate().map(of))).into();
        Absorbed { slots, effects: effects.into(), separated: separated.into(), within_r2 }
    }
}
