//! Rows that two effects separate together, under a log link.
//!
//! The likelihood has no maximum if some change to the effects lowers `eta` in rows that have no event, and moves no other row.
//! Take each level of two effects as a node. Let each row be an edge from the first effect to the second, and one with an event an
//! edge back too. The separated rows are then exactly those that join two strongly connected components.

use serde::{Deserialize, Serialize};

use super::Cell;

/// The graph may have this many edges beyond one for each node. With more, no row is taken as separated.
const SPARE_EDGES: usize = 1 << 19;

/// The component that each level of two effects is in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub effects: [usize; 2],
    /// The second effect's levels follow the first's, from `second` on.
    components: Vec<u32>,
    second: usize,
}

/// Sets of nodes that are known to be strongly connected, as a union-find forest.
struct Sets(Vec<u32>);

impl Sets {
    fn root(&mut self, mut node: u32) -> u32 {
        while self.0[node as usize] != node {
            self.0[node as usize] = self.0[self.0[node as usize] as usize];
            node = self.0[node as usize];
        }
        node
    }

    fn join(&mut self, a: u32, b: u32) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b) as usize] = a.min(b);
    }

    /// Leaves each edge between two sets once, in order, and no other.
    fn tidy(&mut self, edges: &mut Vec<[u32; 2]>) {
        edges.iter_mut().flatten().for_each(|it| *it = self.root(*it));
        edges.retain(|it| it[0] != it[1]);
        edges.sort_unstable();
        edges.dedup();
    }

    /// Joins the sets on each cycle of `edges`, by a path-based depth-first search (Gabow, 2000).
    fn contract(&mut self, edges: &mut Vec<[u32; 2]>) {
        const DONE: u32 = u32::MAX;
        self.tidy(edges);
        let first_edge = |node: u32| edges.partition_point(|it| it[0] < node);
        // A node's depth counts from 1, and `open` has the nodes on the path that begin a component.
        let (mut depths, mut path, mut open) =
            (vec![0; self.0.len()], Vec::<(u32, usize)>::new(), Vec::new());
        for &[start, _] in &*edges {
            let mut next = Some(start);
            while next.is_some() || !path.is_empty() {
                match next.take().map(|it| (it, self.root(it))) {
                    Some((node, _)) if depths[node as usize] == 0 => {
                        path.push((node, first_edge(node)));
                        open.push(node);
                        depths[node as usize] = path.len() as u32;
                    }
                    Some((_, root)) if depths[root as usize] != DONE => {
                        while let Some(&[earlier, last]) =
                            open.last_chunk().filter(|it| self.root(it[1]) != self.root(root))
                        {
                            self.join(earlier, last);
                            open.pop();
                        }
                    }
                    _ => {}
                }
                let Some((node, edge)) = path.last_mut() else { break };
                if let Some(&[_, to]) = edges.get(*edge).filter(|it| it[0] == *node) {
                    (next, *edge) = (Some(to), *edge + 1);
                    continue;
                }
                if open.pop_if(|it| it == node).is_some() {
                    depths[self.root(*node) as usize] = DONE;
                }
                path.pop();
            }
        }
        self.tidy(edges);
    }
}

impl Split {
    /// Returns the components of two `effects` that have these `sizes`, if any row joins two. `cells` goes through the cells.
    pub fn find(
        effects: [usize; 2],
        sizes: [usize; 2],
        cells: impl Fn(&mut dyn FnMut(Cell)),
    ) -> Option<Self> {
        let (nodes, ends) = (sizes[0] + sizes[1], |cell: &Cell| {
            [cell.levels[effects[0]], sizes[0] as u32 + cell.levels[effects[1]]]
        });
        let (mut sets, mut edges, most) =
            (Sets((0..nodes as u32).collect()), Vec::new(), sizes[0].min(sizes[1]) + SPARE_EDGES);
        cells(&mut |cell| {
            if cell.weight > 0.0 {
                sets.join(ends(&cell)[0], ends(&cell)[1]);
            }
        });
        let mut has_room = true;
        cells(&mut |cell| {
            edges.extend(
                Some(ends(&cell).map(|it| sets.root(it))).filter(|it| has_room && it[0] != it[1]),
            );
            if edges.len() == 2 * most && has_room {
                sets.contract(&mut edges);
                has_room = edges.len() <= most;
            }
        });
        sets.contract(&mut edges);
        (has_room && !edges.is_empty()).then(|| Self {
            effects,
            components: (0..nodes as u32).map(|it| sets.root(it)).collect(),
            second: sizes[0],
        })
    }

    /// Returns whether a row that has these levels of the two effects is separated.
    pub fn parts(&self, [first, second]: [u32; 2]) -> bool {
        self.components.get(first as usize) != self.components.get(self.second + second as usize)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_row_is_separated_if_no_path_leads_back(rows in prop::collection::vec(([0..9u32, 0..9u32], prop::bool::weighted(0.3)), 1..30)) {
            let mut leads = [[false; 18]; 18];
            for &([a, b], has_event) in &rows {
                leads[a as usize][9 + b as usize] = true;
                leads[9 + b as usize][a as usize] |= has_event;
            }
            for (via, from, to) in (0..18 * 18 * 18).map(|it| (it / 324, it / 18 % 18, it % 18)) {
                leads[from][to] |= leads[from][via] && leads[via][to];
            }
            let split = Split::find([0, 1], [9, 9], |visit| rows.iter().for_each(|it| visit(Cell { levels: &it.0, rows: 1, weight: it.1.into() })));
            for &([a, b], _) in &rows {
                prop_assert_eq!(split.as_ref().is_some_and(|it| it.parts([a, b])), !leads[9 + b as usize][a as usize]);
            }
        }
    }
}
