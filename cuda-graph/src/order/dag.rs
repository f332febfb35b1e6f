//! Edges between ops.

/// The predecessors of each op. Every predecessor has a lower index than its op, so index order is
/// a topological order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dag {
    preds: Vec<u32>,
    ends: Vec<u32>,
}

impl Dag {
    /// Appends an op. Its predecessors may come in any order, and more than once.
    ///
    /// # Panics
    ///
    /// If a predecessor is not an earlier op.
    pub(crate) fn push(&mut self, preds: impl IntoIterator<Item = u32>) {
        let start = self.preds.len();
        self.preds.extend(preds);
        self.preds[start..].sort_unstable();
        let mut end = start;
        for index in start..self.preds.len() {
            let pred = self.preds[index];
            assert!((pred as usize) < self.len(), "an edge must point forwards");
            if end == start || self.preds[end - 1] != pred {
                self.preds[end] = pred;
                end += 1;
            }
        }
        self.preds.truncate(end);
        self.ends.push(narrow(end));
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.preds.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    /// The predecessors of `op`, ascending. An op past the end has none, so an empty `Dag` stands
    /// for no edges among any number of ops.
    #[inline]
    pub(crate) fn preds(&self, op: usize) -> &[u32] {
        let Some(&end) = self.ends.get(op) else {
            return &[];
        };
        let start = op.checked_sub(1).map_or(0, |last| self.ends[last]);
        &self.preds[start as usize..end as usize]
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Each edge's two ends, by ascending end and then start.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.len()).flat_map(|to| self.preds(to).iter().map(move |&it| (it as usize, to)))
    }

    #[cfg(test)]
    pub(crate) fn edge_count(&self) -> usize {
        self.preds.len()
    }

    /// Whether each op follows the one before it, so that all are ordered.
    pub(crate) fn is_chain(&self) -> bool {
        (1..self.len()).all(|op| self.preds(op).last() == Some(&(op as u32 - 1)))
    }

    /// The ops that follow nothing, ascending.
    pub(crate) fn sources(&self) -> Vec<u32> {
        let all = 0..narrow(self.len());
        all.filter(|&op| self.preds(op as usize).is_empty())
            .collect()
    }

    /// The ops that nothing follows, ascending.
    pub(crate) fn sinks(&self) -> Vec<u32> {
        let mut followed = vec![false; self.len()];
        for &pred in &self.preds {
            followed[pred as usize] = true;
        }
        (0..narrow(self.len()))
            .filter(|&op| !followed[op as usize])
            .collect()
    }

    /// The number of ops on the longest path.
    #[cfg(test)]
    pub(crate) fn depth(&self) -> usize {
        self.level_sizes().len()
    }

    /// The most ops on one level, where an op's level is the length of the longest path to it.
    pub(crate) fn width(&self) -> usize {
        self.level_sizes().into_iter().max().unwrap_or(0) as usize
    }

    fn level_sizes(&self) -> Vec<u32> {
        let mut sizes = Vec::new();
        for level in self.levels(self.len()) {
            match sizes.get_mut(level as usize) {
                Some(size) => *size += 1,
                None => sizes.push(1),
            }
        }
        sizes
    }

    /// For each of the first `count` ops, the length of the longest path to it.
    pub(super) fn levels(&self, count: usize) -> Vec<u32> {
        let mut levels: Vec<u32> = Vec::with_capacity(count);
        for op in 0..count {
            let below = self.preds(op).iter().map(|&pred| levels[pred as usize] + 1);
            levels.push(below.max().unwrap_or(0));
        }
        levels
    }

    /// For each of the first `count` ops, whether it is ordered against all the others.
    pub(super) fn bottlenecks(&self, count: usize) -> Vec<bool> {
        let mut first_successor = vec![u32::MAX; count];
        for op in (0..count).rev() {
            for &pred in self.preds(op) {
                first_successor[pred as usize] = op as u32;
            }
        }

        // All earlier ops lead to `op` just when each has a successor that is not past it.
        let mut bottlenecks = Vec::with_capacity(count);
        let mut furthest = 0;
        for (op, &successor) in first_successor.iter().enumerate() {
            bottlenecks.push(furthest as usize <= op);
            furthest = furthest.max(successor);
        }

        // Likewise, it leads to all later ops just when each has a predecessor not before it.
        let mut earliest = Some(u32::MAX);
        for op in (0..count).rev() {
            bottlenecks[op] &= earliest >= Some(op as u32);
            earliest = earliest.min(self.preds(op).last().copied());
        }
        bottlenecks
    }
}

/// Indices take 32 bits, which halves the tables. Host memory runs out long before they do.
pub(super) fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("a graph's tables hold fewer than 2^32 entries")
}
