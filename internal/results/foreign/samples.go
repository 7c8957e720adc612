package foreign

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"twice/internal/results"
)

// SampleFormat says how to read a sample file. Its zero value takes the first
// column, and refuses what is ambiguous.
type SampleFormat struct {
	Column     int    // from 1
	Delimiters string // any of these separates columns; by default space and tab
	Decimal    byte   // '.' or ','; 0 to tell from the file
}

// Samples is a file of numbers, one a line.
type Samples struct {
	Values  []float64 // in the file's order, and in the unit of the first
	Heading []int     // the lines above them that were passed over
	Short   []int     // the lines among them that lack the column
	Wide    int       // the first line with a number in a further column, or 0
	Unit              // that follows the first number
	Mixed   bool      // some numbers had another unit, and were converted
	// HeadingUnit is the one that the column's heading names, as in "time (ms)".
	HeadingUnit Unit
}

const (
	maxHeading = 10
	// maxSample leaves room for sums of squares.
	maxSample = 1e100
	// groupMarks separate thousands, and never decimals.
	groupMarks = " '’_\u00a0\u202f\u2009"
)

var (
	commaGroups = pattern(`^[+-]?[1-9]\d{0,2}(?:,\d{2})*(?:,\d{3})+(?:\.\d*)?$`)
	pointGroups = pattern(`^[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?$`)
	otherGroups = pattern(`^[+-]?[1-9]\d{0,2}(?:[ '’_\x{a0}\x{202f}\x{2009}]\d{3})+(?:[.,]\d+)?$`)
	// What spreadsheets write for a formula that failed, in several languages.
	errorCell = pattern(`(?i)^(?:#[¡¿]?[\pL\d/_.]+[!?]|#\pL/\pL|#nv|#getting_data|err:\d+)$`)
	// The label of a row that sums up the others.
	summaryLabel = pattern(`(?i)^(?:(?:grand |sub)?totals?|sum|average|avg|mean|median|std\.? ?dev|stdev):?$`)
)

// ErrNoNumbers is ParseSamples' error for text that is no sample file at all.
var ErrNoNumbers = errors.New("no numbers")

type cell struct {
	line int
	text string
	unit Unit
}

// ParseSamples reads a sample file as ministat does, with "#" comments. It also
// takes a heading, quotes, units and thousands separators.
func ParseSamples(text []byte, format SampleFormat) (*Samples, error) {
	s := &Samples{Unit: Unit{Factor: 1}}
	cells, err := s.column(string(text), format)
	if err != nil {
		return nil, err
	}
	if format.Decimal == 0 {
		format.Decimal = decimalMark(cells)
	}
	s.Values = make([]float64, len(cells))
	for i, c := range cells {
		v, err := ParseNumber(c.text, format.Decimal)
		if err != nil {
			return nil, lineError(c.line, "%w", err)
		}
		if c.unit.Base != s.Base {
			return nil, lineError(c.line, "the unit is %q, but %q on line %d; write every value in one unit", c.unit.Name, s.Name, cells[0].line)
		}
		s.Mixed = s.Mixed || c.unit.Factor != s.Factor
		s.Values[i] = c.unit.Convert(v, s.Unit)
	}
	return s, nil
}

// ShortNote tells of the lines that lack the column, if there are any.
func (s *Samples) ShortNote(name string) string {
	if len(s.Short) == 0 {
		return ""
	}
	note := fmt.Sprintf("%s:%d: passed over, as it has no value in the column", name, s.Short[0])
	if more := len(s.Short) - 1; more > 0 {
		note += fmt.Sprintf(" (and %d more)", more)
	}
	return note
}

