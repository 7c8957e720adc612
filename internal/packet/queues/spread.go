package queues

import (
	"fmt"
	"slices"
)

const (
	// Below this many packets a queue, chance and stray frames decide the spread.
	enoughPerQueue = 1000
	// A hash spreads 2000 flows over 16 queues to within about 1.2 times the
	// mean. At 1.3, the busiest queue fills with 23% of the capacity unused.
	unevenRatio = 1.3
)

// Remedy is the advice that goes with an uneven spread.
const Remedy = "send more flows and vary their addresses, as some cards hash UDP on addresses alone; " +
	"on Linux, check the hash with 'ethtool -x PORT' and 'ethtool -n PORT rx-flow-hash udp4'"

// Uneven reports whether one queue got far more than its share of the packets,
// which are counted over the same time for each queue in use.
func Uneven(perQueue []uint64) (message string, uneven bool) {
	if len(perQueue) < 2 {
		return "", false
	}
	total, count := float64(sum(perQueue)), float64(len(perQueue))
	busiest, idle := slices.Index(perQueue, slices.Max(perQueue)), 0
	if total < enoughPerQueue*count || float64(perQueue[busiest]) <= unevenRatio*total/count {
		return "", false
	}
	for _, n := range perQueue {
		if float64(n) < 0.01*total/count {
			idle++
		}
	}
	message = fmt.Sprintf("receive queue %d of %d took %.0f%% of the packets, where an even share is %.0f%%",
		busiest, len(perQueue), 100*float64(perQueue[busiest])/total, 100/count)
	if idle > 0 {
		message += fmt.Sprintf(", and %d stood idle", idle)
	}
	return message, true
}

// Change returns each queue's packets between two readings, or nil where the
// port was reset or reconfigured between them, so that they can't be compared.
func Change(before, after []uint64) []uint64 {
	if len(before) != len(after) || len(after) == 0 {
		return nil
	}
	change := make([]uint64, len(after))
	for q := range after {
		if after[q] < before[q] {
			return nil
		}
		change[q] = after[q] - before[q]
	}
	return change
}
