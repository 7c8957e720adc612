package profile

import (
	"math/big"
	"regexp"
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
		case text == "" || !indented(lines[i]) && !bareFrame.MatchString(text):
			block = nil
		case isCount(text) && len(block) > 0 && !isCount(block[len(block)-1]) && !isHistogramHeader(next):
			count, _ := strconv.ParseFloat(text, 64)
			if count > maxWeight {
				return f.badLine(lines, i, "a count that fits in 64 bits")
			}
			for j, frame := range block {
				block[j] = dtraceFunction(frame)
			}
			f.Entries++
			f.addLeafFirst(block, count)
			block = nil
		default:
			if block = append(block, text); len(block) > MaxDepth {
				return f.tooDeep(i)
			}
		}
	}
	return nil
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
		if frame = symbol; strings.HasPrefix(symbol, "0x") {
			return "[" + module + "]"
		}
	}
	return withoutOffset(frame)
}
