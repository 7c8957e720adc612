package profile

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	perfFrame = regexp.MustCompile(`^([0-9a-f]{1,16})(?:\s+(\S.*))?$`)
	perfLoss  = regexp.MustCompile(`PERF_RECORD_LOST|^Processed \d+ \w+ and lost |^Warning:$|^Check IO/CPU overload`)
)

// perfReader reads the output of perf script: for each sample a header, and
// under it the frames, innermost first. The command becomes the outermost frame.
type perfReader struct {
	*File
	header     *perfHeader // nil between samples
	frames     []string
	skip       bool // the sample is of another event, or the record is no sample
	headerless bool // only a blank line ends the sample
	lost       bool

	counts, periods Stacks
	period          float64 // of the last sample
	varies, lacking bool    // the periods differ; a sample has none
}

func (f *File) readPerf(lines []string) error {
	r := &perfReader{File: f, counts: Stacks{}, periods: Stacks{}}
	flat := isFlatList(lines)
	for i, line := range lines {
		if err := r.line(lines, i, line); err != nil {
			return err
		}
		if flat && r.headerless {
			r.flush()
		}
	}
	r.flush()
	if r.lost {
		f.warnf("perf lost samples, so the shares may be off; record again with a larger -m or a lower -F")
	}
	f.Stacks = r.counts
	switch {
	case r.varies && r.lacking:
		f.warnf("some samples have no period, so all count alike")
	case r.varies:
		f.Stacks, f.counts = r.periods, r.counts
	}
	return nil
}

// isFlatList reports whether frames without a header are a sample each, as
// from a record without -g. Stacks have tabs, and blank lines between them.
func isFlatList(lines []string) bool {
	begun, ended := false, false
	for _, line := range lines {
		switch {
		case strings.TrimSpace(line) == "":
			ended = begun
		case line[0] == '#':
		case line[0] == '\t', ended:
			return false
		default:
			begun = true
		}
	}
	return true
}

func (r *perfReader) line(lines []string, i int, line string) error {
	text := strings.TrimSpace(line)
	switch {
	case text == "":
		if r.headerless {
			r.flush()
		}
		return nil
	case line[0] == '#':
		return nil
	case line[0] != '\t' && (strings.Contains(text, "PERF_RECORD_") || perfLoss.MatchString(text)):
		r.lost = r.lost || perfLoss.MatchString(text)
		r.begin(new(perfHeader))
		r.skip = true
		return nil
	case line[0] == '\t' && perfFrame.MatchString(text):
		return r.frame(i, text)
	}
	// A command such as "dd" reads as an address, so headers go first.
	header := parsePerfHeader(line)
	switch {
	case line[0] != '\t' && header.sure:
		r.begin(header)
	case isPerfFrame(line):
		return r.frame(i, text)
	case indented(line) && (!isCount(text) || !framesFollow(lines, i)):
		// A line of source, or more of a record that is no sample.
	case framesFollow(lines, i):
		r.begin(header)
	case r.Entries == 0 && len(r.frames) == 0:
		// perf's warnings, or the command that was typed.
	case strings.HasPrefix(text, "```"):
	default:
		return r.badLine(lines, i, "a sample or a frame of perf script")
	}
	return nil
}

// isPerfFrame tells a frame that has lost its tab from a command and its pid.
func isPerfFrame(line string) bool {
	m := perfFrame.FindStringSubmatch(strings.TrimSpace(line))
	switch {
	case m == nil:
		return false
	case line[0] == '\t':
		return true
	case m[2] == "":
		return len(m[1]) >= 12
	case perfPID.MatchString(m[2]):
		return false
	}
	return indented(line) || len(m[1]) >= 6 || strings.HasSuffix(m[2], ")")
}

func framesFollow(lines []string, i int) bool {
	return i+1 < len(lines) && isPerfFrame(lines[i+1]) && (lines[i+1][0] == '\t' || !parsePerfHeader(lines[i+1]).sure)
}

func (r *perfReader) begin(h *perfHeader) {
	r.flush()
	r.header = h
	r.skip = h.event != "" && !r.wants(h.event)
}

func (r *perfReader) frame(i int, text string) error {
	if r.header == nil {
		r.header, r.headerless = new(perfHeader), true
	}
	r.frames = append(r.frames, perfFunction(text))
	if len(r.frames) >= MaxDepth {
		return r.tooDeep(i)
	}
	return nil
}

func (r *perfReader) flush() {
	h, frames, skip := r.header, r.frames, r.skip
	r.header, r.frames, r.skip, r.headerless = nil, r.frames[:0], false, false
	if h == nil || skip {
		return
	}
	if len(frames) == 0 && h.frame != "" {
		frames = append(frames, perfFunction(h.frame))
	}
	if h.command != "" || len(frames) == 0 {
		frames = append(frames, cmp.Or(h.command, Unknown))
	}
	slices.Reverse(frames)
	r.counts.Add(frames, 1)
	r.periods.Add(frames, h.period)
	r.Entries++
	if h.period == 0 {
		r.lacking = true
		return
	}
	r.varies = r.varies || r.period != 0 && r.period != h.period
	r.period = h.period
}

// perfFunction names the frame "ffffffff81a0 ip_rcv+0x1f ([kernel.kallsyms])".
// A frame without a symbol is named for its file.
func perfFunction(text string) string {
	m := perfFrame.FindStringSubmatch(text)
	if m == nil {
		return Unknown
	}
	name, object := " "+m[2], Unknown
	if i := strings.LastIndex(strings.TrimSuffix(name, " (deleted))"), " ("); i >= 0 && strings.HasSuffix(name, ")") {
		name, object = name[:i], name[i+2:len(name)-1]
	}
	name = cmp.Or(strings.TrimSpace(name), Unknown)
	if name == Unknown && object != Unknown {
		return "[" + strings.Trim(path.Base(object), "[]") + "]"
	}
	return withoutOffset(name)
}
