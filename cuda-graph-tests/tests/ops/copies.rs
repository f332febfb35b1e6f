//! Copies in three dimensions, and between devices.

use cuda_graph::{Context, Enqueue, ErrorKind, Graph, Op, Planes, Result, Rows, Update};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused, capture, setup, without_leaks};

use crate::rig::{Rig, assert_clean};

/// The planes, rows and width of a box, and then the height and the pitch of each side.
type Shape = ([usize; 3], [usize; 2], [usize; 2]);

fn planes(([count, rows, width], from, to): Shape) -> Planes {
    Planes::new(count, Rows::new(rows, width).pitches(from[1], to[1])).heights(from[0], to[0])
}

/// What a copy of `shape` from the numbers 1, 2, 3 and so on leaves in 120 zeros.
fn copied(([count, rows, width], from, to): Shape) -> Vec<u32> {
    let mut words = vec![0; 120];
    for at in 0..count * rows * width {
        let (z, y, x) = (at / width / rows, at / width % rows, at % width);
        let [source, target] = [from, to].map(|[height, pitch]| (z * height + y) * pitch + x);
        words[target] = source as u32 + 1;
    }
    words
}

const SHAPES: [Shape; 7] = [
    ([3, 2, 3], [4, 5], [5, 4]),
    ([3, 1, 2], [4, 5], [2, 3]),
    ([2, 3, 4], [5, 4], [3, 4]),
    ([3, 2, 3], [2, 5], [2, 4]),
    ([4, 5, 6], [5, 6], [5, 6]),
    ([1, 2, 3], [4, 5], [5, 4]),
    ([0, 2, 3], [4, 5], [5, 4]),
];

fn a_box_is_copied_on_the_device_and_to_and_from_the_host() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let numbers = Vec::from_iter(1..=120u32);
    let (device, pinned) = (ctx.buffer_from(&numbers)?, ctx.pinned_from(&numbers)?);
    for (shape, is_recorded) in SHAPES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (across, up) = (ctx.buffer_zeroed(120)?, ctx.buffer_zeroed(120)?);
        let down = ctx.pinned_zeroed(120)?;
        let step = |q: &mut dyn Enqueue| {
            q.enqueue(Op::copy_3d(&device, &across, planes(shape)))?;
            q.enqueue(Op::copy_3d(&pinned, &up, planes(shape)))?;
            q.enqueue(Op::copy_3d(&device, &down, planes(shape)))
        };
        match is_recorded {
            true => capture(&mut stream, |q| step(q))?
                .instantiate()?
                .launch(&stream)?,
            false => _ = step(&mut stream)?,
        }
        let found = [
            down.lock()?.to_vec(),
            stream.read(&across)?,
            stream.read(&up)?,
        ];
        assert_eq!(found, [(); 3].map(|()| copied(shape)), "{shape:?}");
    }
    Ok(())
}

fn a_box_is_copied_in_every_way_and_can_be_changed() -> Result<()> {
    let rig = Rig::new()?;
    let from = rig.ctx.buffer_from(&Vec::from_iter(1..=120u32))?;
    let to = rig.ctx.buffer_zeroed(120)?;
    let step = |q: &mut dyn Enqueue, shape| {
        q.enqueue(Op::fill(&to, 0))?;
        q.enqueue(Op::copy_3d(&from, &to, planes(shape))).map(drop)
    };
    rig.in_every_way(
        |q| step(q, SHAPES[0]),
        |_| {
            assert_eq!(rig.stream.read(&to)?, copied(SHAPES[0]));
            Ok(())
        },
    )?;
    let mut exec = rig.capture(|q| step(q, SHAPES[0]))?.instantiate()?;
    assert_eq!(exec.refresh(|q| step(q, SHAPES[0]))?, Update::Unchanged);
    for shape in SHAPES.into_iter().rev() {
        exec.refresh(|q| step(q, shape))?;
        exec.launch(&rig.stream)?;
        assert_eq!(rig.stream.read(&to)?, copied(shape), "{shape:?}");
    }
    Ok(())
}

