//! Reads the layers of settings and lays them over one another.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use toml::{Table, Value};

use super::{Settings, redact, suggest};
use crate::runtime::setting::variable;

const DEFAULTS: &str = include_str!("../../config/platform.toml");
const PLACES: [&str; 2] = ["platform.toml", "/etc/platform/platform.toml"];
/// The conventional names of some settings' variables.
const ALIASES: &[(&str, &str)] = &[
    ("CASSANDRA_URL", "PLATFORM_FEED_CASSANDRA_URL"),
    ("MONGODB_URL", "PLATFORM_NEARBY_MONGODB_URL"),
    ("REDIS_URL", "PLATFORM_REDIS_URL"),
    ("AMQP_HOST", "PLATFORM_AMQP_URL"),
    ("EXCHANGE_NAME", "PLATFORM_AMQP_EXCHANGE"),
];

/// The settings as one table, before they are given types.
pub struct Layers {
    table: Table,
    /// The user's file, if there is one.
    pub file: Option<PathBuf>,
}

impl Layers {
    /// The defaults, then `file` or the first that is found, then the environment.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let named = file.map(PathBuf::from).or_else(|| variable("PLATFORM_CONFIG").map(PathBuf::from));
        let file = named.or_else(|| PLACES.iter().map(PathBuf::from).find(|place| place.exists()));
        let mut layers = match &file {
            Some(file) => read(file).and_then(|text| Self::parse(&text)).with_context(|| file.display().to_string())?,
            None => Self::parse("")?,
        };
        layers.file = file;
        let mut known = vec!["PLATFORM_CONFIG".to_owned()];
        overlay(&mut layers.table, environment(&DEFAULTS.parse()?, "PLATFORM", &mut known)?);
        let secrets = environment(&layers.secrets_of_sources(), "PLATFORM", &mut known)?;
        overlay(&mut layers.table, secrets);
        refuse_misspelt_variables(&known)?;
        Ok(layers)
    }

    /// The defaults, then this TOML.
    pub fn parse(text: &str) -> Result<Self> {
        // The parser's own report quotes the line, which may hold a secret.
        let own = text.parse::<Table>().map_err(|error| {
            let line =
                error.span().map_or(0, |span| text.as_bytes()[..span.start].split(|&byte| byte == b'\n').count());
            anyhow!("line {line}: {}", error.message())
        })?;
        let mut table = DEFAULTS.parse()?;
        overlay(&mut table, own);
        Ok(Self { table, file: None })
    }

    /// Gives the settings their types, and checks them.
    pub fn settings(&self) -> Result<Settings> {
        let settings: Settings = serde_path_to_error::deserialize(self.table.clone()).map_err(|error| {
            anyhow!("setting `{}`: {}", error.path(), suggest::improve(&redact::error(error.inner().message())))
        })?;
        settings.check()?;
        Ok(settings)
    }

    /// The data folder, if one is named.
    pub fn data_dir(&self) -> Option<&Path> {
        self.table.get("data_dir")?.as_str().filter(|folder| !folder.is_empty()).map(Path::new)
    }

    /// The keys of the user's own sources that the environment may give, in the shape of defaults.
    fn secrets_of_sources(&self) -> Table {
        let secrets: Table = crate::ingest::Settings::SECRETS.into_iter().map(|key| (key.into(), "".into())).collect();
        let sources = self
            .table
            .get("source")
            .and_then(Value::as_table)
            .into_iter()
            .flatten()
            .filter(|(_, source)| source.is_table());
        let sources: Table = sources.map(|(name, _)| (name.clone(), secrets.clone().into())).collect();
        Table::from_iter((!sources.is_empty()).then(|| ("source".into(), sources.into())))
    }

    /// The table with every secret hidden.
    pub fn shown(&self) -> Table {
        redact::table(&self.table)
    }
}

fn read(file: &Path) -> Result<String> {
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(file)?).read_to_string(&mut text)?;
    Ok(text)
}

fn overlay(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(layer)) => overlay(base, layer),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// What the environment says of each key in `defaults`. The default gives the type.
fn environment(defaults: &Table, prefix: &str, known: &mut Vec<String>) -> Result<Table> {
    let mut layer = Table::new();
    for (key, default) in defaults {
        let name = format!("{prefix}_{}", key.to_uppercase().replace('-', "_"));
        let alias = ALIASES.iter().find(|(_, full)| *full == name).and_then(|(alias, _)| variable(alias));
        let value = match (default, variable(&name).or(alias)) {
            (Value::Table(defaults), _) => Some(Value::Table(environment(defaults, &name, known)?)),
            (Value::String(_), text) => text.map(Value::String),
            (_, Some(text)) => Some(text.parse().map_err(|_| anyhow!("{name} must be a value such as {default}"))?),
            (_, None) => None,
        };
        layer.extend(value.map(|value| (key.clone(), value)));
        known.extend((!default.is_table()).then_some(name));
    }
    Ok(layer)
}

/// Hosting services set `PLATFORM_*` variables of their own, so only a near miss is an error.
fn refuse_misspelt_variables(known: &[String]) -> Result<()> {
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("PLATFORM_")
            && !known.contains(&name)
            && let Some(near) = known.iter().find(|known| strsim::damerau_levenshtein(known, &name) <= known.len() / 8)
        {
            bail!("{name} is not a setting; did you mean {near}?");
        }
    }
    Ok(())
}
