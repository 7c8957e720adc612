package wording

import (
	"cmp"
	"testing"
)

func TestCountAndBelow(t *testing.T) {
	got := Count(0, "step") + ", " + Count(1, "step") + ", " + Count(2, "step") + ":" + Below("a\nb")
	if want := "0 steps, 1 step, 2 steps:\n    a\n    b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCompareNatural(t *testing.T) {
	ordered := []string{"", "6.9", "6.12", "6.12.1", "run", "run02", "run2", "run003", "run10", "run99999999999999999999"}
	for i, a := range ordered {
		for j, b := range ordered {
			if got := CompareNatural(a, b); got != cmp.Compare(i, j) {
				t.Errorf("%q against %q: %d", a, b, got)
			}
		}
	}
}

func TestDistance(t *testing.T) {
	for word, want := range map[string]int{"trials": 0, "trial": 1, "trails": 1, "trialss": 1, "triols": 1, "rtails": 2, "": 6} {
		if got := Distance(word, "trials"); got != want {
			t.Errorf("%q: got %d, want %d", word, got, want)
		}
	}
}
