//! Which destinations a machine may reach. Pure: nothing here resolves or dials.

use std::net::{IpAddr, Ipv4Addr};

use serde::Serialize;

use super::http::Refusal;
use crate::base::allow_entry::AllowEntry;
use crate::base::host::{Destination, Host, HostPattern};

/// How much of the network a machine may reach.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, serde::Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// The agent's own hosts, and those that you allow
    #[default]
    Listed,
    /// Nothing leaves this computer
    None,
    /// Any public host
    Public,
}

/// What a machine may send to a destination. The wider is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Downloads,
    Any,
}

// These are the codes of the refusals that other code tells apart.
pub const CLOSED: &str = "network-none";
pub const UNLISTED: &str = "host-not-allowed";
pub const PRIVATE: &str = "private-address";

/// Returns the refusal for a machine that has no network.
pub fn closed(to: &Destination) -> Refusal {
    let sentence = format!("{to} was refused, because the machine runs with `--network none`");
    Refusal::forbidden(CLOSED, sentence)
}

/// Returns the refusal for a host that is not on the list.
pub fn unlisted(to: &Destination, has_groups: bool) -> Refusal {
    let groups = if has_groups {
        "; no allowed group has it"
    } else {
        ", or `--allow @packages` if it is a package registry"
    };
    let allow = how_to_allow(to);
    Refusal::forbidden(
        UNLISTED,
        format!(
            "{to} is not an allowed host; {allow}; \
             for downloads only, use `--allow read:{to}`{groups}"
        ),
    )
}

/// Returns the refusal for a destination that leads to a private address.
pub fn private(to: &Destination) -> Refusal {
    let allow = how_to_allow(to);
    let sentence = format!("{to} is a private address; {allow}");
    Refusal::forbidden(PRIVATE, sentence)
}

/// Returns the refusal for `what`, at a host that is open for downloads only.
pub fn not_a_download(to: &Destination, what: &str) -> Refusal {
    let allow = how_to_allow(to);
    let sentence = format!("{to} is open for downloads only, so {what} was refused; {allow}");
    Refusal::forbidden("downloads-only", sentence)
}

/// Returns the advice on how to open a destination in full.
pub fn how_to_allow(to: &Destination) -> String {
    format!("to allow it, run `acp-runner allow {to}`, or start with `--allow {to}`")
}

/// Returns the most that any entry gives. Groups are not looked at.
pub fn access(network: Network, allowed: &[AllowEntry], to: &Destination) -> Option<Access> {
    let given = allowed.iter().filter_map(|entry| match entry {
        AllowEntry::Any(pattern) if pattern.matches(to) => Some(Access::Any),
        AllowEntry::Downloads(pattern) if pattern.matches(to) => Some(Access::Downloads),
        _ => None,
    });
    match network {
        Network::None => None,
        Network::Public => Some(Access::Any),
        Network::Listed => given.max(),
    }
}

/// Returns whether `address`, which `destination` resolved to, may be dialled.
pub fn admits_address(allowed: &[HostPattern], destination: &Destination, address: IpAddr) -> bool {
    let resolved = Destination {
        host: Host::Address(address),
        port: destination.port,
    };
    is_public(address)
        || (matches!(destination.host, Host::Name(_)) && is_fake(address))
        || allowed
            .iter()
            .any(|pattern| pattern.names(destination) || pattern.names(&resolved))
}

/// Returns whether the person may be asked about a destination. Link-local addresses hold a cloud's
/// credentials, which no click in an editor should open.
pub fn may_ask(destination: &Destination) -> bool {
    match destination.host {
        Host::Address(IpAddr::V4(address)) => {
            is_public(address.into()) || address.is_private() || address.is_loopback()
        }
        Host::Address(address) => is_public(address) || address.is_loopback(),
        Host::Name(_) => true,
    }
}

/// Returns whether `address` may be dialled for a host that is known by name. It may be a private
/// one, but must not lead to a cloud's credentials.
pub fn suits_a_name(destination: &Destination, address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_link_local || destination.host == Host::Address(address)
}

/// Returns whether a question about the destination shows where it leads. A yes opens a private
/// address only then, since anyone can point a name at one.
pub fn shows_its_address(destination: &Destination) -> bool {
    matches!(destination.host, Host::Address(_)) || destination.host.is_loopback()
}

/// Returns whether it is an address with which a VPN answers every name, to learn the name from the
/// connection.
fn is_fake(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => matches!(address.octets(), [198, 18..=19, ..]),
        // The defaults of sing-box and of Clash, which answer with one of each kind.
        IpAddr::V6(address) => {
            matches!(
                address.segments(),
                [0xfc00, ..0x4000, ..] | [0xfdfe, 0xdcba, 0x9876, 0, ..]
            )
        }
    }
}

