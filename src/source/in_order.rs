//! Doing the same to many files at once, and taking the results in order.

use crossbeam_channel::bounded;

use crate::error::Result;

/// The most files that are being opened, or that wait to be taken, at once.
pub const AT_ONCE: usize = 16;

/// Hands `take` what `work` makes of each item, in order. Items that wait on S3 go several at once.
pub fn in_order<T: Sync, U: Send>(
    items: &[T],
    is_remote: impl Fn(&T) -> bool,
    work: impl Fn(&T) -> U + Sync,
    take: impl FnMut(&T, U) -> Result<()>,
) -> Result<()> {
    on_threads(items, AT_ONCE, is_remote, work, take)
}

/// Works like [`in_order`], on this many threads for the items that are to be shared out. The others are done on this one.
pub fn on_threads<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    is_shared: impl Fn(&T) -> bool,
    work: impl Fn(&T) -> U + Sync,
    mut take: impl FnMut(&T, U) -> Result<()>,
) -> Result<()> {
    let shared =
        Vec::from_iter((0..items.len()).filter(|&at| threads > 1 && is_shared(&items[at])));
    std::thread::scope(|scope| {
        let start = |first: usize| {
            let ((sender, results), own, work) =
                (bounded(AT_ONCE / threads - 1), shared[first..].iter().step_by(threads), &work);
            // Once the results are no longer wanted, sending fails.
            scope.spawn(move || {
                own.map(|&at| work(&items[at])).try_for_each(|it| sender.send(it).ok())
            });
            results
        };
        let lanes = Vec::from_iter((0..threads.min(shared.len())).map(start));
        let mut turns = shared.iter().zip(lanes.iter().cycle()).peekable();
        for (at, item) in items.iter().enumerate() {
            match turns.next_if(|it| *it.0 == at).map(|it| it.1.recv()) {
                Some(Ok(result)) => take(item, result)?,
                // The thread has panicked, and the scope passes that on.
                Some(Err(_)) => break,
                None => take(item, work(item))?,
            }
        }
        Ok(())
    })
}
