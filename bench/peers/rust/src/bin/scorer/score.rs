//! Answers one request, whichever way it came.

use tonic::Code;

use crate::Thumbnail;
use crate::contract::score_request::{Picture, Radius};
use crate::contract::{Match, ScoreRequest, ScoreResponse, Verdict};
use crate::index::Index;
use crate::phash::Hasher;
use crate::quality::{self, quality};

const DEFAULT_TOP_K: u32 = 5;
const MAX_TOP_K: u32 = 1000;
const MAX_ID_BYTES: usize = 4096;
const HASH_DIGITS: usize = 16;
const THRESHOLD: u32 = 6;
const LEAST_QUALITY: u32 = 10;

pub struct Refusal {
    pub code: Code,
    pub reason: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn invalid(reason: &'static str, message: String) -> Self {
        Self {
            code: Code::InvalidArgument,
            reason,
            message,
        }
    }

    fn unimplemented() -> Self {
        Self {
            code: Code::Unimplemented,
            reason: "unimplemented",
            message: "this server only searches, for thumbnails and hashes".into(),
        }
    }
}

pub struct Scorer {
    pub hasher: Hasher,
    pub index: Index,
    pub answer_only: bool,
}

fn check(request: &ScoreRequest) -> Result<(), Refusal> {
    let (id, top_k, collection) = (&request.id, request.top_k, request.collection.as_str());
    if top_k > MAX_TOP_K {
        let message = format!("top_k is {top_k}; the most is {MAX_TOP_K}");
        return Err(Refusal::invalid("bad_top_k", message));
    }
    if id.len() > MAX_ID_BYTES || id.contains('\0') {
        let message = format!("id must be at most {MAX_ID_BYTES} bytes, with no NUL");
        return Err(Refusal::invalid("bad_id", message));
    }
    if !matches!(collection, "" | "default") {
        return Err(Refusal {
            code: Code::NotFound,
            reason: "no_collection",
            message: "the only collection is \"default\"".into(),
        });
    }
    let stores = request.remember || request.lease_ms > 0 || !request.payload.is_empty();
    if stores || request.exact || request.with_details {
        return Err(Refusal::unimplemented());
    }
    Ok(())
}

fn as_thumbnail(pixels: &[u8]) -> Result<&Thumbnail, Refusal> {
    pixels.try_into().map_err(|_| {
        let message = format!(
            "thumbnail is {} bytes; it must be 4096 (64 x 64 grey, a byte a pixel). \
             To send a JPEG or PNG file, use the image field",
            pixels.len()
        );
        Refusal::invalid("bad_thumbnail", message)
    })
}

fn parse_hash(digits: &str) -> Result<u64, Refusal> {
    match u64::from_str_radix(digits, 16) {
        Ok(hash) if digits.len() == HASH_DIGITS && !digits.starts_with('+') => Ok(hash),
        _ => {
            let message = format!("hash must be {HASH_DIGITS} hex digits");
            Err(Refusal::invalid("bad_hash", message))
        }
    }
}

fn format_hash(hash: u64) -> String {
    let digits: [u8; HASH_DIGITS] =
        std::array::from_fn(|at| b"0123456789abcdef"[(hash >> (60 - 4 * at) & 15) as usize]);
    String::from_utf8(digits.into()).expect("hex digits are ASCII")
}

fn new_match(id: &str, distance: u32) -> Match {
    Match {
        id: id.into(),
        distance,
        ..Match::default()
    }
}

fn fixed_response() -> ScoreResponse {
    ScoreResponse {
        hash: "d8b919812f9ab6e8".into(),
        quality: quality::BEST,
        verdict: Verdict::New.into(),
        matches: vec![new_match("1000", 20); DEFAULT_TOP_K as usize],
        ..ScoreResponse::default()
    }
}

impl Scorer {
    /// Fills in all but the id, which the caller can move from the request.
    pub fn score(&self, request: &ScoreRequest) -> Result<ScoreResponse, Refusal> {
        if self.answer_only {
            return Ok(fixed_response());
        }
        check(request)?;
        let (hash, quality) = self.hash_and_quality(request.picture.as_ref())?;
        let radius = request.radius.map(|Radius::MaxDistance(radius)| radius);
        let matches = self.matches(hash, request.top_k, radius);
        let threshold = radius.unwrap_or(THRESHOLD);
        let verdict = match matches.first() {
            _ if quality < LEAST_QUALITY => Verdict::Featureless,
            Some(nearest) if nearest.distance <= threshold => Verdict::Duplicate,
            _ => Verdict::New,
        };
        Ok(ScoreResponse {
            hash: format_hash(hash),
            quality,
            verdict: verdict.into(),
            matches,
            ..ScoreResponse::default()
        })
    }

    fn hash_and_quality(&self, picture: Option<&Picture>) -> Result<(u64, u32), Refusal> {
        match picture {
            Some(Picture::Thumbnail(pixels)) => {
                let thumbnail = as_thumbnail(pixels)?;
                Ok((self.hasher.hash(thumbnail), quality(thumbnail)))
            }
            Some(Picture::Hash(digits)) => Ok((parse_hash(digits)?, quality::BEST)),
            Some(Picture::Image(_)) => Err(Refusal::unimplemented()),
            None => {
                let message = "there is no picture; set image, thumbnail or hash";
                Err(Refusal::invalid("no_picture", message.into()))
            }
        }
    }

    fn matches(&self, hash: u64, top_k: u32, radius: Option<u32>) -> Vec<Match> {
        let count = if top_k == 0 { DEFAULT_TOP_K } else { top_k };
        self.index
            .nearest(hash, count as usize, radius.unwrap_or(u64::BITS))
            .iter()
            .map(|each| new_match(self.index.id(each.position), each.distance))
            .collect()
    }
}
