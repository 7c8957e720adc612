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
	Values  []float64 // as written, in the file's order
	Heading []int     // the lines above them that were passed over
	Wide    int       // the first line with a number in a further column, or 0
	// Unit is what follows the numbers, as in "Mpps", if it is a unit of rate.
	// A value times Factor is in Base, which is "pps" or "bps".
	Unit, Base string
	Factor     float64
}

const (
	maxHeading = 10
	// maxSample leaves room for sums of squares.
	maxSample = 1e100
)

var (
	commaGroups = pattern(`^[+-]?[1-9]\d{0,2}(?:,\d{2})*(?:,\d{3})+(?:\.\d*)?$`)
	pointGroups = pattern(`^[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?$`)
	otherGroups = pattern(`^[+-]?[1-9]\d{0,2}(?:[ '’_\x{a0}\x{202f}\x{2009}]\d{3})+(?:[.,]\d+)?$`)
)

// ErrNoNumbers is ParseSamples' error for text that is no sample file at all.
var ErrNoNumbers = errors.New("no numbers")

type cell struct {
	line int
	text string
}

// ParseSamples reads a sample file as ministat does, with "#" comments. It also
// takes a heading, quotes and thousands separators.
func ParseSamples(text []byte, format SampleFormat) (*Samples, error) {
	s := &Samples{Factor: 1}
	cells, err := s.column(string(text), format)
	if err != nil {
		return nil, err
	}
	if format.Decimal == 0 {
		format.Decimal = decimalMark(cells)
	}
	s.Values = make([]float64, len(cells))
	for i, c := range cells {
		if s.Values[i], err = ParseNumber(c.text, format.Decimal); err != nil {
			return nil, lineError(c.line, "%w", err)
		}
	}
	return s, nil
}

func (s *Samples) column(text string, format SampleFormat) ([]cell, error) {
	var cells []cell
	guessing := format.Column == 0 && format.Delimiters == ""
	at, n, titled := max(format.Column, 1)-1, 0, 0
	for line := range strings.Lines(text) {
		n++
		f := splitCells(line, format.Delimiters)
		if guessing && len(f) > 1 && otherGroups.MatchString(strings.Join(f, " ")) && !strings.Contains(line, "\t") {
			if format.Decimal == 0 {
				return nil, lineError(n, "%q is one number or %d columns; say --decimal point for one number, or -C 1 for the first column", strings.Join(f, " "), len(f))
			}
			f = []string{strings.Join(f, "")}
		}
		if len(f) <= at {
			continue // as ministat does
		}
		if len(cells) == 0 && !numeric(f[at]) {
			if s.Heading = append(s.Heading, n); len(s.Heading) > maxHeading {
				return nil, fmt.Errorf("%w in lines %d to %d", ErrNoNumbers, s.Heading[0], n)
			}
			continue
		}
		unit, rest := "", f[at+1:]
		if len(rest) > 0 {
			if base, factor := RateUnit(rest[0]); base != "" {
				unit, rest, s.Base, s.Factor = rest[0], rest[1:], base, factor
			}
		}
		if len(cells) == 0 {
			s.Unit = unit
			if guessing && len(rest) > 0 && !numeric(rest[0]) {
				titled = n
			}
		} else if !strings.EqualFold(unit, s.Unit) {
			return nil, lineError(n, "the unit is %q, but %q on line %d; write every value in one unit", unit, s.Unit, cells[0].line)
		} else if len(cells) == 1 && titled > 0 && len(rest) == 0 {
			return nil, lineError(titled, "a heading or a sample? Start a heading with #, or say -C 1 to count it")
		}
		if s.Wide == 0 && slices.ContainsFunc(rest, numeric) {
			s.Wide = n
		}
		cells = append(cells, cell{n, f[at]})
	}
	if len(cells) == 0 && len(s.Heading) > 0 {
		return nil, fmt.Errorf("%w in column %d, from line %d on", ErrNoNumbers, at+1, s.Heading[0])
	}
	return cells, nil
}

// splitCells splits a line up to its comment. Quotes protect delimiters.
func splitCells(line, delimiters string) []string {
	blanks := delimiters == ""
	if blanks {
		delimiters = " \t"
	}
	var cells []string
	quoted, start := false, 0
	line = strings.TrimSuffix(line, "\n") + "\n"
	for i, r := range line {
		if r == '"' {
			quoted = !quoted
		}
		if r != '\n' && (quoted || !strings.ContainsRune(delimiters, r)) {
			continue
		}
		c := strings.TrimFunc(line[min(start, i):i], func(r rune) bool {
			return r == '"' || r == '\ufeff' || r == '\u200b' || r == 0x1a || unicode.IsSpace(r)
		})
		start = i + max(len(string(r)), 1)
		if blanks {
			c = strings.TrimRight(c, `,;"`) // a spreadsheet's empty cells
		}
		if strings.HasPrefix(c, "#") || strings.HasPrefix(c, "```") {
			break
		}
		// ministat merges runs of delimiters, which would shift a table with empty cells.
		if c != "" || r == ',' || r == ';' {
			cells = append(cells, c)
		}
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// numeric reports whether s is meant as a number, even if it is a bad one.
func numeric(s string) bool {
	s = strings.ToLower(strings.TrimLeft(s, "+-−."))
	if s == "nan" || s == "inf" || s == "infinity" || s == "n/a" {
		return true
	}
	first, _ := utf8.DecodeRuneInString(s)
	return unicode.IsDigit(first)
}

// RateUnit reads a unit such as "Mpps" or "Gbits/sec". base is "pps", "bps" or "".
func RateUnit(s string) (base string, factor float64) {
	lower := strings.ToLower(s)
	if factor, ok := prefixed(lower, "pps", 1000); ok {
		return "pps", factor
	}
	if strings.HasSuffix(s, "B/s") || strings.HasSuffix(s, "Bps") {
		lower = lower[:len(lower)-3] + "bytes/s"
	}
	for _, bits := range []string{"bps", "b/s", "bit/s", "bits/s", "bits/sec"} {
		if factor, ok := prefixed(lower, bits, 1000); ok {
			return "bps", factor
		}
	}
	for _, bytes := range []string{"bytes/s", "bytes/sec"} {
		if factor, ok := prefixed(lower, bytes, 1024); ok {
			return "bps", 8 * factor
		}
	}
	return "", 0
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
	if strings.ContainsAny(s, " '’_\u00a0\u202f\u2009") && otherGroups.MatchString(s) {
		s = strings.Map(func(r rune) rune {
			if r == ',' {
				return '.'
			} else if !strings.ContainsRune("0123456789+-.", r) {
				return -1
			}
			return r
		}, s)
	} else if decimal == ',' {
		if pointGroups.MatchString(s) {
			s = strings.ReplaceAll(s, ".", "")
		} else if strings.Contains(s, ".") {
			return 0, fmt.Errorf("%.40q has a decimal point among decimal commas; write all the numbers one way", text)
		}
		s = strings.Replace(s, ",", ".", 1)
	} else if commas := strings.Count(s, ","); commas > 0 {
		grouped := commaGroups.MatchString(s)
		if !grouped || decimal == 0 && commas == 1 && !strings.Contains(s, ".") {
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
