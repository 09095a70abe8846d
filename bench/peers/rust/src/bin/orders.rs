//! Serves POST /orders, which totals the lines of an order.

use std::borrow::Cow;

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use peers::Outcome;
use peers::flags::Flags;
use peers::serving::{self, ANY_LOOPBACK_PORT, json};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow, rename = "sku")]
    _sku: Cow<'a, str>,
    qty: u32,
    price_cents: u64,
}

#[derive(Deserialize)]
struct Order<'a> {
    #[serde(borrow)]
    items: Vec<Item<'a>>,
}

#[derive(Serialize)]
struct Summary {
    lines: usize,
    total_cents: u64,
}

#[derive(Serialize)]
struct Problem {
    error: String,
}

fn summarise(text: &str) -> Outcome<Summary> {
    let Order { items } = serde_json::from_str(text)?;
    if items.is_empty() {
        return Err("the order has no items".into());
    }
    let total = items.iter().try_fold(0, |total: u64, item| {
        total.checked_add(item.price_cents.checked_mul(item.qty.into())?)
    });
    Ok(Summary {
        lines: items.len(),
        total_cents: total.ok_or("the total does not fit 64 bits")?,
    })
}

fn refuse(status: StatusCode, cause: impl ToString) -> Response {
    let error = cause.to_string();
    json(status, &Problem { error })
}

async fn serve_order(body: Bytes) -> Response {
    let Ok(text) = str::from_utf8(&body) else {
        return refuse(StatusCode::BAD_REQUEST, "the body is not UTF-8");
    };
    match summarise(text) {
        Ok(summary) => json(StatusCode::OK, &summary),
        // Parsing stops at a wrong type, which may come before a fault of syntax.
        Err(cause) => match serde_json::from_str::<IgnoredAny>(text) {
            Ok(_) => refuse(StatusCode::UNPROCESSABLE_ENTITY, cause),
            Err(syntax) => refuse(StatusCode::BAD_REQUEST, syntax),
        },
    }
}

fn main() -> Outcome {
    let flags = Flags::parse(&["--listen", "--threads"], &[])?;
    serving::run(flags.threads()?, || {
        let listener = serving::listen(flags.text("--listen").unwrap_or(ANY_LOOPBACK_PORT))?;
        eprintln!("listening on {}", listener.local_addr()?);
        serving::spawn_http(listener, Router::new().route("/orders", post(serve_order)));
        Ok(())
    })
}
