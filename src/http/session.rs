//! The pages' sign-in: a token in a cookie that scripts cannot read and other sites cannot send.

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::post,
};

use super::{
    Shared,
    problem::{Code, Problem},
    reply::Reply,
    token,
};

const COOKIE: &str = "platform_token";
/// A write that is signed by the cookie needs this header. Another origin cannot add it without leave, which is not given.
const PROOF: &str = "x-platform-console";

pub fn routes() -> Router<Shared> {
    Router::new().route("/v1/session", post(sign_in).delete(sign_out))
}

/// The token in the cookie, if the request may use it.
pub fn token(headers: &HeaderMap, reads: bool) -> Result<Option<&str>, Problem> {
    let cookies = headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'));
    let token = cookies.filter_map(|cookie| cookie.trim().split_once('=')).find(|(name, _)| *name == COOKIE);
    // To a cookie, another port of this host is the same site.
    let foreign = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    match token {
        Some(_) if foreign || !(reads || headers.contains_key(PROOF)) => {
            Err(Code::Forbidden.because("the sign-in cookie is for the console's own requests"))
        }
        _ => Ok(token.map(|(_, token)| token)),
    }
}

async fn sign_in(State(app): State<Shared>, headers: HeaderMap) -> Reply {
    let token = token::bearer(&headers).ok_or_else(token::missing)?;
    if app.tokens.check(token)?.scope.is_some() {
        return Err(Code::Forbidden.because("signing in takes a token with full access; `platform token` prints one"));
    }
    let secure = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    set_cookie(token, if secure { "; Secure" } else { "" })
}

async fn sign_out() -> Reply {
    set_cookie("", "; Max-Age=0")
}

fn set_cookie(value: &str, more: &str) -> Reply {
    let cookie = format!("{COOKIE}={value}; Path=/; HttpOnly; SameSite=Strict{more}");
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie)]).into_response())
}
