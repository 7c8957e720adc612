package profile

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// perfHeader is a sample's first line. 'perf script -F' can leave out any field.
type perfHeader struct {
	command, event string
	period         float64 // the events that the sample stands for; 0 if not given
	frame          string  // of a record without -g
	sure           bool    // the line can be nothing else
}

// The widths to which perf pads its fields, with the space before them.
const (
	periodWidth  = 11
	addressWidth = 17
)

var (
	perfPID   = regexp.MustCompile(`^-?\d+(?:/-?\d+)?$`)
	perfCPU   = regexp.MustCompile(`^\[-?\d+\]$`)
	perfMode  = regexp.MustCompile(`^[KUHGgMESp]{1,3}$`)
	perfDay   = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
	perfClock = regexp.MustCompile(`^\d\d:\d\d:\d\d\.\d+$`)
	perfTime  = regexp.MustCompile(`^\d+\.\d+:$`)
	perfEvent = regexp.MustCompile(`^[A-Za-z_]\S*:$`)
)

// word is a field, and its width with the blanks before it.
type word struct {
	text         string
	start, width int
}

func splitWords(line string) (words []word) {
	end := 0
	for text := range strings.FieldsSeq(line) {
		start := end + strings.Index(line[end:], text)
		words = append(words, word{text, start, start + len(text) - end})
		end = start + len(text)
	}
	return words
}

func (w word) isHex() bool { return strings.Trim(w.text, "0123456789abcdef") == "" }

// isFigure reports whether the word may be one of the fields before the event.
func (w word) isFigure() bool {
	return perfPID.MatchString(w.text) || perfTime.MatchString(w.text) || perfCPU.MatchString(w.text)
}

// parsePerfHeader reads the fields from the right, as a command may hold anything.
func parsePerfHeader(line string) *perfHeader {
	h := new(perfHeader)
	words := splitWords(line)
	end := h.findEnd(words)
	rest := words[end:]
	if h.event != "" {
		rest = rest[1:]
	}
	// With -F +addr, the address of the data comes before that of the code.
	for i, w := range slices.Backward(rest) {
		if w.isHex() && (i == 0 || w.width >= addressWidth) {
			h.frame = strings.TrimSpace(line[w.start:])
			break
		}
	}
	head := words[:end]
	if endsInPeriod(head) {
		h.period, _ = strconv.ParseFloat(head[len(head)-1].text, 64)
		head = head[:len(head)-1]
	}
	for _, field := range []*regexp.Regexp{perfTime, perfClock, perfDay, perfMode, perfCPU, perfPID} {
		n := len(head) - 1
		if n < 0 || !field.MatchString(head[n].text) || field == perfMode && (n == 0 || !head[n-1].isFigure()) {
			continue
		}
		h.sure = h.sure || field == perfTime
		head = head[:n]
	}
	if n := len(head) - 1; n >= 0 {
		h.command = line[head[0].start : head[n].start+len(head[n].text)]
	}
	return h
}

// findEnd returns the index of the event or, without one, of the frame.
func (h *perfHeader) findEnd(words []word) int {
	for i, w := range words {
		last := i == len(words)-1
		switch {
		case perfEvent.MatchString(w.text):
			afterFigure := i > 0 && words[i-1].isFigure()
			beforeFrame := !last && words[i+1].isHex() && words[i+1].width >= addressWidth
			if afterFigure || beforeFrame || last {
				h.event = strings.TrimSuffix(w.text, ":")
				h.sure = afterFigure || beforeFrame
				return i
			}
		case i > 0 && w.isHex() && !last && !words[i+1].isFigure() && !perfEvent.MatchString(words[i+1].text):
			afterTime := perfTime.MatchString(words[i-1].text) && (!isCount(w.text) || !words[i+1].isHex())
			if w.width >= addressWidth || afterTime {
				h.sure = afterTime || !strings.HasPrefix(words[i+1].text, "|")
				return i
			}
		}
	}
	return len(words)
}

// endsInPeriod tells a period from a pid, by the field before it or by its padding.
func endsInPeriod(head []word) bool {
	n := len(head) - 1
	switch {
	case n < 0 || !isCount(head[n].text) || len(head[n].text) > 19:
		return false
	case n == 0:
		return head[n].width >= periodWidth-1
	case head[n].width >= periodWidth:
		return true
	case isCount(head[n-1].text):
		return n > 1 && head[n-1].width > 4 // a short number is the end of a command, as in "Thread 2"
	}
	return n > 1 && head[n-1].isFigure()
}
