//! Kernels whose use of memory is easy to get wrong.

use cuda_graph::{Lift, Writes};
use cuda_graph_tests::cases;

use crate::framework::{Argument, Framework, Outcome, everything, lift, vouched, with_ptx};

fn a_pointer_that_one_kernel_stores_and_the_next_follows() -> Outcome {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[1, 2])?, it.tensor(&[0; 2])?);
    let graph = it.record(|| {
        let (data, table) = (it.affine(&x, 10)?, it.empty(2)?);
        it.launch("store_pointer", 1, &[it.pointer(&table), it.pointer(&data)])?;
        // No argument names `data` from here on, so a lifetime from its last use would end too soon.
        let other = it.affine(&it.affine(&x, 0)?, 0)?;
        let copy = it.op("follow_pointer", 2, |out, n| [it.pointer(&table), out, n])?;
        it.store(&it.combine(&copy, &other)?, &out)
    })?;
    // The PTX overrides a vouch.
    let graph = lift(graph, &with_ptx().vouch("*", Writes::Fresh))?;
    assert_eq!(graph.lift_report().unwrap().opaque().len(), 2);
    assert_eq!(it.run(graph.optimize_with(everything())?, &out)?, [34, 64]);
    Ok(())
}

fn a_kernel_with_no_ptx_that_works_in_place_and_has_a_fresh_output() -> Outcome {
    let both = [Writes::All, Writes::Arguments(vec![1, 2])];
    let vouches = both.map(|writes| vouched().vouch("*_advance", writes));
    for known in vouches.into_iter().chain([vouched()]) {
        let it = Framework::new()?;
        let (x, out) = (it.tensor(&[1, 2])?, it.tensor(&[0; 2])?);
        let graph = it.record(|| {
            let state = it.affine(&x, 1)?;
            let (before, doubled) = (it.affine(&state, 1)?, it.advance(&state)?);
            let after = it.affine(&state, 1)?;
            it.store(&it.combine(&it.combine(&before, &after)?, &doubled)?, &out)
        })?;
        let graph = lift(graph, &known)?.optimize_with(everything())?;
        assert_eq!(it.run(graph, &out)?, [45, 59]);
    }
    Ok(())
}

fn a_temporary_as_a_begin_and_an_end_pointer() -> Outcome {
    // On a GPU, the larger sizes end where the next allocation starts.
    for len in [3, 128, 1024] {
        let it = Framework::new()?;
        let values = Vec::from_iter(0..len);
        let (x, out, sum) = (it.tensor(&values)?, it.tensor(&values)?, it.tensor(&[0])?);
        let graph = it.record(|| {
            let data = it.affine(&x, 1)?;
            // Its address may be the end pointer of the next kernel, which does not use it.
            let _between = it.affine(&x, 9)?;
            let reversed = it.over_range("reverse_range", &data, data.len())?;
            it.store(&it.over_range("sum_range", &reversed, 1)?, &sum)?;
            it.store(&reversed, &out)
        })?;
        let graph = lift(graph, &with_ptx())?.optimize_with(everything())?;
        assert_eq!(it.run(graph, &out)?, Vec::from_iter((1..=len).rev()));
        assert_eq!(it.read(&sum)?, [len * (len + 1) / 2]);
    }
    Ok(())
}

fn the_same_where_the_next_temporary_starts_at_that_end() -> Outcome {
    a_temporary_as_a_begin_and_an_end_pointer()
}

fn an_end_pointer_does_not_make_the_next_temporary_touched() -> Outcome {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[1; 128])?, it.tensor(&[0; 128])?);
    let graph = it.record(|| {
        let (data, zeros) = (it.affine(&x, 1)?, it.queue.alloc_zeros(128)?);
        assert_eq!(it.address(&zeros), it.address(&data) + 512);
        it.over_range("sum_range", &data, 1)?;
        let _doubled = it.advance(&zeros)?;
        it.store(&zeros, &out)
    })?;
    let graph = lift(graph, &with_ptx().vouch("*", Writes::Fresh))?;
    let graph = graph.optimize_with(everything())?;
    // The fill, both of the kernels that may mean `zeros`, and the copy.
    assert_eq!(graph.report().unwrap().depth_after(), 4);
    assert_eq!(it.run(graph, &out)?, [1; 128]);
    Ok(())
}

