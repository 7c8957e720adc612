package foreign

import (
	"bytes"
	"cmp"
	"slices"
)

// Iperf3 is one iperf3 test, summed over its connections.
type Iperf3 struct {
	UDP       bool
	Intervals []Transfer // as the side that wrote the output saw them; without omitted ones
	// Sent and Received are the totals. One that the output lacks is nil; a
	// test that failed at its start lacks both.
	Sent, Received *Transfer
	Back           *Iperf3 // the other direction of a --bidir test
	Error          string  // iperf3's own message, or why the test seems unfinished
	// Unreached says that the JSON shows no contact between client and server.
	// Error can't tell that, as its words differ between versions.
	Unreached bool

	Repeated      bool // the output has the test more than once
	Together      int  // the number of tests that ran at once and were added up, or 0
	MaybeTogether bool // the output doesn't tell whether it ran beside the other tests

	place iperfPlace
}

// iperfPlace tells a test from others in the same output.
type iperfPlace struct {
	name     string  // differs between tests that run at once
	server   string  // with its port; empty if unknown
	from, to float64 // lines of text, or seconds of JSON
	reverse  bool
}

// Transfer is the traffic of a stretch of time. A nil figure was not reported.
type Transfer struct {
	Start, End    float64 // seconds
	BitsPerSecond float64 // of payload
	Retransmits   *float64
	Packets, Lost *float64 // UDP datagrams: sent, and lost of those
	JitterMs      *float64
}

const noTotals = "the output ends before its totals"

// Total returns the receiver's total, or else the sender's, or nil.
func (r *Iperf3) Total() *Transfer {
	if r == nil {
		return nil
	}
	return cmp.Or(r.Received, r.Sent)
}

// LossPercent returns the share of datagrams lost, where it was reported.
func (t *Transfer) LossPercent() (float64, bool) {
	if t == nil || t.Lost == nil || t.Packets == nil || *t.Packets < 1 {
		return 0, false
	}
	return 100 * min(max(*t.Lost / *t.Packets, 0), 1), true
}

var iperfJSONKey = pattern(`"(?:test_start|bits_per_second|connected|intervals)"|"event"\s*:\s*"error"`)

// ParseIperf3 returns the tests in iperf3's text, --json or --json-stream
// output. It returns none, and no error, if the text is not iperf3's.
func ParseIperf3(text []byte) ([]*Iperf3, error) {
	switch {
	case iperfJSONKey().Match(text):
		return parseIperf3JSON(text)
	case mentions(bytes.ToLower(text), "/sec", "iperf", "connecting to host"):
		return parseIperf3Text(string(text))
	}
	return nil, nil
}

// oldUDP handles the one total of a UDP test before iperf 3.2 (3.11 in JSON).
// On the client it has the sender's rate beside the receiver's loss.
func (r *Iperf3) oldUDP(t Transfer, client bool) {
	r.Received = &t
	if !client {
		return
	}
	r.Sent = &Transfer{Start: t.Start, End: t.End, BitsPerSecond: t.BitsPerSecond, Packets: t.Packets}
	loss, _ := t.LossPercent()
	t.BitsPerSecond *= 1 - loss/100
}

// settle mends the totals by what their writer can know.
func (r *Iperf3) settle(client, receives bool) {
	r.dropBlanks(client)
	if r.Sent != nil {
		r.Sent.Lost, r.Sent.JitterMs = nil, nil // printed as zeros, which a sender can't know
	}
	own := &r.Sent
	if receives {
		own = &r.Received
	}
	switch measured := overTime(r.Intervals); {
	case measured == nil:
	case r.Total() == nil:
		*own = measured
		r.Error = cmp.Or(r.Error, noTotals)
	case *own == nil:
	case (*own).BitsPerSecond == 0:
		// Some servers total the bytes that they sent, even where they received.
		(*own).BitsPerSecond = measured.BitsPerSecond
	case !client && r.Error != "":
		// A server that loses its client divides all bytes by its whole intervals' time.
		(*own).BitsPerSecond = measured.BitsPerSecond
	}
	// A receiver counts loss by the gaps, and has none if nothing arrived.
	if r.UDP && r.Sent != nil && r.Received != nil && r.Received.BitsPerSecond == 0 {
		r.Received.Packets, r.Received.Lost = r.Sent.Packets, r.Sent.Packets
	}
}