func (s *Samples) column(text string, format SampleFormat) ([]cell, error) {
	guessing := format.Column == 0 && format.Delimiters == ""
	if format.Delimiters == "" && hasEmptyTabCells(text) {
		format.Delimiters = "\t"
	}
	var (
		cells   []cell
		heading []string // its last line
		at      = max(format.Column, 1) - 1
		n       int
		titled  bool // words follow the first value
		sums    bool // every row has a label such as "mean"
	)
	for line := range strings.Lines(text) {
		n++
		f := splitCells(line, format.Delimiters)
		if guessing && !strings.Contains(line, "\t") {
			var err error
			if f, err = joinGroups(f, format.Decimal); err != nil {
				return nil, lineError(n, "%w", err)
			}
		}
		if len(f) <= at { // ministat passes over these too
			if len(f) > 0 && (len(cells) > 0 || numeric(f[0])) {
				s.Short = append(s.Short, n)
			}
			continue
		}
		if f[at] == "" && (len(cells) > 0 || len(s.Heading) > 0 && slices.ContainsFunc(f, numeric)) {
			return nil, lineError(n, "column %d is empty; fill it in, start the line with #, or check -C and -d", at+1)
		}
		if len(cells) == 0 && !numeric(f[at]) {
			if isDataRow(f, heading, format.Delimiters != "") {
				return nil, lineError(n, "%.40q is no number, in a row of numbers; correct it, or start the line with #", f[at])
			}
			heading = f
			s.Heading = append(s.Heading, n)
			if len(s.Heading) > maxHeading {
				return nil, fmt.Errorf("%w in lines %d to %d", ErrNoNumbers, s.Heading[0], n)
			}
			s.HeadingUnit = headingUnit(f, at, format.Delimiters != "")
			continue
		}
		c, rest := withUnit(n, f[at], f[at+1:])
		label := slices.IndexFunc(f[:at], summaryLabel.MatchString)
		switch {
		case len(cells) == 0:
			s.Unit = c.unit
			sums = label >= 0
			titled = guessing && len(rest) > 0 && !numeric(rest[0])
		case len(cells) == 1 && titled && len(rest) == 0:
			return nil, lineError(cells[0].line, "a heading or a sample? Start a heading with #, or say -C 1 to count it")
		case label >= 0 && !sums:
			return nil, lineError(n, "the row %q sums up the others, and is no sample; remove it, or start it with #", f[label])
		}
		if s.Wide == 0 && slices.ContainsFunc(rest, numeric) {
			s.Wide = n
		}
		cells = append(cells, c)
	}
	if len(cells) == 0 && len(s.Heading) > 0 {
		return nil, fmt.Errorf("%w in column %d, from line %d on", ErrNoNumbers, at+1, s.Heading[0])
	}
	return cells, nil
}

// isDataRow tells a table's first row from a further line of its heading.
func isDataRow(row, heading []string, delimited bool) bool {
	if len(heading) < 2 || slices.ContainsFunc(heading, numeric) {
		return false
	}
	return numeric(row[0]) || delimited && len(row) == len(heading) && slices.ContainsFunc(row, numeric)
}

// joinGroups makes one cell of a number with spaces between its thousands.
func joinGroups(f []string, decimal byte) ([]string, error) {
	n := len(f)
	if n > 2 && ParseUnit(f[n-1]).Base != "" {
		n--
	}
	if n < 2 {
		return f, nil
	}
	number := strings.Join(f[:n], " ")
	switch {
	case !otherGroups.MatchString(number):
		return f, nil
	case decimal == 0:
		return nil, fmt.Errorf("%q is one number or %d columns; say --decimal point for one number, or -C 1 for the first column", number, n)
	}
	return append([]string{strings.Join(f[:n], "")}, f[n:]...), nil
}

// withUnit takes a value's unit from the end of its cell, or from the next cell.
func withUnit(line int, text string, rest []string) (cell, []string) {
	if number := strings.TrimRightFunc(text, func(r rune) bool { return !unicode.IsDigit(r) }); number != text && number != "" {
		if unit := ParseUnit(strings.TrimSpace(text[len(number):])); unit.Base != "" {
			return cell{line, number, unit}, rest
		}
	}
	if len(rest) > 0 {
		if unit := ParseUnit(rest[0]); unit.Base != "" {
			return cell{line, text, unit}, rest[1:]
		}
	}
	return cell{line, text, Unit{Factor: 1}}, rest
}

// headingUnit reads the last word of a column's heading.
func headingUnit(f []string, at int, delimited bool) Unit {
	heading := f[at]
	if bracketed := at+1 < len(f) && strings.IndexAny(f[at+1], "([") == 0; bracketed && !delimited {
		heading = f[at+1]
	}
	words := strings.FieldsFunc(heading, func(r rune) bool { return strings.ContainsRune(" _()[]", r) })
	if len(words) == 0 {
		return Unit{}
	}
	last := words[len(words)-1]
	// "run(s)", "bytes_per_sec" and a column "min" name no time.
	plural := strings.HasSuffix(heading, "(s)") && !strings.HasSuffix(heading, " (s)") && heading != "(s)"
	if plural || slices.Contains(words, "per") || strings.EqualFold(last, "min") {
		return Unit{}
	}
	if unit := ParseUnit(last); unit.Scalable() {
		return unit
	}
	return Unit{}
}

// hasEmptyTabCells reports whether text is a table of tabs with a cell left
// empty. Tabs that only align columns differ in number from line to line.
func hasEmptyTabCells(text string) bool {
	if !strings.Contains(text, "\t") {
		return false
	}
	var first []string
	found := false
	for line := range strings.Lines(text) {
		if !strings.Contains(line, "\t") || strings.TrimSpace(line) == "" || line[0] == '#' {
			continue
		}
		row := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if first == nil {
			first = row
		}
		if len(row) != len(first) {
			return false
		}
		for i := range row {
			found = found || (row[i] == "") != (first[i] == "")
		}
	}
	return found
}