/// Returns whether an address is on the public internet, and wraps no other that is not.
fn is_public(address: IpAddr) -> bool {
    let is_public_v4 = |high: u16, low: u16| {
        let bits = u32::from(high) << u16::BITS | u32::from(low);
        is_public(Ipv4Addr::from(bits).into())
    };
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18..=19, ..]
                // Azure's host agent, which has a public-looking address.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address inside them.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public_v4(high, low)
            }
            // A Teredo address may wrap a private one.
            [0x2001, 0, ..] => false,
            // Only 2000::/3 is global unicast.
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(allowed: &[&str], name: &str, address: &str) -> bool {
        let allowed: Vec<HostPattern> =
            allowed.iter().map(|entry| entry.parse().unwrap()).collect();
        admits_address(
            &allowed,
            &Destination {
                host: name.parse().unwrap(),
                port: 443,
            },
            address.parse().unwrap(),
        )
    }

    #[test]
    fn private_addresses_are_refused_in_every_spelling() {
        let private = "0.0.0.0 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 172.31.255.255 \
            192.168.1.1 169.254.169.254 100.64.0.1 224.0.0.1 255.255.255.255 :: \
            ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::7f00:1 64:ff9b::a00:1 2002:7f00:1::";
        for address in private.split_whitespace() {
            assert!(!admits(&["*.a.test"], "x.a.test", address), "{address}");
        }
        for address in [
            "172.32.0.1",
            "100.128.0.1",
            "203.0.113.7",
            "2001:db8::1",
            "64:ff9b::cb00:7107",
        ] {
            assert!(admits(&[], "x.a.test", address), "{address}");
        }
    }

    #[test]
    fn a_vpns_fake_address_is_dialled_for_a_name_and_never_for_itself() {
        for address in [
            "198.18.0.7",
            "198.19.255.1",
            "[fc00::7]",
            "[fdfe:dcba:9876::b4]",
        ] {
            let bare = address.trim_matches(['[', ']']);
            assert!(
                admits(&[], "x.a.test", bare) && !admits(&[], address, bare),
                "{address}"
            );
            assert!(!may_ask(&Destination {
                host: address.parse().unwrap(),
                port: 443
            }));
        }
        assert!(
            !admits(&[], "0xc6.18.7", "198.18.0.7") && !admits(&[], "x.a.test", "fc00:4000::1")
        );
    }

    #[test]
    fn a_private_address_needs_an_entry_for_that_very_host_or_address() {
        assert!(admits(&["x.a.test"], "x.a.test", "10.0.0.1"));
        assert!(admits(
            &["*.a.test", "10.0.0.1:443"],
            "x.a.test",
            "10.0.0.1"
        ));
        assert!(!admits(
            &["x.a.test:80", "10.0.0.2", "y.a.test"],
            "x.a.test",
            "10.0.0.1"
        ));
    }

    #[test]
    fn a_question_opens_no_link_local_address_and_no_private_one_behind_a_name() {
        let at = |host: &str| Destination {
            host: host.parse().unwrap(),
            port: 80,
        };
        assert!(!may_ask(&at("169.254.0.7")) && !may_ask(&at("[fe80::1]")));
        assert!(may_ask(&at("10.0.0.1")) && may_ask(&at("a.test")));
        let named = |address: &str| suits_a_name(&at("a.test"), address.parse().unwrap());
        assert!(named("10.0.0.1") && !named("169.254.0.7") && !named("fe80::1"));
        assert!(!shows_its_address(&at("a.test")) && shows_its_address(&at("10.0.0.1")));
    }

    #[test]
    fn no_network_refuses_even_listed_hosts() {
        let destination = Destination {
            host: "a.test".parse().unwrap(),
            port: 443,
        };
        let allowed = [AllowEntry::Any(destination.clone().into())];
        assert_eq!(access(Network::None, &allowed, &destination), None);
        assert_eq!(
            access(Network::Listed, &allowed, &destination),
            Some(Access::Any)
        );
        assert_eq!(access(Network::Listed, &[], &destination), None);
        assert_eq!(
            access(Network::Public, &[], &destination),
            Some(Access::Any)
        );
    }

    #[test]
    fn the_widest_entry_decides() {
        let given = |network, entries: &[&str]| {
            let allowed: Vec<_> = entries.iter().map(|entry| entry.parse().unwrap()).collect();
            access(
                network,
                &allowed,
                &Destination {
                    host: "x.a.test".parse().unwrap(),
                    port: 443,
                },
            )
        };
        assert_eq!(
            given(Network::Listed, &["read:*.a.test", "x.a.test:80"]),
            Some(Access::Downloads)
        );
        assert_eq!(
            given(Network::Listed, &["read:x.a.test", "*.a.test"]),
            Some(Access::Any)
        );
        assert_eq!(
            given(Network::Public, &["read:x.a.test"]),
            Some(Access::Any)
        );
    }
}
