package probe

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The events that measure time.
const (
	Cycles   = "cycles"
	CPUClock = "cpu-clock"
)

// event is the type and config of perf_event_open(2).
type event struct {
	kind   uint32
	config uint64
}

const (
	hardware = 0
	software = 1
	cache    = 3
	raw      = 4
	// A cache event is the cache, the operation << 8 and the result << 16.
	readMiss = 1 << 16
)

// events has the names that perf uses.
var events = map[string]event{
	Cycles: {hardware, 0}, "instructions": {hardware, 1},
	"cache-references": {hardware, 2}, "cache-misses": {hardware, 3},
	"branches": {hardware, 4}, "branch-misses": {hardware, 5},
	"stalled-cycles-frontend": {hardware, 7}, "stalled-cycles-backend": {hardware, 8},
	CPUClock: {software, 0}, "page-faults": {software, 2}, "context-switches": {software, 3},
	"L1-dcache-load-misses": {cache, 0 | readMiss}, "L1-icache-load-misses": {cache, 1 | readMiss},
	"LLC-load-misses": {cache, 2 | readMiss}, "dTLB-load-misses": {cache, 3 | readMiss},
	"iTLB-load-misses": {cache, 4 | readMiss}, "node-load-misses": {cache, 6 | readMiss},
}

// Events lists the named events. A raw one is written as in perf: "r01d1".
func Events() []string { return slices.Sorted(maps.Keys(events)) }

// IsEvent reports whether Linux knows an event by this name.
func IsEvent(name string) bool {
	_, ok := lookUp(name)
	return ok
}

func lookUp(name string) (event, bool) {
	if e, ok := events[name]; ok {
		return e, true
	}
	digits, ok := strings.CutPrefix(name, "r")
	config, err := strconv.ParseUint(digits, 16, 64)
	return event{raw, config}, ok && err == nil
}
