package device

import (
	"fmt"
	"hash/crc32"
	"strconv"

	"twice/internal/base/fault"
	"twice/internal/experiment"
)

type openBSD struct{ bsd }

func (openBSD) String() string        { return "OpenBSD" }
func (openBSD) firewalls() []firewall { return []firewall{openPF{}} }

func (openBSD) check(d experiment.Device, _ string) error {
	switch {
	case d.Mode == experiment.Fast:
		return fault.Unsupportedf(`OpenBSD has no separate fast path: use dut.mode = "route"`)
	case d.Jail:
		return fault.Unsupportedf("OpenBSD has no jails: leave dut.jail out")
	case d.Cores > 0:
		return fault.Unsupportedf("OpenBSD's drivers choose their own queues: leave dut.cores out")
	}
	return nil
}

// Only a VLAN's unit number is free to choose.
func (openBSD) vlanName(port string, vlan int) string {
	return fmt.Sprintf("vlan%d%04d", 1+crc32.ChecksumIEEE([]byte(port))%9999, vlan)
}

// A bridge takes no address, and pf sees only its members.
func (openBSD) bridge(p *plan, n int, members []string) (string, []string) {
	p.addBridge("bridge"+strconv.Itoa(900+n), members)
	return members[0], members
}

func (o openBSD) spell(c Change) spelling {
	const create = `ifconfig "$link" create` + "\n"
	switch {
	case c.Kind == VLAN:
		return spellVLAN(c, create+`ifconfig "$link" parent "$port" vnetid "$id"`)
	case c.Kind == Bridge:
		return spellBridge(c, create+`for port in $ports; do ifconfig "$link" add "$port"; done`)
	case c.Kind == NIC && c.Name == "lro":
		return spellOptions(c, "LRO=tcplro")
	case c.Kind == NIC:
		return lacks("OpenBSD has no such setting for a port")
	}
	return spellIfconfig(o, c)
}
