//! The Llama forward pass in plain Rust and `f64`. It shares nothing with the example.

use crate::tiny::{EPSILON, HEAD_SIZE, HEADS, HIDDEN, KV_HEADS, LAYERS, Model, THETA};

type Vector = Vec<f64>;

/// The greedy continuation of an ASCII prompt.
pub fn generate(model: &Model, prompt: &str, count: usize) -> Vec<u32> {
    let mut tokens: Vec<u32> = prompt.bytes().map(u32::from).collect();
    let mut pass = Pass {
        model,
        history: vec![Vec::new(); LAYERS],
    };
    for position in 0..prompt.len() + count - 1 {
        let state = pass.feed(tokens[position]);
        if position + 1 == tokens.len() {
            tokens.push(best(&pass.logits(&state)));
        }
    }
    tokens.split_off(prompt.len())
}

fn best(logits: &[f64]) -> u32 {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let lead = logits[order[0]] - logits[order[1]];
    assert!(lead > 1e-3, "rounding could decide a lead of {lead}");
    order[0] as u32
}

struct Pass<'a> {
    model: &'a Model,
    /// For each layer, the key and the value of each position so far.
    history: Vec<Vec<(Vector, Vector)>>,
}

impl Pass<'_> {
    fn feed(&mut self, token: u32) -> Vector {
        let row = &self.bits("model.embed_tokens")[token as usize * HIDDEN..][..HIDDEN];
        let mut x = widen(row);
        for layer in 0..LAYERS {
            let name = |module| format!("model.layers.{layer}.{module}");
            let position = self.history[layer].len();
            let h = self.norm(&name("input_layernorm"), &x);
            let query = rotate(&self.linear(&name("self_attn.q_proj"), &h), position);
            let key = rotate(&self.linear(&name("self_attn.k_proj"), &h), position);
            let value = self.linear(&name("self_attn.v_proj"), &h);
            self.history[layer].push((key, value));
            let attended = attend(&query, &self.history[layer]);
            x = add(&x, &self.linear(&name("self_attn.o_proj"), &attended));

            let h = self.norm(&name("post_attention_layernorm"), &x);
            let gate = self.linear(&name("mlp.gate_proj"), &h);
            let up = self.linear(&name("mlp.up_proj"), &h);
            let gated = pairwise(&gate, &up, |g, u| u * g / (1.0 + (-g).exp()));
            x = add(&x, &self.linear(&name("mlp.down_proj"), &gated));
        }
        x
    }

    fn logits(&self, x: &[f64]) -> Vector {
        let tied = self.model.config["tie_word_embeddings"] == true;
        let head = if tied {
            "model.embed_tokens"
        } else {
            "lm_head"
        };
        self.linear(head, &self.norm("model.norm", x))
    }

    fn bits(&self, module: &str) -> &[u16] {
        &self.model.tensors[&format!("{module}.weight")].bits
    }

    fn linear(&self, module: &str, x: &[f64]) -> Vector {
        let rows = self.bits(module).chunks(x.len());
        rows.map(|row| dot(&widen(row), x)).collect()
    }

    fn norm(&self, module: &str, x: &[f64]) -> Vector {
        let rms = (dot(x, x) / x.len() as f64 + EPSILON).sqrt();
        pairwise(&widen(self.bits(module)), x, |weight, x| weight * x / rms)
    }
}

fn rotate(x: &[f64], position: usize) -> Vector {
    let half = HEAD_SIZE / 2;
    let element = |i: usize| {
        let angle = position as f64 / THETA.powf((i % half) as f64 / half as f64);
        let partner = if i % HEAD_SIZE < half {
            -x[i + half]
        } else {
            x[i - half]
        };
        x[i] * angle.cos() + partner * angle.sin()
    };
    (0..x.len()).map(element).collect()
}

fn attend(queries: &[f64], history: &[(Vector, Vector)]) -> Vector {
    let mut attended = Vec::new();
    for (head, query) in queries.chunks(HEAD_SIZE).enumerate() {
        let start = head * KV_HEADS / HEADS * HEAD_SIZE;
        let (mut sum, mut total) = (vec![0.0; HEAD_SIZE], 0.0);
        for (key, value) in history {
            let weight = (dot(query, &key[start..]) / (HEAD_SIZE as f64).sqrt()).exp();
            sum = pairwise(&sum, &value[start..], |sum, value| sum + weight * value);
            total += weight;
        }
        attended.extend(sum.iter().map(|sum| sum / total));
    }
    attended
}

fn widen(bits: &[u16]) -> Vector {
    let value = |&bits: &u16| f64::from(f32::from_bits(u32::from(bits) << 16));
    bits.iter().map(value).collect()
}

fn pairwise(a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vector {
    a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect()
}

fn add(a: &[f64], b: &[f64]) -> Vector {
    pairwise(a, b, |a, b| a + b)
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
