//! The definition of a feed, as plainly as it can be written.

use std::collections::BTreeMap;

use serde_json::{Value, json};

#[derive(Default)]
pub struct Model {
    events: BTreeMap<String, Value>,
    objects: BTreeMap<String, Value>,
    /// `since`, by timeline and source.
    subscriptions: BTreeMap<(String, String), String>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn has(list: &Value, name: &str) -> bool {
    list.as_array().unwrap().contains(&json!(name))
}

impl Model {
    /// Takes an operation with every field given, and times that sort as text.
    pub fn apply(&mut self, operation: &Value) {
        let (verb, body) = operation.as_object().unwrap().iter().next().unwrap();
        let (key, link) = (text(&body["key"]), (text(&body["timeline"]), text(&body["source"])));
        match verb.as_str() {
            "event" => drop(self.events.insert(key, body.clone())),
            "object" => drop(self.objects.insert(key, body["data"].clone())),
            "subscribe" => drop(self.subscriptions.insert(link, text(&body["since"]))),
            "unsubscribe" => drop(self.subscriptions.remove(&link)),
            "delete_event" => self.delete_event(&key, body["cascade"] == true),
            "delete_object" => {
                self.objects.remove(&key);
                for event in self.select(|event| body["cascade"] == true && has(&event["objects"]["by"], &key)) {
                    self.delete_event(&text(&event["key"]), true);
                }
            }
            _ => unreachable!("{verb}"),
        }
    }

    fn delete_event(&mut self, key: &str, cascade: bool) {
        self.events.remove(key);
        for child in self.select(|event| cascade && has(&event["parents"], key)) {
            let Some(stored) = self.events.get_mut(&text(&child["key"])) else { continue };
            let parents = stored["parents"].as_array_mut().unwrap();
            parents.retain(|parent| parent != key);
            if parents.is_empty() {
                self.delete_event(&text(&child["key"]), true);
            }
        }
    }

    fn select(&self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut events: Vec<_> = self.events.values().filter(|event| wanted(event)).cloned().collect();
        events.sort_by_key(|event| std::cmp::Reverse((text(&event["time"]), text(&event["key"]))));
        events
    }

    pub fn all(&self) -> Vec<Value> {
        self.page(|_| true)
    }

    pub fn subevents(&self, parent: &str) -> Vec<Value> {
        self.page(|event| has(&event["parents"], parent))
    }

    pub fn timeline(&self, name: &str) -> Vec<Value> {
        self.page(|event| {
            has(&event["timelines"], name)
                || self.subscriptions.iter().any(|((timeline, source), since)| {
                    let shown = has(&event["subscribers"], source)
                        || (event["fanout"] == true && has(&event["timelines"], source));
                    timeline == name && shown && text(&event["time"]) >= *since
                })
        })
    }

    /// Each event with the newest two sub-events of each kind.
    fn page(&self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let with_subevents = |event: &Value| {
            let children = self.select(|child| has(&child["parents"], &text(&event["key"])));
            let newer_alike = |index: usize| {
                children[..index].iter().filter(|other| other["kind"] == children[index]["kind"]).count()
            };
            let mut shown = self.show(event);
            shown["subevents"] = (0..children.len())
                .filter(|&index| newer_alike(index) < 2)
                .map(|index| self.show(&children[index]))
                .collect();
            shown
        };
        self.select(wanted).iter().map(with_subevents).collect()
    }

    fn show(&self, event: &Value) -> Value {
        let fill = |key: &Value| json!({"key": key, "data": self.objects.get(&text(key))});
        let mut counts = BTreeMap::<String, u64>::new();
        for child in self.select(|child| has(&child["parents"], &text(&event["key"]))) {
            *counts.entry(text(&child["kind"])).or_default() += 1;
        }
        let mut shown = event.clone();
        shown["objects"]["by"] = event["objects"]["by"].as_array().unwrap().iter().map(fill).collect();
        shown["mentions"]["with"] = fill(&event["mentions"]["with"]);
        shown["subevent_counts"] = json!(counts);
        shown
    }
}