// splitCells splits a line up to its comment. Quotes protect delimiters.
func splitCells(line, delimiters string) []string {
	blanks := delimiters == ""
	if blanks {
		delimiters = " \t"
	}
	// ministat merges runs of delimiters, which would shift a table with empty cells.
	table := delimiters != " " && utf8.RuneCountInString(delimiters) == 1
	line = strings.TrimSuffix(line, "\n")
	if delimiters == "|" && strings.HasSuffix(strings.TrimSpace(line), "|") {
		line = strings.TrimPrefix(line, "|") // the border of a drawn table
	}
	var cells []string
	quoted, start := false, 0
	for i, r := range line + "\n" {
		if r == '"' {
			quoted = !quoted
		}
		if r != '\n' && (quoted || !strings.ContainsRune(delimiters, r)) {
			continue
		}
		c := strings.TrimFunc(line[min(start, i):i], isPadding)
		start = i + len(string(r))
		if blanks {
			c = strings.TrimRight(c, `,;"`) // a spreadsheet's empty cells
		}
		inTable := table && slices.ContainsFunc(cells, func(c string) bool { return c != "" })
		comment := strings.HasPrefix(c, "#") && !inTable && !errorCell.MatchString(c)
		if comment || strings.HasPrefix(c, "```") {
			break
		}
		if c != "" || table || r == ',' || r == ';' {
			cells = append(cells, c)
		}
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

func isPadding(r rune) bool {
	const zeroWidthSpace, endOfDOSFile = '\u200b', 0x1a
	return r == '"' || r == zeroWidthSpace || r == endOfDOSFile || unicode.IsSpace(r)
}

// numeric reports whether s is meant as a number, even if it is a bad one.
func numeric(s string) bool {
	s = strings.ToLower(strings.TrimLeft(s, "+-−."))
	first, _ := utf8.DecodeRuneInString(s)
	return unicode.IsDigit(first) || slices.Contains([]string{"nan", "inf", "infinity", "n/a"}, s) ||
		strings.HasPrefix(s, "###") || errorCell.MatchString(s)
}

func without(s, marks string) string {
	return strings.Join(strings.FieldsFunc(s, func(r rune) bool { return strings.ContainsRune(marks, r) }), "")
}

// decimalMark returns the mark that some value proves, or 0.
func decimalMark(cells []cell) byte {
	for _, c := range cells {
		commas, points := strings.Count(c.text, ","), strings.Count(c.text, ".")
		switch {
		case (commas > 1 || commas == 1 && points == 1) && commaGroups.MatchString(c.text):
			return '.'
		case (points > 1 || commas == 1 && points == 1) && pointGroups.MatchString(c.text):
			return ','
		}
	}
	return 0
}

// ParseNumber reads a number that may have thousands separators. decimal is
// '.' or ','. With 0 it is '.', and a lone comma is refused as ambiguous.
func ParseNumber(text string, decimal byte) (float64, error) {
	s := strings.Replace(text, "−", "-", 1)
	switch commas := strings.Count(s, ","); {
	case strings.ContainsAny(s, groupMarks) && otherGroups.MatchString(s):
		s = strings.Replace(without(s, groupMarks), ",", ".", 1)
	case decimal == ',' && pointGroups.MatchString(s):
		s = strings.Replace(strings.ReplaceAll(s, ".", ""), ",", ".", 1)
	case decimal == ',' && strings.Contains(s, "."):
		return 0, fmt.Errorf("%.40q has a decimal point among decimal commas; write all the numbers one way", text)
	case decimal == ',':
		s = strings.Replace(s, ",", ".", 1)
	case commas > 0:
		lone := decimal == 0 && commas == 1 && !strings.Contains(s, ".")
		if lone || !commaGroups.MatchString(s) {
			return 0, fmt.Errorf("the comma in %.40q is ambiguous; say --decimal point if it separates thousands, --decimal comma if decimals, or -d , -C N if columns", text)
		}
		s = strings.ReplaceAll(s, ",", "")
	}
	v, err := strconv.ParseFloat(s, 64)
	if err != nil || math.IsNaN(v) || math.Abs(v) > maxSample {
		return 0, fmt.Errorf("%.40q is no usable number; correct it, start the line with #, or choose a column with -C and -d", text)
	}
	return v, nil
}

// UnitOf goes by the values, by the unit that the user gave, by the heading, and by whether the file's name says pps.
func (s *Samples) UnitOf(given string, pps bool) (u Unit, byHeading bool) {
	flag, heading := ParseUnit(given), s.HeadingUnit
	switch {
	case s.Base != "":
		return s.Unit, false
	case flag.Scalable():
		return flag, false
	case given != "":
		return Unit{Base: given, Factor: 1}, false
	case heading.Factor > 1, heading.Base == results.Nanos: // "pps" alone may be only the column's name
		return heading, true
	case pps:
		return Unit{Base: results.PPS, Factor: 1}, false
	}
	return Unit{Factor: 1}, false
}
