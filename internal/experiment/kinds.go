package experiment

import "slices"

// Kind describes a value of measure.kind. Package measure has what it does.
type Kind struct {
	Name string
	// Frames is set where a generator's frames load the device, and Sockets
	// where programs do, through the hosts' own stacks.
	Frames, Sockets bool
	// Steady is set where a trial is one load at the streams' own rates.
	Steady bool
	// Outside is set where an outside generator can serve it.
	Outside bool
	// Probes is set where the sink must time latency probes.
	Probes bool
	// Opens is set where the kind opens connections of its own, and has the far side answer them.
	Opens bool
	// Fills is set where it measures the device's table, which Twice then leaves at its size.
	Fills bool
	// Keys are those of [measure] that only some kinds read.
	Keys []string
}

// Kinds lists them, the default first.
var Kinds = []Kind{
	{Name: "forwarding", Frames: true, Outside: true, Steady: true, Keys: []string{"warmup", "slice"}},
	{Name: "throughput", Frames: true, Outside: true, Keys: []string{"warmup", "rfc2544", "loss"}},
	{Name: "loss", Frames: true, Outside: true, Keys: []string{"warmup", "rfc2544"}},
	{Name: "latency", Frames: true, Probes: true, Keys: []string{"warmup", "rfc2544", "loss"}},
	{Name: "burst", Frames: true, Keys: []string{"warmup", "rfc2544"}},
	{Name: "connections", Frames: true, Opens: true, Keys: []string{"warmup", "loss"}},
	{Name: "capacity", Frames: true, Opens: true, Fills: true},
	{Name: "iperf3", Sockets: true, Keys: []string{"warmup"}},
	{Name: "netperf", Sockets: true},
	{Name: "syscall"},
	{Name: "command", Keys: []string{"command"}},
}

func (k Kind) String() string { return k.Name }

// Reads reports whether one of those keys has an effect.
func (k Kind) Reads(key string) bool { return slices.Contains(k.Keys, key) }

// KindNamed returns a kind, or the zero one.
func KindNamed(name string) Kind {
	if i := slices.IndexFunc(Kinds, func(k Kind) bool { return k.Name == name }); i >= 0 {
		return Kinds[i]
	}
	return Kind{}
}

// KindsThat returns the names of the kinds that match.
func KindsThat(match func(Kind) bool) (names []string) {
	for _, k := range Kinds {
		if match(k) {
			names = append(names, k.Name)
		}
	}
	return names
}
