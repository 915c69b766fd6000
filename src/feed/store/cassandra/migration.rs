//! Brings the rows of an older keyspace to this release's format. Each step can be cut short and repeated.

use anyhow::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use scylla::value::Unset;

use super::{cql::Cql, directory, heads, records, tops};

/// Rows that are rewritten together.
const ROWS: usize = 2_000;

pub async fn migrate(cql: &Cql, format: i64) -> Result<()> {
    if format < 3 {
        tracing::info!("migrating the keyspace to format 3, which reads every directory");
        gather_directories(cql).await?;
    }
    if format < 4 {
        tracing::info!("migrating the keyspace to format 4, which reads every record");
        raise_heads(cql).await?;
        tops::outdate(cql).await?;
    }
    Ok(())
}

/// Format 1 has no heads, and the next two have no private ones.
async fn raise_heads(cql: &Cql) -> Result<()> {
    let mut chunks = records::dump(cql).map_ok(|record| (record.entries(), record)).try_chunks(ROWS);
    while let Some(records) = chunks.try_next().await.map_err(|error| error.1)? {
        let times = records.iter().flat_map(|(entries, record)| {
            entries.iter().filter_map(|(list, entry)| Some((heads::raised_by(list, record)?, entry.position.time)))
        });
        heads::raise(cql, &Vec::from_iter(times.into_grouping_map().max())).await?;
    }
    Ok(())
}

/// Before format 3, every directory is filed under the prefix of its list. A row keeps its timestamp when it moves.
async fn gather_directories(cql: &Cql) -> Result<()> {
    type Row = (Vec<u8>, i32, Option<i64>, i64, i64, i64, i64);
    let query = "SELECT list, segment, writes, length, oldest, newest, WRITETIME(length) FROM segments";
    let mut chunks = cql.session.query_iter(query, ()).await?.rows_stream::<Row>()?.try_chunks(ROWS);
    while let Some(rows) = chunks.try_next().await.map_err(|error| error.1)? {
        let moves = rows.iter().filter_map(|&(ref prefix, segment, writes, length, oldest, newest, stamp)| {
            let (partition, part) = directory::shared(prefix)?;
            let put = (partition, part, segment, writes.unwrap_or(0), length, oldest, newest, Unset, stamp);
            Some((put, (stamp, prefix, "", segment)))
        });
        let (put, deleted): (Vec<_>, Vec<_>) = moves.unzip();
        cql.write_rows(&cql.put_segment, put).await?;
        cql.write_rows(&cql.delete_segment, deleted).await?;
    }
    Ok(())
}
