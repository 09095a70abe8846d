//! Times the parsing and totalling of a JSON list of orders.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::Instant;

use mimalloc::MiMalloc;
use peers::Outcome;
use peers::flags::Flags;
use serde::{Deserialize, Serialize};

const DEFAULT_THREADS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const DEFAULT_RUNS: NonZeroUsize = NonZeroUsize::new(250).unwrap();

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Counts the bytes that each thread asks for. A block that grows counts again, whole.
struct Counting;

// SAFETY: every call goes to MiMalloc unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + size);
        unsafe { MiMalloc.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The other fields are checked as JSON, and not kept.
#[derive(Deserialize)]
struct Order {
    qty: u32,
    unit_price: f64,
}

#[derive(Serialize)]
struct Figures {
    runs_per_second: f64,
    p50_us: f64,
    p95_us: f64,
    bytes_per_run: f64,
    hundred_runs: String,
}

/// Checking UTF-8 once costs less than serde_json's check of every key.
fn revenue(bytes: &[u8]) -> Outcome<f64> {
    let orders: Vec<Order> = serde_json::from_str(str::from_utf8(black_box(bytes))?)?;
    let amounts = orders
        .iter()
        .map(|order| f64::from(order.qty) * order.unit_price);
    Ok(amounts.sum())
}

/// Returns the bytes that the runs allocated.
fn time_runs(bytes: &[u8], expected: f64, microseconds: &mut [f64]) -> usize {
    let before = ALLOCATED_BYTES.get();
    for run in microseconds {
        let start = Instant::now();
        let total = revenue(bytes);
        *run = start.elapsed().as_secs_f64() * 1e6;
        assert_eq!(total.ok(), Some(expected), "two runs differ");
    }
    ALLOCATED_BYTES.get() - before
}

/// By nearest rank.
fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

fn measure(bytes: &[u8], threads: usize, runs: usize) -> Outcome<Figures> {
    let hundred = (0..100).map(|_| revenue(bytes)).sum::<Outcome<f64>>()?;
    let expected = revenue(bytes)?;
    let mut microseconds = vec![0.0; threads * runs];
    let start = Instant::now();
    let allocated: usize = std::thread::scope(|scope| {
        let running: Vec<_> = microseconds
            .chunks_mut(runs)
            .map(|share| scope.spawn(move || time_runs(bytes, expected, share)))
            .collect();
        let ended = running.into_iter().map(|thread| thread.join());
        ended.map(|bytes| bytes.expect("a thread failed")).sum()
    });
    let seconds = start.elapsed().as_secs_f64();
    microseconds.sort_unstable_by(f64::total_cmp);
    Ok(Figures {
        runs_per_second: microseconds.len() as f64 / seconds,
        p50_us: percentile(&microseconds, 50),
        p95_us: percentile(&microseconds, 95),
        bytes_per_run: allocated as f64 / microseconds.len() as f64,
        hundred_runs: format!("{hundred:.2}"),
    })
}

fn main() -> Outcome {
    let flags = Flags::parse(&["--orders", "--threads", "--runs"], &[])?;
    let bytes = flags.file("--orders")?.ok_or("--orders is required")?;
    let threads = flags.value("--threads", DEFAULT_THREADS)?;
    let runs = flags.value("--runs", DEFAULT_RUNS)?;
    let figures = measure(&bytes, threads.get(), runs.get())?;
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}
