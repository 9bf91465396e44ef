//! The elastic net, l1·|coef| + l2/2·coef², for one coefficient and for all of them.

use std::iter::repeat_n;

use serde::{Deserialize, Serialize};

use super::vector::Vector;

/// The strengths of the penalty on one coefficient.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ElasticNet {
    pub l1: f64,
    pub l2: f64,
}

impl ElasticNet {
    pub fn is_active(self) -> bool {
        self.l1 > 0.0 || self.l2 > 0.0
    }

    /// Returns the same penalty, times `factor`, on a coefficient that is measured in `unit`s.
    pub fn rescaled(self, factor: f64, unit: f64) -> Self {
        Self { l1: factor * self.l1 * unit, l2: factor * self.l2 * unit * unit }
    }

    /// Returns the penalty at `to` less that at `from`, without the rounding of either.
    #[inline]
    pub fn change(self, from: f64, to: f64) -> f64 {
        self.l1 * (to.abs() - from.abs()) + 0.5 * self.l2 * (to - from) * (to + from)
    }

    /// Returns the slope of the loss plus the slope of the L2 penalty.
    #[inline]
    pub fn smooth_slope(self, coef: f64, slope: f64) -> f64 {
        slope + coef * self.l2
    }

    /// Returns the smallest subgradient of the whole objective, which is 0 at the optimum.
    #[inline]
    pub fn steepest(self, coef: f64, smooth_slope: f64) -> f64 {
        if coef == 0.0 {
            soft_threshold(smooth_slope, self.l1)
        } else {
            smooth_slope + self.l1.copysign(coef)
        }
    }

    /// Returns what to take from all of `values` so that their penalty is least, by Li and Osher's median formula (2009).
    pub fn centre(self, mut values: Vec<f64>) -> f64 {
        let count = values.len();
        let mean = values.iter().sum::<f64>() / count as f64;
        let balances = (0..=count).map(|above| match count as f64 - 2.0 * above as f64 {
            0.0 if self.l2 == 0.0 => 0.0,
            excess => mean + self.l1 / self.l2 * excess / count as f64,
        });
        values.extend(balances);
        *values.select_nth_unstable_by(count, f64::total_cmp).1
    }

    /// Returns as much of `change` as the L1 penalty allows. No coefficient may pass 0, or leave 0
    /// uphill (Andrew and Gao, 2007).
    #[inline]
    pub fn clip(self, coef: f64, change: f64, steepest: f64) -> f64 {
        let side = if coef == 0.0 { -steepest } else { coef };
        if self.l1 > 0.0 && (coef + change) * side <= 0.0 { -coef } else { change }
    }
}

/// Returns `value` moved towards 0 by up to `amount`.
pub fn soft_threshold(value: f64, amount: f64) -> f64 {
    if value.abs() <= amount { 0.0 } else { value - amount.copysign(value) }
}

/// The penalty on every coefficient: each term has its own strengths, and the slots of each shrunk
/// column share theirs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Penalty {
    pub terms: Vec<ElasticNet>,
    /// Each shrunk column's number of slots, and their strengths.
    pub slots: Vec<(usize, ElasticNet)>,
}

impl Penalty {
    pub fn none(terms: usize) -> Self {
        Self { terms: vec![ElasticNet::default(); terms], slots: Vec::new() }
    }

    /// Returns each entry of a [`Vector`], with its strengths.
    pub fn entries(&self) -> impl Iterator<Item = (usize, ElasticNet)> {
        let slots = self.slots.iter().flat_map(|&(count, net)| repeat_n(net, count));
        self.terms.iter().copied().chain(slots).enumerate()
    }

    /// Returns the vector whose entries `entry` gives from their places and strengths.
    pub fn map(&self, entry: impl Fn(usize, ElasticNet) -> f64) -> Vector {
        let terms = Vec::from_iter(self.terms.iter().enumerate().map(|(at, &net)| entry(at, net)));
        let mut slots = Vec::with_capacity(self.slots.iter().map(|it| it.0).sum());
        for &(count, net) in &self.slots {
            let first = terms.len() + slots.len();
            slots.extend((first..first + count).map(|at| entry(at, net) as f32));
        }
        Vector::new(terms, slots)
    }

    /// Returns the penalty on the terms, times `factor`.
    pub fn scaled(mut self, factor: f64) -> Self {
        self.terms.iter_mut().for_each(|net| *net = net.rescaled(factor, 1.0));
        self
    }

    pub fn has_l1(&self) -> bool {
        self.terms.iter().chain(self.slots.iter().map(|it| &it.1)).any(|it| it.l1 > 0.0)
    }

    /// Returns what the L2 penalty adds to the diagonal of the terms' Hessian.
    pub fn ridge(&self) -> Vec<f64> {
        self.terms.iter().map(|it| it.l2).collect()
    }

    /// Returns the penalty at the terms' coefficients `to` less that at `from`.
    pub fn change(&self, from: &[f64], to: &[f64]) -> f64 {
        self.each(from, to, ElasticNet::change).sum()
    }

    pub fn smooth_gradient(&self, coef: &[f64], gradient: &[f64]) -> Vec<f64> {
        self.each(coef, gradient, ElasticNet::smooth_slope).collect()
    }

    /// Returns the objective's smallest subgradient, given the `gradient` of the loss alone.
    pub fn steepest(&self, coef: &[f64], gradient: &[f64]) -> Vec<f64> {
        self.each(coef, gradient, |net, coef, slope| {
            net.steepest(coef, net.smooth_slope(coef, slope))
        })
        .collect()
    }

    /// Takes new strengths for the shrunk columns, and returns the ridge that they add.
    pub fn replace_priors(&mut self, slots: Vec<(usize, ElasticNet)>) -> Self {
        let before = std::mem::replace(&mut self.slots, slots);
        let rises = self.slots.iter().zip(before);
        let slots = rises
            .map(|(&(count, now), was)| (count, ElasticNet { l1: 0.0, l2: now.l2 - was.1.l2 }));
        Self { slots: slots.collect(), ..Self::none(self.terms.len()) }
    }

    /// Returns the change −length·direction, with each entry clipped.
    pub fn along(
        &self,
        coef: &[f64],
        steepest: &[f64],
        direction: &[f64],
        length: f64,
    ) -> Vec<f64> {
        let change =
            |at: usize| self.terms[at].clip(coef[at], -length * direction[at], steepest[at]);
        (0..coef.len()).map(change).collect()
    }

    fn each(
        &self,
        a: &[f64],
        b: &[f64],
        entry: impl Fn(ElasticNet, f64, f64) -> f64,
    ) -> impl Iterator<Item = f64> {
        self.terms.iter().zip(a.iter().zip(b)).map(move |(&net, (&a, &b))| entry(net, a, b))
    }
}
