//! The model's state on the device, and the step that every variant runs.

use cuda_graph::{Context, Enqueue, Op, Result};

use super::config::Config;
use super::ops::{Cursor, Ops, Shortlist, Vector};
use super::weights::{Layer, Tensor, Weights};

/// Continues one prompt.
pub struct Decoder {
    pub config: Config,
    pub cursor: Cursor,
    pub prompt_length: usize,
    /// The most tokens to generate.
    pub tokens: usize,
    weights: Weights,
    ops: Ops,
    caches: Vec<Cache>,
    scratch: Scratch,
}

/// One layer's keys and values, with a row for each position.
struct Cache {
    keys: Vector,
    values: Vector,
}

/// Activations, which all layers share.
struct Scratch {
    residual: Vector,
    normed: Vector,
    turns: Vector,
    query: Vector,
    key: Vector,
    attended: Vector,
    gate: Vector,
    up: Vector,
    logits: Vector,
    shortlist: Shortlist,
}

impl Decoder {
    /// The request must have passed [`Config::check_request`].
    pub fn new(
        ctx: &Context,
        config: Config,
        weights: Weights,
        prompt: &[u32],
        tokens: usize,
    ) -> Result<Self> {
        // The last token is never fed back.
        let capacity = prompt.len() + tokens - 1;
        let vector = |label: &str, len| ctx.buffer_zeroed(len).map(|buffer| buffer.label(label));
        let cache = |_| {
            Ok(Cache {
                keys: vector("keys", capacity * config.kv_width())?,
                values: vector("values", capacity * config.kv_width())?,
            })
        };
        Ok(Self {
            cursor: Cursor::new(ctx, prompt, config.vocabulary, capacity)?,
            prompt_length: prompt.len(),
            tokens,
            weights,
            ops: Ops::load(ctx)?,
            caches: (0..config.layers).map(cache).collect::<Result<_>>()?,
            scratch: Scratch {
                residual: vector("residual", config.hidden)?,
                normed: vector("normed", config.hidden)?,
                turns: vector("turns", config.head_size)?,
                query: vector("query", config.query_width())?,
                key: vector("key", config.kv_width())?,
                attended: vector("attended", config.query_width())?,
                gate: vector("gate", config.intermediate)?,
                up: vector("up", config.intermediate)?,
                logits: vector("logits", config.vocabulary)?,
                shortlist: Shortlist::new(ctx, config.vocabulary)?,
            },
            config,
        })
    }

    /// Feeds the cursor's token through the model, and moves the cursor to the next one.
    ///
    /// A stream runs this and a capture records it. It is a plain sequence: the optimizer learns
    /// what may run side by side from the kernels' signatures.
    pub fn step(&self, queue: &mut impl Enqueue) -> Result<()> {
        let (ops, weights, at, s) = (&self.ops, &self.weights, &self.cursor, &self.scratch);
        queue.enqueue(ops.embed(&s.residual, &weights.embedding, at))?;
        queue.enqueue(ops.angles(&s.turns, self.config.rope_theta, at))?;
        for (layer, cache) in weights.layers.iter().zip(&self.caches) {
            self.attention(queue, layer, cache)?;
            self.mlp(queue, layer)?;
        }
        queue.enqueue(self.normalize(&weights.norm))?;
        queue.enqueue(ops.project(&s.logits, &weights.output, &s.normed))?;
        for op in ops.advance(at, &s.logits, &s.shortlist) {
            queue.enqueue(op)?;
        }
        Ok(())
    }

    fn attention(&self, queue: &mut impl Enqueue, layer: &Layer, cache: &Cache) -> Result<()> {
        let (ops, at, s) = (&self.ops, &self.cursor, &self.scratch);
        let Cache { keys, values } = cache;
        queue.enqueue(self.normalize(&layer.attention_norm))?;
        queue.enqueue(ops.project(&s.query, &layer.query, &s.normed))?;
        queue.enqueue(ops.project(&s.key, &layer.key, &s.normed))?;
        queue.enqueue(ops.project_cached(values, &layer.value, &s.normed, at))?;
        queue.enqueue(ops.rope(&s.query, &s.turns))?;
        queue.enqueue(ops.rope_cached(keys, &s.key, &s.turns, at))?;
        queue.enqueue(ops.attend(&s.attended, &s.query, [keys, values], &self.config, at))?;
        queue.enqueue(ops.project_add(&s.residual, &layer.attention_out, &s.attended))?;
        Ok(())
    }

    fn mlp(&self, queue: &mut impl Enqueue, layer: &Layer) -> Result<()> {
        let (ops, s) = (&self.ops, &self.scratch);
        queue.enqueue(self.normalize(&layer.mlp_norm))?;
        queue.enqueue(ops.project(&s.gate, &layer.gate, &s.normed))?;
        queue.enqueue(ops.project(&s.up, &layer.up, &s.normed))?;
        queue.enqueue(ops.swiglu(&s.gate, &s.up))?;
        queue.enqueue(ops.project_add(&s.residual, &layer.down, &s.gate))?;
        Ok(())
    }

    fn normalize(&self, weight: &Tensor) -> Op {
        let (s, epsilon) = (&self.scratch, self.config.norm_epsilon);
        self.ops.norm(&s.normed, &s.residual, weight, epsilon)
    }
}
