//! POST /v1/score, with a thumbnail as the body or a hash in the query.

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use peers::serving::json;
use serde::{Deserialize, Serialize};
use tonic::Code;

use crate::contract::score_request::{Picture, Radius};
use crate::contract::{Match, ScoreRequest, ScoreResponse};
use crate::score::{Refusal, Scorer};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    Thumbnail,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Parameters {
    id: String,
    collection: String,
    picture: Option<Form>,
    hash: Option<String>,
    top_k: u32,
    max_distance: Option<u32>,
}

#[derive(Serialize)]
struct MatchBody<'a> {
    id: &'a str,
    distance: u32,
    payload: &'a str,
    identical: bool,
    pending: bool,
    differences: &'a [&'a str],
}

#[derive(Serialize)]
struct ResponseBody<'a> {
    id: &'a str,
    hash: &'a str,
    quality: u32,
    verdict: &'a str,
    matches: Vec<MatchBody<'a>>,
    remembered: bool,
    replayed: bool,
}

#[derive(Serialize)]
struct ErrorBody<'a> {
    code: i32,
    reason: &'a str,
    message: &'a str,
}

fn request_of(parameters: Parameters, body: Bytes) -> Result<ScoreRequest, Refusal> {
    let has_thumbnail = parameters.picture.is_some() || !body.is_empty();
    let picture = match parameters.hash {
        Some(_) if has_thumbnail => {
            let message = "there is both a body and a hash; send one";
            return Err(Refusal::invalid("two_pictures", message.into()));
        }
        Some(digits) => Some(Picture::Hash(digits)),
        None => has_thumbnail.then_some(Picture::Thumbnail(body)),
    };
    Ok(ScoreRequest {
        id: parameters.id,
        collection: parameters.collection,
        picture,
        top_k: parameters.top_k,
        radius: parameters.max_distance.map(Radius::MaxDistance),
        ..ScoreRequest::default()
    })
}

fn match_body(found: &Match) -> MatchBody<'_> {
    MatchBody {
        id: &found.id,
        distance: found.distance,
        payload: "",
        identical: found.identical,
        pending: found.pending,
        differences: &[],
    }
}

fn answer(id: &str, response: &ScoreResponse) -> Response {
    let body = ResponseBody {
        id,
        hash: &response.hash,
        quality: response.quality,
        verdict: response.verdict().as_str_name(),
        matches: response.matches.iter().map(match_body).collect(),
        remembered: response.remembered,
        replayed: response.replayed,
    };
    json(StatusCode::OK, &body)
}

fn refuse(refusal: Refusal) -> Response {
    let status = match refusal.code {
        Code::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    };
    let body = ErrorBody {
        code: refusal.code.into(),
        reason: refusal.reason,
        message: &refusal.message,
    };
    json(status, &body)
}

async fn score(
    State(scorer): State<&'static Scorer>,
    query: Result<Query<Parameters>, QueryRejection>,
    body: Bytes,
) -> Response {
    query
        .map_err(|rejection| Refusal::invalid("bad_field", rejection.body_text()))
        .and_then(|Query(parameters)| request_of(parameters, body))
        .and_then(|request| Ok(answer(&request.id, &scorer.score(&request)?)))
        .unwrap_or_else(refuse)
}

pub fn routes(scorer: &'static Scorer) -> Router {
    Router::new()
        .route("/v1/score", post(score))
        .with_state(scorer)
}
