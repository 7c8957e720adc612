package results

import (
	"fmt"
	"maps"
	"slices"

	"twice/internal/packet/queues"
)

// Doubt is a coded reason to distrust a number.
type Doubt struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// Code names a doubt.
type Code string

// Traits is what a doubt's code stands for.
type Traits struct {
	Remedy string // unless the place that raises it knows a better one
	// Voids is why a comparison with such a case has no verdict, or "".
	Voids string
	// Blurs is why one that finds no difference has none, or "".
	Blurs string
	// Trips is what the gate says of such a case, or "" where it passes.
	Trips string
	// Headline is what an answer adds, where the doubt leaves a verdict that could mislead.
	Headline string
	// Alarm is what an answer says of such a case before any rate.
	Alarm string
	// Lasting marks a fault of the device, which counts if any one load of a search shows it.
	Lasting bool
	// Relative marks one that holds only against the case's baseline.
	Relative bool
	// Drifts marks a disturbance that a comparison bears only if both sides shared their rounds.
	Drifts bool
}

var traits = map[Code]Traits{}

func declare(code Code, t Traits) Code {
	traits[code] = t
	return code
}

// The doubts about a measurement.
var (
	BusyCPU          = declare("busy-cpu", Traits{Remedy: "stop other work on this machine, or keep it off the lab's cores", Drifts: true})
	ClockError       = declare("clock-error", Traits{Remedy: "put the source's and the sink's ports on one host; jitter holds as it is"})
	DeviceMemory     = declare("device-memory", Traits{Remedy: "use a longer measure.duration, or read the rate that lasts from the kind \"forwarding\""})
	DeviceDiscards   = declare("device-discards", Traits{Remedy: `send only what it lets pass, and the rest as a stream with expect = "drop"; for a rate limiter this is as it should be`})
	Emulated         = declare("emulated", Traits{Remedy: "use KVM: take the accelerator out of vm.args"})
	Erratic          = declare("erratic", Traits{Remedy: "the loss comes from stalls, not from overload; quieten the machine, or tolerate some in measure.loss"})
	FewProbes        = declare("few-probes", Traits{Remedy: "raise measure.duration"})
	GeneratorLimited = declare("generator-limited", Traits{Remedy: "give the generator more CPUs or the device fewer, or use a faster generator"})
	GeneratorQueue   = declare("generator-queue", Traits{Remedy: "lower traffic.rate, or send from a card that stamps frames as they leave"})
	Incomplete       = declare("incomplete", Traits{Remedy: "allow it more time"})
	ManagedHost      = declare("managed-host", Traits{Remedy: "'twice doctor' says how to stop it"})
	NATFull          = declare("nat-full", Traits{Remedy: "use fewer flows, spread them over more destinations or destination ports, or give NAT more addresses or ports", Lasting: true})
	NoThroughput     = declare("no-throughput", Traits{Remedy: "see the ledger for where frames are lost, or tolerate more in measure.loss"})
	NoTraffic        = declare("no-traffic", Traits{Remedy: "see the ledger for where the frames were lost"})
	NotInterleaved   = declare("not-interleaved", Traits{Remedy: "run the experiment again, without an interruption"})
	NotRFC2544       = declare("not-rfc2544", Traits{Remedy: "see the limit and the other doubts, and don't quote this as an RFC 2544 figure"})
	OpenBound        = declare("open-bound", Traits{Remedy: "read that goal's figures as at least so much"})
	PauseFrames      = declare("pause-frames", Traits{Remedy: "turn flow control off on every port (nic.pause = false)", Lasting: true})
	SeveralModes     = declare("several-modes", Traits{Remedy: "quote both bands, not their mean; look for what differs between restarts, such as queue balance or CPU frequency"})
	SinkDrops        = declare("sink-drops", Traits{Remedy: "give the sink more CPUs or larger rings, or see the notes for why it does not count in the kernel"})
	Stall            = declare("stall", Traits{Remedy: "find out what held up the device or the tester, and repeat the run"})
	StoppedShort     = declare("stopped-short", Traits{Remedy: "measure in a guest or on real hosts, with --lab"})
	StateTableFull   = declare("state-table-full", Traits{Remedy: "use fewer flows, or raise the table's limit (net.netfilter.nf_conntrack_max on Linux)", Lasting: true})
	TableUnseen      = declare("table-unseen", Traits{Remedy: "give Twice a way into a device whose table it can empty, or make the device forget unanswered connections within a second"})
	TestersUnproved  = declare("testers-unproved", Traits{Remedy: "add a case that is a tenth faster through the same testers, give Twice a way into the device, or use ports whose drivers count a full ring"})
	Unconfirmed      = declare("unconfirmed", Traits{Remedy: "the device meets the goal in most loads, not in all; leave a margin, or set measure.rfc2544 = true to forgive none"})
	UnevenQueues     = declare("uneven-queues", Traits{Remedy: queues.Remedy})
	UnexplainedLoss  = declare("unexplained-loss", Traits{Remedy: "check cables, switches and other traffic on the path; a counters command in the lab file can add a switch"})
	Unsettled        = declare("unsettled", Traits{Remedy: "tolerate some loss in measure.loss, or quieten the machine; loads.csv has the loads"})
)

