//! Keyset paging: a token names the last row sent, so rows that come and go shift no others. No I/O.

use std::{
    any::type_name,
    hash::{DefaultHasher, Hash, Hasher},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

const DEFAULT_ROWS: usize = 500;
const MAX_ROWS: usize = 1000;
/// Clients refuse more than 4 MiB unless told otherwise. The rest is room for the rows' tags and the token.
const MAX_BYTES: usize = (4 << 20) - (64 << 10);

/// One page of a list whose rows each have their own key `K`.
#[derive(Debug)]
pub struct Pager<K> {
    rows: usize,
    after: Option<K>,
    /// Stands for the list and its filters.
    scope: u64,
}

impl<K: Serialize + DeserializeOwned> Pager<K> {
    /// Takes the paging fields out of the request. A token holds only with a request that is otherwise the same.
    pub fn take<R: Hash>(request: &mut R, fields: fn(&mut R) -> (&mut i32, &mut String)) -> Result<Self, Status> {
        let (size, token) = fields(request);
        let (size, token) = (std::mem::take(size), std::mem::take(token));
        let rows = match usize::try_from(size) {
            Ok(0) => DEFAULT_ROWS,
            Ok(rows) => rows.min(MAX_ROWS),
            Err(_) => return Err(Status::invalid_argument(format!("page_size is {size}; it cannot be negative"))),
        };
        let mut hasher = DefaultHasher::new();
        (type_name::<R>(), &*request).hash(&mut hasher);
        let scope = hasher.finish();
        let after = Some(token.trim()).filter(|token| !token.is_empty()).map(|token| decode(token, scope));
        Ok(Self { rows, after: after.transpose()?, scope })
    }

    /// The key of the last row of the page before.
    pub fn after(&self) -> Option<&K> {
        self.after.as_ref()
    }

    /// How many rows to fetch: one more than fit, which tells whether there is another page.
    pub fn limit(&self) -> usize {
        self.rows + 1
    }

    /// The page and the next token, from the rows that follow [`Self::after`], in order.
    pub fn cut<M: Message>(&self, rows: impl IntoIterator<Item = (K, M)>) -> (Vec<M>, String) {
        let (mut page, mut bytes, mut last) = (Vec::new(), 0, None);
        for (key, row) in rows {
            bytes += row.encoded_len();
            if let Some(last) = last.filter(|_| page.len() == self.rows || bytes > MAX_BYTES) {
                let json = serde_json::to_vec(&(self.scope, last)).unwrap_or_default();
                return (page, URL_SAFE_NO_PAD.encode(json));
            }
            page.push(row);
            last = Some(key);
        }
        (page, String::new())
    }

    /// Like [`Self::cut`], from the whole list in any order.
    pub fn cut_whole<M: Message>(&self, rows: impl IntoIterator<Item = (K, M)>) -> (Vec<M>, String)
    where
        K: Ord,
    {
        let mut rows: Vec<_> = rows.into_iter().filter(|(key, _)| Some(key) > self.after()).collect();
        rows.sort_by(|(left, _), (right, _)| left.cmp(right));
        self.cut(rows)
    }
}

fn decode<K: DeserializeOwned>(token: &str, scope: u64) -> Result<K, Status> {
    let malformed = || Status::invalid_argument("page_token is not a next_page_token of this API");
    let json = URL_SAFE_NO_PAD.decode(token).map_err(|_| malformed())?;
    let (theirs, key): (u64, serde_json::Value) = serde_json::from_slice(&json).map_err(|_| malformed())?;
    if theirs != scope {
        return Err(Status::invalid_argument("page_token is from another list, or from a request with other filters"));
    }
    serde_json::from_value(key).map_err(|_| malformed())
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn pager(filter: &str, size: i32, token: &str) -> Result<Pager<u32>, Status> {
        Pager::take(&mut (size, token.to_owned(), filter.to_owned()), |request| (&mut request.0, &mut request.1))
    }

    fn numbers(keys: impl IntoIterator<Item = u32>) -> impl Iterator<Item = (u32, u32)> {
        keys.into_iter().map(|key| (key, key))
    }

    #[test]
    fn rows_that_come_and_go_shift_no_others() {
        let (first, token) = pager("", 2, "").unwrap().cut_whole(numbers([5, 3, 2, 4]));
        let (second, end) = pager("", 3, &format!("{token}\r\n")).unwrap().cut_whole(numbers([6, 5, 4, 1]));
        assert_eq!((first, second, end.as_str()), (vec![2, 3], vec![4, 5, 6], ""));
    }

    #[test]
    fn a_page_is_bounded_in_rows_and_in_bytes() {
        let rows = |size| pager("", size, "").unwrap().cut(numbers(0..2000)).0.len();
        assert_eq!([rows(0), rows(i32::MAX)], [DEFAULT_ROWS, MAX_ROWS]);
        let large = || (0..5).map(|key| (key, "x".repeat(1 << 20)));
        let (first, token) = pager("", 0, "").unwrap().cut_whole(large());
        let (second, end) = pager("", 0, &token).unwrap().cut_whole(large());
        assert_eq!((first.len(), second.len(), end.as_str()), (3, 2, ""));
    }

    #[test]
    fn a_bad_size_or_token_is_explained() {
        let (_, token) = pager("a", 1, "").unwrap().cut(numbers([1, 2]));
        for (outcome, cause) in [
            (pager("a", -1, ""), "negative"),
            (pager("a", 1, "2"), "not a next_page_token"),
            (pager("a", 1, &token[..8]), "not a next_page_token"),
            (pager("b", 1, &token), "other filters"),
        ] {
            let status = outcome.unwrap_err();
            assert!(status.code() == Code::InvalidArgument && status.message().contains(cause), "{status}");
        }
    }
}
