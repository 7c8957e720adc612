package device

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/textfile"
	"twice/internal/packet/driver"
)

// Counters is one reading of a host's counters. The keys are the same on every
// system, and absent where it doesn't tell. Beside those below there are
// backlog_dropped, and cpu.N.busy, softirq, steal and total in milliseconds.
//
// A counter that is a sum has a key for each part, with the part's name after a
// space, since each wraps by itself. Since adds them up.
type Counters map[string]uint64

// The counters of a port. Each follows the port's name.
const (
	RxPackets    = ".rx_packets"
	TxPackets    = ".tx_packets"
	RxMissed     = ".rx_missed" // for which a ring had no room
	RxDropped    = ".rx_dropped"
	RxErrors     = ".rx_errors"
	TxDropped    = ".tx_dropped" // by the driver
	QdiscDropped = ".qdisc_dropped"
	QdiscBacklog = ".qdisc_backlog"
	QdiscDelayed = ".qdisc_overlimits" // times that a shaper had no tokens for a frame
	PauseFrames  = ".pause_frames"     // sent and received
	PausesSent   = ".pause_frames_sent"
	RxQueue      = ".rx_queue." // and its number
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
		sum, part, _ := strings.Cut(key, " ")
		_, bits, narrow := strings.Cut(part, "/")
		switch {
		case Gauge(key):
			change[key] = now
		case !ok:
		case narrow:
			change[sum] += (now - then) % (1 << number(bits))
		case now >= then || now-then < plausible64:
			change[sum] += now - then
		case strings.HasPrefix(key, "cpu.") && then-now <= 1000:
			change[key] = 0 // a tickless kernel revises its idle time
		case then <= math.MaxUint32 && uint32(now-then) < plausible32:
			change[sum] += uint64(uint32(now - then))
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
	for line := range strings.Lines(string(textfile.Clean(text))) {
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

// AddDriver adds what a port's driver tells. stats has its counters and the
// kernel's own, by the names of package driver, and perQueue the packets of the queues in use.
func (c Counters) AddDriver(port string, d driver.Driver, stats map[string]uint64, perQueue []uint64) {
	parts := map[string][]string{
		RxMissed: d.Full, PauseFrames: {d.PausesIn, d.PausesOut}, PausesSent: {d.PausesOut}, TxPackets: {d.ZeroCopyOut},
	}
	if !d.Known() { // it may still name its pause frames as another does
		for _, other := range slices.Concat(driver.Of(Linux), driver.Of(FreeBSD)) {
			parts[PauseFrames] = append(parts[PauseFrames], other.PausesIn, other.PausesOut)
			parts[PausesSent] = append(parts[PausesSent], other.PausesOut)
		}
	}
	for key, all := range parts {
		for _, part := range all {
			name, _, _ := strings.Cut(part, "/")
			if n, ok := stats[name]; ok && name != "" {
				c[port+key+" "+part] = n
			}
		}
	}
	for i, n := range perQueue {
		c[port+RxQueue+strconv.Itoa(i)] = n
	}
}

// Queues returns the packets of each of a port's receive queues.
func (c Counters) Queues(port string) (packets []uint64) {
	for {
		n, ok := c[port+RxQueue+strconv.Itoa(len(packets))]
		if !ok {
			return packets
		}
		packets = append(packets, n)
	}
}

// cpuElapsed is the time of a reading, on Linux.
const cpuElapsed = "cpu.elapsed"

// Worked returns how long each CPU was busy, given the change between two readings.
func (c Counters) Worked() map[int]time.Duration {
	worked := map[int]time.Duration{}
	for key, busy := range c {
		var cpu int
		if _, err := fmt.Sscanf(key, "cpu.%d.busy", &cpu); err != nil {
			continue
		}
		// Linux measures a CPU's idle time, but only samples the rest at its
		// ticks, and those miss most of the short work between two sleeps.
		if elapsed, ok := c[cpuElapsed]; ok {
			total := c[fmt.Sprintf("cpu.%d.total", cpu)]
			rested := total - min(busy, total)
			busy = elapsed - min(rested, elapsed)
		}
		worked[cpu] = time.Duration(busy) * time.Millisecond
	}
	return worked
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
