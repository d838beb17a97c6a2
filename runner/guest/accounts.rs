//! The machine's users and groups.

use std::{fs, io};

// These are the positions of the fields in a line.
const NAME: usize = 0;
const ID: usize = 2;
const MAIN_GROUP_OF_USER: usize = 3;
const HOME_OF_USER: usize = 5;
const MEMBERS_OF_GROUP: usize = 3;

/// One of the two files of accounts.
#[derive(Clone, Copy)]
pub enum Database {
    Users,
    Groups,
}

/// A line of `/etc/passwd` or `/etc/group`.
pub struct Account(Vec<String>);

impl Database {
    pub fn file(self) -> &'static str {
        match self {
            Self::Users => "/etc/passwd",
            Self::Groups => "/etc/group",
        }
    }

    pub fn all(self) -> io::Result<Vec<Account>> {
        let text = fs::read_to_string(self.file())?;
        let of_line = |line: &str| Account(line.split(':').map(str::to_owned).collect());
        Ok(text.lines().map(of_line).collect())
    }

    /// Finds the account for a name, or for `#ID`.
    pub fn find(self, wanted: &str) -> io::Result<Option<Account>> {
        let wanted_id = wanted.strip_prefix('#');
        let is_wanted =
            |account: &Account| account.name() == wanted || Some(account.field(ID)) == wanted_id;
        Ok(self.all()?.into_iter().find(is_wanted))
    }

    /// Returns whether the account's id is the one that this user namespace has made its root.
    pub fn is_mapped_to_root(self, account: &Account) -> io::Result<bool> {
        let map = fs::read_to_string(match self {
            Self::Users => "/proc/self/uid_map",
            Self::Groups => "/proc/self/gid_map",
        })?;
        // The map begins with root's id inside, and then its id outside.
        let outside = map.split_whitespace().nth(1);
        Ok(outside == Some(account.field(ID)))
    }
}

impl Account {
    pub fn name(&self) -> &str {
        self.field(NAME)
    }

    pub fn id(&self) -> u32 {
        self.field(ID).parse().unwrap_or(u32::MAX)
    }

    /// Returns the id of a user's main group.
    pub fn main_group(&self) -> u32 {
        self.field(MAIN_GROUP_OF_USER).parse().unwrap_or_default()
    }

    /// Returns a user's home folder.
    pub fn home(&self) -> &str {
        self.field(HOME_OF_USER)
    }

    /// Returns whether a group lists the user.
    pub fn has_member(&self, user: &str) -> bool {
        let mut members = self.field(MEMBERS_OF_GROUP).split(',');
        members.any(|member| member == user)
    }

    fn field(&self, index: usize) -> &str {
        self.0.get(index).map_or("", String::as_str)
    }
}
