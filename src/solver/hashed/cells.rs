//! What epoch 1 keeps for each level, hashed or not.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::ElasticNet;
use super::evidence::Evidence;
use crate::design::{Capacity, Coded, Floats, Keys, ShrunkColumn};
use crate::solver::Coefficients;
use crate::solver::penalty::soft_threshold;

/// A level's weight before the L1 penalty shrinks it, and the curvature of its rows so far. Side by
/// side, they cost one fetch from memory. No update touches a level that its rows lack: both
/// penalties are applied when a weight is read (McMahan and others, 2013).
pub type Cell = [f32; 2];

/// Cells that have one penalty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cells {
    #[serde(serialize_with = "write_cells", deserialize_with = "read_cells")]
    pub all: Vec<Cell>,
    pub penalty: ElasticNet,
}

/// A shrunk column's levels, and a cell at the place of each. No column touches another's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub keys: Arc<Keys>,
    pub cells: Cells,
    /// For a set, the slope and the curvature of the latest rows' loss as the prior weakens.
    pub trend: [f64; 2],
}

impl Cells {
    pub fn new(penalty: ElasticNet) -> Self {
        Self { all: Vec::new(), penalty }
    }

    pub fn grow(&mut self, places: usize) {
        self.all.resize(places.max(self.all.len()), [0.0; 2]);
    }

    /// Gives these coefficients to the cells at `places` that no row has had yet.
    pub fn start(&mut self, places: &[u64], coefficients: impl Iterator<Item = f64>, scale: f64) {
        for (&place, coefficient) in places.iter().zip(coefficients) {
            if let [weight, 0.0] = &mut self.all[place as usize] {
                *weight = (coefficient / scale) as f32;
            }
        }
    }

    /// Adds `share` of each change of weight, and all of each curvature, to the cells at `places`.
    pub fn change(&mut self, places: &[u64], changes: &[Cell], share: f64) {
        for (&place, [change, curvature]) in places.iter().zip(changes) {
            let cell = &mut self.all[place as usize];
            *cell = [cell[0] + share as f32 * change, cell[1] + curvature];
        }
    }

    pub fn weight(&self, [unshrunk, curvature]: Cell) -> f64 {
        match self.penalty.l1 {
            0.0 => unshrunk.into(),
            l1 => soft_threshold(unshrunk.into(), l1 / (self.penalty.l2 + f64::from(curvature))),
        }
    }

    /// Changes the prior's precision, and each weight to what its rows would have made it.
    pub fn set_precision(&mut self, precision: f64) {
        let before = std::mem::replace(&mut self.penalty.l2, precision);
        for [unshrunk, curvature] in self.all.iter_mut().filter(|it| it[1] > 0.0) {
            let own = f64::from(*curvature);
            *unshrunk = (f64::from(*unshrunk) * (own + before) / (own + precision)) as f32;
        }
    }
}

impl Column {
    /// Turns the keys of a batch's levels into the places of their cells. Each that is new takes its weight from `start`.
    pub fn enrol(
        &mut self,
        coded: &mut Coded,
        capacity: Capacity,
        start: Option<&Coefficients>,
        scale: f64,
    ) {
        let earlier = start.map(|start| start.of_levels(coded));
        let places = coded.enrol(Arc::make_mut(&mut self.keys), capacity);
        self.cells.grow(self.keys.places_end());
        (coded.places, coded.names) = (places.into_iter().map(u64::from).collect(), None);
        self.cells.start(&coded.places, earlier.into_iter().flatten(), scale);
    }

    /// Returns the levels' cells, in the order of their indices.
    pub fn in_order(&self) -> impl Iterator<Item = Cell> {
        self.keys.all().map(|(place, _)| self.cells.all[place])
    }

    pub fn evidence(&self, column: &ShrunkColumn) -> Evidence {
        let precision = self.cells.penalty.l2;
        let level = |[weight, own]: Cell| (f64::from(weight) * (f64::from(own) + precision), own);
        Evidence::new(self.in_order().map(level), self.keys.entries, column)
    }
}

fn write_cells<S: Serializer>(cells: &[Cell], serializer: S) -> Result<S::Ok, S::Error> {
    Floats(cells.concat()).serialize(serializer)
}

fn read_cells<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Cell>, D::Error> {
    Ok(Floats::deserialize(deserializer)?.0.as_chunks().0.to_vec())
}
