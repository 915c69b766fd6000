//! `/v1/batch`

use axum::{Json, extract::State, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    feed::{self, Effect},
    http::{
        Shared,
        extract::{Body, Nothing, Query},
        problem::{Code, Problem},
    },
    model::{Lines, Operation, limits::BATCH_OPERATIONS},
};

/// What a batch did.
#[derive(Serialize, ToSchema)]
pub struct BatchResult {
    /// The operations in it.
    applied: usize,
    /// Those that changed something.
    changed: usize,
}

/// Apply operations in order, one on each line. If any line is bad, nothing is written.
#[utoipa::path(post, path = "/v1/batch", tag = "batch",
    request_body(content = Operation, content_type = "application/x-ndjson"), responses(
    (status = OK, description = "All are applied", body = BatchResult),
    (status = ACCEPTED, description = "All are applied, and a cascade goes on", body = BatchResult),
))]
pub async fn apply_batch(
    State(app): State<Shared>,
    _: Query<Nothing>,
    mut body: Body,
) -> Result<(StatusCode, Json<BatchResult>), Problem> {
    let bytes = std::mem::take(&mut body.bytes);
    let (numbers, operations) =
        tokio::task::spawn_blocking(move || parse(&bytes)).await.map_err(Problem::unavailable)??;
    let applied = app.feed.apply(operations).await.map_err(|error| match error {
        feed::Error::Refused { index, .. } => Problem::from(error).at_line(numbers[index]),
        _ => error.into(),
    })?;
    let changed = applied.outcomes.iter().filter(|outcome| outcome.effect != Effect::Unchanged).count();
    let status = if applied.settled { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(BatchResult { applied: applied.outcomes.len(), changed })))
}

/// The operations, and the line that each is on.
fn parse(body: &[u8]) -> Result<(Vec<u64>, Vec<Operation>), Problem> {
    let parsed = Lines::new(body).enumerate().map(|(count, line)| {
        let line = line.map_err(|error| Code::InvalidRequest.because(error))?;
        let operation = match count {
            BATCH_OPERATIONS => {
                Err(Code::TooLarge.because(format!("the batch is over the limit of {count} operations")))
            }
            _ => line.text.and_then(|text| Operation::parse(&text)).map_err(Problem::from),
        };
        Ok((line.number, operation.map_err(|problem| problem.at_line(line.number))?))
    });
    parsed.collect()
}