// dropBlanks removes the zero total that iperf3 prints for the side whose
// figures it never got: on a server, or after an interruption.
func (r *Iperf3) dropBlanks(client bool) {
	if r.Sent == nil || r.Received == nil {
		return
	}
	switch sent, received := r.Sent.BitsPerSecond, r.Received.BitsPerSecond; {
	case sent == 0 && received > 0:
		r.Sent = nil
	case received == 0 && sent > 0 && (!client || r.Error != ""):
		r.Received = nil
	}
}

// overTime totals intervals that follow one another. It returns nil for none.
func overTime(intervals []Transfer) *Transfer {
	if len(intervals) == 0 {
		return nil
	}
	var bits, seconds float64
	for _, in := range intervals {
		bits += in.BitsPerSecond * (in.End - in.Start)
		seconds += in.End - in.Start
	}
	total := sideBySide(intervals)
	total.BitsPerSecond = bits / seconds
	return total
}

// sideBySide totals transfers of the same time. The jitter is the largest.
func sideBySide(parts []Transfer) *Transfer {
	plus := func(a, b *float64) *float64 {
		if a == nil || b == nil {
			return nil
		}
		return new(*a + *b)
	}
	total := parts[0]
	for _, t := range parts[1:] {
		total.End = max(total.End, t.End)
		total.BitsPerSecond += t.BitsPerSecond
		total.Retransmits = plus(total.Retransmits, t.Retransmits)
		total.Packets = plus(total.Packets, t.Packets)
		total.Lost = plus(total.Lost, t.Lost)
		if total.JitterMs != nil && t.JitterMs != nil {
			total.JitterMs = new(max(*total.JitterMs, *t.JitterMs))
		}
	}
	return &total
}

// addInterval passes over the last interval where iperf3 prints it again.
func (r *Iperf3) addInterval(t Transfer) (again bool) {
	n := len(r.Intervals)
	if n > 0 && t.Start <= r.Intervals[n-1].Start {
		return t.End == r.Intervals[n-1].End
	}
	if t.End > t.Start {
		r.Intervals = append(r.Intervals, t)
	}
	return false
}

// joinOverlapping makes one test of those that ran at once, as they shared the device.
func joinOverlapping(tests []*Iperf3) ([]*Iperf3, error) {
	var joined []*Iperf3
	for len(tests) > 0 {
		n, end := 1, tests[0].place.to
		names := map[string]bool{tests[0].place.name: true}
		for ; n < len(tests); n++ {
			next := tests[n].place
			if next.from >= end || next.to <= tests[0].place.from {
				break
			}
			if names[next.name] && n == 1 {
				break
			}
			if names[next.name] {
				return nil, errUneven
			}
			names[next.name] = true
			end = max(end, next.to)
		}
		joined = append(joined, together(tests[:n]))
		tests = tests[n:]
	}
	return joined, nil
}

// together keeps the two directions apart.
func together(tests []*Iperf3) *Iperf3 {
	if len(tests) == 1 {
		return tests[0]
	}
	bothWays := slices.ContainsFunc(tests, func(t *Iperf3) bool { return !t.place.reverse })
	var out, back []*Iperf3
	for _, t := range tests {
		if t.place.reverse && bothWays {
			back = append(back, t)
		} else {
			out = append(out, t)
		}
		if t.Back != nil {
			back = append(back, t.Back)
		}
	}
	sum := sumOf(out)
	sum.Together = len(tests)
	if len(back) > 0 {
		sum.Back = sumOf(back)
		sum.Error = cmp.Or(sum.Error, sum.Back.Error)
	}
	return sum
}

// sumOf has a total only where every test has it.
func sumOf(tests []*Iperf3) *Iperf3 {
	sum := &Iperf3{UDP: true}
	var sent, received []Transfer
	for _, t := range tests {
		sum.UDP = sum.UDP && t.UDP
		sum.Error = cmp.Or(sum.Error, t.Error)
		sum.Intervals = append(sum.Intervals, t.Intervals...)
		if t.Sent != nil {
			sent = append(sent, *t.Sent)
		}
		if t.Received != nil {
			received = append(received, *t.Received)
		}
	}
	if len(sent) == len(tests) {
		sum.Sent = sideBySide(sent)
	}
	if len(received) == len(tests) {
		sum.Received = sideBySide(received)
	}
	return sum
}
