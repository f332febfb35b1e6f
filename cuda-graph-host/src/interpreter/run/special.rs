//! The special registers.

use super::paths::Frame;
use super::warp::Running;
use crate::device::MULTIPROCESSORS;
use crate::interpreter::code::{SHARED_START, Special};
use crate::interpreter::registers::{Mask, Row};

/// What reading a clock takes, in ns, so that a loop which waits on one soon ends.
const CLOCK_READ: u64 = 1000;

impl Running<'_, '_> {
    pub fn special(&mut self, special: Special, frame: Frame, lanes: Mask) -> Row {
        let (launch, program) = (self.machine.launch, self.program());
        let value: u64 = match special {
            Special::Thread(axis) => return self.threads(axis),
            Special::BlockSize(axis) => launch.block[axis].into(),
            Special::Block(axis) => self.block.place[axis].into(),
            Special::GridSize(axis) => launch.grid[axis].into(),
            Special::Cluster(axis) => self.cluster.place[axis].into(),
            Special::Clusters(axis) => launch.clusters()[axis].into(),
            Special::BlockInCluster(axis) => {
                (self.block.place[axis] % launch.cluster_size()[axis]).into()
            }
            Special::ClusterSize(axis) => launch.cluster_size()[axis].into(),
            Special::RankInCluster => self.block.rank as u64,
            Special::BlocksInCluster => self.cluster.shared.len() as u64,
            Special::IsExplicitCluster => launch.cluster.is_some().into(),
            Special::Warp => self.warp.index.into(),
            Special::Multiprocessor => self.block.index % u64::from(MULTIPROCESSORS),
            Special::ActiveLanes => lanes.into(),
            Special::Clock(shift) => {
                self.warp.polls += 1;
                self.machine.scratch.clock += CLOCK_READ;
                (self.machine.scratch.clock + self.machine.steps) >> shift
            }
            Special::Workspace(shift) if launch.cooperative => self.workspace().start >> shift,
            Special::Workspace(_) => 0,
            Special::DynamicSharedStart => program.shared_end.into(),
            Special::DynamicSharedBytes => launch.shared_bytes.into(),
            Special::SharedBytes => {
                (program.shared_end - SHARED_START + launch.shared_bytes).into()
            }
            Special::Variable(index) => launch.variables[index],
            Special::Frame => frame.first_byte.into(),
        };
        [value; 32]
    }

    fn threads(&self, axis: usize) -> Row {
        let (block, first) = (self.machine.launch.block, 32 * self.warp.index);
        if block[0].is_multiple_of(32) || block[1..] == [1, 1] {
            let start = crate::race::coordinates(first.into(), block).map(u64::from)[axis];
            return std::array::from_fn(|lane| start + if axis == 0 { lane as u64 } else { 0 });
        }
        let below: u32 = block[..axis].iter().product();
        std::array::from_fn(|lane| ((first + lane as u32) / below % block[axis]).into())
    }
}
