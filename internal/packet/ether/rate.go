// Package ether is Ethernet arithmetic. A frame's size includes its FCS.
package ether

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Sizes in bytes.
const (
	MinFrame = 64
	MaxFrame = 16000
	FCS      = 4
	Header   = 14
	// Gap is what a frame takes on the wire beyond its size: preamble and pause.
	Gap = 20
)

// LineRate returns the frames a second that fill a link of speed bits a second.
func LineRate(speed, size float64) float64 { return speed / (8 * (size + Gap)) }

// RateUnit says how a Rate was given.
type RateUnit string

// Bits are those on the wire, so that "10Gbps" is 100% of a 10 Gb/s link.
const (
	Max     RateUnit = ""
	Packets RateUnit = "pps"
	Bits    RateUnit = "bps"
	Percent RateUnit = "%"
)

// Rate is a load as a user states it. The zero Rate is "max".
type Rate struct {
	Value float64
	Unit  RateUnit
}

var ratePattern = regexp.MustCompile(`^([0-9]*\.?[0-9]+(?:e[0-9]+)?) *([kmgt]?)(pps|p/s|fps|bps|b/s|bit/s|%)$`)

// ParseRate reads "max", "200kpps", "2Gbps" or "50%".
func ParseRate(s string) (Rate, error) {
	trimmed := strings.TrimSpace(s)
	text := strings.ToLower(trimmed)
	if text == "max" {
		return Rate{}, nil
	}
	m := ratePattern.FindStringSubmatch(text)
	if m == nil || m[3] == "%" && m[2] != "" {
		return Rate{}, fmt.Errorf(`%q is no rate; write it like "200kpps", "2Gbps", "50%%" or "max"`, s)
	}
	if strings.HasSuffix(trimmed, "B/s") || strings.HasSuffix(trimmed, "Bps") {
		return Rate{}, fmt.Errorf(`%q could mean bytes or bits; write bits, like "2Gbps"`, s)
	}
	value, err := strconv.ParseFloat(m[1], 64)
	if m[2] != "" {
		value *= math.Pow(1000, float64(strings.Index("kmgt", m[2])+1))
	}
	if err != nil || value <= 0 || value > 1e14 {
		return Rate{}, fmt.Errorf("%q is out of range; give a rate above zero that a link can carry", s)
	}
	switch m[3][0] {
	case '%':
		if value > 100 {
			return Rate{}, fmt.Errorf(`%q is above line rate; the most is "100%%"`, s)
		}
		return Rate{value, Percent}, nil
	case 'b':
		return Rate{value, Bits}, nil
	}
	return Rate{value, Packets}, nil
}

// PPS returns the rate in frames a second for frames of the given mean size,
// or 0 for "max". speed is the link's in bits a second, or 0 if unknown.
func (r Rate) PPS(size, speed float64) (float64, error) {
	pps := r.Value
	switch r.Unit {
	case Bits:
		pps = LineRate(r.Value, size)
	case Percent:
		if speed == 0 {
			return 0, fmt.Errorf(`a rate of %s needs the link's speed; state the speed, or give the rate like "200kpps"`, r)
		}
		pps = LineRate(speed, size) * r.Value / 100
	}
	if line := LineRate(speed, size); speed > 0 && pps > line*(1+1e-9) {
		return 0, fmt.Errorf(`%s is above what a %sb/s link carries at %.6g bytes; the most is "%.0fpps" ("100%%")`,
			r, Scaled(speed), size, math.Floor(line))
	}
	return pps, nil
}

func (r Rate) String() string {
	switch r.Unit {
	case Max:
		return "max"
	case Percent:
		return strconv.FormatFloat(r.Value, 'g', -1, 64) + "%"
	}
	value, prefix := scale(r.Value)
	return strconv.FormatFloat(value, 'g', 10, 64) + prefix + string(r.Unit)
}

// Scaled writes v to four digits with a space and an SI prefix, ready for a
// unit: "14.88 M".
func Scaled(v float64) string {
	value, prefix := scale(v)
	return strconv.FormatFloat(value, 'g', 4, 64) + " " + prefix
}

func scale(v float64) (float64, string) {
	prefix := ""
	for _, p := range []string{"k", "M", "G", "T"} {
		if math.Abs(v) < 1000 {
			break
		}
		v, prefix = v/1000, p
	}
	return v, prefix
}
