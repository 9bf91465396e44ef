//! Sharing data between threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks data that a panic elsewhere can't have left half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
