//! One token of a model with the shape of a 135M-parameter Llama.

use cuda_graph::{Buffer, Enqueue, In, InOut, Kernel, Launch, Op, Out, Result, StreamHandle};

use super::{Step, as_graph, zero};
use crate::rig::Rig;

const WIDTH: usize = 576;
const KV_WIDTH: usize = 192;
const HEAD_WIDTH: usize = 64;
const HIDDEN: usize = 1536;
const POSITIONS: usize = 128;
const POSITION: u32 = 7;

type Vector = Buffer<f32>;
/// Rows of bfloat16.
type Matrix = Buffer<u16>;
type Gemv<Y> = Kernel<(Y, In<u16>, In<f32>, u32, u32, u32)>;
type Qkv = (
    Out<f32>,
    Out<f32>,
    Out<f32>,
    In<u16>,
    In<f32>,
    u32,
    u32,
    u32,
);
type Attend = (Out<f32>, In<f32>, In<f32>, In<f32>);
type Swiglu = (Out<f32>, In<f32>, In<f32>, u32);

#[derive(Clone, Copy, PartialEq)]
pub enum Projections {
    Separate,
    /// Q, K and V are one kernel, and so are gate and up.
    Fused,
}

struct Layer {
    qkv: Matrix,
    qkv_parts: [Matrix; 3],
    attention_out: Matrix,
    gate_up: Matrix,
    gate_up_parts: [Matrix; 2],
    down: Matrix,
    keys: Vector,
    values: Vector,
    /// This token's rows of `keys` and `values`.
    key: Vector,
    value: Vector,
}

pub struct Decode {
    projections: Projections,
    embed: Kernel<(Out<f32>, u32, u32)>,
    rmsnorm: Kernel<(Out<f32>, In<f32>, u32)>,
    gemv: Gemv<Out<f32>>,
    gemv_add: Gemv<InOut<f32>>,
    qkv: Kernel<Qkv>,
    rope: Kernel<(Out<f32>, In<f32>, u32)>,
    rope_in_place: Kernel<(InOut<f32>, InOut<f32>, u32)>,
    attend: Kernel<Attend>,
    swiglu: Kernel<Swiglu>,
    layers: Vec<Layer>,
    head: Matrix,
    residual: Vector,
    normed: Vector,
    query: Vector,
    unrotated_key: Vector,
    attended: Vector,
    gate_up: Vector,
    gate: Vector,
    up: Vector,
    hidden: Vector,
    logits: Vector,
}

impl Decode {
    pub fn new(rig: &Rig, projections: Projections) -> Result<Self> {
        let (module, vocabulary) = (&rig.module, rig.size(49152, 64));
        let fill: Kernel<(Out<u16>, u32, u32)> = module.kernel("decode_seed")?;
        let (launch, mut seed, mut fills) = (Launch::new(512, 256), 0, Vec::new());
        let mut matrix = |len: usize| -> Result<Matrix> {
            let weights = rig.buffer(len)?;
            // SAFETY: the kernel writes `len` elements.
            fills.push(unsafe { fill.call(launch, (&weights, len as u32, seed)) });
            seed += len as u32;
            Ok(weights)
        };
        let vector = |len| rig.buffer::<f32>(len);
        let mut layers = Vec::new();
        for _ in 0..rig.size(30, 1) {
            let (q, kv, gate) = (WIDTH * WIDTH, KV_WIDTH * WIDTH, HIDDEN * WIDTH);
            let (qkv, gate_up) = (matrix(q + 2 * kv)?, matrix(2 * gate)?);
            let (keys, values) = (vector(POSITIONS * KV_WIDTH)?, vector(POSITIONS * KV_WIDTH)?);
            layers.push(Layer {
                qkv_parts: [qkv.slice(..q)?, qkv.slice(q..q + kv)?, qkv.slice(q + kv..)?],
                qkv,
                attention_out: matrix(WIDTH * WIDTH)?,
                gate_up_parts: [gate_up.slice(..gate)?, gate_up.slice(gate..)?],
                gate_up,
                down: matrix(WIDTH * HIDDEN)?,
                key: keys.slice(..KV_WIDTH)?,
                value: values.slice(..KV_WIDTH)?,
                keys,
                values,
            });
        }
        let (gate_up, head) = (vector(2 * HIDDEN)?, matrix(vocabulary * WIDTH)?);
        as_graph(&rig.stream, fills)?;
        Ok(Self {
            projections,
            embed: module.kernel("decode_embed")?,
            rmsnorm: module.kernel("decode_rmsnorm")?,
            gemv: module.kernel("decode_gemv")?,
            gemv_add: module.kernel("decode_gemv")?,
            qkv: module.kernel("decode_qkv")?,
            rope: module.kernel("decode_rope")?,
            rope_in_place: module.kernel("decode_rope")?,
            attend: module.kernel("decode_attend")?,
            swiglu: module.kernel("decode_swiglu")?,
            layers,
            head,
            residual: vector(WIDTH)?,
            normed: vector(WIDTH)?,
            query: vector(WIDTH)?,
            unrotated_key: vector(KV_WIDTH)?,
            attended: vector(WIDTH)?,
            gate: gate_up.slice(..HIDDEN)?,
            up: gate_up.slice(HIDDEN..)?,
            gate_up,
            hidden: vector(HIDDEN)?,
            logits: vector(vocabulary)?,
        })
    }

