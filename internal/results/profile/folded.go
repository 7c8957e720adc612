package profile

import (
	"fmt"
	"strconv"
	"strings"

	"twice/internal/base/fault"
)

// Folded returns the stacks as lines of "outer;inner weight".
func (s Stacks) Folded() []byte {
	var text []byte
	for _, key := range s.Keys() {
		text = fmt.Appendf(text, "%s %s\n", key, strconv.FormatFloat(s[key], 'f', -1, 64))
	}
	return text
}

// ParseFolded reads what Folded wrote, which may be nothing.
func ParseFolded(name string, text []byte) (Stacks, error) {
	f := &File{Name: name, Stacks: Stacks{}}
	return f.Stacks, f.readFolded(strings.Split(string(text), "\n"))
}

func (f *File) readFolded(lines []string) error {
	for i, line := range lines {
		line = strings.TrimSpace(line)
		if line == "" || line == "#" || strings.HasPrefix(line, "# ") {
			continue
		}
		stack, weight, ok := cutWeight(line)
		switch {
		case !ok && line[0] == '#':
			continue
		case !ok && f.Entries == 0:
			return fault.Inputf("%s:%d: %.60q starts no known profile; give folded stacks (\"outer;inner 12\"), pprof, or the output of 'pmcstat -G', 'perf script', bpftrace or DTrace", f.Name, i+1, line)
		case !ok:
			return f.badLine(lines, i, `a stack and its count, as in "outer;inner 12"`)
		}
		if _, _, twoCounts := cutWeight(stack); twoCounts && f.Entries == 0 && allHaveTwoCounts(lines[i:]) {
			return fault.Inputf("%s:%d: two counts on every line, as in a folded difference; give the two profiles as two files", f.Name, i+1)
		}
		frames := Frames(stack)
		if len(frames) > MaxDepth {
			return f.tooDeep(i)
		}
		f.Entries++
		f.Stacks.Add(frames, weight)
	}
	return nil
}

func isFolded(line string) bool {
	_, _, ok := cutWeight(line)
	return ok
}

func cutWeight(line string) (stack string, weight float64, ok bool) {
	i := strings.LastIndexAny(line, " \t")
	if i < 0 || strings.Trim(line[i+1:], "0123456789.eE+-") != "" {
		return "", 0, false
	}
	weight, err := strconv.ParseFloat(line[i+1:], 64)
	return strings.TrimSpace(line[:i]), weight, err == nil && weight >= 0 && weight <= maxWeight
}

// A name may end in a number, so one line alone proves nothing.
func allHaveTwoCounts(lines []string) bool {
	n := 0
	for _, line := range lines {
		if stack, _, ok := cutWeight(strings.TrimSpace(line)); ok {
			n++
			if !isFolded(stack) {
				return false
			}
		}
	}
	return n > 1
}
