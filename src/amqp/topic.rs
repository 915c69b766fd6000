//! RabbitMQ's topic patterns, for telling apart the subscribers that share a queue.

/// Whether `pattern` takes `routing_key`. Words are split at dots; `*` stands for one and `#` for any number.
pub fn matches(pattern: &str, routing_key: &str) -> bool {
    let words = |text| str::split(text, '.').filter(move |_| !text.is_empty());
    // Bit n says that the pattern so far can take exactly the first n words. A key of 255 bytes has up to 256.
    let mut taken = [false; 258];
    taken[0] = true;
    let count = words(routing_key).count().min(256);
    for part in words(pattern) {
        if part == "#" {
            (1..=count).for_each(|n| taken[n] |= taken[n - 1]);
            continue;
        }
        let mut before = std::mem::take(&mut taken[0]);
        for (word, slot) in words(routing_key).zip(&mut taken[1..]) {
            before = std::mem::replace(slot, before && (part == "*" || part == word));
        }
    }
    taken[count]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_takes_one_word_and_a_hash_any_number() {
        let cases = [
            ("user.*", "user.create", true),
            ("user.*", "user", false),
            ("user.*", "user.a.b", false),
            ("user.#", "user", true),
            ("#.b.#.d", "a.b.b.c.d", true),
            ("#.b", "a.b.c", false),
            ("*", "", false),
            ("#", "", true),
            ("a.*.b", "a..b", true),
            ("user", "users", false),
        ];
        for (pattern, key, expected) in cases {
            assert_eq!(super::matches(pattern, key), expected, "{pattern} on {key}");
        }
    }
}
