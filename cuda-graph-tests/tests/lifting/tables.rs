//! Tables of shapes, and small inputs that look like them.

use cuda_graph::{GraphExec, Lift};
use cuda_graph_tests::{cases, host_driver};
use cudarc::driver::CudaSlice;

use crate::framework::{Framework, Outcome, Tensor, everything, lift, with_ptx};

const TRANSPOSED: [i64; 4] = [3, 2, 1, 3];
const AS_IT_IS: [i64; 4] = [2, 3, 3, 1];

/// Gathers `x` through each shape into the output of the same index.
fn gathering(
    it: &Framework,
    shapes: &[CudaSlice<i64>],
    [x, outs @ ..]: &[Tensor; 3],
    known: &Lift,
) -> Outcome<GraphExec> {
    let mut pairs = shapes.iter().zip(outs);
    let graph =
        it.record(|| pairs.try_for_each(|(shape, out)| it.store(&it.strided(shape, x)?, out)))?;
    Ok(lift(graph, known)?
        .optimize_with(everything())?
        .instantiate()?)
}

fn tensors(it: &Framework) -> Outcome<[Tensor; 3]> {
    Ok([
        it.tensor(&[0, 1, 2, 3, 4, 5])?,
        it.tensor(&[0; 6])?,
        it.tensor(&[0; 6])?,
    ])
}

fn a_small_input_changes_between_launches_beside_a_table() -> Outcome {
    let it = Framework::new()?;
    let (mut shapes, tensors) = (
        [it.tensor(&TRANSPOSED)?, it.tensor(&TRANSPOSED)?],
        tensors(&it)?,
    );
    let table = it.address(&shapes[0]);
    for (known, tables) in [
        (with_ptx(), 0),
        (with_ptx().tables(move |at, _| at == table), 1),
    ] {
        it.write(&mut shapes[1], &TRANSPOSED)?;
        let exec = gathering(&it, &shapes, &tensors, &known)?;
        assert_eq!(exec.lift_report().unwrap().tables(), tables);
        it.write(&mut shapes[1], &AS_IT_IS)?;
        exec.launch(&it.stream)?;
        assert_eq!(it.read(&tensors[1])?, [0, 3, 1, 4, 2, 5]);
        assert_eq!(it.read(&tensors[2])?, [0, 1, 2, 3, 4, 5]);
    }
    Ok(())
}

fn each_table_is_baked_into_a_kernel_of_its_own() -> Outcome {
    let it = Framework::new()?;
    let (shapes, tensors) = (
        [it.tensor(&TRANSPOSED)?, it.tensor(&AS_IT_IS)?],
        tensors(&it)?,
    );
    let known = with_ptx().tables(|_, bytes| bytes.len() == 32);
    let exec = gathering(&it, &shapes, &tensors, &known)?;
    assert_eq!(exec.report().unwrap().specialized_ops(), 2);
    let run = || {
        exec.launch(&it.stream)
            .and_then(|()| it.stream.synchronize())
            .unwrap()
    };
    if host_driver::is_present() {
        let (touched, tables) = (
            host_driver::trace(run),
            shapes.each_ref().map(|shape| it.address(shape)),
        );
        assert!(!touched.is_empty());
        assert!(
            !touched
                .iter()
                .any(|(range, _)| tables.iter().any(|at| range.contains(at)))
        );
    } else {
        run();
    }
    assert_eq!(it.read(&tensors[1])?, [0, 3, 1, 4, 2, 5]);
    assert_eq!(it.read(&tensors[2])?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

fn memory_that_the_graph_writes_is_never_a_table() -> Outcome {
    let it = Framework::new()?;
    let x = it.tensor(&[1])?;
    let graph = it.record(|| it.store(&it.affine(&x, 2)?, &x))?;
    let graph = lift(graph, &with_ptx().tables(|_, _| true))?;
    assert_eq!(graph.lift_report().unwrap().tables(), 0);
    assert_eq!(it.run(graph, &x)?, [3]);
    Ok(())
}

cases![
    a_small_input_changes_between_launches_beside_a_table,
    each_table_is_baked_into_a_kernel_of_its_own,
    memory_that_the_graph_writes_is_never_a_table,
];
