//! Random programs of the stand-in framework agree eagerly, captured and lifted. On the host driver,
//! a missing edge is also a race, whatever the values.

use cuda_graph::{Graph, Writes};
use cuda_graph_tests::{cases, host_driver};
use cudarc::driver::CudaSlice;
use fastrand::Rng;

use crate::framework::{Framework, Outcome, Tensor, everything, lift, vouched};

const LEN: usize = 128;

/// The same ops for the same seed. They read and update `state`.
fn program(it: &Framework, seed: u64, state: &[Tensor], shape: &CudaSlice<i64>) -> Outcome {
    let (mut rng, mut live) = (Rng::with_seed(seed), Vec::<Tensor>::new());
    for _ in 0..rng.usize(5..40) {
        let mut pick = || {
            let index = rng.usize(..state.len() + 3 * live.len());
            state
                .get(index)
                .unwrap_or_else(|| &live[index % live.len()])
        };
        let (a, b) = (pick(), pick());
        let new = match rng.u32(..20) {
            0..4 => Some(it.affine(a, rng.u32(..4))?),
            4..8 => Some(it.combine(a, b)?),
            8..11 => Some(it.product(a, b)?),
            11 if a.len() == LEN => Some(it.strided(shape, a)?),
            12 => Some(it.advance(a)?),
            13 => Some(it.over_range("reverse_range", a, a.len())?),
            14 => Some(it.queue.alloc_zeros(rng.usize(1..=LEN))?),
            15 if seed.is_multiple_of(4) => {
                let table = it.empty(2)?;
                it.launch("store_pointer", 1, &[it.pointer(&table), it.pointer(a)])?;
                Some(it.op("follow_pointer", a.len(), |out, n| {
                    [it.pointer(&table), out, n]
                })?)
            }
            16 if !std::ptr::eq(a, b) => it.store(a, b).map(|()| None)?,
            _ => it
                .stir(a, rng.usize(..a.len()), rng.u32(..))
                .map(|()| None)?,
        };
        live.extend(new);
        while live.len() > rng.usize(1..8) {
            let dying = live.swap_remove(rng.usize(..live.len()));
            if rng.bool() {
                let target = &state[rng.usize(..state.len())];
                it.store(&it.combine(target, &dying)?, target)?;
            }
        }
    }
    live.iter()
        .try_for_each(|last| it.store(&it.combine(&state[0], last)?, &state[0]))
}

/// Gives the sums of the arenas and their live peaks, and of the depths before and after optimizing.
fn compare_all() -> Outcome<[[usize; 2]; 2]> {
    let it = Framework::new()?;
    let shape = it.tensor(&[16i64, 8, 1, 16])?;
    let table = it.address(&shape);
    let known = vouched()
        .vouch("closed_advance", Writes::All)
        .tables(move |at, _| at == table);
    let (mut arena, mut peak, mut depths) = (0, 0, [0, 0]);
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let start = [0; 4].map(|_| Vec::from_iter((0..LEN).map(|_| rng.u32(..))));
        let mut state = start
            .iter()
            .map(|values| it.tensor(values))
            .collect::<Outcome<Vec<_>>>()?;
        let mut twice = |run: &mut dyn FnMut(&[Tensor]) -> Outcome| -> Outcome<Vec<Vec<u32>>> {
            for (tensor, values) in state.iter_mut().zip(&start) {
                it.write(tensor, values)?;
            }
            run(&state)?;
            state.iter().map(|tensor| it.read(tensor)).collect()
        };
        let expected =
            twice(&mut |state| (0..2).try_for_each(|_| program(&it, seed, state, &shape)))?;
        let mut agrees = |way: &str, make: &mut dyn FnMut(Graph) -> Outcome<Graph>| -> Outcome {
            let found = twice(&mut |state| {
                let exec = make(it.record(|| program(&it, seed, state, &shape))?)?.instantiate()?;
                Ok((0..2).try_for_each(|_| exec.launch(&it.stream))?)
            })?;
            assert!(found == expected, "seed {seed} differs {way}");
            Ok(())
        };
        agrees("as it was captured", &mut Ok)?;
        agrees("lifted", &mut |graph| {
            let graph = lift(graph, &known)?;
            let (report, validation) = (graph.lift_report().unwrap(), graph.validate());
            assert!(validation.is_valid(), "seed {seed}: {validation}");
            (arena, peak) = (arena + report.arena_bytes(), peak + report.peak_bytes());
            Ok(graph)
        })?;
        agrees("optimized", &mut |graph| {
            let graph = lift(graph, &known)?.optimize_with(everything())?;
            let report = graph.report().unwrap();
            depths = [
                depths[0] + report.depth_before(),
                depths[1] + report.depth_after(),
            ];
            Ok(graph)
        })?;
        let merging = everything()
            .merge_side_by_side(true)
            .merge_in_one_block(256);
        agrees("merged", &mut |graph| {
            Ok(lift(graph, &known)?.optimize_with(merging)?)
        })?;
    }
    Ok([[arena, peak], depths])
}

fn random_programs_agree_plain_and_lifted() -> Outcome {
    let [[arena, peak], [before, after]] = compare_all()?;
    // On a GPU these tensors lie back to back, and so count as one wherever an end might be meant.
    if host_driver::is_present() {
        assert!(arena <= 3 * peak, "{arena} bytes for a peak of {peak}");
        assert!(4 * after <= 3 * before, "a depth of {after} from {before}");
    }
    Ok(())
}

fn they_agree_where_each_end_is_the_next_start() -> Outcome {
    compare_all().map(drop)
}

cases![
    random_programs_agree_plain_and_lifted: Timeout(300),
    they_agree_where_each_end_is_the_next_start: HostDriver + Env("HOST_DRIVER_PACKED", "1"),
];
