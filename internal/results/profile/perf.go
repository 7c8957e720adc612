package profile

import (
	"path"
	"regexp"
	"strings"
)

var (
	// The command, pid, CPU, time, period, event and, without -g, the frame.
	// 'perf script -F' can leave out the CPU, the time and the period.
	perfHeader = regexp.MustCompile(`^(\S.*?)\s+-?\d+(?:/-?\d+)?\s+(?:\[-?\d+\]\s+)?(?:\d+\.\d+:\s+)?(?:\d+\s+)?([A-Za-z_]\S*):(?:\s+(.*))?$`)
	perfFrame  = regexp.MustCompile(`^[0-9a-f]{1,16}\s+(\S.*)$`)
)

// readPerf reads the output of perf script: for each sample a header, and under
// it the frames, innermost first. The command becomes the outermost frame.
func (f *File) readPerf(lines []string) error {
	var (
		frames        []string
		command, only string // only is the frame on the header's own line
		open, keep    bool
	)
	flush := func() {
		if open && keep {
			if len(frames) == 0 && only != "" {
				frames = append(frames, only)
			}
			if command != "" {
				frames = append(frames, command)
			}
			f.Entries++
			f.addLeafFirst(frames, 1)
		}
		frames, open = frames[:0], false
	}
	for i, line := range lines {
		text := strings.TrimSpace(line)
		if text == "" {
			flush()
			continue
		}
		if line[0] == '#' {
			continue
		}
		// A command such as "dd" reads as an address, so headers go first, but
		// perf's own tab spares most lines that slow test.
		var header []string
		if line[0] != '\t' {
			header = perfHeader.FindStringSubmatch(text)
		}
		name, isFrame := perfFunction(text)
		switch {
		case header != nil:
			flush()
			open, keep, command = true, f.wants(header[2]), header[1]
			only, _ = perfFunction(header[3])
		case open && isFrame && indented(line):
			if frames = append(frames, name); len(frames) >= MaxDepth {
				return f.tooDeep(i)
			}
		case open && indented(line):
			// A source line, from -F +srcline.
		case !open && i+1 < len(lines) && indented(lines[i+1]) && perfFrame.MatchString(strings.TrimSpace(lines[i+1])):
			// A header with other fields than the usual.
			open, keep, command, only = true, true, strings.Fields(text)[0], ""
		case isFrame && indented(line):
			open, keep, command, only = true, true, "", ""
			frames = append(frames, name)
		case f.Entries == 0 && !open, strings.Contains(text, "PERF_RECORD_"):
			// perf's warnings and its records that are no samples.
		default:
			if err := f.badLine(lines, i, "a sample or a frame of perf script"); err != nil {
				return err
			}
		}
	}
	flush()
	return nil
}

// perfFunction names the frame "ffffffff81a0 ip_rcv+0x1f ([kernel.kallsyms])".
// A frame without a symbol is named for its file.
func perfFunction(text string) (name string, ok bool) {
	m := perfFrame.FindStringSubmatch(text)
	if m == nil {
		return "", false
	}
	name, object := m[1], Unknown
	if i := strings.LastIndex(strings.TrimSuffix(name, " (deleted))"), " ("); i >= 0 && strings.HasSuffix(name, ")") {
		name, object = name[:i], name[i+2:len(name)-1]
	}
	if name == Unknown && object != Unknown {
		return "[" + strings.Trim(path.Base(object), "[]") + "]", true
	}
	return withoutOffset(name), true
}
