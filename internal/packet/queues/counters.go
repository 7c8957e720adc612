// Package queues finds the receive queues' packet counts among a driver's
// counters, and says whether the load is spread evenly over them.
package queues

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"twice/internal/base/lists"
	"twice/internal/packet/driver"
)

// MaxQueues bounds a queue's number. A counter beyond it is not a queue's.
const MaxQueues = 4096

var linuxPatterns, freebsdPatterns = patterns("linux"), patterns("freebsd")

// patterns has those of all a system's drivers, since one that Twice doesn't know may name its counters as another does.
// The first that matches any counter is the port's, as some count a packet under two names.
func patterns(system string) func() []*regexp.Regexp {
	return sync.OnceValue(func() (compiled []*regexp.Regexp) {
		var texts []string
		for _, d := range driver.Of(system) {
			if d.Queue != "" {
				texts = lists.AppendNew(texts, d.Queue)
			}
		}
		for _, text := range texts {
			compiled = append(compiled, regexp.MustCompile("^"+text+"$"))
		}
		return compiled
	})
}

// FromEthtool returns the packets received by each queue, given the counters
// of 'ethtool -S', or nil where the driver has none for its queues. Some list
// queues that are not in use; see InUse.
func FromEthtool(stats map[string]uint64) []uint64 { return match(linuxPatterns(), stats) }

// FromSysctl is FromEthtool for a FreeBSD port's Stats.
func FromSysctl(stats map[string]uint64) []uint64 { return match(freebsdPatterns(), stats) }

// InUse cuts a driver's list down to the queues that the port has, and then to those
// that its hash leads to. A count of 0 or an empty table is unknown, and cuts nothing.
func InUse(perQueue []uint64, queues int, hashTable []uint32) []uint64 {
	if queues > 0 {
		perQueue = perQueue[:min(len(perQueue), queues)]
	}
	if len(hashTable) > 0 {
		perQueue = perQueue[:min(uint64(len(perQueue)), uint64(slices.Max(hashTable))+1)]
	}
	return perQueue
}

// Stats returns the numbers among a FreeBSD port's sysctls, by their names below its SysctlRoots.
func Stats(port string, sysctls map[string]string) map[string]uint64 {
	stats := map[string]uint64{}
	for _, root := range SysctlRoots(port) {
		for name, text := range sysctls {
			if rest, ok := strings.CutPrefix(name, root+"."); ok {
				if n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64); err == nil {
					stats[rest] = n
				}
			}
		}
	}
	return stats
}

// SysctlRoots names the trees that may hold a FreeBSD port's counters:
// "dev.ix.0" for ix0. It is empty for a name that is not a driver and a unit.
func SysctlRoots(port string) []string {
	name := strings.TrimRight(port, "0123456789")
	if name == "" || name == port || strings.ContainsAny(name, ".-") {
		return nil
	}
	roots := []string{"dev." + name + "." + port[len(name):]}
	if name == "mlxen" {
		roots = append(roots, "hw."+port)
	}
	return roots
}

func match(patterns []*regexp.Regexp, stats map[string]uint64) (perQueue []uint64) {
	for _, pattern := range patterns {
		for name, n := range stats {
			m := pattern.FindStringSubmatch(strings.TrimSpace(name))
			if m == nil {
				continue
			}
			if q, err := strconv.Atoi(m[1]); err == nil && q < MaxQueues {
				perQueue = add(perQueue, q, n)
			}
		}
		if perQueue != nil {
			break
		}
	}
	return perQueue
}

func add(perQueue []uint64, q int, n uint64) []uint64 {
	perQueue = append(perQueue, make([]uint64, max(0, q+1-len(perQueue)))...)
	perQueue[q] += n
	return perQueue
}
