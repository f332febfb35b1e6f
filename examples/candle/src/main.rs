//! Decodes with candle, eagerly and through the graph cache, and compares the logits and the time.

mod model;
mod replay;

use std::time::Instant;

use candle_core::{Device, Tensor};

use model::{Decoder, KvStorage, MAX_BATCH, VOCABULARY};
use replay::{BUCKETS, Replayed};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Every bucket both full and padded, with rows that sit out and come back.
const BATCHES: [usize; 6] = [8, 1, 3, 6, 4, 1];
const ROUNDS: usize = 4;
/// cuBLAS may sum in another order for a padded batch. The logits are of the order of 1.
const TOLERANCE: f32 = 1e-3;

/// The decoder as candle runs it by itself.
struct Eager {
    decoder: Decoder,
    kv: KvStorage,
    device: Device,
}

impl Eager {
    fn random(device: &Device) -> Result<Self> {
        Ok(Self {
            decoder: Decoder::random(device)?,
            kv: KvStorage::new(device)?,
            device: device.clone(),
        })
    }

    fn forward(&self, tokens: &[u32], positions: &[u32]) -> Result<Tensor> {
        let tokens = Tensor::new(tokens, &self.device)?;
        let positions = Tensor::new(positions, &self.device)?;
        Ok(self.decoder.forward(&tokens, &positions, &self.kv)?)
    }
}

fn main() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let eager = Eager::random(&device)?;
    let mut replayed = Replayed::new(&eager.decoder, &device)?;
    let agree = compare_logits(&eager, &mut replayed)?;
    println!("{:?}", replayed.stats());
    compare_times(&eager, &mut replayed)?;
    match agree {
        true => Ok(()),
        false => Err("the logits differ from eager candle's".into()),
    }
}

/// Decodes the same tokens both ways, each with KV storage of its own.
fn compare_logits(eager: &Eager, replayed: &mut Replayed) -> Result<bool> {
    let (mut positions, mut agree) = ([0; MAX_BATCH], true);
    println!("step  batch  run      largest logit  largest difference");
    for (step, batch) in BATCHES.repeat(ROUNDS).into_iter().enumerate() {
        let token = |row| ((7919 * step + 1009 * row) % VOCABULARY) as u32;
        let tokens: Vec<_> = (0..batch).map(token).collect();
        let positions = &mut positions[..batch];
        let expected = to_host(eager.forward(&tokens, positions)?)?;

        let (bystanders, before) = (churn(&eager.device)?, replayed.stats());
        let actual = (replayed.forward(&tokens, positions).and_then(to_host))
            .map_err(|error| format!("step {step}, at batch {batch}: {error}"))?;
        let run = match replayed.stats() {
            after if after.hits() > before.hits() => "replay",
            after if after.captures() > before.captures() => "capture",
            _ => "warm-up",
        };
        for bystander in bystanders {
            if !to_host(bystander)?.iter().all(|value| value.is_nan()) {
                return Err(format!("step {step} wrote to another tensor's memory").into());
            }
        }

        let size = largest(expected.iter().copied());
        let difference = largest(expected.iter().zip(&actual).map(|(a, b)| a - b));
        println!("{step:4}  {batch:5}  {run:7}  {size:13.3}  {difference:18.1e}");
        agree &= difference <= TOLERANCE && size > 1.0;
        positions.iter_mut().for_each(|position| *position += 1);
    }
    let graphs = replayed.stats().graphs();
    if graphs != BUCKETS.len() {
        return Err(format!("{graphs} graphs were captured, for buckets {BUCKETS:?}").into());
    }
    Ok(agree)
}

/// Fills tensors of many sizes with NaN and frees half, so that a stale address in a graph shows.
fn churn(device: &Device) -> Result<Vec<Tensor>> {
    let nans = |len: usize| Tensor::from_vec(vec![f32::NAN; len], len, device);
    let sizes = (1..20).flat_map(|power| [1 << power; 2]);
    let tensors = sizes.map(nans).collect::<candle_core::Result<Vec<_>>>()?;
    Ok(tensors.into_iter().step_by(2).collect())
}

fn to_host(tensor: Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    let magnitudes = values.map(f32::abs);
    magnitudes.max_by(f32::total_cmp).unwrap_or(f32::NAN)
}

fn compare_times(eager: &Eager, replayed: &mut Replayed) -> Result<()> {
    let (device, cuda) = (&eager.device, eager.device.as_cuda_device()?);
    println!("\nbatch 1, median  step (µs)  of which queueing");
    let graph = time("graph", device, || replayed.forward(&[1], &[64]))?;
    let plain = time("eager", device, || eager.forward(&[1], &[64]))?;

    // candle at its quickest: with no events for each tensor, and with its shapes uploaded once.
    // SAFETY: this program uses one stream.
    unsafe { cuda.disable_event_tracking() };
    let (eager, _shapes) = (Eager::random(device)?, cuda.enable_cuda_graph_htod_cache());
    let tuned = time("tuned eager", device, || eager.forward(&[1], &[64]))?;
    println!("\neager / graph: {:.2}", plain / graph);
    println!("tuned eager / graph: {:.2}", tuned / graph);
    Ok(())
}

/// Prints and gives the time from a step's inputs on the host to its logits on the device.
fn time(name: &str, device: &Device, mut step: impl FnMut() -> Result<Tensor>) -> Result<f64> {
    const WARM_UPS: usize = 20;
    let (mut queued, mut finished) = (Vec::new(), Vec::new());
    for _ in 0..WARM_UPS + 201 {
        let start = Instant::now();
        let _logits = step()?;
        queued.push(start.elapsed());
        device.synchronize()?;
        finished.push(start.elapsed());
    }
    let [queued, finished] = [queued, finished].map(|mut times| {
        let times = &mut times[WARM_UPS..];
        times.sort_unstable();
        times[times.len() / 2].as_secs_f64() * 1e6
    });
    println!("{name:15}  {finished:9.0}  {queued:17.0}");
    Ok(finished)
}
