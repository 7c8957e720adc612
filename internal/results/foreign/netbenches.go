package foreign

import (
	"path/filepath"
	"slices"
	"strings"
)

// Stem returns a file's name without the extensions that only tell its format.
// pps is set for netbenches' sample files, NAME.pps and pps.NAME.
func Stem(path string) (stem string, pps bool) {
	stem = filepath.Base(path)
	cut := func(exts ...string) bool {
		ext := filepath.Ext(stem)
		found := ext != stem && slices.Contains(exts, strings.ToLower(ext))
		if found {
			stem = strings.TrimSuffix(stem, ext)
		}
		return found
	}
	cut(".txt", ".log", ".out", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".dat")
	if len(stem) > 4 && strings.EqualFold(stem[:4], "pps.") {
		return stem[4:], true
	}
	pps = cut(".pps")
	return stem, pps
}

// SummaryRow is a row of a gnuplot summary.
type SummaryRow struct {
	Line             int
	Block            string // the name before the key of this row or an earlier one
	Key              string
	Median, Min, Max float64
}

// ParseSummary reads a netbenches .data file: key, median, minimum, maximum.
// A row may start a block with the block's name. decimal is as for ParseNumber.
func ParseSummary(text []byte, decimal byte) ([]SummaryRow, error) {
	var rows []SummaryRow
	var figures []cell
	n, block := 0, ""
	for line := range strings.Lines(string(text)) {
		n++
		f := splitCells(line, "")
		for _, delimiter := range []string{";", ","} {
			if len(f) < 4 && strings.Count(line, delimiter) >= 3 {
				f = splitCells(line, delimiter)
			}
		}
		if len(f) == 0 {
			continue
		}
		endsInFigures := len(f) >= 4 && numeric(f[len(f)-1]) && numeric(f[len(f)-2])
		if len(rows) == 0 && n <= maxHeading && !endsInFigures && !numeric(f[0]) {
			continue
		}
		if len(f) == 5 && !numeric(f[0]) {
			block, f = f[0], f[1:]
		}
		if len(f) != 4 {
			return nil, lineError(n, "%d columns; a row is a revision, its median, its minimum and its maximum", len(f))
		}
		rows = append(rows, SummaryRow{Line: n, Block: block, Key: f[0]})
		figures = append(figures, cell{line: n, text: f[1]}, cell{line: n, text: f[2]}, cell{line: n, text: f[3]})
	}
	if decimal == 0 {
		decimal = decimalMark(figures)
	}
	for i := range rows {
		r := &rows[i]
		r.Key = ungrouped(r.Key, decimal)
		for j, into := range []*float64{&r.Median, &r.Min, &r.Max} {
			var err error
			if *into, err = ParseNumber(figures[3*i+j].text, decimal); err != nil {
				return nil, lineError(r.Line, "%w", err)
			}
		}
		if r.Median < r.Min || r.Median > r.Max {
			return nil, lineError(r.Line, "the median is outside its range; the columns are revision, median, minimum and maximum")
		}
	}
	return rows, nil
}

// ungrouped restores a revision's number that a spreadsheet has written with
// thousands separators. Points may be a version's, unless commas are the decimal mark.
func ungrouped(key string, decimal byte) string {
	grouped := otherGroups.MatchString(key) || commaGroups.MatchString(key)
	if decimal == ',' && pointGroups.MatchString(key) || grouped && !strings.Contains(key, ".") {
		return without(key, groupMarks+",.")
	}
	return key
}
