//! The host op that is handed pinned memory.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use cuda_graph::{Enqueue, ErrorKind, FindingKind, Graph, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused, setup};

use crate::rig::{Rig, assert_clean};

fn a_callback_computes_between_two_copies() -> Result<()> {
    let mut rig = Rig::new()?;
    let (ctx, x) = (&rig.ctx, rig.ctx.buffer_zeroed::<u32>(3)?);
    let (staged, calls) = (ctx.pinned_zeroed::<u32>(3)?, ctx.pinned_zeroed::<u64>(1)?);
    let weights = ctx.pinned_from(&[9u8, 1, 2, 3])?.slice(1..)?;
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(rig.basic.add(&x, 1))?;
        q.enqueue(Op::copy(&x, &staged))?;
        q.enqueue(Op::host_with(
            &weights,
            (&staged, &calls),
            |weights, (staged, calls)| {
                let pairs = staged.iter_mut().zip(weights);
                pairs.for_each(|(word, &weight)| *word += u32::from(weight));
                calls[0] += 1;
            },
        ))?;
        q.enqueue(Op::copy(&staged, &x)).map(drop)
    };
    assert_clean(&rig.capture(step)?);
    step(&mut rig.stream)?;
    for mut exec in rig.execs(step)? {
        exec.launch(&rig.stream)?;
        exec.refresh(|q| step(q))?;
        exec.launch(&rig.stream)?;
    }
    assert_eq!(calls.lock()?[0], 13);
    assert_eq!(rig.stream.read(&x)?, [26, 39, 52]);
    Ok(())
}

fn only_its_own_bytes_are_written_back() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let bytes = ctx.pinned_from(&[1u8; 24])?;
    let (none, part) = (ctx.pinned_zeroed::<f64>(0)?, bytes.slice(3..22)?);
    let op = Op::host_with(&none, &part, |none, part| part.fill(2 + none.len() as u8));
    drop((none, part));
    stream.enqueue(op)?;
    assert_eq!(*bytes.lock()?, [&[1; 3][..], &[2; 19], &[1; 2]].concat());
    Ok(())
}

fn a_mutable_slice_may_overlap_no_other() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let all = ctx.pinned_from(&[1u32, 2, 3, 4])?.label("all");
    let (low, middle, high) = (all.slice(..2)?, all.slice(1..3)?, all.slice(2..)?);
    for op in [
        Op::host_with(&low, &middle, |_, _| {}),
        Op::host_with((), (&low, &high, &middle), |(), _| {}),
    ] {
        assert_refused(
            stream.enqueue(op),
            ErrorKind::InvalidInput,
            &["\"all\" overlaps"],
        );
    }
    stream.enqueue(Op::host_with((&low, &low), &high, |(a, b), high| {
        high.copy_from_slice(&[a[0] + b[1], a[1] * 10]);
    }))?;
    assert_eq!(*all.lock()?, [1, 2, 3, 20]);
    Ok(())
}

fn the_guard_and_the_callback_keep_each_other_out() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (input, output) = (ctx.pinned_from(&[2u32])?, ctx.pinned_zeroed::<u32>(1)?);
    let op = Op::host_with(&input, &output, |input, output| output[0] += input[0]);
    let mut graph = Graph::new(&ctx);
    graph.add(op.clone(), &[])?;
    let exec = graph.instantiate()?;
    exec.launch(&stream)?;
    for pinned in [&input, &output] {
        let guard = pinned.lock()?;
        assert_refused(stream.enqueue(op.clone()), ErrorKind::Busy, &["locked"]);
        assert_refused(exec.launch(&stream), ErrorKind::Busy, &["locked"]);
        drop(guard);
        let _gate = Gate::shut(&mut stream)?;
        exec.launch(&stream)?;
        assert_refused(pinned.try_lock(), ErrorKind::Busy, &["queued work"]);
    }
    assert_eq!(output.lock()?[0], 6);
    Ok(())
}

fn a_slice_holds_still_while_another_stream_writes_its_memory() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (mut other, sevens) = (ctx.stream()?, ctx.buffer_from(&[7u32; 4])?);
    let (shared, seen) = (ctx.pinned_from(&[1u32; 4])?, ctx.pinned_zeroed::<u32>(4)?);
    let ((entered, has_entered), (copied, is_copied)) = (mpsc::channel(), mpsc::channel::<()>());
    let is_copied = Arc::new(Mutex::new(is_copied));
    stream.enqueue(Op::host_with(&shared, &seen, move |shared, seen| {
        entered.send(()).unwrap();
        // On a GPU, the other stream may share a queue with this one, and so wait for us.
        _ = is_copied
            .lock()
            .unwrap()
            .recv_timeout(Duration::from_secs(5));
        seen.copy_from_slice(shared);
    }))?;
    has_entered.recv().unwrap();
    other.enqueue(Op::copy(&sevens, &shared))?;
    other.synchronize()?;
    drop(copied);
    assert_eq!((seen.lock()?[3], shared.lock()?[3]), (1, 7));
    Ok(())
}

fn two_execs_each_hand_their_callback_a_slice_of_its_own() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (other, words) = (ctx.stream()?, ctx.pinned_zeroed::<u32>(4096)?);
    let mut graph = Graph::new(&ctx);
    let op = Op::host_with((), &words, |(), words| {
        let first = words[0];
        assert!(words.iter().all(|&word| word == first));
        words.fill(first + 1);
    });
    graph.add(op, &[])?;
    let exec = graph.instantiate()?;
    let twin = exec.try_clone()?;
    for _ in 0..20 {
        exec.launch(&stream)?;
        twin.launch(&other)?;
    }
    stream.synchronize().and(other.synchronize())?;
    let words = words.lock()?;
    assert!((2..=40).contains(&words[0]) && words[0] == words[4095]);
    Ok(())
}

fn a_callback_that_is_not_ordered_with_its_copy_is_a_race() -> Result<()> {
    let (ctx, ..) = setup()?;
    let (x, staged) = (ctx.buffer_zeroed::<u32>(4)?, ctx.pinned_zeroed::<u32>(4)?);
    let mut graph = Graph::new(&ctx);
    graph.add(Op::copy(&x, &staged), &[])?;
    graph.add(Op::host_with(&staged.slice(3..)?, (), |_, ()| {}), &[])?;
    let race = graph.validate().errors()[0].clone();
    assert_eq!(
        (race.kind(), race.bytes()),
        (FindingKind::Race, Some(12..16))
    );
    Ok(())
}

fn a_callback_that_panics_writes_nothing() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let words = ctx.pinned_from(&[1u32, 2])?;
    stream.enqueue(Op::host_with((), &words, |(), words| {
        words[0] = 9;
        panic!("half done");
    }))?;
    assert_refused(
        stream.synchronize(),
        ErrorKind::CallbackPanicked,
        &["half done"],
    );
    assert_eq!(*words.lock()?, [1, 2]);
    Ok(())
}

cases![
    a_callback_computes_between_two_copies,
    only_its_own_bytes_are_written_back,
    a_mutable_slice_may_overlap_no_other,
    the_guard_and_the_callback_keep_each_other_out,
    a_slice_holds_still_while_another_stream_writes_its_memory: NotUnderSanitizer,
    two_execs_each_hand_their_callback_a_slice_of_its_own,
    a_callback_that_is_not_ordered_with_its_copy_is_a_race,
    a_callback_that_panics_writes_nothing,
];
