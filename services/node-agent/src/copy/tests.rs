use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::{
        fs::{FileExt, MetadataExt, PermissionsExt, symlink},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Result, ensure};
use proptest::prelude::*;
use rustix::fs::{CWD, FileType, Mode, XattrFlags, lgetxattr, lsetxattr, mknodat};

use super::{
    blocks::{Sender, Survey},
    regions::CHUNK,
    *,
};

#[derive(Default)]
struct Tally {
    done: u64,
    sent: u64,
    /// The pass ends once this much is done.
    limit: Option<u64>,
}

impl Meter for Tally {
    fn expect(&mut self, _: u64) {}

    fn advance(&mut self, done: u64, sent: u64) -> Result<()> {
        (self.done, self.sent) = (self.done + done, self.sent + sent);
        ensure!(self.limit.is_none_or(|limit| self.done < limit), "cut off");
        Ok(())
    }
}

/// Changes what is read from it as a faulty disk would, so many times.
struct Faulty(UnixStream, usize);

const FRAGILE: u8 = 0xf7;

impl Read for Faulty {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(into)?;
        if self.1 > 0 && into[..length].ends_with(&[FRAGILE; 64]) {
            (into[length - 1], self.1) = (0, self.1 - 1);
        }
        Ok(length)
    }
}

impl Write for Faulty {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn connected(
    faults: usize,
    send: impl FnOnce(&mut Link<'_>) -> Result<()>,
    receive: impl FnOnce(&mut Link<'_>) -> Result<()> + Send,
) -> Result<()> {
    let (mut near, far) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let receiver = scope.spawn(move || receive(&mut Link::new(&mut Faulty(far, faults))));
        let sent = send(&mut Link::new(&mut near));
        drop(near);
        let received = receiver.join().unwrap();
        sent.map_err(|error| error.context(format!("{received:?}"))).and(received)
    })
}

fn tree_pass(from: &Path, to: &Path, is_final: bool, faults: usize) -> Result<u64> {
    let mut tally = Tally::default();
    connected(faults, |link| tree::send(link, from, is_final, &mut tally), |link| tree::receive(link, to))?;
    Ok(tally.sent)
}

/// All that a copy must keep, by path. A file's inode is given as the first path that has it.
fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let (mut paths, mut next) = (vec![root.to_owned()], 0);
    while let Some(path) = paths.get(next).cloned() {
        if path.symlink_metadata().unwrap().is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        }
        next += 1;
    }
    paths.sort();
    let mut inodes = BTreeMap::new();
    let describe = |path: &PathBuf| {
        let (name, it) = (path.strip_prefix(root).unwrap().to_owned(), path.symlink_metadata().unwrap());
        let content = it.is_file().then(|| ring::digest::digest(&ring::digest::SHA256, &fs::read(path).unwrap()));
        let mut note = [0; 16];
        let note = lgetxattr(path, "user.note", &mut note).map(|length| note[..length].to_vec()).ok();
        let first = inodes.entry(it.ino()).or_insert(name.clone()).clone();
        (
            name,
            format!("{:?}", (it.mode(), it.uid(), it.modified().unwrap(), path.read_link().ok(), content, note, first)),
        )
    };
    paths.iter().map(describe).collect()
}

/// A source, a target, and a file outside both.
fn directories() -> (tempfile::TempDir, PathBuf, PathBuf) {
    // Beside the program, since /tmp may lack extended attributes.
    let home = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let [from, to, outside] = ["from", "to", "outside"].map(|name| home.path().join(name));
    [&from, &to, &outside].iter().for_each(|path| fs::create_dir(path).unwrap());
    fs::write(outside.join("secret"), "the host's").unwrap();
    (home, from, to)
}

