//! The three calls. Each scores on the task that read the request, so no thread is woken.

use tokio::net::TcpListener;
use tokio_stream::StreamExt;
use tonic::codegen::BoxStream;
use tonic::metadata::MetadataValue;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status, Streaming};

use crate::contract::scorer_server::{self, ScorerServer};
use crate::contract::{
    Error, ScoreBatchesRequest, ScoreBatchesResponse, ScoreRequest, ScoreResponse,
};
use crate::score::{Refusal, Scorer};

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_BATCH_REQUESTS: usize = 4096;
const MAX_STREAMS: u32 = 1024;
/// Room for several batches of 256 thumbnails, each in one or two frames.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;

struct Service(&'static Scorer);

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let mut status = Self::new(refusal.code, refusal.message);
        let reason = MetadataValue::from_static(refusal.reason);
        status.metadata_mut().insert("lookalike-reason", reason);
        status
    }
}

/// On a stream, a refusal is a response too.
fn respond(id: String, outcome: Result<ScoreResponse, Refusal>) -> ScoreResponse {
    let response = outcome.unwrap_or_else(|refusal| ScoreResponse {
        error: Some(Error {
            code: refusal.code.into(),
            message: refusal.message,
            reason: refusal.reason.into(),
        }),
        ..ScoreResponse::default()
    });
    ScoreResponse { id, ..response }
}

fn answer(scorer: &Scorer, request: ScoreRequest) -> ScoreResponse {
    let outcome = scorer.score(&request);
    respond(request.id, outcome)
}

fn answer_batch(scorer: &Scorer, batch: ScoreBatchesRequest) -> ScoreBatchesResponse {
    let count = batch.requests.len();
    let responses = batch.requests.into_iter().map(|request| {
        if count <= MAX_BATCH_REQUESTS {
            return answer(scorer, request);
        }
        let message = format!("the message has {count} requests; the most is {MAX_BATCH_REQUESTS}");
        let refusal = Refusal::invalid("too_many_requests", message);
        respond(request.id, Err(refusal))
    });
    ScoreBatchesResponse {
        responses: responses.collect(),
    }
}

#[tonic::async_trait]
impl scorer_server::Scorer for Service {
    type ScoreStreamStream = BoxStream<ScoreResponse>;
    type ScoreBatchesStream = BoxStream<ScoreBatchesResponse>;

    async fn score(&self, call: Request<ScoreRequest>) -> Result<Response<ScoreResponse>, Status> {
        let request = call.into_inner();
        let response = self.0.score(&request)?;
        Ok(Response::new(respond(request.id, Ok(response))))
    }

    async fn score_stream(
        &self,
        call: Request<Streaming<ScoreRequest>>,
    ) -> Result<Response<Self::ScoreStreamStream>, Status> {
        let (scorer, requests) = (self.0, call.into_inner());
        let responses = requests.map(|request| Ok(answer(scorer, request?)));
        Ok(Response::new(Box::pin(responses)))
    }

    async fn score_batches(
        &self,
        call: Request<Streaming<ScoreBatchesRequest>>,
    ) -> Result<Response<Self::ScoreBatchesStream>, Status> {
        let (scorer, batches) = (self.0, call.into_inner());
        let responses = batches.map(|batch| Ok(answer_batch(scorer, batch?)));
        Ok(Response::new(Box::pin(responses)))
    }
}

pub fn spawn(listener: TcpListener, scorer: &'static Scorer) {
    let service = ScorerServer::new(Service(scorer)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(MAX_STREAMS);
    tokio::spawn(async move {
        let served = server.serve_with_incoming(service, connections).await;
        served.expect("the gRPC server failed");
    });
}