    fn norm(&self) -> Op {
        let width = WIDTH as u32;
        let args = (&self.normed, &self.residual, width);
        // SAFETY: both vectors have the model's width.
        unsafe { self.rmsnorm.call(Launch::new(1, width), args) }
    }

    /// `y = matrix * normed`.
    fn project(&self, y: &Vector, matrix: &Matrix) -> Op {
        assert_eq!(matrix.len(), y.len() * WIDTH);
        let args = (y, matrix, &self.normed, y.len() as u32, WIDTH as u32, 0);
        // SAFETY: the shapes agree.
        unsafe { self.gemv.call(warp_a_row(y.len()), args) }
    }

    /// `residual += matrix * x`.
    fn add_to_residual(&self, matrix: &Matrix, x: &Vector) -> Op {
        assert_eq!(matrix.len(), WIDTH * x.len());
        let args = (&self.residual, matrix, x, WIDTH as u32, x.len() as u32, 1);
        // SAFETY: the shapes agree.
        unsafe { self.gemv_add.call(warp_a_row(WIDTH), args) }
    }

    fn attention(&self, q: &mut impl Enqueue, layer: &Layer) -> Result<()> {
        let (query, key, value) = (&self.query, &self.unrotated_key, &layer.value);
        q.enqueue(self.norm())?;
        if self.projections == Projections::Fused {
            let (width, kv_width) = (WIDTH as u32, KV_WIDTH as u32);
            let args = (
                query,
                key,
                value,
                &layer.qkv,
                &self.normed,
                width,
                kv_width,
                width,
            );
            // SAFETY: the matrix has a row for each element of the three results.
            q.enqueue(unsafe { self.qkv.call(warp_a_row(WIDTH + 2 * KV_WIDTH), args) })?;
        } else {
            for (y, matrix) in [query, key, value].into_iter().zip(&layer.qkv_parts) {
                q.enqueue(self.project(y, matrix))?;
            }
        }
        let (heads, kv_heads) = ((WIDTH / HEAD_WIDTH) as u32, (KV_WIDTH / HEAD_WIDTH) as u32);
        let args = (query, query, POSITION);
        // SAFETY: there is a block for each head of the query.
        q.enqueue(unsafe { self.rope_in_place.call(Launch::new(heads, 32), args) })?;
        let args = (&layer.key, key, POSITION);
        // SAFETY: there is a block for each head of the key.
        q.enqueue(unsafe { self.rope.call(Launch::new(kv_heads, 32), args) })?;
        let args = (&self.attended, query, &layer.keys, &layer.values);
        // SAFETY: there is a block for each head, and the cache has the kernel's fixed shape.
        q.enqueue(unsafe { self.attend.call(Launch::new(heads, POSITIONS as u32), args) })?;
        q.enqueue(self.add_to_residual(&layer.attention_out, &self.attended))?;
        Ok(())
    }

    fn feed_forward(&self, q: &mut impl Enqueue, layer: &Layer) -> Result<()> {
        q.enqueue(self.norm())?;
        if self.projections == Projections::Fused {
            q.enqueue(self.project(&self.gate_up, &layer.gate_up))?;
        } else {
            q.enqueue(self.project(&self.gate, &layer.gate_up_parts[0]))?;
            q.enqueue(self.project(&self.up, &layer.gate_up_parts[1]))?;
        }
        let args = (&self.hidden, &self.gate, &self.up, HIDDEN as u32);
        // SAFETY: each vector has `HIDDEN` elements.
        q.enqueue(unsafe { self.swiglu.call(Launch::linear(HIDDEN), args) })?;
        q.enqueue(self.add_to_residual(&layer.down, &self.hidden))?;
        Ok(())
    }
}

fn warp_a_row(rows: usize) -> Launch {
    Launch::linear(rows * 32)
}

impl Step for Decode {
    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        let width = WIDTH as u32;
        // SAFETY: the kernel writes `width` elements.
        q.enqueue(unsafe {
            self.embed
                .call(Launch::new(1, width), (&self.residual, width, 0))
        })?;
        for layer in &self.layers {
            self.attention(q, layer)?;
            self.feed_forward(q, layer)?;
        }
        q.enqueue(self.norm())?;
        q.enqueue(self.project(&self.logits, &self.head))?;
        Ok(())
    }

    fn reset(&self, stream: &StreamHandle) -> Result<()> {
        let cache = self.layers.iter().flat_map(|it| [&it.key, &it.value]);
        zero(stream, cache.chain([&self.logits]))
    }

    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>> {
        stream.read(&self.logits)
    }
}
