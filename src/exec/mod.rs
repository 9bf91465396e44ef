//! Carrying out passes over the rows: the plan, the workers, the memory budget, and the [`Backend`]
//! that answers queries with threads.

mod backend;
mod budget;
mod data;
mod groups;
mod helpers;
mod memory;
mod pager;
mod pipeline;
pub mod plan;
mod profiler;
mod reader;
mod row_cache;
mod schedule;
mod summer;
mod tallier;
mod threads;

pub use backend::{Backend, Caller, Partial, Reply, Validated, ValidationRequest};
pub use budget::{Budget, Needs};
pub use data::Data;
pub use groups::{GROUP_SHARE, GroupKey, GroupQuery, GroupSums};
pub use memory::Allowance;
pub use memory::Reserved;
pub use pager::Spiller;
pub use pipeline::{Pipeline, Product};
pub use plan::Chunk;
pub use profiler::{Profiler, Profiles, Taken};
pub use summer::Summer;
pub use tallier::tally;
pub use threads::Threads;
