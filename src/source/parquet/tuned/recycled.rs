//! A buffer that is lent to arrays, and written again once they have all been dropped.

use arrow_buffer::{Buffer, MutableBuffer};

use super::{Input, Step};

#[derive(Default)]
pub struct Recycled(Buffer);

impl Recycled {
    pub fn lent(&self) -> &Buffer {
        &self.0
    }

    /// Takes out at least `bytes`, whose contents are arbitrary. They are to be handed to [`Recycled::keep`].
    pub fn take(&mut self, bytes: usize, input: &mut Input) -> Step<MutableBuffer> {
        let held = self.0.len();
        let own = std::mem::take(&mut self.0).into_mutable().ok().filter(|_| held >= bytes);
        own.map_or_else(
            || input.hold(held, bytes).map(|()| MutableBuffer::from_len_zeroed(bytes)),
            Ok,
        )
    }

    pub fn keep(&mut self, buffer: MutableBuffer) -> &Buffer {
        self.0 = buffer.into();
        &self.0
    }

    pub fn free(&mut self, input: &mut Input) -> Step<()> {
        input.hold(std::mem::take(&mut self.0).len(), 0)
    }
}
