//! The shape of a kernel's control flow: its orders, loops and meeting points.

use super::{End, Flat};

/// The blocks that can be reached, each after those that a search found from it.
pub(crate) fn postorder(flat: &Flat) -> Vec<usize> {
    search(flat.blocks.len(), 0, &|block| flat.blocks[block].end.successors())
}

fn search<'a>(count: usize, root: usize, next: &dyn Fn(usize) -> &'a [usize]) -> Vec<usize> {
    let (mut seen, mut order, mut path) = (vec![false; count], Vec::new(), vec![(root, 0)]);
    seen[root] = true;
    while let Some((block, edge)) = path.pop() {
        let Some(&to) = next(block).get(edge) else {
            order.push(block);
            continue;
        };
        path.push((block, edge + 1));
        if !std::mem::replace(&mut seen[to], true) {
            path.push((to, 0));
        }
    }
    order
}

pub(crate) fn predecessors(flat: &Flat) -> Vec<Vec<usize>> {
    let mut all = vec![Vec::new(); flat.blocks.len()];
    for (from, block) in flat.blocks.iter().enumerate() {
        for &to in block.end.successors() {
            all[to].push(from);
        }
    }
    all
}

/// For each block that can run twice, a number that it shares with the rest of its outermost loop.
pub(crate) fn cycles(flat: &Flat) -> Vec<Option<usize>> {
    let before = predecessors(flat);
    let (mut seen, mut cycles) = (vec![false; before.len()], vec![None; before.len()]);
    for root in postorder(flat).into_iter().rev() {
        let mut pending = vec![root];
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut seen[block], true) {
                pending.extend(&before[block]);
                if block != root || before[block].contains(&block) {
                    (cycles[block], cycles[root]) = (Some(root), Some(root));
                }
            }
        }
    }
    cycles
}

/// For each block of a loop that holds no other, the block at which that loop is entered.
pub(crate) fn innermost_loops(flat: &Flat) -> Vec<Option<usize>> {
    let (before, order) = (predecessors(flat), postorder(flat));
    let mut ranks = vec![0; before.len()];
    for (rank, &block) in order.iter().enumerate() {
        ranks[block] = rank;
    }
    let (mut owners, mut headers) = (vec![None; before.len()], vec![None; before.len()]);
    // An inner loop's header comes first, so an outer loop runs into blocks that have an owner.
    for &header in &order {
        let mut pending = before[header].clone();
        pending.retain(|&from| ranks[from] <= ranks[header]);
        if pending.is_empty() || owners[header].is_some() {
            continue;
        }
        owners[header] = Some(header);
        let (mut body, mut is_innermost) = (vec![header], true);
        while let Some(block) = pending.pop() {
            if owners[block].is_none() && ranks[block] < ranks[header] {
                owners[block] = Some(header);
                body.push(block);
                pending.extend(&before[block]);
            }
            is_innermost &= owners[block] == Some(header);
        }
        for block in body {
            headers[block] = is_innermost.then_some(header);
        }
    }
    headers
}

/// For each block, the nearest other that every path from it to a return goes through. The work can
/// be quadratic, so the caller bounds the blocks.
pub(crate) fn meeting_points(flat: &Flat) -> Vec<Option<usize>> {
    let exit = flat.blocks.len();
    let returns = |block: usize| matches!(flat.blocks[block].end, End::Return);
    let mut before = predecessors(flat);
    before.push((0..exit).filter(|&block| returns(block)).collect());
    let order = search(exit + 1, exit, &|block| &before[block]);
    let mut ranks = vec![0; exit + 1];
    for (rank, &block) in order.iter().enumerate() {
        ranks[block] = rank;
    }

    let mut points = vec![None; exit + 1];
    points[exit] = Some(exit);
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in order.iter().rev().skip(1) {
            let meet = |mut a: usize, mut b: usize| {
                while a != b {
                    let lower = if ranks[a] < ranks[b] { &mut a } else { &mut b };
                    *lower = points[*lower].unwrap_or(exit);
                }
                a
            };
            let successors = flat.blocks[block].end.successors().iter().copied();
            let point = successors.filter(|&to| points[to].is_some()).reduce(meet);
            let point = point.or(Some(exit));
            changed |= std::mem::replace(&mut points[block], point) != point;
        }
    }
    points.pop();
    let real = |point: Option<usize>| point.filter(|&block| block != exit);
    points.into_iter().map(real).collect()
}
