package foreign

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

type iperfSum struct {
	Start, End    float64
	Bytes         *float64
	BitsPerSecond *float64 `json:"bits_per_second"`
	Retransmits   *float64
	Packets       *float64
	Lost          *float64 `json:"lost_packets"`
	JitterMs      *float64 `json:"jitter_ms"`
	Omitted       bool
}

// iperfRepeats has every value of one key. Under --bidir, iperf 3.7 to 3.10
// write each sum's key twice, with the way back second.
type iperfRepeats []*iperfSum

func (r *iperfRepeats) UnmarshalJSON(text []byte) error {
	var sum *iperfSum
	err := json.Unmarshal(text, &sum)
	*r = append(*r, sum)
	return err
}

func (r iperfRepeats) at(i int) *iperfSum {
	if i >= len(r) {
		return nil
	}
	return r[i]
}

type iperfSums struct {
	Streams      []struct{}
	Sum          iperfRepeats
	Sent         iperfRepeats `json:"sum_sent"`
	Received     iperfRepeats `json:"sum_received"`
	Back         *iperfSum    `json:"sum_bidir_reverse"`
	BackSent     *iperfSum    `json:"sum_sent_bidir_reverse"`
	BackReceived *iperfSum    `json:"sum_received_bidir_reverse"`
}

func (s iperfSums) direction(back bool) (sum, sent, received *iperfSum) {
	if back {
		return cmp.Or(s.Back, s.Sum.at(1)), cmp.Or(s.BackSent, s.Sent.at(1)), cmp.Or(s.BackReceived, s.Received.at(1))
	}
	return s.Sum.at(0), s.Sent.at(0), s.Received.at(0)
}

type iperfStart struct {
	ConnectingTo *struct {
		Host string
		Port float64
	} `json:"connecting_to"`
	Accepted  *struct{} `json:"accepted_connection"`
	Cookie    string
	Timestamp struct{ Timesecs float64 }
	Test      struct {
		Protocol string
		Streams  int     `json:"num_streams"`
		Payload  float64 `json:"blksize"`
		Omit     float64
		Reverse  int
	} `json:"test_start"`
}

type iperfDocument struct {
	Start     *iperfStart
	Intervals []iperfSums
	End       iperfSums
	Error     string
	Server    *iperfDocument `json:"server_output_json"` // with --get-server-output
	// A line of --json-stream has these alone.
	Event string
	Data  json.RawMessage
	// Whether it was made from events, and their last has been read.
	streamed, ended bool
	repeated        bool
}

// Old versions print what C makes of a division by zero, which is no JSON.
var notANumber = pattern(`(?i)(":\s*)[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?|1\.#\w+)`)

func parseIperf3JSON(text []byte) ([]*Iperf3, error) {
	docs, err := iperfDocuments(notANumber().ReplaceAll(text, []byte("${1}null")))
	if err != nil {
		return nil, err
	}
	var runs []*Iperf3
	for _, doc := range distinctTests(docs) {
		if p := doc.start().Test.Protocol; !slices.Contains([]string{"", "TCP", "UDP", "SCTP"}, p) {
			return nil, fmt.Errorf("iperf3 writes no protocol %.20q; give the output as it wrote it", p)
		}
		run := doc.direction(false)
		if back := doc.direction(true); back.Total() != nil {
			run.Back = back
		}
		if n := doc.start().Test.Streams; run.Back == nil && n > 0 && len(doc.End.Streams) == 2*n {
			return nil, errMergedKeys
		}
		run.Repeated = doc.repeated
		run.place = doc.place(run.Total())
		runs = append(runs, run)
	}
	return joinOverlapping(runs)
}

var errMergedKeys = errors.New("this --bidir test has one direction's totals only, " +
	"as after jq or another program has merged its repeated keys; give the output as iperf3 wrote it")

