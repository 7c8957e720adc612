// Package results is the results folder: a manifest, one line of JSON for each
// trial, and raw files. Every report is computed from it alone.
package results

import "time"

// Format is the number of the folder's format.
const Format = 1

// Manifest says what was run, and where.
type Manifest struct {
	Format   int       `json:"format"`
	Version  string    `json:"version"`
	Title    string    `json:"title"`
	Started  time.Time `json:"started"`
	Command  []string  `json:"command,omitempty"` // repeats the run
	Seed     uint64    `json:"seed"`
	Complete bool      `json:"complete"`
	// Samples counts the trials that gave one, so that a lost line shows. The first release left it out.
	Samples int `json:"samples,omitempty"`

	Kind      string  `json:"kind"`                // measure.kind, or "import"
	Rounds    int     `json:"rounds"`              // as planned
	Duration  float64 `json:"duration,omitempty"`  // measure.duration, in seconds
	Precision float64 `json:"precision,omitempty"` // a fraction; set where Stein's rule chose Rounds
	Margin    float64 `json:"margin"`              // a fraction
	// Unpaired is set where the cases did not share rounds, as in imported data.
	Unpaired bool `json:"unpaired,omitempty"`

	Axes    []Axis `json:"axes,omitempty"`
	Compare string `json:"compare,omitempty"` // the key of the compared axis
	Cases   []Case `json:"cases"`

	Lab string `json:"lab,omitempty"` // "local", "remote" or "guest"
	// SharedCore says whether the device forwarded on the generator's core.
	// Open fills it in for a folder that lacks it.
	SharedCore *bool                        `json:"shared_core,omitempty"`
	Speed      float64                      `json:"speed,omitempty"` // of the links, bits a second
	Hosts      map[string]map[string]string `json:"hosts,omitempty"` // facts by host
	// Inputs has the SHA-256 of the experiment, the lab and each file that they name.
	Inputs map[string]string `json:"inputs,omitempty"`
	// Includes is set where Inputs has the rule files' includes too. The first release left them out.
	Includes bool `json:"includes,omitempty"`
	// Typed is set where the cases have their numbers as typed. In the first release 6.10 was 6.1.
	Typed bool `json:"typed,omitempty"`
	// Sources has where the "experiment" and the "lab" were read from, for --resume.
	Sources map[string]string `json:"sources,omitempty"`
	Notes   []string          `json:"notes,omitempty"` // such as fallbacks, which change the numbers
}

// Axis is a setting with several values. The [[case]] tables are the axis "case".
type Axis struct {
	Key    string `json:"key"`
	Values []any  `json:"values"`
}

// Case is a planned case.
type Case struct {
	Name     string         `json:"name"`
	Settings map[string]any `json:"settings"`
	Baseline string         `json:"baseline,omitempty"`
	Skipped  string         `json:"skipped,omitempty"` // why the lab could not run it
}

