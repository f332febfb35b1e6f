//! What programs share, since loading it takes longer than a program does.

use cuda_graph::{Condition, Context, In, InOut, Kernel, Launch, Result};
use cuda_graph_tests::fixture::Basic;

use crate::arguments::Specials;
use crate::step::Attribute;

type Mix = (InOut<u32>, u32, In<u32>, u32, u32, u32);

pub struct Kernels {
    pub ctx: Context,
    pub basic: Basic,
    pub specials: Specials,
    pub mix: Kernel<Mix>,
    pub set_condition: Kernel<(Condition, In<u32>, u32)>,
}

impl Kernels {
    pub fn load() -> Result<Self> {
        let ctx = Context::new(0)?;
        let basic = Basic::load(&ctx)?;
        Ok(Self {
            specials: Specials::load(&ctx)?,
            mix: basic.module.kernel("mix")?,
            set_condition: ctx
                .load_module(kernels::CONDITIONAL)?
                .kernel("set_condition_from")?,
            basic,
            ctx,
        })
    }

    /// A launch of `mix` over `len` words.
    pub fn launch(&self, len: usize, attribute: Option<Attribute>) -> Result<Launch> {
        let plain = Launch::linear(len);
        Ok(match attribute {
            Some(Attribute::SharedMemory) => plain.shared_memory(60 << 10),
            Some(Attribute::Priority) => plain.priority(*self.ctx.priorities()?.start()),
            Some(Attribute::Cooperative) => plain.cooperative(),
            Some(Attribute::Cluster) if self.ctx.compute_capability().0 >= 9 => {
                Launch::new(2, 64).cluster(2)
            }
            Some(Attribute::Cluster) | None => plain,
        })
    }
}
