//! Turns serde's list of expected names into a suggestion.

/// Puts the near match first in a message such as "unknown field `x`, expected one of `a`, `b`".
pub fn improve(message: &str) -> String {
    let suggestion = || {
        let (unknown, expected) = message.strip_prefix("unknown ")?.split_once(", expected ")?;
        let given = unknown.split('`').nth(1)?;
        let scored = expected.split('`').skip(1).step_by(2).map(|name| (strsim::jaro_winkler(given, name), name));
        let (_, near) = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(format!("unknown {unknown}; did you mean `{near}`?"))
    };
    suggestion().unwrap_or_else(|| message.into())
}
