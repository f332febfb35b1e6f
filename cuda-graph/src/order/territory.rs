//! A quick test of whether an op can take on another range with the edges that it has.

use std::collections::BTreeMap;

use super::dag::{Dag, narrow};
use super::footprints::Touch;

/// Which paths through a graph use which bytes.
///
/// Ops on one path are ordered, and so are ops with a bottleneck between them. So a range needs no
/// edge if no other path between the same bottlenecks conflicts with it. Ranges that overlap are
/// merged and none is forgotten, so the test may fail where [`covers`](super::covers) would pass.
pub(crate) struct Territory {
    /// For each op but the bottlenecks, the first op of its run between two of those, and of its path.
    places: Vec<Option<(u32, u32)>>,
    /// By run and start. Those of one run do not overlap.
    regions: BTreeMap<(u32, u64), Region>,
    /// How many regions there were at first.
    first_size: usize,
}

struct Region {
    end: u64,
    /// The path that uses it, if only one does.
    path: Option<u32>,
    is_written: bool,
}

impl Territory {
    /// `touches` appends the ranges of an op.
    pub(crate) fn new(dag: &Dag, mut touches: impl FnMut(usize, &mut Vec<Touch>)) -> Self {
        let (mut places, mut run) = (Vec::<Option<_>>::with_capacity(dag.len()), 0);
        let mut is_continued = vec![false; dag.len()];
        for (op, is_bottleneck) in dag.bottlenecks(dag.len()).into_iter().enumerate() {
            if is_bottleneck {
                run = narrow(op + 1);
                places.push(None);
                continue;
            }
            let mut preds = dag.preds(op).iter().rev().take_while(|&&pred| pred >= run);
            let place = preds
                .find(|&&it| !is_continued[it as usize])
                .and_then(|&pred| {
                    is_continued[pred as usize] = true;
                    places[pred as usize]
                });
            places.push(place.or(Some((run, narrow(op)))));
        }
        let mut territory = Self {
            places,
            regions: BTreeMap::new(),
            first_size: 0,
        };
        let mut own = Vec::new();
        for op in 0..dag.len() {
            touches(op, &mut own);
            own.drain(..).for_each(|touch| _ = territory.add(op, touch));
        }
        territory.first_size = territory.regions.len();
        territory
    }

    /// Whether so many ranges have been added that it pays to begin again, and forget the old ones.
    pub(crate) fn is_stale(&self) -> bool {
        self.regions.len() > 2 * self.first_size + self.places.len()
    }

    /// Notes a range of `op`. Tells whether it is surely ordered against all that were noted before.
    pub(crate) fn add(&mut self, op: usize, touch: Touch) -> bool {
        let Some((run, path)) = self.places[op].filter(|_| touch.start < touch.end) else {
            return true;
        };
        let mut start = touch.start;
        let mut merged = Region {
            end: touch.end,
            path: Some(path),
            is_written: touch.writes,
        };
        while let Some((&key, _)) = (self.regions.range((run, 0)..(run, touch.end)).next_back())
            .filter(|(_, region)| region.end > touch.start)
            && let Some(region) = self.regions.remove(&key)
        {
            (start, merged.end) = (start.min(key.1), merged.end.max(region.end));
            merged.path = merged.path.filter(|_| region.path == Some(path));
            merged.is_written |= region.is_written;
        }
        let is_ordered = merged.path.is_some() || !merged.is_written;
        self.regions.insert((run, start), merged);
        is_ordered
    }
}