func iperfDocuments(text []byte) (docs []*iperfDocument, err error) {
	for at := 0; at < len(text); {
		line, rest, _ := bytes.Cut(text[at:], []byte("\n"))
		trimmed := bytes.TrimSpace(line)
		list := string(trimmed) == "[" || bytes.HasPrefix(trimmed, []byte("[{"))
		if !list && !bytes.HasPrefix(trimmed, []byte("{")) {
			lastDocument(docs).takeError(trimmed)
			at += len(line) + 1 // a warning, or a shell's prompt
			continue
		}
		last := lastDocument(docs)
		cutStream := last != nil && last.streamed && !last.ended && len(bytes.TrimSpace(rest)) == 0
		if cutStream && !json.Valid(trimmed) {
			break // the events before it still count
		}
		dec := json.NewDecoder(bytes.NewReader(text[at:]))
		docs, err = decodeIperf3(dec, docs, list)
		if err != nil {
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at = min(at+int(syntax.Offset), len(text))
			}
			n := 1 + bytes.Count(text[:at], []byte("\n"))
			return nil, lineError(n, "iperf3's JSON is damaged or cut short (%w); save the whole output again", err)
		}
		at += int(dec.InputOffset())
	}
	return docs, nil
}

// distinctTests keeps one document of each test. Some versions print theirs
// twice, and a file may hold both the client's and the server's.
func distinctTests(docs []*iperfDocument) (tests []*iperfDocument) {
	byFigures := map[string]*iperfDocument{}
	clients := map[string]*iperfDocument{}
	for _, d := range docs {
		if start := d.start(); start.ConnectingTo != nil && start.Cookie != "" {
			clients[start.Cookie] = cmp.Or(clients[start.Cookie], d)
		}
	}
	for _, d := range docs {
		if d == nil || d.Start == nil && d.Error == "" {
			continue
		}
		if client := clients[d.start().Cookie]; client != nil && d.start().Accepted != nil {
			client.Server, client.repeated = d, true
			continue
		}
		figures, _ := json.Marshal([]any{d.Start, d.Intervals, d.End}) // it came from JSON
		if first := byFigures[string(figures)]; first != nil && d.start().Test.Protocol != "" {
			first.Error = cmp.Or(first.Error, d.Error)
			first.repeated = true
			continue
		}
		byFigures[string(figures)] = d
		tests = append(tests, d)
	}
	return tests
}

// place has the first half of the test's time, since the clock counts whole
// seconds and tests that take turns would seem to overlap.
func (d *iperfDocument) place(total *Transfer) iperfPlace {
	start := d.start()
	began := start.Timestamp.Timesecs
	if start.ConnectingTo == nil || total == nil || began == 0 {
		return iperfPlace{}
	}
	server := fmt.Sprint(*start.ConnectingTo)
	return iperfPlace{name: server, from: began, to: began + total.End/2, reverse: start.Test.Reverse != 0}
}

func lastDocument(docs []*iperfDocument) *iperfDocument {
	if len(docs) == 0 {
		return nil
	}
	return docs[len(docs)-1]
}

// start is blank where the test failed before it had one.
func (d *iperfDocument) start() iperfStart {
	if d == nil || d.Start == nil {
		return iperfStart{}
	}
	return *d.Start
}

// takeError reads a line that follows the JSON. A client of iperf 3.9 writes
// its error there, on stderr, and none in the JSON.
func (d *iperfDocument) takeError(line []byte) {
	if d == nil || d.Error != "" || d.start().Accepted != nil {
		return
	}
	if text, ok := bytes.CutPrefix(line, []byte("iperf3: error - ")); ok {
		d.Error = string(text)
	}
}

// decodeIperf3 adds the next value to docs: a test, a list of tests, or an
// event of the last test.
func decodeIperf3(dec *json.Decoder, docs []*iperfDocument, list bool) ([]*iperfDocument, error) {
	if list {
		var more []*iperfDocument
		err := dec.Decode(&more)
		return append(docs, more...), err
	}
	doc := new(iperfDocument)
	if err := dec.Decode(doc); err != nil {
		return nil, err
	}
	last := lastDocument(docs)
	if doc.Event == "" {
		// --json-stream-full-output gives the test again after its events.
		if last != nil && last.ended && last.start().Cookie == doc.start().Cookie {
			docs = docs[:len(docs)-1]
		}
		return append(docs, doc), nil
	}
	// A test that finds no server has no start.
	if doc.Event == "start" || last == nil || !last.streamed || last.ended {
		last = &iperfDocument{streamed: true}
		docs = append(docs, last)
	}
	var into any
	switch doc.Event {
	case "start":
		into = &last.Start
	case "interval":
		last.Intervals = append(last.Intervals, iperfSums{})
		into = &last.Intervals[len(last.Intervals)-1]
	case "end":
		into = &last.End
		last.ended = true
	case "server_output_json":
		into = &last.Server
	case "error":
		into = &last.Error
	default:
		return docs, nil
	}
	return docs, json.Unmarshal(doc.Data, into)
}