// Trial is one case in one round.
type Trial struct {
	Case  string `json:"case"`
	Round int    `json:"round"` // from 1
	// Sitting counts resumptions. Only trials of one round and sitting give a ratio.
	Sitting int       `json:"sitting,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Seconds float64   `json:"seconds,omitempty"` // of traffic, warm-up included
	// Error is set on a failed trial, which is no sample.
	Error string `json:"error,omitempty"`
	Blame string `json:"blame,omitempty"`

	// Traffic says in a sentence what was sent, and Device on what.
	Traffic string `json:"traffic,omitempty"`
	Device  Device `json:"device,omitzero"`

	Metrics []Metric `json:"metrics,omitempty"` // the first is the sample
	Limit   Limit    `json:"limit,omitempty"`
	Doubts  Doubts   `json:"doubts,omitempty"`
	Ledger  *Ledger  `json:"ledger,omitempty"`
	Streams []Stream `json:"streams,omitempty"` // where there are several
	Slices  []Slice  `json:"slices,omitempty"`
	Curves  []Curve  `json:"curves,omitempty"`
	Cores   []Core   `json:"cores,omitempty"`
	// Delivery comes from the measured frames, and Rules from a traced probe.
	Delivery *Delivery `json:"delivery,omitempty"`
	Rules    *Rules    `json:"rules,omitempty"`
	// Counters has the change of each host's counters over the measured traffic.
	Counters map[string]map[string]uint64 `json:"counters,omitempty"`
	// Facts are short statements about this trial: "generator": "af_xdp copy".
	Facts  map[string]string `json:"facts,omitempty"`
	Probes *Probes           `json:"probes,omitempty"`
}

// The facts that have dut.mode, and the main stream's path.
const (
	FactMode = "mode"
	FactPath = "path"
)

// Rules is what the user's rule file did with a probe.
type Rules struct {
	Loaded    int    `json:"loaded"`
	Evaluated int    `json:"evaluated"`  // whether they matched or not
	Verdict   string `json:"verdict"`    // "accept" or "drop"
	DecidedBy *Rule  `json:"decided_by"` // null where no rule or policy of the file did
}

// Rule is a rule or a policy in the user's file.
type Rule struct {
	File string `json:"file"`
	Line int    `json:"line"`
	Text string `json:"text"`
}

// Limit is what held the rate down. It is empty where the sample is no packet rate.
type Limit string

// The limits. Only LimitDUT is capacity; the others read "at least".
const (
	LimitDUT        Limit = "dut"
	LimitGenerator  Limit = "generator"
	LimitSink       Limit = "sink"
	LimitLink       Limit = "link"
	LimitPeer       Limit = "peer"
	LimitRate       Limit = "rate"
	LimitLab        Limit = "lab" // a search was stopped short
	LimitSharedCore Limit = "shared-core"
	LimitUnknown    Limit = "unknown"
)

// The places of a ledger.
const (
	AtSource  = "source" // a physical port that never sent the frame
	AtIngress = "dut-ingress"
	AtDUT     = "dut"
	AtEgress  = "dut-egress"
	AtPeer    = "peer" // between the device and the sink, where another host is in the path
	AtSink    = "sink"
	// AtShared is a stream's loss at the case's places, whose counters can't tell streams apart.
	AtShared = "shared"
)

// Places has them as a frame meets them.
var Places = []string{AtSource, AtIngress, AtDUT, AtEgress, AtPeer, AtSink}

// Ledger accounts for every frame: offered = received + dropped + unexplained.
type Ledger struct {
	Offered     int64            `json:"offered"`
	Received    int64            `json:"received"`
	Dropped     map[string]int64 `json:"dropped"` // by place
	Unexplained int64            `json:"unexplained"`
	// Reasons splits the place "dut" by the kernel's own reasons.
	Reasons map[string]int64 `json:"reasons,omitempty"`
	// Counters has the change in what the lab's counters commands print, as "host.name".
	Counters map[string]int64 `json:"counters,omitempty"`
	// Foreign and Late frames reached the sink and are no part of the sum.
	Foreign int64 `json:"foreign,omitempty"`
	Late    int64 `json:"late,omitempty"`
}

// Slack is how many frames may go unexplained, as counters are not all read at one moment.
func (l Ledger) Slack() int64 { return l.Offered / 10_000 }

// Add adds the counts of other to l.
func (l *Ledger) Add(other Ledger) {
	l.Offered += other.Offered
	l.Received += other.Received
	l.Unexplained += other.Unexplained
	l.Foreign += other.Foreign
	l.Late += other.Late
	if l.Dropped == nil {
		l.Dropped = map[string]int64{}
	}
	addCounts(&l.Dropped, other.Dropped)
	addCounts(&l.Reasons, other.Reasons)
	addCounts(&l.Counters, other.Counters)
}

func addCounts(sum *map[string]int64, counts map[string]int64) {
	for name, n := range counts {
		if *sum == nil {
			*sum = map[string]int64{}
		}
		(*sum)[name] += n
	}
}

// Core is how busy one of the device's was under the load.
type Core struct {
	Number  int     `json:"core"`
	Percent float64 `json:"percent"`
}

// Stream is one of several streams of a trial.
type Stream struct {
	Name   string  `json:"name"`
	Expect string  `json:"expect"` // "pass" or "drop"
	Rate   float64 `json:"rate"`   // received, packets a second
	Ledger Ledger  `json:"ledger"`
}

// Slice is a short piece of a trial. It counts the streams that should pass.
type Slice struct {
	At       float64 `json:"at"`      // seconds since the trial's first slice began
	Seconds  float64 `json:"seconds"` // Received / Seconds is the rate
	Offered  int64   `json:"offered"`
	Received int64   `json:"received"`
	// Disturbed is set where other work held a core. The sample leaves the slice out.
	Disturbed bool `json:"disturbed,omitempty"`
}

// Rate returns the packets received a second.
func (s Slice) Rate() float64 {
	if s.Seconds <= 0 {
		return 0
	}
	return float64(s.Received) / s.Seconds
}

// Curve is a measured function, such as loss over offered load. The points of
// a case's trials are matched by their X.
type Curve struct {
	Name   string       `json:"name"` // "loss", "forwarded" or "latency"
	XLabel string       `json:"x_label"`
	XUnit  string       `json:"x_unit"` // "pps", "%" or "percentile"
	YUnit  string       `json:"y_unit"`
	Points [][2]float64 `json:"points"`
}

// PilotRounds is the number of rounds from which measure.precision plans the rest.
const PilotRounds = 5
