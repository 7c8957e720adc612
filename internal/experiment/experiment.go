// Package experiment reads experiment and lab files, checks them, and expands
// an experiment into its cases.
package experiment

import (
	"net/netip"
	"slices"
	"time"

	"twice/internal/packet/capture"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// The roles of a lab's hosts.
const (
	Source = "source"
	DUT    = "dut"
	Sink   = "sink"
)

// Peer is the host that a lab of Twice's making has behind the device, where an experiment names it.
const Peer = "peer"

// Roles lists them.
var Roles = []string{Source, DUT, Sink}

// Experiment is one question, expanded.
type Experiment struct {
	Title   string
	Name    string // the file as the user named it, for messages
	Dir     string // what relative paths start from
	Text    []byte
	Measure Measure
	Axes    []Axis
	Compare string // the key of the compared axis, or "case"
	Cases   []*Case

	top    *table
	tables []*table // the [[case]] tables

	untyped bool              // see ParseUntyped
	labels  map[string]string // by an axis's key, its part of a case's name
	mixes   map[mixKey]*mix   // which cases share, as each may be megabytes
}

// Axis is a setting with several values. The [[case]] tables are the axis "case".
type Axis struct {
	Key    string // "dut.rules"
	Values []any  // int64, float64, bool or string
}

// Case is one combination of settings.
type Case struct {
	Name     string
	Baseline string         // the case that it is compared with, or ""
	Settings map[string]any // its value on each axis, by key
	Streams  []Stream       // the main stream first
	Device   Device
	Tuning   map[string]Tuning // by host; the device's is Tuning[DUT]
	Vars     map[string]string
	Steps    map[string]Steps  // by host
	Trees    map[string]string // by host, a folder to send as $TWICE_TREE; set by a bisection
	Places   map[string]string // file:line of each key that the file sets
}

// Stream is one flow of traffic from [traffic].
type Stream struct {
	Name             string      // "main" for the first
	Sizes            ether.Sizes // never empty
	SizeSet          bool        // false where Sizes is the default
	Flows            int
	IP               int // 4 or 6
	TCP              bool
	Src, Dst         netip.Prefix // invalid where the lab chooses
	SrcPort, DstPort [2]uint16    // first and last; zero where unset
	VLAN, VLANOut    int
	Rate             ether.Rate
	Both             bool // direction = "both"
	Trains           bool // send through segmentation offload
	Args             string
	From             string // the host that sends it
	Drop             bool   // expect = "drop"

	State State
	// FlowsFit lets Flows, which is a default, shrink to what the addresses and ports hold.
	FlowsFit bool
	Random   bool // spread = "random"
	DSCP     int
	Weight   float64
	ToRoutes bool // dst = "routes"
	// Capture is what traffic.pcap holds. Replay then has a packet for each of Sizes.
	Capture *capture.Mix
	Replay  []frame.Replayed
}

// Mode is how the device forwards.
type Mode string

// The values of dut.mode. In Receive the device is the sink: card to card.
const (
	Route       Mode = "route"
	Bridge      Mode = "bridge"
	BridgeRoute Mode = "bridge-route"
	Fast        Mode = "fast"
	Custom      Mode = "custom"
	Wire        Mode = "wire"
	Receive     Mode = "receive"
)

// Device is the [dut] table, less its Tuning.
type Device struct {
	Mode Mode
	// In and Out name the ports, and the addresses are theirs. All are empty where the lab chooses.
	In, Out               string
	InAddress, OutAddress []netip.Prefix
	// Firewall is "none", a firewall's name, or "" for the system's own.
	Firewall string
	// Filters is set where the file uses a firewall's key, even as rules = 0.
	Filters       bool
	Rules, Table  int
	Stateful, NAT bool
	Ruleset       string // path on the controller
	Cores         int    // 0 where unset
	Routes        int
	RouteFile     *RouteFile
	Jail          bool
	Image         string // path on the controller
}

// Tuning is what any host can be given.
type Tuning struct {
	Sysctl map[string]string
	Boot   map[string]string
	NIC    NIC
	Files  string // path on the controller
}

// NIC is the settings of a host's ports. Zero values leave a setting alone.
type NIC struct {
	Queues, Ring         int
	CPUs                 string // "2-5", "local" or "remote"
	TSO, LRO, GRO, Pause *bool
	Moderation           string // "off", "adaptive", or microseconds
}

// Phase is a part of a trial.
type Phase string

// The phases in their order. Prepare comes before the restart.
const (
	Prepare Phase = "prepare"
	Startup Phase = "startup"
	Run     Phase = "run"
	Collect Phase = "collect"
	Reset   Phase = "reset"
)

// Steps is one host's steps.
type Steps map[Phase][]Step

// Step is a user's command.
type Step struct {
	Run        string
	Timeout    time.Duration // 0 for the default
	Background bool
	MayFail    bool
	Needs      string // what the host lacks if the step fails, or ""
	Place      string // file:line
}

// Measure is the [measure] table. Fractions are fractions: 1% is 0.01.
type Measure struct {
	Kind      Kind
	Rounds    int
	Precision float64 // 0 for a fixed number of rounds
	MaxRounds int
	Duration  time.Duration // 0 for the lab's default
	Warmup    time.Duration
	Slice     time.Duration // 0 for the default
	Alone     bool          // no two cases are live together
	Margin    float64
	Loss      []float64
	RFC2544   bool   // the RFC's full durations
	Compare   string // as written; see Experiment.Compare
	Command   Command
}

// Command is a measurement taken from a command's output.
type Command struct {
	Host, Run, Pattern, Unit string
	Better                   string // "higher" or "lower"
}

// Flows sums those of all streams.
func (c *Case) Flows() (flows int) {
	for _, s := range c.Streams {
		flows += s.Flows
	}
	return flows
}

// BothWays reports whether any stream goes in both directions.
func (c *Case) BothWays() bool {
	return slices.ContainsFunc(c.Streams, func(s Stream) bool { return s.Both })
}

// At starts a message about a key with the place where the file sets it.
func (c *Case) At(key string) string {
	if place := c.Places[key]; place != "" {
		return place + ": " + key
	}
	return key
}

// Generates reports whether d asks for rules of Twice's making.
func (d Device) Generates() bool { return d.Rules > 0 || d.Table > 0 || d.Stateful || d.NAT }