// The doubts about which packets a number is of.
var (
	ConnectionsLost = declare("connections-lost", Traits{
		Remedy: "use fewer flows or a higher rate, or raise the device's time-outs and the size of its table",
		Voids:  "connections did not stay established",
	})
	DamagedFrames = declare("damaged-frames", Traits{
		Remedy: "mend what the device does to the frames; a capture on the sink's port shows them",
		Voids:  "frames arrive that a host would discard", Trips: "delivers damaged frames", Lasting: true,
	})
	DifferentDelivery = declare("different-delivery", Traits{
		Remedy:   "make both do the same job; if the difference is meant, the gate passes it with --allow different-delivery",
		Headline: "frames are not delivered as the baseline delivers them",
		Trips:    "does not deliver as its baseline does", Relative: true,
	})
	Duplicates = declare("duplicates", Traits{
		Remedy: "look for a loop, a mirror or a rule that copies frames",
		Voids:  "the device also spends its time on copies", Trips: "delivers frames more than once", Lasting: true,
	})
	FirewallLeak = declare("firewall-leak", Traits{
		Remedy: "fix the rule set; the rate is not that of a working firewall",
		Alarm:  "lets through what it should drop", Trips: "let through traffic that it should drop", Lasting: true,
	})
	NegativeLedger = declare("negative-ledger", Traits{
		Remedy: "keep other traffic off the path, and look for what copies frames",
		Voids:  "more frames were counted than were offered",
	})
	NeverEstablished = declare("never-established", Traits{
		Remedy: `set traffic.state = "established" for the traffic that a firewall mostly carries, or "new" for what opens it`,
		Blurs:  "no frame belonged to an established connection, so the rules for those made no difference",
	})
	OverBlocking = declare("over-blocking", Traits{
		Remedy: `mend the rules, or send what they are meant to block as a stream with expect = "drop"`,
		Voids:  "the device refuses traffic that should pass", Trips: "refuses traffic that its baseline passes", Relative: true,
	})
	RulesNotReached = declare("rules-not-reached", Traits{
		Remedy: "set dut.in and dut.out to the ports that the traffic should cross",
		Voids:  "the traffic never reached the rules that it is meant to measure", Trips: "never reached its rules", Lasting: true,
	})
)

// The doubts about other tools' output.
var (
	Crash          = declare("crash", Traits{Remedy: "repeat the run"})
	DamagedLog     = declare("damaged-log", Traits{Remedy: "restore the log from a copy"})
	DuplicateRun   = declare("duplicate", Traits{Remedy: "remove the copy: one run counted twice makes the interval too narrow"})
	ForeignTraffic = declare("foreign-traffic", Traits{Remedy: "check that the two logs are of one run, and that nothing else sends to the receiver"})
	MixedLog       = declare("mixed-log", Traits{Remedy: "keep each side of each run in a file of its own, as NAME.sender and NAME.receiver"})
	SamplesDiffer  = declare("samples-differ", Traits{Remedy: "the figures here are the logs'; import the sample file alone for its own"})
	SenderOnly     = declare("sender-only", Traits{Remedy: "import the other side's output"})
	Unsteady       = declare("unsteady", Traits{Remedy: "look at the rate over time in the report, and run until it settles"})
	ZeroSeconds    = declare("zero-seconds", Traits{Remedy: "import the sender's log with it, which shows whether anything was sent then"})
)

// Traits is empty for a code of a later version.
func (c Code) Traits() Traits { return traits[c] }

// Codes lists those whose traits match, in order.
func Codes(match func(Traits) bool) []Code {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(traits)), func(c Code) bool { return !match(traits[c]) })
}

// Doubts is the doubts of a number.
type Doubts []Doubt

// Raise adds a doubt with its code's remedy, and returns it for a better one.
func (ds *Doubts) Raise(code Code, format string, args ...any) *Doubt {
	*ds = append(*ds, Doubt{code, fmt.Sprintf(format, args...), code.Traits().Remedy})
	return &(*ds)[len(*ds)-1]
}

// Merge adds those of more whose codes are new.
func (ds *Doubts) Merge(more ...Doubt) {
	for _, d := range more {
		if !ds.Has(d.Code) {
			*ds = append(*ds, d)
		}
	}
}

// Has reports whether a code is among them.
func (ds Doubts) Has(code Code) bool {
	return slices.ContainsFunc(ds, func(d Doubt) bool { return d.Code == code })
}

// Drifting reports whether one of them is a disturbance that drifts.
func (ds Doubts) Drifting() bool {
	return slices.ContainsFunc(ds, func(d Doubt) bool { return d.Code.Traits().Drifts })
}

// Voiding returns the first doubt that voids a verdict, or nil.
func (ds Doubts) Voiding() *Doubt {
	if i := slices.IndexFunc(ds, func(d Doubt) bool { return d.Code.Traits().Voids != "" }); i >= 0 {
		return &ds[i]
	}
	return nil
}

// Tripping returns the codes that trip the gate.
func (ds Doubts) Tripping() (codes []Code) {
	for _, d := range ds {
		if d.Code.Traits().Trips != "" && !slices.Contains(codes, d.Code) {
			codes = append(codes, d.Code)
		}
	}
	return codes
}
