//! The runtime, the sockets and the HTTP server.

use std::io;
use std::num::NonZeroUsize;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use serde::Serialize;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::Outcome;

pub const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";
const BACKLOG: u32 = 4096;

/// Runs the tasks that `start` spawns, until SIGTERM.
pub fn run(threads: NonZeroUsize, start: impl FnOnce() -> Outcome) -> Outcome {
    // On one core, work stealing would only add atomics and wake-ups.
    let mut builder = match threads.get() {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(threads.get()).enable_all().build()?;
    runtime.block_on(async {
        let mut termination = signal(SignalKind::terminate())?;
        start()?;
        termination.recv().await;
        Ok(())
    })
}

pub fn listen(address: &str) -> Outcome<TcpListener> {
    let attempt = || {
        let parsed: std::net::SocketAddr = address.parse().map_err(io::Error::other)?;
        let socket = if parsed.is_ipv4() {
            TcpSocket::new_v4()?
        } else {
            TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(true)?;
        socket.bind(parsed)?;
        socket.listen(BACKLOG)
    };
    attempt().map_err(|cause| format!("cannot listen on {address}: {cause}").into())
}

pub fn spawn_http(listener: TcpListener, routes: Router) {
    let listener = listener.tap_io(|connection| {
        // It fails only if the client has already gone.
        let _ = connection.set_nodelay(true);
    });
    tokio::spawn(axum::serve(listener, routes.into_make_service()).into_future());
}

/// Unlike axum's `Json`, it starts with room for a usual reply.
pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let mut body = Vec::with_capacity(1024);
    serde_json::to_writer(&mut body, value).expect("a struct can be written to memory");
    let mut response = axum::body::Body::from(body).into_response();
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static("application/json");
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}
