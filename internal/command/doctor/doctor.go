// Package doctor looks for what spoils a measurement or slows a router. It
// takes a snapshot of a host through plain sh, and judges only the snapshot.
package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/experiment"
)

// Severity is how much a finding matters.
type Severity string

// The severities, gravest first.
const (
	Warning Severity = "warning" // spoils a measurement, or is known to cost
	Advice  Severity = "advice"  // often helps; measure it
	Unknown Severity = "unknown" // could not be checked
)

var severities = []Severity{Warning, Advice, Unknown}

func gravestFirst(a, b Finding) int {
	return cmp.Compare(slices.Index(severities, a.Severity), slices.Index(severities, b.Severity))
}

// Finding is one thing that is wrong with a host, or that could not be checked.
type Finding struct {
	Host     string   `json:"host"`
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
	// Checks names what an "unread" finding kept from being checked.
	Checks []string `json:"checks,omitempty"`

	choices []choice
}

// Skipped is a check of a knob that the host lacks.
type Skipped struct {
	Host   string `json:"host"`
	Code   string `json:"code"`
	Reason string `json:"reason"`
}

// Host says what was examined.
type Host struct {
	Name    string   `json:"name"`
	System  string   `json:"system,omitempty"`
	Release string   `json:"release,omitempty"`
	Ports   []string `json:"ports"`
}

// Report is the result for one host or several.
type Report struct {
	Hosts    []Host    `json:"hosts"`
	Findings []Finding `json:"findings"`
	Skipped  []Skipped `json:"skipped"`
}

// NewReport returns a report of no hosts.
func NewReport() *Report { return &Report{[]Host{}, []Finding{}, []Skipped{}} }

// Visit is the attempt to take one host's snapshot.
type Visit struct {
	Host     string
	Snapshot Snapshot
	// Without a snapshot, Why says why and Fix what to do. Err is set too if
	// the attempt failed, but not if the host offers no way in.
	Why, Fix string
	Err      error
}

// Add adds a host's findings. The hosts named source and sink don't forward,
// so they are spared the advice for routers.
func (r *Report) Add(v Visit) {
	if v.Snapshot == nil {
		r.unreached(v.Host, v.Why, v.Fix)
	} else {
		r.examine(v.Host, v.Snapshot)
	}
}

func (r *Report) unreached(host, reason, fix string) {
	r.Hosts = append(r.Hosts, Host{Name: host, Ports: []string{}})
	r.Findings = append(r.Findings, Finding{
		Host: host, Code: "unreached", Severity: Unknown, Message: "Nothing was checked: " + reason + ".", Fix: fix,
	})
}

func (r *Report) examine(host string, s Snapshot) {
	e := &exam{Snapshot: s, host: Host{Name: host, System: s.System(), Ports: []string{}}}
	e.router = forwards(host)
	switch e.host.System {
	case "Linux":
		examineLinux(e)
	case "FreeBSD":
		examineFreeBSD(e)
	default:
		r.unreached(host, fmt.Sprintf("the system is %q, and the checks are for Linux and FreeBSD", e.host.System),
			"check this host by hand")
		return
	}
	if len(e.host.Ports) == 0 {
		e.check("ports", func() { e.unread("No physical port is up", "bring the ports up, or name them with --port") })
	}
	for i := range e.findings {
		if f := &e.findings[i]; f.Checks != nil {
			f.Message = fmt.Sprintf("Not checked: %s. %s.", strings.Join(f.Checks, ", "), f.Message)
		}
	}
	slices.SortStableFunc(e.findings, gravestFirst)
	r.Hosts = append(r.Hosts, e.host)
	r.Findings = append(r.Findings, e.findings...)
	r.Skipped = append(r.Skipped, e.skipped...)
}

func forwards(host string) bool { return host != experiment.Source && host != experiment.Sink }

// exam is the examination of one host. A check ends in one of four ways: it
// passes, it finds something, the host lacks the knob, or it can't tell.
type exam struct {
	Snapshot
	host     Host
	router   bool
	code     string // of the check that is running
	findings []Finding
	skipped  []Skipped
}

func (e *exam) check(code string, fn func()) {
	e.code = code
	fn()
}

func (e *exam) find(severity Severity, message, fix string, choices ...choice) {
	e.findings = append(e.findings, Finding{
		Host: e.host.Name, Code: e.code, Severity: severity, Message: message, Fix: fix, choices: choices,
	})
}

func (e *exam) lacks(format string, args ...any) {
	e.skipped = append(e.skipped, Skipped{e.host.Name, e.code, fmt.Sprintf(format, args...)})
}

// unread records that the check can't tell. Checks that fail for one reason
// share a finding.
func (e *exam) unread(reason, fix string) {
	for i := range e.findings {
		if f := &e.findings[i]; f.Checks != nil && f.Message == reason {
			f.Checks = lists.AppendNew(f.Checks, e.code)
			return
		}
	}
	e.findings = append(e.findings, Finding{
		Host: e.host.Name, Code: "unread", Severity: Unknown, Message: reason, Fix: fix, Checks: []string{e.code},
	})
}

// need returns a file that the check can't do without.
func (e *exam) need(name string) (string, bool) {
	if e.has(name) {
		return e.text(name), true
	}
	reason, _, _ := strings.Cut(e.text(name+errorSuffix), "\n")
	lower := strings.ToLower(e.text(name + errorSuffix))
	switch tool, missing := strings.CutSuffix(reason, " is not installed"); {
	case missing:
		e.unread("The program "+reason, "install "+tool)
	case strings.Contains(lower, "not supported") && strings.Count(name, "/") == 2: // a port's command
		e.lacks("the driver of %s has no such setting", path.Base(path.Dir(name)))
	case strings.Contains(lower, "permission denied"), strings.Contains(lower, "not permitted"):
		e.unread("Reading "+name+" was not permitted", "run as root, or give the lab's host sudo = true")
	case reason != "":
		e.unread("Reading "+name+" failed: "+reason, "remove that cause, and run again")
	default:
		e.unread(name+" is missing", "run on the host itself, outside any container, or record it again")
	}
	return "", false
}

func (e *exam) garbled(name string) {
	e.unread(name+" has a form that Twice doesn't know", "report it, with the tree from 'twice doctor --record DIR'")
}

// number is need for a file that holds one integer.
func (e *exam) number(name string) (int, bool) {
	text, ok := e.need(name)
	if !ok {
		return 0, false
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		e.garbled(name)
	}
	return n, err == nil
}
