//! Which plan wins, and what the report says. The host driver's clock makes the choices certain.

use std::time::Duration;

use cuda_graph::{
    EarlyTrigger, Enqueue, EnqueueExt, InOut, Launch, Op, OptimizeOptions, Result, TuneOptions,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{capture, setup};

use crate::chain;

fn the_winners_options_give_its_plan_again() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_zeroed(64)?;
    let plain = chain(&mut stream, (0..8).map(|by| k.add(&x, by)))?;
    let tuned = plain.try_clone()?.tune(&stream)?;
    let report = tuned.tune_report().unwrap().clone();
    let (first, winner) = (&report.plans()[0], report.winner());
    assert_eq!(first.options(), None);
    assert!(winner.time() < first.time(), "{report}");

    let options = winner.options().unwrap();
    assert!(
        report
            .to_string()
            .ends_with(&format!("`optimize_with({options})`"))
    );
    assert_eq!(plain.optimize_with(options)?.report(), tuned.report());
    let exec = tuned.instantiate()?;
    assert_eq!(exec.tune_report(), Some(&report));
    assert_eq!(exec.try_clone()?.tune_report(), Some(&report));
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [28; 64]);
    Ok(())
}

fn plans_that_come_out_equal_are_timed_once() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let x = ctx.buffer_zeroed::<u32>(1 << 20)?;
    let graph = chain(&mut stream, [Op::fill(&x, 1)])?
        .optimize()?
        .tune(&stream)?;
    let report = graph.tune_report().unwrap();
    assert_eq!((report.plans().len(), report.winner().options()), (1, None));
    assert_eq!(graph.report(), None);
    Ok(())
}

fn a_tie_goes_to_the_plain_graph() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let [x, y, z] = [(); 3].map(|()| ctx.buffer_zeroed::<u32>(1 << 19).unwrap());
    let graph = chain(&mut stream, [Op::copy(&x, &y), Op::copy(&x, &z)])?.tune(&stream)?;
    let report = graph.tune_report().unwrap();
    assert!(report.plans().len() > 1, "{report}");
    assert_eq!(report.winner().options(), None, "{report}");
    Ok(())
}

fn another_plan_takes_the_report_away() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let mut graph = chain(&mut stream, [k.add(&x, 1)])?.tune(&stream)?;
    assert_eq!(graph.try_clone()?.optimize()?.tune_report(), None);
    graph.add(Op::empty(), &[])?;
    assert_eq!(graph.tune_report(), None);
    Ok(())
}

fn with_no_time_it_compares_the_plain_graph_and_the_base() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, y) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1)?);
    let base = OptimizeOptions::new().lanes(2);
    let options = TuneOptions::new().base(base).time_limit(Duration::ZERO);
    let graph = chain(&mut stream, [k.add(&x, 1), k.add(&y, 1)])?.tune_with(&stream, options)?;
    let report = graph.tune_report().unwrap();
    let tried = Vec::from_iter(report.plans().iter().map(|it| it.options()));
    assert_eq!(tried, [None, Some(base)]);
    assert!(report.to_string().contains("`TuneOptions::time_limit`"));
    Ok(())
}

fn forks_are_ordered_unless_trusted_and_never_narrowed() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, add) = (
        ctx.buffer_zeroed(1)?,
        k.module.kernel::<(InOut<u32>, u32)>("atomic_add_u32")?,
    );
    // SAFETY: the kernel adds to one element, atomically.
    let add = unsafe { add.call(Launch::new(1, 1), (&x, 1)) };
    let graph = capture(&mut stream, |q| {
        q.fork(|fork| (0..10).try_for_each(|_| fork.branch(|q| q.enqueue(add.clone()).map(drop))))
    })?;
    let ordered = graph.try_clone()?.tune(&stream)?;
    let mut plans = ordered.tune_report().unwrap().plans().iter();
    assert!(plans.all(|it| it.options().is_some()));
    assert!(ordered.validate().errors().is_empty());

    let base = OptimizeOptions::new().trust_forks(true).any_rounding(true);
    let trusted = graph.optimize_with(base)?.tune(&stream)?;
    let plans = trusted.tune_report().unwrap().plans();
    assert_eq!(plans[0].options(), None);
    for options in plans.iter().filter_map(|it| it.options()) {
        assert_eq!(options, options.trust_forks(true).any_rounding(true));
        assert!((1..10).all(|lanes| options != options.lanes(lanes)));
    }
    trusted.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [10]);
    Ok(())
}

fn options_print_as_rust() {
    assert_eq!(OptimizeOptions::new().to_string(), "OptimizeOptions::new()");
    let all = OptimizeOptions::new()
        .lanes(4)
        .early_trigger(EarlyTrigger::BeforeWait)
        .merge_in_one_block(256)
        .programmatic(false)
        .merge_side_by_side(true)
        .specialize(true)
        .late_wait(true)
        .trust_forks(true)
        .any_rounding(true);
    assert_eq!(
        all.to_string(),
        "OptimizeOptions::new().lanes(4).early_trigger(EarlyTrigger::BeforeWait)\
         .merge_in_one_block(256).programmatic(false).merge_side_by_side(true).specialize(true)\
         .late_wait(true).trust_forks(true).any_rounding(true)"
    );
}

cases![
    the_winners_options_give_its_plan_again: Capability(9, 0),
    plans_that_come_out_equal_are_timed_once,
    a_tie_goes_to_the_plain_graph: HostDriver,
    another_plan_takes_the_report_away,
    with_no_time_it_compares_the_plain_graph_and_the_base,
    forks_are_ordered_unless_trusted_and_never_narrowed,
    options_print_as_rust,
];