func (d *iperfDocument) direction(back bool) *Iperf3 {
	start := d.start()
	client := start.ConnectingTo != nil
	run := &Iperf3{UDP: start.Test.Protocol == "UDP", Error: d.Error}
	run.Unreached = !client && start.Accepted == nil && start.Test.Protocol == ""
	for _, in := range d.Intervals {
		sum, _, _ := in.direction(back)
		if t := sum.transfer(); t != nil && !sum.Omitted {
			run.addInterval(*t)
		}
	}
	_, sent, received := d.End.direction(back)
	run.Sent, run.Received = sent.transfer(), received.transfer()
	if run.UDP {
		d.mendUDP(run, back)
	}
	toClient := back || start.Test.Reverse != 0
	run.settle(client, client == toClient)
	return run
}

// mendUDP makes up for two faults of UDP's totals. Before iperf 3.11 there is
// one total, with the sender's rate. Before 3.14, the loss that a client hears
// from its server includes that of the omitted seconds.
func (d *iperfDocument) mendUDP(run *Iperf3, back bool) {
	start := d.start()
	client := start.ConnectingTo != nil
	toClient := back || start.Test.Reverse != 0
	sum, _, received := d.End.direction(back)
	overcounted := client && !toClient && start.Test.Omit > 0

	// The receiver's own report is nil on a sending server, and on a client that did not ask for it.
	receiver := d.Server
	if client == toClient {
		receiver = d
	}

	if only := sum.transfer(); only != nil && run.Total() == nil {
		run.oldUDP(*only, client)
		switch rate, counted := receiver.arrivedRate(back, sum); {
		case counted:
			run.Received.BitsPerSecond = rate
		case receiver == d: // without intervals, the estimate stands
		case !client, d.Error != "", overcounted && only.Lost != nil && *only.Lost > 0:
			run.Sent, run.Received = only, nil // nothing tells what arrived
		}
	} else if overcounted && run.Received != nil {
		run.Received.Lost = received.missing(start.Test.Payload)
	}

	if receiver == nil || receiver == d || run.Received == nil {
		return
	}
	if own := receiver.direction(back).Received; own != nil {
		run.Received.Packets, run.Received.Lost = own.Packets, own.Lost
	}
}

// arrivedRate works out a receiver's bit rate from its intervals.
func (d *iperfDocument) arrivedRate(back bool, sent *iperfSum) (rate float64, counted bool) {
	if d == nil {
		return 0, false
	}
	var arrived, seconds float64
	for _, in := range d.Intervals {
		sum, _, _ := in.direction(back)
		if sum == nil || sum.Bytes == nil {
			return 0, false
		}
		if !sum.Omitted {
			arrived += *sum.Bytes
			seconds = sum.End
		}
	}
	// The two ends start tens of milliseconds apart. Where both count every
	// byte, the sender's time is the one in which the bytes moved.
	switch {
	case d.start().Test.Omit > 0 || sent.Bytes == nil || *sent.Bytes <= 0:
		rate = 8 * arrived / seconds
	case back: // iperf3 gives the server's time as End, but divides by the client's
		rate = 8 * arrived / sent.End
	default:
		rate = *sent.BitsPerSecond * arrived / *sent.Bytes
	}
	return rate, seconds > 0 && rate >= 0 && rate <= maxValue
}

// missing bounds a receiver's loss by the datagrams that its bytes leave unexplained.
func (s *iperfSum) missing(payload float64) *float64 {
	if s.Lost == nil || s.Packets == nil || s.Bytes == nil || payload < 1 {
		return nil
	}
	arrived := *s.Bytes / payload
	return new(min(*s.Lost, max(*s.Packets-arrived, 0)))
}

func (s *iperfSum) transfer() *Transfer {
	if s == nil || s.BitsPerSecond == nil || *s.BitsPerSecond < 0 || *s.BitsPerSecond > maxValue || s.Start < 0 || s.End > maxValue {
		return nil
	}
	return &Transfer{s.Start, s.End, *s.BitsPerSecond, s.Retransmits, s.Packets, s.Lost, s.JitterMs}
}
