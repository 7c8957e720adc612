package profile

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Line is a line of a function's source, and its share of all samples.
type Line struct {
	Function string  `json:"function"`
	Text     string  `json:"text"`
	Percent  float64 `json:"percent"`
}

var (
	annotatedFunction = regexp.MustCompile(`^Profile trace for function: (\S+)\(\) \[([\d.]+)%\]`)
	annotatedLine     = regexp.MustCompile(`^([\d.]+)%\t\| ?(.*)|^\t\| ?(.*)`)
)

// ReadAnnotated reads what pmcannotate prints, and returns the lines that have samples, the most first.
func ReadAnnotated(text string) (lines []Line, err error) {
	var function Line
	var block *Line
	for row := range strings.Lines(text) {
		if m := annotatedFunction.FindStringSubmatch(row); m != nil {
			function.Function, block = cleanName(m[1]), nil
			function.Percent, _ = strconv.ParseFloat(m[2], 64)
		}
		m := annotatedLine.FindStringSubmatch(row)
		if m == nil || function.Function == "" {
			continue
		}
		// A compiler scatters a line's instructions, so it may come many times.
		if share, _ := strconv.ParseFloat(m[1], 64); share > 0 {
			lines = append(lines, Line{Function: function.Function, Percent: share * function.Percent / 100})
			block = &lines[len(lines)-1]
		}
		if block != nil && block.Text == "" {
			block.Text = strings.Join(strings.Fields(strings.TrimPrefix(m[2]+m[3], ";")), " ")
		}
	}
	if lines == nil {
		return nil, errors.New("pmcannotate found no source for any sample")
	}
	return MergeLines(lines, 1), nil
}

// MergeLines sums those that are the same, weighs each, and puts the largest first.
func MergeLines(lines []Line, weight float64) (merged []Line) {
	index := map[Line]int{}
	for _, l := range lines {
		key := Line{Function: l.Function, Text: l.Text}
		if _, seen := index[key]; !seen {
			index[key] = len(merged)
			merged = append(merged, key)
		}
		merged[index[key]].Percent += weight * l.Percent
	}
	slices.SortStableFunc(merged, func(a, b Line) int { return cmp.Compare(b.Percent, a.Percent) })
	return merged
}
