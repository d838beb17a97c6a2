//! cgroup v2 and `AppArmor`, on a Docker in an emulated computer that has no way out.

use std::process::Command;

use serde_json::json;

use super::{SID, has_sudo_and_docker};
use crate::faults::{holds_a_fork_bomb, names_the_memory_limit};
use crate::support::{Host, OwnEngine, Run, docker, free_port, wait_until, write};

/// The guest's pid 1. The tree's own root is all that it needs from the host. Docker would give
/// up on a containerd of its own after 15 seconds, which is too soon under emulation.
const INIT: &str = "export PATH=/usr/sbin:/usr/bin
    mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t tmpfs run /run
    mount -t cgroup2 cgroup /sys/fs/cgroup; mount -t securityfs security /sys/kernel/security
    modprobe -a virtio_pci virtio_net overlay
    ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
    containerd --log-level warn &
    until ctr version >/dev/null 2>&1; do sleep 1; done
    dockerd --containerd /run/containerd/containerd.sock --host tcp://10.0.2.15:2375 --tls=false \
        --bridge=none --iptables=false --ip6tables=false";

/// Boots Debian's unstable suite under QEMU, and waits for its Docker.
fn boot() -> OwnEngine {
    let folder = tempfile::tempdir().unwrap();
    let port = free_port();
    write(folder.path().join("init"), INIT);
    let script = r#"mkfs.ext4 -q -O ^has_journal -d "$0" disk 12G
        debugfs -w -R 'write init init' disk
        cp "$0"/boot/vmlinuz-* kernel"#;
    Command::new("sh")
        .args(["-ec", script, &SID])
        .current_dir(folder.path())
        .run()
        .ok();

    // With two emulated CPUs, the kernel can crash while it patches its own code.
    let machine = format!(
        "-machine q35 -accel tcg -smp 1 -m 4G -nodefaults -display none -serial stdio -no-reboot \
         -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=1 \
         -nic user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:2375 \
         -kernel kernel"
    );
    let kernel = "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1 mitigations=off \
                  init=/bin/sh -- /init";
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(machine.split_whitespace())
        .args(["-append", kernel])
        .current_dir(folder.path());
    OwnEngine::launch_at(format!("tcp://127.0.0.1:{port}"), folder, qemu)
}

#[test]
#[ignore = "heavy: emulates a computer"]
fn the_memory_and_process_limits_hold_under_cgroup_v2() {
    let engine = boot();
    let mut host = Host::with_agent(&json!({}));
    engine.serve(&mut host, &["node"]);
    assert_eq!(
        host.docker(&["info", "--format", "{{.CgroupVersion}}"])
            .ok(),
        "2\n"
    );
    holds_a_fork_bomb(&host);
    // Under emulation the killed processes can outlast the 12 seconds that Docker waits for them.
    wait_until("the engine has removed the machine", || {
        host.containers().is_empty()
    });
    names_the_memory_limit(&host);
}

#[test]
#[ignore = "heavy: emulates a computer"]
fn sudo_and_docker_work_under_cgroup_v2_with_apparmor_enforcing() {
    let engine = boot();
    let format = "{{.CgroupVersion}} {{.SecurityOptions}}";
    let about = docker(["--host", &engine.address(), "info", "--format", format]).ok();
    assert!(about.starts_with("2 "), "{about}");
    assert!(about.contains("apparmor"), "{about}");
    has_sudo_and_docker(&engine, true);
}
