//! The kernels of `llama.cu`, as safe functions that make ops.
//!
//! The assertions keep every kernel in bounds. No input can fail one: the config and the weights
//! have been checked against each other by now.

use cuda_graph::{Buffer, Context, Enqueue, In, InOut, Kernel, Launch, Op, Out, Result, Storage};

use super::config::Config;
use super::weights::Tensor;

pub type Vector = Buffer<f32>;

const WARP: usize = 32;
const MAX_BLOCK: usize = 1024;
const ATTENTION_BLOCK: usize = 256;

/// Where decoding stands. It lives on the device, so a graph of the step needs no update.
///
/// Nothing outside this file can change it, and so `token` is always below `vocabulary` and
/// `position` below `capacity`.
pub struct Cursor {
    token: Buffer<u32>,
    position: Buffer<u32>,
    prompt: Buffer<u32>,
    vocabulary: usize,
    capacity: usize,
}

impl Cursor {
    /// A cursor for caches of `capacity` positions.
    pub fn new(ctx: &Context, prompt: &[u32], vocabulary: usize, capacity: usize) -> Result<Self> {
        assert!((1..=capacity).contains(&prompt.len()));
        assert!(prompt.iter().all(|&token| (token as usize) < vocabulary));
        Ok(Self {
            token: ctx.buffer_from(&prompt[..1])?.label("token"),
            position: ctx.buffer_zeroed(1)?.label("position"),
            prompt: ctx.buffer_from(prompt)?.label("prompt"),
            vocabulary,
            capacity,
        })
    }

    /// Goes back to the first token of the prompt.
    pub fn rewind(&self, queue: &mut impl Enqueue) -> Result<()> {
        queue.enqueue(Op::copy(&self.prompt.slice(..1)?, &self.token))?;
        queue.enqueue(Op::fill(&self.position, 0))?;
        Ok(())
    }

    /// Copies out the token that the next step will read.
    pub fn copy_token(&self, to: &impl Storage<u32>) -> Op {
        Op::copy(&self.token, to)
    }
}

#[expect(clippy::type_complexity, reason = "each is a kernel's parameter list")]
pub struct Ops {
    embed: Kernel<(Out<f32>, In<u16>, In<u32>, u32)>,
    angles: Kernel<(Out<f32>, In<u32>, f32, u32)>,
    norm: Kernel<(Out<f32>, In<f32>, In<u16>, f32, u32)>,
    project: Kernel<(Out<f32>, In<u16>, In<f32>, u32, u32)>,
    project_add: Kernel<(InOut<f32>, In<u16>, In<f32>, u32, u32)>,
    project_cached: Kernel<(InOut<f32>, In<u16>, In<f32>, In<u32>, u32, u32)>,
    rope: Kernel<(InOut<f32>, In<f32>, u32, u32)>,
    rope_cached: Kernel<(InOut<f32>, In<f32>, In<f32>, In<u32>, u32, u32)>,
    attend: Kernel<(
        Out<f32>,
        In<f32>,
        In<f32>,
        In<f32>,
        In<u32>,
        u32,
        u32,
        u32,
        u32,
    )>,
    swiglu: Kernel<(InOut<f32>, In<f32>, u32)>,
    shortlist: Kernel<(Out<u64>, In<f32>, u32)>,
    advance: Kernel<(Out<u32>, InOut<u32>, In<u64>, In<u32>, u32, u32, u32)>,
}

impl Ops {
    pub fn load(ctx: &Context) -> Result<Self> {
        let module = ctx.load_module(kernels::LLAMA)?;
        Ok(Self {
            embed: module.kernel("llama_embed")?,
            angles: module.kernel("llama_angles")?,
            norm: module.kernel("llama_norm")?,
            project: module.kernel("llama_project")?,
            project_add: module.kernel("llama_project_add")?,
            project_cached: module.kernel("llama_project_cached")?,
            rope: module.kernel("llama_rope")?,
            rope_cached: module.kernel("llama_rope_cached")?,
            attend: module.kernel("llama_attend")?,
            swiglu: module.kernel("llama_swiglu")?,
            shortlist: module.kernel("llama_shortlist")?,
            advance: module.kernel("llama_advance")?,
        })
    }

