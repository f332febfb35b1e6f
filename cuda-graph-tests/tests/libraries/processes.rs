//! Runs NCCL's ranks as processes of this program, all on the first GPU.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use cuda_graph::{BoxError, Context};

use crate::nccl::Communicator;
use crate::rank;

/// A name, and what a rank does once it has joined the group.
pub type Role = (
    &'static str,
    fn(&Context, Arc<Communicator>, u16) -> cuda_graph::Result<()>,
);

pub const WORLD_SIZE: u16 = 2;

/// With these NCCL uses only sockets on the loopback interface, and listens on no fixed port.
pub const LOOPBACK: [(&str, &str); 5] = [
    ("NCCL_SOCKET_IFNAME", "=lo"),
    ("NCCL_NET", "Socket"),
    ("NCCL_IB_DISABLE", "1"),
    ("NCCL_RAS_ENABLE", "0"),
    ("NCCL_DEBUG", "WARN"),
];

const AS_RANK: &str = "--as-rank";
const LAST_WORDS: &str = "shut down";
/// Shorter than the test's own limit, so that what the ranks printed is shown.
const PATIENCE: Duration = Duration::from_secs(60);

/// A temporary folder.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(name: &str) -> Self {
        let path = env::temp_dir().join(format!("cuda-graph-nccl-{name}-{}", process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn id_file(&self) -> PathBuf {
        self.0.join("id")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

struct Rank {
    child: Child,
    log: PathBuf,
}

impl Rank {
    fn start(role: &str, number: u16, folder: &Folder) -> Self {
        let log = folder.0.join(format!("{number}.log"));
        let file = File::create(&log).unwrap();
        let child = Command::new(env::current_exe().unwrap())
            .args([AS_RANK, role, &number.to_string()])
            .arg(folder.id_file())
            .envs(LOOPBACK)
            // It would name another address to meet at.
            .env_remove("NCCL_COMM_ID")
            // NCCL refuses two ranks on one GPU, unless it takes them to be on different machines.
            .env("NCCL_HOSTID", format!("rank-{number}"))
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self { child, log }
    }

    /// Whether it has succeeded, once it has ended.
    fn outcome(&mut self) -> Option<bool> {
        self.child.try_wait().unwrap().map(|it| it.success())
    }

    fn printed(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Asserts that every rank plays `role` to its end, destroys its communicator and exits with 0.
pub fn run_ranks((role, _): Role) {
    let folder = Folder::new(role);
    let mut ranks = Vec::from_iter((0..WORLD_SIZE).map(|it| Rank::start(role, it, &folder)));
    let start = Instant::now();
    let outcomes = loop {
        let outcomes = Vec::from_iter(ranks.iter_mut().map(Rank::outcome));
        // After one has failed, the other would wait for it for ever.
        let is_over = outcomes.contains(&Some(false)) || !outcomes.contains(&None);
        if is_over || start.elapsed() > PATIENCE {
            break outcomes;
        }
        thread::sleep(Duration::from_millis(20));
    };

    let mut is_clean = outcomes.iter().all(|&it| it == Some(true));
    let mut account = String::new();
    for (number, rank) in ranks.iter_mut().enumerate() {
        let state = match rank.child.try_wait().unwrap() {
            Some(status) => format!("ended with {status}"),
            None => format!("was still running after {:.0?}", start.elapsed()),
        };
        let printed = rank.printed();
        is_clean &= printed.contains(LAST_WORDS) && !printed.contains("ncclCommDestroy gave");
        account += &format!("\nRank {number} {state}, and printed:\n{printed}");
    }
    assert!(is_clean, "{account}");
}

/// Plays one of `roles`, if this process was started as a rank.
pub fn serve(roles: &[Role]) -> Option<Result<(), BoxError>> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match &arguments[..] {
        [flag, role, number, id_file] if flag == AS_RANK => {
            let role = roles.iter().find(|(name, _)| name == role)?;
            Some(serve_as(*role, number, Path::new(id_file)))
        }
        _ => None,
    }
}

fn serve_as((_, play): Role, number: &str, id_file: &Path) -> Result<(), BoxError> {
    // If the test is killed, a rank must not be left spinning on the GPU.
    // SAFETY: this only sets a timer, whose signal ends the process.
    unsafe { libc::alarm(2 * PATIENCE.as_secs() as u32) };
    let (ctx, number) = (Context::new(0)?, number.parse()?);
    println!("joining");
    let group = rank::join(&ctx, number, WORLD_SIZE, id_file)?;
    println!("joined");
    play(&ctx, group, number)?;
    println!("dropping the context");
    drop(ctx);
    println!("{LAST_WORDS}");
    Ok(())
}