fn an_end_pointer_is_not_a_fresh_output() -> Outcome {
    let it = Framework::new()?;
    let x = it.tensor(&[1; 128])?;
    let (state, out) = (it.tensor(&[0; 128])?, it.tensor(&[0; 128])?);
    let graph = it.record(|| {
        let (data, untouched) = (it.affine(&x, 1)?, it.empty(128)?);
        let end = it.address(&data) + 512;
        assert_eq!(it.address(&untouched), end);
        let arguments = [it.pointer(&data), Argument::Wide(end), it.pointer(&state)];
        it.launch("reverse_range", 1, &arguments)?;
        it.store(&state, &out)
    })?;
    let graph = lift(graph, &Lift::new().vouch("*", Writes::Fresh))?;
    assert_eq!(it.run(graph.optimize_with(everything())?, &out)?, [2; 128]);
    Ok(())
}

fn listed_ranges_of_one_allocation_are_told_apart() -> Outcome {
    let it = Framework::new()?;
    let pool = it.tensor(&[1; 8])?;
    let [low, high] = [0, 16].map(|offset| it.address(&pool) + offset);
    let stir = |at| {
        it.launch(
            "stir",
            4,
            &[Argument::Wide(at), Argument::Word(1), Argument::Word(4)],
        )
    };
    for (known, depth) in [
        (with_ptx(), 2),
        (with_ptx().range(low, 16).range(high, 16), 1),
    ] {
        let graph = it.record(|| stir(low).and(stir(high)))?;
        let graph = lift(graph, &known)?.optimize_with(everything())?;
        assert_eq!(graph.report().unwrap().depth_after(), depth);
        it.run(graph, &pool)?;
    }
    assert_eq!(it.read(&pool)?, [31; 8]);
    Ok(())
}

fn an_end_that_is_also_the_start_of_a_listed_range_counts_as_both() -> Outcome {
    let it = Framework::new()?;
    let (pool, out) = (it.tensor(&[1, 2, 3, 4])?, it.tensor(&[0; 2])?);
    let [low, high] = [0, 8].map(|offset| it.address(&pool) + offset);
    let graph = it.record(|| {
        it.launch(
            "stir",
            2,
            &[Argument::Wide(low), Argument::Word(0), Argument::Word(2)],
        )?;
        it.launch(
            "reverse_range",
            1,
            &[Argument::Wide(low), Argument::Wide(high), it.pointer(&out)],
        )
    })?;
    let graph = lift(graph, &with_ptx().range(low, 8).range(high, 8))?;
    assert_eq!(it.run(graph.optimize_with(everything())?, &out)?, [10, 5]);
    Ok(())
}

fn a_workspace_keeps_its_users_in_order() -> Outcome {
    let it = Framework::new()?;
    let (counter, out) = (it.tensor(&[0])?, it.tensor(&[0])?);
    let graph = it.record(|| {
        it.store(
            &it.combine(&it.advance(&counter)?, &it.advance(&counter)?)?,
            &out,
        )
    })?;
    let known = with_ptx()
        .vouch("*", Writes::Fresh)
        .workspace(it.address(&counter), 4);
    let graph = lift(graph, &known)?.optimize_with(everything())?;
    assert_eq!(graph.report().unwrap().depth_after(), 4);
    assert_eq!(it.run(graph, &out)?, [10]);
    Ok(())
}

cases![
    a_pointer_that_one_kernel_stores_and_the_next_follows,
    a_kernel_with_no_ptx_that_works_in_place_and_has_a_fresh_output,
    a_temporary_as_a_begin_and_an_end_pointer,
    the_same_where_the_next_temporary_starts_at_that_end: HostDriver + Env("HOST_DRIVER_PACKED", "1"),
    an_end_pointer_does_not_make_the_next_temporary_touched: HostDriver + Env("HOST_DRIVER_PACKED", "1"),
    an_end_pointer_is_not_a_fresh_output: HostDriver + Env("HOST_DRIVER_PACKED", "1"),
    listed_ranges_of_one_allocation_are_told_apart,
    an_end_that_is_also_the_start_of_a_listed_range_counts_as_both,
    a_workspace_keeps_its_users_in_order,
];