    /// `x` = the current token's row of `table`.
    pub fn embed(&self, x: &Vector, table: &Tensor, at: &Cursor) -> Op {
        assert_eq!(table.len(), at.vocabulary * x.len());
        let arguments = (x, table, &at.token, count(x));
        // SAFETY: the table has a row for every token that a cursor can hold.
        unsafe { self.embed.call(Launch::linear(x.len()), arguments) }
    }

    /// `turns` = a cosine and a sine for each pair of a head, at the current position.
    pub fn angles(&self, turns: &Vector, theta: f32, at: &Cursor) -> Op {
        assert!(is_aligned(turns));
        let arguments = (turns, &at.position, theta, count(turns) / 2);
        // SAFETY: the kernel writes two floats a pair.
        unsafe { self.angles.call(Launch::linear(turns.len() / 2), arguments) }
    }

    /// `y` = the RMS norm of `x`.
    pub fn norm(&self, y: &Vector, x: &Vector, weight: &Tensor, epsilon: f32) -> Op {
        assert!(y.len() == x.len() && weight.len() == x.len());
        let launch = one_block(x.len()).shared_memory(4 * count(x));
        // SAFETY: all three, and shared memory, have this many elements.
        unsafe { self.norm.call(launch, (y, x, weight, epsilon, count(x))) }
    }

    /// `y = matrix x`.
    pub fn project(&self, y: &Vector, matrix: &Tensor, x: &Vector) -> Op {
        let launch = warp_a_row(y.len(), matrix, x);
        let arguments = (y, matrix, x, count(y), count(x));
        // SAFETY: `warp_a_row` checked the shapes.
        unsafe { self.project.call(launch, arguments) }
    }

    /// `y += matrix x`.
    pub fn project_add(&self, y: &Vector, matrix: &Tensor, x: &Vector) -> Op {
        let launch = warp_a_row(y.len(), matrix, x);
        let arguments = (y, matrix, x, count(y), count(x));
        // SAFETY: `warp_a_row` checked the shapes.
        unsafe { self.project_add.call(launch, arguments) }
    }

    /// The current row of `cache` = `matrix x`.
    pub fn project_cached(&self, cache: &Vector, matrix: &Tensor, x: &Vector, at: &Cursor) -> Op {
        let rows = cache.len() / at.capacity;
        let launch = warp_a_row(rows, matrix, x);
        let arguments = (cache, matrix, x, &at.position, rows as u32, count(x));
        // SAFETY: `warp_a_row` checked the shapes, and the cache has a row for every position.
        unsafe { self.project_cached.call(launch, arguments) }
    }

    /// Turns each head of `x`.
    pub fn rope(&self, x: &Vector, turns: &Vector) -> Op {
        let launch = thread_a_pair(x, turns);
        let arguments = (x, turns, count(turns) / 2, count(x));
        // SAFETY: `thread_a_pair` checked the shapes.
        unsafe { self.rope.call(launch, arguments) }
    }

    /// The current row of `cache` = `x`, with each head turned.
    pub fn rope_cached(&self, cache: &Vector, x: &Vector, turns: &Vector, at: &Cursor) -> Op {
        assert_eq!(cache.len(), at.capacity * x.len());
        let launch = thread_a_pair(x, turns);
        let arguments = (cache, x, turns, &at.position, count(turns) / 2, count(x));
        // SAFETY: `thread_a_pair` checked the shapes, and the cache has a row for every position.
        unsafe { self.rope_cached.call(launch, arguments) }
    }

