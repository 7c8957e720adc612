package ether

import (
	"math"
	"slices"
	"strings"
	"testing"

	"twice/internal/testenv/fuzz"
)

func TestRates(t *testing.T) {
	for text, want := range map[string]float64{
		"max": 0, " MAX ": 0, "200kpps": 2e5, "1.5 Mpps": 1.5e6, "1e6pps": 1e6,
		"10Gbps": 14880952.38, "2 Gb/s": 2976190.48, "50%": 7440476.19,
	} {
		r, err := ParseRate(text)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := r.PPS(64, 10e9); err != nil || math.Abs(got-want) > 0.01 {
			t.Errorf("%q is %v pps (%v), want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "200", "1,5Mpps", "0pps", "-1pps", "101%", "5k%", "10MB/s", "1e99pps"} {
		if r, err := ParseRate(text); err == nil {
			t.Errorf("%q passed as %v", text, r)
		}
	}
}

func TestRateAboveTheLinkOffersTheMost(t *testing.T) {
	if _, err := (Rate{2e6, Packets}).PPS(64, 1e9); err == nil || !strings.Contains(err.Error(), "1488095pps") {
		t.Errorf("got %v", err)
	}
	if _, err := (Rate{50, Percent}).PPS(64, 0); err == nil {
		t.Error("a percentage passed without a speed")
	}
}

func TestSizes(t *testing.T) {
	if got, _ := ParseSizes("aaafg"); !slices.Equal(got, Sizes{64, 64, 64, 1280, 1518}) {
		t.Errorf("aaafg is %v", got)
	}
	if got, _ := ParseSizes("IMIX"); math.Abs(got.Mean()-361.83) > 0.005 {
		t.Errorf("the mean of IMIX is %v", got.Mean())
	}
	for _, text := range []string{"", "60", "16001", "aaX", "big one"} {
		if got, err := ParseSizes(text); err == nil {
			t.Errorf("%q passed as %v", text, got)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for _, seed := range []string{"max", "200kpps", "2 Gb/s", "50%", ".5Mpps"} {
		fuzz.Add(f, seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseRate(text)
		if err != nil || r.Value < 0.001 {
			return
		}
		if again, err := ParseRate(r.String()); err != nil || again.Unit != r.Unit || math.Abs(again.Value/r.Value-1) > 1e-8 {
			t.Errorf("%q prints as %q, which reads as %v (%v)", text, r, again, err)
		}
	})
}

func FuzzParseSizes(f *testing.F) {
	for _, seed := range []string{"64", "imix", "aaafg"} {
		fuzz.Add(f, seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := ParseSizes(text); err == nil && (slices.Min(s) < MinFrame || slices.Max(s) > MaxFrame) {
			t.Errorf("%q gave %v", text, s)
		}
	})
}
