package foreign

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// Role is the side of a test that wrote a log. It is empty where the log does not say.
type Role string

// The roles.
const (
	Sender   Role = "sender"
	Receiver Role = "receiver"
)

// PktGen is one run of netmap's pkt-gen.
type PktGen struct {
	Role Role
	// Mixed is set where a sender and a receiver wrote at once, so that their
	// rates can't be told apart.
	Mixed     bool
	Command   string // where a wrapper logged it
	Intervals []PktGenInterval
	Total     *PktGenTotal // nil where the run was killed
	Size      int          // bytes a frame, without the FCS; 0 if unknown
	Crash     int          // the line that shows a crash, or 0
	Damaged   []int        // rate lines whose number can't be read
}

// PktGenInterval is one progress line. The first and last with traffic are partial.
type PktGenInterval struct {
	Line    int
	Rate    float64 // packets a second
	Packets float64 // rounded to four digits or more unless pkt-gen had -N
	Seconds float64 // taken as 1 in the oldest form, which does not say
}

// PktGenTotal is the summary at the end of a run.
type PktGenTotal struct {
	Packets float64
	Seconds float64 // 0 where pkt-gen gave none, or an impossible one
}

// ParsePktGen returns the runs in text, which holds both stdout and stderr. It
// returns none if the text is not pkt-gen's.
func ParsePktGen(text []byte) []*PktGen {
	p := pktGenParser{run: new(PktGen)}
	var fields []string
	for raw := range strings.Lines(string(text)) {
		p.line++
		line := strings.ToLower(raw)
		fields = slices.AppendSeq(fields[:0], strings.FieldsSeq(line))
		if len(fields) > 0 && !p.progress(fields) {
			p.other(raw, line, fields)
		}
	}
	p.next()
	return p.runs
}

type pktGenParser struct {
	runs []*PktGen
	run  *PktGen
	line int
	seen bool // the run has a line that only pkt-gen writes
}

func (p *pktGenParser) next() {
	if p.seen {
		p.runs = append(p.runs, p.run)
	}
	p.run, p.seen = new(PktGen), false
}

// begin handles a line that comes before a run's traffic.
func (p *pktGenParser) begin() {
	if len(p.run.Intervals) > 0 || p.run.Total != nil {
		p.next()
	}
}

func roleOf(sends bool) Role {
	if sends {
		return Sender
	}
	return Receiver
}

// role handles a line that only one of pkt-gen's sides writes.
func (p *pktGenParser) role(sends bool) {
	p.seen = true
	r := roleOf(sends)
	if p.run.Role != "" && p.run.Role != r {
		p.run.Mixed = true
	}
	p.run.Role = r
}

// progress reads "[STAMP] main[_thread] [LINE] N [KMG]pps [(N [KMG]pkts ... in N usec)]".
func (p *pktGenParser) progress(f []string) bool {
	at := slices.IndexFunc(f, func(word string) bool { return word == "main_thread" || word == "main" })
	if at < 0 || at+2 >= len(f) || f[at+1][0] != '[' {
		return false
	}
	if f = f[at+2:]; f[0] == "[" || strings.HasSuffix(f[0], "]") { // a padded line number
		f = f[1:]
	}
	rate, unit, readable := quantity(f, "pps")
	if !unit {
		return false
	}
	if p.run.Total != nil {
		p.next()
	}
	p.seen = true
	if !readable {
		p.run.Damaged = append(p.run.Damaged, p.line)
		return true
	}
	in := PktGenInterval{Line: p.line, Rate: rate, Seconds: 1}
	counted := false
	for i := 1; i < len(f); i++ {
		if f[i][0] == '(' {
			f[i] = f[i][1:]
			in.Packets, _, counted = quantity(f[i:], "pkts")
		} else if f[i] == "usec)" {
			if usec, ok := amount(f[i-1]); ok && usec >= 1 {
				in.Seconds = usec / 1e6
			}
		}
	}
	if !counted {
		in.Packets = min(math.Round(rate*in.Seconds), maxValue)
	}
	p.run.Intervals = append(p.run.Intervals, in)
	return true
}

// quantity reads a number and its unit, with or without a space between them.
func quantity(f []string, base string) (v float64, isUnit, readable bool) {
	if len(f) == 0 {
		return 0, false, false
	}
	number := strings.TrimRight(strings.TrimSuffix(f[0], base), "kmgt")
	unit := f[0][len(number):]
	if !strings.HasSuffix(unit, base) {
		if len(f) < 2 {
			return 0, false, false
		}
		number, unit = f[0], f[1]
	}
	factor, isUnit := prefixed(unit, base, 1000)
	v, readable = amount(number)
	if factor > 1 {
		v = math.Round(v * factor)
	}
	return v, isUnit, isUnit && readable && v <= maxValue
}

var (
	pktGenCommand = pattern(`(?i)pkt-gen(?:\s.*)?\s-f\s*(tx|rx)\b.*`)
	pktGenHeading = pattern(`^[\s#=*-]*(?:(source|sender|tx)|sink|receiver|rx)[\s:#=*-]*$`)
	pktGenTotal   = pattern(`^\s*(?:sent|received) ([\d,]+) packets,?(?: [\d,]+ bytes [\d,]+ events)?(?: (\d+) bytes each)?,? in (\S+) seconds`)
)

func (p *pktGenParser) other(raw, line string, f []string) {
	has := func(s string) bool { return strings.Contains(line, s) }
	switch {
	case has("pkt-gen") && pktGenCommand.MatchString(raw):
		m := pktGenCommand.FindStringSubmatch(raw)
		p.begin()
		p.role(strings.EqualFold(m[1], "tx"))
		p.run.Command = cmp.Or(p.run.Command, strings.Join(strings.Fields(m[0]), " "))
	case has("] interface is "):
		p.begin()
		p.seen = true
	case has("sender_body ["), has("receiver_body ["):
		p.role(has("sender_body"))
	case has("sending on ") && has(" queues"), has("receiving from ") && has(" queues"):
		// These go to stdout, so a pipe delivers them after the rates.
		if p.run.Total != nil {
			p.next()
		}
		p.role(has("sending on "))
	case has("ouch, thread"), p.seen && (has("segmentation fault") || has("core dumped") || has("bus error")):
		p.seen = true
		p.run.Crash = cmp.Or(p.run.Crash, p.line)
	case f[0] == "sent" || f[0] == "received":
		p.total(line, f[0] == "sent")
	case len(line) < 40 && pktGenHeading.MatchString(line):
		p.begin()
		p.run.Role = roleOf(pktGenHeading.FindStringSubmatch(line)[1] != "")
	}
}

func (p *pktGenParser) total(line string, sent bool) {
	total := new(PktGenTotal)
	if m := pktGenTotal.FindStringSubmatch(line); m != nil {
		total.Packets, _ = amount(m[1])
		total.Seconds, _ = amount(m[3])
		if size, _ := amount(m[2]); size < 1<<16 {
			p.run.Size = int(size)
		}
	} else if !strings.HasSuffix(strings.TrimSpace(line), " nothing.") {
		return
	}
	p.run.Total = total
	p.role(sent)
}