fn only_the_rows_of_a_box_count() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let cube = ctx.buffer_from(&Vec::from_iter(0..27u32))?;
    // The first two elements of each plane's top row go to its bottom row.
    let shape = planes(([3, 1, 2], [3, 3], [3, 3]));
    let mut graph = Graph::new(&ctx);
    graph.add(Op::copy_3d(&cube, &cube.slice(6..)?, shape), &[])?;
    graph.add(Op::fill(&cube.slice(11..15)?, 0), &[])?;
    assert_clean(&graph);
    graph.try_clone()?.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&cube)?[9..18], [9, 10, 0, 0, 0, 0, 9, 10, 17]);
    graph.add(Op::fill(&cube.slice(25..)?, 0), &[])?;
    assert_eq!(graph.validate().errors()[0].bytes(), Some(100..104));
    Ok(())
}

fn a_box_that_does_not_fit_is_refused() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (from, to) = (ctx.buffer_zeroed::<u32>(27)?, ctx.buffer_zeroed(8)?);
    let huge = usize::MAX;
    for (shape, problem) in [
        (([2, 2, 2], [1, 3], [2, 2]), "source's height of 1"),
        (([2, 2, 2], [3, 3], [2, 1]), "destination's pitch of 1"),
        (
            ([3, 2, 2], [3, 3], [2, 2]),
            "3 planes need 12 elements, but the destination has 8",
        ),
        (([huge; 3], [huge; 2], [huge; 2]), "the source has 27"),
    ] {
        let op = Op::copy_3d(&from, &to, planes(shape));
        assert_refused(stream.enqueue(op), ErrorKind::InvalidInput, &[problem]);
    }
    let op = Op::copy_3d(
        &from,
        &from.slice(10..)?,
        planes(([2, 2, 2], [3, 3], [3, 3])),
    );
    assert_refused(stream.enqueue(op), ErrorKind::InvalidInput, &["overlap"]);
    Ok(())
}

fn a_stream_of_either_device_copies_between_them() -> Result<()> {
    without_leaks(|| {
        let (near, far) = (Context::new(0)?, Context::new(1)?);
        let (mut near_stream, mut far_stream) = (near.stream()?, far.stream()?);
        let (there, back, sent) = (far.buffer_zeroed(3)?, near.buffer_zeroed(2)?, near.event()?);
        let source = near.buffer_from(&[1u32, 2, 3])?;
        let gate = Gate::shut(&mut near_stream)?;
        near_stream.enqueue(Op::copy_peer(&source, &there))?;
        near_stream.enqueue(Op::record(&sent))?;
        far_stream.enqueue(Op::wait(&sent))?;
        far_stream.enqueue(Op::copy_peer(&there.slice(..0)?, &back.slice(..0)?))?;
        far_stream.enqueue(Op::copy_peer(&there.slice(1..)?, &back))?;
        drop((source, there, gate));
        far_stream.synchronize()?;
        assert_eq!(near_stream.read(&back)?, [2, 3]);
        Ok(())
    })
}

fn a_graph_refuses_a_copy_between_devices_and_goes_on() -> Result<()> {
    let (near, mut stream, basic) = setup()?;
    let far = Context::new(1)?;
    let (x, y) = (near.buffer_zeroed::<u32>(1)?, near.buffer_zeroed(1)?);
    let (there, copy) = (far.buffer_zeroed(2)?, |to| Op::copy_peer(&x, to));
    let (word, cure) = (there.slice(..1)?, ["one device", "between launches"]);
    let graph = capture(&mut stream, |q| {
        assert_refused(q.enqueue(copy(&word)), ErrorKind::Unsupported, &cure);
        q.enqueue(basic.add(&x, 5))?;
        q.enqueue(copy(&y))
    })?;
    let mut exec = graph.instantiate()?;
    let id = exec.nodes()[1].id();
    assert_refused(exec.set(id, copy(&word)), ErrorKind::Unsupported, &cure);
    assert_refused(
        stream.enqueue(copy(&there)),
        ErrorKind::InvalidInput,
        &["has 2"],
    );
    exec.launch(&stream)?;
    stream.enqueue(copy(&word))?;
    assert_eq!(stream.read(&y)?, [5]);
    assert_eq!(far.stream()?.read(&there)?, [5, 0]);
    Ok(())
}

cases![
    a_box_is_copied_on_the_device_and_to_and_from_the_host,
    a_box_is_copied_in_every_way_and_can_be_changed,
    only_the_rows_of_a_box_count,
    a_box_that_does_not_fit_is_refused,
    a_stream_of_either_device_copies_between_them: TwoDevices,
    a_graph_refuses_a_copy_between_devices_and_goes_on: TwoDevices,
];
