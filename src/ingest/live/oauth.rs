//! OAuth 1.0a's `Authorization` header, as in RFC 5849.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use url::Url;

use crate::runtime::web;

/// Each key with its secret.
pub struct Signer<'a> {
    pub consumer: (&'a str, &'a str),
    pub token: (&'a str, &'a str),
}

impl Signer<'_> {
    pub fn header(&self, method: &str, url: &Url, form: &[(&str, String)], nonce: &str, seconds: i64) -> String {
        let encode = |text: &str| web::escape(text).to_string();
        let seconds = seconds.to_string();
        let own = [
            ("oauth_consumer_key", self.consumer.0),
            ("oauth_nonce", nonce),
            ("oauth_signature_method", "HMAC-SHA1"),
            ("oauth_timestamp", &seconds),
            ("oauth_token", self.token.0),
        ];
        let given = own.into_iter().chain(form.iter().map(|(name, value)| (*name, &**value)));
        let pairs = given.map(|(name, value)| (encode(name), encode(value)));
        let pairs = pairs.chain(url.query_pairs().map(|(name, value)| (encode(&name), encode(&value))));
        let parameters = pairs.sorted().map(|(name, value)| format!("{name}={value}")).join("&");
        let base =
            format!("{method}&{}&{}", encode(&(url.origin().ascii_serialization() + url.path())), encode(&parameters));
        let key = format!("{}&{}", encode(self.consumer.1), encode(self.token.1));
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes()), base.as_bytes());
        let signature = BASE64_STANDARD.encode(signature);
        let mut fields = own
            .into_iter()
            .chain([("oauth_signature", &*signature)])
            .map(|(name, value)| format!("{name}=\"{}\"", encode(value)));
        format!("OAuth {}", fields.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_signature_in_section_1_2_of_the_rfc() {
        let signer = Signer {
            consumer: ("dpf43f3p2l4k3l03", "kd94hf93k423kf44"),
            token: ("nnch734d00sl2jdk", "pfkkdhi9sl3r4s00"),
        };
        let url = "http://photos.example.net/photos?size=original".parse().unwrap();
        let header = signer.header("GET", &url, &[("file", "vacation.jpg".into())], "chapoH", 137_131_202);
        assert!(header.ends_with(r#"oauth_signature="MdpQcU8iPSUjWoN%2FUDMsK2sui9I%3D""#), "{header}");
    }
}
