//! The work of the examples, checked by value.

use cuda_graph::{EdgeCause, Graph, OptimizeReport, Result};
use cuda_graph_tests::fixture::{capture, setup};

use crate::gemms::{COUNT, Gemms, Workspaces};
use crate::solver::Solver;
use crate::{cusparse, found, needs_cublas};

fn conjugate_gradients_converge_in_a_device_loop() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let solver = Solver::new(&ctx, 24)?;
    let on_host = solver.host_loop(&stream, || solver.iterate(&mut &stream))?;
    solver.check(&stream)?;
    assert!(on_host > 20, "the host loop took {on_host} iterations");

    let plain = capture(&mut stream, |q| solver.device_loop(q))?;
    let validation = plain.validate();
    assert!(
        validation.is_valid() && validation.warnings().is_empty(),
        "{validation}"
    );
    for graph in [plain.try_clone()?, plain.optimize()?] {
        let exec = graph.instantiate()?;
        for _ in 0..2 {
            exec.launch(&stream)?;
            // cuSPARSE sums in no fixed order.
            let on_device = solver.device_iterations(&stream)?;
            assert!(
                on_device.abs_diff(on_host) <= 2,
                "{on_device} iterations, not {on_host}"
            );
            solver.check(&stream)?;
        }
    }
    Ok(())
}

/// Optimizes the products, and checks two launches.
fn run_gemms(workspaces: Workspaces) -> Result<(Graph, OptimizeReport)> {
    let (ctx, mut stream, _) = setup()?;
    let gemms = Gemms::new(&ctx, 64, workspaces)?;
    let graph = capture(&mut stream, |q| gemms.enqueue(q))?.optimize()?;
    let exec = graph.try_clone()?.instantiate()?;
    for _ in 0..2 {
        exec.launch(&stream)?;
        gemms.check(&stream)?;
    }
    let report = graph.report().expect("the graph is optimized");
    Ok((graph, report))
}

fn gemms_with_separate_workspaces_run_side_by_side() -> Result<()> {
    let (_, report) = run_gemms(Workspaces::Separate)?;
    assert_eq!((report.width_after(), report.depth_after()), (COUNT, 1));
    Ok(())
}

fn gemms_with_one_workspace_stay_in_order() -> Result<()> {
    let (graph, _) = run_gemms(Workspaces::Shared)?;
    let (nodes, edges) = (graph.nodes(), graph.edges());
    let edges = edges
        .iter()
        .map(|it| (it.source(), it.target(), it.cause()));
    let chain = nodes.windows(2);
    let chain = chain.map(|pair| (pair[0].id(), pair[1].id(), EdgeCause::WriteAfterWrite));
    assert_eq!(nodes.len(), COUNT);
    assert_eq!(Vec::from_iter(edges), Vec::from_iter(chain));
    Ok(())
}

cuda_graph_tests::cases![
    conjugate_gradients_converge_in_a_device_loop:
        needs_cublas() + When("cuSPARSE", || found(cusparse::api::load())),
    gemms_with_separate_workspaces_run_side_by_side: needs_cublas(),
    gemms_with_one_workspace_stay_in_order: needs_cublas(),
];
