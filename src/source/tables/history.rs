//! What has become of a table's files since an earlier version.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::snapshot::{Kind, Pin};
use super::{Member, Snapshot, delta, iceberg};
use crate::error::Result;
use crate::source::Found;

/// Some files that left a table, or lost rows.
pub struct Rewrite {
    /// The files, as they were before. They are read with the columns that the table has now.
    pub removed: Vec<Found>,
    /// If they were only compacted, the marks of the files that took over their rows.
    pub compacted_into: Option<Vec<u64>>,
}

fn members(snapshot: &Snapshot) -> impl Iterator<Item = (&Found, &Member)> {
    snapshot.files.iter().filter_map(|it| Some((it, &**it.member.as_ref()?)))
}

impl Snapshot {
    /// Returns the live files' marks, each with a mark that also covers its deletes.
    pub fn marks(&self) -> impl Iterator<Item = (u64, u64)> {
        members(self).map(|(_, it)| (it.mark, it.mark_with_deletes()))
    }

    /// Returns whether the log tracks what becomes of files. A streaming sink only adds them.
    pub fn has_history(&self) -> bool {
        self.table.location.kind != Kind::Sink
    }

    /// Returns the rewrites since `version`, oldest first. Files that came and went between two
    /// compactions are left out.
    pub fn rewrites_since(&self, version: i64) -> Result<Vec<Rewrite>> {
        let location = &self.table.location;
        let compactions = match location.kind {
            Kind::Delta => delta::compacting_commits(location, version, self.pin().version),
            _ => iceberg::compacting_commits(location, version, self.pin().version),
        };
        let read = |version| location.read(Some(Pin::at(version)));
        let (mut all, mut last) = (Vec::new(), read(version)?);
        for (before, after) in compactions.map_err(|it| location.blame(it))? {
            if before != last.pin().version {
                let next = read(before)?;
                all.push(self.changes(&std::mem::replace(&mut last, next), &last));
            }
            let next = read(after)?;
            all.extend(self.compactions(&std::mem::replace(&mut last, next), &last));
        }
        all.push(self.changes(&last, self));
        Ok(all)
    }

    /// Returns `file` as a member of this version of the table.
    fn adopt(&self, file: &Found, member: &Member) -> Found {
        let member = Member { table: self.table.clone(), ..member.clone() };
        Found { member: Some(Arc::new(member)), ..file.clone() }
    }

    fn changes(&self, before: &Self, after: &Self) -> Rewrite {
        let kept = HashMap::<_, _>::from_iter(after.marks());
        let removed =
            members(before).filter(|(_, it)| kept.get(&it.mark) != Some(&it.mark_with_deletes()));
        Rewrite {
            removed: removed.map(|it| self.adopt(it.0, it.1)).collect(),
            compacted_into: None,
        }
    }

    /// Returns one commit's compactions. Rows stay in their partition, unless the partitioning has changed.
    fn compactions(&self, before: &Self, after: &Self) -> Vec<Rewrite> {
        let [was, is] = [before, after].map(|it| HashMap::<_, _>::from_iter(it.marks()));
        let mut groups = BTreeMap::<u64, (Vec<Found>, Vec<u64>)>::new();
        for (file, member) in members(before).filter(|it| !is.contains_key(&it.1.mark)) {
            groups.entry(member.partition.mark).or_default().0.push(self.adopt(file, member));
        }
        for (_, member) in members(after).filter(|it| !was.contains_key(&it.1.mark)) {
            groups.entry(member.partition.mark).or_default().1.push(member.mark);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        if groups.iter().any(|it| it.0.is_empty() || it.1.is_empty()) {
            let (removed, added): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
            groups = vec![(removed.concat(), added.concat())];
        }
        groups
            .into_iter()
            .map(|(removed, added)| Rewrite { removed, compacted_into: Some(added) })
            .collect()
    }
}
