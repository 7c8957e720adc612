package wording

import (
	"math"
	"strconv"
)

// Percent writes the size of a percentage, with a second decimal where one would hide it.
func Percent(p float64) string {
	switch p = math.Abs(p); {
	case p >= 1e15:
		return strconv.FormatFloat(p, 'g', 3, 64) + "%"
	case p >= 99.95:
		return Thousands(int64(math.Round(p))) + "%"
	case p > 0 && p < 0.095:
		return strconv.FormatFloat(p, 'f', 2, 64) + "%"
	}
	return strconv.FormatFloat(p, 'f', 1, 64) + "%"
}

// factor writes a change of tenfold or more, either way, as a number of times. It returns "" for a smaller one.
func factor(percent float64) string {
	ratio := 1 + percent/100
	if ratio <= 0 {
		return ""
	}
	switch times := max(ratio, 1/ratio); {
	case times < 9.995:
		return ""
	case times < 99.95:
		return strconv.FormatFloat(math.Round(10*times)/10, 'f', -1, 64)
	case times >= 1e15:
		return strconv.FormatFloat(times, 'g', 2, 64)
	default:
		unit := math.Pow(10, math.Floor(math.Log10(times))-1) // two digits
		return Thousands(int64(math.Round(times/unit) * unit))
	}
}

// Size writes a change in percent without its direction: "5.0%", "3,000 times".
func Size(percent float64) string {
	if times := factor(percent); times != "" {
		return times + " times"
	}
	return Percent(percent)
}

// Way is "higher" or "lower".
func Way(percent float64) string {
	if percent < 0 {
		return "lower"
	}
	return "higher"
}

// Change writes one with its direction: "+5.0%", "3,000 times lower".
func Change(percent float64) string {
	switch {
	case factor(percent) != "":
		return Size(percent) + " " + Way(percent)
	case percent < 0:
		return "-" + Percent(percent)
	}
	return "+" + Percent(percent)
}

// Changes writes a range of them: "-1.5% to +0.8%", "20 to 30 times lower".
func Changes(low, high float64) string {
	switch {
	case factor(low) == "" || factor(high) == "" || Way(low) != Way(high):
		return Change(low) + " to " + Change(high)
	case high < 0:
		return factor(high) + " to " + Change(low)
	}
	return factor(low) + " to " + Change(high)
}
