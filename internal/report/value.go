package report

import (
	"math"
	"strconv"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/results"
)

// Value writes a number to three digits with its unit: "1.23 Mpps", "41.2 µs".
func Value(v float64, unit string) string { return valueTo(3, v, unit) }

// Ticks returns how a chart's axis writes its round values in a unit: "1.5 Mpps".
func Ticks(unit string) func(float64) string {
	if scales[unit] == nil && unit != results.Percent {
		unit = "" // a user's own may be long, and stands in the title
	}
	return func(v float64) string {
		text := valueTo(6, v, unit)
		end := strings.IndexAny(text+" ", " %")
		if digits := text[:end]; strings.Contains(digits, ".") && !strings.Contains(digits, "e") {
			return strings.TrimSuffix(strings.TrimRight(digits, "0"), ".") + text[end:]
		}
		return text
	}
}

// scales has, for each unit that takes prefixes, its names in steps of 1000.
var scales = map[string][]string{
	results.PPS:   {"pps", "kpps", "Mpps", "Gpps"},
	results.BPS:   {"bps", "kbps", "Mbps", "Gbps", "Tbps"},
	results.Nanos: {"ns", "µs", "ms", "s"},
	results.Bytes: {"bytes", "kB", "MB", "GB", "TB"},
}

func valueTo(digits int, v float64, unit string) string {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return none
	}
	if unit == results.Percent {
		// Nearly all is not all.
		for digits < 9 && v != 100 && rounded(v, digits) == 100 {
			digits++
		}
		return number(v, digits) + "%"
	}
	if names := scales[unit]; names != nil {
		step := 0
		for ; step < len(names)-1 && math.Abs(rounded(v, digits)) >= 1000; step++ {
			v /= 1000
		}
		if step > 0 {
			return decimals(v, digits) + " " + names[step]
		}
	}
	return strings.TrimSpace(number(v, digits) + " " + wording.Printable(unit))
}

func rounded(v float64, digits int) float64 {
	r, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', digits-1, 64), 64)
	return r
}

// number writes whole numbers in full, and others to so many digits.
func number(v float64, digits int) string {
	switch size := math.Abs(v); {
	case size >= 1e15, size > 0 && size < 1e-6:
		return strconv.FormatFloat(v, 'g', digits, 64)
	case v == math.Trunc(v), size >= 1000:
		return wording.Thousands(int64(math.Round(v)))
	}
	return decimals(v, digits)
}

func decimals(v float64, digits int) string {
	if math.Abs(v) >= 1e6 {
		return strconv.FormatFloat(v, 'g', digits, 64)
	}
	before := int(math.Floor(math.Log10(math.Abs(rounded(v, digits))))) + 1
	return strconv.FormatFloat(v, 'f', max(digits-before, 0), 64)
}

// exact writes a number for programs to read.
func exact(v float64) string {
	if size := math.Abs(v); size >= 1e21 || size < 1e-6 {
		return strconv.FormatFloat(v, 'g', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', -1, 64)
}
