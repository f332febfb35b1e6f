//! One launch of a whole kernel, from a line of `samples/`: its name, blocks, threads (`32x8`, with
//! `/256` for bytes of shared memory) and arguments.
//!
//! | Argument | Meaning |
//! |---|---|
//! | `96`, `null`, `u32=96` | A 64-bit number, a null pointer, and a value with those bits. |
//! | `f32` | A random value. |
//! | `f32*96`, `u32%5*96` | A buffer of random values, and of those below 5. |
//! | `>f32*96`, `>>f32*96` | The buffer of results, which starts as zeros or as random values. |
//! | `[8;12]` | A buffer of these 64-bit numbers. |
//! | `a+b` | A struct. |

use std::ops::Range;
use std::ptr;

use cuda_graph_sys::cuLaunchKernel;
use cuda_graph_tests::raw::{self, Context, Memory, Module};

use crate::bound::Bound;
use crate::table::Outcome;
use crate::values::{Kind, Random};

const KEPT_RESULTS: usize = 48;

pub fn kernel_of(sample: &str) -> &str {
    sample.split_once(' ').expect("a kernel and its launch").0
}

fn number(text: &str) -> u64 {
    text.parse()
        .unwrap_or_else(|_| panic!("{text:?} is no number"))
}

pub struct Arguments<'a> {
    ctx: &'a Context,
    random: Random,
    buffers: Vec<Memory>,
    /// The addresses of each buffer.
    pub ranges: Vec<Range<u64>>,
    /// The bytes of each argument.
    pub values: Vec<Vec<u8>>,
    /// Which buffer holds the results, and of what kind they are.
    output: Option<(usize, Kind)>,
}

impl Arguments<'_> {
    fn pointer(&mut self, contents: &[u8]) -> Vec<u8> {
        let memory = self.ctx.memory_from(contents);
        let address = memory.address();
        self.buffers.push(memory);
        self.ranges.push(address..address + contents.len() as u64);
        address.to_le_bytes().into()
    }

    fn bytes(&mut self, word: &str) -> Vec<u8> {
        if let Some(list) = word.strip_prefix('[') {
            let numbers = list.trim_end_matches(']').split(';').map(number);
            return self.pointer(&Vec::from_iter(numbers.flat_map(u64::to_le_bytes)));
        }
        let (element, count) = word.split_once('*').unwrap_or((word, "1"));
        let name = element.trim_start_matches('>');
        let arrows = element.len() - name.len();
        let (name, detail) = name.split_once(['=', '%']).unwrap_or((name, ""));
        let Some(kind) = Kind::named(name) else {
            return number(if word == "null" { "0" } else { word })
                .to_le_bytes()
                .into();
        };
        let mut bytes = Vec::new();
        for _ in 0..number(count) {
            let value = match arrows {
                1 => 0,
                _ if word.contains('=') => number(detail),
                _ if word.contains('%') => self.random.below(number(detail)),
                _ => kind.ordinary(&mut self.random),
            };
            bytes.extend(&value.to_le_bytes()[..kind.bits() as usize / 8]);
        }
        if arrows > 0 {
            self.output = Some((self.buffers.len(), kind));
        }
        if word.contains('*') {
            self.pointer(&bytes)
        } else {
            bytes
        }
    }
}

/// Runs the sample to its end.
pub fn launch<'a>(ctx: &'a Context, module: &Module, sample: &str) -> Arguments<'a> {
    let [name, blocks, threads, words @ ..] = &Vec::from_iter(sample.split(' '))[..] else {
        panic!("{sample:?} is no launch");
    };
    let (threads, shared) = threads.split_once('/').unwrap_or((threads, "0"));
    let (x, y) = threads.split_once('x').unwrap_or((threads, "1"));
    let [blocks, x, y, shared] = [blocks, x, y, shared].map(|it| number(it) as u32);
    let mut arguments = Arguments {
        ctx,
        random: Random(1),
        buffers: Vec::new(),
        ranges: Vec::new(),
        values: Vec::new(),
        output: None,
    };
    let mut bytes = |word: &&str| word.split('+').flat_map(|it| arguments.bytes(it)).collect();
    let mut values: Vec<Vec<u8>> = words.iter().map(&mut bytes).collect();
    let mut params = Vec::from_iter(values.iter_mut().map(|it| it.as_mut_ptr().cast()));

    let (function, stream) = (module.function(name), ctx.stream());
    let (params, extra) = (params.as_mut_ptr(), ptr::null_mut());
    // SAFETY: a sample gives its kernel's own parameters, and buffers that are long enough, which
    // outlive the wait.
    let status = unsafe {
        cuLaunchKernel(
            function,
            blocks,
            1,
            1,
            x,
            y,
            1,
            shared,
            stream.handle(),
            params,
            extra,
        )
    };
    assert_eq!(status.0, 0, "{name}: {}", raw::error_name(status));
    stream.synchronize();
    Arguments {
        values,
        ..arguments
    }
}

pub fn run(ctx: &Context, module: &Module, sample: &str, bound: Option<Bound>) -> Outcome {
    let arguments = launch(ctx, module, sample);
    let (output, kind) = arguments.output.expect("a sample has results");
    let output = arguments.buffers[output].read::<u8>();
    let value = |bytes: &[u8]| bytes.iter().rfold(0, |all, &it| all << 8 | u64::from(it));
    let results = Vec::from_iter(output.chunks(kind.bits() as usize / 8).map(value));
    assert!(
        results.iter().any(|&it| it != 0),
        "{sample:?} gives only zeros"
    );
    Outcome {
        name: kernel_of(sample).into(),
        operands: Vec::new(),
        results,
        bound: bound.map(|bound| (bound, kind)),
        kept: KEPT_RESULTS,
    }
}
