package device

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"twice/internal/packet/queues"
)

// Counters is one reading of a host's counters. The keys are the same on every
// system, and absent where it doesn't tell. Beside those below there are
// backlog_dropped, and cpu.N.busy, softirq, steal and total in milliseconds.
type Counters map[string]uint64

// The counters of a port. Each follows the port's name.
const (
	RxPackets    = ".rx_packets"
	TxPackets    = ".tx_packets"
	RxMissed     = ".rx_missed" // lost before the stack counted them: not in RxPackets
	RxDropped    = ".rx_dropped"
	RxErrors     = ".rx_errors"
	TxDropped    = ".tx_dropped" // by the driver
	QdiscDropped = ".qdisc_dropped"
	QdiscBacklog = ".qdisc_backlog"
	QdiscDelayed = ".qdisc_overlimits" // times that a shaper had no tokens for a frame
	PauseFrames  = ".pause_frames"     // sent and received
	RxQueue      = ".rx_queue."        // and its number
)

// The counters of the device's state table.
const (
	StateEntries = "state.entries"
	StateLimit   = "state.limit"
	StateBytes   = "state.bytes"
	StateRefused = "state.refused" // flows turned away or evicted by a full table
	StateClashed = "state.clashed" // flows that another had the addresses and ports of, as when NAT has none left
)

// Gauge reports whether a key is a level, not a running count.
func Gauge(key string) bool {
	return key == StateEntries || key == StateLimit || key == StateBytes || strings.HasSuffix(key, QdiscBacklog)
}

// Since returns how far each counter has run since before, and each gauge's
// later value. A counter that only one reading has is left out. One that was
// reset is an error, since nothing can be said about it.
func (after Counters) Since(before Counters) (Counters, error) {
	// A fall is a wrap only if it means a plausible advance: this one is over a
	// minute of the smallest frames at 10 Gb/s.
	const plausible32, plausible64 = 1 << 30, 1 << 48
	change := make(Counters, len(after))
	for _, key := range slices.Sorted(maps.Keys(after)) {
		now := after[key]
		then, ok := before[key]
		switch {
		case Gauge(key):
			change[key] = now
		case !ok:
		case now >= then || now-then < plausible64:
			change[key] = now - then
		case strings.HasPrefix(key, "cpu.") && then-now <= 1000:
			change[key] = 0 // a tickless kernel revises its idle time
		case then <= math.MaxUint32 && uint32(now-then) < plausible32:
			change[key] = uint64(uint32(now - then))
		default:
			return nil, fmt.Errorf("the counter %s fell from %d to %d: something reset it, or restarted the port", key, then, now)
		}
	}
	return change, nil
}

// Limits of ParseCounters.
const (
	maxCounterText = 1 << 20
	maxCounterName = 200
)

// ParseCounters reads lines of a name and a whole number. It passes over blank
// lines and # comments, and takes a colon after the name.
func ParseCounters(text []byte) (Counters, error) {
	if len(text) > maxCounterText {
		return nil, fmt.Errorf("it has over %d bytes: print only the counters that matter", maxCounterText)
	}
	counters, at := Counters{}, 0
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		at++
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0][0] == '#' {
			continue
		}
		name := strings.TrimSuffix(fields[0], ":")
		value, err := strconv.ParseUint(fields[len(fields)-1], 10, 64)
		if err != nil || len(fields) != 2 || name == "" || len(name) > maxCounterName || strconv.Quote(name) != `"`+name+`"` {
			return nil, fmt.Errorf("line %d is %.80q: print a name and a whole number, as in \"dropped 12\"",
				at, strings.TrimSpace(line))
		}
		if _, repeated := counters[name]; repeated {
			return nil, fmt.Errorf("line %d repeats the name %s: print each once", at, name)
		}
		counters[name] = value
	}
	return counters, nil
}

// AddEthtool adds what a Linux driver's own statistics tell about a port.
func (c Counters) AddEthtool(port string, stats map[string]uint64) {
	c.addQueues(port, queues.FromEthtool(stats))
	for _, name := range pauseCounters {
		if n, ok := stats[name]; ok {
			c[port+PauseFrames] += n
		}
	}
	// mlx5 counts what its port had no room for nowhere else.
	if n, ok := stats["rx_discards_phy"]; ok {
		c[port+RxMissed] += n
	}
}

// pauseCounters are those of e1000e, igb and ixgbe; i40e; ice; mlx4 and cxgb4; mlx5; bnxt.
var pauseCounters = []string{
	"rx_flow_control_xoff", "tx_flow_control_xoff", "port.link_xoff_rx", "port.link_xoff_tx",
	"link_xoff_rx.nic", "link_xoff_tx.nic", "rx_pause", "tx_pause",
	"rx_pause_ctrl_phy", "tx_pause_ctrl_phy", "rx_pause_frames", "tx_pause_frames",
}

func (c Counters) addQueues(port string, packets []uint64) {
	for i, n := range packets {
		c[port+RxQueue+strconv.Itoa(i)] = n
	}
}

// setNumber stores text if it is a decimal number.
func (c Counters) setNumber(key, text string) {
	if n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64); err == nil {
		c[key] = n
	}
}

// number reads a decimal number, and anything else as 0.
func number(text string) uint64 {
	n, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	return n
}
