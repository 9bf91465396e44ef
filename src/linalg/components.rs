//! Connected components, by union and find.

pub struct Components(Vec<u32>);

impl Components {
    /// Starts with each of this many members by itself.
    pub fn new(members: usize) -> Self {
        Self(Vec::from_iter(0..members as u32))
    }

    /// Returns the least member of the component.
    pub fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] as usize != member {
            self.0[member] = self.0[self.0[member] as usize];
            member = self.0[member] as usize;
        }
        member
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b) as u32;
    }
}
