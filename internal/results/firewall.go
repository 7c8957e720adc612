package results

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"twice/internal/base/fault"
)

// FirewallFile holds a folder's Firewall.
const FirewallFile = "firewall.json"

// Firewall is what 'twice firewall' found beside its trials.
type Firewall struct {
	Files []RuleFile `json:"files"`
	// MainPath is the one that is measured, or nil if none passes every file.
	MainPath *Path `json:"main_path"`
	// Guessed has the flags that would have fixed what Twice chose of it.
	Guessed []string `json:"guessed"`
	// UnnamedPorts stand for all those that the rules don't name.
	UnnamedPorts []string `json:"unnamed_ports"`

	Paths       []Path       `json:"paths"` // through the last file, the most telling first
	Rules       []RuleCost   `json:"rules"` // dearest first
	Chains      []ChainCost  `json:"chains"`
	Differences []Difference `json:"differences"`
	Coverage    Coverage     `json:"coverage"`
	Unsteady    []MoodyRule  `json:"unsteady"`
	Advice      []Advice     `json:"advice"`
	Rejected    []Rejected   `json:"rejected_advice"`
}

// RuleFile is one of the user's.
type RuleFile struct {
	File     string `json:"file"`
	Name     string `json:"name"` // with which its cases' names start
	Language string `json:"language"`
	Rules    int    `json:"rules"`
}

// Probe is the packet that opens a conversation. What is usual is left out.
type Probe struct {
	In       string `json:"in"`
	Out      string `json:"out"`
	Src      string `json:"src"`
	Dst      string `json:"dst"`
	Protocol string `json:"protocol"`
	Port     int    `json:"port"` // 0 for a protocol without ports
	SrcPort  int    `json:"src_port,omitempty"`

	ToDevice bool   `json:"to_device,omitempty"` // Dst is the firewall's own address
	ICMP     string `json:"icmp,omitempty"`      // type/code
	TCPFlags string `json:"tcp_flags,omitempty"`
	SrcMAC   string `json:"src_mac,omitempty"`
	DSCP     int    `json:"dscp,omitempty"`
	TTL      int    `json:"ttl,omitempty"`
	Length   int    `json:"length,omitempty"`
}

// Service names the protocol and port, and whatever is unusual.
func (p Probe) Service() string {
	text := p.Protocol
	for _, part := range []struct {
		format string
		value  any
	}{
		{" %v", p.Port}, {" %v", p.ICMP}, {" from port %v", p.SrcPort}, {" flags %v", p.TCPFlags},
		{" MAC %v", p.SrcMAC}, {" DSCP %v", p.DSCP}, {" TTL %v", p.TTL}, {" of %v bytes", p.Length},
	} {
		if part.value != 0 && part.value != "" {
			text += fmt.Sprintf(part.format, part.value)
		}
	}
	return text
}

// Words tells the probe in a sentence's middle.
func (p Probe) Words() string {
	if p.ToDevice {
		return fmt.Sprintf("%s from %s on %s to the firewall's own %s", p.Service(), p.Src, p.In, p.Dst)
	}
	return fmt.Sprintf("%s from %s on %s to %s on %s", p.Service(), p.Src, p.In, p.Dst, p.Out)
}

// Masqueraded is the NewSrc where that is the address of the port.
const Masqueraded = "masqueraded"

// The verdicts on a probe.
const (
	Accepted = "accept"
	Dropped  = "drop"
)

// Outcome is what a file's rules did with a packet.
type Outcome struct {
	Verdict     string      `json:"verdict"`
	Translation Translation `json:"translation"`
	DecidedBy   *Rule       `json:"decided_by"` // null where no rule or policy did

	TranslatedBy *Rule  `json:"translated_by,omitempty"`
	NewSrc       string `json:"new_src,omitempty"` // an address, or Masqueraded
	NewDst       string `json:"new_dst,omitempty"` // with its port
	Local        bool   `json:"local,omitempty"`   // the firewall took it for itself
}

// Path is a probe and its outcome.
type Path struct {
	Probe
	Outcome
}

// Difference is a conversation in which two files treat a packet differently.
type Difference struct {
	Probe
	// State says which packet: "new", "invalid" or "untracked" for the probe itself, or
	// else "reply", "established" or "related".
	State  string  `json:"state"`
	Before Outcome `json:"before"`
	After  Outcome `json:"after"`
}

// Use is how the main path's packets use a rule or a chain.
type Use struct {
	Evaluated   float64  `json:"evaluated"` // shares of the packets
	Matched     float64  `json:"matched"`
	NsPerPacket *float64 `json:"ns_per_packet"` // null where it was not measured
}

// Ns returns 0 where nothing was measured.
func (u Use) Ns() float64 {
	if u.NsPerPacket == nil {
		return 0
	}
	return *u.NsPerPacket
}

// Uses has that of new connections, and within it that of established ones.
type Uses struct {
	Use
	Established Use `json:"established"`
}

// RuleCost is a rule that forwarded packets can meet.
type RuleCost struct {
	Rule
	Of    string `json:"of"` // the RuleFile's Name
	Table string `json:"table"`
	Chain string `json:"chain"`
	Uses
}

// ChainCost adds up a chain's own rules. Its shares are the greatest of theirs.
type ChainCost struct {
	Of    string `json:"of"`
	Table string `json:"table"`
	Chain string `json:"chain"`
	Rules int    `json:"rules"`
	Uses
}

// Coverage says how much the probes have seen of all the files.
type Coverage struct {
	Probes    int    `json:"probes"` // packets that each file was given
	Rules     int    `json:"rules"`
	Matched   int    `json:"matched"`
	Unmatched []Rule `json:"unmatched"`
}

// MoodyRule is a rule that depends on more than a packet and its connection.
type MoodyRule struct {
	Rule
	DependsOn string `json:"depends_on"` // "rate", "time" or "chance"
}

// Advice is a change to the last file that measured faster, and in which probes found no difference.
type Advice struct {
	Title string `json:"title"`
	Diff  string `json:"diff"`
	// Within the folder: the Diff, and the changed rules with their includes.
	Patch   string   `json:"patch"`
	Copy    string   `json:"copy"`
	Gains   []Gain   `json:"gains"`
	Probes  int      `json:"probes"`
	Caveats []string `json:"caveats,omitempty"`
}

// Gain is a change in the rate, with its interval.
type Gain struct {
	State   string  `json:"state"`
	Percent float64 `json:"percent"`
	Low     float64 `json:"low"`
	High    float64 `json:"high"`
	Verdict string  `json:"verdict"`
}

// Rejected is a change that was tried, and is no advice.
type Rejected struct {
	Title  string `json:"title"`
	Reason string `json:"reason"`
}

// Firewall returns nil for a folder that another command wrote.
func (f *Folder) Firewall() (found *Firewall, err error) {
	path := filepath.Join(f.Dir, FirewallFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &found)
	}
	if err == nil && (found == nil || len(found.Files) == 0) {
		err = errors.New("it names no file")
	}
	if err != nil {
		return nil, fault.Inputf("%s: %w; restore it, or remove it to read the trials alone", path, err)
	}
	return found, nil
}
