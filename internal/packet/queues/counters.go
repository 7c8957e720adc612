// Package queues finds the receive queues' packet counts among a driver's
// counters, and says whether the load is spread evenly over them.
package queues

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// MaxQueues bounds a queue's number. A counter beyond it is not a queue's.
const MaxQueues = 4096

// In each pattern the first group is the queue. The first pattern that matches
// any counter is the driver's, since some count a packet under two names.
var linuxPatterns = patterns(
	`rx_queue_(\d+)_packets`,          // ixgbe, igb, igc, ice, virtio_net, hv_netvsc
	`rx-(\d+)\.(?:rx_)?packets`,       // i40e, iavf, sfc
	`rx(\d+)_packets`,                 // mlx4, mlx5
	`queue_(\d+)_rx_cnt`,              // ena
	`\[(\d+)\]: rx_[ubm]cast_packets`, // bnxt_en, bnx2x: three counters a queue
	`rxq(\d+): rx_pkts`,               // be2net
	`rx_queue_(\d+)_xdp_packets`,      // veth, while it has GRO or an XDP program
)

// These follow "dev.DRIVER.UNIT.", or "hw.PORT." for mlxen.
var freebsdPatterns = patterns(
	`queue(\d+)\.rx_packets`,                // ix, igb
	`pf\.(?:que|rxq)(\d+)\.(?:rx_)?packets`, // ixl
	`queue\.(\d+)\.rx_pkts`,                 // bxe
	`rxq\.(\d+)\.rxcsum`,                    // cxl, cc: only packets whose checksum the card verified
	`rxstat(\d+)\.packets`,                  // mce
	`stat\.rx_ring(\d+)\.packets`,           // mlxen
	`stats\.rx\.queue(\d+)\.rx_pkts`,        // oce
	`rxq(\d+)\.ipackets`,                    // vtnet
)

func patterns(texts ...string) func() []*regexp.Regexp {
	return sync.OnceValue(func() (compiled []*regexp.Regexp) {
		for _, text := range texts {
			compiled = append(compiled, regexp.MustCompile("^"+text+"$"))
		}
		return compiled
	})
}

// FromEthtool returns the packets received by each queue, given the counters
// of 'ethtool -S', or nil where the driver has none for its queues.
//
// Some drivers (ixgbe, mlx5) list queues that are not in use. Cut the result
// to the number of /sys/class/net/PORT/queues/rx-* before judging it.
func FromEthtool(stats map[string]uint64) []uint64 { return match(linuxPatterns(), stats) }

// FromSysctl is FromEthtool for a FreeBSD port such as "ix0". It needs the
// sysctls under SysctlRoots(port), and ignores any others.
func FromSysctl(port string, sysctls map[string]string) []uint64 {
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
	return match(freebsdPatterns(), stats)
}

// SysctlRoots names the trees that may hold a FreeBSD port's counters:
// "dev.ix.0" for ix0. It is empty for a name that is not a driver and a unit.
func SysctlRoots(port string) []string {
	driver := strings.TrimRight(port, "0123456789")
	if driver == "" || driver == port || strings.ContainsAny(driver, ".-") {
		return nil
	}
	roots := []string{"dev." + driver + "." + port[len(driver):]}
	if driver == "mlxen" {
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

// ParseEthtool reads the output of 'ethtool -S'.
func ParseEthtool(text string) map[string]uint64 {
	stats := map[string]uint64{}
	for line := range strings.Lines(text) {
		// A name may hold a colon itself: "[0]: rx_ucast_packets: 12".
		if i := strings.LastIndexByte(line, ':'); i > 0 {
			if n, err := strconv.ParseUint(strings.TrimSpace(line[i+1:]), 10, 64); err == nil {
				stats[strings.TrimSpace(line[:i])] = n
			}
		}
	}
	return stats
}

// ParseSysctl reads lines of "name: value" or "name=value", and passes over
// the further lines of a value that has several.
func ParseSysctl(text string) map[string]string {
	sysctls := map[string]string{}
	for line := range strings.Lines(text) {
		i := strings.IndexAny(line, ":=")
		if i < 0 {
			continue
		}
		if name := strings.TrimRight(line[:i], " "); strings.Contains(name, ".") && !strings.ContainsAny(name, " \t") {
			sysctls[name] = strings.TrimSpace(line[i+1:])
		}
	}
	return sysctls
}
