//! Finds the nearest hashes, by a scan of a flat array.

/// The scan asks of this many hashes at once whether any is near enough, which vectorises.
const GROUP: usize = 32;

#[derive(Clone, Copy)]
pub struct Neighbour {
    pub position: usize,
    pub distance: u32,
}

pub struct Index {
    hashes: Vec<u64>,
    /// All the ids end to end, and the offsets that lie between them.
    ids: String,
    id_bounds: Vec<usize>,
}

struct Search {
    query: u64,
    count: usize,
    /// Only a distance below this can enter `nearest`.
    bound: u32,
    nearest: Vec<Neighbour>,
}

impl Search {
    fn wants_any(&self, hashes: &[u64; GROUP]) -> bool {
        let bound = u64::from(self.bound);
        // A distance below the bound leaves the sign bit set.
        let margins = hashes
            .iter()
            .map(|hash| u64::from((hash ^ self.query).count_ones()).wrapping_sub(bound));
        margins.fold(0, |all, each| all | each).cast_signed() < 0
    }

    /// Of a group at the most. Marking the candidates first spares a branch for each hash.
    #[inline(always)]
    fn consider(&mut self, first: usize, hashes: &[u64]) {
        let mut candidates = 0u32;
        for (at, hash) in hashes.iter().enumerate() {
            candidates |= u32::from((hash ^ self.query).count_ones() < self.bound) << at;
        }
        while candidates != 0 {
            let at = candidates.trailing_zeros() as usize;
            candidates &= candidates - 1;
            let (position, distance) = (first + at, (hashes[at] ^ self.query).count_ones());
            if distance < self.bound {
                self.insert(Neighbour { position, distance });
            }
        }
    }

    fn insert(&mut self, found: Neighbour) {
        self.nearest.truncate(self.count - 1);
        let mut at = self.nearest.len();
        self.nearest.push(found);
        while at > 0 && self.nearest[at - 1].distance > found.distance {
            self.nearest.swap(at - 1, at);
            at -= 1;
        }
        if let Some(last) = self.nearest.get(self.count - 1) {
            self.bound = last.distance;
        }
    }
}

impl Index {
    pub fn new() -> Self {
        Self {
            hashes: Vec::new(),
            ids: String::new(),
            id_bounds: vec![0],
        }
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn add(&mut self, id: &str, hash: u64) {
        self.hashes.push(hash);
        self.ids.push_str(id);
        self.id_bounds.push(self.ids.len());
    }

    pub fn id(&self, position: usize) -> &str {
        &self.ids[self.id_bounds[position]..self.id_bounds[position + 1]]
    }

    /// Up to `count`, which is at least 1, nearest first. A tie goes to the earlier.
    pub fn nearest(&self, query: u64, count: usize, radius: u32) -> Vec<Neighbour> {
        let mut search = Search {
            query,
            count,
            bound: radius.saturating_add(1),
            nearest: Vec::with_capacity(count),
        };
        let (groups, rest) = self.hashes.as_chunks::<GROUP>();
        for (number, group) in groups.iter().enumerate() {
            if search.wants_any(group) {
                search.consider(number * GROUP, group);
            }
        }
        search.consider(groups.len() * GROUP, rest);
        search.nearest
    }
}
