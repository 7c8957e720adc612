package profile

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	bpftraceStart = regexp.MustCompile(`^(@\w*)\[(.*)$`)
	bpftraceEnd   = regexp.MustCompile(`^(.*)\]:(?:\s+(.*))?$`)
	bpftraceJSON  = regexp.MustCompile(`^\{\s*"type":\s*"(?:map|attached_probes)"`)
	decimalOffset = regexp.MustCompile(`\+\d+(?: \(.*\))?$`)
	// The outermost frames of Linux's stacks.
	kernelEntry = regexp.MustCompile(`^(?:entry_SYS|asm_|ret_from_fork|el0t?_)`)
)

// bpftraceEntry is a key of a map, with its stacks on lines of their own.
type bpftraceEntry struct {
	name, key, value string
	line             int
}

// readBpftrace reads the maps that have stacks in their keys. Each is an event.
func (f *File) readBpftrace(lines []string) error {
	entries, err := f.bpftraceEntries(lines)
	if err != nil {
		return err
	}
	hasStacks := map[string]bool{}
	for _, e := range entries {
		hasStacks[e.name] = hasStacks[e.name] || strings.Contains(e.key, "\n")
	}
	for _, e := range entries {
		if !hasStacks[e.name] || !f.wants(e.name) {
			continue
		}
		count, _ := strconv.ParseFloat(e.value, 64)
		if !isCount(e.value) || count > maxWeight {
			return f.badLine(lines, e.line, `a count, as from "@[kstack] = count()"`)
		}
		frames := bpftraceFrames(e.key)
		if len(frames) > MaxDepth {
			return f.tooDeep(e.line)
		}
		f.Entries++
		f.addLeafFirst(frames, count)
	}
	return nil
}

// bpftraceEntries passes over whatever else the script printed.
func (f *File) bpftraceEntries(lines []string) (entries []bpftraceEntry, err error) {
	var (
		name string   // of the map whose key is being read
		key  []string // its lines so far
	)
	for i, line := range lines {
		text := strings.TrimSpace(line)
		if bpftraceJSON.MatchString(text) {
			var printed struct {
				Type string
				Data map[string]json.RawMessage
			}
			if json.Unmarshal([]byte(text), &printed) != nil {
				return entries, f.badLine(lines, i, "a whole line of bpftrace's JSON")
			}
			entries = appendJSONMaps(entries, printed.Data, i)
			continue
		}
		if m := bpftraceStart.FindStringSubmatch(text); m != nil {
			if name != "" {
				return entries, f.badLine(lines, i, `the end of the stack above, as in "]: 12"`)
			}
			name, key, text = m[1], nil, m[2]
		}
		if strings.HasPrefix(text, "Lost ") && strings.HasSuffix(text, " events") {
			f.warnf("bpftrace says %.40q, so the shares may be off", text)
			continue
		}
		end := bpftraceEnd.FindStringSubmatch(text)
		switch {
		case name == "" && strings.HasPrefix(text, "]:"):
			return entries, f.badLine(lines, i, `the start of its stack above it, as in "@["`)
		case name == "":
		case end == nil:
			key = append(key, text)
		default:
			entries = append(entries, bpftraceEntry{name, strings.Join(append(key, end[1]), "\n"), end[2], i})
			name = ""
		}
	}
	if name != "" {
		f.warnf("cut off in its last stack, which is left out; bpftrace prints the commonest stacks last")
	}
	return entries, nil
}

func appendJSONMaps(entries []bpftraceEntry, data map[string]json.RawMessage, line int) []bpftraceEntry {
	for _, name := range slices.Sorted(maps.Keys(data)) {
		var values map[string]json.RawMessage
		if json.Unmarshal(data[name], &values) != nil {
			continue // a map without keys
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			entries = append(entries, bpftraceEntry{name, key, string(values[key]), line})
		}
	}
	return entries
}

// bpftraceFrames returns a key's frames, innermost first: the kernel's, the
// program's, and then the key's other parts, such as the command.
func bpftraceFrames(key string) []string {
	var frames, stack, others []string
	endStack := func() {
		if slices.ContainsFunc(stack, kernelEntry.MatchString) {
			frames = append(stack, frames...)
		} else {
			frames = append(frames, stack...)
		}
		stack = nil
	}
	for i, line := range strings.Split(key, "\n") {
		switch line = strings.TrimSpace(line); {
		case i == 0, strings.HasPrefix(line, ","):
			endStack()
			for part := range strings.SplitSeq(line, ",") {
				if part = strings.TrimSpace(part); part != "" {
					others = append(others, part)
				}
			}
		case line != "":
			stack = append(stack, bpftraceFunction(line))
		}
	}
	endStack()
	slices.Reverse(others)
	if len(frames)+len(others) == 0 {
		return []string{Unknown}
	}
	return append(frames, others...)
}

// bpftraceFunction names "ip_rcv+88", and "ffffffff81a0 ip_rcv+88" of kstack(perf).
func bpftraceFunction(frame string) string {
	frame = decimalOffset.ReplaceAllString(frame, "")
	if m := perfFrame.FindStringSubmatch(frame); m != nil && m[2] != "" {
		return perfFunction(frame)
	}
	return withoutOffset(frame)
}