#[test]
fn a_tree_keeps_modes_times_links_holes_special_files_and_attributes_and_follows_no_link() {
    let (home, from, to) = directories();
    fs::create_dir_all(from.join("a/b")).unwrap();
    fs::write(from.join("a/b/\n-odd name"), "rows").unwrap();
    fs::write(from.join("run"), [7; 3 * CHUNK as usize + 5]).unwrap();
    fs::set_permissions(from.join("run"), Permissions::from_mode(0o6751)).unwrap();
    fs::hard_link(from.join("run"), from.join("a/again")).unwrap();
    lsetxattr(from.join("a"), "user.note", b"kept", XattrFlags::empty()).unwrap();
    mknodat(CWD, from.join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    symlink("../outside", from.join("out")).unwrap();
    File::create(from.join("sparse")).unwrap().write_all_at(b"far", 20 << 20).unwrap();
    // What an earlier pass left, where the source now has a directory and a file.
    symlink("../outside", to.join("a")).unwrap();
    symlink("../outside/secret", to.join("run")).unwrap();
    let outside = describe(&home.path().join("outside"));

    assert!(tree_pass(&from, &to, false, 0).unwrap() < 1 << 20);
    assert_eq!(describe(&to), describe(&from));
    assert!(to.join("sparse").metadata().unwrap().blocks() < 1024);
    assert_eq!([false, true].map(|is_final| tree_pass(&from, &to, is_final, 0).unwrap()), [0, 0]);
    assert_eq!((describe(&to), describe(&home.path().join("outside"))), (describe(&from), outside));
}

#[test]
fn the_final_pass_finds_a_change_that_left_size_and_time_alone_and_sends_only_its_chunk() {
    let (_home, from, to) = directories();
    for (name, size) in [("small", 9), ("large", 40 * CHUNK as usize)] {
        fs::write(from.join(name), vec![1; size]).unwrap();
    }
    tree_pass(&from, &to, false, 0).unwrap();
    for path in [from.join("small"), to.join("large")] {
        let (time, file) =
            (path.metadata().unwrap().modified().unwrap(), File::options().write(true).open(path).unwrap());
        file.write_all_at(&[2], 5).and_then(|()| file.set_modified(time)).unwrap();
    }
    assert_eq!([false, true].map(|is_final| tree_pass(&from, &to, is_final, 0).unwrap()), [0, 9 + CHUNK]);
    assert_eq!(describe(&to), describe(&from));
}

#[test]
fn what_is_damaged_as_it_is_written_is_sent_again_and_a_disk_that_keeps_failing_fails_the_pass() {
    for size in [100, 2 * CHUNK as usize] {
        let (_home, from, to) = directories();
        fs::write(from.join("rows"), vec![FRAGILE; size]).unwrap();
        let error = format!("{:#}", tree_pass(&from, &to, true, usize::MAX).unwrap_err());
        assert!(error.contains("may be faulty"), "{error}");
        tree_pass(&from, &to, true, 1).unwrap();
        assert_eq!(describe(&to), describe(&from));
    }
}

#[test]
fn a_name_that_leads_out_of_the_copy_is_refused() {
    let (home, _, to) = directories();
    for name in ["../outside/secret", "..", "/etc/hostname"] {
        for request in [Request::Open { name: name.into(), size: 0, is_fresh: true }, Request::Enter(name.into())] {
            let error =
                connected(0, |link| link.send(&request).and_then(|()| link.flush()), |link| tree::receive(link, &to));
            assert!(format!("{:#}", error.unwrap_err()).contains("leads out of its directory"), "{name}");
        }
    }
    assert_eq!(fs::read_to_string(home.path().join("outside/secret")).unwrap(), "the host's");
}

/// One of a few names, so that changes meet.
fn some_path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(prop::sample::select(&["a", "b", "c"][..]), 1..3).prop_map(PathBuf::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn whatever_was_done_between_live_passes_the_final_pass_leaves_equal_trees(
        changes in prop::collection::vec((0..9_u8, some_path(), some_path(), 0..3 * CHUNK), 1..40),
    ) {
        let (_home, from, to) = directories();
        for (kind, path, other, number) in changes {
            let (path, other) = (from.join(path), from.join(other));
            // Many of these fail, as when the parent is a file.
            _ = match kind {
                0 => fs::create_dir(path),
                1 => File::options().create(true).truncate(false).write(true).open(path).and_then(|file| file.write_all_at(&[kind + 1; 9], number)),
                2 => File::options().write(true).open(path).and_then(|file| file.set_len(number)),
                3 => fs::hard_link(other, path),
                4 => fs::rename(other, path),
                5 => symlink("nowhere/at/all", path),
                6 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
                _ => tree_pass(&from, &to, false, 0).map(|_| Ok(())).unwrap(),
            };
        }
        tree_pass(&from, &to, true, 0).unwrap();
        prop_assert_eq!(describe(&to), describe(&from));
    }

    /// As with a thin volume, which tells what has changed, copied to a thick one that has an earlier tenant's bytes.
    #[test]
    fn whatever_was_written_and_wherever_passes_broke_the_final_pass_leaves_equal_devices(
        steps in prop::collection::vec((0..5_u8, 0..96_u64), 0..12),
        is_tracked: bool,
    ) {
        let (home, ..) = directories();
        let (size, [from, to]) = (96 * CHUNK, ["source", "target"].map(|name| home.path().join(name)));
        let file = File::options().create_new(true).write(true).open(&from).unwrap();
        file.set_len(size).unwrap();
        fs::write(&to, vec![9; size as usize]).unwrap();
        let (source, target) = (Chunks::of_volume(&from, size, false).unwrap(), Chunks::of_volume(&to, size, true).unwrap());
        let (mut sender, mut changed) = (Sender::new(size), Regions::none(size));
        let mut pass = |changed: &mut Regions, is_final, limit| {
            let changed = Some(std::mem::replace(changed, Regions::none(size))).filter(|_| is_tracked);
            sender.absorb(Survey { data: source.allocated().unwrap(), changed });
            let (mut tally, pass) = (Tally { limit, ..Tally::default() }, if is_final { Sender::final_pass } else { Sender::live_pass });
            let receive = |link: &mut Link<'_>| blocks::receive(link, &target, || Ok((Regions::all(size), CHUNK)));
            connected(0, |link| pass(&mut sender, link, &source, &mut tally), receive).map(|()| tally.done)
        };
        for (number, (kind, chunk)) in steps.into_iter().enumerate() {
            match kind {
                0 => drop(pass(&mut changed, false, None).unwrap()),
                1 => drop(pass(&mut changed, false, Some(chunk * CHUNK))),
                _ => {
                    file.write_all_at(&[number as u8; 512], chunk * CHUNK).unwrap();
                    changed.add(chunk * CHUNK..chunk * CHUNK + 512);
                }
            }
        }
        _ = pass(&mut changed, true, Some(CHUNK));
        pass(&mut changed, true, None).unwrap();
        prop_assert!(fs::read(&from).unwrap() == fs::read(&to).unwrap());
    }
}

#[test]
fn regions_of_a_huge_volume_take_bounded_memory_and_lose_no_chunk() {
    let mut regions = Regions::none(1 << 50);
    regions.add((1 << 49) + 5..(1 << 49) + 6);
    assert!(regions.has(1 << 49) && regions.offsets().any(|offset| offset == 1 << 49));
    assert_eq!(regions.bytes(), 16 << 20);
    assert_eq!(Vec::from_iter(Regions::all(CHUNK + 1).offsets()), [0, CHUNK]);
}
