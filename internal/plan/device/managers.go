package device

import (
	"fmt"
	"strings"

	"twice/internal/base/shell"
)

// Manager is a program that looks after a host's ports or firewall, and may work against a run.
type Manager struct {
	Name string
	Port string // that it manages, or "" where it has rules
}

// ManagersScript returns a script for Linux whose output is for ParseManagers. It only reads.
func ManagersScript(ports []string) string {
	return "set -- " + shell.Join(ports...) + "\n" + FindManagers
}

// FindManagers is that script for the ports in "$@".
const FindManagers = `runs() {
	for name in $(grep -lsx "$1" /proc/[0-9]*/comm); do
		theirs=$(readlink "${name%/*}/ns/net" 2>/dev/null) || return 0
		[ "$theirs" != "$(readlink /proc/self/ns/net)" ] || return 0
	done
	return 1
}
for port; do
	index=$(ip -o link show dev "$port" 2>/dev/null) || continue
	index=${index%%:*}
	state=$(LC_ALL=C nmcli -g GENERAL.STATE device show "$port" 2>/dev/null) || state=
	case $state in
	*unmanaged*) ;;
	?*) echo NetworkManager "$port" ;;
	*) ! runs NetworkManager || grep -qsx managed=false "/run/NetworkManager/devices/$index" || echo NetworkManager "$port" ;;
	esac
	! grep -qs '^ADMIN_STATE=configur' "/run/systemd/netif/links/$index" || ! runs systemd-network || echo systemd-networkd "$port"
done
chains=$(nft list chains 2>/dev/null || iptables-nft-save 2>/dev/null || :
	! grep -qs . /proc/net/ip_tables_names || iptables-legacy-save 2>/dev/null || :)
has() { printf '%s\n' "$chains" | grep -Eq "$1"; }
! { has 'table [a-z0-9]* firewalld |(chain |^:)FORWARD_ZONES' || runs firewalld; } || echo firewalld
! has '(chain |^:)ufw6?-' || echo ufw
! { has '(chain |^:)DOCKER|table [a-z0-9]* docker-' || runs dockerd; } || echo Docker
! has '(chain |^:)LIBVIRT_|table [a-z0-9]* libvirt_' || echo libvirt
! has '(chain |^:)KUBE-|table [a-z0-9]* kube-proxy' || echo kube-proxy
`

// ParseManagers reads its output.
func ParseManagers(output string) (found []Manager) {
	for line := range strings.Lines(output) {
		if f := append(strings.Fields(line), ""); remedies[f[0]] != "" {
			found = append(found, Manager{f[0], f[1]})
		}
	}
	return found
}

// remedies has PORT for a port's name.
var remedies = map[string]string{
	"NetworkManager": "nmcli device set PORT managed no",
	"systemd-networkd": "put Name=PORT under [Match] and Unmanaged=yes under [Link] in /etc/systemd/network/00-PORT.network, " +
		"and run: networkctl reload",
	"firewalld":  "systemctl stop firewalld",
	"ufw":        "ufw disable, and reboot, as that leaves its chains in the path",
	"Docker":     "systemctl disable docker.service docker.socket, and reboot, as stopping it leaves its rules",
	"libvirt":    "virsh net-destroy default, and likewise for its other networks",
	"kube-proxy": "use a host that is no node of a cluster",
}

// Harm says in a sentence what it does to a run.
func (m Manager) Harm() string {
	if m.Port != "" {
		return fmt.Sprintf("%s manages the port %s, and may clear its addresses in the middle of a trial", m.Name, m.Port)
	}
	return m.Name + " has rules of its own here, which every case pays for, also one without a firewall. " +
		"They track connections, and may drop the test's frames"
}

// Remedy says how to stop that.
func (m Manager) Remedy() string { return strings.ReplaceAll(remedies[m.Name], "PORT", m.Port) }
