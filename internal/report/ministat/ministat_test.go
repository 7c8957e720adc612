package ministat

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
)

func text(t *testing.T, r *Result, layout Layout) string {
	var b strings.Builder
	if err := r.Write(&b, layout); err != nil {
		t.Fatal(err)
	}
	if _, err := json.Marshal(r); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestText(t *testing.T) {
	r := Compare([]*Set{NewSet("a", []float64{1, 2, 3}), NewSet("b", []float64{3, 9, 9, 11})}, 95, false)
	want := `x a
+ b
+-----------+
|        +  |
|xx*     + +|
||A|        |
|   |___AM_||
+-----------+
    N           Min           Max        Median           Avg        Stddev
x   3             1             3             2             2             1
+   4             3            11             9             8     3.4641016
Difference at 95.0% confidence
	6 +/- 5.41336
	300% +/- 362.076%
	(Student's t, pooled s = 2.75681)
`
	if got := text(t, r, Layout{Width: 11, SeparateBars: true}); got != want {
		t.Errorf("got\n%s", got)
	}
	if got := text(t, r, Layout{FiguresOnly: true, Quiet: true}); strings.Count(got, "\n") != 2 {
		t.Errorf("-nq gave\n%s", got)
	}
}

func TestWelchWidensUnequalSpreads(t *testing.T) {
	base, other := &Set{N: 5, Mean: 4648293.8, StdDev: 94545.404}, &Set{N: 5, Mean: 5785004.7, StdDev: 13724.265}
	pooled, welch := compare(base, other, 95, false), compare(base, other, 95, true)
	if math.Abs(pooled.HalfWidth-98524) > 1 || math.Abs(welch.HalfWidth/116762-1) > 1e-4 || math.Abs(welch.DF-4.17) > 0.005 {
		t.Errorf("%+v, %+v", pooled, welch)
	}
}

func TestTabledT(t *testing.T) {
	for i, want := range []float64{1.290, 1.660, 1.984, 2.364, 2.626, 3.174} {
		if got := tabled(Confidences[i], 100); got != want {
			t.Errorf("%g%%: %g", Confidences[i], got)
		}
	}
	if got := tabled(95, 101); got != 1.96 {
		t.Error(got)
	}
}

func TestAwkwardSets(t *testing.T) {
	var many []*Set
	for i := range 80 {
		many = append(many, NewSet("s", []float64{float64(i), 1, 2}))
	}
	for want, sets := range map[string][]*Set{
		"span is zero width":   {NewSet("a", []float64{5, 5, 5})},
		"No difference proven": {NewSet("a", []float64{.1, .1, .1}), NewSet("b", []float64{.1, .1, .1, .1, .1, .1, .1})},
		"\t2 +/- 0\n\t(":       {NewSet("zero", []float64{0, 0, 0}), NewSet("b", []float64{2, 2, 2})},
		"each mark is up to 5": {NewSet("a", append(make([]float64, 1000), 1))},
		"?":                    many,
	} {
		for _, welch := range []bool{false, true} {
			if got := text(t, Compare(sets, 95, welch), Layout{Width: 40}); !strings.Contains(got, want) {
				t.Errorf("no %q in\n%s", want, got)
			}
		}
	}
}
