//! The seccomp filters that the guest adds to its engine's.

use crate::sys::Instruction;

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const IF_EQUAL: u16 = 0x15;
const IF_ABOVE: u16 = 0x25;
const IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;

// These are offsets in `struct seccomp_data`.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;
const FOURTH_ARGUMENT: u32 = 40;
const FOURTH_ARGUMENT_HIGH: u32 = 44;

const ALLOW: u32 = 0x7fff_0000;
const FAIL_WITH: u32 = 0x0005_0000;
const EPERM: u32 = 1;
const ENOSYS: u32 = 38;
const EOPNOTSUPP: u32 = 95;

const IS_X64: bool = cfg!(target_arch = "x86_64");

/// The numbers of the calls that make namespaces, for programs of one architecture.
struct Calls {
    architecture: u32,
    clone: u32,
    unshare: u32,
}

/// The numbers for the processor's own programs, and then for its 32-bit ones.
const CALLS: [Calls; 2] = if IS_X64 {
    [
        Calls::new(0xc000_003e, 56, 272),
        Calls::new(0x4000_0003, 120, 310),
    ]
} else {
    [
        Calls::new(0xc000_00b7, 220, 97),
        Calls::new(0x4000_0028, 120, 337),
    ]
};
const CLONE3: u32 = 435;
/// The calls of x32 are those of x86-64, with this bit set.
const X32: u32 = 0x4000_0000;
/// Every `CLONE_NEW…` flag.
const NEW_NAMESPACES: u32 = 0x7e02_0080;

impl Calls {
    const fn new(architecture: u32, clone: u32, unshare: u32) -> Self {
        Self {
            architecture,
            clone,
            unshare,
        }
    }
}

/// Returns a filter that refuses to make a namespace of any kind.
///
/// A filter cannot read the flags of `clone3`. Told that it is missing, programs use `clone`.
pub fn no_new_namespaces() -> Vec<Instruction> {
    let for_architecture = |calls: &Calls| {
        [
            Instruction(LOAD, 0, 0, ARCHITECTURE),
            Instruction(IF_EQUAL, 0, 10, calls.architecture),
            Instruction(LOAD, 0, 0, CALL),
            Instruction(AND, 0, 0, !X32),
            Instruction(IF_EQUAL, 0, 1, CLONE3),
            Instruction(RETURN, 0, 0, FAIL_WITH | ENOSYS),
            Instruction(IF_EQUAL, 1, 0, calls.clone),
            Instruction(IF_EQUAL, 0, 3, calls.unshare),
            Instruction(LOAD, 0, 0, FIRST_ARGUMENT),
            Instruction(IF_ANY_BIT, 0, 1, NEW_NAMESPACES),
            Instruction(RETURN, 0, 0, FAIL_WITH | EPERM),
            Instruction(RETURN, 0, 0, ALLOW),
        ]
    };
    let for_any_other = Instruction(RETURN, 0, 0, FAIL_WITH | ENOSYS);
    CALLS
        .iter()
        .flat_map(for_architecture)
        .chain([for_any_other])
        .collect()
}

/// Returns a filter that makes `fallocate` of more than 1 MiB fail as on a file system that lacks
/// it. The C library and most programs then write the blocks instead.
pub fn no_large_reservations() -> [Instruction; 10] {
    const FALLOCATE: u32 = if IS_X64 { 285 } else { 47 };
    /// To punch a hole or to cut out a range only frees space.
    const FREEING_MODES: u32 = 0x02 | 0x08;
    const LARGEST: u32 = 1 << 20;
    [
        Instruction(LOAD, 0, 0, CALL),
        Instruction(IF_EQUAL, 0, 7, FALLOCATE),
        Instruction(LOAD, 0, 0, SECOND_ARGUMENT),
        Instruction(IF_ANY_BIT, 5, 0, FREEING_MODES),
        Instruction(LOAD, 0, 0, FOURTH_ARGUMENT_HIGH),
        Instruction(IF_ABOVE, 2, 0, 0),
        Instruction(LOAD, 0, 0, FOURTH_ARGUMENT),
        Instruction(IF_ABOVE, 0, 1, LARGEST),
        Instruction(RETURN, 0, 0, FAIL_WITH | EOPNOTSUPP),
        Instruction(RETURN, 0, 0, ALLOW),
    ]
}