    /// `y` = the attention of `query` over the keys and values, up to the current position.
    pub fn attend(
        &self,
        y: &Vector,
        query: &Vector,
        [keys, values]: [&Vector; 2],
        config: &Config,
        at: &Cursor,
    ) -> Op {
        let (head_size, width) = (config.head_size, config.kv_width());
        assert!(head_size.is_multiple_of(4) && config.heads.is_multiple_of(config.kv_heads));
        assert!(query.len() == config.query_width() && y.len() == query.len());
        assert!(keys.len() == at.capacity * width && values.len() == keys.len());
        assert!([query, keys, values].into_iter().all(is_aligned));
        let shares = ATTENTION_BLOCK.div_ceil(head_size / 4);
        let launch = Launch::new(config.heads as u32, ATTENTION_BLOCK as u32)
            .shared_memory(4 * (shares * head_size + at.capacity) as u32);
        let arguments = (
            y,
            query,
            keys,
            values,
            &at.position,
            head_size as u32,
            (config.heads / config.kv_heads) as u32,
            width as u32,
            shares as u32,
        );
        // SAFETY: the caches and shared memory have room for every position, and each block's head
        // lies within `y`, `query` and a row of the caches.
        unsafe { self.attend.call(launch, arguments) }
    }

    /// `gate = silu(gate) * up`.
    pub fn swiglu(&self, gate: &Vector, up: &Vector) -> Op {
        assert_eq!(gate.len(), up.len());
        let launch = Launch::linear(gate.len());
        // SAFETY: both have this many elements.
        unsafe { self.swiglu.call(launch, (gate, up, count(gate))) }
    }

    /// Moves the cursor on, to the prompt's next token or else to that of the highest logit.
    pub fn advance(&self, at: &Cursor, logits: &Vector, scratch: &Shortlist) -> [Op; 2] {
        let (best, blocks) = (&scratch.0, count(&scratch.0));
        assert!(logits.len() == at.vocabulary && best.len() == logits.len().div_ceil(MAX_BLOCK));
        let wide = Launch::new(blocks, MAX_BLOCK as u32);
        let arguments = (
            &at.token,
            &at.position,
            best,
            &at.prompt,
            blocks,
            count(&at.prompt),
            at.capacity as u32,
        );
        // SAFETY: each block of the first writes one candidate, which names a logit whatever their
        // values. The second picks a candidate or a token of the prompt, and stops below `capacity`.
        unsafe {
            [
                self.shortlist.call(wide, (best, logits, count(logits))),
                self.advance.call(one_block(best.len()), arguments),
            ]
        }
    }
}

/// The scratch memory of [`Ops::advance`].
pub struct Shortlist(Buffer<u64>);

impl Shortlist {
    pub fn new(ctx: &Context, vocabulary: usize) -> Result<Self> {
        let candidates = ctx.buffer_zeroed(vocabulary.div_ceil(MAX_BLOCK))?;
        Ok(Self(candidates.label("shortlist")))
    }
}

fn count<T>(buffer: &Buffer<T>) -> u32 {
    u32::try_from(buffer.len()).expect("the config limits every size")
}

/// Whether kernels can load 16 bytes of it at a time.
fn is_aligned<T>(buffer: &Buffer<T>) -> bool {
    buffer.as_raw().is_multiple_of(16)
}

fn one_block(items: usize) -> Launch {
    Launch::new(1, items.next_multiple_of(WARP).min(MAX_BLOCK) as u32)
}

fn warp_a_row(rows: usize, matrix: &Tensor, x: &Vector) -> Launch {
    assert!(matrix.len() == rows * x.len() && x.len().is_multiple_of(8));
    assert!(is_aligned(matrix) && is_aligned(x));
    Launch::linear(rows * WARP)
}

fn thread_a_pair(x: &Vector, turns: &Vector) -> Launch {
    assert!(x.len().is_multiple_of(turns.len()) && turns.len().is_multiple_of(2));
    assert!(is_aligned(turns));
    Launch::linear(x.len() / 2)
}
