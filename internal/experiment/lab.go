package experiment

import (
	"net/netip"
	"slices"
)

// Lab is a lab file.
type Lab struct {
	Name  string // the file as the user named it
	Dir   string
	Text  []byte
	Speed float64 // of the links in bits a second, or 0
	Hosts []*Host // in the file's order
}

// Host is one [hosts.NAME] table.
type Host struct {
	Name  string
	Place string // file:line

	// The way in: at most one of SSH, Exec and VM.
	SSH       string
	SSHConfig string // path on the controller
	Sudo      bool
	Exec      []string
	VM        *VM
	NoAgent   bool // agent = false: use plain sh
	MayDiffer bool // after a trial, from how that found it

	// For a device that Twice doesn't touch. MACOut is for the way back.
	MAC, MACOut string
	Gateway     netip.Addr

	Port, In, Out string
	CPUs          []int
	Address       []netip.Prefix // of Port, or of In and then Out; of either family
	Generator     string         // "twice", "pkt-gen", "dpdk-pktgen" or "trex"
	Control       string         // host:port of TRex or Pktgen, as this host sees it

	Restart                   string // "none", "reboot" or a command
	Ready, Counters           string // commands on the host
	Install, Recover, Console string // commands on the controller
}

// VM is a host that runs as a QEMU guest.
type VM struct {
	CPUs   int
	Queues int
	Memory int64 // bytes
	NIC    string
	Args   []string
	Image  string // path on the controller; dut.image overrides the device's
	// For a disk image: the account that ssh reaches, and its private key.
	User, Key string
}

// Host returns the named host, or nil.
func (l *Lab) Host(name string) *Host {
	for _, h := range l.Hosts {
		if h.Name == name {
			return h
		}
	}
	return nil
}

// Reachable reports whether Twice has a way into the host.
func (h *Host) Reachable() bool { return h.SSH != "" || len(h.Exec) > 0 || h.VM != nil }

// Restarts reports whether the host does so before each trial.
func (h *Host) Restarts() bool { return h.Restart != "" && h.Restart != "none" }

// Ports lists the ports that the lab gives a host.
func (h *Host) Ports() []string {
	return slices.Compact(slices.DeleteFunc([]string{h.Port, h.In, h.Out}, func(p string) bool { return p == "" }))
}

// The values of generator.
const (
	OwnGenerator = "twice"
	PktGen       = "pkt-gen"
	TRex         = "trex"
	DPDKPktgen   = "dpdk-pktgen"
)

// Outside reports whether another program than Twice sends or counts at the host.
func (h *Host) Outside() bool { return h.Generator != "" && h.Generator != OwnGenerator }
