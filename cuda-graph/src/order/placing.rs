//! Gives temporaries places in one arena, so that sharing bytes adds no edge to a graph.

use super::Dag;

/// How many words of ancestors each op keeps.
const WORDS: usize = 64;

/// Which ops have a path to which, among those that lie within about 4,000 of each other.
pub(crate) struct Ancestry {
    /// Word `w` of all ops' bits is at `w % WORDS`. Empty for a chain.
    rows: Vec<[u64; WORDS]>,
}

impl Ancestry {
    pub(crate) fn of(dag: &Dag) -> Self {
        let mut rows: Vec<[u64; WORDS]> = Vec::new();
        for op in 0..if dag.is_chain() { 0 } else { dag.len() } {
            let (mut row, first) = ([0; WORDS], (op / 64).saturating_sub(WORDS - 1));
            let preds = dag.preds(op).iter().map(|&pred| pred as usize);
            for pred in preds.filter(|pred| pred / 64 >= first) {
                for word in first..=pred / 64 {
                    row[word % WORDS] |= rows[pred][word % WORDS];
                }
                row[pred / 64 % WORDS] |= 1 << (pred % 64);
            }
            rows.push(row);
        }
        Self { rows }
    }

    /// Whether a path leads from one to the other, or `None` if they are too far apart to tell.
    pub(crate) fn leads(&self, from: u32, to: u32) -> Option<bool> {
        let (from, to) = (from as usize, to as usize);
        match self.rows.get(to) {
            Some(row) if from < to => (to / 64 - from / 64 < WORDS)
                .then(|| row[from / 64 % WORDS] >> (from % 64) & 1 == 1),
            _ => Some(from < to),
        }
    }
}

/// Bytes that are placed as one: a temporary, or several that must keep their distances. Each list
/// is of ops.
#[derive(Clone, Default)]
pub(crate) struct Tenant {
    pub(crate) bytes: usize,
    pub(crate) allocations: Vec<u32>,
    pub(crate) frees: Vec<u32>,
    pub(crate) first_users: Vec<u32>,
    pub(crate) users: Vec<u32>,
}

/// The offset of each tenant, as a sum of sizes, and the size of the arena.
///
/// Two share bytes only if one is freed before the other is allocated, by the `recorded` order. All
/// users of the first must also come before the second's in `flow`, the order that the data needs.
pub(crate) fn place(tenants: &[Tenant], recorded: &Dag, flow: &Dag) -> (Vec<usize>, usize) {
    let (recorded, flow) = (Ancestry::of(recorded), Ancestry::of(flow));
    let all_lead = |order: &Ancestry, from: &[u32], to: &[u32], far: bool| {
        let leads = |&from: &u32| to.iter().all(|&to| order.leads(from, to).unwrap_or(far));
        from.iter().all(leads)
    };
    // An edge from thousands of ops back delays nothing.
    let precedes = |early: &Tenant, late: &Tenant| {
        all_lead(&recorded, &early.frees, &late.allocations, false)
            && all_lead(&flow, &early.users, &late.first_users, true)
    };

    // The large ones go first, and the small ones fill their gaps.
    let sizes = tenants.iter().map(|it| !(it.bytes as u64));
    let mut by_size: Vec<(u64, u64)> = sizes.zip(0..).collect();
    by_size.sort_unstable();
    let (mut offsets, mut total) = (vec![0; tenants.len()], 0);
    let mut by_offset: Vec<usize> = Vec::new();
    for (_, index) in by_size {
        let (tenant, mut offset) = (&tenants[index as usize], 0usize);
        for &placed in &by_offset {
            let (other, start) = (&tenants[placed], offsets[placed]);
            if start >= offset.saturating_add(tenant.bytes) {
                break;
            }
            let end = other.bytes.saturating_add(start);
            if end > offset && !precedes(other, tenant) && !precedes(tenant, other) {
                offset = end;
            }
        }
        let at = by_offset.partition_point(|&it| offsets[it] <= offset);
        by_offset.insert(at, index as usize);
        offsets[index as usize] = offset;
        total = offset.saturating_add(tenant.bytes).max(total);
    }
    (offsets, total)
}
