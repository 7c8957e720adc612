package profile

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
)

// Limits of a profile.
const (
	MaxFile  = 512 << 20
	MaxDepth = 4096 // frames in a stack
	// maxWeight keeps sums finite.
	maxWeight = 1e19
	// maxExpanded bounds the stacks of formats that share frames, in bytes.
	maxExpanded = 1 << 30
)

// File is another profiler's output.
type File struct {
	Name string
	// Format is "folded", "callgraph" (pmcstat -G), "perf", "dtrace", "bpftrace" or "pprof".
	Format string
	// Entries counts lines, top-level functions, records or aggregations.
	Entries int
	// Declared is the number of samples that the file claims, or 0.
	Declared float64
	Event    string   // what was sampled, where the file says so
	Events   []string // all that the file has
	// Stacks has samples or, where ByPeriod, the events that they stand for.
	Stacks     Stacks
	Histograms []Histogram
	Warnings   []string

	counts Stacks // the samples, where Stacks has something else
}

// ByPeriod reports whether the samples differ in weight, as perf's do when it
// varies their period to keep up a frequency.
func (f *File) ByPeriod() bool { return f.counts != nil }

// Samples returns how often each stack was sampled.
func (f *File) Samples() Stacks {
	if f.ByPeriod() {
		return f.counts
	}
	return f.Stacks
}

// Parse reads a profile in any known format. Samples of different events can't
// be added, so it keeps the named event or, with none named, the first.
func Parse(name string, data []byte, event string) (*File, error) {
	f := &File{Name: name, Event: event, Stacks: Stacks{}}
	if err := f.parse(data); err != nil {
		return nil, err
	}
	switch {
	case event != "" && len(f.Events) == 0:
		return nil, fault.Inputf("%s: names no events, so %q can't be chosen; leave out --event", name, event)
	case event != "" && !slices.Contains(f.Events, event):
		return nil, fault.Inputf("%s: no event %q; choose from %s", name, event, strings.Join(f.Events, ", "))
	case len(f.Stacks) == 0 && f.Format == "bpftrace":
		return nil, fault.Inputf(`%s: holds no stacks; count them with "@[kstack] = count()", while the load runs`, name)
	case len(f.Stacks) == 0 && len(f.Histograms) == 0:
		return nil, fault.Inputf("%s: holds no samples; profile again, while the load runs", name)
	case event == "" && len(f.Events) > 1 && f.Format != "pprof":
		f.warnf("has the events %s; showing %s, choose another with --event", strings.Join(f.Events, ", "), f.Event)
	}
	return f, nil
}

func (f *File) parse(data []byte) error {
	if bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		var err error
		if data, err = gunzip(f.Name, data); err != nil {
			return err
		}
	}
	if bytes.HasPrefix(data, []byte("PERFILE2")) {
		return fault.Inputf("%s: this is perf's binary record; turn it into text with 'perf script -i FILE'", f.Name)
	}
	if p := decodePprof(data); p != nil {
		return f.readPprof(p)
	}
	text := string(textfile.Clean(data))
	if strings.ContainsRune(text, 0) {
		return fault.Inputf("%s: neither text nor pprof; turn a pmcstat log into text with 'pmcstat -R FILE -G OUT'", f.Name)
	}
	lines := strings.Split(text, "\n")
	f.Format = detect(lines)
	switch f.Format {
	case "bpftrace":
		return f.readBpftrace(lines)
	case "callgraph":
		return f.readCallgraph(lines)
	case "perf":
		return f.readPerf(lines)
	case "dtrace":
		return f.readDTrace(lines)
	}
	return f.readFolded(lines)
}

// detect goes by the first line that only one format has. Folded stacks have
// no mark of their own.
func detect(lines []string) string {
	for i, line := range lines {
		text := strings.TrimSpace(line)
		switch {
		case text == "" || text[0] == '#':
		case callgraphHeader.MatchString(text), callgraphNode.MatchString(line):
			return "callgraph"
		case bpftraceStart.MatchString(text), bpftraceJSON.MatchString(text):
			return "bpftrace"
		case isHistogramHeader(text), histogramRow.MatchString(text):
			return "dtrace"
		case strings.Contains(text, ";") && isFolded(text):
			return "folded"
		case onlyPerfWrites(line):
			return "perf"
		case i > 0 && indented(line) && isCount(text) && indented(lines[i-1]) && strings.TrimSpace(lines[i-1]) != "":
			return "dtrace"
		}
	}
	return "folded"
}

func onlyPerfWrites(line string) bool {
	text := strings.TrimSpace(line)
	if m := perfFrame.FindStringSubmatch(text); m != nil && isPerfFrame(line) && !isFolded(text) {
		padded := line[0] == '\t' || strings.HasPrefix(line, " ffff")
		if strings.HasSuffix(text, ")") || padded && len(m[1]) >= 6 && !isCount(text) {
			return true
		}
	}
	header := parsePerfHeader(line)
	return header.sure && (header.event != "" || !isFolded(text))
}

func indented(line string) bool { return line != "" && (line[0] == ' ' || line[0] == '\t') }

func isCount(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// wants notes an event, and reports whether its samples are kept.
func (f *File) wants(event string) bool {
	event = cleanName(event)
	if !slices.Contains(f.Events, event) && len(f.Events) < 100 {
		f.Events = append(f.Events, event)
	}
	f.Event = cmp.Or(f.Event, event)
	return event == f.Event
}

func (f *File) warnf(format string, args ...any) {
	f.Warnings = append(f.Warnings, f.Name+": "+fmt.Sprintf(format, args...))
}

// badLine is the error for lines[i]. It lets a last line without a line end
// pass with a warning, as a profiler that is stopped leaves one.
func (f *File) badLine(lines []string, i int, want string) error {
	if i == len(lines)-1 && f.Entries > 0 {
		f.warnf("cut off in line %d, which is left out", i+1)
		return nil
	}
	return fault.Inputf("%s:%d: found %.60q, but expected %s; correct or remove that line", f.Name, i+1, strings.TrimSpace(lines[i]), want)
}

func (f *File) tooDeep(i int) error {
	return fault.Inputf("%s:%d: a stack of more than %d frames; limit the depth when profiling", f.Name, i+1, MaxDepth)
}

func (f *File) tooLarge() error {
	return fault.Inputf("%s: its stacks take more than %d MiB; profile for a shorter time, or limit the depth", f.Name, maxExpanded>>20)
}

func textSize(frames []string) (size int) {
	for _, name := range frames {
		size += len(name) + 1
	}
	return size
}

// addLeafFirst adds a stack that is given innermost frame first.
func (f *File) addLeafFirst(frames []string, weight float64) {
	frames = slices.Clone(frames)
	slices.Reverse(frames)
	f.Stacks.Add(frames, weight)
}

// withoutOffset turns "ip_input+0x1f" into "ip_input".
func withoutOffset(symbol string) string {
	if i := strings.LastIndex(symbol, "+0x"); i > 0 {
		return symbol[:i]
	}
	return symbol
}
