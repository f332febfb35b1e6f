//! Recording a step twice, to catch state that it keeps on the host.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Enqueue, EnqueueExt, ErrorKind, Foreign, Op, Result, Writes};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, setup};

use crate::cache::lifting;
use crate::framework::{Argument, Framework, Outcome, with_ptx};

fn recording_twice_catches_a_position_on_the_host() -> Outcome {
    let it = Framework::new()?;
    let mut cache = lifting(&it, CacheOptions::new().record_twice(true))?;
    let (x, out) = (it.tensor(&[1; 8])?, it.tensor(&[0; 8])?);
    for (key, words) in [
        (0, "differs in argument 3"),
        (1, "differs in argument 1"),
        (2, "ops"),
    ] {
        let mut position = 0;
        let prepared = cache.prepare(&it.stream, &key, 1, |q, _| {
            position += 1;
            it.call(q, || match key {
                0 => it.store(&it.affine(&x, position)?, &out),
                1 => it.stir(&out, position as usize, 0),
                _ => (0..position).try_for_each(|_| it.stir(&out, 0, 0)),
            })
        });
        assert_refused(
            prepared,
            ErrorKind::InvalidGraph,
            &["two recordings", words],
        );
    }
    cache.prepare(&it.stream, &3, 1, |q, _| {
        it.call(q, || it.store(&it.product(&it.affine(&x, 2)?, &x)?, &out))
    })?;
    cache.launch(&it.stream, &3, 1)?;
    assert_eq!(it.read(&out)?, [10; 8]);
    Ok(())
}

fn a_vouched_kernels_wide_scalar_is_compared() -> Outcome {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[1])?, it.tensor(&[0])?);
    for first in [0, 1 << 32, 1f64.to_bits()] {
        let mut cache = GraphCache::new(&it.ctx, CacheOptions::new().record_twice(true))?;
        // SAFETY: the kernel writes only its third argument's memory.
        unsafe { cache.lift(with_ptx().vouch("*", Writes::Arguments(vec![3]))) };
        let mut position = first;
        for _ in 0..5 {
            cache.run(&it.stream, &0, 1, |q, _| {
                position += 1;
                let wide = Argument::Wide(position);
                let arguments = [it.pointer(&x), wide, it.pointer(&out), Argument::Word(1)];
                it.call(q, || it.launch("closed_scale", 1, &arguments))
            })?;
            assert_eq!(it.read(&out)?, [position as u32]);
        }
        let reason = cache.fallback_reason(&0, 1).unwrap().to_string();
        assert!(reason.contains("differs in argument 2"), "{reason}");
    }
    Ok(())
}

fn our_own_ops_are_compared_without_lifting() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new().record_twice(true))?;
    let (x, flag) = (ctx.buffer_zeroed::<u32>(1)?, ctx.buffer_zeroed::<u32>(1)?);
    for (key, stride) in [("steady", 0), ("moving", 1)] {
        let mut position = 1;
        for _ in 0..4 {
            cache.run(&stream, key, 1, |q, _| {
                position += stride;
                q.enqueue(Op::upload(&[0], &x))?;
                q.enqueue(basic.less_than(&flag, &x, 1))?;
                q.if_then(&flag, |q| q.enqueue(basic.add(&x, position)))
                    .map(drop)
            })?;
            assert_eq!(stream.read(&x)?, [position]);
        }
    }
    assert!(
        cache.contains("steady", 1),
        "{:?}",
        cache.fallback_reason("steady", 1)
    );
    let reason = cache.fallback_reason("moving", 1).unwrap().to_string();
    assert!(reason.contains("`add_u32` has other values"), "{reason}");
    Ok(())
}

fn our_own_ops_are_compared_beside_lifted_ones() -> Outcome {
    let it = Framework::new()?;
    let mut cache = lifting(&it, CacheOptions::new().record_twice(true))?;
    let (x, ours) = (it.tensor(&[1])?, it.ctx.buffer_zeroed::<u32>(1)?);
    let mut prepare = |stride| {
        let mut position = 0;
        let prepared = cache.prepare(&it.stream, &stride, 1, |q, _| {
            position += stride;
            it.call(q, || it.affine(&x, 1).map(drop))?;
            q.enqueue(Op::fill(&ours, position).label("position"))
                .map(drop)
        });
        prepared.map(drop)
    };
    prepare(0)?;
    assert_refused(
        prepare(1),
        ErrorKind::InvalidGraph,
        &["two recordings", "\"position\""],
    );
    Ok(())
}

fn work_that_cannot_be_compared_is_refused() -> Outcome {
    let it = Framework::new()?;
    let mut cache = GraphCache::new(&it.ctx, CacheOptions::new().record_twice(true))?;
    let x = it.tensor(&[1])?;
    for (key, words) in [(0, "`GraphCache::lift`"), (1, "not lifted"), (2, "closure")] {
        let prepared = cache.prepare(&it.stream, &key, 1, |q, _| match key {
            0 => it.call(q, || it.stir(&x, 0, 1)),
            1 => {
                let address = it.address(&x);
                // SAFETY: the fill goes to the stream that it is given, and `x` outlives it.
                unsafe {
                    q.foreign(Foreign::new("apart").opaque(), |on| {
                        cuda_graph_tests::raw::check(cuda_graph::sys::cuMemsetD32Async(
                            address, 0, 1, on,
                        ));
                        Ok(())
                    })
                }
                .map(drop)
            }
            _ => q.enqueue(Op::host(|| ())).map(drop),
        });
        assert_refused(prepared, ErrorKind::Unsupported, &["record_twice", words]);
    }
    Ok(it.stream.synchronize()?)
}

fn a_step_whose_temporary_differs_is_cached_once_it_takes_scratch() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new().record_twice(true))?;
    let x = ctx.buffer_zeroed::<u32>(1)?;
    let mut prepare = |is_cured| {
        let prepared = cache.prepare(&stream, &is_cured, 1, |q, step| {
            let staged = match is_cured {
                true => step.scratch(1),
                false => q.temporary(1),
            }?;
            q.enqueue(Op::fill(&staged, 3))?;
            q.enqueue(basic.sum(&x, &staged, &staged)).map(drop)
        });
        prepared.map(drop)
    };
    assert_refused(
        prepare(false),
        ErrorKind::InvalidGraph,
        &["`Step::scratch`"],
    );
    prepare(true)?;
    (&stream).enqueue(Op::fill(&x, 0))?;
    cache.launch(&stream, &true, 1)?;
    assert_eq!(stream.read(&x)?, [6]);
    Ok(())
}

cases![
    a_step_whose_temporary_differs_is_cached_once_it_takes_scratch,
    recording_twice_catches_a_position_on_the_host,
    a_vouched_kernels_wide_scalar_is_compared,
    our_own_ops_are_compared_without_lifting,
    our_own_ops_are_compared_beside_lifted_ones,
    work_that_cannot_be_compared_is_refused,
];
