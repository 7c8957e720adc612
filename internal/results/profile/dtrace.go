package profile

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Histogram is one DTrace distribution. Its counts are decimal strings: they
// may be negative, and their sum may not fit in 64 bits.
type Histogram struct {
	Name    string   `json:"name"` // the aggregation's key
	Total   string   `json:"total"`
	Buckets []Bucket `json:"buckets"`
}

// Bucket is one row of a Histogram.
type Bucket struct {
	// Value is the bucket's lower end, or an open end such as "< 0" or ">= 1000".
	Value string `json:"value"`
	Count string `json:"count"`
}

var histogramRow = regexp.MustCompile(`^((?:[<>]=? *)?-?\d{1,20})\s*[@ ]*\|[@ ]*\s(-?\d{1,20})$`)

// bareFrame is one that printa's %k has left without an indent.
var bareFrame = regexp.MustCompile("^(\\S+`\\S+|0x[0-9a-f]+)$")

func isHistogramHeader(text string) bool {
	return strings.HasPrefix(text, "value") && strings.HasSuffix(text, "count") && strings.Contains(text, "Distribution")
}

// readDTrace reads aggregations as dtrace prints them: stacks, innermost frame
// first and then a count, and distributions under their keys. A script may print
// anything else between them, so other lines are passed over.
func (f *File) readDTrace(lines []string) error {
	var block []string // the lines since the last empty one
	for i := 0; i < len(lines); i++ {
		text := strings.TrimSpace(lines[i])
		next := ""
		if i+1 < len(lines) {
			next = strings.TrimSpace(lines[i+1])
		}
		switch {
		case isHistogramHeader(text):
			rows, err := f.readHistogram(lines, i+1, block)
			if err != nil {
				return err
			}
			i, block = i+rows, nil
		case histogramRow.MatchString(text):
			return f.badLine(lines, i, `the line "value ---- Distribution ---- count" above such rows`)
		case text == "" && len(block) > 0 && isDTraceFrame(block[len(block)-1]) && isDTraceFrame(next):
			// An empty line parts stack() from ustack().
		case text == "", probeRow.MatchString(text), !indented(lines[i]) && !bareFrame.MatchString(text):
			block = nil
		case endsStack(block, text) && !isHistogramHeader(next):
			m := countRow.FindStringSubmatch(text)
			count, _ := strconv.ParseFloat(m[2], 64)
			if count > maxWeight {
				return f.badLine(lines, i, "a count that fits in 64 bits")
			}
			f.Entries++
			f.addLeafFirst(dtraceFrames(block, m[1]), count)
			block = nil
		default:
			block = append(block, lines[i])
			if len(block) > MaxDepth {
				return f.tooDeep(i)
			}
		}
	}
	return nil
}

// probeRow is what dtrace prints when a probe fires: its CPU, its ID and its name.
var probeRow = regexp.MustCompile(`^\d+\s+\d+\s+\S*:\S+$`)

// countRow is a count, after any keys that follow the stack.
var countRow = regexp.MustCompile(`^(?:(.*\S)\s{2,})?(\d+)\s*$`)

func isDTraceFrame(line string) bool {
	return strings.Contains(line, "`") || strings.HasPrefix(strings.TrimSpace(line), "0x")
}

func endsStack(block []string, text string) bool {
	if len(block) == 0 {
		return false
	}
	last := strings.TrimSpace(block[len(block)-1])
	if isCount(text) {
		return !isCount(last)
	}
	return isDTraceFrame(last) && !isDTraceFrame(text) && countRow.MatchString(text) && !countRow.MatchString(last)
}

// dtraceFrames returns a stack innermost frame first, and then its other keys,
// such as execname. Those that come before the stack are indented less.
func dtraceFrames(block []string, lastKey string) []string {
	indent := func(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }
	first := max(slices.IndexFunc(block, isDTraceFrame), 0)
	var frames, keys []string
	for i, line := range block {
		if i < first && indent(line) < indent(block[first]) {
			keys = append(keys, strings.Join(strings.Fields(line), " "))
		} else {
			frames = append(frames, dtraceFunction(strings.TrimSpace(line)))
		}
	}
	if lastKey != "" {
		keys = append(keys, strings.Join(strings.Fields(lastKey), " "))
	}
	return append(frames, keys...)
}

// readHistogram reads the rows from lines[first] on, and returns their number.
func (f *File) readHistogram(lines []string, first int, key []string) (rows int, err error) {
	h := Histogram{Name: strings.Join(strings.Fields(strings.Join(key, " ")), " "), Buckets: []Bucket{}}
	if h.Name != "" {
		h.Name = cleanName(h.Name)
	}
	f.Entries++
	total := new(big.Int)
	for _, line := range lines[first:] {
		m := histogramRow.FindStringSubmatch(strings.TrimSpace(line))
		if m == nil {
			if strings.ContainsAny(line, "|@") {
				err = f.badLine(lines, first+rows, `a row of a distribution, as in "1024 |@@@@   35"`)
			}
			break
		}
		count, _ := new(big.Int).SetString(m[2], 10)
		total.Add(total, count)
		h.Buckets = append(h.Buckets, Bucket{m[1], count.String()})
		rows++
	}
	h.Total = total.String()
	f.Histograms = append(f.Histograms, h)
	return rows, err
}

// dtraceFunction turns "kernel`ip_input+0x1f" into "ip_input", as pmcstat has it.
func dtraceFunction(frame string) string {
	if module, symbol, ok := strings.Cut(frame, "`"); ok {
		if strings.HasPrefix(symbol, "0x") {
			return "[" + module + "]"
		}
		frame = symbol
	}
	return withoutOffset(frame)
}
