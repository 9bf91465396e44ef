//! A Gram matrix with what has been learnt of its pattern, from which any number of [`Inverse`]s
//! can be made.
//!
//! [`Inverse`]: super::Inverse

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::components::Components;
use super::nesting::{Nesting, nestings};
use super::{Gram, Watch};
use crate::design::Layout;

/// A preconditioner has at most this many products of levels.
const MOST_BLOCK_PAIRS: usize = 1 << 19;

/// Pairs of levels with their products, unless there are too many.
type Blocks = Option<Arc<[(u32, u32, f64)]>>;

/// What one block of a preconditioner holds.
#[derive(Clone, Copy, PartialEq)]
pub enum BlockSize {
    /// All the levels of columns that are nested in each other.
    Columns,
    /// A state with its cities and their zip codes, or a store with the agent who usually serves it.
    Families,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct System {
    pub gram: Gram,
    #[serde(skip)]
    nestings: OnceLock<Arc<[Nesting]>>,
    #[serde(skip)]
    blocks: [OnceLock<Blocks>; 2],
}

impl System {
    pub fn new(mut gram: Gram, terms: usize) -> Self {
        gram.grow(terms);
        gram.finish();
        Self { gram, nestings: OnceLock::new(), blocks: Default::default() }
    }

    pub fn nestings(&self, layout: &Layout, watch: &dyn Watch) -> &[Nesting] {
        self.nestings.get_or_init(|| nestings(&self.gram, layout, watch).into())
    }

    /// Returns the products of levels that make up the diagonal blocks of a preconditioner. The
    /// directions in which H is nearly flat lie among columns that are nested in each other.
    pub fn blocks(&self, size: BlockSize, layout: &Layout, watch: &dyn Watch) -> Blocks {
        let find = || {
            let (mut blocks, nestings) =
                (Components::new(layout.terms), self.nestings(layout, watch));
            nestings.iter().flatten().for_each(|it| blocks.join(it.child, it.parent));
            for terms in layout.partitions().filter(|_| size == BlockSize::Columns) {
                terms.iter().for_each(|&term| blocks.join(term, terms[0]));
            }
            let blocks = Vec::from_iter((0..layout.terms).map(|term| blocks.find(term)));
            let mut sums = BTreeMap::new();
            if !nestings.is_empty() {
                self.gram.for_each_pair(watch, |a, b, part| {
                    if blocks[a] == blocks[b] && sums.len() <= MOST_BLOCK_PAIRS {
                        *sums.entry((a.max(b) as u32, a.min(b) as u32)).or_default() += part;
                    }
                });
            }
            (sums.len() <= MOST_BLOCK_PAIRS)
                .then(|| sums.into_iter().map(|((a, b), sum)| (a, b, sum)).collect())
        };
        self.blocks[size as usize].get_or_init(find).clone()
    }
}
