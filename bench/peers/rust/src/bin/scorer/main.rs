//! Lookalike's Scorer for thumbnails and hashes, on tonic and axum.

mod grpc;
mod http;
mod index;
mod phash;
mod quality;
mod score;

#[allow(dead_code, reason = "the contract has a second service")]
mod contract {
    tonic::include_proto!("lookalike.v1");
}

use peers::Outcome;
use peers::flags::Flags;
use peers::serving::{self, ANY_LOOPBACK_PORT};

use crate::index::Index;
use crate::phash::Hasher;
use crate::score::Scorer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIDE: usize = 64;
type Thumbnail = [u8; SIDE * SIDE];

/// Calls `add` with each record of the file that the flag names.
fn read_records<const SIZE: usize>(
    flags: &Flags,
    name: &str,
    add: impl FnMut(&[u8; SIZE]),
) -> Outcome {
    let content = flags.file(name)?.unwrap_or_default();
    let (records, rest) = content.as_chunks();
    if !rest.is_empty() {
        let size = content.len();
        return Err(format!("{name} is {size} bytes; it must be a multiple of {SIZE}").into());
    }
    records.iter().for_each(add);
    Ok(())
}

fn load(flags: &Flags) -> Outcome<Scorer> {
    let hasher = Hasher::new();
    let mut index = Index::new();
    let mut add = |hash| index.add(&index.len().to_string(), hash);
    read_records(flags, "--references", |pixels| add(hasher.hash(pixels)))?;
    read_records(flags, "--hashes", |word| add(u64::from_le_bytes(*word)))?;
    Ok(Scorer {
        hasher,
        index,
        answer_only: flags.text("--answer-only").is_some(),
    })
}

fn main() -> Outcome {
    let flags = Flags::parse(
        &[
            "--listen",
            "--http",
            "--references",
            "--hashes",
            "--threads",
        ],
        &["--answer-only"],
    )?;
    // It lives as long as the process, so requests need not count references to it.
    let scorer: &'static Scorer = Box::leak(Box::new(load(&flags)?));
    serving::run(flags.threads()?, || {
        if let Some(address) = flags.text("--http") {
            let listener = serving::listen(address)?;
            eprintln!("HTTP on {}", listener.local_addr()?);
            serving::spawn_http(listener, http::routes(scorer));
        }
        let listener = serving::listen(flags.text("--listen").unwrap_or(ANY_LOOPBACK_PORT))?;
        eprintln!("listening on {}", listener.local_addr()?);
        grpc::spawn(listener, scorer);
        Ok(())
    })
}
