package wording

import "testing"

func TestALargeChangeIsAFactor(t *testing.T) {
	for percent, want := range map[float64]string{
		0.04: "+0.04%", -5: "-5.0%", 250: "+250%", -89: "-89.0%", -100: "-100%", -130: "-130%",
		900: "10 times higher", 1260: "13.6 times higher", -90: "10 times lower", -99.967: "3,000 times lower", 82872: "830 times higher",
	} {
		if got := Change(percent); got != want {
			t.Errorf("%g is %q, want %q", percent, got, want)
		}
	}
	for ends, want := range map[[2]float64]string{
		{-1.5, 0.8}: "-1.5% to +0.8%", {-99, -95}: "20 to 100 times lower", {1900, 2900}: "20 to 30 times higher", {-95, -80}: "20 times lower to -80.0%",
	} {
		if got := Changes(ends[0], ends[1]); got != want {
			t.Errorf("%g is %q, want %q", ends, got, want)
		}
	}
}
