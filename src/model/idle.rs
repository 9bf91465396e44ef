//! Features that have no effect, and whose columns scoring can therefore do without.

use super::{Effect, Fitted, FittedFeature, FittedNesting};
use crate::design::Table;
use crate::spec::Missing;

impl FittedFeature {
    fn has_no_effect(&self) -> bool {
        let is_zero = match &self.effect {
            Effect::Numeric { slope, .. } => {
                slope.estimate == 0.0 && self.variables[0].item.is_none()
            }
            Effect::Categorical { levels, .. } => levels.iter().all(|it| it.effect.estimate == 0.0),
            Effect::Hashed { .. } => false,
        };
        is_zero && self.missing.is_none_or(|it| it.estimate == 0.0)
    }
}

impl Fitted {
    /// Returns whether no prediction depends on feature `at`. A parent of levels tells what an unseen one is, and
    /// under `--missing drop` any null makes the prediction null.
    fn is_idle(&self, at: usize) -> bool {
        let tells =
            |it: &FittedNesting| it.parent == at && !self.features[it.child].has_no_effect();
        self.missing != Missing::Drop
            && self.members.is_none()
            && self.features[at].has_no_effect()
            && !self.nested.iter().any(tells)
    }

    /// Returns the model without the idle features that use a column which `is_absent`, if there are any.
    pub fn without_idle(&self, is_absent: impl Fn(&str) -> bool) -> Option<Self> {
        let lacks = |at: usize| {
            self.features[at]
                .variables
                .iter()
                .flat_map(|it| it.value.columns())
                .any(|it| is_absent(it))
        };
        let kept =
            Vec::from_iter((0..self.features.len()).filter(|&at| !(lacks(at) && self.is_idle(at))));
        (kept.len() < self.features.len()).then(|| self.with_only(&kept))
    }

    /// Returns the model with only the features at these ascending places.
    pub fn with_only(&self, kept: &[usize]) -> Self {
        let mut fit = self.clone();
        for member in fit.members.iter_mut().flat_map(|it| &mut std::sync::Arc::make_mut(it).all) {
            member.effects = kept.iter().map(|&at| member.effects[at].clone()).collect();
        }
        let place = |at: usize| kept.binary_search(&at).ok();
        let renumbered = |it: FittedNesting| {
            Some(FittedNesting { child: place(it.child)?, parent: place(it.parent)?, ..it })
        };
        fit.features = kept.iter().map(|&at| self.features[at].clone()).collect();
        fit.nested = fit.nested.into_iter().filter_map(renumbered).collect();
        fit.absorbed.iter_mut().for_each(|it| it.slots = it.slots.renumbered(place).into());
        if !fit.has_sound_covariance() {
            fit.covariance = None;
        }
        if let Some(hashed) = &mut fit.hashed {
            hashed.table = Table {
                slots: hashed.table.slots.renumbered(place).into(),
                ..hashed.table.clone()
            };
        }
        fit
    }
}
