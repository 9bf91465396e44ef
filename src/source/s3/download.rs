//! Reading ranges of an object ahead of a decoder, in bounded memory.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::Object;
use super::client::Pending;

/// Approximate memory for prefetching all the ranges together, unless there are very many.
const ROOM_BYTES: u64 = 32 << 20;
/// The smallest and the largest size of a request for part of a range.
const BLOCK_BYTES: (u64, u64) = (128 << 10, 4 << 20);
/// Ranges this close are fetched as one, since a request costs more than the bytes between them.
const GAP_BYTES: u64 = 64 << 10;

pub struct Download {
    object: Arc<Object>,
    lanes: Mutex<Vec<Lane>>,
    holds_all: bool,
}

/// A range that is read from its start to its end, as a Parquet column chunk is.
struct Lane {
    range: Range<u64>,
    block_bytes: u64,
    /// The most blocks that the lane holds or has requested at once.
    depth: usize,
    blocks: VecDeque<Block>,
}

struct Block {
    range: Range<u64>,
    request: Pending<Bytes>,
    bytes: Option<Bytes>,
}

fn lanes(mut ranges: Vec<Range<u64>>) -> Vec<Lane> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    let share = ROOM_BYTES / ranges.len().max(1) as u64;
    let block_bytes = (share / 2).clamp(BLOCK_BYTES.0, BLOCK_BYTES.1);
    let depth = (share / block_bytes).clamp(2, 4) as usize;
    let mut lanes: Vec<Lane> = Vec::new();
    for range in ranges {
        let is_short = range.end - range.start <= (2 * block_bytes).min(BLOCK_BYTES.1);
        match lanes.last_mut() {
            Some(last)
                if is_short
                    && last.depth == 1
                    && range.start <= last.range.end + GAP_BYTES
                    && range.end - last.range.start <= BLOCK_BYTES.1 =>
            {
                last.range.end = last.range.end.max(range.end);
            }
            _ => {
                let (block_bytes, depth) =
                    if is_short { (BLOCK_BYTES.1, 1) } else { (block_bytes, depth) };
                lanes.push(Lane { range, block_bytes, depth, blocks: VecDeque::new() });
            }
        }
    }
    lanes
}

impl Download {
    /// Starts fetching the first blocks of each of `ranges`.
    pub fn new(object: &Arc<Object>, ranges: Vec<Range<u64>>) -> Self {
        let mut lanes = lanes(ranges);
        lanes.iter_mut().for_each(|lane| lane.move_to(lane.range.start, object));
        let holds_all =
            matches!(&lanes[..], [it] if it.depth == 1 && it.range == (0..object.size()));
        Self { object: object.clone(), lanes: Mutex::new(lanes), holds_all }
    }

    /// Returns the most memory that reading `ranges` takes, including network buffers.
    pub fn bytes(ranges: Vec<Range<u64>>) -> u64 {
        let held = |lane: &Lane| {
            (lane.range.end - lane.range.start).min(lane.block_bytes * lane.depth as u64)
        };
        lanes(ranges).iter().map(held).sum::<u64>() * 2
    }

    pub fn object(&self) -> &Arc<Object> {
        &self.object
    }

    pub fn holds_all(&self) -> bool {
        self.holds_all
    }

    pub fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let end = (position + buffer.len() as u64).min(self.object.size());
        if position >= end {
            return Ok(0);
        }
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let after = lanes.partition_point(|lane| lane.range.start <= position);
        let bytes = match lanes[..after].last_mut().filter(|lane| position < lane.range.end) {
            Some(lane) => lane.bytes_from(position, &self.object)?,
            None => self.object.received(self.object.fetch(position..end).wait())?,
        };
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }
}

impl Lane {
    /// Drops the blocks before `position`, and requests those from there on.
    fn move_to(&mut self, position: u64, object: &Object) {
        while self.blocks.pop_front_if(|block| !block.range.contains(&position)).is_some() {}
        let first = position - (position - self.range.start) % self.block_bytes;
        let mut start = self.blocks.back().map_or(first, |block| block.range.end);
        while self.blocks.len() < self.depth && start < self.range.end {
            let range = start..self.range.end.min(start + self.block_bytes);
            start = range.end;
            self.blocks.push_back(Block {
                request: object.fetch(range.clone()),
                range,
                bytes: None,
            });
        }
    }

    /// Returns the bytes from `position` to the end of its block, waiting for them if necessary.
    fn bytes_from(&mut self, position: u64, object: &Object) -> io::Result<Bytes> {
        self.move_to(position, object);
        let block = &mut self.blocks[0];
        let bytes = match &mut block.bytes {
            Some(bytes) => bytes,
            awaited => awaited.insert(object.received(block.request.wait())?),
        };
        Ok(bytes.slice((position - block.range.start) as usize..))
    }
}
