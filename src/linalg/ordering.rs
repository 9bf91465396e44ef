//! Choosing the order in which levels are eliminated, before any of the factor is allocated.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::amd;
use faer::sparse::linalg::cholesky::simplicial::{
    prefactorize_symbolic_cholesky, prefactorize_symbolic_cholesky_scratch,
};

use crate::design::triangle;

/// Elimination stops at a level that would touch this share of those left. Dense arithmetic is
/// then the quicker.
const DENSE_SHARE: f64 = 0.3;

pub struct Ordering {
    /// The levels to eliminate, in order. The rest are the core, which is factorised densely.
    pub eliminated: Vec<usize>,
    /// The number of entries that the factor has for pairs of levels.
    pub entries: usize,
}

/// Calls its argument with each pair of levels that have a product.
pub type Pattern<'a> = &'a dyn Fn(&mut dyn FnMut(usize, usize));

impl Ordering {
    /// The memory that [`Ordering::new`] takes for each pair.
    pub const BYTES_PER_PAIR: usize = 18;

    /// Orders the levels `0..count` by approximate minimum degree, which takes the column with the
    /// most levels first. Returns `None` if the pattern is too large to be indexed.
    pub fn new(count: usize, pattern: Pattern) -> Option<Self> {
        let (mut order, mut places) = (vec![0u32; count], vec![0u32; count]);
        let (starts, rows) = upper_triangle(count, pattern, |level| level);
        let matrix =
            SymbolicSparseColMatRef::new_unsorted_checked(count, count, &starts, None, &rows);
        let mut scratch =
            MemBuffer::new(amd::order_maybe_unsorted_scratch::<u32>(count, rows.len()));
        let (control, stack) = (amd::Control::default(), MemStack::new(&mut scratch));
        amd::order_maybe_unsorted(&mut order, &mut places, matrix, control, stack).ok()?;
        drop((scratch, rows));

        let (starts, rows) = upper_triangle(count, pattern, |level| places[level] as usize);
        let matrix =
            SymbolicSparseColMatRef::new_unsorted_checked(count, count, &starts, None, &rows);
        let (mut tree, mut lengths) = (vec![0i32; count], vec![0u32; count]);
        let mut scratch = MemBuffer::new(prefactorize_symbolic_cholesky_scratch::<u32>(count, 0));
        prefactorize_symbolic_cholesky(
            &mut tree,
            &mut lengths,
            matrix,
            MemStack::new(&mut scratch),
        );

        // The core is the longest tail that is dense enough from its first column on.
        let is_dense = |&at: &usize| f64::from(lengths[at]) >= DENSE_SHARE * (count - at) as f64;
        let (mut cut, mut tail) = (count, 0);
        for at in (0..count).rev() {
            tail += lengths[at] as usize;
            if is_dense(&at) && tail as f64 >= DENSE_SHARE * triangle(count - at) as f64 {
                cut = at;
            }
        }
        let sparse: usize = lengths[..cut].iter().map(|&it| it as usize).sum();
        let eliminated = order[..cut].iter().map(|&it| it as usize).collect();
        Some(Self { eliminated, entries: sparse + triangle(count - cut) })
    }
}

/// Returns the pattern's upper triangle by columns, with each level moved to its `place`.
fn upper_triangle(
    count: usize,
    pattern: Pattern,
    place: impl Fn(usize) -> usize,
) -> (Vec<u32>, Vec<u32>) {
    let mut starts = vec![0u32; count + 2];
    pattern(&mut |a, b| starts[place(a).max(place(b)) + 2] += 1);
    (0..=count).for_each(|at| starts[at + 1] += starts[at]);
    let mut rows = vec![0; starts[count + 1] as usize];
    pattern(&mut |a, b| {
        let next = &mut starts[place(a).max(place(b)) + 1];
        rows[*next as usize] = place(a).min(place(b)) as u32;
        *next += 1;
    });
    starts.pop();
    (starts, rows)
}
