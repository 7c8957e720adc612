package foreign

import (
	"bytes"
	"encoding/json"
	"errors"
)

type iperfSum struct {
	Start, End    float64
	BitsPerSecond *float64 `json:"bits_per_second"`
	Retransmits   *float64
	Packets       *float64
	Lost          *float64 `json:"lost_packets"`
	JitterMs      *float64 `json:"jitter_ms"`
	Omitted       bool
}

type iperfSums struct {
	Sum          *iperfSum
	Sent         *iperfSum `json:"sum_sent"`
	Received     *iperfSum `json:"sum_received"`
	Back         *iperfSum `json:"sum_bidir_reverse"`
	BackSent     *iperfSum `json:"sum_sent_bidir_reverse"`
	BackReceived *iperfSum `json:"sum_received_bidir_reverse"`
}

type iperfDocument struct {
	Start *struct {
		ConnectingTo *struct{}                 `json:"connecting_to"`
		TestStart    struct{ Protocol string } `json:"test_start"`
	}
	Intervals []iperfSums
	End       iperfSums
	Error     string
	// A line of --json-stream has these alone.
	Event string
	Data  json.RawMessage
}

func parseIperf3JSON(text []byte) ([]*Iperf3, error) {
	var docs []*iperfDocument
	for at := 0; at < len(text); {
		line, _, _ := bytes.Cut(text[at:], []byte("\n"))
		if trimmed := bytes.TrimSpace(line); len(trimmed) == 0 || trimmed[0] != '{' && string(trimmed) != "[" && !bytes.HasPrefix(trimmed, []byte("[{")) {
			at += len(line) + 1 // a warning, or a shell's prompt
			continue
		}
		dec := json.NewDecoder(bytes.NewReader(text[at:]))
		var err error
		if docs, err = decodeIperf3(dec, docs, bytes.TrimSpace(line)[0] == '['); err != nil {
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at = min(at+int(syntax.Offset), len(text))
			}
			return nil, lineError(1+bytes.Count(text[:at], []byte("\n")), "iperf3's JSON is damaged or cut short (%w); save the whole output again", err)
		}
		at += int(dec.InputOffset())
	}
	var runs []*Iperf3
	for _, doc := range docs {
		if doc == nil || doc.Start == nil && doc.Error == "" {
			continue
		}
		run := doc.direction(func(s iperfSums) (_, _, _ *iperfSum) { return s.Sum, s.Sent, s.Received })
		back := doc.direction(func(s iperfSums) (_, _, _ *iperfSum) { return s.Back, s.BackSent, s.BackReceived })
		if back.Total() != nil {
			run.Back = back
		}
		runs = append(runs, run)
	}
	return runs, nil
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
	if err := dec.Decode(doc); err != nil || doc.Event == "" {
		return append(docs, doc), err
	}
	if doc.Event == "start" || len(docs) == 0 || docs[len(docs)-1] == nil {
		docs = append(docs, new(iperfDocument))
	}
	var into any
	switch last := docs[len(docs)-1]; doc.Event {
	case "start":
		into = &last.Start
	case "interval":
		last.Intervals = append(last.Intervals, iperfSums{})
		into = &last.Intervals[len(last.Intervals)-1]
	case "end":
		into = &last.End
	case "error":
		into = &last.Error
	default:
		return docs, nil
	}
	return docs, json.Unmarshal(doc.Data, into)
}

func (d *iperfDocument) direction(pick func(iperfSums) (sum, sent, received *iperfSum)) *Iperf3 {
	run, client := &Iperf3{Error: d.Error}, false
	if d.Start != nil {
		run.UDP, client = d.Start.TestStart.Protocol == "UDP", d.Start.ConnectingTo != nil
	}
	for _, in := range d.Intervals {
		sum, _, _ := pick(in)
		if t := sum.transfer(); t != nil && !sum.Omitted && t.End > t.Start {
			run.Intervals = append(run.Intervals, *t)
		}
	}
	sum, sent, received := pick(d.End)
	run.Sent, run.Received = sent.transfer(), received.transfer()
	if t := sum.transfer(); t != nil && run.Total() == nil {
		run.oldUDP(*t, client)
	} else if run.Sent != nil {
		run.Sent.Lost, run.Sent.JitterMs = nil, nil
	}
	run.dropBlanks(client)
	return run
}

func (s *iperfSum) transfer() *Transfer {
	if s == nil || s.BitsPerSecond == nil || *s.BitsPerSecond < 0 || *s.BitsPerSecond > maxValue || s.Start < 0 || s.End > maxValue {
		return nil
	}
	return &Transfer{s.Start, s.End, *s.BitsPerSecond, s.Retransmits, s.Packets, s.Lost, s.JitterMs}
}
