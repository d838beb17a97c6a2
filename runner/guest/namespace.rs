//! The one user namespace of a machine, whose root is the machine's own user.
//!
//! The host starts a process in it, the *holder*. A container that lasts a moment then maps its
//! ids, since that takes capabilities which no machine has.

use std::fs::{self, File};
use std::io::{self, Write};
use std::time::Duration;

use crate::relay::drain;
use crate::services::{LENT, NAMESPACE, OTHER_IDS};
use crate::sys::{self, Namespace};

const OWN: &str = "/proc/self/ns/user";
/// How long [`make_for`] waits. The host removes its container long before, unless it is killed.
const MAKER_TIMEOUT: Duration = Duration::from_mins(1);

/// Prints its process id and its namespace's name, and keeps the namespace until its input ends.
pub fn hold() -> io::Result<()> {
    let name = fs::read_link(OWN)?;
    writeln!(io::stdout(), "{} {}", std::process::id(), name.display())?;
    drain(io::stdin())
}

/// Makes the namespace for a machine whose `AppArmor` profile lets it make none, takes on that
/// profile so that the machine may enter, and waits to be ended.
pub fn make_for(profile: &str) -> io::Result<()> {
    sys::leave_namespace(Namespace::User)?;
    fs::write(
        "/proc/self/attr/apparmor/current",
        format!("changeprofile {profile}"),
    )?;
    writeln!(io::stdout(), "{}", std::process::id())?;
    std::thread::sleep(MAKER_TIMEOUT);
    Ok(())
}

/// Holds the namespace that another process has made.
pub fn take_over(pid: u32) -> io::Result<()> {
    let users = File::open(format!("/proc/{pid}/ns/user"))?;
    sys::enter_namespace(&users, Namespace::User)?;
    hold()
}

/// Prints the ids that the engine has given this container, in the form of `uid_map`.
pub fn print_own_ids() -> io::Result<()> {
    io::stdout().write_all(&fs::read("/proc/self/uid_map")?)
}

/// Makes `uid` and `gid` the root of a process's namespace, and gives it other ids from `first` on.
pub fn map_ids(pid: u32, uid: u32, gid: u32, first: u32) -> io::Result<()> {
    // The files belong to the namespace's owner.
    sys::act_as(uid)?;
    for (file, root) in [("uid_map", uid), ("gid_map", gid)] {
        let map = format!("0 {root} 1\n1 {first} {OTHER_IDS}\n");
        fs::write(format!("/proc/{pid}/{file}"), map)?;
    }
    Ok(())
}

/// Gives a process our mounts in [`LENT`], each over the target of its own number. In those whose
/// target begins with `+`, root's files appear as those of its namespace's root.
pub fn lend_mounts(pid: u32, targets: &[&str]) -> io::Result<()> {
    if targets.is_empty() {
        return Ok(());
    }
    let users = File::open(format!("/proc/{pid}/ns/user"))?;
    let mut trees = Vec::new();
    for (number, target) in targets.iter().enumerate() {
        let owners = if target.starts_with('+') {
            Some(&users)
        } else {
            None
        };
        // An older kernel cannot shift owners. The process then keeps the mounts that it has.
        let Ok(tree) = sys::clone_mount(&format!("{LENT}/{number}"), owners) else {
            return Ok(());
        };
        trees.push((tree, target.trim_start_matches('+')));
    }

    let mounts = File::open(format!("/proc/{pid}/ns/mnt"))?;
    sys::enter_namespace(&mounts, Namespace::Mount)?;
    for (tree, target) in &trees {
        sys::attach_mount(tree, target)?;
    }
    Ok(())
}

/// Enters the namespace, unless this process is in it. It fails if there is none yet.
pub fn enter() -> io::Result<()> {
    let described = fs::read_to_string(NAMESPACE)?;
    let (pid, name) = described.trim().split_once(' ').unwrap_or_default();
    if fs::read_link(OWN)?.as_os_str() == name {
        return Ok(());
    }
    let holders = format!("/proc/{pid}/ns/user");
    // The holder may have been killed, and its id given to another process.
    if fs::read_link(&holders)?.as_os_str() != name {
        return Err(io::ErrorKind::NotFound.into());
    }
    sys::enter_namespace(&File::open(holders)?, Namespace::User)
}
