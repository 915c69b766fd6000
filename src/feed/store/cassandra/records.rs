//! The rows that hold records, with where each of their list entries is.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream::BoxStream};
use itertools::{Either, Itertools};

use super::cql::Cql;
use crate::{
    feed::store::{Entry, List, Record, Stored, Subject},
    model::{Time, to_json},
};

/// A record, and the segment of each entry in the order of [`Record::entries`].
pub struct Row {
    pub stored: Stored,
    pub segments: Vec<i32>,
}

/// A list entry in its segment.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Placed {
    pub list: List,
    pub segment: i32,
    pub entry: Entry,
}

impl Row {
    pub fn entries(&self) -> impl Iterator<Item = Placed> {
        self.stored.record.entries().into_iter().zip(&self.segments).map(|((list, entry), &segment)| Placed {
            list,
            segment,
            entry,
        })
    }
}

pub async fn read(cql: &Cql, subjects: &[Subject]) -> Result<Vec<Option<Row>>> {
    type Columns = (Bytes, i64, String, Vec<i32>);
    let row = |(_, written, body, segments): &Columns| {
        let stored = Stored { record: serde_json::from_str(body)?, written: Time::from_micros(*written) };
        Ok(Row { stored, segments: segments.clone() })
    };
    let ids = subjects.iter().map(Subject::id).collect_vec();
    cql.select((&cql.records, &[]), &ids, |row: &Columns| &row.0, |rows| rows.first().map(row).transpose()).await
}

/// Puts each subject's row, or deletes it if it has none.
pub async fn write(cql: &Cql, rows: Vec<(&Subject, Option<&Row>)>, stamp: i64) -> Result<()> {
    let (put, deleted) = rows.into_iter().partition_map(|(subject, row)| match row {
        Some(Row { stored, segments }) => {
            Either::Left((subject.id(), stored.written.micros(), to_json(&stored.record), segments, stamp))
        }
        None => Either::Right((stamp, subject.id())),
    });
    tokio::try_join!(cql.write_rows(&cql.put_record, put), cql.write_rows(&cql.delete_record, deleted)).map(drop)
}

pub fn dump(cql: &Cql) -> BoxStream<'_, Result<Arc<Record>>> {
    let mut all = cql.all_records.clone();
    // Records may be large.
    all.set_page_size(500);
    let rows = async {
        anyhow::Ok(cql.session.execute_iter(all, ()).await?.rows_stream::<(String,)>()?.err_into::<anyhow::Error>())
    };
    rows.try_flatten_stream().map(|row| Ok(serde_json::from_str(&row?.0)?)).boxed()
}
